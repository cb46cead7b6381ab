"""Octavia's own status updater on warm connections. Only the resident reporter's process imports this."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from octavia.api.drivers.driver_agent import driver_updater
from octavia.db import api
from sqlalchemy import event, orm

from . import statistics


def warm_up() -> None:
    orm.configure_mappers()
    api.get_engine()


@contextlib.contextmanager
def updater() -> Iterator[Callable[[Any], Any]]:
    """For one message. Entering proves that the database answers: oslo.db pings each connection that it lends."""
    with api.get_engine().connect() as connection:
        # A new updater has a new session, so no row or snapshot outlives a message.
        octavia = driver_updater.DriverUpdater()
        octavia.db_session.bind = connection
        event.listen(octavia.db_session, "do_orm_execute", _load_relations_when_used)
        octavia._decrement_quota = functools.partial(_with_locked_row, octavia._decrement_quota)
        octavia._process_status_update = functools.partial(
            _in_one_transaction, connection, octavia._process_status_update
        )

        def update(message: Any) -> Any:
            if isinstance(message, dict) and "statistics" in message:
                return statistics.add(connection, message["statistics"])
            return octavia.update_loadbalancer_status(message)

        with contextlib.closing(octavia.db_session):
            yield update


def _in_one_transaction(connection: Any, apply: Callable[..., None], *arguments: Any, **options: Any) -> None:
    """Octavia commits the release of quota before it deletes the row. A retry in between would release it twice."""
    whole = connection.begin()
    try:
        apply(*arguments, **options)
    except BaseException:
        if whole.is_active:
            whole.rollback()
        raise
    # Octavia has rolled back if the object was deleted already.
    if whole.is_active:
        whole.commit()


def _load_relations_when_used(query: orm.ORMExecuteState) -> None:
    """Octavia's models load their tags and more with every row, which takes longer than the change of status."""
    if query.is_select:
        query.statement = query.statement.options(orm.lazyload("*"))


def _with_locked_row(release_quota: Callable[..., None], repository: Any, kind: str, object_id: Any) -> None:
    """Without the lock, two reports of one deletion would both find the object alive, and both release its quota."""
    model = repository.model_class

    # Octavia's `get` would also load the whole load balancer.
    def get(session: orm.Session, **filters: Any) -> Any:
        return session.query(model).filter_by(**filters).populate_existing().with_for_update().first()

    release_quota(SimpleNamespace(model_class=model, get=get), kind, object_id)
