#!/usr/bin/env python3
"""What a new connection costs the kernel datapath, under each algorithm of the lab's provider and with no balancing.

Usage, in a lab with LAB_DATAPATH=kernel: lab/lab run python lab/load/datapath.py [CONNECTIONS]
"""

import re
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from shutil import which
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "acceptance"))

from agents import AGENT, agent_configured_with
from balancer import Balancer
from cloud import KERNEL_DATAPATH, Cloud, Host, Json, sh
from servers import start

MEMBERS = {"SOURCE_IP_PORT": [3], "SOURCE_IP": [3], "ROUND_ROBIN": [3, 25]}
FIRST_PORT = 8000

# Answers each connection with the number of the port that it came to.
SERVER = """
import select, socket, sys
listeners = [socket.create_server(("", port)) for port in range(int(sys.argv[1]), int(sys.argv[2]))]
while True:
    for listener in select.select(listeners, [], [])[0]:
        with listener.accept()[0] as peer:
            peer.send(b"%d" % listener.getsockname()[1])
"""
# Prints the seconds that the connections took, and then each answer.
CLIENT = """
import socket, sys, time
host, port, count = sys.argv[1:]
began, answers = time.monotonic(), []
for _ in range(int(count)):
    with socket.create_connection((host, int(port)), 20) as peer:
        answers.append(peer.recv(9).decode())
print(time.monotonic() - began, *answers)
"""


class Counters(NamedTuple):
    upcalls: int
    flows: int


def counters() -> Counters:
    shown = sh("ovs-dpctl", "show")
    missed, flows = (re.findall(rf"{name}: ?(\d+)", shown)[0] for name in ("missed", "flows"))
    return Counters(int(missed), int(flows))


def measure(label: str, client: Host, address: str, port: int, connections: int) -> None:
    sh("ovn-nbctl", "--wait=hv", "--timeout=120", "sync")
    sh("ovs-appctl", "revalidator/purge")
    before = counters()
    seconds, *answers = client.run(sys.executable, "-Sc", CLIENT, address, str(port), str(connections)).split()
    after, shares = counters(), Counter(answers).values()
    upcalls, rate = (after.upcalls - before.upcalls) / connections, connections / float(seconds)
    spread = f"{len(shares)}, from {min(shares)} to {max(shares)} each"
    print(f"{label:32}{upcalls:8.3f}{after.flows:8}{rate:8.0f}  {spread}", flush=True)


def balanced(cloud: Cloud, subnet: Json, server: Host, algorithm: str, count: int) -> Balancer:
    members = [{"address": server.ip, "protocol_port": FIRST_PORT + number} for number in range(count)]
    pool = {"name": "pool", "protocol": "TCP", "lb_algorithm": algorithm, "members": members}
    return Balancer(cloud, subnet, listeners=[{"protocol": "TCP", "protocol_port": 80, "default_pool": pool}])


def main() -> None:
    if not KERNEL_DATAPATH:
        sys.exit(__doc__)
    connections, is_ours = int(sys.argv[1]) if len(sys.argv) > 1 else 8000, which(AGENT) is not None
    cloud = Cloud()
    (subnet,) = cloud.network("10.1.0.0/24")
    cloud.router(subnet)
    client, server = cloud.host("client", subnet), cloud.host("server", subnet)
    # Flows that the slow guest lets expire in the middle of a run would be counted again.
    sh("ovs-vsctl", "set", "Open_vSwitch", ".", "other_config:max-idle=60000")
    with start(server, SERVER, FIRST_PORT, FIRST_PORT + 25) as serving:
        time.sleep(5)
        print(f"{f'{connections} connections':32}{'upcalls':>8}{'flows':>8}{'per s':>8}  members that answered")
        try:
            measure("direct", client, server.ip, FIRST_PORT, connections)
            with agent_configured_with("[ovn]\nallow_round_robin = true") if is_ours else nullcontext():
                for algorithm, counts in MEMBERS.items():
                    for count in counts if is_ours or algorithm != "ROUND_ROBIN" else ():
                        lb = balanced(cloud, subnet, server, algorithm, count)
                        measure(f"{algorithm}, {count} members", client, lb.vip, 80, connections)
        finally:
            serving.kill()


if __name__ == "__main__":
    main()
