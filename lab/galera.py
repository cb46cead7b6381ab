"""Mishaps of the cluster that holds Octavia's database in a lab with `LAB_DATABASE=galera`."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from database import held, query

PRESENT = os.environ.get("LAB_DATABASE") == "galera"
NODES = ("galera1", "galera2", "galera3")
SECOND_API = "http://127.0.0.1:9877/v2/lbaas"
SECOND_AGENT = {"OS_DRIVER_AGENT__STATUS_SOCKET_PATH": "/run/octavia2/status.sock"}
"""The environment in which the provider's commands reach the second host's agent."""


def _tell_proxy(command: str) -> None:
    with socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect("/run/galera/proxy.sock")
        proxy.sendall(f"{command}\n".encode())
        if complaint := proxy.makefile().read().strip():
            raise RuntimeError(f"{command}: {complaint}")


@contextmanager
def using(host: int, node: str) -> Iterator[None]:
    """Octavia's host 1 or 2 has that node alone. As in a failover, it loses its connections to the others."""
    others = [f"host{host}/{other}" for other in NODES if other != node]
    try:
        for other in reversed(others):
            _tell_proxy(f"set server {other} state maint")
        yield
    finally:
        for other in others:
            _tell_proxy(f"set server {other} state ready")


def catch_up(node: str) -> None:
    """Waits until the node has applied all that the cluster has committed."""
    query("set wsrep_sync_wait = 1; select count(*) from quotas", node)


@contextmanager
def lagging(node: str) -> Iterator[None]:
    """The node answers reads with what it had at the start, and writes to it wait. The others go on."""
    catch_up(node)
    with held("flush tables with read lock", node):
        yield
    catch_up(node)
