"""Runs commands side by side, prints the output of each in one piece, and counts the tests in it."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

# The closing lines of cargo test, pytest and conformance/run.
SUMMARY = re.compile(r"^(?:test result: \w+\. |=* ?)\d+ (?:passed|failed)\b.*", re.MULTILINE)
STOP_SECONDS = 20


@dataclass
class Job:
    name: str
    command: Sequence[str]
    env: dict[str, str] = field(default_factory=dict)
    timeout: float = 1500
    cleanup: Sequence[str] = ()
    """Runs however the command ended."""
    after_success: Sequence[str] = ()
    """Runs last, and only if the command succeeded."""


def _count(output: str, word: str) -> int:
    return sum(int(n) for line in SUMMARY.findall(output) for n in re.findall(rf"(\d+) {word}", line))


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)  # Lets the job take down a lab of its own.
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Runner:
    def __init__(self) -> None:
        self.passed = self.failed = 0
        self._failures: list[str] = []
        self._lock = threading.Lock()
        self._interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True

    def run(self, *jobs: Job | list[Job], at_once: int = 1) -> bool:
        """Starts the jobs in the order given, those of a list one after another; returns whether all succeeded."""
        with ThreadPoolExecutor(at_once) as workers:
            return all(list(workers.map(self._run, jobs)))

    def summarise(self) -> int:
        """Returns the exit status."""
        for name in self._failures:
            print(f"FAILED: {name}")
        if self._interrupted:
            print("Interrupted")
        print(f"{self.passed} passed, {self.failed} failed")
        return int(self.failed > 0 or self._interrupted)

    def _run(self, job: Job | list[Job]) -> bool:
        if isinstance(job, list):
            return all([self._run(step) for step in job])
        if self._interrupted:
            return False
        with self._lock:
            print(f"== {job.name}: started", flush=True)
        started = time.monotonic()
        succeeded, output = self._execute(job)
        with self._lock:
            verdict = "ok" if succeeded else "FAILED"
            print(f"== {job.name}: {verdict} in {time.monotonic() - started:.0f} s\n{output}".rstrip(), flush=True)
            # A job that reports no tests of its own counts as one.
            self.passed += _count(output, "passed") or succeeded
            if not succeeded:
                self.failed += _count(output, "(?:failed|error)") or 1
                self._failures.append(job.name)
        return succeeded

    def _execute(self, job: Job) -> tuple[bool, str]:
        deadline, note = time.monotonic() + job.timeout, ""
        # A file, since a pipe would stay open for as long as any process that the job left behind.
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            options = {"env": os.environ | job.env, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            try:
                process = subprocess.Popen(job.command, start_new_session=True, **options)
            except OSError as error:
                return False, str(error)
            while process.poll() is None:
                if self._interrupted or time.monotonic() > deadline:
                    note = "\nInterrupted" if self._interrupted else f"\nStopped after {job.timeout:.0f} s"
                    _stop(process)
                time.sleep(0.1)
            if job.cleanup:
                subprocess.call(job.cleanup, start_new_session=True, **options)
            succeeded = process.returncode == 0 and not note
            if succeeded and job.after_success:
                subprocess.call(job.after_success, start_new_session=True, **options)
            log.seek(0)
            return succeeded, log.read() + note
