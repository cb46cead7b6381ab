"""Steady connections through a load balancer that no request touches."""

import threading
import time

from cloud import Cloud, Json, sh, until

NAME = "untouched"


class Traffic:
    def __init__(self, cloud: Cloud, front: Json, back: Json) -> None:
        """It shares its switches and router with the load balancers that do change."""
        self._client = cloud.host("client", front)
        servers = [cloud.host(name, back).serve() for name in "ab"]
        members = [{"address": host.ip, "protocol_port": 80, "subnet_id": back["id"]} for host in servers]
        pool = {"name": NAME, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
        listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": pool}
        body = {"name": NAME, "vip_subnet_id": front["id"], "listeners": [listener]}
        lb = cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        cloud.settle(lb["id"])
        self._vip = lb["vip_address"]
        sh("ovn-nbctl", "--wait=hv", "--timeout=60", "sync")
        until(lambda: set(self._client.ask(self._vip, count=20)) == {"a", "b"}, 60, "both servers to answer")
        self.connections = 0
        self.failures: list[str] = []
        self.stop = threading.Event()

    def run(self) -> None:
        while not self.stop.wait(0.5):
            answers = self._client.ask(self._vip, count=5)
            self.connections += len(answers)
            self.failures += [f"at {time.strftime('%T')}" for answer in answers if answer not in ("a", "b")]
