"""Replays what `cloud-provider-openstack` asks of Octavia and Neutron for a service, with the manual's settings."""

from dataclasses import dataclass
from pathlib import Path

from balancer import Balancer
from cloud import Cloud, Json
from scenes import server
from servers import Website, start

NODE_PORT, HEALTH_PORT = 30080, 32000
MONITOR = {"delay": 3, "timeout": 2, "max_retries": 1, "max_retries_down": 2}
# Swallows datagrams, as kube-proxy does where a `Local` service has no pod.
SINK = f"""
import socket
sink = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sink.bind(("", {NODE_PORT}))
while True:
    sink.recv(99)
"""


@dataclass(frozen=True)
class Service:
    provider: str
    protocol: str
    is_local: bool
    source_ranges: tuple[str, ...] = ("0.0.0.0/0",)

    @property
    def has_health_page(self) -> bool:
        return self.is_local and self.provider != "ovn"


class Cluster:
    """A tenant's nodes, whose own security group admits only their subnet."""

    def __init__(self, admin: Cloud, tenant: Cloud, folder: Path, service: Service) -> None:
        self._admin, self._tenant, self._folder, self._service = admin, tenant, folder, service
        (self.subnet,) = tenant.network("10.1.0.0/24")
        admin.public_subnet()
        tenant.router(self.subnet, gateway=True)
        self._group = tenant.security_group(self.subnet["cidr"])
        # Under the name `ovn` the controller opens the node port. Under any other, the manual has the tenant do it.
        for cidr in service.source_ranges if service.provider == "ovn" else ["0.0.0.0/0"]:
            ports = {"protocol": service.protocol.lower(), "port_range_min": NODE_PORT, "port_range_max": NODE_PORT}
            rule = {"security_group_id": self._group["id"], "direction": "ingress", "remote_ip_prefix": cidr, **ports}
            tenant.neutron("POST", "security-group-rules", security_group_rule=rule)

    def node(self, name: str, chassis: str = "lab", has_pod: bool = True) -> Json:
        """Returns its member."""
        host = server(self._admin, name, self.subnet, chassis, self._tenant, security_groups=[self._group["id"]])
        if has_pod or not self._service.is_local:
            host.serve(NODE_PORT)
        else:
            start(host, SINK)
        member = {"name": name, "address": host.ip, "protocol_port": NODE_PORT, "subnet_id": self.subnet["id"]}
        if self._service.has_health_page:
            Website(host, self._folder, HEALTH_PORT).answer(200 if has_pod else 503)
            member["monitor_port"] = HEALTH_PORT
        return member

    def publish(self, members: list[Json]) -> Balancer:
        service = self._service
        monitor = {"type": "UDP-CONNECT" if service.protocol == "UDP" else "TCP", **MONITOR}
        if service.has_health_page:
            monitor |= {"type": "HTTP", "url_path": "/healthz", "http_method": "GET", "expected_codes": "200"}
        pool = {"name": "pool", "protocol": service.protocol, "lb_algorithm": "SOURCE_IP_PORT"}
        pool |= {"members": members, "healthmonitor": monitor}
        listener = {"protocol": service.protocol, "protocol_port": 80, "connection_limit": -1, "default_pool": pool}
        if service.provider != "ovn":
            listener["allowed_cidrs"] = list(service.source_ranges)
            listener |= {"timeout_client_data": 50000, "timeout_member_connect": 5000}
            listener |= {"timeout_member_data": 50000, "timeout_tcp_inspect": 0}
        return Balancer(self._tenant, self.subnet, provider=service.provider, tags=["kube"], listeners=[listener])


def set_nodes(lb: Balancer, members: list[Json]) -> None:
    lb.change("PUT", f"pools/{lb.created['pools'][0]['id']}/members", members=members)
