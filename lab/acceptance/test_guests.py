"""What still works for guests on a shared network, and what is made harmless of all that they did before."""

import subprocess

import pytest
from balancer import Balancer, eventually, who_answers
from cloud import ApiError, rows
from operations import Service, mappings, nbctl, outage, ports_announced, set_map, stays, tidy  # noqa: F401
from programs import SYNC, problems, run, sql
from scenes import allow, server, settle


@pytest.fixture
def shared(cloud):
    (subnet,) = cloud.network("10.9.0.0/24", shared=True)
    cloud.router(subnet)
    return subnet


def pace(host):
    monitors = rows("Service_Monitor", "ovn-sbctl")
    return [row["options"]["interval"] for row in monitors if row["logical_port"] == host.port["id"]]


def test_a_neighbours_server_is_probed_while_it_is_open_and_at_its_own_projects_pace(
    cloud, tenant, other_tenant, shared
):
    group = other_tenant.security_group(shared["cidr"])
    theirs = server(cloud, "theirs", shared, owner=other_tenant, security_groups=[group["id"]]).serve()
    client, lb = server(cloud, "client", shared, owner=tenant), Service(tenant, shared, theirs.ip)
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)

    own = Service(other_tenant, shared, theirs.ip)
    own.monitor(own.back, delay=3)
    eventually(lambda: (lb.operating(*lb.members), own.operating(*own.members)), (["NO_MONITOR"], ["ONLINE"]), 30)
    assert (pace(theirs), who_answers(client, lb.vip)) == (["3"], {"theirs"})
    own.delete()
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)

    (rule,) = other_tenant.neutron("GET", f"security-group-rules?security_group_id={group['id']}&direction=ingress")
    other_tenant.neutron("DELETE", f"security-group-rules/{rule['id']}")
    eventually(lambda: (lb.operating(*lb.members), pace(theirs)), (["NO_MONITOR"], []), 30)


def test_a_guests_ports_keep_or_get_back_their_port_security_and_go_on_working(cloud, tenant, shared):
    a, client = server(cloud, "a", shared, owner=tenant).serve(), server(cloud, "client", shared, owner=tenant)
    earlier, unsecured = Service(tenant, shared, a.ip), Service(tenant, shared, a.ip)
    earlier.monitor(earlier.back)
    (probe,) = cloud.neutron("GET", f"ports?name=ovn-lb-hm-{shared['id']}")
    with ports_announced():
        # As earlier providers left them.
        with outage("driver-agent"):
            open_port = {"security_groups": [], "port_security_enabled": False}
            cloud.neutron("PUT", f"ports/{unsecured.vip_port_id}", port=open_port)
            cloud.neutron("DELETE", f"ports/{probe['id']}")
            same = {key: probe[key] for key in ("name", "network_id", "device_id", "device_owner", "fixed_ips")}
            probe = cloud.neutron("POST", "ports", port=same | open_port | {"project_id": tenant.project_id})
        lbs = [earlier, unsecured, Service(tenant, shared, a.ip)]
        ports = [probe["id"], *(lb.vip_port_id for lb in lbs)]
        eventually(lambda: [cloud.neutron("GET", f"ports/{id}")["port_security_enabled"] for id in ports], [True] * 4)
        for lb in lbs:
            eventually(lambda: who_answers(client, lb.vip), {"a"})
        stays(lambda: earlier.operating(*earlier.members), ["ONLINE"], 6)

        before = mappings(earlier)
        tenant.neutron("DELETE", f"ports/{probe['id']}")
        owners = f"ports?name={probe['name']}&fields=project_id"
        eventually(lambda: cloud.neutron("GET", owners), [{"project_id": cloud.project_id}])
        stays(lambda: (mappings(earlier), earlier.operating(*earlier.members)), (before, ["ONLINE"]), 6)
        for lb in lbs:
            lb.delete()
    assert [port for port in cloud.neutron("GET", "ports") if port["id"] in ports] == []


def test_a_guests_port_with_the_labels_of_a_probe_port_is_not_probed_from(cloud, tenant, other_tenant, shared):
    name = f"ovn-lb-hm-{shared['id']}"
    labels = {"name": name, "device_id": name, "device_owner": "ovn-lb-hm:distributed"}
    fake = tenant.neutron("POST", "ports", port={"network_id": shared["network_id"], **labels})
    lb = Service(other_tenant, shared, server(cloud, "a", shared, owner=other_tenant).serve().ip)
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)
    assert [target.split(":")[1] for target in mappings(lb).values()] != [fake["fixed_ips"][0]["ip_address"]]


def test_a_vip_port_that_is_given_another_address_takes_nothing_from_who_gets_the_first(cloud, tenant, other_tenant):
    """Only a network's owner can change a port's addresses."""
    (shared,) = tenant.network("10.9.0.0/24")
    share = {"object_type": "network", "object_id": shared["network_id"], "action": "access_as_shared"}
    tenant.neutron("POST", "rbac-policies", rbac_policy={**share, "target_tenant": other_tenant.project_id})
    lb = Service(tenant, shared, server(cloud, "impostor", shared, owner=tenant).serve().ip)
    user = server(cloud, "user", shared, owner=other_tenant)
    tenant.neutron("PUT", f"ports/{lb.vip_port_id}", port={"fixed_ips": []})
    server(cloud, "real", shared, owner=other_tenant, fixed_ips=[{"ip_address": lb.vip}]).serve()
    eventually(lambda: who_answers(user, lb.vip), {"real"})
    stays(lambda: who_answers(user, lb.vip, count=4), {"real"}, 8)


