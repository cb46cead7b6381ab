"""The reporter and its keeper as real processes, around an updater that only takes notes."""

import contextlib
import json
import logging
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from oslo_config import cfg

from octavia_ovn import reporter, reporter_keeper


class Peer(socket.socket):
    def __init__(self, path):
        super().__init__(socket.AF_UNIX)
        self.settimeout(20)
        try:
            self.connect(path)
        except OSError:
            self.close()
            raise
        self.replies = self.makefile("rb")

    def tell(self, message):
        body = json.dumps(message).encode()
        self.sendall(b"%d\n%s" % (len(body), body))

    def hear(self):
        header = self.replies.readline()
        return json.loads(self.replies.read(int(header))) if header else None

    def hang_up(self):
        self.replies.close()
        self.close()


class Rig:
    """A message is noted in `applied`. It then waits for the file that it names, if any."""

    def __init__(self, folder):
        self.folder, self.path = Path(folder), f"{folder}/reporter.sock"
        self.notes, self.outage = self.folder / "notes", self.folder / "outage"
        self.notes.touch()
        self.peers = []
        self.keeper = reporter_keeper.Keeper(self.path, self.serve)

    def serve(self, path, supervisor):
        (self.folder / "pid").write_text(str(os.getpid()))
        reporter.serve(path, self.updater, supervisor)

    @contextlib.contextmanager
    def updater(self):
        if self.outage.exists():
            raise ConnectionError("mysql://octavia:hunter2@db")
        yield self.update

    def update(self, message):
        with self.notes.open("a") as notes:
            print(message["name"], file=notes)
        while "awaits" in message and not (self.folder / message["awaits"]).exists():
            time.sleep(0.01)
        return {"status_code": 200}

    def applied(self):
        return self.notes.read_text().split()

    def pid(self):
        return int((self.folder / "pid").read_text())

    def until(self, condition):
        deadline = time.monotonic() + 20
        while not (found := condition()):
            assert time.monotonic() < deadline
            self.keeper.tend()
            time.sleep(0.01)
        return found

    def connect(self):
        def attempt():
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                return Peer(self.path)

        self.peers.append(self.until(attempt))
        return self.peers[-1]

    def greeted(self):
        peer = self.connect()
        assert peer.hear() == {"ready": True}
        return peer

    def send(self, **message):
        peer = self.greeted()
        peer.tell(message)
        return peer


@pytest.fixture
def rig():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket address.
        rig = Rig(folder)
        yield rig
        for peer in rig.peers:
            peer.hang_up()
        rig.keeper.stop()


def test_a_message_is_applied_and_answered_on_a_private_socket(rig):
    assert rig.send(name="one").hear() == {"status_code": 200}
    assert rig.applied() == ["one"]
    assert stat.S_IMODE(os.stat(rig.path).st_mode) == 0o600


def test_messages_that_wait_hold_up_no_other(rig):
    waiting = [rig.send(name="slow", awaits="gate") for _ in range(8)]
    assert rig.send(name="quick").hear() == {"status_code": 200}
    (rig.folder / "gate").touch()
    assert [peer.hear() for peer in waiting] == [{"status_code": 200}] * 8


@pytest.mark.parametrize("frame", [b"", b"x\n", b"-1\n", b"9" * 12 + b"\n", b"2\n{]", b"1\n\xff", b'99\n{"name": "a"}'])
def test_a_broken_frame_gets_no_reply_and_does_no_harm(rig, frame):
    peer = rig.greeted()
    peer.sendall(frame)
    peer.shutdown(socket.SHUT_WR)
    assert peer.hear() is None
    assert rig.send(name="next").hear() == {"status_code": 200}
    assert rig.applied() == ["next"]


def test_without_its_database_the_reporter_declines_and_quotes_no_secret(rig):
    rig.outage.touch()
    peer = rig.connect()
    assert peer.hear() == {"ready": False, "cause": "it cannot use Octavia's database (ConnectionError)"}
    assert peer.hear() is None
    rig.outage.unlink()
    assert rig.send(name="one").hear() == {"status_code": 200}


def test_an_offer_that_is_not_taken_expires(rig, monkeypatch):
    monkeypatch.setattr(reporter._Exchange, "timeout", 0.05)
    assert rig.greeted().hear() == reporter.TOO_LATE


