"""Each problem that `test_diagnosis.py` leaves out: packets fail, the code says why, and its remedy cures it."""

import subprocess
import sys

import pytest
from balancer import Balancer, eventually, who_answers
from cloud import sh, until
from operations import Service, destroy, events_held_back, nbctl, paused, set_map, tidy  # noqa: F401
from programs import AGENT, run, run_json, sql
from servers import Website, power_off


def problems(lb):
    """By code. `explain` and `list` must agree."""
    explained = run_json(AGENT, "explain", lb.id)[1]["problems"]
    (listed,) = (it["problems"] for it in run_json(AGENT, "list")[1]["load_balancers"] if it["id"] == lb.id)
    assert [it["code"] for it in explained] == [it["code"] for it in listed]
    return {it["code"]: it for it in explained}


def cure(cloud, lb, code, *named):
    """Asserts that this is the only problem, and runs its remedy as printed."""
    found = problems(lb)
    assert set(found) == {code}
    assert all(name in found[code]["message"] for name in named)
    subprocess.run(["sh", "-c", found[code]["remedy"]], check=True, stdout=subprocess.DEVNULL)
    cloud.settle(lb.id)
    assert problems(lb) == {}


def routed(cloud, *cidrs):
    subnets = [cloud.network(cidr)[0] for cidr in cidrs]
    cloud.router(*subnets, gateway=True)
    return subnets


def test_no_router(cloud):
    (net,) = cloud.network("10.1.0.0/24")
    lb, client = Service(cloud, net, cloud.host("a", net).serve().ip), cloud.host("client", net)
    assert who_answers(client, lb.vip) == {"-"}
    cure(cloud, lb, "no-router", lb.vip)
    eventually(lambda: who_answers(client, lb.vip), {"a"})


def test_a_member_on_an_island(cloud):
    (net,), (island,) = routed(cloud, "10.1.0.0/24"), cloud.network("10.2.0.0/24")
    lb, client = Service(cloud, net), cloud.host("client", net)
    member = lb.member(lb.back, cloud.host("a", island).serve().ip, island)
    assert who_answers(client, lb.vip) == {"-"}
    cure(cloud, lb, "member-unrouted", member["id"])
    eventually(lambda: who_answers(client, lb.vip), {"a"})


def test_a_vip_on_the_external_network_has_no_problem(cloud):
    (net,) = routed(cloud, "10.1.0.0/24")
    lb = Service(cloud, cloud.public_subnet())
    lb.member(lb.back, cloud.host("a", net).serve().ip, net)
    visitor = cloud.outside_host("visitor")
    eventually(lambda: who_answers(visitor, lb.vip), {"a"})
    assert problems(lb) == {}


def test_a_group_that_admits_another_port_only(cloud):
    (net,), group = routed(cloud, "10.1.0.0/24"), cloud.security_group()
    rule = {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 79}
    cloud.neutron("POST", "security-group-rules", security_group_rule={"security_group_id": group["id"], **rule})
    lb, client = Service(cloud, net, cloud.host("a", net, group=group).serve().ip), cloud.host("client", net)
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"])  # Probes pass where clients do not.
    assert who_answers(client, lb.vip) == {"-"}
    cure(cloud, lb, "security-group", group["id"], lb.members[0]["id"])
    eventually(lambda: who_answers(client, lb.vip), {"a"})


def test_a_group_that_stops_a_member_from_reaching_itself(cloud):
    front, back = routed(cloud, "10.1.0.0/24", "10.2.0.0/24")
    a = cloud.host("a", back, group=cloud.security_group(back["cidr"])).serve()
    lb, neighbour = Service(cloud, front), cloud.host("neighbour", back)
    lb.member(lb.back, a.ip, back)
    eventually(lambda: who_answers(neighbour, lb.vip), {"a"})
    assert who_answers(a, lb.vip) == {"-"}
    cure(cloud, lb, "hairpin", lb.vip)
    eventually(lambda: who_answers(a, lb.vip), {"a"})


def test_a_listener_without_a_member_that_serves(cloud):
    (net,) = routed(cloud, "10.1.0.0/24")
    a, lb, client = cloud.host("a", net).serve(), Service(cloud, net), cloud.host("client", net)
    lb.member(lb.back, a.ip, net, admin_state_up=False)
    assert who_answers(client, lb.vip) == {"-"}
    cure(cloud, lb, "no-member", lb.front["id"], "disabled")
    eventually(lambda: who_answers(client, lb.vip), {"a"})

    lb.monitor(lb.back)
    a.halt()
    eventually(lambda: lb.operating(lb.back), ["ERROR"])
    assert "probes fail" in problems(lb)["no-member"]["message"]
    lb.change("PUT", f"listeners/{lb.front['id']}", listener={"admin_state_up": False})
    assert problems(lb) == {}


