"""A tenant's automation: sends random requests, and remembers what was accepted."""

import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from cloud import ApiError, Cloud, Json
from requests import RequestException

from . import model
from .changes import Change, Draft
from .model import Model
from .pace import Pace

# Their replies do not carry the ids of everything that they make.
NEED_READING = ("create", "member_batch")


@dataclass
class Slot:
    """A name under which one load balancer after another lives."""

    name: str
    possible: list[Model] = field(default_factory=lambda: [{}])
    """Two after a request whose outcome is unknown."""
    ids: dict[str, str] = field(default_factory=dict)
    stale: bool = False
    replaced: int = 0
    """Members that a batch has replaced with others, if the last of `possible` came true."""


class Client:
    def __init__(self, name: str, seed: int, balancers: int, subnets: list[Json]) -> None:
        self.cloud, self.dice, self.subnets = Cloud(), Random(f"{seed} {name}"), subnets
        self.slots = [Slot(f"{name}-{number}") for number in range(balancers)]
        self.outcomes: Counter[str] = Counter()
        self.lost: list[str] = []
        self.wrongly_refused: list[str] = []
        self.uncounted: list[int] = []
        """The members that each batch has replaced: see `quotas.correct`."""

    def run(self, pace: Pace, patience: float) -> None:
        deadline = time.monotonic() + patience
        while not pace.over:
            slot = self.dice.choice(self.slots)
            if not self._is_ready(slot):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no load balancer could take a request for {patience:.0f} s")
                time.sleep(0.3)
            elif pace.take_request():
                self._send(slot, Draft(self.dice, self.subnets, slot.name, slot.possible[0], slot.ids).change())
                deadline = time.monotonic() + patience

    def compare(self, slot: Slot, snapshot: model.Snapshot) -> None:
        """Holds what Octavia has against what it accepted, and carries on from the former."""
        if snapshot.model not in slot.possible:
            wanted = slot.possible[-1]
            names = sorted(name for name in {*wanted, *snapshot.model} if wanted.get(name) != snapshot.model.get(name))
            details = (f"{name} is {snapshot.model.get(name)}, not {wanted.get(name)}" for name in names)
            self.lost.append(f"{slot.name} in Octavia: {'; '.join(details)}")
        if slot.replaced and snapshot.model == slot.possible[-1]:
            self.uncounted.append(slot.replaced)
        slot.possible, slot.ids, slot.stale, slot.replaced = [snapshot.model], snapshot.ids, False, 0

    def _is_ready(self, slot: Slot) -> bool:
        try:
            found = self.cloud.octavia("GET", f"loadbalancers?name={slot.name}&fields=provisioning_status")
            if any(lb["provisioning_status"] != "ACTIVE" for lb in found):
                return False
            if slot.stale:
                snapshot = model.read(self.cloud, slot.name)
                if snapshot.unsettled:
                    return False
                self.compare(slot, snapshot)
        except (ApiError, RequestException):
            return False
        return True

    def _send(self, slot: Slot, change: Change) -> None:
        before, after = slot.possible[0].keys(), change.after.keys()
        replaced = min(len(before - after), len(after - before))
        try:
            reply = self.cloud.octavia(change.method, change.path, **change.body)
        except (ApiError, RequestException) as error:
            status = error.status if isinstance(error, ApiError) else None
            if status is None or (status >= 500 and status != 501):
                slot.possible.append(change.after)
                slot.replaced = replaced
            elif status == 501:
                self.wrongly_refused.append(f"{change.kind}: {error}")
            slot.stale = True
            self.outcomes[str(status or "unanswered")] += 1
            print(f"  {slot.name} {change.kind}: {' '.join(str(error).split())[-200:]}", flush=True)
            time.sleep(1)  # An outage would otherwise use up the requests.
        else:
            slot.possible, slot.stale = [change.after], change.kind in NEED_READING
            self.uncounted += [replaced] if replaced else []
            if change.method == "POST":
                slot.ids[reply["name"]] = reply["id"]
            self.outcomes["accepted"] += 1
