"""Faults of Octavia's database."""

import time

import galera
from cloud import OCTAVIA, Cloud, sh
from database import held


def lock_quotas(seconds: float) -> None:
    """Requests that make something wait meanwhile, and so do the reports of deletions."""
    with held("begin; select project_id from quotas for update"):
        time.sleep(seconds)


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
