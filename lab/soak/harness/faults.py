"""Kills and pauses the lab's services, and brings about other faults, one at a time."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import galera
from acceptance.agents import Link
from cloud import sh, until

from . import cluster
from .deploys import Deploys
from .migration import Migrant
from .nodes import Nodes
from .pace import Pace
from .probed import Probed

SERVICES = ("agent", "driver-agent", "octavia", "neutron", "nb", "sb")
MISHAPS = ("restore", "link", "chassis", "server", "controller", "migration", "tunnels", "reports", "quotas")
ON_GALERA = ("lag", "node")
TARGETS = (*SERVICES, *MISHAPS, *(ON_GALERA if galera.PRESENT else ()))
# Mostly the one that everybody uses.
KILLED_NODES = ("galera1", "galera1", *galera.NODES)
FAULTS_BETWEEN_RESTS = 10
NORTHBOUND = Path("/run/lab/nb.db")
# A few pauses outlast the time for which an agent owns a request.
PAUSE_SECONDS = (1, 1, 2, 2, 3, 5, 8, 25)


@dataclass
class Stage:
    """What the faults strike, beside the lab's services."""

    nodes: Nodes
    link: Link
    probed: Probed
    migrant: Migrant
    deploys: Deploys


def _agent_pids() -> list[int]:
    group = Path("/run/pids/driver-agent").read_text().strip()
    name = "octavia-ovn-agent"[:15]  # All that the kernel keeps.
    return list(map(int, subprocess.run(["pgrep", "-g", group, "-x", name], capture_output=True).stdout.split()))


def _signal_agent(number: int) -> None:
    for pid in until(_agent_pids, 60, "the agent to run"):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _kill(target: str) -> None:
    if target == "agent":
        _signal_agent(signal.SIGKILL)  # Its supervisor must start it again.
    else:
        sh("lab", "kill", target)
        sh("lab", "start", target)


def _pause(target: str, seconds: float) -> None:
    if target == "agent":
        _signal_agent(signal.SIGSTOP)
        time.sleep(seconds)
        _signal_agent(signal.SIGCONT)
    else:
        sh("lab", "pause", target)
        time.sleep(seconds)
        sh("lab", "resume", target)


def _restore(seconds: float) -> None:
    """Northbound's file goes back by so many seconds."""
    backup = sh("ovsdb-client", "backup", "tcp:127.0.0.1:6641", "OVN_Northbound")
    time.sleep(seconds)
    sh("lab", "kill", "nb")
    NORTHBOUND.write_text(backup)
    sh("lab", "start", "nb")


def finish_restores() -> None:
    """Neutron puts back the rows of its own ports, as it must after any restore."""
    options = ["--config-file=/etc/neutron/neutron.conf", "--ovn-neutron_sync_mode=repair"]
    sh("neutron-ovn-db-sync-util", *options, "--sync_plugin=neutron_nb_sync")


def _cut(link: Link, seconds: float) -> None:
    link.cut()
    time.sleep(10 + seconds)
    link.mend()


def _strike(target: str, kill: bool, seconds: float, dice: Random, stage: Stage) -> None:
    match target:
        case "restore":
            with stage.deploys.excused():
                _restore(seconds)
        case "link":
            with stage.deploys.held_up():
                _cut(stage.link, seconds)
        case "chassis":
            stage.nodes.toggle_chassis()
        case "server":
            stage.nodes.toggle_power()
        case "controller":
            # Without this, which deployments set too, OVN itself drops all traffic until it has its flows back.
            sh("ovs-vsctl", "set", "Open_vSwitch", ".", "external_ids:ovn-ofctrl-wait-before-clear=4000")
            _kill(target)
        case "migration":
            stage.migrant.migrate(2 + seconds)
        case "tunnels":
            # The next prober must hear somebody before another fault strikes it: two that hear nothing agree.
            stage.probed.lose_tunnels(15 + seconds)
        case "reports":
            stage.probed.stall_reports()
        case "quotas":
            cluster.lock_quotas(10 + seconds)
        case "lag":
            cluster.lag(15 + seconds)
        case "node":
            cluster.kill_node(dice.choice(KILLED_NODES), 5 + seconds)
        case _ if kill:
            _kill(target)
        case _:
            _pause(target, seconds)


def inject(pace: Pace, seed: int, targets: list[str], stage: Stage, rest: Callable[[], None]) -> None:
    """Calls `rest` now and then, while no request is sent and no service is away."""
    dice = Random(f"{seed} faults")
    kinds = [(target, kill) for target in targets for kill in (True, False)[: 1 + (target in SERVICES)]]
    plan: list[tuple[str, bool]] = []
    while len(plan) < pace.faults:
        plan += dice.sample(kinds, len(kinds))
    for number, (target, kill) in enumerate(plan[: pace.faults], 1):
        if not pace.wait_for_fault():
            return
        if number % FAULTS_BETWEEN_RESTS == 0:
            rest()
        pace.begin_fault()
        time.sleep(dice.random())  # Lets the requests that were waiting get under way.
        seconds = dice.choice(PAUSE_SECONDS)
        what = f"kill {target}" if kill else f"pause {target} for {seconds} s"
        what = what if target in SERVICES else target
        print(f"{time.strftime('%T')} fault {number}, at request {pace.sent}: {what}", flush=True)
        _strike(target, kill, seconds, dice, stage)
