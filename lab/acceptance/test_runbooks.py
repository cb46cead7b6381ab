"""The steps of docs/runbooks.md that no other file tries."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from agents import LOGS, agent_configured_with, status
from balancer import eventually, who_answers
from cloud import KERNEL_DATAPATH, on, sh, until
from meters import AGENT_HOST, KEY, open_the_way
from operations import Service, stays, tidy  # noqa: F401
from probers import DATABASES, prober
from programs import AGENT, run_json
from scenes import HTTP, hammering, migrating
from servers import Website

pytestmark = pytest.mark.skipif(not KERNEL_DATAPATH, reason="needs LAB_DATAPATH=kernel")

# What a container engine gives: the host's network, processes of its own, and no capability but one.
CONTAINER = "unshare --pid --fork --kill-child --mount-proc setpriv --no-new-privs --bounding-set=-all,+net_admin"


@contextmanager
def container(program, **env):
    """Yields a function that kills all its processes at once."""
    script = f"echo $$ >/run/{program}.pid; exec {CONTAINER} {program} --no-default-config"
    with (LOGS / f"container-{program}.log").open("a") as log:
        argv = ["lab", "on", "lab", "setsid", "--wait", "sh", "-c", script]
        engine = subprocess.Popen(argv, env=os.environ | env, stdout=log, stderr=log)

    def kill():
        if engine.poll() is None:
            on("lab", "bash", "-c", f"kill -KILL -- -$(cat /run/{program}.pid)")
            engine.wait()

    try:
        yield kill
    finally:
        kill()


def probers():
    return {each["chassis"] for each in status()["probers"]}


def monitored(cloud, net, folder, hosts):
    pages, lb = [Website(host, folder) for host in hosts], Service(cloud, net)
    lb.members = [lb.member(lb.back, host.ip, net, monitor_port=8080) for host in hosts]
    lb.monitor(lb.back, **HTTP)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"] * len(hosts), 90)
    return lb, pages


def test_the_prober_runs_in_a_container_and_another_takes_over_when_that_is_killed(cloud, net, east, tmp_path):
    client, hosts = (
        cloud.host("client", net),
        [cloud.host("a", net).serve(), cloud.host("b", net, chassis=east).serve()],
    )
    with container("octavia-ovn-prober", **DATABASES) as kill:
        until(lambda: "lab" in probers(), 60, "the prober")
        lb, pages = monitored(cloud, net, tmp_path, hosts)
        with prober(east):
            kill()
            pages[1].answer(503)
            eventually(lambda: lb.operating(*lb.members), ["ONLINE", "ERROR"], 60)
            stays(lambda: (lb.operating(*lb.members), who_answers(client, lb.vip)), (["ONLINE", "ERROR"], {"a"}), 25)


def test_the_meter_runs_in_a_container():
    open_the_way()
    options = {"AGENTS": AGENT_HOST, "KEYS": KEY, "STATE_DIR": "/run/meter"}
    with agent_configured_with(f"[ovn]\nmeter_keys = {KEY}"):
        with container("octavia-ovn-meter", **{f"OS_OVN__METER_{name}": value for name, value in options.items()}):
            eventually(lambda: [each["chassis"] for each in status()["meters"]], ["lab"], 60)


def test_a_node_with_a_prober_and_a_member_is_drained_and_removed(cloud, net, nova, tmp_path):
    sh("lab", "chassis", "old")
    client = cloud.host("client", net)
    hosts = [cloud.host("a", net).serve(), cloud.host("b", net, chassis="old").serve()]
    with prober("old") as leaving:
        lb, _ = monitored(cloud, net, tmp_path, hosts)
        with prober("lab"):
            # Each connection is an upcall. More would stall the emulated switch, and probes would time out.
            with hammering(client, lb.vip, per_second=20) as connections:
                leaving.terminate()
                leaving.wait()
                with migrating(nova, hosts[1], "lab"):
                    pass
                sh("lab", "kill", "controller@old", "vswitchd@old")
                cloud.neutron("DELETE", "agents/old")
                stays(lambda: lb.operating(*lb.members), ["ONLINE"] * 2, 15)
            assert (connections["opened"] > 0, connections["refused"]) == (True, 0)
            assert (probers(), who_answers(client, lb.vip)) == ({"lab"}, {"a", "b"})
            assert run_json(AGENT, "explain", lb.id)[1]["problems"] == []
