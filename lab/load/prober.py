"""Measures `octavia-ovn-prober` against simulated members: python3 lab/load/prober.py BINARY [MEMBERS...].

The prober, its TAP and both databases are real. This process stands in for the bridge and answers as every member, in a
network namespace of its own. It needs root, and the OVN of `lab install`.
"""

import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

OVN = Path(os.environ.get("LAB_HOME", Path.home() / ".cache/ovn-lab"), "ovn")
DELAY, SETTLE, MEASURE = 5, 12, 30
PER_POOL, PER_SUBNET = 10, 50
REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
MAC = bytes([2, 0, 0, 0, 0, 9])
SYN, RST, ACK = 2, 4, 16
SO_TIMESTAMP, SO_RCVBUFFORCE, ALL_PROTOCOLS = 29, 33, 3


def transact(path: Path, database: str, *operations: Any) -> Any:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(str(path))
        server.sendall(json.dumps({"id": 1, "method": "transact", "params": [database, *operations]}).encode())
        text = b""
        while not text.endswith(b"}") or text.count(b"{") != text.count(b"}"):
            text += server.recv(1 << 20)
    results = json.loads(text)["result"]
    assert not any("error" in result for result in results), results
    return results


def row(name: str, entries: dict[str, Any]) -> dict[str, Any]:
    pairs = [[key, json.dumps(value)] for key, value in entries.items()] + [["octavia:owner", "ovn-provider"]]
    columns = {"name": f"octavia_prober_{name}", "external_ids": ["map", pairs]}
    return {"op": "insert", "table": "Address_Set", "row": columns}


