"""`allowed_cidrs` with real packets: other protocols and families, repairs, and security groups."""

from balancer import Balancer, eventually, who_answers
from cloud import sh
from operations import destroy, events_held_back, nbctl, ours, sync, tidy  # noqa: F401
from programs import populated


def reaches(client, address, protocol="tcp"):
    sh("ovn-nbctl", "--wait=hv", "--timeout=60", "sync")
    return client.ask(address, protocol=protocol) != ["-"]


def test_tcp_and_udp_in_both_families_stay_limited_through_every_repair(cloud):
    home, away = cloud.network("10.1.0.0/24", "fd00:1::/64"), cloud.network("10.2.0.0/24", "fd00:2::/64")
    cloud.router(*home, *away, gateway=True)
    server, friend, stranger = cloud.host("a", *home).serve(), cloud.host("friend", *away), cloud.host("near", *home)
    visitor, intruder = cloud.outside_host("visitor"), cloud.outside_host("intruder")
    allowed = [f"{friend.ips[0]}/32", f"{friend.ips[1]}/128", f"{visitor.ip}/32", "192.0.2.0/24"]
    listeners = [populated(home[0], server.ip, protocol=p, allowed_cidrs=allowed) for p in ("TCP", "UDP", "SCTP")]
    for listener in listeners:
        listener["default_pool"]["members"].append({"address": server.ips[1], "protocol_port": 80})
    lb = Balancer(cloud, home[0], additional_vips=[{"subnet_id": home[1]["id"]}], listeners=listeners)
    six, fip = lb.created["additional_vips"][0]["ip_address"], cloud.floating_ip(lb.vip_port_id)["floating_ip_address"]

    def assert_limited():
        for protocol in ("tcp", "udp"):
            for client, address in [(friend, lb.vip), (friend, six), (visitor, fip)]:
                eventually(lambda: reaches(client, address, protocol), True)
            refused = [(stranger, lb.vip), (stranger, six), (intruder, fip)]
            assert [reaches(client, address, protocol) for client, address in refused] == [False] * 3

    assert_limited()
    assert sum("sctp.dst == 80" in acl["match"] for acl in ours("ACL")) == 4
    assert "error parsing match" not in open(sh("lab", "dir").strip() + "/log/controller.log").read()

    with events_held_back():
        before = ours("ACL")
        options = ["--config-file=/etc/neutron/neutron.conf", "--ovn-neutron_sync_mode=repair"]
        sh("neutron-ovn-db-sync-util", *options, "--sync_plugin=neutron_nb_sync")
        assert ours("ACL") == before
        assert_limited()

        destroy(*lb.rows())
        nbctl("destroy", "Port_Group", *(group["_uuid"] for group in ours("Port_Group")))
        sync()
        assert_limited()

    nbctl("set", "ACL", next(acl for acl in ours("ACL") if acl["priority"] == 30000)["_uuid"], "action=allow")
    expected = [(1, "drop")] * 6 + [(2, "allow")] * 6 + [(30000, "drop")] * 12
    eventually(lambda: sorted((acl["priority"], acl["action"]) for acl in ours("ACL")), expected)
    lb.delete()
    assert ours("ACL") + ours("Port_Group") + ours("Logical_Router_Policy") + ours("QoS") == []


def test_without_a_router_and_beside_security_groups(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    server, friend, stranger = cloud.host("a", subnet).serve(), cloud.host("friend", subnet), cloud.host("x", subnet)
    lb = Balancer(cloud, subnet, listeners=[populated(subnet, server.ip, allowed_cidrs=[f"{friend.ip}/32"])])
    for client in (friend, stranger):  # Without a router, nothing gives packets for the VIP a member's MAC address.
        client.run("ip", "neighbour", "add", lb.vip, "lladdr", server.port["mac_address"], "dev", "eth0")
    group = cloud.neutron("POST", "security-groups", security_group={"name": "closed"})
    eventually(lambda: [reaches(friend, lb.vip), reaches(stranger, lb.vip)], [True, False])

    for host in (server, stranger):
        secured = {"port_security_enabled": True, "security_groups": [group["id"]]}
        cloud.neutron("PUT", f"ports/{host.port['id']}", port=secured)
    eventually(lambda: reaches(friend, lb.vip), False)

    rule = {"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp"}
    cloud.neutron("POST", "security-group-rules", security_group_rule=rule)
    eventually(lambda: [reaches(friend, lb.vip), reaches(stranger, lb.vip)], [True, False])

    lb.change("PUT", f"listeners/{lb.created['listeners'][0]['id']}", listener={"allowed_cidrs": []})
    assert ours("ACL") + ours("Port_Group") == []
    eventually(lambda: who_answers(stranger, lb.vip), {"a"})
