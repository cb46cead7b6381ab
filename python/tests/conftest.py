import json
import queue
import socketserver
import tempfile
import threading
from types import SimpleNamespace

import octavia.common.config  # noqa: F401  (registers [driver_agent])
import pecan
import pytest
from oslo_config import cfg
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from octavia_ovn import connection, exchange
from octavia_ovn.driver import OvnDriver

VIP = {"vip_address": "10.0.0.5", "vip_port_id": "port", "vip_network_id": "net", "vip_subnet_id": "subnet"}


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            message = json.loads(line)
            self.server.heard.put(message)
            if message["call"] in ("commit", "rollback"):
                continue
            ok = {"vip": VIP} if message["call"] == "create_vip_port" else {}
            reply = self.server.replies.pop(0) if self.server.replies else {"version": 1, "ok": ok}
            if reply == "hang up":
                break
            if reply != "silence":
                self.wfile.write((reply if isinstance(reply, bytes) else json.dumps(reply).encode()) + b"\n")
        self.server.heard.put({"call": "closed"})


class FakeAgent(socketserver.ThreadingUnixStreamServer):
    """Records what it hears, and answers from `replies`, else with success."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(path, Handler)
        self.heard, self.replies = queue.Queue(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def next(self):
        return self.heard.get(timeout=5)

    def calls(self, count):
        return [self.next()["call"] for _ in range(count)]

    def is_quiet(self):
        try:
            self.heard.get(timeout=0.1)
        except queue.Empty:
            return True
        return False


@pytest.fixture
def socket_path(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    monkeypatch.setattr(exchange, "RELEASE_PAUSE_SECONDS", 0.01)
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket address.
        cfg.CONF.set_override("status_socket_path", f"{folder}/status.sock", "driver_agent")
        yield f"{folder}/ovn-agent.sock"
        cfg.CONF.clear_override("status_socket_path", "driver_agent")


@pytest.fixture
def start_agent(socket_path):
    started = []

    def start():
        started.append(FakeAgent(socket_path))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def agent(start_agent):
    return start_agent()


@pytest.fixture
def context(monkeypatch):
    context = SimpleNamespace(session=Session(create_engine("sqlite://")), request_id="req-1")
    monkeypatch.setattr(pecan, "request", SimpleNamespace(context={"octavia_context": context}))
    return context


@pytest.fixture
def session(context):
    context.session.begin()
    yield context.session
    context.session.close()


@pytest.fixture
def driver(context, socket_path):
    return OvnDriver()