def orders(members: int) -> list[dict[str, Any]]:
    """What agents would write. Every subnet has the same range."""
    trunk = {"id": str(uuid.uuid4()), "parent": str(uuid.uuid4()), "host": "bench"}
    rows = [row("trunk", {"record": trunk, "on_duty": "bench"})]
    check = {"type": "HTTP", "method": "GET", "path": "/", "is_http_1_1": True, "expected_codes": "200"}
    timing = {"interval": DELAY, "timeout": 3, "success_count": 1, "failure_count": 1}
    for vlan in range(1, members // PER_SUBNET + 1):
        subnet = uuid.uuid4()
        port = {"id": str(subnet), "network": str(subnet), "vlan": vlan, "mac": "2:0:0:0:0:2", "address": "10.0.0.2/24"}
        rows.append(row(f"link_{subnet.hex}", {"record": {"ready": port}}))
        for first in range(10, 10 + PER_SUBNET, PER_POOL):
            pool = uuid.uuid4()
            entries: dict[str, Any] = {f"subnet:{subnet}": True, f"pool:{pool}": {"check": check, "timing": timing}}
            for host in range(first, first + PER_POOL):
                order = {"pool": str(pool), "subnet": str(subnet), "address": f"10.0.0.{host}", "port": 80}
                entries[f"member:{uuid.uuid4()}"] = order
            rows.append(row(f"orders_{pool.hex}", entries))
    return rows


def checksum(data: bytes) -> bytes:
    return (-int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xFFFF).to_bytes(2, "big")


def answer(wire: socket.socket, seconds: float) -> dict[bytes, list[float]]:
    """Answers as every member. Returns the kernel's time of each SYN, by member."""
    probes: dict[bytes, list[float]] = {}
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        frame, notes, _, (_, _, kind, *_) = wire.recvmsg(2048, 256)
        if kind == socket.PACKET_OUTGOING:
            continue
        # The kernel has moved the VLAN tag into a note.
        stamp, auxiliary = (data for _, _, data in sorted(notes))
        vlan = struct.unpack_from("H", auxiliary, 16)[0].to_bytes(2, "big")
        head, body = frame[6:12] + MAC + b"\x81\0" + vlan + frame[12:14], frame[14:]
        if frame[12:14] == b"\x08\x06":
            wire.send(head + body[:7] + b"\2" + MAC + body[24:28] + body[8:18])
            continue
        source, target, sequence, offset, flags = struct.unpack_from("!HHI4xBB", body, 20)
        size = len(body) - 20 - (offset >> 2)
        if flags & SYN:
            whole, micros = struct.unpack("ll", stamp)
            probes.setdefault(vlan + body[16:20], []).append(whole + micros / 1e6)
            own, size, flags, data = 0, 1, SYN | ACK, b""
        elif size and not flags & RST:
            own, flags, data = 1, ACK, REPLY
        else:
            continue
        ends = body[16:20] + body[12:16]
        tcp = struct.pack("!HHIIBBH", target, source, own, (sequence + size) % 2**32, 0x50, flags, 65535)
        tcp += checksum(ends + struct.pack("!HH", 6, 20 + len(data)) + tcp + data) + b"\0\0" + data
        ip = struct.pack("!BxH4xBB", 0x45, 20 + len(tcp), 64, 6)
        wire.send(head + ip + checksum(ip + ends) + ends + tcp)
    return probes


def processor_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def measure(binary: str, members: int, folder: Path, started: list["subprocess.Popen[bytes]"]) -> str:
    switch, northbound = folder / "db.sock", folder / "nb.sock"
    for path, schema in ((switch, "openvswitch/vswitch"), (northbound, "ovn/ovn-nb")):
        file = path.with_suffix(".db")
        subprocess.run([OVN / "bin/ovsdb-tool", "create", file, OVN / f"root/usr/share/{schema}.ovsschema"], check=True)
        argv = [OVN / "bin/ovsdb-server", file, f"--remote=punix:{path}", f"--unixctl={file}.ctl", "-voff"]
        started.append(subprocess.Popen(argv))
        while not path.exists():
            time.sleep(0.05)
    vsctl = [str(OVN / "bin/ovs-vsctl"), f"--db=unix:{switch}", "--no-wait"]
    setup = "init -- set Open_vSwitch . external_ids:system-id=bench -- add-br br-int"
    subprocess.run([*vsctl, *setup.split()], check=True)
    transact(northbound, "OVN_Northbound", *orders(members))

    environment = {"OVS_RUNDIR": str(folder), "OS_OVN__OVN_NB_CONNECTION": f"unix:{northbound}"}
    started.append(prober := subprocess.Popen([binary, "--no-default-config"], env=environment, stdout=sys.stderr))
    while not (tap := subprocess.check_output([*vsctl, "list-ports", "br-int"], text=True).strip()):
        assert prober.poll() is None, "the prober has ended"
        time.sleep(0.1)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS)) as wire:
        wire.bind((tap, ALL_PROTOCOLS))
        wire.settimeout(20)
        wire.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 26)
        wire.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        wire.setsockopt(263, 8, 1)  # SOL_PACKET, PACKET_AUXDATA
        subprocess.run([*vsctl, "set", "Interface", tap, "ofport=1"], check=True)
        answer(wire, SETTLE)
        log = northbound.with_suffix(".db")
        size, used = log.stat().st_size, processor_seconds(prober.pid)
        probes = answer(wire, MEASURE)
        size, used = log.stat().st_size - size, processor_seconds(prober.pid) - used

    late = []
    for times in probes.values():
        # A member's earliest probe, by its own pace, is taken to be on time.
        offsets = [at - turn * DELAY for turn, at in enumerate(times)]
        late += [1000 * (offset - min(offsets)) for offset in offsets]
    late.sort()
    memory = int(Path(f"/proc/{prober.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    stored = transact(northbound, "OVN_Northbound", {"op": "select", "table": "Address_Set", "where": []})
    passing = json.dumps(stored).count("passing")
    return (
        f"{members} members, {passing} passing: {len(late) / MEASURE:.0f} probes/s, {used / MEASURE:.3f} cores, "
        f"{memory:.0f} MiB at most, 99% within {late[len(late) * 99 // 100]:.1f} ms, {size} bytes to Northbound"
    )


def main(binary: str, *sizes: str) -> None:
    for members in sizes or ("5000", "50000"):
        started: list[subprocess.Popen[bytes]] = []
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(measure(binary, int(members), Path(folder), started), flush=True)
            finally:
                for process in reversed(started):
                    process.terminate()
                    process.wait()


if __name__ == "__main__":
    if sys.argv[1:2] != ["--inside"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "--inside", *sys.argv[1:]])
    main(*sys.argv[2:])
