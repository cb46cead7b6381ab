"""Ties an exchange with the agent to the database transaction in which Octavia calls the driver.

Octavia calls drivers before it commits, and loses a status that arrives early. The agent therefore waits for our word.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from .exchange import Exchange

_KEY = __name__


class _Watch:
    """Follows one session. Its listeners stay on, as SQLAlchemy forbids removing one while it runs."""

    def __init__(self, session: Session) -> None:
        self.exchange: Exchange | None = None
        self.enclosing: weakref.WeakSet[SessionTransaction] = weakref.WeakSet()
        event.listen(session, "after_commit", self._after_commit)
        event.listen(session, "after_soft_rollback", self._after_soft_rollback)
        event.listen(session, "after_transaction_end", self._after_transaction_end)
        # A session that is merely dropped fires no event, and the database rolls back.
        weakref.finalize(session, self.finish, False).atexit = False

    def finish(self, committed: bool) -> None:
        exchange, self.exchange = self.exchange, None
        self.enclosing.clear()
        if exchange:
            exchange.finish(committed)

    def _after_commit(self, session: Session) -> None:
        if not session.in_nested_transaction():  # Releasing a savepoint fires this event too.
            self.finish(True)

    def _after_soft_rollback(self, _session: Session, transaction: SessionTransaction) -> None:
        if transaction in self.enclosing:
            self.finish(False)

    def _after_transaction_end(self, _session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent is None:
            self.finish(False)


def exchange_of(session: Session, begin: Callable[[], Exchange]) -> Exchange:
    """The exchange of the session's open transaction; it is finished when that transaction ends, in whatever way."""
    if _KEY not in session.info:
        session.info[_KEY] = _Watch(session)
    watch: _Watch = session.info[_KEY]
    transaction = session.get_nested_transaction()
    while transaction:
        watch.enclosing.add(transaction)
        transaction = transaction.parent
    watch.exchange = watch.exchange or begin()
    return watch.exchange


def confirm(session: Session) -> None:
    """Finishes the exchange of a call that was made outside any transaction."""
    session.info[_KEY].finish(True)
