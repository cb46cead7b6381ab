"""Measures the agent alone in the large cloud, and in ten times that: python lab/load/alone.py BINARY [TIMES...].

The agent and both databases are real. This process stands in for the driver, for Octavia's status socket and for the
APIs of Octavia and Neutron. It needs the OVN of `lab install`, and 12 GiB of memory.
"""

import dataclasses
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from harness import ovn_rows, tenants
from harness.model import MEMBER_PORT, MONITOR, Balancer, Member, Site
from harness.ovsdb import Database, Json
from harness.sizes import LARGE_TOTALS, Totals
from harness.stand_in_api import stand_in_api

OVN = Path(os.environ.get("LAB_HOME", Path.home() / ".cache/ovn-lab"), "ovn")
STARTS, SAMPLES, PAUSE, PATIENCE = 3, 21, 0.1, 300
# A few of the agent's retries, in seconds.
OUTAGE = 40


@contextmanager
def running(*command: str | Path, **environment: str) -> Iterator[psutil.Process]:
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def serve(stack: ExitStack, folder: Path, short: str, name: str) -> tuple[Database, psutil.Process]:
    file, path = folder / f"{short}.db", folder / f"{short}.sock"
    schema = OVN / f"root/usr/share/ovn/ovn-{short}.ovsschema"
    subprocess.run([OVN / "bin/ovsdb-tool", "create", file, schema], check=True)
    flags = (f"--remote=punix:{path}", f"--unixctl={file}.ctl", "-voff")
    server = stack.enter_context(running(OVN / "bin/ovsdb-server", file, *flags))
    while not path.exists():
        time.sleep(0.05)
    return Database(name, str(path)), server