def test_a_vip_as_a_member(cloud, site):
    outer = Service(cloud, site.subnet, site.lb.vip)
    assert who_answers(site.client, outer.vip) == {"-"}
    assert site.lb.id in problems(outer)["member-is-vip"]["message"]
    outer.member(outer.back, site.a.ip, site.subnet)
    cure(cloud, outer, "member-is-vip")
    eventually(lambda: who_answers(site.client, outer.vip), {"a"})


@pytest.mark.parametrize("enabled", [True, False])
def test_a_users_own_vip_port_that_answers_arp(cloud, enabled):
    (net,) = routed(cloud, "10.1.0.0/24")
    port = cloud.neutron("POST", "ports", port={"network_id": net["network_id"], "admin_state_up": enabled})
    lb, client = Service(cloud, None, vip_port_id=port["id"]), cloud.host("client", net)
    lb.member(lb.back, cloud.host("a", net).serve().ip, net)
    assert problems(lb) == {}
    nbctl("set", "NB_Global", ".", "options:ignore_lsp_down=true")
    try:
        assert who_answers(client, lb.vip) == {"-"}
        cure(cloud, lb, "vip-port-answers-arp", port["id"])
        eventually(lambda: who_answers(client, lb.vip), {"a"})
    finally:
        nbctl("set", "NB_Global", ".", "options:ignore_lsp_down=false")


def test_udp_with_a_persistence_timeout(cloud):
    (net,) = routed(cloud, "10.1.0.0/24")
    lb, first, second = Balancer(cloud, net), cloud.host("first", net), cloud.host("second", net)
    pool = lb.pool(lb.listener(80, "UDP"), session_persistence={"type": "SOURCE_IP", "persistence_timeout": 300})
    lb.member(pool, cloud.host("a", net).serve().ip, net)
    nbctl("--wait=hv", "sync")
    assert first.ask(lb.vip, protocol="udp") == ["-"]
    cure(cloud, lb, "udp-persistence", pool["id"])
    nbctl("--wait=hv", "sync")
    assert second.ask(lb.vip, protocol="udp") == ["a"]


def test_a_pool_that_counts_on_tls_to_its_members(cloud, tmp_path):
    def fetch(scheme):
        url, unverified = f"{scheme}://{lb.vip}:80/healthz", "ssl._create_unverified_context()"
        code = f"import ssl, urllib.request as web; web.urlopen('{url}', timeout=2, context={unverified})"
        return subprocess.run(["ip", "netns", "exec", client.namespace, sys.executable, "-c", code]).returncode

    (net,) = routed(cloud, "10.1.0.0/24")
    server, client = cloud.host("a", net), cloud.host("client", net)
    website, lb = Website(server, tmp_path, 80, tls=True), Service(cloud, net, server.ip)
    sql(f"update pool set tls_enabled = 1 where id = '{lb.back['id']}'")  # As the Python provider accepted it.
    eventually(lambda: fetch("https"), 0)
    assert fetch("http") != 0
    cure(cloud, lb, "ineffective-field", "tls_enabled", lb.back["id"])
    website.stop()


def test_fields_that_have_no_effect(cloud, site):
    site.lb.change("PUT", f"listeners/{site.listener['id']}", listener={"connection_limit": 1})
    cure(cloud, site.lb, "ineffective-field", "connection_limit", site.listener["id"])

    if "vip_sg_ids" in site.lb.created:  # As the Python provider accepted it.
        sql(f"insert into vip_security_group values ('{site.lb.id}', '{cloud.security_group()['id']}')")
        assert who_answers(site.client, site.lb.vip) == {"a", "b"}  # That group admits nobody.
        cure(cloud, site.lb, "ineffective-field", "vip_sg_ids")


@pytest.mark.parametrize("damage", [destroy, lambda row: set_map(row["_uuid"], "vips", {})], ids=["lost", "emptied"])
def test_rows_that_differ_from_octavia(cloud, site, damage):
    with events_held_back():
        damage(*site.lb.rows())
        assert who_answers(site.client, site.lb.vip) == {"-"}
        cure(cloud, site.lb, "differs-from-octavia")
        eventually(lambda: who_answers(site.client, site.lb.vip), {"a", "b"})


