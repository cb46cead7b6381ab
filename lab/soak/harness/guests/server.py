"""Runs in a host, and answers each number that it gets with its name and that number. A GET gets a 200.

Each line of input is `open|close tcp|udp PORT`. Closing a TCP port keeps its connections.
"""

import select
import socket
import sys
from contextlib import suppress

NAME = sys.argv[1].encode()
doors: dict[tuple[str, str], socket.socket] = {}
peers: list[socket.socket] = []


def reply(question: bytes) -> bytes:
    return b"".join(b"%s %s\n" % (NAME, number) for number in question.split())


def obey(verb: str, protocol: str, port: str) -> None:
    if verb == "close":
        doors.pop((protocol, port)).close()
    elif protocol == "tcp":
        doors[protocol, port] = socket.create_server(("", int(port)))
    else:
        doors[protocol, port] = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        doors[protocol, port].bind(("", int(port)))


def admit(door: socket.socket) -> None:
    if door.type == socket.SOCK_STREAM:
        peers.append(door.accept()[0])
    else:
        question, sender = door.recvfrom(4096)
        door.sendto(reply(question), sender)


def talk(peer: socket.socket) -> None:
    with suppress(OSError):
        question = peer.recv(65536)
        if question.startswith(b"GET"):
            peer.send(b"HTTP/1.0 200 OK\r\n\r\n")
        elif question:
            peer.send(reply(question))
            return
    peers.remove(peer)
    peer.close()


def main() -> None:
    while True:
        for ready in select.select([sys.stdin, *doors.values(), *peers], [], [])[0]:
            if ready is sys.stdin:
                if not (line := sys.stdin.readline()):
                    return
                obey(*line.split())
                print("done", flush=True)
            elif ready in peers:
                talk(ready)
            else:
                with suppress(OSError):
                    admit(ready)


main()
