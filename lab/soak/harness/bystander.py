"""A project on a shared network that does nothing wrong, and two oracles that judge its traffic by packets."""

import threading
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import mkdtemp

from acceptance.scenes import RECORDER, server
from acceptance.servers import start
from cloud import ApiError, Cloud, Host, Json, sh, until
from requests import RequestException

NAME = "bystander"
SECONDS_BETWEEN_EDITS = 10


class Bystander:
    def __init__(self, admin: Cloud) -> None:
        self.cloud = admin.new_tenant()
        (self.shared,), (self.services,) = admin.network("10.9.0.0/24", shared=True), admin.network("10.8.0.0/24")
        admin.router(self.shared, self.services, gateway=True)
        self.real = admin.host("real", self.services).serve()
        self.user = server(admin, "user", self.shared, owner=self.cloud)
        self.member = server(admin, "member", self.shared, owner=self.cloud).serve()
        self.spare_port = self.cloud.neutron("POST", "ports", port={"network_id": self.shared["network_id"]})

        closed_group = self.cloud.security_group()["id"]
        self.closed = server(admin, "closed", self.shared, owner=self.cloud, security_groups=[closed_group])
        self._recording = Path(mkdtemp()) / "connections"
        self._recording.touch()
        start(self.closed, RECORDER, self._recording)

        self.balancer = self._balancer()
        self._visitor = admin.outside_host("visitor")
        self._floating_ip = admin.floating_ip(self.balancer["vip_port_id"])["floating_ip_address"]
        until(lambda: self._visitor.ask(self._floating_ip) == ["member"], 60, "the floating IP to serve")
        sh("ovn-nbctl", "--wait=hv", "--timeout=60", "sync")

        self.connections = 0
        self.changed: list[str] = []
        self.admitted: list[str] = []
        self.stop = threading.Event()

    def _balancer(self) -> Json:
        """Port 80 is open, and port 81 admits the user alone. Both lead to the same server."""

        def listener(port: int, **limit: list[str]) -> Json:
            members = [{"address": self.member.ip, "protocol_port": 80, "subnet_id": self.shared["id"]}]
            pool = {"name": f"{NAME}-{port}", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
            return {"name": f"{NAME}-{port}", "protocol": "TCP", "protocol_port": port, "default_pool": pool, **limit}

        listeners = [listener(80), listener(81, allowed_cidrs=[f"{self.user.ip}/32"])]
        body = {"name": NAME, "vip_subnet_id": self.shared["id"], "listeners": listeners}
        created: Json = self.cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        self.cloud.settle(created["id"])
        return created

    def watch_own_traffic(self) -> None:
        """The same server must answer on every way, always."""
        vip = self.balancer["vip_address"]
        ways = [
            (self.user, self.real.ip, 80, "real"),
            (self.user, self.member.ip, 80, "member"),
            (self.user, vip, 80, "member"),
            (self.user, vip, 81, "member"),
            (self._visitor, self._floating_ip, 80, "member"),
        ]
        while not self.stop.wait(0.5):
            for client, address, port, expected in ways:
                (answer,) = client.ask(address, port)
                self.connections += 1
                if answer != expected:
                    self.changed.append(f"at {time.strftime('%T')}, {client.name} got {answer} from {address}:{port}")
        if recorded := self._recording.read_bytes():
            self.changed.append(f"the closed server got {recorded[:200]!r}")

    def watch_refused_clients(self, intruder: Host) -> None:
        vip = self.balancer["vip_address"]
        ways = [(intruder, vip), (intruder, self._floating_ip), (self._visitor, self._floating_ip)]
        while not self.stop.wait(0.2):
            for client, address in ways:
                self.connections += 1
                if client.ask(address, 81) != ["-"]:
                    self.admitted.append(f"at {time.strftime('%T')}, {client.name} through {address}")

    def edit_the_list(self, turn: threading.Lock) -> None:
        """The list grows and shrinks. It always has the user, and never the others."""
        (listener,) = self.cloud.octavia("GET", f"listeners?name={NAME}-81")
        extras = cycle([["192.0.2.0/25"], ["192.0.2.128/25", "198.51.100.7/32"], []])
        while not self.stop.wait(SECONDS_BETWEEN_EDITS):
            with turn, suppress(ApiError, RequestException):
                ranges = [f"{self.user.ip}/32", *next(extras)]
                self.cloud.octavia("PUT", f"listeners/{listener['id']}", listener={"allowed_cidrs": ranges})
