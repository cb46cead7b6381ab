"""Statistics for every protocol, through mishaps, and as operators see them. Needs `LAB_DATAPATH=kernel`."""

import re
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from agents import agent_configured_with, command, kill_agent, second_agent, status
from balancer import Balancer, eventually
from cloud import KERNEL_DATAPATH, on, sh
from flows import flows, outcomes, serve
from meters import KEY, SECOND_PORT, Meter, meters
from operations import stays, tidy  # noqa: F401
from scenes import allow, floating, migrating, settle
from test_statistics import build, counted_by, shown

pytestmark = pytest.mark.skipif(not KERNEL_DATAPATH, reason="needs LAB_DATAPATH=kernel")


def test_each_protocol_counts_for_its_own_listener_in_both_ip_versions(cloud):
    v4, v6 = cloud.network("10.1.0.0/24", "fd00:1::/64")
    cloud.router(v4, v6)
    client, member = cloud.host("client", v4, v6), cloud.host("a", v4, v6)
    serve(member, 7000)
    counts = {"TCP": 2, "UDP": 3, "SCTP": 4}

    def listener(protocol):
        members = [{"address": ip, "protocol_port": 7000} for ip in member.ips]
        pool = {"name": protocol, "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", "members": members}
        return {"protocol": protocol, "protocol_port": 80, "default_pool": pool}

    lb = Balancer(cloud, v4, additional_vips=[{"subnet_id": v6["id"]}], listeners=list(map(listener, counts)))
    vips = lb.vip, cloud.octavia("GET", f"loadbalancers/{lb.id}")["additional_vips"][0]["ip_address"]
    ids = {each["protocol"]: each["id"] for each in lb.created["listeners"]}

    def figures(name):
        return {protocol: cloud.octavia("GET", f"listeners/{ids[protocol]}/stats")[name] for protocol in counts}

    settle()
    with meters("lab"):
        for protocol, count in counts.items():
            for vip in vips:
                assert outcomes(client, vip, 80, protocol.lower(), 100, 1000, count=count) == "a"
        eventually(lambda: figures("total_connections"), {"TCP": 4, "UDP": 6, "SCTP": 8}, 60)
        # Three datagrams with the headers of IPv4, and three with those of IPv6.
        eventually(lambda: figures("bytes_out")["UDP"], 3 * 1028 + 3 * 1048, 30)
        assert figures("bytes_in")["UDP"] == 3 * 128 + 3 * 148


def test_refused_clients_do_not_count_and_a_key_changes_without_a_gap(cloud, net, east):
    lb, client, stranger = build(cloud, net, east), cloud.host("client", net), cloud.host("stranger", net)
    allow(lb, f"{client.ip}/32")
    settle()
    new_key, meter = "fedcba9876543210" * 4, Meter("lab")
    with agent_configured_with(f"[ovn]\nmeter_keys = {KEY}, {new_key}\nmetrics_port = 9477"):
        try:
            meter.start()
            with flows(client, lb.vip, 80, "tcp", 3) as answers:
                assert answers() == ["a"] * 3
                assert outcomes(stranger, lb.vip, 80, "tcp", count=2) == "silent"
                meter.kill()
                meter.options["meter_keys"] = new_key
                meter.start()
            assert outcomes(client, lb.vip, 80, "tcp", count=4) == "a"
            eventually(lambda: shown(lb, "total_connections"), [7], 60)
            stays(lambda: shown(lb, "total_connections"), [7], 12)

            assert command("explain", lb.id)[1]["listeners"][0]["statistics"]["total_connections"] == 7
            assert command("list", "--sort", "traffic")[1]["load_balancers"][0]["id"] == lb.id
            assert "no meter reports from east" in str(command("check")[1])
            metrics = requests.get("http://127.0.0.1:9477/metrics", timeout=30).text
            assert f'octavia_ovn_traffic_connections_total{{project="{cloud.project_id}"}} 7' in metrics
            alerts = (Path(__file__).parents[2] / "deploy" / "alerts.yml").read_text()
            assert [name for name in re.findall(r"octavia_ovn_meter_\w+", alerts) if name not in metrics] == []
        finally:
            meter.kill()


