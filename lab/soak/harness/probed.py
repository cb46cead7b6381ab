"""Two probers, a load balancer under their HTTP monitor, and the oracle for what is thought of members' health."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from acceptance.agents import status
from acceptance.probers import prober
from acceptance.scenes import row_locked, tunnels_lost
from acceptance.servers import Website
from cloud import Cloud, sh, until
from database import DatabaseError, query

from .farm import CHANGING, HEALTHY, MONITOR, Farm

NAME = "probed"
# They have no servers, so losing their tunnels harms nobody by itself.
CHASSIS = ("north", "south")
# Enough for an agent that the previous fault has killed.
SECONDS_TO_ACT = 90


@contextmanager
def probers() -> Iterator[None]:
    for name in CHASSIS:
        sh("lab", "chassis", name)
    with prober(CHASSIS[0]), prober(CHASSIS[1]):
        yield


def _on_duty() -> str | None:
    return next((each["chassis"] for each in status().get("probers", []) if each["on_duty"]), None)


class Probed:
    def __init__(self, cloud: Cloud, farm: Farm) -> None:
        self._farm, folder = farm, Path(mkdtemp())
        self._pages = {name: Website(host.serve(), folder) for name, host in farm.servers.items()}
        members = [farm.member(name, 80) | {"monitor_port": 8080} for name in farm.servers]
        pool = {"name": NAME, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
        monitor = {"type": "HTTP", "url_path": "/healthz", **MONITOR}
        listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": pool | {"healthmonitor": monitor}}
        body = {"name": NAME, "vip_subnet_id": farm.front["id"], "listeners": [listener]}
        self._lb = cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        cloud.settle(self._lb["id"])
        until(lambda: self._answering() == set(farm.servers), 120, "the probed servers to answer")
        self.misjudged: list[str] = []
        self.stop = threading.Event()

    def _answering(self, count: int = 40) -> set[str]:
        return set(self._farm.near.ask(self._lb["vip_address"], count=count))

    def _note(self, finding: str) -> None:
        self.misjudged.append(f"at {time.strftime('%T')}, {finding}")

    def _expect(self, condition: Callable[[], bool], what: str) -> None:
        try:
            until(condition, SECONDS_TO_ACT, what)
        except TimeoutError as error:
            self._note(str(error))

    def watch(self) -> None:
        """The healthy servers must never be ERROR, in any pool of the farm, and somebody must always answer."""
        failed = f"""select name, id, pool_id from member where operating_status = 'ERROR'
            and subnet_id = '{self._farm.back["id"]}' and name in {HEALTHY}"""
        before: list[list[str]] = []
        while not self.stop.wait(1):
            if self._answering(4) == {"-"}:
                self._note("four connections in a row got no answer")
            with suppress(DatabaseError):  # A node of the database is away.
                now = query(failed)
                for name, member, pool in (row for row in now if row not in before):
                    self._note(f"{name} is ERROR: member {member} of pool {pool}")
                before = now

    def lose_tunnels(self, seconds: float) -> None:
        """Those of the prober on duty, until so many seconds after the other has taken over."""
        chassis = until(_on_duty, 120, "a prober to be on duty")
        assert chassis
        with tunnels_lost(chassis):
            self._expect(lambda: _on_duty() not in (None, chassis), f"the prober on {chassis} to make way")
            time.sleep(seconds)

    def stall_reports(self) -> None:
        """Two members fail in turn while no report can be written. Both must lose their traffic all the same."""
        self._expect(lambda: self._answering() >= set(CHANGING), "recovered members to get traffic")
        with row_locked("load_balancer", self._lb["id"]):
            for name in CHANGING:
                self._pages[name].answer(503)
                self._expect(lambda: name not in self._answering(), f"{name} to leave while reports wait")
        for name in CHANGING:
            self._pages[name].answer(200)