def test_a_message_that_is_read_late_is_not_applied(rig, monkeypatch):
    monkeypatch.setattr(reporter, "OFFER_SECONDS", 0.05)
    peer = rig.greeted()
    time.sleep(0.1)
    peer.tell({"name": "late"})
    assert (peer.hear(), rig.applied()) == (reporter.TOO_LATE, [])


def test_a_message_under_way_is_finished_after_sigterm(rig):
    peer = rig.send(name="slow", awaits="gate")
    rig.until(rig.applied)
    os.kill(rig.pid(), signal.SIGTERM)

    def refuses():
        try:
            Peer(rig.path).hang_up()
        except ConnectionRefusedError:
            return True

    rig.until(refuses)
    (rig.folder / "gate").touch()
    assert peer.hear() == {"status_code": 200}


@pytest.mark.parametrize(("number", "fault"), [(signal.SIGKILL, "status -9"), (signal.SIGSTOP, "does not answer")])
def test_a_dead_or_stuck_reporter_is_replaced(rig, monkeypatch, caplog, number, fault):
    monkeypatch.setattr(reporter_keeper, "SILENT_SECONDS", 0.2)
    monkeypatch.setattr(reporter_keeper, "PROBE_SECONDS", 0.05)
    rig.greeted()
    first = rig.pid()
    rig.until(lambda: rig.keeper._probe._due)
    os.kill(first, number)
    rig.until(lambda: fault in caplog.text)
    monkeypatch.undo()
    assert not Path("/proc", str(first)).exists()
    assert rig.send(name="one").hear() == {"status_code": 200}


def test_a_reporter_that_cannot_start_is_tried_ever_less_often(rig, caplog):
    rig.keeper = reporter_keeper.Keeper(rig.path, lambda *_: __import__("no_such_module"))
    rig.until(lambda: len(caplog.messages) == 2)
    assert [message.split("; ")[1] for message in caplog.messages] == [
        "starting it again in 0.2 s",
        "starting it again in 0.4 s",
    ]


def test_stopping_leaves_neither_process_nor_socket(rig):
    rig.greeted().hang_up()
    rig.keeper.stop()
    assert not Path("/proc", str(rig.pid())).exists() and not Path(rig.path).exists()


def test_the_reporter_and_the_agents_input_end_with_a_killed_supervisor(rig):
    agent = ["/bin/sh", "-c", f"cat; echo ended >>{rig.notes}"]
    program = f"""
from octavia_ovn import supervisor
from test_reporter import Rig
supervisor.supervise({agent!r}, lambda: False, Rig({str(rig.folder)!r}).keeper.tend)
"""
    rig.keeper.tend = lambda: None
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, list(Path(__file__).parents)[:2]))}
    with subprocess.Popen([sys.executable, "-c", program], env=env, stdout=subprocess.PIPE) as process:
        try:
            rig.greeted().hang_up()
            os.kill(rig.pid(), signal.SIGSTOP)  # Even so, it must not keep the agent's input open.
        finally:
            process.kill()
        try:
            rig.until(lambda: rig.applied() == ["ended"])
        finally:
            os.kill(rig.pid(), signal.SIGCONT)
        # The output ends when the last process that inherited it does.
        assert process.communicate(timeout=20) == (b"", None)


@pytest.mark.parametrize(
    ("release", "setting", "reason"),
    [
        *((release, "true", None) for release in ("14.0.2", "16.1.0", "16.0.2.dev7", "19.0.0")),
        *((release, "true", None) for release in ("15.0.0", "17.0.1", "18.0.1")),
        *((release, "true", "not tested") for release in ("13.0.0", "19.1.0.dev3", "19.0.0.0rc1", "20.0.0", "140.0.0")),
        ("19.0.0", "false", "switched off"),
    ],
)
def test_it_runs_only_where_it_is_tested_and_wanted(monkeypatch, caplog, tmp_path, release, setting, reason):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(reporter_keeper.metadata, "version", {"octavia": release}.get)
    (tmp_path / "octavia.conf").write_text(f"[ovn]\nresident_reporter = {setting}\n")
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.StrOpt("status_socket_path", default=str(tmp_path / "status.sock")), "driver_agent")
    conf(["--config-file", str(tmp_path / "octavia.conf")])
    assert (reporter_keeper.configured(conf) is None) == bool(reason)
    assert reason in caplog.text if reason else not caplog.text
