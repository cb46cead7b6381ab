"""Sends random requests while services are killed and paused, then counts the damage."""

import argparse
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import galera
from acceptance.agents import LOGS, Link, agent_configured_with, second_agent
from cloud import Cloud, sh

from . import audit, faults, model, quotas
from .bystander import Bystander
from .client import Client
from .deploys import MONITORS, Deploys
from .farm import Farm
from .hostile import Hostile
from .migration import Migrant
from .nodes import Nodes
from .pace import Pace
from .probed import Probed, probers
from .traffic import Traffic

SHOWN = 20
# The prober's trunk goes a minute after the last monitor.
SECONDS_FOR_LAST_PORTS = 150
# A VIP port whose agent died goes once one leader has seen it unused for ten minutes. Leaders look every 30 s.
SECONDS_FOR_ORPHANS = 670


def _targets(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(faults.TARGETS):
        hint = " without LAB_DATABASE=galera" if unknown <= set(faults.ON_GALERA) else ""
        raise argparse.ArgumentTypeError(f"no such target{hint}: {', '.join(sorted(unknown))}")
    return text.split(",")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "soak", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="of the requests and the faults")
    parser.add_argument("--requests", type=int, default=1000, help="over all clients")
    parser.add_argument("--faults", type=int, default=50, help="kills, pauses and the rest")
    parser.add_argument("--clients", type=int, default=4, help="that send at the same time")
    parser.add_argument("--balancers", type=int, default=10, help="for each client")
    parser.add_argument("--targets", type=_targets, default=",".join(faults.TARGETS), help="what goes wrong")
    parser.add_argument("--patience", type=float, default=300, help="seconds to wait for recovery")
    arguments = parser.parse_args()
    if min(arguments.clients, arguments.balancers) < 1 or not 0 <= arguments.faults < arguments.requests:
        parser.error("it takes a client, a load balancer, and more requests than faults")
    return arguments


def _storm(
    arguments: argparse.Namespace, clients: list[Client], stage: faults.Stage, turn: threading.Lock
) -> tuple[list[str], list[str]]:
    """Returns why the run ended early, if it did, and the false alarms at its quiet points."""
    pace, alarms = Pace(arguments.requests, arguments.faults), []

    def rest() -> None:
        with turn:
            audit.patiently(partial(audit.pending, Cloud()), arguments.patience)
            audit.patiently(audit.sync_findings, arguments.patience)
            alarms.extend(found := audit.false_alarms())
            quotas.correct(clients)
            off = quotas.wrong()
        print(f"{time.strftime('%T')} quiet point: {len(found)} false alarms, {len(off)} wrong quotas", flush=True)

    def attempt(work: Callable[[], None]) -> str:
        try:
            work()
        except Exception as error:
            pace.abandon()
            return f"after {pace.sent} requests: {error!r}"
        return ""

    works = [partial(client.run, pace, arguments.patience) for client in clients]
    works.append(partial(faults.inject, pace, arguments.seed, arguments.targets, stage, rest))
    with ThreadPoolExecutor(len(works)) as threads:
        try:
            return list(filter(None, threads.map(attempt, works))), alarms
        finally:
            pace.abandon()


def _inspect(cloud: Cloud, clients: list[Client], patience: float) -> dict[str, list[str]]:
    deadline = time.monotonic() + patience
    audit.patiently(partial(audit.pending, cloud), patience)
    snapshots: dict[str, model.Snapshot] = {}

    def unsettled() -> list[str]:
        snapshots.update({slot.name: model.read(cloud, slot.name) for client in clients for slot in client.slots})
        return [line for snapshot in snapshots.values() for line in snapshot.unsettled]

    stuck = audit.patiently(unsettled, deadline - time.monotonic())
    for client in clients:
        for slot in client.slots:
            client.compare(slot, snapshots[slot.name])
    quotas.correct(clients)
    return {
        "stuck objects": stuck,
        # No waiting here: ACTIVE promises that the rows are in place.
        "lost changes": [line for client in clients for line in client.lost] + audit.wrong_rows(snapshots),
        "leaked ports or rows": audit.patiently(partial(audit.leaks, cloud), SECONDS_FOR_ORPHANS),
        "wrongly refused requests": [line for client in clients for line in client.wrongly_refused],
        "wrong quotas": quotas.wrong(),
        "sync findings": audit.sync_findings(),
        "false alarms": audit.false_alarms(),
    }


