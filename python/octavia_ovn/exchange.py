"""The calls of one Octavia transaction, and the last word that confirms or cancels them."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import closing

from .connection import Connection, Json

LOG = logging.getLogger(__name__)

VIP_PORT_SECONDS = 75.0
RELEASE_SECONDS = 120.0
RELEASE_PAUSE_SECONDS = 2.0


class Exchange:
    def __init__(self, path: str, request_id: str | None) -> None:
        self._path, self._request_id = path, request_id
        self._connection: Connection | None = None
        self._vip_owner: str | None = None

    def call(self, name: str, args: Json) -> Json:
        if self._connection is None:
            self._connection = Connection(self._path)
        timeout = None
        if name == "create_vip_port":  # The only call that waits for Neutron.
            self._vip_owner, timeout = args["loadbalancer_id"], VIP_PORT_SECONDS
        return self._connection.call(name, args, self._request_id, timeout)

    def finish(self, committed: bool) -> None:
        """Runs inside Octavia's commit or rollback, so it neither raises nor waits. Only the first call counts."""
        connection, self._connection = self._connection, None
        if connection is None:
            return
        try:
            with closing(connection):
                heard = connection.notify("commit" if committed else "rollback")
            if not heard and committed:
                LOG.warning("The OVN agent missed the commit of %s; the leading agent will finish it", self._request_id)
            elif not heard and self._vip_owner:
                threading.Thread(target=self._release_vip_ports, name="ovn-release-vip-ports", daemon=True).start()
        except Exception:
            LOG.exception("Could not tell the OVN agent how %s ended", self._request_id)

    def _release_vip_ports(self) -> None:
        """Octavia has forgotten this load balancer, so nothing else would lead the agent to its ports."""
        deadline = time.monotonic() + RELEASE_SECONDS
        while True:
            try:
                with closing(Connection(self._path)) as connection:
                    connection.call("release_vip_ports", {"loadbalancer_id": self._vip_owner}, self._request_id)
                return
            except Exception as error:  # octavia-lib's exceptions have no base class of their own.
                if time.monotonic() >= deadline:
                    LOG.error(
                        "The VIP ports of load balancer %s, which was never created, may be left in Neutron; "
                        "octavia-ovn-db-sync-util --prune removes them. %s",
                        self._vip_owner,
                        getattr(error, "operator_fault_string", error),
                    )
                    return
            time.sleep(RELEASE_PAUSE_SECONDS)
