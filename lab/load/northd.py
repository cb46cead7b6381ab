#!/usr/bin/env python3
"""What a member's life costs `ovn-northd` and `ovn-controller`, among 1,000 monitored load balancers.

Usage, as root and outside any lab: lab/load/northd.py WHEEL
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROUNDS = 3
MONITOR = {"delay": 2, "timeout": 1, "max_retries": 1, "max_retries_down": 1}
STEPS = ("added", "fails", "recovers")
ORDERS = {"reference": ["ovn"], "wheel": ["ovn", "prober"]}


class Cost(NamedTuple):
    """Seconds."""

    northd: float
    controller: float
    until_packets_follow: float


def processor_seconds(service: str) -> float:
    threads = Path("/proc", Path("/run/pids", service).read_text().strip(), "task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def wait_until_ovn_rests() -> None:
    before = -1.0
    while (now := processor_seconds("northd") + processor_seconds("controller")) - before > 0.1:
        before = now
        time.sleep(2)


def cost_of(action: Callable[[], object], has_followed: Callable[[], bool]) -> Cost:
    wait_until_ovn_rests()
    northd, controller, began = processor_seconds("northd"), processor_seconds("controller"), time.monotonic()
    action()
    while not has_followed():
        if time.monotonic() > began + 120:
            raise TimeoutError("the packets have not followed")
    seconds = time.monotonic() - began
    wait_until_ovn_rests()
    return Cost(processor_seconds("northd") - northd, processor_seconds("controller") - controller, seconds)


def fill_ovn() -> None:
    """The other load balancers have OVN's checks, and no keys by which a provider would know them."""
    from cloud import Cloud, sh
    from harness import ovn_rows, seed, tenants
    from harness.ovsdb import northbound, southbound
    from harness.sizes import Totals

    sh("lab", "kill", "driver-agent", "octavia", "neutron", "northd")
    sites, nb = tenants.background(Totals(balancers=1000, routers=100, ports=5000), []), northbound()
    nb.transact(operation for site in sites for operation in ovn_rows.topology(site))
    tenants.populate(nb, southbound(), sites, "02:00:00:00:00:01")
    nameless = {"name": "other", "external_ids": ["map", []]}
    nb.transact([{"op": "update", "table": "Load_Balancer", "where": [], "row": nameless}])
    # The leader would delete their probe ports as unused, each at the cost of a recompute.
    hidden = {"external_ids": ["map", [["neutron:revision_number", "0"]]]}
    nb.transact(
        [{"op": "update", "table": "Logical_Switch_Port", "where": [["type", "==", "localport"]], "row": hidden}]
    )
    sh("lab", "start", "northd")
    wait_until_ovn_rests()
    seed.start_neutron()
    Cloud().warm_up()
    sh("lab", "start", "driver-agent", "octavia")


def measure(number: int) -> dict[str, list[Cost]]:
    from balancer import eventually
    from cloud import Cloud
    from operations import Service

    cloud, costs = Cloud(), {step: list[Cost]() for step in STEPS}
    (subnet,) = cloud.network(f"172.16.{number}.0/24")
    cloud.router(subnet)
    client, first = cloud.host("client", subnet), cloud.host("first", subnet).serve()
    lb = Service(cloud, subnet, first.ip)
    lb.monitor(lb.back, **MONITOR)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 120)

    def answers() -> list[str]:
        return client.ask(lb.vip, count=40)

    # The first round makes rows that stay, and does not count.
    for turn in range(ROUNDS + 1):
        host = cloud.host(f"new{turn}", subnet).serve()
        found = [cost_of(lambda: lb.member(lb.back, host.ip, subnet), lambda: host.name in answers())]  # noqa: B023
        if turn:
            found.append(cost_of(host.halt, lambda: "-" not in answers()))
            found.append(cost_of(host.serve, lambda: host.name in answers()))  # noqa: B023
            for step, cost in zip(STEPS, found):
                costs[step].append(cost)
    return costs


def inside(*modes: str) -> None:
    sys.path.insert(0, str(HERE.parent / "acceptance"))
    from agents import agent_configured_with
    from probers import prober

    fill_ovn()
    for number, mode in enumerate(modes):
        if mode == "prober":
            with agent_configured_with("[ovn]\nprobe_with = prober"), prober("lab"):
                costs = measure(number)
        else:
            costs = measure(number)
        medians = {step: [statistics.median(column) for column in zip(*rounds)] for step, rounds in costs.items()}
        print(json.dumps([mode, medians]), flush=True)


def main(wheel: str) -> None:
    lab, environment, totals = str(HERE.parent / "lab"), {"LAB_NAME": "northd", **os.environ}, []
    print(f"{'':30}{'northd':>10}{'controller':>12}{'packets':>10}")
    for provider, modes in ORDERS.items():
        try:
            up = [lab, "up", wheel if provider == "wheel" else provider]
            subprocess.run(up, env=environment, check=True, stdout=sys.stderr)
            run = [lab, "run", "python", __file__, "--inside", *modes]
            lines = subprocess.check_output(run, env=environment, cwd=HERE, text=True).splitlines()
        finally:
            subprocess.call([lab, "down"], env=environment)
        for mode, medians in map(json.loads, lines):
            for step, (northd, controller, packets) in medians.items():
                label = f"{provider}, {mode}, {step}"
                print(f"{label:30}{1000 * northd:7.0f} ms{1000 * controller:9.0f} ms{packets:8.1f} s", flush=True)
            totals.append(sum(northd for northd, _, _ in medians.values()))
    print(f"Under the prober, ovn-northd uses 1/{totals[0] / totals[-1]:.0f} of what it uses under the reference.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        inside(*sys.argv[2:])
    elif len(sys.argv) == 2:
        main(str(Path(sys.argv[1]).resolve()))
    else:
        sys.exit(__doc__)
