"""Kills and pauses the lab's services, one at a time."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from random import Random

from cloud import sh, until

from .pace import Pace

TARGETS = ("agent", "driver-agent", "octavia", "neutron", "nb", "sb")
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


def inject(pace: Pace, seed: int, targets: list[str]) -> None:
    dice = Random(f"{seed} faults")
    kinds = [(target, kill) for target in targets for kill in (True, False)]
    plan: list[tuple[str, bool]] = []
    while len(plan) < pace.faults:
        plan += dice.sample(kinds, len(kinds))
    for number, (target, kill) in enumerate(plan[: pace.faults], 1):
        if not pace.take_fault():
            return
        time.sleep(dice.random())  # Lets the requests that were waiting get under way.
        seconds = dice.choice(PAUSE_SECONDS)
        what = f"kill {target}" if kill else f"pause {target} for {seconds} s"
        print(f"{time.strftime('%T')} fault {number}, at request {pace.sent}: {what}", flush=True)
        if kill:
            _kill(target)
        else:
            _pause(target, seconds)
