"""VLAN project networks, and switches that answer ARP for ports that are down. Run on every `LAB_OPENSTACK`."""

from agents import LOGS, agent_configured_with, wait_until_idle
from balancer import eventually, who_answers
from cloud import rows
from operations import Service, nbctl, outage, ports_announced, tidy  # noqa: F401


def test_allowed_cidrs_hold_on_vlan_networks_and_come_back_when_they_are_deleted(cloud):
    vlan = {"provider:network_type": "vlan", "provider:physical_network": "public"}
    (home,), (far,) = cloud.network("10.1.0.0/24", **vlan), cloud.network("10.2.0.0/24", **vlan)
    cloud.router(home, far, gateway=True)
    lb = Service(cloud, home, cloud.host("a", home).serve().ip)
    near, distant = cloud.host("near", home), cloud.host("distant", far)
    for admitted, refused in ((near, distant), (distant, near)):
        lb.change("PUT", f"listeners/{lb.front['id']}", listener={"allowed_cidrs": [f"{admitted.ip}/32"]})
        eventually(lambda: [who_answers(client, lb.vip) for client in (admitted, refused)], [{"a"}, {"-"}])

    groups = [row["name"] for row in rows("Port_Group") if lb.id.replace("-", "") in row["name"]]
    nbctl(*(word for group in groups for word in ("--", "pg-del", group)))
    eventually(lambda: "its ACLs had been removed" in (LOGS / "driver-agent.log").read_text(), True, 5)
    assert who_answers(near, lb.vip) == {"-"}


def test_new_existing_and_unclaimed_vip_ports_of_both_families_stay_reachable(cloud):
    four, six = cloud.network("10.1.0.0/24", "fd00:1::/64")
    cloud.router(four, six)
    server, client = cloud.host("a", four, six).serve(), cloud.host("client", four, six)

    def dual():
        lb = Service(cloud, six, server.ips[1], additional_vips=[{"subnet_id": four["id"]}])
        lb.member(lb.back, server.ip, four)
        return lb

    def owners(lb):
        return [port["device_owner"] for port in cloud.neutron("GET", f"ports?device_id=lb-{lb.id}")]

    existing, unclaimed = dual(), dual()
    with ports_announced():
        with outage("driver-agent"):
            for port in cloud.neutron("GET", f"ports?device_id=lb-{unclaimed.id}"):
                cloud.neutron("PUT", f"ports/{port['id']}", port={"device_owner": "", "device_id": ""})
        eventually(lambda: owners(unclaimed), ["ovn-lb:vip"] * 2, 40)
        for lb in (dual(), existing, unclaimed):
            (additional,) = cloud.octavia("GET", f"loadbalancers/{lb.id}")["additional_vips"]
            for address in (lb.vip, additional["ip_address"]):
                eventually(lambda: who_answers(client, address), {"a"})


def test_for_the_bgp_agent_a_vip_port_has_no_addresses_and_still_goes_with_its_load_balancer(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    router = cloud.router(subnet)
    wait_until_idle()
    with agent_configured_with("[ovn]\novn_bgp_agent = true"):
        lb = Service(cloud, subnet, "10.1.0.10")
        assert nbctl("lsp-get-addresses", lb.vip_port_id) == ""
        eventually(lambda: lb.rows()[0]["external_ids"].get("lr_ref"), f"neutron-{router['id']}")
        lb.delete()
        assert cloud.neutron("GET", f"ports?device_id=lb-{lb.id}") == []
