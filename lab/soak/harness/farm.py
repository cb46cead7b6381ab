"""The servers and clients of the load balancers whose members change while they carry traffic."""

import subprocess
import threading
from pathlib import Path

from acceptance.servers import start
from cloud import Cloud, Host, Json

# These two always work, and `rover` is the one that migrates.
HEALTHY = ("rover", "anchor")
CHANGING = ("a", "b")
# No fault takes these two chassis or their tunnels away.
CHASSIS = ("lab", "east")
MONITOR = {"delay": 3, "timeout": 2, "max_retries": 1, "max_retries_down": 3}


class Guest:
    """A program of `guests/` in a host. It answers each line with a line."""

    def __init__(self, host: Host, program: str, *argv: object) -> None:
        code = (Path(__file__).parent / "guests" / program).read_text()
        self._process, self._name = start(host, code, *argv, pipe=subprocess.PIPE), f"{program} in {host.name}"
        self._lock = threading.Lock()

    def tell(self, line: str) -> str:
        assert self._process.stdin and self._process.stdout
        with self._lock:
            print(line, file=self._process.stdin, flush=True)
            if not (reply := self._process.stdout.readline()):
                raise RuntimeError(f"{self._name} has ended")
        return reply


class Farm:
    """VIPs are on `front` and servers on `back`, behind a router with a gateway."""

    def __init__(self, cloud: Cloud) -> None:
        (self.front,), (self.back,) = cloud.network("10.3.0.0/24"), cloud.network("10.4.0.0/24")
        cloud.router(self.front, self.back, gateway=True)
        places = zip((*HEALTHY, *CHANGING), CHASSIS * 2)
        self.servers = {name: cloud.host(name, self.back, chassis=chassis) for name, chassis in places}
        self.programs = {name: Guest(host, "server.py", name) for name, host in self.servers.items()}
        self.near, self.far = cloud.host("near", self.front), cloud.host("far", self.back, chassis="east")
        self.outside = cloud.outside_host("outside")

    def member(self, name: str, port: int) -> Json:
        return {"name": name, "address": self.servers[name].ip, "protocol_port": port, "subnet_id": self.back["id"]}
