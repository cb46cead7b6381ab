"""Monitored servers on three chassis, which are switched off and die with their node."""

from pathlib import Path
from tempfile import mkdtemp

from acceptance.servers import Website, power_off, power_on
from cloud import Cloud, Json, sh

NAME = "watched"
CHASSIS = ("lab", "east", "west")
# For each listener's port, the type of its monitor and the members' `monitor_port`.
PORTS = {80: ("TCP", None), 81: ("TCP", 8080), 82: ("HTTP", 8081)}


class Nodes:
    def __init__(self, cloud: Cloud, front: Json, back: Json) -> None:
        for name in CHASSIS[1:]:
            sh("lab", "chassis", name)
        self._client = cloud.host("observer", front)
        self._servers = {name: cloud.host(name, back, chassis=name).serve().serve(8080) for name in CHASSIS}
        self._pages = {name: self._page(name) for name in CHASSIS}
        self._is_off = self._is_dead = False

        def listener(port: int) -> Json:
            kind, monitor_port = PORTS[port]
            settings = {"protocol_port": 80, "monitor_port": monitor_port, "subnet_id": back["id"]}
            members = [{"name": name, "address": host.ip, **settings} for name, host in self._servers.items()]
            monitor = {"type": kind, "delay": 3, "timeout": 3, "max_retries": 1, "max_retries_down": 3}
            monitor |= {"url_path": "/healthz"} if kind == "HTTP" else {}
            pool = {"name": f"{NAME}-{port}", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
            pool |= {"members": members, "healthmonitor": monitor}
            return {"protocol": "TCP", "protocol_port": port, "default_pool": pool}

        body = {"name": NAME, "vip_subnet_id": front["id"], "listeners": [listener(port) for port in PORTS]}
        self._lb = cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        cloud.settle(self._lb["id"])

    def _page(self, name: str) -> Website:
        return Website(self._servers[name], Path(mkdtemp()), 8081)

    def toggle_power(self) -> None:
        self._is_off = not self._is_off
        (power_off if self._is_off else power_on)(self._servers["east"])

    def toggle_chassis(self) -> None:
        self._is_dead, server = not self._is_dead, self._servers["west"]
        if self._is_dead:
            sh("lab", "kill", "controller@west")
            server.halt()
            server.halt(8080)
            self._pages["west"].stop()
        else:
            server.serve().serve(8080)
            self._pages["west"] = self._page("west")
            sh("lab", "start", "controller@west")

    def revive(self) -> None:
        if self._is_off:
            self.toggle_power()
        if self._is_dead:
            self.toggle_chassis()

    def false_statuses(self, cloud: Cloud) -> list[str]:
        """Exactly the servers that run must be ONLINE, and every connection must reach one of them."""
        running = set(CHASSIS) - {name for name, is_out in (("east", self._is_off), ("west", self._is_dead)) if is_out}
        findings = []
        for port in PORTS:
            (pool,) = cloud.octavia("GET", f"pools?name={NAME}-{port}")
            members = cloud.octavia("GET", f"pools/{pool['id']}/members")
            online = {member["name"] for member in members if member["operating_status"] == "ONLINE"}
            answering = set(self._client.ask(self._lb["vip_address"], port, 30)) if online == running else None
            if not running == online == answering:
                findings.append(f"port {port}: {running} run, {online} are ONLINE, {answering} answer")
        return findings
