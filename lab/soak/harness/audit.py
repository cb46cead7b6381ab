"""Looks for what the faults have left behind. Each function returns one line for each finding."""

import json
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from cloud import ApiError, Cloud, Json, as_list, rows

from .bystander import NAME as BYSTANDER
from .hostile import NAME as HOSTILE
from .model import Snapshot, expected_vips, select
from .nodes import NAME as WATCHED
from .probed import NAME as PROBED
from .service import NAME as CHANGING
from .traffic import NAME as UNTOUCHED

T = TypeVar("T")
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
WITH_REAL_SERVERS = (UNTOUCHED, WATCHED, BYSTANDER, PROBED, CHANGING)


def patiently(look: Callable[[], list[T]], seconds: float) -> list[T]:
    """What is still found after waiting for it to go."""
    deadline = time.monotonic() + seconds
    while (found := look()) and time.monotonic() < deadline:
        time.sleep(3)
    return found


def pending(cloud: Cloud) -> list[Json]:
    """Cheap enough to poll, as it leaves out members."""
    kinds = ("loadbalancers", "listeners", "pools", "healthmonitors")
    found = (o for kind in kinds for o in cloud.octavia("GET", f"{kind}?fields=id&fields=provisioning_status"))
    return [o for o in found if o["provisioning_status"].startswith("PENDING")]


def _only_parks(check: Json) -> bool:
    """Such a check keeps new flows from the draining UDP members, which stay in `vips` without a mapping."""
    return check["external_ids"].get("octavia:role") == "draining"


def wrong_rows(snapshots: dict[str, Snapshot]) -> list[str]:
    balancers = rows("Load_Balancer")
    checks = {row["_uuid"]: row for row in rows("Load_Balancer_Health_Check")}
    findings = []
    for name, snapshot in snapshots.items():
        if not snapshot.model:
            continue
        own = [row for row in balancers if row["name"] == snapshot.ids[name]]
        vips: dict[tuple[str, str], set[str]] = {}
        checked: set[str | None] = set()
        drained = select(snapshot.model, "member", admin_state_up=True, weight=0).values()
        draining = {f"{member['address']}:{member['protocol_port']}" for member in drained}
        for row in own:
            own_checks = [checks[uuid] for uuid in as_list(row["health_check"]) if uuid in checks]
            screened = {check["vip"] for check in own_checks if _only_parks(check)}
            checked |= {it["external_ids"].get("octavia:healthmonitor") for it in own_checks if not _only_parks(it)}
            for vip, listed in row["vips"].items():
                backends = set(filter(None, listed.split(",")))
                unmapped = {it for it in backends if it.rpartition(":")[0] not in row["ip_port_mappings"]}
                if vip in screened:
                    backends -= unmapped
                elif row["protocol"] == "udp" and any(check["vip"] == vip for check in own_checks):
                    backends -= unmapped & draining  # A monitor's own check keeps new flows from them too.
                if backends:
                    vips[row["protocol"], vip] = backends
        monitors = {snapshot.ids[monitor] for monitor in select(snapshot.model, "healthmonitor")}
        where = f"{name} ({snapshot.ids[name]}) in Northbound"
        if not own:
            findings.append(f"{where}: no row")
        elif vips != expected_vips(snapshot):
            findings.append(f"{where}: vips are {vips}, not {expected_vips(snapshot)}")
        elif checked != monitors:
            findings.append(f"{where}: health checks are those of {checked}, not {monitors}")
    return findings


def _purpose(row: Json) -> str:
    keys = row["external_ids"]
    return f"{row['protocol']} {keys.get('octavia:role', row['selection_fields'])} {keys.get('octavia:addresses', '')}"


def _live(cloud: Cloud) -> set[str]:
    return {lb["id"] for lb in cloud.octavia("GET", "loadbalancers?fields=id")}


def leaks(cloud: Cloud) -> list[str]:
    return leaked_rows(cloud) + _leaked_ports(cloud)


def leaked_rows(cloud: Cloud) -> list[str]:
    live, findings = _live(cloud), []
    counts = Counter((row["name"], _purpose(row)) for row in rows("Load_Balancer"))
    for (name, purpose), count in counts.items():
        findings += [f"row {name}, {purpose}"] * (count - any(owner in live for owner in UUID.findall(name)))
    orders = {f"octavia_prober_orders_{owner.replace('-', '')}" for owner in live}
    sets = (row["name"] for row in rows("Address_Set"))
    findings += [f"row {name}" for name in sets if name.startswith("octavia_prober_orders_") and name not in orders]
    for table in ("ACL", "Port_Group", "Logical_Router_Policy", "QoS"):
        owners = (row["external_ids"].get("octavia:loadbalancer") for row in rows(table))
        findings += [f"{table} of {owner}" for owner in owners if owner and owner not in live]
    return findings


def _leaked_ports(cloud: Cloud) -> list[str]:
    live, findings, seen = _live(cloud), [], set()
    for port in sorted(cloud.neutron("GET", "ports"), key=lambda port: port["id"]):
        if port["description"] == HOSTILE:  # It only has our labels.
            continue
        name = port["name"]
        in_use = name[-36:] in live if name.startswith("ovn-lb-vip-") else bool(live)
        if name.startswith("ovn-lb-") and (name in seen or not in_use):
            findings.append(f"port {port['id']}, {name}")
        seen.add(name)
    return findings


def sync_findings() -> list[str]:
    command = ["octavia-ovn-db-sync-util", "--dry-run"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)
    return [f"exit status {run.returncode}\n{run.stdout[-4000:]}"] if run.returncode else []


def false_alarms() -> list[str]:
    """Nothing is wrong with the soak's networks. Only its requests can bring about the problems that are let pass."""
    command = ["octavia-ovn-agent", "list", "--problems", "--format", "json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout)
    found = [(lb, problem) for lb in report["load_balancers"] if lb["name"] != HOSTILE for problem in lb["problems"]]
    # A round may have the pool disabled just now.
    found = [(lb, it) for lb, it in found if not (lb["name"] == CHANGING and it["message"].endswith(" is disabled"))]
    return report["unchecked"] + [
        f"{lb['name']}: {problem['code']}: {problem['message']}"
        for lb, problem in found
        if lb["name"] in WITH_REAL_SERVERS or problem["code"] not in ("no-member", "unprobed", "ineffective-field")
    ]


def delete_all(cloud: Cloud, patience: float) -> list[str]:
    """Finds the load balancers that stay."""

    def delete_idle_ones() -> list[Json]:
        # One that still waits for the recovery of a lost request cannot be deleted yet.
        listed: list[Json] = cloud.octavia("GET", "loadbalancers")
        for lb in listed:
            if not lb["provisioning_status"].startswith("PENDING"):
                with suppress(ApiError):
                    cloud.octavia("DELETE", f"loadbalancers/{lb['id']}?cascade=true")
        return listed

    left = patiently(delete_idle_ones, patience)
    return [f"loadbalancer {lb['id']} is {lb['provisioning_status']}" for lb in left]
