"""A backend fails just as the leading agent is killed, and the agent that stood by must report it."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from cloud import until

from .. import processes
from ..figures import Figure
from ..rig import Outcome, Rig, median
from ..timing import timed

AGENT = "octavia-ovn-agent"
LABEL = "a standby agent handles an event after the leader is killed"
TAKEOVERS = 5


def _status(environment: dict[str, str]) -> dict:
    done = subprocess.run([AGENT, "status", "--format", "json"], env=environment, capture_output=True)
    return json.loads(done.stdout) if done.returncode == 0 else {}


def _supervised_agent() -> psutil.Process:
    family = psutil.Process(int(Path("/run/pids/driver-agent").read_text())).children(recursive=True)
    return next(process for process in family if process.name() == AGENT)


@contextmanager
def _standby(cap: float) -> Iterator[dict[str, str]]:
    """An agent as on a second host, which borrows this one's ways to report. Yields the environment that reaches it."""
    with tempfile.TemporaryDirectory(dir="/run") as folder:
        for name in ("status.sock", "ovn-reporter.sock"):
            Path(folder, name).symlink_to(f"/run/octavia/{name}")
        environment = os.environ | {"OS_DRIVER_AGENT__STATUS_SOCKET_PATH": f"{folder}/status.sock"}

        def has_loaded() -> bool:
            status = _status(environment)
            return bool(status) and status["northbound"]["ok"] and status["southbound"]["ok"]

        with Path(os.environ["LAB_STATE"], "log/standby.log").open("a") as log:
            with subprocess.Popen([AGENT], env=environment, stdout=log, stderr=log) as agent:
                try:
                    until(has_loaded, cap, "the standby agent to load")
                    yield environment
                finally:
                    agent.terminate()


def _take_over(rig: Rig) -> Outcome:
    victim = rig.world.fleet.balancers[-1].members[0]
    _set_probes(rig, set())
    until(lambda: _status(dict(os.environ)).get("leader"), rig.caps.start, "the first agent to lead")
    with _standby(rig.caps.start) as standby:
        processes.settle(rig.caps.start)
        leader = _supervised_agent()

        def strike() -> None:
            leader.kill()
            rig.report_probes([victim], [])

        timing = timed(strike, rig.db.degraded, rig.caps.request)
        if timing.capped:
            return Outcome(timing.seconds, True)
        faults = {
            "other objects are in ERROR or DEGRADED too": (rig.db.failed_members(), rig.db.impaired())
            != ({victim.id}, 4),
            "the standby agent does not lead": not _status(standby).get("leader"),
        }
        return Outcome(timing.seconds, wrong=", ".join(fault for fault, found in faults.items() if found))


def _set_probes(rig: Rig, failed: set[str]) -> None:
    members = [lb.members[0] for lb in rig.world.fleet.balancers]
    rig.report_probes([m for m in members if m.id in failed], [m for m in members if m.id not in failed])
    until(
        lambda: (rig.db.failed_members(), rig.db.impaired()) == (failed, 4 * len(failed)),
        rig.caps.start,
        "the statuses to follow the probes",
    )


def run(rig: Rig) -> Iterator[Figure]:
    if not shutil.which(AGENT):
        return
    failed = rig.db.failed_members()
    yield median([partial(_take_over, rig)] * TAKEOVERS).figure(LABEL)
    _set_probes(rig, failed)  # The next scenario finds what it would find without this one.
