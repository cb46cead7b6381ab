"""Changes members under open connections and flows, one change to a round, and judges each flow after each round."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from random import Random

from cloud import sh, until

from .farm import CHANGING, Farm
from .fates import State
from .flows import Flows
from .service import Service

MONITORS = {"tcp": (None, "TCP", "HTTP"), "udp": (None, "UDP-CONNECT")}
RETIRED = (State.DRAINING, State.DISABLED, State.BACKUP, State.DELETED)
SHARE_OF_DISABLED_POOLS = 0.08
SECONDS_TO_OPEN = 60
# A flow gets so many times ten seconds to meet its fate, each after OVN has caught up. TCP backs off after a stall.
CHANCES = 3


class Deploys:
    def __init__(self, farm: Farm, seed: int, turn: threading.Lock, patience: float) -> None:
        self._seed = seed
        kinds = [(protocol, monitor) for protocol, monitors in MONITORS.items() for monitor in monitors]
        services = [Service(farm, *kind, port, turn, patience) for port, kind in enumerate(kinds, 90)]
        self._flows = {service: self._paths(farm, service) for service in services}
        for service in services:
            self._wait_for_floating_ip(service)
            service.converge()
        self._restores = 0
        self._no_restore = threading.Event()
        self._no_restore.set()
        self._connected = threading.Event()
        self._connected.set()
        self.rounds: Counter[str] = Counter()
        self.judged = 0
        self.breaches: list[str] = []
        self.stop = threading.Event()

    @staticmethod
    def _paths(farm: Farm, service: Service) -> list[Flows]:
        ways = {
            "from the same network": (farm.near, service.vip),
            "from another network": (farm.far, service.vip),
            "through the floating IP from inside": (farm.near, service.floating_ip),
            "through the floating IP from outside": (farm.outside, service.floating_ip),
        }
        return [Flows(path, client, service.protocol, ip, service.port) for path, (client, ip) in ways.items()]

    @staticmethod
    def _wait_for_floating_ip(service: Service) -> None:
        listing = ("ovn-nbctl", "--columns=vips", "list", "Load_Balancer")
        until(lambda: f'"{service.floating_ip}:{service.port}"' in sh(*listing), 60, "the floating IP")

    @contextmanager
    def excused(self) -> Iterator[None]:
        """A restore of Northbound takes back the changes of the rounds that it overlaps, so those are not judged."""
        self._no_restore.clear()
        try:
            yield
        finally:
            self._restores += 1
            self._no_restore.set()

    @contextmanager
    def held_up(self) -> Iterator[None]:
        """An agent without Southbound cannot flush flows again, so their time runs only once it is back."""
        self._connected.clear()
        try:
            yield
        finally:
            self._connected.set()

    def run(self, protocol: str) -> None:
        dice = Random(f"{self._seed} {protocol}")
        for service in cycle(service for service in self._flows if service.protocol == protocol):
            if self.stop.is_set():
                return
            restores = self._restores
            breaches = self._open(service)
            change, judged, after_change = self._change(service, dice)
            if self._no_restore.is_set() and restores == self._restores:
                self.rounds[change] += 1
                self.judged += judged
                self.breaches += breaches + after_change
            else:
                self.rounds["excused"] += 1
                self._start_afresh(service)

    def _start_afresh(self, service: Service) -> None:
        for flows in self._flows[service]:
            flows.close_all()
        restores = None
        while restores != self._restores or not self._no_restore.is_set():
            self._no_restore.wait()
            restores = self._restores
            service.fail_over()

    def _open(self, service: Service) -> list[str]:
        """Gives each serving member a flow on each path, so that no change goes unobserved."""
        breaches, deadline = [], time.monotonic() + SECONDS_TO_OPEN
        waiting = list(self._flows[service])
        while waiting:
            time.sleep(0.5)
            for flows in list(waiting):
                missing, wrong = flows.top_up(service.states)
                if not missing and not flows.is_connecting:
                    waiting.remove(flows)
                elif time.monotonic() > deadline:
                    wrong.append(f"no new flow reached {missing}")
                    flows.close_all()
                    waiting.remove(flows)
                breaches += _lines(service, flows, wrong)
        return breaches

    def _change(self, service: Service, dice: Random) -> tuple[str, int, list[str]]:
        """Returns the kind of change, how many flows went through it, and their breaches."""
        if dice.random() < SHARE_OF_DISABLED_POOLS:
            service.enable_pool(False)
            verdict = self._judge(service, dict.fromkeys(service.states, State.POOL_DISABLED), "the pool was disabled")
            for flows in self._flows[service]:
                flows.close_all()
            service.enable_pool(True)
            service.converge()
            return State.POOL_DISABLED.value, *verdict
        name = dice.choice(CHANGING)
        before = service.states[name]
        after = dice.choice(_successors(before, is_monitored=bool(service.monitor)))
        service.put(name, after)
        return after.value, *self._judge(service, service.states, f"{name} went from {before.value} to {after.value}")

    def _judge(self, service: Service, states: dict[str, State], event: str) -> tuple[int, list[str]]:
        paths = self._flows[service]
        for flows in paths:
            flows.mark()
        for _ in range(CHANCES):
            if _comes_right(paths, states):
                break
            self._connected.wait()
            service.wait_for_datapaths()
        else:
            for flows in paths:
                flows.look()
        judged, breaches = 0, []
        for flows in paths:
            count, wrong = flows.judge(states)
            judged += count
            breaches += _lines(service, flows, [f"after {event}, {breach}" for breach in wrong])
        return judged, breaches


def _successors(state: State, is_monitored: bool) -> tuple[State, ...]:
    if state is State.SERVING:
        return (*RETIRED, State.FAILED, State.FAILED) if is_monitored else RETIRED
    return (State.SERVING, State.DISABLED, State.DELETED) if state is State.DRAINING else (State.SERVING,)


def _comes_right(paths: list[Flows], states: dict[str, State]) -> bool:
    for _ in range(10):
        time.sleep(1)
        if not [breach for flows in paths for breach in flows.breaches(states)]:
            return True
    return False


def _lines(service: Service, flows: Flows, breaches: list[str]) -> list[str]:
    return [f"at {time.strftime('%T')}, {service}, {flows.path}: {breach}" for breach in breaches]
