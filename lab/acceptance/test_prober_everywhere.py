"""Probers share the work, keep to their physical networks, and take over OVN's probes."""

import pytest
from agents import agent_configured_with, status
from balancer import eventually, who_answers
from cloud import on, rows
from operations import Service, stays, tidy  # noqa: F401
from probers import living_probers, prober
from scenes import HTTP, PATIENT
from servers import Website


def on_duty():
    return {each["chassis"] for each in status()["probers"] if each["on_duty"]}


def subport(cloud, subnet):
    return [port["id"] for port in cloud.neutron("GET", f"ports?name=ovn-lb-prober-{subnet['id']}")]


def monitored(cloud, subnet, folder, name):
    """A load balancer with one member, and that member's page."""
    host, lb = cloud.host(name, subnet), Service(cloud, subnet)
    page, lb.members = Website(host, folder), [lb.member(lb.back, host.ip, subnet, monitor_port=8080)]
    lb.check = lb.monitor(lb.back, **HTTP)
    return lb, page


def test_two_probers_share_the_subnets_and_one_that_is_stopped_hands_over(cloud, east, tmp_path):
    with prober("lab"), prober(east) as second:
        subnets = [cloud.network("10.1.0.0/24")[0] for _ in range(2)]
        balancers, pages = zip(*(monitored(cloud, subnet, tmp_path, name) for subnet, name in zip(subnets, "ab")))

        def statuses():
            return [lb.operating(*lb.members)[0] for lb in balancers]

        eventually(lambda: (statuses(), on_duty()), (["ONLINE"] * 2, {"lab", east}), 60)
        second.terminate()
        second.wait()
        assert on_duty() == {"lab"}
        stays(statuses, ["ONLINE"] * 2, 12)
        for page in pages:
            page.answer(503)
        eventually(statuses, ["ERROR"] * 2, 30)


def test_a_physical_network_goes_to_the_prober_whose_chassis_has_it(cloud, east, tmp_path):
    physical = {"provider:network_type": "vlan", "provider:physical_network": "public", "provider:segmentation_id": 77}
    (subnet,) = cloud.network("10.7.0.0/24", **physical)
    mappings = on(east, "ovs-vsctl", "get", "Open_vSwitch", ".", "external_ids:ovn-bridge-mappings").strip()
    on(east, "ovs-vsctl", "remove", "Open_vSwitch", ".", "external_ids", "ovn-bridge-mappings")
    try:
        with prober(east):
            # An earlier test's prober counts as alive for 10 s after its end.
            eventually(living_probers, [east], 30)
            lb, _ = monitored(cloud, subnet, tmp_path, "a")
            stays(lambda: (lb.operating(*lb.members), subport(cloud, subnet)), (["NO_MONITOR"], []), 8)
            with prober("lab"):
                eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 90)
                assert "lab" in on_duty()
    finally:
        on(east, "ovs-vsctl", "set", "Open_vSwitch", ".", f"external_ids:ovn-bridge-mappings={mappings}")


def test_replacing_a_monitor_keeps_its_port(cloud, net, a_prober, tmp_path):
    lb, _ = monitored(cloud, net, tmp_path, "a")
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 40)
    (port,) = subport(cloud, net)
    lb.change("DELETE", f"healthmonitors/{lb.check['id']}")
    lb.monitor(lb.back, type="PING", **PATIENT)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 40)
    assert subport(cloud, net) == [port]


@pytest.mark.parametrize("kind", [HTTP, PATIENT], ids=["HTTP", "TCP"])
def test_a_monitor_address_on_another_subnet_decides(cloud, a_prober, tmp_path, kind):
    (front,), (back,) = cloud.network("10.1.0.0/24"), cloud.network("10.2.0.0/24")
    cloud.router(front, back)
    client, a, warden = cloud.host("client", front), cloud.host("a", front).serve(), cloud.host("warden", back)
    page, lb = Website(warden, tmp_path), Service(cloud, front)
    member = lb.member(lb.back, a.ip, front, monitor_address=warden.ip, monitor_port=8080)
    lb.monitor(lb.back, **kind)
    eventually(lambda: (lb.operating(member), who_answers(client, lb.vip)), (["ONLINE"], {"a"}), 40)
    page.stop()
    eventually(lambda: (lb.operating(member), who_answers(client, lb.vip)), (["ERROR"], {"-"}), 40)


@pytest.mark.parametrize(("protocol", "kind"), [("TCP", "TCP"), ("UDP", "UDP-CONNECT")])
def test_switching_who_probes_changes_no_status_and_no_traffic(cloud, net, a_prober, protocol, kind):
    client, a, dead = cloud.host("client", net), cloud.host("a", net).serve(), cloud.host("dead", net)
    lb = Service(cloud, net)
    pool = lb.pool(lb.listener(protocol=protocol, port=81), protocol=protocol)
    members = [lb.member(pool, host.ip, net) for host in (a, dead)]
    lb.monitor(pool, **PATIENT | {"type": kind})

    def seen():
        return lb.operating(*members), who_answers(client, lb.vip, 81, 12, protocol.lower())

    def probed_by_ovn():
        return any(row["logical_port"] == a.port["id"] for row in rows("Service_Monitor", "ovn-sbctl"))

    wanted = ["ONLINE", "ERROR"], {"a"}
    eventually(seen, wanted, 40)
    with agent_configured_with("[ovn]\nprobe_with = prober"):
        stays(seen, wanted, 20)
        eventually(probed_by_ovn, False, 30)
        stays(seen, wanted, 8)
    stays(seen, wanted, 15)
    assert probed_by_ovn()
