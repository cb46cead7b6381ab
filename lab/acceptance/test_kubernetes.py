"""Kubernetes' services under both provider names, and `ovn-l4` in every part of the provider."""

import pytest
from balancer import eventually, who_answers
from kubernetes import Cluster, Service, set_nodes
from operations import Service as Plain
from operations import destroy, events_held_back, outage, restart, tidy  # noqa: F401
from probers import prober
from programs import AGENT, CONFIG, SYNC, run, run_json, sql

# Under the name `ovn` the controller sends no monitor that can tell where a `Local` UDP service has its pods.
SERVICES = [
    (provider, protocol, is_local)
    for provider in ("ovn", "ovn-l4")
    for protocol in ("TCP", "UDP")
    for is_local in (False, True)
    if (provider, protocol, is_local) != ("ovn", "UDP", True)
]


@pytest.fixture(scope="module", autouse=True)
def both_names():
    CONFIG.write_text(CONFIG.read_text().replace("ovn:OVN provider", "ovn:OVN provider,ovn-l4:OVN for Kubernetes"))
    restart("octavia", "driver-agent")
    with prober("lab"):
        yield


@pytest.fixture(scope="module")
def visitors(cloud):
    return cloud.outside_host("friend"), cloud.outside_host("stranger")


@pytest.mark.parametrize(("provider", "protocol", "is_local"), SERVICES)
def test_a_service_serves_its_source_ranges_through_a_roll_of_all_nodes(
    cloud, tenant, east, visitors, tmp_path, provider, protocol, is_local
):
    friend, stranger = visitors
    cluster = Cluster(cloud, tenant, tmp_path, Service(provider, protocol, is_local, (f"{friend.ip}/32",)))
    nodes = [cluster.node("a"), cluster.node("empty", east, has_pod=False)]
    lb = cluster.publish(nodes)
    address = tenant.floating_ip(lb.vip_port_id)["floating_ip_address"]
    without_pod = set() if is_local else {"empty"}

    def answers(client):
        return who_answers(client, address, protocol=protocol.lower())

    eventually(lambda: answers(friend), {"a"} | without_pod, 60)
    assert answers(stranger) == {"-"}

    new = cluster.node("b", east)
    set_nodes(lb, [*nodes, new])
    eventually(lambda: answers(friend), {"a", "b"} | without_pod, 60)
    set_nodes(lb, [new])
    assert (answers(friend), answers(stranger)) == ({"b"}, {"-"})


def test_commands_and_sync_take_the_second_name_for_ours(cloud, net):
    lb = Plain(cloud, net, "10.1.0.10", provider="ovn-l4", name="second")
    assert run_json(AGENT, "explain", "second")[1]["differences"] == []
    assert [(it["id"], it["name"]) for it in run_json(AGENT, "list")[1]["load_balancers"]] == [(lb.id, "second")]
    assert run_json(AGENT, "list", "--movable")[1]["load_balancers"] == []
    assert "ovn and ovn-l4 are enabled, and Octavia's API offers them" in run(AGENT, "check").stdout

    with events_held_back():
        assert run(SYNC, "--prune").stdout == "1 intact, 0 repaired, 0 skipped, 0 failed\n"
        destroy(*lb.rows())
        assert run(SYNC).returncode == 0
        assert lb.vips() == {f"{lb.vip}:80": {"10.1.0.10:80"}}


def test_a_lost_request_under_the_second_name_is_finished(cloud, net):
    lb = Plain(cloud, net, "10.1.0.10", provider="ovn-l4")
    sql(f"update member set provisioning_status = 'PENDING_DELETE' where id = '{lb.members[0]['id']}'")
    sql(f"update load_balancer set provisioning_status = 'PENDING_UPDATE' where id = '{lb.id}'")
    assert (cloud.settle(lb.id, 120), lb.vips()) == ("ACTIVE", {})


def test_a_rollback_waits_until_the_second_name_is_gone(cloud, net):
    lb = Plain(cloud, net, "10.1.0.10", provider="ovn-l4")
    assert "ovn-l4" in run(SYNC, "--for-rollback", "--dry-run").stdout
    with outage("driver-agent"):
        before = lb.rows()
        for selection in ([], ["--loadbalancer", lb.id]):
            refused = run(SYNC, "--for-rollback", *selection)
            assert (refused.returncode, lb.id in refused.stderr, lb.rows()) == (2, True, before)
        sql(refused.stderr[refused.stderr.index("UPDATE") :])
        assert run(SYNC, "--for-rollback").returncode == 0
    assert cloud.octavia("GET", f"loadbalancers/{lb.id}")["provider"] == "ovn"
