"""Listeners' statistics are what the clients' own interfaces count. Needs `LAB_DATAPATH=kernel`."""

import time

import pytest
from agents import kill_agent
from balancer import eventually
from cloud import KERNEL_DATAPATH
from flows import flows, serve
from meters import meters
from operations import Service, stays, tidy  # noqa: F401
from scenes import PATIENT, floating, settle

pytestmark = pytest.mark.skipif(not KERNEL_DATAPATH, reason="needs LAB_DATAPATH=kernel")
REQUEST, REPLY = 20_000, 100_000


def counted_by(*hosts):
    """Bytes sent and received, without Ethernet's header."""

    def layer_3(host, way):
        size, packets = (
            int(host.run("cat", f"/sys/class/net/eth0/statistics/{way}_{it}")) for it in ("bytes", "packets")
        )
        return size - 14 * packets

    return [sum(layer_3(host, way) for host in hosts) for way in ("tx", "rx")]


def shown(lb, *names):
    stats = lb.cloud.octavia("GET", f"listeners/{lb.front['id']}/stats")
    return [stats[name] for name in names]


def build(cloud, net, chassis):
    lb, member = Service(cloud, net), cloud.host("a", net, chassis=chassis)
    member.run("ip", "link", "set", "eth0", "mtu", "1442")
    serve(member, 7000)
    lb.member(lb.back, member.ip, net, 7000)
    lb.monitor(lb.back, **PATIENT)
    return lb


def test_every_connection_and_byte_is_counted_once_for_its_own_listener(cloud, net, east):
    (twin_net,) = cloud.network(net["cidr"])
    cloud.router(twin_net)
    lb = build(cloud, net, east)
    twin = Service(cloud, twin_net, vip_address=lb.vip)
    near, far, visitor = cloud.host("near", net), cloud.host("far", net, chassis=east), cloud.outside_host("visitor")
    address = floating(cloud, lb)
    with meters("lab", east):
        before = counted_by(near, far, visitor)
        for client, ip in ((near, lb.vip), (far, address), (visitor, address)):
            with flows(client, ip, 80, "tcp", 4) as answers:
                assert answers(REQUEST, REPLY) == ["a"] * 4
        settle()
        truth = [now - was for was, now in zip(before, counted_by(near, far, visitor))]
        eventually(lambda: shown(lb, "total_connections", "active_connections"), [12, 0], 40)
        eventually(lambda: shown(lb, "bytes_in", "bytes_out"), pytest.approx(truth, rel=0.02), 20)
        assert shown(twin, "total_connections", "bytes_in") == [0, 0]


def test_open_connections_count_as_they_go_and_restarts_count_nothing_twice(cloud, net, east):
    lb, client = build(cloud, net, east), cloud.host("client", net)
    settle()
    with meters("lab", east) as restart, flows(client, lb.vip, 80, "tcp", 5) as answers:
        for turn, mishap in enumerate([lambda: None, lambda: restart("lab"), kill_agent], 1):
            mishap()
            time.sleep(5)
            assert answers(REQUEST, REPLY) == ["a"] * 5
            wanted = [5, 5, pytest.approx(turn * 5 * REPLY, rel=0.05)]
            eventually(lambda: shown(lb, "total_connections", "active_connections", "bytes_out"), wanted, 60)
        stays(lambda: shown(lb, "total_connections", "active_connections", "bytes_out"), wanted, 15)
