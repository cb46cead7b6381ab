"""Holds Octavia's quota in use against the objects that exist."""

from database import query

from .client import Client

TABLES = ("load_balancer", "listener", "pool", "member", "health_monitor")


def correct(clients: list[Client]) -> None:
    """Adds the members that Octavia's API has left uncounted, so that what remains wrong is the provider's doing.

    For a batch, the API counts new members less deleted ones, though each deletion releases quota as well.
    """
    for client in clients:
        while client.uncounted:
            project = client.cloud.project_id
            addition = f"in_use_member = in_use_member + {client.uncounted.pop()}"
            query(f"update quotas set {addition} where project_id = '{project}'")


def wrong() -> list[str]:
    """One statement reads it all, so that it sees one moment."""
    counts = (
        f"""select project_id, '{table}', coalesce(in_use_{table}, 0), (select count(*) from {table} as object
        where object.project_id = quotas.project_id and provisioning_status != 'DELETED') from quotas"""
        for table in TABLES
    )
    return [
        f"project {project}, {table}: in use is off by {int(in_use) - int(existing):+}"
        for project, table, in_use, existing in query(" union all ".join(counts))
        if in_use != existing
    ]
