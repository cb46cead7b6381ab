"""Measures a meter and the leader at a tenth of their size and at all of it: python lab/load/metering.py FOLDER.

FOLDER holds `octavia-ovn-meter` and `octavia-ovn-agent`. The kernel's table and the databases are real. This process
makes the connections' entries, and stands in for the other meters, for the resident reporter and for Octavia's list of
load balancers. It needs root, and the OVN of `lab install`.
"""

import hmac
import json
import os
import random
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from pathlib import Path

import psutil
from alone import OVN, processor_seconds, running, serve, settle
from harness import ovn_rows, tenants
from harness.model import Balancer
from harness.ovsdb import Json
from harness.sizes import Totals
from harness.stand_in_api import stand_in_api

KEY, PORT, INTERVAL, ROUNDS = "k" * 32, 5565, 10, 3
ZONES, DESTINATIONS_OF_A_METER = 100, 100
NEW, DELETE, REQUEST, CREATE, NESTED, NETFILTER, BALANCED = 0x100, 0x102, 1, 0x400, 0x8000, 12, 2


def seal(body: bytes, purpose: bytes) -> bytes:
    def sign(text: bytes) -> bytes:
        return hmac.digest(KEY.encode(), b"octavia-ovn-meter 1 " + purpose + text, "sha256")

    length = len(body).to_bytes(4, "big")
    return length + sign(b"length" + length) + body + sign(b"body  " + body)


def unseal(peer: socket.socket) -> tuple[Json, bytes]:
    with peer.makefile("rb") as stream:
        length = int.from_bytes(stream.read(36)[:4], "big")
        return json.loads(stream.read(length)), stream.read(32)


def keep_answering(listener: socket.socket, answer: Callable[[socket.socket], None]) -> None:
    def loop() -> None:
        while True:
            with listener.accept()[0] as peer:
                answer(peer)

    threading.Thread(target=loop, daemon=True).start()


def usage(process: psutil.Process, work: Callable[[], None]) -> str:
    used, began = processor_seconds(process), time.monotonic()
    work()
    cores = (processor_seconds(process) - used) / (time.monotonic() - began)
    peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return f"{cores:.3f} cores, {peak:.0f} MiB at most"


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def entry(kind: int, number: int, mark: int) -> bytes:
    """The netlink message that makes or deletes one UDP entry."""

    def way(kind: int, source: bytes, destination: bytes) -> bytes:
        addresses = attribute(1, source) + attribute(2, destination)
        ports = attribute(1, b"\x11") + attribute(2, b"\0\x50") + attribute(3, b"\0\x50")
        return attribute(NESTED | kind, attribute(NESTED | 1, addresses) + attribute(NESTED | 2, ports))

    client, vip = (0x0B000000 + number).to_bytes(4, "big"), bytes([10, 0, 0, number % 7])
    body = bytes([socket.AF_INET, 0, 0, 0]) + way(1, client, vip) + attribute(18, bytes([0, 1 + number % ZONES]))
    if kind == NEW:
        body += way(2, vip, client) + attribute(7, (600).to_bytes(4, "big")) + attribute(8, mark.to_bytes(4, "big"))
    return struct.pack("IHHII", 16 + len(body), kind, REQUEST | CREATE * (kind == NEW), 0, 0) + body


