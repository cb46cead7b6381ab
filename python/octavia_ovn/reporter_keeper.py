"""Starts the resident reporter where it may run, and replaces one that has died or stopped answering."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing
import os
import re
import socket
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from multiprocessing.process import BaseProcess

from oslo_config import cfg

from . import options

LOG = logging.getLogger(__name__)

SOCKET_NAME = "ovn-reporter.sock"
# The releases whose `DriverUpdater` is the one that the lab tests, and snapshots of their stable branches. X.Y.0.devN
# may be on its way to the next release.
TESTED_OCTAVIA = re.compile(r"1[4-9]\.\d+\.(\d+|[1-9]\d*\.dev\d+)")
START_SECONDS = 60.0
PROBE_SECONDS = 2.0
# A reporter that froze in mid-message must be dead before the leader may take that request over.
SILENT_SECONDS = 7.0
STOP_SECONDS = 6.0
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 60.0
HEALTHY_SECONDS = 10.0

Serve = Callable[[str, int], None]
"""Takes the socket's path and the supervisor's process id."""


def configured(conf: cfg.ConfigOpts) -> Keeper | None:
    conf.register_opt(options.RESIDENT_REPORTER, "ovn")
    if not conf.ovn.resident_reporter:
        LOG.info("The resident reporter is switched off; reports go to Octavia's status socket")
        return None
    release = metadata.version("octavia")
    if not TESTED_OCTAVIA.fullmatch(release):
        LOG.info("The resident reporter is not tested with Octavia %s; reports go to Octavia's status socket", release)
        return None
    return Keeper(os.path.join(os.path.dirname(conf.driver_agent.status_socket_path), SOCKET_NAME), _serve_octavia)


def _serve_octavia(path: str, supervisor: int) -> None:
    # Imported after the fork, so that a fault in them ends this process alone.
    import setproctitle

    from . import reporter, status_database

    setproctitle.setproctitle("octavia-driver-agent - ovn resident reporter")
    status_database.warm_up()
    reporter.serve(path, status_database.updater, supervisor)


def _child(serve: Serve, path: str, supervisor: int, private: Sequence[int]) -> None:
    for descriptor in private:
        os.close(descriptor)
    try:
        serve(path, supervisor)
    except Exception:
        LOG.exception("The resident reporter failed")
        sys.exit(1)


class _Probe:
    """Asks for the reporter's greeting now and then, without ever waiting for it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._peer: socket.socket | None = None
        self._due = 0.0

    def was_answered(self) -> bool:
        if time.monotonic() < self._due:
            return False
        try:
            if self._peer is None:
                self._peer = socket.socket(socket.AF_UNIX)
                self._peer.setblocking(False)
                self._peer.connect(self._path)
            try:
                answered = bool(self._peer.recv(4096))
            except BlockingIOError:
                return False
        except OSError:
            answered = False
        self.close()
        if answered:
            self._due = time.monotonic() + PROBE_SECONDS
        return answered

    def close(self) -> None:
        if self._peer is not None:
            self._peer.close()
            self._peer = None


class Keeper:
    """Has no thread of its own, because the reporter is a fork: it shares the memory of Octavia's modules."""

    def __init__(self, path: str, serve: Serve) -> None:
        self._path, self._serve, self._probe = path, serve, _Probe(path)
        self._process: BaseProcess | None = None
        self._starts_at = self._answer_by = 0.0
        self._pause = FIRST_PAUSE_SECONDS

    def tend(self, private: Sequence[int] = ()) -> None:
        """To be called several times a second. A new reporter closes the file descriptors in `private`."""
        if self._process is None:
            if time.monotonic() >= self._starts_at:
                self._start(private)
        elif self._process.exitcode is not None:
            self._replace(f"ended with status {self._process.exitcode}")
        elif self._probe.was_answered():
            self._answer_by = time.monotonic() + SILENT_SECONDS
        elif time.monotonic() > self._answer_by:
            self._replace("does not answer")

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.join(STOP_SECONDS)
        self._clear()

    def _start(self, private: Sequence[int]) -> None:
        self._starts_at = time.monotonic()
        self._answer_by = self._starts_at + START_SECONDS
        arguments = (self._serve, self._path, os.getpid(), private)
        process = multiprocessing.get_context("fork").Process(target=_child, args=arguments, daemon=True)
        try:
            self._clear()
            process.start()
        except OSError as error:
            self._postpone(f"cannot start ({error})")
        else:
            self._process = process

    def _replace(self, fault: str) -> None:
        self._clear()
        if time.monotonic() - self._starts_at >= HEALTHY_SECONDS:
            self._pause = FIRST_PAUSE_SECONDS
        self._postpone(fault)

    def _postpone(self, fault: str) -> None:
        LOG.error("The resident reporter %s; starting it again in %.1f s", fault, self._pause)
        self._starts_at = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)

    def _clear(self) -> None:
        self._probe.close()
        if self._process is not None:
            self._process.kill()
            self._process.join(1)
            self._process = None
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
