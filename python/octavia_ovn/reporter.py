"""The resident reporter: Octavia's status protocol behind a greeting, served by threads instead of forks."""

import contextlib
import logging
import os
import signal
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from oslo_serialization import jsonutils

LOG = logging.getLogger(__name__)

# The agent's lease on a request allows for this delay between the greeting and the first write.
OFFER_SECONDS = 3.0
# It says so if the database takes longer than this, since a silent reporter is killed with its messages under way.
DATABASE_SECONDS = 3.0
FINISH_SECONDS = 5
POLL_SECONDS = 0.2
MAX_HEADER_BYTES = 20
MAX_MESSAGE_BYTES = 64 << 20
TOO_LATE = {"status_code": 408, "fault_string": "the message came too long after the greeting, and was not applied"}

Update = Callable[[Any], Any]
Updater = Callable[[], AbstractContextManager[Update]]


class _Exchange(socketserver.StreamRequestHandler):
    server: "_Server"
    timeout = OFFER_SECONDS

    def handle(self) -> None:
        self._greeting = threading.Lock()
        timer = threading.Timer(DATABASE_SECONDS, self._decline, ["Octavia's database does not answer"])
        timer.start()
        with contextlib.ExitStack() as stack:
            try:
                update = stack.enter_context(self.server.updater())
            except Exception as error:
                # The error's own text may quote the database's URL.
                self._decline(f"it cannot use Octavia's database ({type(error).__name__})")
                return
            finally:
                timer.cancel()
            if self._greeting.acquire(blocking=False):
                self._offer(update)

    def _decline(self, cause: str) -> None:
        if self._greeting.acquire(blocking=False):
            self._send({"ready": False, "cause": cause})

    def _offer(self, update: Update) -> None:
        expires = time.monotonic() + OFFER_SECONDS
        self._send({"ready": True})
        try:
            message = self._receive()
        except (EOFError, ConnectionError):
            return  # A probe, or an agent that has turned to Octavia's socket.
        except OSError:
            self._send(TOO_LATE)
        except ValueError as error:
            LOG.error("The resident reporter cannot read a message: %s", error)
        else:
            self._send(update(message) if time.monotonic() < expires else TOO_LATE)

    def _receive(self) -> Any:
        header = self.rfile.readline(MAX_HEADER_BYTES)
        if not header:
            raise EOFError
        size = int(header)
        if not header.endswith(b"\n") or not 0 <= size <= MAX_MESSAGE_BYTES:
            raise ValueError(f"it does not start with a length of at most {MAX_MESSAGE_BYTES} bytes")
        body = self.rfile.read(size)
        if len(body) < size:
            raise EOFError
        return jsonutils.loads(body)

    def _send(self, message: Any) -> None:
        body = jsonutils.dump_as_bytes(message)
        with contextlib.suppress(OSError):  # The agent logs a missing reply.
            self.wfile.write(b"%d\n%s" % (len(body), body))


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 64
    timeout = POLL_SECONDS

    def __init__(self, path: str, updater: Updater) -> None:
        self.updater = updater
        usual = os.umask(0o177)
        try:
            super().__init__(path, _Exchange)
        finally:
            os.umask(usual)

    def handle_error(self, request: Any, client_address: Any) -> None:
        LOG.exception("The resident reporter failed on a message")


def serve(path: str, updater: Updater, supervisor: int) -> None:
    """Until SIGTERM, or until the process `supervisor` is no longer the parent. The process must then end."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    with _Server(path, updater) as server:
        while not signals and os.getppid() == supervisor:
            server.handle_request()
        # Closing waits for the messages under way: one that is cut short may release quota and keep the row.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(FINISH_SECONDS)