def test_a_listener_that_northd_has_not_passed_on(site):
    with paused("northd"):
        site.lb.listener(81, default_pool_id=site.pool["id"])
        assert site.client.ask(site.lb.vip, 81, 2) == ["-", "-"]
        assert set(problems(site.lb)) == {"not-in-southbound"}
        assert [check["name"] for check in run_json(AGENT, "check")[1]["checks"] if not check["ok"]] == ["northd"]
    eventually(lambda: who_answers(site.client, site.lb.vip, 81), {"a", "b"})


def test_a_request_that_is_stuck(cloud, site):
    """Its listener never reached the provider, and no agent leads."""
    with events_held_back():
        sql(f"update listener set protocol_port = 81 where id = '{site.listener['id']}'")
        change = "provisioning_status = 'PENDING_UPDATE', updated_at = {}"
        lock = f"update load_balancer set {change} where id = '{site.lb.id}'"
        sql(lock.format("utc_timestamp()"))
        assert problems(site.lb) == {}
        sql(lock.format("utc_timestamp() - interval 5 minute"))
        assert who_answers(site.client, site.lb.vip, 81) == {"-"}
        assert "5 minutes" in problems(site.lb)["stuck-request"]["message"]
        assert "PENDING_UPDATE" in run(AGENT, "list", "--problems").stdout
    assert cloud.settle(site.lb.id, 120) == "ACTIVE"
    eventually(lambda: who_answers(site.client, site.lb.vip, 81), {"a", "b"})
    assert problems(site.lb) == {}


def test_a_server_that_is_off_in_a_pool_without_a_monitor(cloud, site):
    power_off(site.b)
    assert "-" in site.client.ask(site.lb.vip, count=16)
    cure(cloud, site.lb, "member-down", site.member_b["id"])
    eventually(lambda: who_answers(site.client, site.lb.vip), {"a"})


def test_a_dead_chassis_under_a_member_and_under_a_gateway(cloud):
    """One test, since Neutron takes over a minute to notice."""
    (first,), (second,), (third,) = (routed(cloud, "10.1.0.0/24") for _ in range(3))
    sh("lab", "chassis", "doomed")
    try:
        on_node = Service(cloud, first, cloud.host("a", first, chassis="doomed").serve().ip)
        survivor = Service(cloud, first, on_node.members[0]["address"], cloud.host("c", first).serve().ip)
        survivor.monitor(survivor.back)
        behind_gateway, elsewhere = (Service(cloud, net, cloud.host("b", net).serve().ip) for net in (second, third))
        fip = cloud.floating_ip(behind_gateway.vip_port_id)
        spared = cloud.floating_ip(elsewhere.vip_port_id)["floating_ip_address"]
        (gateway,) = cloud.neutron("GET", f"ports?device_id={fip['router_id']}&device_owner=network:router_gateway")
        port = f"lrp-{gateway['id']}"
        nbctl("clear", "Logical_Router_Port", port, "gateway_chassis", "ha_chassis_group")
        nbctl("--wait=hv", "lrp-set-gateway-chassis", port, "doomed")
        client, visitor = cloud.host("client", first), cloud.outside_host("visitor")
        ways = ((client, on_node.vip), (visitor, fip["floating_ip_address"]))
        eventually(lambda: [host.ask(address) for host, address in ways], [["a"], ["b"]], 30)
        assert run_json(AGENT, "list", "--problems")[1]["load_balancers"] == []

        sh("lab", "kill", "controller@doomed", "vswitchd@doomed")
        eventually(lambda: [host.ask(address) for host, address in ways], [["-"], ["-"]])
        until(lambda: cloud.neutron("GET", "agents?host=doomed")[0]["alive"] is False, 150, "Neutron to notice")
        for lb, named in ((on_node, on_node.members[0]["id"]), (behind_gateway, fip["router_id"])):
            (problem,) = problems(lb).values()
            assert problem["code"] == "chassis-down" and named in problem["message"]
            assert "doomed" in sh("sh", "-c", problem["remedy"])
        eventually(lambda: set(client.ask(survivor.vip, count=12)), {"c"}, 30)
        assert problems(survivor) == {}
        assert (visitor.ask(spared), problems(elsewhere)) == (["b"], {})
    finally:
        sh("lab", "kill", "controller@doomed")
        sh("ovn-sbctl", "chassis-del", "doomed")
