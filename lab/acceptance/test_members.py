"""Where members are found, how clients are spread over them, and what a drain keeps. Judged by packets."""

import time
from collections import Counter

import pytest
from agents import agent_configured_with
from balancer import Balancer, eventually, who_answers
from operations import Service, tidy  # noqa: F401
from programs import problems
from scenes import PATIENT, crowd, floating, server, settle, streams, update


@pytest.mark.parametrize("monitored", [False, True])
def test_udp_flows_stay_with_a_member_that_drains_until_it_is_deleted(cloud, net, monitored):
    lb, client, visitor = Balancer(cloud, net), cloud.host("client", net), cloud.outside_host("visitor")
    pool = lb.pool(lb.listener(protocol="UDP"))
    members = [lb.member(pool, cloud.host(name, net).serve().ip, net) for name in "ab"]
    if monitored:
        lb.monitor(pool, **PATIENT)
        eventually(lambda: lb.operating(*members), ["ONLINE"] * 2, 40)
    address = floating(cloud, lb, "udp")
    with streams(client, lb.vip) as near, streams(visitor, address) as far:
        eventually(lambda: (near(), far()), ({"a", "b"}, {"a", "b"}))
        update(lb, pool, members[0], weight=0)
        settle(4)
        assert (near(), far()) == ({"a", "b"}, {"a", "b"})
        assert [who_answers(*path, protocol="udp") for path in ((client, lb.vip), (visitor, address))] == [{"b"}] * 2
        update(lb, pool, members[0])
        eventually(lambda: (near(), far()), ({"b"}, {"b"}))


def test_a_tenants_members_are_found_without_the_right_subnet(cloud, tenant):
    (front,), (back,) = tenant.network("10.1.0.0/24"), tenant.network("10.2.0.0/24")
    tenant.router(front, back)
    hosts = [server(cloud, name, back, owner=tenant).serve() for name in "ab"]
    lb, client = Service(tenant, front), server(cloud, "client", front, owner=tenant)
    members = [lb.member(lb.back, hosts[0].ip, None), lb.member(lb.back, hosts[1].ip, front)]
    lb.monitor(lb.back, **PATIENT)
    eventually(lambda: lb.operating(*members), ["ONLINE"] * 2, 40)
    assert who_answers(client, lb.vip) == {"a", "b"}
    hosts[1].halt()
    eventually(lambda: lb.operating(*members), ["ONLINE", "ERROR"], 40)
    lb.delete()
    eventually(lambda: [it for it in cloud.neutron("GET", "ports") if back["id"] in it["name"]], [])


def test_round_robin_gives_three_members_a_third_each(cloud, net):
    with agent_configured_with("[ovn]\nallow_round_robin = true"):
        lb, client = Balancer(cloud, net), cloud.host("client", net)
        pool = lb.pool(lb.listener(), lb_algorithm="ROUND_ROBIN")
        for name in "abc":
            lb.member(pool, cloud.host(name, net).serve().ip, net)
        settle()
        answers = Counter(client.ask(lb.vip, count=900))
        assert set(answers) == set("abc") and all(200 < count < 400 for count in answers.values()), answers


@pytest.mark.parametrize("cidrs", [["fd00:1::/64"], ["fd00:1::/64", "10.1.0.0/24"]], ids=["alone", "dual-stack"])
def test_sticky_ipv6_clients_are_spread_and_leave_a_member_that_fails(cloud, cidrs):
    six, *others = cloud.network(*cidrs)
    cloud.router(six, *others)
    hosts = {name: cloud.host(name, six).serve() for name in "ab"}
    lb = Balancer(cloud, six, additional_vips=[{"subnet_id": other["id"]} for other in others])
    pool = lb.pool(lb.listener(protocol="UDP"), session_persistence={"type": "SOURCE_IP"})
    members = [lb.member(pool, host.ip, six) for host in hosts.values()]
    lb.monitor(pool, **PATIENT)
    eventually(lambda: lb.operating(*members), ["ONLINE"] * 2, 40)
    ask = crowd(cloud, six, [f"fd00:1::f:{number}" for number in range(1, 17)])
    ask(lb.vip, "udp")  # Before OVN 25.03, this is the datagram that OVN learns from.
    first = ask(lb.vip, "udp")
    assert set(first) == {"a", "b"} and [ask(lb.vip, "udp") for _ in range(3)] == [first] * 3
    hosts["a"].halt()
    eventually(lambda: lb.operating(*members), ["ERROR", "ONLINE"], 40)
    time.sleep(2)
    eventually(lambda: set(ask(lb.vip, "udp")), {"b"}, 60)


def test_a_port_forwarding_to_a_vip_is_named(cloud, net):
    lb, visitor = Service(cloud, net, cloud.host("a", net).serve().ip), cloud.outside_host("visitor")
    fip = cloud.floating_ip(None)
    rule = {"internal_port_id": lb.vip_port_id, "internal_ip_address": lb.vip, "internal_port": 80}
    rule |= {"protocol": "tcp", "external_port": 80}
    made = cloud.neutron("POST", f"floatingips/{fip['id']}/port_forwardings", port_forwarding=rule)
    assert (who_answers(visitor, fip["floating_ip_address"]), problems(lb)) == ({"-"}, ["forwarded-to-vip"])
    cloud.neutron("DELETE", f"floatingips/{fip['id']}/port_forwardings/{made['id']}")
    assert problems(lb) == []
