import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from octavia_ovn import supervisor


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def script(text, *arguments):
    return ["/bin/sh", "-c", text, *map(str, arguments)]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").touch()
    return tmp_path / "log"


def test_an_agent_that_dies_is_started_again(log, caplog):
    supervisor.supervise(script('echo started >>"$0"; exit 7', log), lambda: log.read_text().count("started") >= 3)
    assert caplog.text.count("ended with status 7") == 2


def test_stopping_sends_sigterm(log):
    agent = """trap 'echo terminated >>"$0"; exit' TERM; echo started >>"$0"; while :; do sleep 0.05; done"""
    supervisor.supervise(script(agent, log), lambda: bool(log.read_text()))
    assert log.read_text().split() == ["started", "terminated"]


def test_an_agent_that_ignores_sigterm_is_killed(log, monkeypatch):
    monkeypatch.setattr(supervisor, "STOP_SECONDS", 0.2)
    supervisor.supervise(script("""trap '' TERM; echo $$ >>"$0"; exec sleep 60""", log), lambda: bool(log.read_text()))
    assert not Path("/proc", log.read_text().strip()).exists()


def test_the_agents_input_ends_when_the_supervisor_is_killed(log):
    agent = script('echo started >>"$0"; cat; echo ended >>"$0"', log)
    program = f"from octavia_ovn import supervisor; supervisor.supervise({agent!r}, lambda: False)"
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(supervisor.__file__).parents[1]) as process:
        try:
            until(log.read_text)
            assert log.read_text() == "started\n"
        finally:
            process.send_signal(signal.SIGKILL)
    until(lambda: log.read_text() == "started\nended\n")
