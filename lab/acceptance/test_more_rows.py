"""Split rows, probes of other ports and draining, judged by packets. Run on every `LAB_OPENSTACK`."""

import subprocess
import time

import pytest
from agents import agent_configured_with, wait_until_idle
from balancer import Balancer, eventually, who_answers
from cloud import ApiError, sh
from operations import RELEASE, Service, destroy, events_held_back, probed, stays, sync, tidy  # noqa: F401
from servers import chat, conversations, knock


@pytest.fixture
def net(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    cloud.router(subnet, gateway=True)
    return subnet


def settle():
    sh("ovn-nbctl", "--wait=hv", "--timeout=60", "sync")
    time.sleep(2)


def test_splitting_merging_and_draining_everybody_cut_no_connection(cloud, net):
    lb, client, visitor = Service(cloud, net), cloud.host("client", net), cloud.outside_host("visitor")
    members = [lb.member(lb.back, chat(cloud.host(name, net), 81).ip, net, port=81) for name in "ab"]
    fip = cloud.floating_ip(lb.vip_port_id)["floating_ip_address"]
    eventually(lambda: f"{fip}:80" in lb.vips(), True)
    lb.pool(lb.listener(82))
    settle()
    with conversations(client, lb.vip) as near, conversations(visitor, fip) as far:
        before = near(), far()
        assert "-" not in before[0] + before[1]
        for algorithm, count in (("SOURCE_IP", 2), ("SOURCE_IP_PORT", 1)):
            lb.change("PUT", f"pools/{lb.back['id']}", pool={"lb_algorithm": algorithm})
            settle()
            assert (len(lb.rows()), (near(), far())) == (count, before)
        for member in members:
            lb.change("PUT", f"pools/{lb.back['id']}/members/{member['id']}", member={"weight": 0})
        settle()
        assert ((near(), far()), knock(client, lb.vip)) == (before, "refused")


@pytest.mark.parametrize(("cidr", "protocol"), [("10.1.0.0/24", "UDP"), ("fd00:1::/64", "TCP")])
def test_two_pools_probe_one_member_on_different_ports_through_failover_and_sync(cloud, cidr, protocol):
    (subnet,) = cloud.network(cidr)
    cloud.router(subnet)
    client = cloud.host("client", subnet)
    a, b = (cloud.host(name, subnet).serve().serve(8080).serve(8081) for name in "ab")

    def members(port):
        return [{"address": host.ip, "protocol_port": 80, "monitor_port": 8000 + port} for host in (a, b)]

    def listener(port):
        monitor = {"type": protocol.replace("UDP", "UDP-CONNECT"), "delay": 3, "timeout": 1}
        pool = {"name": str(port), "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", "members": members(port)}
        pool["healthmonitor"] = {**monitor, "max_retries": 1, "max_retries_down": 1}
        return {"protocol": protocol, "protocol_port": port, "default_pool": pool}

    def expect(*servers):
        observe = lambda: [who_answers(client, lb.vip, port, protocol=protocol.lower()) for port in (80, 81)]  # noqa: E731
        eventually(observe, list(servers), 30)

    lb = Balancer(cloud, subnet, listeners=[listener(80), listener(81)])
    a.halt(8080)
    b.halt(8081)
    expect({"b"}, {"a"})
    with events_held_back():
        destroy(*lb.rows())
        sync()
    lb.change("PUT", f"loadbalancers/{lb.id}/failover")
    expect({"b"}, {"a"})
    (first,) = cloud.octavia("GET", f"pools?loadbalancer_id={lb.id}&name=80")
    lb.change("PUT", f"pools/{first['id']}/members", members=members(81))
    expect({"a"}, {"a"})


def test_a_new_member_gets_no_traffic_before_its_first_probes_pass(cloud, net):
    client, a, b = cloud.host("client", net), cloud.host("a", net).serve(), cloud.host("b", net).serve()
    lb = Service(cloud, net, a.ip)
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"])
    (monitor,) = cloud.octavia("GET", f"healthmonitors?pool_id={lb.back['id']}")
    lb.change("PUT", f"healthmonitors/{monitor['id']}", healthmonitor={"delay": 4, "max_retries": 5})
    newcomer = lb.member(lb.back, b.ip, net)
    eventually(lambda: (probed(b), lb.helpers()), ([], {"probes": {f"{b.ip}:80"}}), 8)
    assert (who_answers(client, lb.vip), lb.operating(newcomer)) == ({"a"}, ["NO_MONITOR"])
    eventually(lambda: lb.operating(newcomer), ["ONLINE"], 40)
    assert who_answers(client, lb.vip) == {"a", "b"}


def test_an_address_that_is_only_an_allowed_pair_keeps_serving(cloud, net):
    client, a, shared = cloud.host("client", net), cloud.host("a", net).serve(), "10.1.0.211"
    cloud.neutron("PUT", f"ports/{a.port['id']}", port={"allowed_address_pairs": [{"ip_address": shared}]})
    a.run("ip", "address", "add", f"{shared}/24", "dev", "eth0")
    eventually(lambda: who_answers(client, shared), {"a"})
    lb = Service(cloud, net, shared)
    lb.monitor(lb.back)
    stays(lambda: who_answers(client, lb.vip, count=4), {"a"}, 6)
    assert lb.operating(*lb.members) == ["NO_MONITOR"]


def test_an_sctp_monitor_is_accepted_and_claims_nothing(cloud, net):
    lb = Balancer(cloud, net)
    pool = lb.pool(lb.listener(80, "SCTP"))
    member = lb.member(pool, cloud.host("a", net).ip, net)
    lb.monitor(pool, type="SCTP", delay=3)
    assert lb.operating(member) == ["NO_MONITOR"]
    assert "OVN cannot probe SCTP" in sh("octavia-ovn-agent", "explain", lb.id)


def test_capabilities_are_empty_lists(cloud):
    for kind in ("flavor", "availability_zone"):
        assert cloud.octavia("GET", f"providers/ovn/{kind}_capabilities") == []


@pytest.mark.skipif(RELEASE < "2025.1", reason="Octavia has no vip_sg_ids before 2025.1")
def test_an_update_cannot_add_security_groups_to_a_vip(cloud, net):
    lb = Balancer(cloud, net)
    with pytest.raises(ApiError, match="501.*allowed_cidrs"):
        lb.change("PUT", f"loadbalancers/{lb.id}", loadbalancer={"vip_sg_ids": [cloud.open_group["id"]]})
    lb.change("PUT", f"loadbalancers/{lb.id}", loadbalancer={"vip_sg_ids": [], "name": "still changeable"})


def test_a_restore_of_octavia_under_a_running_agent_is_noticed(cloud, net):
    with agent_configured_with("[ovn]\nrestore_grace_period = 3"):
        lb = Service(cloud, net, "10.1.0.10")
        dump, before = sh("mariadb-dump", "octavia"), lb.vips()
        time.sleep(1)
        lb.member(lb.back, "10.1.0.11", net)
        wait_until_idle()
        time.sleep(12)
        subprocess.run(["mariadb", "octavia"], input=dump, text=True, check=True)
        eventually(lb.vips, before, 30)
