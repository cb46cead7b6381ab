"""The `ovn` provider agent: keeps octavia-ovn-agent running for as long as octavia-driver-agent does."""

import gc
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from oslo_config import cfg

from . import binaries, command_line

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.2
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10.0
HEALTHY_SECONDS = 10.0
STOP_SECONDS = 10.0


class ExitEvent(Protocol):
    def is_set(self) -> bool: ...


def run(exit_event: ExitEvent) -> None:
    # This process is a fork. A garbage collection would write to, and so copy, all that it shares with its parent.
    gc.freeze()
    parent = os.getppid()
    command = [str(binaries.find(binaries.AGENT)), *command_line.agent_arguments(cfg.CONF, sys.argv[1:])]
    # Polled, not waited on: a process that is killed inside Event.wait() makes the parent's set() hang.
    supervise(command, lambda: exit_event.is_set() or os.getppid() != parent)
    if not exit_event.is_set():
        sys.exit("octavia-driver-agent is gone")  # After a plain return Octavia might call us again.


def supervise(command: Sequence[str], should_stop: Callable[[], bool]) -> None:
    pause = FIRST_PAUSE_SECONDS
    while not should_stop():
        started = time.monotonic()
        status = _run_once(command, should_stop)
        if should_stop():
            return
        if time.monotonic() - started >= HEALTHY_SECONDS:
            pause = FIRST_PAUSE_SECONDS
        LOG.error("%s ended with status %d; starting it again in %.1f s", command[0], status, pause)
        resume = time.monotonic() + pause
        while time.monotonic() < resume and not should_stop():
            time.sleep(POLL_SECONDS)
        pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


def _run_once(command: Sequence[str], should_stop: Callable[[], bool]) -> int:
    # Nothing is written to the pipe: it closes when this process dies, even of SIGKILL, and the agent then exits.
    with subprocess.Popen(command, stdin=subprocess.PIPE) as agent:
        try:
            while agent.poll() is None and not should_stop():
                time.sleep(POLL_SECONDS)
        finally:
            agent.terminate()
            try:
                agent.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                LOG.warning("%s did not stop within %.0f s; killing it", command[0], STOP_SECONDS)
                agent.kill()
    return agent.returncode
