"""What the sync utility adds to the Python provider's: dry runs, selection, pruning, and honest exit codes."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from balancer import Balancer, eventually, who_answers
from cloud import KEYSTONE, rows, sh, until
from operations import destroy, events_held_back, forwarding, ids, nbctl, paused, tidy  # noqa: F401
from programs import CONFIG, SYNC, populated, run, run_json, sql


@pytest.fixture
def subnet(cloud):
    return cloud.network("10.1.0.0/24")[0]


def simple(cloud, subnet):
    return Balancer(cloud, subnet, listeners=[populated(subnet, "10.1.0.10")])


def watch(site):
    """OVN may send a first probe before the flows that answer it are there, which must not change a status."""
    site.lb.monitor(site.pool, max_retries_down=10)


def outcomes(*options, **env):
    code, report = run_json(SYNC, *options, **env)
    return code, {entry["id"]: entry["outcome"] for entry in report["loadbalancers"]}


def everything(cloud):
    """All that a run could write to."""
    stamps = "select updated_at, operating_status from load_balancer union all select updated_at, id from member"
    return rows("Load_Balancer"), sorted(port["id"] for port in cloud.neutron("GET", "ports")), sql(stamps)


def test_a_dry_run_writes_nothing_and_says_what_is_wrong(cloud, site):
    watch(site)
    # A first probe that ends between two runs would be a difference of its own.
    eventually(lambda: site.lb.operating(site.member_a, site.member_b), ["ONLINE"] * 2, 60)
    intact = simple(cloud, site.subnet)
    with events_held_back():
        destroy(*site.lb.rows())
        (probe,) = cloud.neutron("GET", f"ports?name=ovn-lb-hm-{site.subnet['id']}")
        cloud.neutron("DELETE", f"ports/{probe['id']}")
        sql(f"update load_balancer set operating_status = 'ERROR' where id = '{site.lb.id}'")
        before = everything(cloud)
        done = run(SYNC, "--dry-run")
        assert (done.returncode, everything(cloud)) == (3, before)
        assert done.stdout.splitlines() == [
            f"{site.lb.id} differs",
            "  its TCP row is missing from OVN",
            f"  subnet {site.subnet['id']} has no probe port",
            f"  Octavia shows load balancer {site.lb.id} as ERROR instead of ONLINE",
            "1 intact, 1 to be repaired, 0 skipped, 0 failed",
        ]
        assert outcomes() == (0, {site.lb.id: "repaired", intact.id: "intact"})
        assert run(SYNC, "--dry-run").returncode == 0


def test_with_every_row_destroyed_one_run_restores_traffic_and_the_next_writes_nothing(cloud, site):
    watch(site)
    both = Balancer(
        cloud, site.subnet, listeners=[populated(site.subnet, site.a.ip, protocol=p) for p in ("TCP", "UDP")]
    )
    lbs = [site.lb, both, *(simple(cloud, site.subnet) for _ in range(3))]
    before, config = [forwarding(lb) for lb in lbs], CONFIG.read_text()
    try:
        CONFIG.write_text(config.replace("[api_settings]", "[api_settings]\npagination_max_limit = 2"))
        sh("lab", "kill", "octavia")
        sh("lab", "start", "octavia")
        with events_held_back():
            destroy(*rows("Load_Balancer"))
            assert outcomes() == (0, {lb.id: "repaired" for lb in lbs})
            assert [forwarding(lb) for lb in lbs] == before
            eventually(lambda: who_answers(site.client, site.lb.vip), {"a", "b"})
            eventually(lambda: who_answers(site.client, both.vip, protocol="udp"), {"a"})
            state = everything(cloud)
            assert (outcomes(), everything(cloud)) == ((0, {lb.id: "intact" for lb in lbs}), state)
    finally:
        CONFIG.write_text(config)
        sh("lab", "kill", "octavia")
        sh("lab", "start", "octavia")


def test_only_the_selected_are_touched_and_an_unknown_id_is_an_error(cloud, tenant, subnet):
    (theirs,) = tenant.network("10.1.0.0/24")
    named, ignored, owned = simple(cloud, subnet), simple(cloud, subnet), simple(tenant, theirs)
    with events_held_back():
        destroy(*rows("Load_Balancer"))
        for option, unknown in [("--loadbalancer", uuid.uuid4()), ("--project", "nobody")]:
            done = run(SYNC, "--loadbalancer", named.id, option, unknown)
            assert (done.returncode, str(unknown) in done.stderr, named.rows()) == (2, True, [])
        selected = outcomes("--loadbalancer", named.id, "--project", tenant.project_id, "--loadbalancer", owned.id)
        assert (selected, ignored.rows()) == ((0, {named.id: "repaired", owned.id: "repaired"}), [])


def test_a_bad_or_pending_load_balancer_does_not_stop_the_rest(cloud, subnet):
    bad, pending, good = (simple(cloud, subnet) for _ in range(3))
    with events_held_back():
        destroy(*rows("Load_Balancer"))
        sql(f"update listener set protocol = 'HTTP' where load_balancer_id = '{bad.id}'")
        sql(f"update load_balancer set provisioning_status = 'PENDING_UPDATE' where id = '{pending.id}'")
        assert outcomes() == (1, {bad.id: "failed", pending.id: "skipped", good.id: "repaired"})
        assert (pending.unsettled(), pending.rows()) == ({pending.id: "PENDING_UPDATE"}, [])
        sql(f"update load_balancer set provisioning_status = 'ACTIVE' where id = '{pending.id}'")


def test_what_was_read_between_a_change_and_its_undoing_is_not_written(cloud, subnet):
    (unknown_to_ovn,) = cloud.network("10.2.0.0/24", dhcp=False)
    lb = simple(cloud, subnet)
    (listener,), (pool,), before = lb.created["listeners"], lb.created["pools"], lb.rows()

    def move_member(to, port):
        sql(f"update member set subnet_id = '{to['id']}', protocol_port = {port} where pool_id = '{pool['id']}'")

    with events_held_back(), ThreadPoolExecutor() as threads:
        # The utility reads this, and then waits for Neutron to tell it the subnet's network.
        move_member(unknown_to_ovn, 81)
        with paused("neutron"):
            running = threads.submit(outcomes, "--loadbalancer", lb.id)
            until(lambda: "octavia-ovn-db-" in sh("ss", "-tnp", "dst", ":9696"), 60, "the utility to ask Neutron")
            move_member(subnet, 80)
            for state in (False, True):
                lb.change("PUT", f"listeners/{listener['id']}", listener={"admin_state_up": state})
        assert (running.result(), lb.rows()) == ((0, {lb.id: "intact"}), before)


def test_prune_removes_only_what_is_proven_needless(cloud, tenant, subnet):
    router, public = cloud.router(subnet, gateway=True), cloud.public_subnet()
    lb, orphan, young = simple(cloud, subnet), simple(cloud, subnet), Balancer(cloud, subnet)
    stranger = str(uuid.uuid4())
    nbctl("lb-add", stranger, "10.1.0.200:80", "10.1.0.201:80")
    nbctl("ls-lb-add", f"neutron-{public['network_id']}", lb.rows()[0]["_uuid"])
    sql(f"update load_balancer set provisioning_status = 'DELETED' where id in ('{orphan.id}', '{young.id}')")
    aged = f"(select standard_attr_id from ports where id = '{orphan.vip_port_id}')"
    sql(f"update standardattributes set created_at = created_at - interval 11 minute where id = {aged}", "neutron")
    before = everything(cloud), lb.attached_to()

    assert "--prune detaches it" in run(SYNC).stdout
    assert run(SYNC, "--prune", "--dry-run").returncode == 3
    name = cloud.call("GET", f"{KEYSTONE}/projects/{tenant.project_id}")["name"]
    blind = run(SYNC, "--prune", OS_SERVICE_AUTH__USERNAME=name, OS_SERVICE_AUTH__PROJECT_NAME=name)
    assert (blind.returncode, "whole cloud" in blind.stderr) == (2, True)
    assert (everything(cloud), lb.attached_to()) == before

    assert outcomes("--prune") == (0, dict.fromkeys((lb.id, orphan.id, young.id), "repaired"))
    assert ({row["name"] for row in rows("Load_Balancer")}, lb.attached_to()) == (
        {lb.id, stranger},
        ids(subnet, router),
    )
    ports = {port["id"] for port in cloud.neutron("GET", "ports")}
    assert [it.vip_port_id in ports for it in (lb, orphan, young)] == [True, False, True]
    nbctl("lb-del", stranger)


def test_it_cannot_run_without_northbound():
    code, report = run_json(SYNC, OS_OVN__OVN_NB_CONNECTION="tcp:127.0.0.1:1")
    assert (code, "Northbound" in report["error"]) == (2, True)
