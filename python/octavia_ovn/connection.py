"""The agent's socket: one JSON object per line each way."""

from __future__ import annotations

import json
import socket
import time
from typing import Any

from octavia_lib.api.drivers import exceptions

VERSION = 1
SOCKET_NAME = "ovn-agent.sock"
CONNECT_SECONDS = 5.0
REPLY_SECONDS = 15.0
NOTIFY_SECONDS = 1.0

Json = dict[str, Any]

# The agent's kinds of refusal. Any other is a DriverError, as is one whose exception this octavia-lib lacks.
_EXCEPTION_NAMES = {"unsupported": "UnsupportedOptionError", "conflict": "Conflict"}


def _connect(path: str) -> socket.socket:
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        peer = socket.socket(socket.AF_UNIX)
        try:
            peer.settimeout(CONNECT_SECONDS)
            peer.connect(path)
        except OSError as error:
            peer.close()
            if time.monotonic() >= deadline:
                advice = (
                    "The OVN provider's agent is not reachable. octavia-driver-agent must run on every API host, "
                    "and [driver_agent] enabled_provider_agents must list ovn."
                )
                raise exceptions.DriverError(
                    user_fault_string=advice, operator_fault_string=f"{advice} Connecting to {path}: {error}"
                ) from error
            time.sleep(0.1)
        else:
            return peer


class Connection:
    def __init__(self, path: str) -> None:
        """Keeps trying for a few seconds, which is enough for an agent to restart."""
        self._path = path
        self._socket = _connect(path)
        self._replies = self._socket.makefile("rb")

    def call(self, name: str, args: Json, request_id: str | None, timeout: float | None = None) -> Json:
        """Returns the reply's `ok`, or raises the exception that Octavia turns into the right HTTP status."""
        try:
            self._send({"request_id": request_id, "call": name, "args": args}, timeout or REPLY_SECONDS)
            reply = self._receive()
        except (OSError, ValueError) as error:
            self.close()  # A late reply would be taken for the next call's.
            raise exceptions.DriverError(
                user_fault_string="The OVN provider's agent did not answer. Try again.",
                operator_fault_string=f"No answer to {name} on {self._path}: {error}",
            ) from error
        if refusal := reply.get("error"):
            message = refusal.get("message") or f"The OVN provider's agent refused {name}."
            kind = getattr(exceptions, _EXCEPTION_NAMES.get(refusal.get("kind"), ""), exceptions.DriverError)
            raise kind(user_fault_string=message, operator_fault_string=message)
        return reply["ok"] or {}

    def notify(self, name: str) -> bool:
        """Sends a call that has no reply. Returns whether the agent was still there to take it."""
        try:
            # An agent that was stalled must not take an old commit for a new one.
            self._send({"call": name, "sent_at": time.time()}, NOTIFY_SECONDS)
        except OSError:
            return False
        return True

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def _send(self, message: Json, timeout: float) -> None:
        self._socket.settimeout(timeout)
        line = json.dumps({"version": VERSION, **message}, separators=(",", ":"), default=str) + "\n"
        self._socket.sendall(line.encode())

    def _receive(self) -> Json:
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError("the agent hung up")
        reply = json.loads(line)
        if not isinstance(reply, dict) or not ("ok" in reply or isinstance(reply.get("error"), dict)):
            raise ValueError(f"not a reply: {line[:200]!r}")
        return reply
