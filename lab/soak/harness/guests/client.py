"""Runs in a host, and sends a rising number, the tick, on each of its flows twice a second.

Each line of input lists the source ports whose flows shall be open. The line of output says what each has heard.
"""

import json
import select
import socket
import struct
import sys
import time
from contextlib import suppress

PROTOCOL, ADDRESS, PORT = sys.argv[1:]
IS_TCP = PROTOCOL == "tcp"
TICKS_A_SECOND = 2


class Flow(socket.socket):
    def __init__(self, port: int) -> None:
        super().__init__(socket.AF_INET, socket.SOCK_STREAM if IS_TCP else socket.SOCK_DGRAM)
        self.servers: list[str] = []
        self.answered, self.error = 0, ""
        self.setblocking(False)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # No TIME_WAIT keeps the port.
        self.bind(("", port))
        self.connect_ex((ADDRESS, int(PORT)))

    def ask(self, tick: int) -> None:
        try:
            with suppress(BlockingIOError):
                self.send(b"%d\n" % tick)
        except OSError as error:
            self._fail(str(error))

    def hear(self) -> None:
        try:
            answers = self.recv(65536).decode().splitlines()
        except OSError as error:
            return self._fail(str(error))
        if not answers:
            self._fail("closed by the peer")
        for server, tick in map(str.split, answers):
            self.answered = int(tick)
            if self.servers[-1:] != [server]:
                self.servers.append(server)

    def _fail(self, error: str) -> None:
        if IS_TCP:  # A UDP client goes on after an ICMP error.
            self.error = error


def main() -> None:
    flows: dict[int, Flow] = {}
    tick, due = 0, 0.0
    while True:
        if time.monotonic() >= due:
            tick, due = tick + 1, time.monotonic() + 1 / TICKS_A_SECOND
            for flow in flows.values():
                if not flow.error:
                    flow.ask(tick)
        alive = [flow for flow in flows.values() if not flow.error]
        ready = select.select([sys.stdin, *alive], [], [], max(0, due - time.monotonic()))[0]
        for flow in alive:
            if flow in ready:
                flow.hear()
        if sys.stdin in ready:
            if not (line := sys.stdin.readline()):
                return
            wanted = json.loads(line)
            for port in flows.keys() - set(wanted):
                flows.pop(port).close()
            flows |= {port: Flow(port) for port in wanted if port not in flows}
            heard = [[port, flow.servers, flow.answered, flow.error] for port, flow in flows.items()]
            print(json.dumps([tick, heard]), flush=True)


main()
