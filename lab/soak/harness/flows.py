"""The connections or flows that one client holds open through one address, and whether they met their fates."""

import itertools
import json
from collections import Counter
from dataclasses import dataclass, field

from cloud import Host

from .farm import Guest
from .fates import FATES, Fate, State

OPENED_AT_ONCE = 6
KEPT_FOR_EACH_SERVER = 2
# A tick is half a second.
TICKS_TO_LINGER = 2
TICKS_OF_SILENCE = 6
TICKS_TO_CONNECT = 30

# A port that was used lately would meet its old entry in the connection table, and so its old member.
_ports = itertools.cycle(range(10_000, 32_000))


@dataclass
class Flow:
    opened: int
    servers: list[str] = field(default_factory=list)
    """Who has answered, in order."""
    answered: int = 0
    error: str = ""
    accepted: int = 0
    """How many of `servers` were judged to be right."""

    @property
    def server(self) -> str:
        return self.servers[self.accepted - 1]


class Flows:
    def __init__(self, path: str, client: Host, protocol: str, address: str, port: int) -> None:
        self.path, self._protocol = path, protocol
        self._guest = Guest(client, "client.py", protocol, address, port)
        self._flows: dict[int, Flow] = {}
        self._tick = self._marked = 0

    def look(self) -> None:
        self._tick, heard = json.loads(self._guest.tell(json.dumps(list(self._flows))))
        for port, *news in heard:
            flow = self._flows[port]
            flow.servers, flow.answered, flow.error = news

    def mark(self) -> None:
        """Only answers to what is asked from now on show that a flow lives."""
        self.look()
        self._marked = self._tick

    def close_all(self) -> None:
        self._flows.clear()
        self.look()

    def top_up(self, states: dict[str, State]) -> tuple[set[str], list[str]]:
        """One step towards a flow on each serving member. Returns those without one, and what new flows did wrong."""
        self.look()
        wrong, held = [], Counter(flow.server for flow in self._flows.values() if flow.accepted)
        for port, flow in list(self._flows.items()):
            if flow.accepted or not (flow.servers or flow.error or self._tick > flow.opened + TICKS_TO_CONNECT):
                continue
            if not flow.servers:
                wrong.append(f"a new flow got no answer: {flow.error or 'silence'}")
            elif states[server := flow.servers[0]] is not State.SERVING:
                wrong.append(f"a new flow went to {server}, which is {states[server].value}")
            elif held[server] < KEPT_FOR_EACH_SERVER:
                flow.accepted = 1
                held[server] += 1
                continue
            del self._flows[port]
        missing = {name for name, state in states.items() if state is State.SERVING and not held[name]}
        if missing and not self.is_connecting:
            self._flows |= {next(_ports): Flow(self._tick) for _ in range(OPENED_AT_ONCE)}
        self.look()
        return missing, wrong

    @property
    def is_connecting(self) -> bool:
        return any(not flow.accepted for flow in self._flows.values())

    def _breach(self, flow: Flow, states: dict[str, State]) -> str:
        """What the flow did, if that is not its fate."""
        fate, last = FATES[states[flow.server]][self._protocol], flow.servers[-1]
        is_alive = not flow.error and flow.answered > self._marked + TICKS_TO_LINGER
        has_moved = len(flow.servers) > flow.accepted
        is_met = {
            Fate.GO_ON: is_alive and not has_moved,
            Fate.MOVE: is_alive and states[last] is State.SERVING,
            Fate.END: self._tick - flow.answered >= TICKS_OF_SILENCE,
            Fate.MAY_END: True,
        }[fate]
        if is_met:
            return ""
        did = f"moved to {last}" if has_moved else "stayed"
        did = did if is_alive else f"was cut ({flow.error or 'silence'})"
        return f"a flow of {flow.server}, which is {states[flow.server].value}, should {fate.value} and {did}"

    def breaches(self, states: dict[str, State]) -> list[str]:
        self.look()
        return [breach for flow in self._flows.values() if (breach := self._breach(flow, states))]

    def judge(self, states: dict[str, State]) -> tuple[int, list[str]]:
        """Returns how many flows there were, and the breaches. A flow counts once, so a wrong one is closed."""
        count, breaches = len(self._flows), []
        for port, flow in list(self._flows.items()):
            if breach := self._breach(flow, states):
                breaches.append(f"{breach}, from port {port}")
                del self._flows[port]
            flow.accepted = len(flow.servers)
        return count, breaches
