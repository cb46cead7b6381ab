"""A client outside `allowed_cidrs` reaches no member, whatever else is wrong."""

import time
from contextlib import ExitStack

import pytest
from balancer import eventually
from cloud import ApiError, rows, sh
from operations import Service, nbctl, ours, outage, paused, tidy  # noqa: F401
from programs import SYNC, problems, run
from scenes import allow, floating, hammering, row_locked, settle
from servers import chat, conversations, knock


@pytest.mark.parametrize("mishap", ["no agent runs", "a report waits"])
def test_a_new_gateway_is_closed_while(cloud, mishap):
    (subnet,) = cloud.network("10.1.0.0/24")
    router, visitor = cloud.router(subnet), cloud.outside_host("visitor")
    a, b = (cloud.host(name, subnet).serve() for name in "ab")
    lb = Service(cloud, subnet, a.ip, b.ip)
    allow(lb, subnet["cidr"])
    lb.listener(81, default_pool_id=lb.back["id"])
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"] * 2, 60)
    network = cloud.public_subnet()["network_id"]
    free = cloud.neutron("POST", "ports", port={"network_id": network})
    cloud.neutron("DELETE", f"ports/{free['id']}")
    gateway = {"network_id": network, "enable_snat": False, "external_fixed_ips": free["fixed_ips"]}
    visitor.run("ip", "route", "add", subnet["cidr"], "via", free["fixed_ips"][0]["ip_address"])
    with hammering(visitor, lb.vip) as result, ExitStack() as stack:
        stack.enter_context(outage("driver-agent") if mishap == "no agent runs" else row_locked("load_balancer", lb.id))
        b.halt()
        time.sleep(5)
        cloud.neutron("PUT", f"routers/{router['id']}", router={"external_gateway_info": gateway})
        settle(8)
    eventually(lambda: knock(visitor, lb.vip, 81), "open")
    assert result["opened"] == 0


def test_a_client_that_is_taken_off_the_list_loses_its_open_connections(cloud, net):
    lb, client = Service(cloud, net), cloud.host("client", net)
    lb.member(lb.back, chat(cloud.host("a", net), 81).ip, net, port=81)
    settle()
    with conversations(client, lb.vip, 3) as answers:
        assert answers() == ["a"] * 3
        allow(lb, "192.168.0.0/16")
        settle(10)
        assert (knock(client, lb.vip), answers()) == ("silent", ["-"] * 3)


@pytest.mark.parametrize(("count", "may_refuse"), [(20, False), (200, True)])
def test_the_limit_on_a_lists_cost_counts_the_routers_networks(cloud, count, may_refuse):
    def flows():
        settle()
        return int(sh("ovs-ofctl", "-OOpenFlow15", "dump-aggregate", "br-int").split("flow_count=")[1])

    home, *others = (cloud.network(f"10.1.{number}.0/24", dhcp=False)[0] for number in range(12))
    cloud.router(home, *others)
    lb = Service(cloud, home, cloud.host("a", home).ip)
    before = flows()
    try:
        allow(lb, *(f"{11 + number}.{number * 37 % 256}.{number * 91 % 256}.7/32" for number in range(count)))
    except ApiError as refusal:
        assert (may_refuse, refusal.status, "allowed_cidrs" in str(refusal)) == (True, 501, True)
    assert flows() - before < 60_000


def test_a_new_network_is_closed_while_no_agent_runs_and_opens_for_all_at_once(cloud):
    home, later = cloud.network("10.1.0.0/24", "fd00:1::/64"), cloud.network("10.2.0.0/24", "fd00:2::/64")
    router, a, stranger = cloud.router(*home, gateway=True), cloud.host("a", *home).serve(), cloud.host("x", *later)
    first, second = (Service(cloud, subnet, ip) for subnet, ip in zip(home, a.ips))
    allow(first, home[0]["cidr"])
    allow(second, home[1]["cidr"])
    first.listener(81, default_pool_id=first.back["id"])
    limited = [first.vip, floating(cloud, first), second.vip]
    with outage("driver-agent"):
        for subnet in later:
            cloud.plug(router, subnet)
        settle()
        assert [knock(stranger, ip) for ip in (*limited, *a.ips)] == ["silent"] * 3 + ["open"] * 2
    eventually(lambda: knock(stranger, first.vip, 81), "open")
    assert [knock(stranger, ip) for ip in limited] == ["silent"] * 3


