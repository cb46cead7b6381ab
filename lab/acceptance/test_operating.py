"""`check`, `status`, `explain`, metrics and logs, against a healthy cloud and a broken one."""

import json
import os
import re
import socket
import sys
import uuid
from pathlib import Path

import pytest
import requests
from balancer import Balancer, eventually
from cloud import until
from operations import events_held_back, nbctl, outage, set_map, tidy  # noqa: F401
from programs import (
    AGENT,
    CONFIG,
    REFERENCE,
    SYNC,
    configured,
    other_host,
    populated,
    run,
    run_json,
    status,
    wait_until_settled,
)

NOWHERE = "tcp:127.0.0.1:1"
MIB = 1 << 20


def failed_checks(**env):
    code, report = run_json(AGENT, "check", **env)
    failed = {check["name"]: check for check in report["checks"] if not check["ok"]}
    assert code == int(bool(failed))
    assert all(check["remedy"] for check in failed.values())
    return failed


def test_check_passes_on_a_healthy_cloud():
    wait_until_settled()
    done = run(AGENT, "check", OS_OVN__OVN_NB_CONNECTION="unix:../ovn/ovnnb_db.sock")
    assert (done.returncode, {line.split()[0] for line in done.stdout.splitlines()}) == (0, {"ok"})
    assert len(done.stdout.splitlines()) == 14


def test_check_names_each_broken_part_and_no_other(cloud, tenant):
    (name,) = (
        p["name"] for p in cloud.call("GET", "http://127.0.0.1:5000/v3/projects") if p["id"] == tenant.project_id
    )
    failed = failed_checks(
        OS_OVN__OVN_SB_CONNECTION=NOWHERE,
        OS_NEUTRON__ENDPOINT_OVERRIDE="http://127.0.0.1:1",
        OS_SERVICE_AUTH__USERNAME=name,
        OS_SERVICE_AUTH__PROJECT_NAME=name,
        OS_DRIVER_AGENT__GET_SOCKET_PATH="/run/octavia/absent.sock",
        PYTHONPATH=str(REFERENCE),
    )
    assert set(failed) == {"southbound", "neutron", "recovery-role", "get-socket", "python-provider"}
    assert "admin" in failed["recovery-role"]["detail"]


def test_check_does_not_show_a_wrong_password():
    failed = failed_checks(OS_SERVICE_AUTH__PASSWORD="hunter2")
    assert set(failed) == {"keystone", "octavia-api", "recovery-role"}
    assert "hunter2" not in json.dumps(failed)


@pytest.mark.parametrize(("program", "code"), [([AGENT], 1), ([AGENT, "check"], 1), ([SYNC], 2)])
def test_a_bad_option_is_named_with_its_file_and_cause(tmp_path, program, code):
    bad = tmp_path / "bad.conf"
    bad.write_text("[ovn]\novsdb_probe_interval = often\n")
    done = run(*program, "--config-file", CONFIG, "--config-file", bad)
    assert done.returncode == code
    assert all(part in done.stdout + done.stderr for part in (f"{bad}:2", "ovsdb_probe_interval", "whole number"))


def test_status_follows_leadership_and_connections():
    wait_until_settled()
    until(lambda: len(status()["maintenance"]) == 3 and status()["recovery"]["ok"], what="the leader's first round")
    text = run(AGENT, "status").stdout
    assert re.search(r"leader +yes", text) and "format_ip_port_mappings_ipv6: finished" in text

    with events_held_back():
        eventually(lambda: status()["leader"], False)
    with outage("sb"):
        eventually(lambda: (status()["southbound"]["ok"], status()["leader"]), (False, True))
        assert "DISCONNECTED" in run(AGENT, "status").stdout

    done = run(AGENT, "status", OS_DRIVER_AGENT__STATUS_SOCKET_PATH="/run/nowhere/status.sock")
    assert (done.returncode, "no agent answers" in done.stderr) == (1, True)


def test_explain_tells_why_members_serve_and_what_differs(cloud, site):
    lb = site.lb
    lb.member(site.pool, "10.1.0.250", site.subnet, weight=0)
    lb.monitor(site.pool, max_retries_down=3)
    site.b.halt()
    fip = cloud.floating_ip(lb.vip_port_id)["floating_ip_address"]
    eventually(lambda: set(lb.vips()), {f"{lb.vip}:80", f"{fip}:80"})
    eventually(lambda: lb.operating(site.member_a, site.member_b), ["ONLINE", "ERROR"])

    code, found = run_json(AGENT, "explain", lb.id)
    assert (code, found["differences"], found["vips"]) == (0, [], [{"address": lb.vip, "floating_ips": [fip]}])
    reasons = {member["address"]: member["reason"] for member in found["pools"][0]["members"]}
    assert reasons == {f"{site.a.ip}:80": "serving", f"{site.b.ip}:80": "failing", "10.1.0.250:80": "draining"}
    assert [attachment["reason"] for attachment in found["attachments"]] == ["vip", "router"]

    with events_held_back():
        (row,) = lb.rows()
        set_map(row["_uuid"], "vips", {})
        nbctl("lr-lb-del", f"neutron-{site.router['id']}", row["_uuid"])
        text = run(AGENT, "explain", lb.id).stdout
        assert "its probes fail" in text and f'"{fip}:80" leads to nothing' in text
        assert f'not attached to router "neutron-{site.router["id"]}"' in text
        _, alone = run_json(AGENT, "explain", lb.id, OS_SERVICE_AUTH__PASSWORD="wrong")
        assert (alone["source"], len(alone["pools"][0]["members"])) == ("ovn", 3)
        assert (lb.vips(), lb.helpers()["draining"]) == ({}, {"10.1.0.250:80"})

    unknown = run(AGENT, "explain", uuid.uuid4())
    assert (unknown.returncode, "no such" in unknown.stderr) == (1, True)


