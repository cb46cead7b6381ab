"""Faults of Octavia's database."""

import time
from contextlib import suppress

import galera
from cloud import OCTAVIA, Cloud, sh, until
from database import DatabaseError, held, query


def lock_quotas(seconds: float) -> None:
    """Requests that make something wait meanwhile, and so do the reports of deletions."""

    def hold() -> bool:
        # The proxy drops connections whenever it changes its node.
        with suppress(DatabaseError), held("begin; select project_id from quotas for update"):
            time.sleep(seconds)
            return True
        return False

    until(hold, 60, "the lock on the quotas")


def lag(seconds: float) -> None:
    """The agents read the first host's API, which lags. Tenants use the second host, so they see their own changes."""
    Cloud.octavia_url = galera.SECOND_API
    try:
        with galera.using(1, "galera3"), galera.lagging("galera3"):
            time.sleep(seconds)
    finally:
        Cloud.octavia_url = OCTAVIA


def kill_node(node: str, seconds: float) -> None:
    sh("lab", "kill", node)
    time.sleep(seconds)
    sh("lab", "start", node)
    until(_uses_first_node, 120, "the proxy to return to its first node")


def _uses_first_node() -> bool:
    with suppress(DatabaseError):
        return galera.NODES[0] in query("select @@socket")[0][0]
    return False
