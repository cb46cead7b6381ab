import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import octavia_ovn
from octavia_ovn import reporter_keeper, supervisor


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


@pytest.mark.parametrize("step", ["import", "configured", "tend", "stop"])
def test_no_fault_around_the_reporter_disturbs_the_agent(log, monkeypatch, caplog, step):
    def fail(*_):
        raise RuntimeError(f"broken {step}")

    keeper = SimpleNamespace(**{"tend": lambda _: None, "stop": lambda: None, step: fail})
    monkeypatch.setattr(reporter_keeper, "configured", fail if step == "configured" else lambda _: keeper)
    if step == "import":
        monkeypatch.delattr(octavia_ovn, "reporter_keeper")
        monkeypatch.setitem(sys.modules, reporter_keeper.__name__, None)
    shell, *arguments = script('echo started >>"$0"; sleep 0.3; echo running >>"$0"; exec cat', log)
    monkeypatch.setattr(supervisor.binaries, "find", lambda _: shell)
    monkeypatch.setattr(supervisor.command_line, "agent_arguments", lambda *_: arguments)
    monkeypatch.setattr(supervisor.gc, "freeze", lambda: None)

    supervisor.run(SimpleNamespace(is_set=lambda: "running" in log.read_text()))
    assert log.read_text().split() == ["started", "running"]
    assert ["resident reporter" in message for message in caplog.messages] == [True]