def measure_meter(binary: Path, entries: int, folder: Path, stack: ExitStack) -> str:
    ending, counted = entries // 50, []
    switch, file = folder / "db.sock", folder / "conf.db"
    schema = OVN / "root/usr/share/openvswitch/vswitch.ovsschema"
    subprocess.run([OVN / "bin/ovsdb-tool", "create", file, schema], check=True)
    stack.enter_context(
        running(OVN / "bin/ovsdb-server", file, f"--remote=punix:{switch}", f"--unixctl={file}.ctl", "-voff")
    )
    setup = "--no-wait --retry init -- set Open_vSwitch . external_ids:system-id=bench -- add-br br-int"
    setup += " -- set Bridge br-int"
    zones = (f"external_ids:ct-zone-port{number}={number}" for number in range(1, ZONES + 1))
    subprocess.run([OVN / "bin/ovs-vsctl", f"--db=unix:{switch}", *setup.split(), *zones], check=True)

    def take_report(meter: socket.socket) -> None:
        message, signature = unseal(meter)
        report = message["report"] or {"number": 0, "traffic": []}
        counted.append(sum(traffic["connections"] for _, traffic in report["traffic"]))
        meter.sendall(seal(json.dumps({"counted_up_to": report["number"]}).encode(), b"receipt " + signature))

    keep_answering(agent := socket.create_server(("127.0.0.1", 0)), take_report)
    options = {"AGENTS": f"127.0.0.1:{agent.getsockname()[1]}", "KEYS": KEY, "STATE_DIR": str(folder)}
    settings = {f"OS_OVN__METER_{name}": value for name, value in options.items()}
    meter = stack.enter_context(running(binary, "--no-default-config", OVS_RUNDIR=str(folder), **settings))
    while not counted:
        time.sleep(0.1)

    kernel = stack.enter_context(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETFILTER))

    def send(messages: list[bytes]) -> None:
        for first in range(0, len(messages), 500):
            kernel.send(b"".join(messages[first : first + 500]))

    send([entry(NEW, number, BALANCED * (number % 5 == 0)) for number in range(entries)])
    brief = [entry(kind, entries + number, BALANCED) for number in range(ending // 10) for kind in (NEW, DELETE)]

    def churn() -> None:
        began = time.monotonic()
        for tick in range(10 * ROUNDS * INTERVAL):
            send(brief)
            time.sleep(max(began + (tick + 1) / 10 - time.monotonic(), 0))

    table, shown = int(Path("/proc/sys/net/netfilter/nf_conntrack_count").read_text()), usage(meter, churn)
    time.sleep(INTERVAL + 2)
    send([entry(DELETE, number, 0) for number in range(entries)])
    made = entries // 5 + ending * ROUNDS * INTERVAL
    return f"meter, {table} entries, {ending} ending each second: {shown}; counted {sum(counted)} of {made}"


def list_projects(balancers: list[Balancer], path: str) -> tuple[HTTPStatus, Json]:
    """Octavia's list, which tells the leader whose each load balancer is. All else there is forbidden."""

    def entry_of(lb: Balancer) -> Json:
        front = lb.site.front
        vip = {"address": lb.vip, "port_id": lb.vip_port_id, "network_id": front.id, "subnet_id": front.subnet_id}
        own = {"id": lb.id, "project_id": lb.site.project_id, "provider": "ovn", "listeners": [], "pools": []}
        statuses = {"provisioning_status": "ACTIVE", "operating_status": "ONLINE"}
        return own | statuses | {f"vip_{key}": value for key, value in vip.items()}

    status = HTTPStatus.OK if "provider=" in path else HTTPStatus.FORBIDDEN
    listed = balancers if re.search(r"provider=ovn(&|$)", path) else []
    return status, {"loadbalancers": list(map(entry_of, listed))}


def measure_leader(binary: Path, meters: int, folder: Path, stack: ExitStack) -> str:
    (nb, _), (sb, _) = serve(stack, folder, "nb", "OVN_Northbound"), serve(stack, folder, "sb", "OVN_Southbound")
    sites, added = tenants.background(Totals(10 * meters, meters, 50 * meters), []), []
    for site in sites:
        nb.transact(ovn_rows.topology(site))
    tenants.populate(nb, sb, sites, "02:00:00:00:00:01")

    def take_statistics(agent: socket.socket) -> None:
        agent.sendall(b'15\n{"ready": true}')
        with agent.makefile("rb") as stream:
            if length := stream.readline():
                additions = json.loads(stream.read(int(length))).get("statistics", [])
                added.append(sum(each["connections"] for each in additions))
                agent.sendall(b'32\n{"status_code": 200, "added": 1}')

    keep_answering(socket.create_server(str(folder / "ovn-reporter.sock"), family=socket.AF_UNIX), take_statistics)
    settings = {f"OS_OVN__OVN_{name.upper()}_CONNECTION": f"unix:{folder}/{name}.sock" for name in ("nb", "sb")}
    settings |= {"OS_DRIVER_AGENT__STATUS_SOCKET_PATH": str(folder / "status.sock"), "OS_OVN__METER_KEYS": KEY}
    balancers, lists = [lb for site in sites for lb in site.balancers], []
    settings |= stack.enter_context(stand_in_api(partial(list_projects, balancers), "SERVICE_AUTH"))
    agent = stack.enter_context(running(binary, "--no-default-config", **settings))
    time.sleep(3)
    settle()

    for number in range(meters):
        chosen = balancers[10 * number :][:10] + random.Random(number).sample(balancers, DESTINATIONS_OF_A_METER - 10)
        places = [{"zone": lb.members[0].port.id, "protocol": "tcp", "address": f"{lb.vip}:80"} for lb in chosen]
        traffic = [[place, {"bytes_in": 1000, "bytes_out": 9000, "connections": 1}] for place in places]
        lists.append((json.dumps(traffic), json.dumps([[place, 2] for place in places])))

    def report(number: int) -> None:
        meter = {"chassis": f"c{number}", "host": f"h{number}", "version": "1", "datapath": "kernel"}
        now, (traffic, active) = time.time_ns() // 10**6, lists[number]
        head = json.dumps({"meter": meter | {"interval_seconds": INTERVAL, "started_at": 1}, "sent_at": now})[:-1]
        body = f'{head}, "active": {active}, "report": {{"number": {now}, "traffic": {traffic}, '
        body += '"losses": {"overruns": 0, "unfinished": 0}}}'
        source = (f"127.1.{number // 250}.{1 + number % 250}", 0)
        with socket.create_connection(("127.0.0.1", PORT), source_address=source) as leader:
            leader.sendall(seal(body.encode(), b"message "))
            unseal(leader)

    def report_all() -> None:
        began = time.monotonic()
        for turn in range(ROUNDS * meters):
            report(turn % meters)
            time.sleep(max(began + (turn + 1) * INTERVAL / meters - time.monotonic(), 0))

    shown = usage(agent, report_all)
    time.sleep(INTERVAL + 3)
    made = ROUNDS * meters * DESTINATIONS_OF_A_METER
    return f"leader, {meters} meters, {len(balancers)} busy listeners: {shown}; counted {sum(added)} of {made}"


def main(programs: Path) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for measure, program, size in ((measure_meter, "meter", 250_000), (measure_leader, "agent", 1000)):
        for part in (size // 10, size):
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                print(measure(programs / f"octavia-ovn-{program}", part, Path(folder), stack), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] != ["--inside"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]])
    main(Path(sys.argv[2]))
