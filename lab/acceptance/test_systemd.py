"""deploy/*.service as shipped, with systemd as the guest's first process. Needs `LAB_DATAPATH=kernel lab up`."""

import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from agents import CONF, agent_configured_with, status
from balancer import eventually, who_answers
from cloud import KERNEL_DATAPATH, sh
from meters import KEY
from operations import Service, outage
from servers import Website

pytestmark = pytest.mark.skipif(not KERNEL_DATAPATH, reason="needs LAB_DATAPATH=kernel")
DEPLOY = Path(__file__).parents[2] / "deploy"
AGENT, PROBER, METER = "octavia-ovn-agent", "octavia-ovn-prober", "octavia-ovn-meter"
HTTP = {"type": "HTTP", "url_path": "/healthz", "delay": 5, "timeout": 4}


def guest(script):
    """What it writes outside the lab's folder stays in the guest's memory."""
    return sh("guest", "sh", "-ec", script).strip()


def show(unit, *names):
    return [guest(f"systemctl show --value -p {name} {unit}") for name in names]


@contextmanager
def running(unit):
    guest(f"systemctl daemon-reload; systemctl start --no-block {unit}")
    try:
        eventually(lambda: show(unit, "ActiveState"), ["active"], 60)
        yield
    finally:
        print(guest(f"systemctl stop {unit}; journalctl --no-pager -n 30 -u {unit}"))


def taps():
    return [port for port in sh("ovs-vsctl", "list-ports", "br-int").split() if port.startswith("ovn-lb-")]


@pytest.fixture(scope="module", autouse=True)
def systemd():
    sh("guest", str(Path(__file__).parents[1] / "guest" / "systemd"))
    programs = " ".join(map(shutil.which, (AGENT, PROBER, METER)))
    guest(f"cp {DEPLOY}/*.service /run/units/; cp {programs} /usr/local/bin/")
    guest(r"printf '[ovn]\novn_nb_connection = tcp:198.51.100.1:6641\n' >/etc/octavia/ovn-prober.conf")


@pytest.fixture(scope="module")
def hosts(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    cloud.router(subnet)
    return subnet, cloud.host("client", subnet), cloud.host("a", subnet).serve()


def test_the_probers_unit_starts_as_shipped():
    """`db.sock` has the mode that it has under Debian's and Ubuntu's own unit."""
    assert guest("stat -c '%a %U:%G' /run/openvswitch/db.sock") == "750 root:root"
    with running(PROBER):
        eventually(lambda: len(status()["probers"]), 1, 30)


def test_the_prober_works_in_its_sandbox(cloud, hosts, tmp_path):
    subnet, _, a = hosts
    page, lb = Website(a, tmp_path, tls=True), Service(cloud, subnet)
    member = lb.member(lb.back, a.ip, subnet, monitor_port=8080)
    with running(PROBER):
        eventually(lambda: len(status()["probers"]), 1, 30)
        lb.monitor(lb.back, **HTTP | {"type": "HTTPS"})
        page.answer(503)
        eventually(lambda: lb.operating(member), ["ERROR"], 60)

        (pid,), (tap,) = show(PROBER, "MainPID"), taps()
        assert "CapPrm:\t0000000000000000" in guest(f"cat /proc/{pid}/status")
        guest(f"kill -KILL {pid}")
        page.answer(200)
        eventually(lambda: lb.operating(member), ["ONLINE"], 90)
        assert (show(PROBER, "NRestarts"), len(taps()), tap in taps()) == (["1"], 1, False)
    assert (show(PROBER, "Result"), taps()) == (["success"], [])
    lb.delete()


def test_the_meters_unit_counts_and_keeps_one_capability(cloud, hosts):
    subnet, client, a = hosts
    guest(rf"printf '[ovn]\nmeter_agents = 198.51.100.1\nmeter_keys = {KEY}\n' >/etc/octavia/ovn-meter.conf")
    lb = Service(cloud, subnet, a.ip)
    eventually(lambda: who_answers(client, lb.vip), {"a"}, 30)

    def connections():
        return cloud.octavia("GET", f"loadbalancers/{lb.id}/stats")["total_connections"]

    with agent_configured_with(f"[ovn]\nmeter_keys = {KEY}"), running(METER):
        assert client.ask(lb.vip, count=5) == ["a"] * 5
        eventually(connections, 5, 60)
        (pid,) = show(METER, "MainPID")
        assert "CapPrm:\t0000000000001000" in guest(f"cat /proc/{pid}/status")  # CAP_NET_ADMIN
        guest(f"kill -KILL {pid}")
        eventually(lambda: show(METER, "NRestarts", "ActiveState"), ["1", "active"], 60)
        assert client.ask(lb.vip, count=3) == ["a"] * 3
        eventually(connections, 8, 60)
    assert show(METER, "Result") == ["success"]
    lb.delete()


def test_the_agents_unit_serves_requests(cloud, hosts):
    subnet, client, a = hosts

    def relay(listen, connect, *where):
        subprocess.Popen([*where, "socat", f"{listen},fork", connect], stdin=subprocess.DEVNULL)

    with pytest.MonkeyPatch.context() as patch:  # There is no agent to wait for.
        patch.setattr("operations.wait_for_agent", lambda: None)
        with outage("driver-agent"):
            CONF.write_text(CONF.read_text().replace("enabled_provider_agents = ovn", ""))
            Path("/run/octavia/ovn-agent.sock").unlink(missing_ok=True)

    # The guest stands in for the API's host, so it is given that host's ports and sockets, and lends back the agent's.
    guest("useradd --system octavia; install -d -o octavia -g octavia /run/octavia")
    for port in (5000, 9696, 9876):
        relay(f"TCP-LISTEN:{port},bind=198.51.100.1", f"TCP:127.0.0.1:{port}")
    for port in (5000, 9696, 9876, 6641, 6642):
        relay(f"TCP-LISTEN:{port},bind=127.0.0.1", f"TCP:198.51.100.1:{port}", "guest")
    for port, name in enumerate(("status", "get"), 7001):
        relay(f"TCP-LISTEN:{port},bind=198.51.100.1", f"UNIX:/run/octavia/{name}.sock")
        relay(f"UNIX-LISTEN:/run/octavia/{name}.sock,user=octavia", f"TCP:198.51.100.1:{port}", "guest")
    relay("TCP-LISTEN:7000,bind=198.51.100.2", "UNIX:/run/octavia/ovn-agent.sock", "guest")
    relay("UNIX-LISTEN:/run/octavia/ovn-agent.sock", "TCP:198.51.100.2:7000")
    time.sleep(10)

    with running(AGENT):
        lb = Service(cloud, subnet, a.ip)
        eventually(lambda: who_answers(client, lb.vip), {"a"}, 30)
        guest(f"systemctl kill --signal=KILL {AGENT}")
        eventually(lambda: show(AGENT, "NRestarts", "ActiveState"), ["1", "active"], 60)
        lb.delete()
    assert show(AGENT, "Result") == ["success"]
