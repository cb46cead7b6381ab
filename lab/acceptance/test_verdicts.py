"""The prober judges a server as HAProxy would, wherever it stands."""

import csv
import socket
import subprocess
import time

import pytest
from agents import command
from balancer import eventually, who_answers
from operations import Service, tidy  # noqa: F401
from scenes import HTTP, PATIENT, server
from servers import Website, start

pytestmark = pytest.mark.usefixtures("a_prober")

TLS_SERVERS = {
    "RSA key exchange": ("rsa:2048", "-tls1_2 -cipher AES256-GCM-SHA384"),
    "ECDHE with CBC": ("rsa:2048", "-tls1_2 -cipher ECDHE-RSA-AES256-SHA384"),
    "a P-521 key": ("ec -pkeyopt ec_paramgen_curve:P-521", "-tls1_2"),
    "only the group P-521": ("rsa:2048", "-groups P-521"),
    "an RSA-PSS key": ("rsa-pss", "-tls1_3"),
    "an Ed25519 key": ("ed25519", "-tls1_3"),
}

CANNED = """
import socket, sys
listener = socket.create_server(("", 80))
while True:
    with listener.accept()[0] as peer:
        peer.recv(999)
        peer.sendall(b"HTTP/1.1  200  OK\\r\\n\\r\\n")
"""


def launch(host, *argv):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(["ip", "netns", "exec", host.namespace, *map(str, argv)], **quiet)


def tls_server(host, folder, port, key, options):
    request = f"openssl req -x509 -nodes -subj /CN=nobody -keyout - -out - -newkey {key}"
    (pem := folder / f"{port}.pem").write_bytes(subprocess.run(request.split(), check=True, capture_output=True).stdout)
    launch(host, "openssl", "s_server", "-www", "-accept", port, "-cert", pem, *options.split())
    eventually(lambda: f":{port} " in host.run("ss", "-ltn"), True)


def haproxy_passes(judge, folder, ip, ports, request="GET /", tls=False):
    """Whether a real HAProxy passes each port, checking in the way that amphora has it check."""
    control, how = (
        f"/run/haproxy-{judge.namespace}.sock",
        "check inter 1s fall 1 rise 1" + " check-ssl verify none" * tls,
    )
    lines = ["global", f"stats socket {control}", "defaults", "timeout connect 5s", "timeout server 9s", "backend b"]
    lines += [
        f"option httpchk {request}",
        "http-check expect rstatus 200",
        *(f"server s{p} {ip}:{p} {how}" for p in ports),
    ]
    (folder / "haproxy.cfg").write_text("\n".join([*lines, ""]))
    process = launch(judge, "haproxy", "-db", "-f", folder / "haproxy.cfg")
    time.sleep(6)
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(control)
        peer.send(b"show stat\n")
        servers = [row for row in csv.DictReader(peer.makefile()) if row["svname"].startswith("s")]
    process.kill()
    return [row["check_status"].endswith("L7OK") for row in servers]


@pytest.mark.parametrize("kind", ["HTTPS", "TLS-HELLO"])
def test_tls_servers_that_haproxy_passes_are_online(cloud, net, tmp_path, kind):
    a, ports = cloud.host("a", net), range(8400, 8400 + len(TLS_SERVERS))
    for port, settings in zip(ports, TLS_SERVERS.values()):
        tls_server(a, tmp_path, port, *settings)
    assert haproxy_passes(cloud.host("judge", net), tmp_path, a.ip, ports, tls=True) == [True] * len(ports)
    lb = Service(cloud, net)
    members = [lb.member(lb.back, a.ip, net, port) for port in ports]
    lb.monitor(lb.back, type=kind, **PATIENT)
    eventually(lambda: [name for name, it in zip(TLS_SERVERS, lb.operating(*members)) if it != "ONLINE"], [], 30)


