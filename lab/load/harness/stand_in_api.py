"""Stands in for the APIs of Neutron and Octavia, where an agent is measured without a lab."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .ovsdb import Json


@contextmanager
def stand_in_api(answer: Callable[[str], tuple[HTTPStatus, Json]], *sections: str) -> Iterator[dict[str, str]]:
    """Serves what `answer` gives for each path. Yields the environment that points an agent's `sections` at it."""

    class Api(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = answer(self.path)
            # Unlike `send_response`, this logs no line among the figures.
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"AUTH_TYPE": "none", "ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield {f"OS_{section}__{option}": value for section in sections for option, value in options.items()}
        finally:
            server.shutdown()
