"""The whole cloud at a glance: `list`, finding a load balancer, the fleet's metrics, and logs that read plainly."""

import re
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import requests
from balancer import Balancer, eventually
from cloud import sh, until
from operations import Service, outage, restart, tidy  # noqa: F401
from programs import AGENT, CONFIG, configured, other_host, populated, run, run_json, sql, status, wait_until_settled


@contextmanager
def calls_to_the_apis():
    """Yields a proxy's URL, and the list of the paths that pass through it."""
    calls = []

    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            calls.append(urlsplit(self.path).path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = requests.request(self.command, self.path, headers=dict(self.headers), data=body, timeout=60)
            self.send_response(reply.status_code)
            self.send_header("X-Subject-Token", reply.headers.get("X-Subject-Token", ""))
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", calls
        finally:
            server.shutdown()


def test_several_candidates_are_listed_and_names_stay_text(cloud, tenant):
    name = "shop\x1b[2J\n$(reboot)"
    ours = Service(cloud, cloud.network("10.1.0.0/24")[0], name=name, vip_address="10.1.0.7")
    theirs = Balancer(tenant, tenant.network("10.1.0.0/24")[0], name=name, vip_address="10.1.0.7")
    for handle in (name, "10.1.0.7"):
        done = run(AGENT, "explain", handle)
        assert done.returncode == 1 and all(part in done.stderr for part in (ours.id, theirs.id, tenant.project_id))
        assert "\x1b" not in done.stderr
    for argv in (["explain", ours.id], ["list"], ["list", "--problems"]):
        text = run(AGENT, *argv).stdout
        assert r"shop\u{1b}[2J\n$(reboot)" in text and "\x1b" not in text
    assert run(AGENT, "explain", ours.id).stdout.startswith("no-router: ")
    assert run(AGENT, "explain", "nobody").returncode == 2

    (only,) = run_json(AGENT, "list", "--project", tenant.project_id)[1]["load_balancers"]
    assert (only["id"], only["name"], only["project_id"]) == (theirs.id, name, tenant.project_id)


def test_the_list_needs_no_call_for_a_load_balancer_and_works_without_octavia(cloud, site):
    for _ in range(3):
        Service(cloud, site.subnet, site.a.ip)
    with calls_to_the_apis() as (proxy, calls):
        report = run_json(AGENT, "list", HTTP_PROXY=proxy, NO_PROXY="", no_proxy="")[1]
    assert (len(report["load_balancers"]), report["unchecked"]) == (4, [])
    assert {call for call in calls if "lbaas" in call} == {
        f"/v2/lbaas/{kind}" for kind in ("loadbalancers", "listeners", "pools")
    }
    assert len(calls) < 10

    code, alone = run_json(AGENT, "list", OS_SERVICE_AUTH__PASSWORD="wrong")
    assert (code, [(lb["name"], lb["problems"]) for lb in alone["load_balancers"]]) == (0, [(None, [])] * 4)
    assert "Octavia cannot be read" in alone["unchecked"][0]
    assert site.lb.id in run(AGENT, "explain", site.lb.vip, OS_SERVICE_AUTH__PASSWORD="wrong").stdout


def test_what_stands_in_the_way_of_moving_another_providers_load_balancers(cloud, site):
    def create(name, listener):
        body = {"name": name, "provider": "noop_driver", "vip_subnet_id": site.subnet["id"], "listeners": [listener]}
        return cloud.octavia("POST", "loadbalancers", loadbalancer=body)["id"]

    original = CONFIG.read_text()
    closed = cloud.host("closed", site.subnet, group=cloud.security_group())
    CONFIG.write_text(original.replace("ovn:OVN provider", "ovn:OVN provider,noop_driver:None"))
    try:
        restart("octavia")
        create("plain", populated(site.subnet, site.a.ip))
        create("guarded", populated(site.subnet, closed.ip))
        web = populated(site.subnet, site.a.ip, protocol="HTTP", connection_limit=100)
        web["default_pool"] |= {"lb_algorithm": "LEAST_CONNECTIONS", "session_persistence": {"type": "HTTP_COOKIE"}}
        web["default_pool"]["members"][0]["monitor_address"] = "224.0.0.9"
        create("web", web)
        before = sh("ovn-nbctl", "list", "Load_Balancer")
        code, report = run_json(AGENT, "list", "--movable")
        found = {lb["name"]: lb for lb in report["load_balancers"]}
        assert (code, report["unchecked"]) == (0, [])
        assert {name: lb["movable"] for name, lb in found.items()} == {"plain": True, "guarded": False, "web": False}
        assert [problem["code"] for problem in found["guarded"]["problems"]] == ["security-group"]
        assert {(it["object"], it["field"]) for it in found["web"]["obstacles"]} == {
            ("listener", "protocol"),
            ("listener", "connection_limit"),
            ("pool", "protocol"),
            ("pool", "lb_algorithm"),
            ("pool", "session_persistence"),
            ("member", "monitor_address"),
        }
        assert "LEAST_CONNECTIONS" in run(AGENT, "list", "--movable").stdout
        assert [lb["id"] for lb in run_json(AGENT, "list")[1]["load_balancers"]] == [site.lb.id]
        assert sh("ovn-nbctl", "list", "Load_Balancer") == before
    finally:
        # That driver finishes nothing, not even a deletion.
        sql("update load_balancer set provisioning_status = 'DELETED' where provider = 'noop_driver'")
        CONFIG.write_text(original)
        restart("octavia")


def test_the_leader_counts_statuses_and_problems(cloud, site):
    def counts():
        text = requests.get("http://127.0.0.1:9464/metrics", timeout=5).text
        found = re.findall(r'^octavia_ovn_(load_balancers|members|problems)\{\w+="(.*)"\} (\d+)', text, re.MULTILINE)
        return {(metric, label): int(count) for metric, label, count in found if count != "0"}

    Service(cloud, cloud.network("10.2.0.0/24")[0], "10.2.0.10")
    site.lb.monitor(site.pool)
    site.b.halt()
    expected = {("load_balancers", "ONLINE"): 1, ("load_balancers", "DEGRADED"): 1, ("problems", "no-router"): 1}
    expected |= {("members", state): 1 for state in ("ONLINE", "ERROR", "NO_MONITOR")}
    with configured("[ovn]\nmetrics_port = 9464"):
        eventually(counts, expected, 45)


def test_a_failed_member_and_an_outage_read_plainly(cloud, site, tmp_path):
    def lines(part):
        return [line for line in log.read_text().splitlines() if part in line]

    log = tmp_path / "agent.log"
    site.lb.monitor(site.pool)
    with configured(f"[DEFAULT]\nlog_file = {log}"):
        eventually(lambda: site.lb.operating(site.member_b), ["ONLINE"])
        earlier = len(lines(f"{site.b.ip}:80"))
        site.b.halt()
        (line,) = until(lambda: lines(f"{site.b.ip}:80")[earlier:], what="the member's line")
        assert site.lb.id in line and "probes fail" in line and not lines("out of date")
        mute = site.lb.member(site.pool, cloud.host("mute", site.subnet).ip, site.subnet)
        until(lambda: lines(f"member {mute['id']} at"), what="a line for a member that never answered")

        assert run(AGENT, "status", "--exit-code").returncode == 0
        before = len(lines("WARNING"))
        with outage("octavia"):
            until(lambda: not status()["recovery"]["ok"], what="the agent to notice")
            plain, strict = run(AGENT, "status"), run(AGENT, "status", "--exit-code")
            assert (plain.returncode, strict.returncode) == (0, 1)
            assert re.search(r"pending +unknown", plain.stdout)
            failed = {
                check["name"]: check["remedy"] for check in run_json(AGENT, "check")[1]["checks"] if not check["ok"]
            }
            assert set(failed) == {"octavia-api", "recovery-role"} and "role" not in failed["recovery-role"]
            time.sleep(15)
        until(lambda: lines("Octavia's API works again"), what="the outage's end")
        (start,) = lines("WARNING")[before:]
        assert "Octavia's API cannot be used" in start
    wait_until_settled()


def test_lines_go_to_syslog_and_the_journal(tmp_path):
    """The lab has a /run of its own."""
    Path("/run/systemd/journal").mkdir(parents=True, exist_ok=True)
    options = {"USE_SYSLOG": "true", "USE_JOURNAL": "true", "SYSLOG_LOG_FACILITY": "LOG_LOCAL0"}
    if has_own_syslog := Path("/dev/log").exists():  # It comes first, and is the machine's.
        del options["USE_SYSLOG"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
            for daemon, path in ((syslog, "/run/syslog"), (journal, "/run/systemd/journal/socket")):
                daemon.bind(path)
                daemon.settimeout(30)
            with other_host(tmp_path, **{f"OS_DEFAULT__{name}": value for name, value in options.items()}):
                entry = until(lambda: journal.recv(9999)).decode()
                assert all(part in entry for part in (f"SYSLOG_IDENTIFIER={AGENT}", "is listening", "PRIORITY=5"))
                if not has_own_syslog:
                    assert re.match(rf"<134>.* {AGENT}\[\d+\]: INFO .* is listening", syslog.recv(9999).decode())
                syslog.close()
                journal.close()