def processor_seconds(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def settle() -> None:
    """Waits until the agent and the databases are idle."""
    before, deadline = -1.0, time.monotonic() + PATIENCE
    while (now := processor_seconds(*psutil.Process().children())) - before > 0.03:
        if time.monotonic() > deadline:
            raise RuntimeError(f"the agent or a database is still busy after {PATIENCE} s")
        before = now
        time.sleep(1)


class Octavia:
    """The two sockets, as the agent sees them."""

    def __init__(self, folder: Path, listener: socket.socket) -> None:
        self._folder, self._listener = folder, listener
        listener.bind(str(folder / "status.sock"))
        listener.settimeout(PATIENCE)
        listener.listen()

    def call(self, method: str, **arguments: Json) -> None:
        with socket.socket(socket.AF_UNIX) as agent, agent.makefile("rb") as replies:
            agent.connect(str(self._folder / "ovn-agent.sock"))
            agent.sendall(json.dumps({"version": 1, "call": method, "args": arguments}).encode() + b"\n")
            if "ok" not in (reply := json.loads(replies.readline())):
                raise RuntimeError(f"{method}: {reply}")
            agent.sendall(json.dumps({"version": 1, "call": "commit", "sent_at": time.time()}).encode() + b"\n")

    def time(self, action: Callable[[], object], member: Member, **expected: str) -> float:
        """Seconds from the action's start to its report, which must be the next one and say so of the member."""
        started = time.perf_counter()
        action()
        with self._listener.accept()[0] as agent, agent.makefile("rb") as messages:
            report = json.loads(messages.read(int(messages.readline())))
            seconds = time.perf_counter() - started
            agent.sendall(b'20\n{"status_code": 200}')
        if not any(it["id"] == member.id and expected.items() <= it.items() for it in report.get("members", ())):
            raise RuntimeError(f"expected {expected} of member {member.id}, and got {report}")
        time.sleep(PAUSE)
        return seconds


def empty_list(path: str) -> tuple[HTTPStatus, Json]:
    """The tenants are known to OVN alone."""
    collection = urlsplit(path).path.rpartition("/")[2]
    return HTTPStatus.OK, {collection.replace("-", "_"): []}


def member_model(lb: Balancer, member: Member) -> Json:
    place = {"address": member.port.ip, "protocol_port": MEMBER_PORT, "subnet_id": member.port.network.subnet_id}
    return {"member_id": member.id, "pool_id": lb.services[0].pool_id, **place}


def balancer_model(lb: Balancer) -> Json:
    (service,), front = lb.services, lb.site.front
    pool: Json = {"pool_id": service.pool_id, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
    pool["members"] = [member_model(lb, member) for member in service.members]
    pool["healthmonitor"] = {"healthmonitor_id": service.monitor_id, "type": "TCP", **MONITOR}
    listener = {"listener_id": service.listener_id, "protocol": "TCP", "protocol_port": 80, "default_pool": pool}
    vip = {"address": lb.vip, "port_id": lb.vip_port_id, "network_id": front.id, "subnet_id": front.subnet_id}
    owners = {"loadbalancer_id": lb.id, "project_id": lb.site.project_id}
    return owners | {f"vip_{key}": value for key, value in vip.items()} | {"listeners": [listener]}


def fill(nb: Database, sb: Database, times: int) -> tuple[list[Site], Balancer, list[Member]]:
    """Returns the sites, and a load balancer and further members of which only the ports exist."""
    sites = tenants.background(Totals(*(total * times for total in dataclasses.astuple(LARGE_TOTALS))), [])
    sites[0].add_balancer()
    new, spares = sites[0].balancers.pop(), sites[0].add_members(SAMPLES)
    for site in sites:
        nb.transact(ovn_rows.topology(site))
    tenants.populate(nb, sb, sites, "02:00:00:00:00:01")
    return sites, new, spares


def measure(binary: str, times: int, folder: Path, stack: ExitStack) -> dict[str, float]:
    nb, server = serve(stack, folder, "nb", "OVN_Northbound")
    sb, _ = serve(stack, folder, "sb", "OVN_Southbound")
    octavia = Octavia(folder, stack.enter_context(socket.socket(socket.AF_UNIX)))
    sites, new, spares = fill(nb, sb, times)
    victims = (site.balancers[0].members[0] for site in sites)
    settings = {f"OS_OVN__OVN_{name.upper()}_CONNECTION": f"unix:{folder}/{name}.sock" for name in ("nb", "sb")}
    settings["OS_DRIVER_AGENT__STATUS_SOCKET_PATH"] = str(folder / "status.sock")
    apis = stack.enter_context(ExitStack())
    settings |= apis.enter_context(stand_in_api(empty_list, "NEUTRON", "SERVICE_AUTH"))
    agent, agents, starts, serving, memory = stack.enter_context(ExitStack()), [], [], [], []

    def fail(member: Member) -> None:
        sb.transact(ovn_rows.probe_results([member], "offline"))

    def event_milliseconds(member: Member) -> float:
        return 1000 * octavia.time(partial(fail, member), member, operating_status="ERROR")

    def start() -> None:
        agents.append(agent.enter_context(running(binary, "--no-default-config", **settings)))

    for _ in range(STARTS):
        agent.close()
        fail(victim := next(victims))
        settle()
        used = processor_seconds(server)
        starts.append(octavia.time(start, victim, operating_status="ERROR"))
        serving.append(processor_seconds(server) - used)
        settle()
        memory.append(agents[-1].memory_full_info().pss / 2**20)

    create = partial(octavia.call, "loadbalancer_create", loadbalancer=balancer_model(new))
    octavia.time(create, new.members[0], provisioning_status="ACTIVE")
    requests, events = [], []
    for spare, victim in zip(spares, victims):
        add = partial(octavia.call, "member_create", member=member_model(new, spare))
        requests.append(1000 * octavia.time(add, spare, provisioning_status="ACTIVE"))
        events.append(event_milliseconds(victim))

    # An agent that starts now learns no owners, and keeps asking.
    agent.close()
    apis.close()
    fail(victim := next(victims))
    octavia.time(start, victim, operating_status="ERROR")
    time.sleep(OUTAGE)
    busy = agents[-1].cpu_percent(OUTAGE)
    late_events = [event_milliseconds(victim) for victim in islice(victims, SAMPLES)]

    samples = {"start, s": starts, "of that in Northbound's server, s": serving, "memory, MiB": memory}
    samples |= {"request, ms": requests, "event, ms": events}
    samples |= {"without the APIs: agent, % of a core": [busy], "without the APIs: event, ms": late_events}
    return {label: statistics.median(values) for label, values in samples.items()}


def main(binary: str, *sizes: str) -> None:
    first: dict[str, float] = {}
    for times in sizes or ("1", "10"):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            figures = measure(binary, int(times), Path(folder), stack)
        first = first or figures
        shown = (f"{label}: {value:.4g} ({value / first[label]:.1f} x)" for label, value in figures.items())
        print(f"{times} x the large cloud", *shown, sep="\n  ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