def test_tls_hello_passes_a_server_that_demands_a_client_certificate(cloud, net, tmp_path):
    tls_server(a := cloud.host("a", net), tmp_path, 80, "rsa:2048", "-tls1_2 -Verify 1")
    lb = Service(cloud, net, a.ip)
    lb.monitor(lb.back, type="TLS-HELLO", **PATIENT)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)


@pytest.mark.parametrize("kind", ["wants a length with POST", "doubles its spaces"])
def test_a_web_server_that_haproxy_passes_is_online(cloud, net, tmp_path, kind):
    a = cloud.host("a", net)
    (tmp_path / "healthz").write_text("fine")
    (tmp_path / "web.conf").write_text(f'server.document-root = "{tmp_path}"\n')
    launch(a, "lighttpd", "-D", "-f", tmp_path / "web.conf") if "POST" in kind else start(a, CANNED)
    assert haproxy_passes(cloud.host("judge", net), tmp_path, a.ip, [80], "POST /healthz") == [True]
    lb = Service(cloud, net, a.ip)
    lb.monitor(lb.back, **HTTP, http_method="POST")
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)


def test_members_on_a_vlan_network_are_probed_without_any_preparation(cloud, tmp_path):
    (vlan,) = cloud.network("10.1.0.0/24", **{"provider:network_type": "vlan", "provider:physical_network": "public"})
    cloud.router(vlan)
    a, b, lb = cloud.host("a", vlan).serve(), cloud.host("b", vlan).serve(), Service(cloud, vlan)
    Website(a, tmp_path), Website(b, tmp_path).answer(503)
    members = [lb.member(lb.back, host.ip, vlan, monitor_port=8080) for host in (a, b)]
    lb.monitor(lb.back, **HTTP)
    eventually(lambda: (lb.operating(*members), who_answers(a, lb.vip)), (["ONLINE", "ERROR"], {"a"}), 40)


def test_a_member_at_an_allowed_address_pair_is_probed(cloud, net, tmp_path):
    holder = server(cloud, "holder", net, allowed_address_pairs=[{"ip_address": "10.1.0.222"}])
    holder.run("ip", "address", "add", "10.1.0.222/24", "dev", "eth0")
    page, lb = Website(holder, tmp_path, port=80), Service(cloud, net, "10.1.0.222")
    lb.monitor(lb.back, **HTTP)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)
    page.answer(503)
    eventually(lambda: lb.operating(*lb.members), ["ERROR"], 30)


@pytest.mark.parametrize("monitor", [HTTP, PATIENT], ids=["HTTP", "TCP"])
def test_monitor_address_is_probed(cloud, net, tmp_path, monitor):
    a, watchman, lb = cloud.host("a", net).serve(), cloud.host("watchman", net), Service(cloud, net)
    page = Website(watchman, tmp_path)
    member = lb.member(lb.back, a.ip, net, monitor_address=watchman.ip, monitor_port=8080)
    lb.monitor(lb.back, **monitor)
    eventually(lambda: lb.operating(member), ["ONLINE"], 30)
    page.stop()
    eventually(lambda: (lb.operating(member), who_answers(watchman, lb.vip)), (["ERROR"], {"-"}), 30)


@pytest.mark.parametrize("monitor", [HTTP, PATIENT], ids=["HTTP", "TCP"])
def test_a_monitor_that_can_probe_nobody_is_a_problem(cloud, monitor):
    (subnet,) = cloud.network("10.1.0.0/29", dhcp=False)
    cloud.router(subnet)
    lb = Service(cloud, subnet, cloud.host("a", subnet).serve().ip)
    for _ in range(3):  # That fills the subnet.
        cloud.neutron("POST", "ports", port={"network_id": subnet["network_id"]})
    cloud.octavia("POST", "healthmonitors", healthmonitor={"pool_id": lb.back["id"], "type": "TCP", **monitor})
    cloud.settle(lb.id)
    eventually(lambda: [problem["code"] for problem in command("explain", lb.id)[1]["problems"]], ["unprobed"], 30)