def test_metrics_probes_and_a_rotated_json_log(cloud, tmp_path):
    def get(path):
        return requests.get(f"http://127.0.0.1:9464/{path}", timeout=5)

    (subnet,) = cloud.network("10.1.0.0/24")
    log = tmp_path / "agent.log"
    with pytest.raises(requests.ConnectionError):
        get("metrics")
    with configured(f"[DEFAULT]\nuse_json = true\nlog_file = {log}\n[ovn]\nmetrics_port = 9464"):
        log.rename(tmp_path / "rotated.log")
        body = {"vip_subnet_id": subnet["id"], "listeners": [populated(subnet, "10.1.0.10")]}
        reply = cloud.http.post("http://127.0.0.1:9876/v2/lbaas/loadbalancers", json={"loadbalancer": body})
        ids = reply.json()["loadbalancer"]["id"], reply.headers["x-openstack-request-id"]
        until(lambda: log.exists() and "done" in log.read_text(), what="the request's line in a new file")
        (line,) = (line for line in log.read_text().splitlines() if "done" in json.loads(line)["message"])
        assert all(part in line for part in ids)

        done = 'octavia_ovn_requests_total{kind="loadbalancer_create",result="done"} 1'
        eventually(lambda: done in get("metrics").text, True)
        offered = set(re.findall(r"^octavia_ovn_\w+", get("metrics").text, re.MULTILINE))
        alerts = Path(__file__).parents[2] / "deploy" / "alerts.yml"
        # A cloud without meters has none of their metrics. test_metering.py holds those against the alerts.
        assert set(re.findall(r"octavia_ovn_(?!meter_)\w+", alerts.read_text())) <= offered
        assert (get("healthz").status_code, get("readyz").status_code) == (200, 200)
        with outage("nb"):
            eventually(lambda: (get("healthz").status_code, get("readyz").status_code), (200, 503))
            assert 'octavia_ovn_connected{database="northbound"} 0' in get("metrics").text


def test_on_its_own_it_tells_systemd_and_stops_cleanly(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("/run/notify.sock")
        systemd.settimeout(30)
        with other_host(tmp_path, NOTIFY_SOCKET="/run/notify.sock") as (agent, _):
            assert systemd.recv(99).strip() == b"READY=1"
            agent.terminate()
            assert (agent.wait(30), (tmp_path / "ovn-agent.sock").exists()) == (0, False)


def test_under_a_memory_cap_unending_messages_are_refused_with_the_limit(tmp_path):
    def flood(peer, start):
        peer.settimeout(60)
        peer.sendall(start + b"x" * 64 * MIB)

    with socket.create_server("/run/flood.sock", family=socket.AF_UNIX) as southbound:
        southbound.settimeout(60)
        options = {"OS_OVN__OVN_SB_CONNECTION": "unix:/run/flood.sock", "OS_OVN__OVSDB_MAX_FRAME_SIZE": "16"}
        with other_host(tmp_path, under=["prlimit", f"--data={512 * MIB}"], **options) as (_, there):

            def southbound_is_refused():
                with southbound.accept()[0] as peer, pytest.raises(ConnectionError):
                    flood(peer, b'{"id":"')
                return f"limit of {16 * MIB} bytes" in status(**there)["southbound"]["detail"]

            until(southbound_is_refused, 60, "the agent to name the limit")

            with socket.socket(socket.AF_UNIX) as driver:
                driver.connect(f"/proc/self/fd/{os.open(tmp_path, os.O_RDONLY)}/ovn-agent.sock")
                flood(driver, b'{"call":"')
                assert "limit of 32 MiB" in driver.makefile().readline()
            assert status(**there)["northbound"]["ok"]


def test_only_one_agent_and_only_its_own_user():
    second = run(AGENT)
    assert (second.returncode, "another agent" in second.stderr) == (1, True)
    connect = (
        "import os, socket; os.setuid(65534); socket.socket(socket.AF_UNIX).connect('/run/octavia/ovn-agent.sock')"
    )
    assert "PermissionError" in run(sys.executable, "-c", connect).stderr


def test_round_robin_is_served_only_by_the_operators_choice(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    lb = Balancer(cloud, subnet)
    with pytest.raises(Exception, match="501.*allow_round_robin"):
        lb.pool(None, lb_algorithm="ROUND_ROBIN")
    with configured("[ovn]\nallow_round_robin = true"):
        pool = lb.pool(lb.listener(), lb_algorithm="ROUND_ROBIN")
    lb.member(pool, "10.1.0.10", subnet)
    (row,) = lb.rows()
    assert (lb.vips(), len(row["selection_fields"])) == ({f"{lb.vip}:80": {"10.1.0.10:80"}}, 0)
    assert run(SYNC, "--dry-run", "--loadbalancer", lb.id).returncode == 0


def test_help_version_completions_and_the_sample_configuration():
    assert "explain" in run(AGENT, "--help").stdout and "Exit codes" in run(SYNC, "--help").stdout
    running = status()
    assert re.fullmatch(r"\d+\.\d+\.\d+ \([0-9a-f]{7,}\)", version := f"{running['version']} ({running['commit']})")
    for name in (AGENT, SYNC, "octavia-ovn-prober", "octavia-ovn-meter"):
        assert run(name, "--version").stdout == f"{name} {version}\n"
    assert version in run(AGENT, "status").stdout
    assert "explain" in run(AGENT, "completions", "bash").stdout
    assert "--dry-run" in run(SYNC, "--completions", "zsh").stdout
    sample = run("oslo-config-generator", "--namespace", "octavia.api.drivers.ovn").stdout
    assert "#allow_round_robin = false" in sample and "#ovn_nb_connection" in sample
