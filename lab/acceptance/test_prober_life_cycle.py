"""The prober's refusals, restarts, IPv6, tenants' isolation and clean-up."""

import subprocess
from pathlib import Path

import pytest
from agents import command, kill_agent, status, wait_until_idle
from balancer import eventually, who_answers
from cloud import ApiError, rows, sh
from operations import Service, stays, tidy  # noqa: F401
from probers import prober
from servers import Website

HTTP = {"type": "HTTP", "url_path": "/healthz", "http_version": 1.1, "domain_name": "web.example", "delay": 2}


def prober_rows():
    return sorted(row["name"] for row in rows("Address_Set") if row["name"].startswith("octavia_prober"))


def prober_ports(cloud):
    return [port for port in cloud.neutron("GET", "ports") if port["name"].startswith("ovn-lb-prober")]


def test_without_a_prober_the_refusal_names_it_and_nothing_is_made(cloud, site):
    with pytest.raises(ApiError, match="octavia-ovn-prober") as refusal:
        site.lb.monitor(site.pool, **HTTP)
    assert refusal.value.status == 501
    assert (prober_rows(), prober_ports(cloud), status()["probers"]) == ([], [], [])


def test_restarts_change_no_verdict_over_ipv6(cloud, tmp_path):
    (subnet,) = cloud.network("fd00:1::/64")
    cloud.router(subnet)
    client, a, b = cloud.host("client", subnet), cloud.host("a", subnet).serve(), cloud.host("b", subnet).serve()
    lb = Service(cloud, subnet)
    members = [lb.member(lb.back, host.ip, subnet, monitor_port=8080) for host in (a, b)]
    Website(a, tmp_path)
    Website(b, tmp_path).answer(503)

    def seen():
        return lb.operating(*members), who_answers(client, lb.vip)

    with prober("lab"):
        monitor = lb.monitor(lb.back, **HTTP)
        eventually(seen, (["ONLINE", "ERROR"], {"a"}), 30)
    with prober("lab"):
        kill_agent()
        stays(seen, (["ONLINE", "ERROR"], {"a"}), 15)
        assert '"503"' in str(command("explain", lb.id)[1]).replace("'", '"')
        lb.change("PUT", f"healthmonitors/{monitor['id']}", healthmonitor={"expected_codes": "200,503"})
        eventually(seen, (["ONLINE", "ONLINE"], {"a", "b"}), 30)
        assert lb.operating(monitor) == ["ONLINE"]


def test_another_projects_server_is_not_probed(cloud, tenant):
    (subnet,) = cloud.network("10.1.0.0/24", shared=True)
    cloud.router(subnet)
    theirs = cloud.host("theirs", subnet)
    lb = Service(tenant, subnet, theirs.ip)
    with prober("lab"):
        lb.monitor(lb.back, **HTTP)
        stays(lambda: lb.operating(*lb.members), ["NO_MONITOR"], 8)
        assert not [acl for acl in rows("ACL") if theirs.ip in acl["match"] and "inport" in acl["match"]]
        assert not [row for row in rows("Address_Set") if row["name"] in prober_rows() and theirs.ip in str(row)]
        lb.delete()


def test_a_rollback_leaves_nothing_of_the_prober(cloud, site):
    with prober("lab"):
        site.lb.monitor(site.pool, type="PING")
        eventually(lambda: site.lb.operating(site.member_a), ["ONLINE"], 30)
    sh("lab", "kill", "driver-agent")
    try:
        subprocess.run(["octavia-ovn-db-sync-util", "--for-rollback"], check=True, timeout=300)
        assert (prober_rows(), prober_ports(cloud), cloud.neutron("GET", "trunks")) == ([], [], [])
        assert not [group for group in rows("Port_Group") if group["name"].endswith("_probes")]
        assert who_answers(site.client, site.lb.vip) == {"a", "b"}
    finally:
        sh("lab", "start", "driver-agent")
        wait_until_idle()


def test_without_the_trunk_plugin_the_refusal_names_it(cloud, site):
    conf = Path("/etc/neutron/neutron.conf")
    original = conf.read_text()

    def restart_neutron(text):
        conf.write_text(text)
        sh("lab", "kill", "neutron")
        sh("lab", "start", "neutron")
        cloud.warm_up()

    restart_neutron(original.replace(",trunk", ""))
    try:
        with prober("lab"), pytest.raises(ApiError, match="trunk plugin") as refusal:
            site.lb.monitor(site.pool, **HTTP)
        assert refusal.value.status == 501
    finally:
        restart_neutron(original)
