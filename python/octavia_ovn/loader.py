"""Builds the `ovn` driver for Octavia, whose whole API fails to start if that raises.

So this module imports nothing but the standard library until it is called.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import NoReturn

LOG = logging.getLogger(__name__)

TOO_OLD = "The OVN provider cannot work on Octavia 12 or older. It needs Octavia 14 (OpenStack 2024.1) or later."


class RefusingDriver:
    """Takes the place of a driver that cannot work, and answers every call with the reason."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse

    def _refuse(self, *_args: object, **_kwargs: object) -> NoReturn:
        from octavia_lib.api.drivers import exceptions

        # Not NotImplementedError, on which Octavia would make the VIP's port itself.
        raise exceptions.DriverError(user_fault_string=self._reason, operator_fault_string=self._reason)


def _writes_in_another_session() -> bool:
    """Where the request's session commits by itself, Octavia writes in a second one, whose commit we never see."""
    from octavia.db import api

    return "autocommit" in inspect.signature(api.get_session).parameters


@functools.cache
def _choose() -> Callable[[], object]:
    try:
        if _writes_in_another_session():
            LOG.error(TOO_OLD)
            return functools.partial(RefusingDriver, TOO_OLD)
        from .driver import OvnDriver

        OvnDriver()
    except Exception as error:
        LOG.exception("The OVN provider could not be loaded, and will refuse every call")
        reason = f"The OVN provider could not be loaded: {type(error).__name__}: {error}"
        return functools.partial(RefusingDriver, reason)
    return OvnDriver


def load_driver() -> object:
    return _choose()()
