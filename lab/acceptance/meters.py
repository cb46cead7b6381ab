"""Runs `octavia-ovn-meter` on chassis of the lab, and has the agent listen to it."""

import os
import subprocess
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agents import LOGS, agent_configured_with, status
from cloud import until

KEY = "0123456789abcdef" * 4
# Every chassis reaches the agent over `wire`.
AGENT_HOST = "192.0.2.254"
SECOND_PORT = 5566


def started_at(chassis: str) -> int | None:
    """That of the meter which the leader has last heard there."""
    return next((each["started_at"] for each in status().get("meters", []) if each["chassis"] == chassis), None)


def open_the_way() -> None:
    # The `ip` on PATH may lead to the guest.
    subprocess.run(["/bin/ip", "address", "replace", f"{AGENT_HOST}/24", "dev", "wire", "metric", "9"], check=True)


class Meter:
    def __init__(self, chassis: str, **options: str) -> None:
        self._chassis = chassis
        self.options = {
            "meter_agents": f"{AGENT_HOST}:5565, {AGENT_HOST}:{SECOND_PORT}",
            "meter_keys": KEY,
            "meter_interval": "5",
            "meter_state_dir": f"/run/meter-{uuid.uuid4().hex}",
            **options,
        }

    def start(self, wait: bool = True) -> "Meter":
        open_the_way()
        before = started_at(self._chassis)
        env = {f"OS_OVN__{name.upper()}": value for name, value in self.options.items()}
        argv = ["lab", "on", self._chassis, "octavia-ovn-meter", "--no-default-config"]
        with (LOGS / f"meter-{self._chassis}.log").open("a") as log:
            self._process = subprocess.Popen(argv, env=os.environ | env, stdout=log, stderr=log)
        if wait:
            until(lambda: started_at(self._chassis) != before, 90, f"the meter on {self._chassis}")
        return self

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


@contextmanager
def meters(*chassis: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that kills the meter of one chassis, and starts it again."""
    running: dict[str, Meter] = {}

    def restart(name: str) -> None:
        running[name].kill()
        running[name].start()

    with agent_configured_with(f"[ovn]\nmeter_keys = {KEY}"):
        try:
            for name in chassis:
                running[name] = Meter(name).start()
            yield restart
        finally:
            for meter in running.values():
                meter.kill()
