"""Makes up a valid request for a load balancer, together with the model that accepting it leads to."""

import copy
import itertools
from dataclasses import dataclass
from random import Random

from cloud import Json

from .model import Model, select

PROTOCOLS = ("TCP", "UDP", "SCTP")
ALGORITHMS = ("SOURCE_IP_PORT", "SOURCE_IP")
MOST = 3
"""Listeners, or pools, of one load balancer."""

WEIGHTS = {
    "update": 3,
    "failover": 2,
    "delete": 3,
    "listener_create": 8,
    "listener_update": 4,
    "listener_switch_pool": 4,
    "listener_delete": 3,
    "pool_create": 8,
    "pool_update": 4,
    "pool_delete": 3,
    "member_create": 14,
    "member_update": 10,
    "member_delete": 6,
    "member_batch": 8,
    "monitor_create": 10,
    "monitor_update": 6,
    "monitor_delete": 5,
}

Call = tuple[str, str, Json] | None
"""Method, path and body."""

_numbers = itertools.count()


@dataclass
class Change:
    kind: str
    method: str
    path: str
    body: Json
    after: Model


class Draft:
    """Each request is a method that edits `model` and returns the HTTP call, or None where it does not apply."""

    def __init__(self, dice: Random, subnets: list[Json], name: str, model: Model, ids: dict[str, str]) -> None:
        self.dice, self.subnets, self.name, self.ids = dice, subnets, name, ids
        self.model = copy.deepcopy(model)

    def change(self) -> Change:
        while True:
            kind = self.dice.choices(list(WEIGHTS), list(WEIGHTS.values()))[0] if self.model else "create"
            if call := getattr(self, kind)():
                return Change(kind, *call, self.model)

    def _pick(self, kind: str, **wanted: object) -> str | None:
        names = sorted(select(self.model, kind, **wanted))
        return self.dice.choice(names) if names else None

    def _enabled(self) -> bool:
        return self.dice.random() < 0.8

    def _add(self, kind: str, links: Json, **fields: object) -> Json:
        name = f"{kind}-{next(_numbers):06}"
        self.model[name] = {"kind": kind, **links, **fields}
        return {"name": name, **fields}

    def _new_listener(self, protocol: str, pool: str | None) -> Json:
        taken = {listener["protocol_port"] for listener in select(self.model, "listener", protocol=protocol).values()}
        port = self.dice.choice(sorted(set(range(80, 86)) - taken))
        return self._add("listener", {"pool": pool}, protocol=protocol, protocol_port=port, admin_state_up=True)

    def _new_pool(self, protocol: str) -> Json:
        return self._add("pool", {}, protocol=protocol, lb_algorithm=self.dice.choice(ALGORITHMS), admin_state_up=True)

    def _new_member(self, pool: str, taken: set[str]) -> Json:
        subnet = self.dice.choice(self.subnets)
        taken |= {member["address"] for member in select(self.model, "member", pool=pool).values()}
        # Few addresses, so that pools share them; all outside Neutron's allocation pool.
        addresses = {subnet["cidr"].replace(".0/24", f".{host}") for host in range(200, 250)}
        address = self.dice.choice(sorted(addresses - taken)[:8])
        body = self._add("member", {"pool": pool}, address=address, protocol_port=80, **self._member_settings())
        return {**body, "subnet_id": subnet["id"]}

    def _member_settings(self) -> Json:
        return {"weight": self.dice.choice((0, 1, 1, 1, 2, 5)), "admin_state_up": self._enabled()}

    def _new_monitor(self, pool: str) -> Json:
        kind = "TCP" if self.model[pool]["protocol"] == "TCP" else "UDP-CONNECT"
        return {**self._add("healthmonitor", {"pool": pool}, delay=30), "type": kind, "timeout": 3, "max_retries": 1}

    def _path(self, name: str) -> str:
        found = self.model[name]
        prefix = f"pools/{self.ids[found['pool']]}/" if found["kind"] == "member" else ""
        return f"{prefix}{found['kind']}s/{self.ids[name]}"

    def _update(self, name: str | None, **fields: object) -> Call:
        if not name:
            return None
        self.model[name].update(fields)
        return "PUT", self._path(name), {self.model[name]["kind"]: fields}

    def _delete(self, name: str | None) -> Call:
        if not name:
            return None
        path = self._path(name)
        del self.model[name]
        for listener in select(self.model, "listener", pool=name).values():
            listener["pool"] = None
        self.model = {key: found for key, found in self.model.items() if found.get("pool") != name}
        return "DELETE", path, {}

    def create(self) -> Call:
        self.model[self.name] = {"kind": "loadbalancer", "admin_state_up": True}
        listeners = []
        for _ in range(self.dice.randrange(MOST)):
            pool = self._new_pool(self.dice.choice(PROTOCOLS))
            pool["members"] = [self._new_member(pool["name"], set()) for _ in range(self.dice.randrange(4))]
            if pool["protocol"] != "SCTP" and self.dice.random() < 0.3:
                pool["healthmonitor"] = self._new_monitor(pool["name"])
            listeners.append({**self._new_listener(pool["protocol"], pool["name"]), "default_pool": pool})
        body = {"name": self.name, "vip_subnet_id": self.dice.choice(self.subnets)["id"], "listeners": listeners}
        return "POST", "loadbalancers", {"loadbalancer": body}

    def update(self) -> Call:
        return self._update(self.name, admin_state_up=self._enabled())

    def failover(self) -> Call:
        return "PUT", f"{self._path(self.name)}/failover", {}

    def delete(self) -> Call:
        path, self.model = self._path(self.name), {}
        return "DELETE", f"{path}?cascade=true", {}

    def listener_create(self) -> Call:
        if len(select(self.model, "listener")) >= MOST:
            return None
        protocol = self.dice.choice(PROTOCOLS)
        pool = self._pick("pool", protocol=protocol)
        body = {**self._new_listener(protocol, pool), "loadbalancer_id": self.ids[self.name]}
        return "POST", "listeners", {"listener": body | ({"default_pool_id": self.ids[pool]} if pool else {})}

    def listener_update(self) -> Call:
        return self._update(self._pick("listener"), admin_state_up=self._enabled())

    def listener_switch_pool(self) -> Call:
        if not (name := self._pick("listener")):
            return None
        self.model[name]["pool"] = pool = self._pick("pool", protocol=self.model[name]["protocol"])
        return "PUT", self._path(name), {"listener": {"default_pool_id": pool and self.ids[pool]}}

    def listener_delete(self) -> Call:
        return self._delete(self._pick("listener"))

    def pool_create(self) -> Call:
        if len(select(self.model, "pool")) >= MOST:
            return None
        if listener := self._pick("listener", pool=None):
            body = {**self._new_pool(self.model[listener]["protocol"]), "listener_id": self.ids[listener]}
            self.model[listener]["pool"] = body["name"]
        else:
            body = {**self._new_pool(self.dice.choice(PROTOCOLS)), "loadbalancer_id": self.ids[self.name]}
        return "POST", "pools", {"pool": body}

    def pool_update(self) -> Call:
        return self._update(
            self._pick("pool"), admin_state_up=self._enabled(), lb_algorithm=self.dice.choice(ALGORITHMS)
        )

    def pool_delete(self) -> Call:
        return self._delete(self._pick("pool"))

    def member_create(self) -> Call:
        if not (pool := self._pick("pool")) or len(select(self.model, "member", pool=pool)) >= 10:
            return None
        return "POST", f"{self._path(pool)}/members", {"member": self._new_member(pool, set())}

    def member_update(self) -> Call:
        return self._update(self._pick("member"), **self._member_settings())

    def member_delete(self) -> Call:
        return self._delete(self._pick("member"))

    def member_batch(self) -> Call:
        if not (pool := self._pick("pool")):
            return None
        old, members = select(self.model, "member", pool=pool), []
        for name, member in sorted(old.items()):
            if self.dice.random() < 0.5:
                del self.model[name]
            else:
                member.update(self._member_settings())
                members.append({"name": name, **{k: v for k, v in member.items() if k not in ("kind", "pool")}})
        taken = {member["address"] for member in old.values()}
        members += [self._new_member(pool, taken) for _ in range(self.dice.randint(1, 3))]
        return "PUT", f"{self._path(pool)}/members", {"members": members}

    def monitor_create(self) -> Call:
        pool = self._pick("pool", protocol=self.dice.choice(("TCP", "UDP")))
        if not pool or select(self.model, "healthmonitor", pool=pool):
            return None
        return "POST", "healthmonitors", {"healthmonitor": {**self._new_monitor(pool), "pool_id": self.ids[pool]}}

    def monitor_update(self) -> Call:
        return self._update(self._pick("healthmonitor"), delay=self.dice.randint(20, 60))

    def monitor_delete(self) -> Call:
        return self._delete(self._pick("healthmonitor"))
