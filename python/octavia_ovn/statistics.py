"""Adds to listeners' statistics in Octavia's database. Only the resident reporter's process imports this."""

from typing import Any

from octavia.db import models
from oslo_db import exception
from sqlalchemy.dialects import mysql

NOT_APPLIED, UNKNOWN = 503, 500
# The limits of the columns, with room for the sums.
MOST_ADDED, MOST_ACTIVE = 2**53, 2**31 - 1
TOTALS = ("bytes_in", "bytes_out", "total_connections")


def _row(addition: dict[str, Any]) -> dict[str, Any]:
    return {
        "listener_id": addition["id"],
        # That is how Octavia marks the figures of a provider without amphorae.
        "amphora_id": addition["id"],
        "bytes_in": min(addition["bytes_in"], MOST_ADDED),
        "bytes_out": min(addition["bytes_out"], MOST_ADDED),
        "total_connections": min(addition["connections"], MOST_ADDED),
        "active_connections": min(addition["active"] or 0, MOST_ACTIVE),
        "request_errors": 0,
    }


def _upsert(replaces_active: bool) -> Any:
    table = models.ListenerStatistics.__table__
    insert = mysql.insert(table)
    changes = {name: table.c[name] + insert.inserted[name] for name in TOTALS}
    if replaces_active:
        changes["active_connections"] = insert.inserted["active_connections"]
    return insert.on_duplicate_key_update(changes)


def _failure(status: int, error: Exception) -> dict[str, Any]:
    # The error's own text may quote the database's URL.
    return {"status_code": status, "fault_string": f"Octavia's database failed ({type(error).__name__})"}


def add(connection: Any, additions: list[dict[str, Any]]) -> dict[str, Any]:
    """The database does the adding, so no stale reading can take a total back. The reply says whether it may have."""
    transaction = connection.begin()
    try:
        for replaces_active in (True, False):
            if rows := [_row(each) for each in additions if (each["active"] is not None) == replaces_active]:
                connection.execute(_upsert(replaces_active), rows)
    except Exception as error:
        connection.invalidate()  # That rolls back, even if the server is gone.
        return _failure(NOT_APPLIED, error)
    try:
        transaction.commit()
    except exception.DBDeadlock as error:  # Galera's answer when another node has won.
        return _failure(NOT_APPLIED, error)
    except Exception as error:
        return _failure(UNKNOWN, error)
    return {"status_code": 200, "added": len(additions)}