def test_restarts_and_a_new_leader_under_steady_traffic_lose_under_a_hundredth(cloud, net, east, tmp_path):
    lb, client = build(cloud, net, east), cloud.host("client", net)
    stop, brief, totals = threading.Event(), [], []

    def talk(lasting):
        while not stop.wait(1):
            lasting(2_000, 20_000)
            brief.append(outcomes(client, lb.vip, 80, "tcp", 1_000, 2_000, count=1))
            totals.append(shown(lb, "bytes_out")[0])

    def pass_the_lead(env):
        eventually(lambda: status().get("leader"), True, 30)
        kill_agent()
        eventually(lambda: status(**env).get("leader"), True, 30)

    (tmp_path / "ovn-reporter.sock").symlink_to("/run/octavia/ovn-reporter.sock")
    settle()
    with meters("lab", east) as restart, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OS_OVN__METER_PORT", str(SECOND_PORT))
        with second_agent(tmp_path) as env, flows(client, lb.vip, 80, "tcp", 4, timeout=30) as lasting:
            before, talker = counted_by(client), threading.Thread(target=talk, args=[lasting])
            talker.start()
            try:
                for mishap in (
                    lambda: restart("lab"),
                    lambda: pass_the_lead(env),
                    lambda: on("lab", "ovn-appctl", "-t", "ovn-controller", "inc-engine/recompute"),
                    lambda: restart("lab"),
                ):
                    time.sleep(7)
                    mishap()
            finally:
                stop.set()
                talker.join()
            settle()
            truth = [now - was for was, now in zip(before, counted_by(client))]
            eventually(lambda: shown(lb, "bytes_in", "bytes_out"), pytest.approx(truth, rel=0.01), 90)
            print(truth, 4 + len(brief), shown(lb, "bytes_in", "bytes_out", "total_connections"))
            assert shown(lb, "total_connections") == [pytest.approx(4 + len(brief), abs=1)]
            assert (set(brief), totals) == ({"a"}, sorted(totals))
            print(sh("octavia-ovn-agent", "status"))


def test_restarts_of_ovn_controller_and_open_vswitch_count_nothing_twice(cloud, net, east):
    lb, client = build(cloud, net, east), cloud.host("client", net)
    settle()
    with meters("lab", east), flows(client, lb.vip, 80, "tcp", 3, timeout=60) as answers:
        before = counted_by(client)
        for services in ([], ["controller"], ["vswitchd", "ovsdb"]):
            if services:
                sh("lab", "kill", *services)
                sh("lab", "start", *reversed(services))
                settle(5)
            assert answers(20_000, 100_000) == ["a"] * 3
            settle()
            truth = [now - was for was, now in zip(before, counted_by(client))]
            eventually(lambda: shown(lb, "bytes_in", "bytes_out"), pytest.approx(truth, rel=0.01), 60)
            assert shown(lb, "total_connections") == [3]


@contextmanager
def gateway_on(chassis):
    """Yields a function that moves every router's gateway there."""

    def move():
        cms_options(chassis, "enable-chassis-as-gw")
        cms_options("lab", '""')
        uuid = sh("ovn-sbctl", "--bare", "--columns=_uuid", "find", "Chassis", f"name={chassis}")
        bound = ("ovn-sbctl", "--bare", "--columns=chassis", "find", "Port_Binding", "type=chassisredirect")
        eventually(lambda: set(sh(*bound).split()), set(uuid.split()), 60)

    try:
        yield move
    finally:
        cms_options("lab", "enable-chassis-as-gw")
        cms_options(chassis, '""')


def cms_options(chassis, value):
    on(chassis, "ovs-vsctl", "set", "Open_vSwitch", ".", f"external_ids:ovn-cms-options={value}")


@pytest.mark.parametrize("mishap", ["migration", "gateway"])
def test_flows_that_go_on_at_another_chassis_count_once(cloud, net, nova, east, mishap):
    lb, member = build(cloud, net, "lab"), cloud.host("b", net)
    serve(member, 7000)
    udp = lb.listener(protocol="UDP")
    lb.member(lb.pool(udp), member.ip, net, 7000)
    if mishap == "migration":
        client, address = cloud.host("client", net), lb.vip
    else:
        client, address = cloud.outside_host("visitor"), floating(cloud, lb)

    def figures(*names):
        stats = cloud.octavia("GET", f"loadbalancers/{lb.id}/stats")
        return [stats[name] for name in names]

    settle()
    with (
        meters("lab", east),
        gateway_on(east) as move_gateway,
        flows(client, address, 80, "tcp", 3, timeout=60) as over_tcp,
        flows(client, address, 80, "udp", 4, timeout=10) as over_udp,
    ):

        def talk():
            # The new chassis drops a first whole window, which only the client would count.
            assert over_tcp() == ["a"] * 3
            assert (over_tcp(20_000, 100_000), over_udp(1_000, 1_000)) == (["a"] * 3, ["b"] * 4)

        before = counted_by(client)
        talk()
        eventually(lambda: figures("total_connections"), [7], 60)
        if mishap == "migration":
            with migrating(nova, client, east):
                settle()
                talk()
        else:
            move_gateway()
        settle(5)
        talk()
        settle()
        truth = [now - was for was, now in zip(before, counted_by(client))]
        eventually(lambda: figures("bytes_in", "bytes_out"), pytest.approx(truth, rel=0.01), 60)
        stays(lambda: figures("total_connections"), [7], 12)
        assert outcomes(client, address, 80, "udp", count=2) == "b"
        eventually(lambda: figures("total_connections"), [9], 60)