def test_what_the_python_provider_let_in_is_listed_and_then_made_harmless(cloud, tenant, other_tenant):
    (shared,), (services,) = cloud.network("10.9.0.0/24", shared=True), cloud.network("10.8.0.0/24")
    router = cloud.router(shared, services)
    real, user = cloud.host("real", services).serve(), server(cloud, "user", shared, owner=other_tenant)
    (copy,) = tenant.network(services["cidr"])
    lb, impostor = Service(tenant, copy, vip_address=real.ip), server(cloud, "impostor", shared, owner=tenant).serve()
    lb.member(lb.back, impostor.ip, shared)
    odd = lb.member(lb.back, "10.9.0.250", shared)
    guest = Balancer(tenant, shared, vip_address="10.9.0.20")
    with outage("driver-agent"):
        sql(f"update member set ip_address = '224.0.0.1' where id = '{odd['id']}'")
        (row,) = lb.rows()
        keys = {key: value for key, value in row["external_ids"].items() if not key.startswith("octavia:")}
        set_map(row["_uuid"], "external_ids", {k: v.replace("10.9.0.250", "224.0.0.1") for k, v in keys.items()})
        set_map(row["_uuid"], "vips", {f"{real.ip}:80": f"{impostor.ip}:80,224.0.0.1:80"})
        nbctl("ls-lb-add", f"neutron-{shared['network_id']}", row["_uuid"])
        nbctl("lr-lb-add", f"neutron-{router['id']}", row["_uuid"])
        pools = [{"start": "10.9.0.21", "end": "10.9.0.199"}]
        cloud.neutron("PUT", f"subnets/{shared['id']}", subnet={"allocation_pools": pools})
        assert "real" not in who_answers(user, real.ip)
        preview = run(SYNC, "--dry-run", "--loadbalancer", lb.id)
        assert (preview.returncode, preview.stdout.count("is another project's")) == (3, 2), preview
        assert f"member {odd['id']} as NO_MONITOR instead of ERROR" in preview.stdout
    eventually(lambda: who_answers(user, real.ip), {"real"})
    eventually(lambda: (lb.vips(), lb.operating(odd)), ({f"{real.ip}:80": {f"{impostor.ip}:80"}}, ["ERROR"]))
    assert "octavia:intent" not in lb.rows()[0]["external_ids"]
    assert {"kept-apart", "unusable-address"} <= set(problems(lb))
    assert problems(guest) == ["vip-outside-pool"]


def test_a_limit_drops_nothing_for_an_address_of_the_tenants_own_making(cloud, tenant, other_tenant):
    (shared,), (services,) = cloud.network("10.9.0.0/24", shared=True), cloud.network("10.8.0.0/24")
    cloud.router(shared, services, gateway=True)
    real, user = cloud.host("real", services).serve(), server(cloud, "user", shared, owner=other_tenant)
    (copy,) = tenant.network(services["cidr"])
    lb = Service(tenant, copy, vip_address=real.ip)
    lb.member(lb.back, server(cloud, "impostor", shared, owner=tenant).serve().ip, shared)
    door = tenant.neutron("POST", "ports", port={"network_id": shared["network_id"]})
    tenant.neutron("PUT", f"routers/{tenant.router(copy)['id']}/add_router_interface", port_id=door["id"])
    allow(lb, "192.0.2.0/24")
    stays(lambda: who_answers(user, real.ip, count=4), {"real"}, 6)


def test_five_hundred_ipv6_members_pass_with_any_weights_and_more_get_a_refusal_that_names_the_limit(cloud):
    (subnet,) = cloud.network("fd00:1::/64")
    cloud.router(subnet, gateway=True)
    cloud.host("a", subnet)
    lb = Service(cloud, subnet)

    def members(count):
        return [
            {"address": f"fd00:1::1:{n:x}", "protocol_port": 80, "weight": 256 if n < 3 else 1} for n in range(count)
        ]

    with pytest.raises(ApiError, match="max_list_entries") as refusal:
        cloud.octavia("PUT", f"pools/{lb.back['id']}/members", members=members(641))
    assert refusal.value.status == 501
    cloud.octavia("PUT", f"pools/{lb.back['id']}/members", members=members(500))
    assert cloud.settle(lb.id, 200) == "ACTIVE"
    settle()
    (entries,) = [value.split(",") for row in lb.rows() for value in row["vips"].values()]
    groups = subprocess.run(["ovs-ofctl", "-OOpenFlow15", "dump-groups", "br-int"], capture_output=True, text=True)
    assert (len(set(entries)), 500 < len(entries) <= 640) == (500, True)
    assert max(line.count("bucket=") for line in groups.stdout.splitlines()) == len(entries)
