"""The `ovn` provider agent: keeps octavia-ovn-agent and the resident reporter running beside octavia-driver-agent."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from oslo_config import cfg

from . import binaries, command_line

if TYPE_CHECKING:
    from .reporter_keeper import Keeper

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.2
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10.0
HEALTHY_SECONDS = 10.0
STOP_SECONDS = 10.0

Tend = Callable[[Sequence[int]], None]
"""Other work between two polls. It is given the file descriptors that a fork must close."""


class ExitEvent(Protocol):
    def is_set(self) -> bool: ...


class _OptionalReporter:
    """The agent works without the resident reporter, so no fault of it gets past here, not even one in an import."""

    def __init__(self) -> None:
        self._keeper: Keeper | None = None
        self._is_set_up = False

    def _set_up(self) -> None:
        self._is_set_up = True
        try:
            from . import reporter_keeper

            self._keeper = reporter_keeper.configured(cfg.CONF)
        except Exception:
            LOG.exception("Cannot set up the resident reporter; reports go to Octavia's status socket")

    def tend(self, private: Sequence[int]) -> None:
        if not self._is_set_up:  # Only now, since the agent has the longer start.
            self._set_up()
        try:
            if self._keeper is not None:
                self._keeper.tend(private)
        except Exception:
            LOG.exception("Giving up the resident reporter; reports go to Octavia's status socket")
            self.close()

    def close(self) -> None:
        keeper, self._keeper = self._keeper, None
        try:
            if keeper is not None:
                keeper.stop()
        except Exception:
            LOG.exception("Cannot stop the resident reporter")


def run(exit_event: ExitEvent) -> None:
    # This process is a fork. A garbage collection would write to, and so copy, all that it shares with its parent.
    gc.freeze()
    parent = os.getppid()
    command = [str(binaries.find(binaries.AGENT)), *command_line.agent_arguments(cfg.CONF, sys.argv[1:])]
    with contextlib.closing(_OptionalReporter()) as reporter:
        # Polled, not waited on: a process that is killed inside Event.wait() makes the parent's set() hang.
        supervise(command, lambda: exit_event.is_set() or os.getppid() != parent, reporter.tend)
    if not exit_event.is_set():
        sys.exit("octavia-driver-agent is gone")  # After a plain return Octavia might call us again.


def supervise(command: Sequence[str], should_stop: Callable[[], bool], tend: Tend = lambda _: None) -> None:
    pause = FIRST_PAUSE_SECONDS
    while not should_stop():
        started = time.monotonic()
        status = _run_once(command, should_stop, tend)
        if should_stop():
            return
        if time.monotonic() - started >= HEALTHY_SECONDS:
            pause = FIRST_PAUSE_SECONDS
        LOG.error("%s ended with status %d; starting it again in %.1f s", command[0], status, pause)
        resume = time.monotonic() + pause
        while time.monotonic() < resume and not should_stop():
            tend(())
            time.sleep(POLL_SECONDS)
        pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


def _run_once(command: Sequence[str], should_stop: Callable[[], bool], tend: Tend) -> int:
    # Nothing is written to the pipe: it closes when this process dies, even of SIGKILL, and the agent then exits.
    with subprocess.Popen(command, stdin=subprocess.PIPE) as agent:
        try:
            while agent.poll() is None and not should_stop():
                tend([agent.stdin.fileno()] if agent.stdin else [])
                time.sleep(POLL_SECONDS)
        finally:
            agent.terminate()
            try:
                agent.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                LOG.warning("%s did not stop within %.0f s; killing it", command[0], STOP_SECONDS)
                agent.kill()
    return agent.returncode
