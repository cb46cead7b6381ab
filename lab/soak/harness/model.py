"""One load balancer as a flat map from each object's unique name to the attributes that requests change."""

from dataclasses import dataclass, field

from cloud import Cloud, Json

Model = dict[str, Json]
"""Empty where the load balancer does not exist. Each object also has `kind` and, if it has one, the name of `pool`."""

FIELDS = {
    "loadbalancer": ("admin_state_up",),
    "listener": ("admin_state_up", "protocol", "protocol_port"),
    "pool": ("admin_state_up", "protocol", "lb_algorithm"),
    "member": ("admin_state_up", "address", "protocol_port", "weight"),
    "healthmonitor": ("delay",),
}


@dataclass
class Snapshot:
    """What Octavia holds."""

    model: Model = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    vip: str = ""
    unsettled: list[str] = field(default_factory=list)

    def add(self, kind: str, found: Json, **links: str | None) -> None:
        self.model[found["name"]] = {"kind": kind, **{key: found[key] for key in FIELDS[kind]}, **links}
        self.ids[found["name"]] = found["id"]
        if found["provisioning_status"] != "ACTIVE":
            self.unsettled.append(f"{kind} {found['id']} is {found['provisioning_status']}")


def read(cloud: Cloud, name: str) -> Snapshot:
    snapshot = Snapshot()
    for lb in cloud.octavia("GET", f"loadbalancers?name={name}"):
        snapshot.add("loadbalancer", lb)
        snapshot.vip = lb["vip_address"]
        pools = cloud.octavia("GET", f"pools?loadbalancer_id={lb['id']}") if lb["pools"] else []
        for pool in pools:
            snapshot.add("pool", pool)
            for member in cloud.octavia("GET", f"pools/{pool['id']}/members") if pool["members"] else ():
                snapshot.add("member", member, pool=pool["name"])
            if monitor_id := pool.get("healthmonitor_id"):
                snapshot.add("healthmonitor", cloud.octavia("GET", f"healthmonitors/{monitor_id}"), pool=pool["name"])
        names = {pool["id"]: pool["name"] for pool in pools}
        for listener in cloud.octavia("GET", f"listeners?loadbalancer_id={lb['id']}") if lb["listeners"] else ():
            snapshot.add("listener", listener, pool=names.get(listener.get("default_pool_id")))
    return snapshot


def select(model: Model, kind: str, **wanted: object) -> Model:
    return {name: o for name, o in model.items() if o["kind"] == kind and wanted.items() <= o.items()}


def expected_vips(snapshot: Snapshot) -> dict[tuple[str, str], set[str]]:
    """The backends of each protocol and "vip:port" that has any."""
    model, vips = snapshot.model, {}
    if not select(model, "loadbalancer", admin_state_up=True):
        return vips
    for listener in select(model, "listener", admin_state_up=True).values():
        # No member has a port, so all fail under a monitor. Those of UDP leave `vips` then, which moves their flows.
        if listener["protocol"] == "UDP" and select(model, "healthmonitor", pool=listener["pool"]):
            continue
        if listener["pool"] in select(model, "pool", admin_state_up=True):
            members = select(model, "member", pool=listener["pool"], admin_state_up=True).values()
            if backends := {f"{m['address']}:{m['protocol_port']}" for m in members if m["weight"]}:
                vips[listener["protocol"].lower(), f"{snapshot.vip}:{listener['protocol_port']}"] = backends
    return vips
