"""Sends random requests while services are killed and paused, then counts the damage."""

import argparse
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from acceptance.agents import Link, agent_configured_with, second_agent
from cloud import Cloud

from . import audit, faults, model
from .bystander import Bystander
from .client import Client
from .hostile import Hostile
from .nodes import Nodes
from .pace import Pace
from .traffic import Traffic

SHOWN = 20


def _targets(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(faults.TARGETS):
        raise argparse.ArgumentTypeError(f"no such target: {', '.join(sorted(unknown))}")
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
    arguments: argparse.Namespace, clients: list[Client], nodes: Nodes, link: Link, turn: threading.Lock
) -> tuple[list[str], list[str]]:
    """Returns why the run ended early, if it did, and the false alarms at its quiet points."""
    pace, alarms = Pace(arguments.requests, arguments.faults), []

    def rest() -> None:
        with turn:
            audit.patiently(partial(audit.pending, Cloud()), arguments.patience)
            audit.patiently(audit.sync_findings, arguments.patience)
            alarms.extend(found := audit.false_alarms())
        print(f"{time.strftime('%T')} quiet point: {len(found)} false alarms", flush=True)

    def attempt(work: Callable[[], None]) -> str:
        try:
            work()
        except Exception as error:
            pace.abandon()
            return f"after {pace.sent} requests: {error!r}"
        return ""

    works = [partial(client.run, pace, arguments.patience) for client in clients]
    works.append(partial(faults.inject, pace, arguments.seed, arguments.targets, nodes, link, rest))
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
    return {
        "stuck objects": stuck,
        # No waiting here: ACTIVE promises that the rows are in place.
        "lost changes": [line for client in clients for line in client.lost] + audit.wrong_rows(snapshots),
        "leaked ports or rows": audit.patiently(partial(audit.leaks, cloud), deadline - time.monotonic()),
        "wrongly refused requests": [line for client in clients for line in client.wrongly_refused],
        "sync findings": audit.sync_findings(),
        "false alarms": audit.false_alarms(),
    }


def _tally(outcomes: Counter[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())


def main() -> int:
    arguments, started = _arguments(), time.monotonic()
    print(f"seed {arguments.seed}", flush=True)
    cloud = Cloud()
    subnets = [*cloud.network("10.1.0.0/24"), *cloud.network("10.2.0.0/24")]
    cloud.router(*subnets)
    traffic = Traffic(cloud, *subnets)
    nodes, link = Nodes(cloud, *subnets), Link(6642)
    clients = [Client(f"soak{n}", arguments.seed, arguments.balancers, subnets) for n in range(arguments.clients)]
    bystander = Bystander(cloud)
    hostile = Hostile(cloud, bystander, arguments.seed)
    turn = threading.Lock()  # Whoever holds it keeps those two from sending requests.

    with (
        agent_configured_with(f"[ovn]\novn_sb_connection = {link.remote}"),
        second_agent(Path(mkdtemp())),
        ThreadPoolExecutor(5) as background,
    ):
        running = [
            background.submit(traffic.run),
            background.submit(bystander.watch_own_traffic),
            background.submit(bystander.watch_refused_clients, hostile.impostor),
            background.submit(bystander.edit_the_list, turn),
            background.submit(hostile.run, turn, bystander.stop),
        ]
        try:
            broke_off, early_alarms = _storm(arguments, clients, nodes, link, turn)
            print("waiting for recovery", flush=True)
            cloud = Cloud()  # The old one's connections died with the services.
            with turn:
                look = partial(audit.patiently, partial(nodes.false_statuses, cloud), arguments.patience)
                false_statuses = look()
                nodes.revive()
                false_statuses += look()
                findings = _inspect(cloud, clients, arguments.patience) | {"false statuses": false_statuses}
        finally:
            traffic.stop.set()
            bystander.stop.set()
        for work in running:
            work.result()
    findings["false alarms"] += early_alarms
    findings["failed connections"] = traffic.failures
    findings["disturbed bystanders"] = bystander.changed
    findings["admitted strangers"] = bystander.admitted
    hostile.delete_labelled_ports()

    # Only an empty cloud shows whether the probes' ports go with their last user.
    stuck, leaked = findings["stuck objects"], findings["leaked ports or rows"]
    stuck += [line for line in audit.delete_all(cloud, arguments.patience) if line not in stuck]
    leaked += [line for line in audit.patiently(partial(audit.leaks, cloud), 30) if line not in leaked]

    for what, lines in {"broke off": broke_off, **findings}.items():
        for line in lines[:SHOWN]:
            print(f"{what}: {line}")
    outcomes = sum((client.outcomes for client in clients), Counter())
    connections = traffic.connections + bystander.connections
    print(f"seed {arguments.seed}, {time.monotonic() - started:.0f} s, {connections} connections")
    print(f"{hostile.outcomes.total()} hostile moves:", _tally(hostile.outcomes))
    print(f"{outcomes.total()} requests:", _tally(outcomes))
    print(", ".join(f"{len(lines)} {what}" for what, lines in findings.items()))
    return int(bool(broke_off) or any(findings.values()))
