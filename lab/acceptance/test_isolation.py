"""Nothing that one project does through Octavia or Neutron harms, reaches or redirects another project's servers."""

import subprocess
import time
import uuid
from contextlib import nullcontext, suppress

import pytest
from balancer import Balancer, eventually, who_answers
from cloud import ApiError, sh
from operations import Service, nbctl, stays, tidy  # noqa: F401
from scenes import HTTP, RECORDER, allow, server, settle
from servers import Website, knock, power_off, start


def monitored(hosts, port, **monitor):
    members = [{"name": host.name, "address": host.ip, "protocol_port": port} for host in hosts]
    pool = {"name": "p", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
    return [{"protocol": "TCP", "protocol_port": 80, "default_pool": {**pool, "healthmonitor": HTTP | monitor}}]


def statuses(lb):
    members = lb.cloud.octavia("GET", f"pools/{lb.created['pools'][0]['id']}/members")
    return {member["name"]: member["operating_status"] for member in members}


def plug_by_port(owner, router, subnet):
    port = owner.neutron("POST", "ports", port={"network_id": subnet["network_id"]})
    owner.neutron("PUT", f"routers/{router['id']}/add_router_interface", port_id=port["id"])


@pytest.mark.parametrize(("cidr", "address"), [("10.2.0.0/24", "0.0.0.0"), ("fd00:2::/64", "::")])
def test_a_members_address_cannot_stop_a_chassis(cloud, tenant, cidr, address):
    (ours,), (theirs,) = cloud.network("10.1.0.0/24"), tenant.network(cidr)
    client, a = cloud.host("client", ours), cloud.host("a", ours).serve()
    tenant.router(theirs)
    cloud.host("theirs", theirs)
    with suppress(ApiError):
        (lb := Service(tenant, theirs)).member(lb.back, address, theirs)
    settle()
    assert client.ask(a.ip) == ["a"]
    sh("lab", "kill", "controller")
    sh("lab", "start", "controller")
    time.sleep(12)
    eventually(lambda: client.ask(a.ip, count=2), ["a"] * 2)


@pytest.mark.parametrize("way", ["a member", "a router"])
def test_a_vip_takes_no_traffic_on_a_shared_network_through(cloud, tenant, other_tenant, way):
    """A project chooses its own subnet's range, and so can give its VIP any address."""
    (shared,), (services,) = cloud.network("10.9.0.0/24", shared=True), cloud.network("10.8.0.0/24")
    cloud.router(shared, services)
    real, user = cloud.host("real", services).serve(), server(cloud, "user", shared, owner=other_tenant)
    assert who_answers(user, real.ip) == {"real"}
    (copy,) = tenant.network(services["cidr"])
    with suppress(ApiError):
        lb = Service(tenant, copy, vip_address=real.ip)
        if way == "a router":
            plug_by_port(tenant, tenant.router(copy), shared)
        else:
            lb.member(lb.back, server(cloud, "impostor", shared, owner=tenant).serve().ip, shared)
    stays(lambda: who_answers(user, real.ip, count=4), {"real"}, 6)


def test_a_floating_ip_of_a_projects_own_making_takes_no_traffic_on_a_shared_network(cloud, tenant, other_tenant):
    """Any project may make its own network an external one for itself."""
    (shared,), (services,) = cloud.network("10.9.0.0/24", shared=True), cloud.network("10.8.0.0/24")
    cloud.router(shared, services)
    real, user = cloud.host("real", services).serve(), server(cloud, "user", shared, owner=other_tenant)
    (copy,) = tenant.network(services["cidr"], dhcp=False)
    external = {"object_type": "network", "object_id": copy["network_id"], "action": "access_as_external"}
    tenant.neutron("POST", "rbac-policies", rbac_policy={**external, "target_tenant": tenant.project_id})
    tenant.neutron("PUT", f"subnets/{copy['id']}", subnet={"allocation_pools": [{"start": real.ip, "end": real.ip}]})
    made = tenant.neutron("POST", "floatingips", floatingip={"floating_network_id": copy["network_id"]})
    tenant.neutron("PUT", f"subnets/{copy['id']}", subnet={"allocation_pools": copy["allocation_pools"]})
    router = tenant.neutron("POST", "routers", router={"external_gateway_info": {"network_id": copy["network_id"]}})
    plug_by_port(tenant, router, shared)
    tenant.neutron(
        "PUT", f"floatingips/{made['id']}", floatingip={"port_id": (lb := Service(tenant, shared)).vip_port_id}
    )
    lb.member(lb.back, server(cloud, "impostor", shared, owner=tenant).serve().ip, shared)
    eventually(lambda: who_answers(user, lb.vip), {"impostor"})
    stays(lambda: who_answers(user, real.ip, count=4), {"real"}, 6)


def test_a_guests_router_takes_no_traffic_from_a_neighbours_vip_or_floating_ip(cloud, tenant, other_tenant):
    (shared,) = cloud.network("10.9.0.0/24", shared=True)
    public = {"network_id": cloud.public_subnet()["network_id"]}
    # It is there first, and of two routers that answer for an address, the first tends to win.
    plug_by_port(tenant, guest := tenant.neutron("POST", "routers", router={"external_gateway_info": public}), shared)
    user, visitor = server(cloud, "user", shared, owner=other_tenant), cloud.outside_host("visitor")
    lb = Service(other_tenant, shared, server(cloud, "a", shared, owner=other_tenant).serve().ip)
    eventually(lambda: who_answers(user, lb.vip), {"a"})
    cloud.router(shared, gateway=True)
    wanted = {"floating_network_id": public["network_id"], "port_id": lb.vip_port_id}
    address = other_tenant.neutron("POST", "floatingips", floatingip=wanted)["floating_ip_address"]
    guests = {port["mac_address"] for port in cloud.neutron("GET", f"ports?device_id={guest['id']}")}

    def answers(client, ip):
        client.run("ip", "neighbour", "flush", "all")
        return who_answers(client, ip, count=4), guests & set(client.run("ip", "neighbour").split())

    eventually(lambda: [answers(user, lb.vip), answers(visitor, address)], [({"a"}, set())] * 2)
    stays(lambda: [answers(user, lb.vip), answers(visitor, address)], [({"a"}, set())] * 2, 4)


def test_a_projects_own_router_does_not_answer_for_a_public_address_that_its_vip_copies(cloud, tenant):
    real, visitor = cloud.outside_host("real").serve(), cloud.outside_host("visitor")
    (copy,), (own,) = tenant.network("203.0.112.0/23"), tenant.network("10.7.0.0/24")
    public = {"network_id": cloud.public_subnet()["network_id"]}
    tenant.plug(tenant.neutron("POST", "routers", router={"external_gateway_info": public}), own)
    lb = Service(tenant, copy, vip_address=real.ip)
    lb.member(lb.back, server(cloud, "impostor", own, owner=tenant).serve().ip, own)
    # A machine that is slower to answer than the router.
    real.run("ip", "link", "set", "eth0", "arp", "off")
    assert who_answers(visitor, real.ip) == {"-"}
    real.run("ip", "link", "set", "eth0", "arp", "on")
    eventually(lambda: who_answers(visitor, real.ip), {"real"})


def test_a_guest_cannot_pick_an_address_that_a_shared_network_keeps_for_other_machines(cloud, tenant):
    (shared,) = cloud.network("10.9.0.0/24", shared=True)
    assert Balancer(tenant, shared, vip_address="10.9.0.100").vip == "10.9.0.100"
    with pytest.raises(ApiError, match="allocation pool"):
        Balancer(tenant, shared, vip_address="10.9.0.2")


def test_a_limit_closes_no_other_projects_listener_with_the_same_member(cloud, tenant, other_tenant):
    (shared,) = cloud.network("10.9.0.0/24", shared=True)
    cloud.router(shared)
    a, user = server(cloud, "a", shared, owner=other_tenant).serve(), server(cloud, "user", shared, owner=other_tenant)
    theirs = Service(other_tenant, shared, a.ip)
    eventually(lambda: who_answers(user, theirs.vip), {"a"})
    allow(Service(tenant, shared, a.ip), "192.0.2.0/24")
    stays(lambda: who_answers(user, theirs.vip, count=4), {"a"}, 6)


def test_a_vip_on_the_external_network_serves_through_the_operators_router(cloud, tenant):
    (own,) = tenant.network("10.7.0.0/24")
    cloud.router(own, gateway=True)
    visitor, lb = cloud.outside_host("visitor"), Service(cloud, cloud.public_subnet(), project_id=tenant.project_id)
    lb.member(lb.back, server(cloud, "a", own, owner=tenant).serve().ip, own)
    eventually(lambda: who_answers(visitor, lb.vip), {"a"})


def test_load_balancers_on_and_beside_a_shared_network_go_on_serving(cloud, tenant, other_tenant):
    (shared,), (behind,) = cloud.network("10.9.0.0/24", shared=True), cloud.network("10.8.0.0/24")
    cloud.router(shared, behind)
    a, neighbour = (
        server(cloud, "a", shared, owner=tenant).serve(),
        server(cloud, "neighbour", shared, owner=other_tenant),
    )
    public, distant = Service(tenant, shared, a.ip), cloud.host("distant", behind)
    eventually(lambda: [who_answers(host, public.vip) for host in (neighbour, distant)], [{"a"}] * 2)

    (own,) = tenant.network("10.7.0.0/24")
    plug_by_port(tenant, router := tenant.router(own), shared)
    (door,) = tenant.neutron("GET", f"ports?device_id={router['id']}&network_id={shared['network_id']}")
    a.run("ip", "route", "add", own["cidr"], "via", door["fixed_ips"][0]["ip_address"])
    private, client = Service(tenant, own), server(cloud, "client", own, owner=tenant)
    private.member(private.back, a.ip, shared)
    eventually(lambda: who_answers(client, private.vip), {"a"})


@pytest.mark.parametrize("how", ["labelled by the project", "made for a load balancer"])
def test_a_guest_gets_no_port_without_port_security_that_it_could_give_to_a_server(cloud, tenant, how):
    """Only a network's owner may switch port security off."""
    (shared,) = cloud.network("10.9.0.0/24", shared=True)
    nbctl("set", "NB_Global", ".", "options:ignore_lsp_down=true")
    try:
        if how == "labelled by the project":
            made_up = uuid.uuid4()
            labels = {"name": f"ovn-lb-vip-{made_up}", "device_owner": "ovn-lb:vip", "device_id": f"lb-{made_up}"}
            port = tenant.neutron("POST", "ports", port={"network_id": shared["network_id"], **labels})["id"]
        else:
            port = Balancer(tenant, shared).vip_port_id
        time.sleep(10)
        with suppress(ApiError):
            tenant.neutron("PUT", f"ports/{port}", port={"device_owner": "", "device_id": ""})
        now = cloud.neutron("GET", f"ports/{port}")
        assert now["port_security_enabled"] or now["device_id"]
    finally:
        nbctl("set", "NB_Global", ".", "options:ignore_lsp_down=false")


def test_another_projects_port_as_the_vip_opens_no_way_to_its_servers(cloud, tenant, other_tenant, a_prober, tmp_path):
    owner, guest, log = tenant, other_tenant, tmp_path / "requests"
    (subnet,) = owner.network("10.1.0.0/24")
    share = {"object_type": "network", "object_id": subnet["network_id"], "action": "access_as_shared"}
    owner.neutron("POST", "rbac-policies", rbac_policy={**share, "target_tenant": guest.project_id})
    closed = server(cloud, "closed", subnet, owner=guest, security_groups=[guest.security_group()["id"]])
    log.touch()
    start(closed, RECORDER, log)
    assert knock(server(cloud, "own", subnet, owner=owner), closed.ip, 7000) == "silent"
    theirs = guest.neutron("POST", "ports", port={"network_id": subnet["network_id"]})
    with suppress(ApiError):
        Balancer(owner, None, vip_port_id=theirs["id"], listeners=monitored([closed], 7000, http_method="DELETE"))
    stays(log.read_text, "", 25)


def test_a_tcp_monitor_does_not_tell_which_ports_another_projects_closed_server_has(cloud, tenant, other_tenant):
    """Its default security group admits every port, but only from that group's members."""
    (shared,) = cloud.network("10.9.0.0/24", shared=True)
    cloud.router(shared)
    (default,) = other_tenant.neutron("GET", "security-groups?name=default")
    closed = server(cloud, "closed", shared, owner=other_tenant, security_groups=[default["id"]])
    closed.serve(22)
    lb = Service(tenant, shared)
    members = [lb.member(lb.back, closed.ip, shared, port) for port in (22, 23)]
    lb.monitor(lb.back)
    stays(lambda: len(set(lb.operating(*members))), 1, 15)


def test_one_projects_stopped_server_does_not_bring_back_anothers_hung_member(
    cloud, tenant, other_tenant, a_prober, tmp_path
):
    (ours,), (theirs,) = tenant.network("10.1.0.0/24"), other_tenant.network("10.1.0.0/24")
    a, b = (server(cloud, name, ours, owner=tenant) for name in "ab")
    node = server(cloud, "node", theirs, owner=other_tenant)
    for host in (a, b, node):
        Website(host, tmp_path)
    lb = Balancer(tenant, ours, listeners=monitored([a, b], 8080))
    *_, last = (Balancer(other_tenant, theirs, listeners=monitored([node], 8080)) for _ in range(10))
    eventually(lambda: (statuses(lb), statuses(last)), ({"a": "ONLINE", "b": "ONLINE"}, {"node": "ONLINE"}), 120)
    b.run("ip", "rule", "add", "ipproto", "tcp", "blackhole")
    eventually(lambda: statuses(lb), {"a": "ONLINE", "b": "ERROR"}, 60)
    power_off(node)
    time.sleep(80)
    assert (statuses(lb), lb.vips()) == ({"a": "ONLINE", "b": "ERROR"}, {f"{lb.vip}:80": {f"{a.ip}:8080"}})


@pytest.mark.parametrize("count", [500, 900, 2000])
def test_listing_the_groups_of_a_large_pool_leaves_the_switch_alive(cloud, count):
    """Last, since Open vSwitch aborts on a group whose description exceeds 64 KiB."""
    (subnet,) = cloud.network("10.1.0.0/16")
    cloud.router(subnet)
    cloud.host("a", subnet)
    lb = Service(cloud, subnet)
    members = [{"address": f"10.1.{100 + n // 250}.{1 + n % 250}", "protocol_port": 80} for n in range(count)]
    with suppress(ApiError) if count > 500 else nullcontext():
        cloud.octavia("PUT", f"pools/{lb.back['id']}/members", members=members)
    cloud.settle(lb.id, 200)
    settle()
    done = subprocess.run(["ovs-ofctl", "-OOpenFlow15", "dump-groups", "br-int"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