def _tally(outcomes: Counter[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())


@contextmanager
def _two_agents(link: Link) -> Iterator[None]:
    """The first leads, and reaches Southbound through the link. With Galera, the other is the second host's."""
    if galera.PRESENT:
        sh("lab", "kill", "driver-agent2")
    with agent_configured_with(f"[ovn]\novn_sb_connection = {link.remote}"), ExitStack() as second:
        if galera.PRESENT:
            sh("lab", "start", "driver-agent2")
            second.callback(sh, "lab", "kill", "driver-agent2")
        else:
            second.enter_context(second_agent(Path(mkdtemp())))
        yield
    if galera.PRESENT:
        sh("lab", "start", "driver-agent2")


def _soak(arguments: argparse.Namespace) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the findings of each count, and lines about what was done."""
    cloud = Cloud()
    turn = threading.Lock()  # Whoever holds it keeps all but the clients from sending requests.
    subnets = [*cloud.network("10.1.0.0/24"), *cloud.network("10.2.0.0/24")]
    cloud.router(*subnets)
    traffic = Traffic(cloud, *subnets)
    nodes, link = Nodes(cloud, *subnets), Link(6642)
    clients = [Client(f"soak{n}", arguments.seed, arguments.balancers, subnets) for n in range(arguments.clients)]
    if galera.PRESENT:
        for client in clients[1::2]:
            client.cloud.octavia_url = galera.SECOND_API
    bystander = Bystander(cloud)
    hostile = Hostile(cloud, bystander, arguments.seed)
    farm = Farm(cloud)
    probed, deploys = Probed(cloud, farm), Deploys(farm, arguments.seed, turn, arguments.patience)
    stage = faults.Stage(nodes, link, probed, Migrant(cloud, farm.servers["rover"]), deploys)

    watchers: list[Callable[[], None]] = [
        traffic.run,
        probed.watch,
        bystander.watch_own_traffic,
        partial(bystander.watch_refused_clients, hostile.impostor),
        partial(bystander.edit_the_list, turn),
        partial(hostile.run, turn, bystander.stop),
    ]
    with _two_agents(link), ThreadPoolExecutor(len(watchers) + len(MONITORS)) as background:
        running = [background.submit(watcher) for watcher in watchers]
        deploying = [background.submit(deploys.run, protocol) for protocol in MONITORS]
        try:
            broke_off, early_alarms = _storm(arguments, clients, stage, turn)
            print(f"{time.strftime('%T')} waiting for recovery", flush=True)
            deploys.stop.set()
            broke_off += [repr(error) for work in deploying if (error := work.exception())]
            cloud = Cloud()  # The old one's connections died with the services.
            with turn:
                look = partial(audit.patiently, partial(nodes.false_statuses, cloud), arguments.patience)
                false_statuses = look()
                nodes.revive()
                false_statuses += look()
                findings = _inspect(cloud, clients, arguments.patience) | {"false statuses": false_statuses}
        finally:
            for stop in (traffic.stop, bystander.stop, probed.stop, deploys.stop):
                stop.set()
        for work in running:
            work.result()
    findings["false alarms"] += early_alarms
    findings["failed connections"] = traffic.failures
    findings["disturbed bystanders"] = bystander.changed
    findings["admitted strangers"] = bystander.admitted
    findings["misjudged members"] = probed.misjudged
    findings["wrong flows"] = deploys.breaches
    findings["early ends"] = broke_off
    hostile.delete_labelled_ports()
    _empty(cloud, findings, arguments.patience, has_restored="restore" in arguments.targets)

    outcomes = sum((client.outcomes for client in clients), Counter())
    return findings, [
        f"{traffic.connections + bystander.connections} connections",
        f"{deploys.judged} open flows judged in {deploys.rounds.total()} rounds: {_tally(deploys.rounds)}",
        f"{hostile.outcomes.total()} hostile moves: {_tally(hostile.outcomes)}",
        f"{outcomes.total()} requests: {_tally(outcomes)}",
    ]


def _empty(cloud: Cloud, findings: dict[str, list[str]], patience: float, has_restored: bool) -> None:
    """Only an empty cloud shows whether the probes' ports go with their last user."""
    stuck = audit.delete_all(cloud, patience)
    # Rows are counted first, so that Neutron's utility can hide none.
    leaks = audit.patiently(partial(audit.leaked_rows, cloud), SECONDS_FOR_LAST_PORTS)
    if has_restored:
        faults.finish_restores()
    leaks += [it for it in audit.patiently(partial(audit.leaks, cloud), SECONDS_FOR_LAST_PORTS) if it not in leaks]
    late = {"stuck objects": stuck, "leaked ports or rows": leaks, "wrong quotas": quotas.wrong()}
    for what, lines in late.items():
        findings[what] += [line for line in lines if line not in findings[what]]


def main() -> int:
    arguments, started = _arguments(), time.monotonic()
    print(f"{time.strftime('%T')} seed {arguments.seed}", flush=True)
    with probers():
        findings, summary = _soak(arguments)
    everything = Path(LOGS, "soak-findings.log")
    everything.write_text("".join(f"{what}: {line}\n" for what, lines in findings.items() for line in lines))
    for what, lines in findings.items():
        for line in lines[:SHOWN]:
            print(f"{what}: {line}")
        if len(lines) > SHOWN:
            print(f"{what}: the rest is in {everything}")
    print(f"seed {arguments.seed}, {time.monotonic() - started:.0f} s", *summary, sep="\n")
    print(", ".join(f"{len(lines)} {what}" for what, lines in findings.items()))
    return int(any(findings.values()))
