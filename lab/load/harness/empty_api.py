"""Stands in for the APIs of Neutron and Octavia, in a cloud whose tenants are known to OVN alone."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _EmptyLists(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        collection = urlsplit(self.path).path.rpartition("/")[2].replace("-", "_")
        body = json.dumps({collection: []}).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """A line for each call would bury the figures."""


@contextmanager
def empty_api() -> Iterator[dict[str, str]]:
    """Yields the environment that makes an agent use it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _EmptyLists) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"AUTH_TYPE": "none", "ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield {
                f"OS_{section}__{option}": value
                for section in ("NEUTRON", "SERVICE_AUTH")
                for option, value in options.items()
            }
        finally:
            server.shutdown()
