"""Kills and pauses the lab's services, and brings about other faults, one at a time."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

from acceptance.agents import Link
from cloud import sh, until

from .nodes import Nodes
from .pace import Pace

SERVICES = ("agent", "driver-agent", "octavia", "neutron", "nb", "sb")
TARGETS = (*SERVICES, "restore", "link", "chassis", "server", "controller")
FAULTS_BETWEEN_RESTS = 10
NORTHBOUND = Path("/run/lab/nb.db")
# A few pauses outlast the time for which an agent owns a request.
PAUSE_SECONDS = (1, 1, 2, 2, 3, 5, 8, 25)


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


def _cut(link: Link, seconds: float) -> None:
    link.cut()
    time.sleep(10 + seconds)
    link.mend()


def inject(pace: Pace, seed: int, targets: list[str], nodes: Nodes, link: Link, rest: Callable[[], None]) -> None:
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
        if target == "restore":
            _restore(seconds)
        elif target == "link":
            _cut(link, seconds)
        elif target == "chassis":
            nodes.toggle_chassis()
        elif target == "server":
            nodes.toggle_power()
        elif target == "controller":
            # Without this, which deployments set too, OVN itself drops all traffic until it has its flows back.
            sh("ovs-vsctl", "set", "Open_vSwitch", ".", "external_ids:ovn-ofctrl-wait-before-clear=4000")
            _kill(target)
        elif kill:
            _kill(target)
        else:
            _pause(target, seconds)