def test_outside_clients_stay_out_while_the_port_groups_are_gone(cloud, net):
    if "mark" not in sh("ovsdb-client", "list-columns", "tcp:127.0.0.1:6641", "OVN_Northbound", "QoS"):
        pytest.skip("this OVN cannot mark a packet")
    lb = Service(cloud, net, cloud.host("a", net).serve().ip)
    friend, stranger = cloud.outside_host("friend"), cloud.outside_host("stranger")
    lb.listener(81, default_pool_id=lb.back["id"])
    allow(lb, f"{friend.ip}/32")
    fip = floating(cloud, lb)
    with outage("driver-agent"):
        nbctl("destroy", "Port_Group", *(group["_uuid"] for group in ours("Port_Group")))
        settle()
        assert [knock(stranger, fip), knock(stranger, fip, 81), knock(friend, fip)] == ["silent", "open", "open"]


def test_a_shorter_list_ends_no_connection_of_another_listener_with_the_same_member(cloud, net):
    a, client = chat(cloud.host("a", net), 81), cloud.host("client", net)
    limited, other = Service(cloud, net), Service(cloud, net)
    for lb in (limited, other):
        lb.member(lb.back, a.ip, net, port=81)
    allow(limited, net["cidr"])
    settle()
    with conversations(client, limited.vip, 2) as ended, conversations(client, other.vip, 2) as going_on:
        assert ended() + going_on() == ["a"] * 4
        allow(limited, f"{client.ip}/32")
        settle()
        assert ended() == ["a"] * 2
        allow(limited, f"{a.ip}/32")
        settle()
        assert ended() + going_on() == ["-", "-", "a", "a"]


def test_a_port_group_that_southbound_has_lost_is_a_problem(cloud, net):
    lb = Service(cloud, net, cloud.host("a", net).serve().ip)
    allow(lb, net["cidr"])
    settle()
    assert problems(lb) == []
    with paused("northd"):
        edge = next(row for row in rows("Port_Group", "ovn-sbctl") if row["name"].endswith("_edge"))
        sh("ovn-sbctl", "destroy", "Port_Group", edge["_uuid"])
        assert problems(lb) == ["not-in-southbound"]


def test_a_rollback_needs_a_choice_about_the_acls(cloud, net):
    lb, stranger = Service(cloud, net, cloud.host("a", net).serve().ip), cloud.host("stranger", net)
    allow(lb, "192.0.2.0/24")

    def additions():
        keys = [row for row in lb.rows() if "octavia:project" in row["external_ids"]]
        return [len(found) for found in (ours("Port_Group"), ours("Logical_Router_Policy") + ours("QoS"), keys)]

    with outage("driver-agent"):
        before, refused = additions(), run(SYNC, "--for-rollback")
        assert (refused.returncode, additions(), min(before) > 0) == (2, before, True)
        assert all(word in refused.stderr for word in (lb.id, "--keep-acls", "--drop-acls"))
        assert run(SYNC, "--for-rollback", "--keep-acls").returncode == 0
        settle()
        assert (additions(), knock(stranger, lb.vip)) == ([2, 0, 0], "silent")
        assert run(SYNC, "--for-rollback", "--drop-acls").returncode == 0
        settle()
        assert (additions(), knock(stranger, lb.vip)) == ([0, 0, 0], "open")
    eventually(lambda: knock(stranger, lb.vip), "silent")
