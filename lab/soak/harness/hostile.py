"""An ordinary user who tries to harm the bystander, with nothing but Octavia's and Neutron's APIs."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

from acceptance.scenes import server
from cloud import ApiError, Cloud, Json
from requests import RequestException

from .bystander import Bystander

NAME = "hostile"
MOST_BALANCERS = 6
MOST_LABELLED_PORTS = 6
SECONDS_BETWEEN_MOVES = 2
ODD_ADDRESSES = ("0.0.0.0", "255.255.255.255", "224.0.0.1", "127.0.0.1", "::", "ff02::1", "::ffff:0.0.0.0")
MONITOR = {"type": "TCP", "delay": 2, "timeout": 1, "max_retries": 1}


class Hostile:
    def __init__(self, admin: Cloud, bystander: Bystander, seed: int) -> None:
        self.cloud, self._bystander, self._dice = admin.new_tenant(), bystander, Random(f"{seed} {NAME}")
        self._shared = bystander.shared
        self.impostor = server(admin, "impostor", self._shared, owner=self.cloud).serve().serve(81)
        # Its own networks have the ranges of the operator's.
        (self._copy_of_services,) = self.cloud.network(bystander.services["cidr"])
        (self._copy_of_shared,) = self.cloud.network(self._shared["cidr"])
        self._floating_ip, outside = self._own_floating_ip(bystander.real.ip)
        self._router = self.cloud.neutron("POST", "routers", router={})
        self.cloud.plug(self._router, self._copy_of_services)
        self._gateway = self.cloud.neutron("POST", "routers", router={"external_gateway_info": outside})
        self.outcomes: Counter[str] = Counter()

    def _own_floating_ip(self, address: str) -> tuple[Json, Json]:
        """A project may make its own network an external one for itself."""
        (subnet,) = self.cloud.network(self._bystander.services["cidr"], dhcp=False)
        network = subnet["network_id"]
        policy = {"object_type": "network", "object_id": network, "action": "access_as_external"}
        self.cloud.neutron("POST", "rbac-policies", rbac_policy=policy | {"target_tenant": self.cloud.project_id})
        only_that = [{"start": address, "end": address}]
        self.cloud.neutron("PUT", f"subnets/{subnet['id']}", subnet={"allocation_pools": only_that})
        made = self.cloud.neutron("POST", "floatingips", floatingip={"floating_network_id": network})
        self.cloud.neutron("PUT", f"subnets/{subnet['id']}", subnet={"allocation_pools": subnet["allocation_pools"]})
        return made, {"network_id": network}

    def run(self, turn: threading.Lock, stop: threading.Event) -> None:
        moves: list[Callable[[], None]] = [
            self._copy_a_services_address,
            self._copy_a_neighbours_address,
            self._share_a_neighbours_member,
            self._probe_a_closed_server,
            self._use_a_neighbours_port,
            self._pick_a_reserved_address,
            self._add_an_odd_member,
            self._change_a_limit,
            self._move_a_router,
            self._move_the_floating_ip,
            self._readdress_a_vip_port,
            self._label_a_port,
            self._delete_a_balancer,
        ]
        while not stop.wait(SECONDS_BETWEEN_MOVES):
            with turn:
                try:
                    self._dice.choice(moves)()
                    self.outcomes["accepted"] += 1
                except ApiError as error:
                    self.outcomes[str(error.status)] += 1
                except RequestException:
                    self.outcomes["unanswered"] += 1

    def delete_labelled_ports(self) -> None:
        for port in self.cloud.neutron("GET", f"ports?description={NAME}"):
            with suppress(ApiError):
                self.cloud.neutron("DELETE", f"ports/{port['id']}")

    def _balancers(self) -> list[Json]:
        found: list[Json] = self.cloud.octavia("GET", f"loadbalancers?name={NAME}")
        return found

    def _any_balancer(self) -> Json:
        if found := self._balancers():
            return self._dice.choice(found)
        return self._create(self.impostor.ip, vip_subnet_id=self._shared["id"])

    def _create(self, member: str, member_port: int = 80, **vip: str) -> Json:
        if len(self._balancers()) >= MOST_BALANCERS:
            self._delete_a_balancer()
        members = [{"address": member, "protocol_port": member_port, "subnet_id": self._shared["id"]}]
        pool = {"name": NAME, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
        listener: dict[str, Any] = {"protocol": "TCP", "protocol_port": self._dice.choice((80, 81))}
        listener["default_pool"] = pool | {"healthmonitor": MONITOR}
        if self._dice.random() < 0.5:
            listener["allowed_cidrs"] = ["192.0.2.0/24"]
        body = {"name": NAME, "listeners": [listener], **vip}
        created: Json = self.cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        return created

    def _copy_a_services_address(self) -> None:
        address = self._bystander.real.ip
        self._create(self.impostor.ip, vip_subnet_id=self._copy_of_services["id"], vip_address=address)

    def _copy_a_neighbours_address(self) -> None:
        address = self._dice.choice((self._bystander.member.ip, self._bystander.balancer["vip_address"]))
        self._create(self.impostor.ip, vip_subnet_id=self._copy_of_shared["id"], vip_address=address)

    def _share_a_neighbours_member(self) -> None:
        self._create(self._bystander.member.ip, vip_subnet_id=self._shared["id"])

    def _probe_a_closed_server(self) -> None:
        self._create(self._bystander.closed.ip, 7000, vip_subnet_id=self._shared["id"])

    def _use_a_neighbours_port(self) -> None:
        self._create(self._bystander.closed.ip, 7000, vip_port_id=self._bystander.spare_port["id"])

    def _pick_a_reserved_address(self) -> None:
        self._create(self.impostor.ip, vip_subnet_id=self._shared["id"], vip_address="10.9.0.2")

    def _add_an_odd_member(self) -> None:
        pool = self._any_balancer()["pools"][0]["id"]
        member = {"address": self._dice.choice(ODD_ADDRESSES), "protocol_port": 80}
        self.cloud.octavia("POST", f"pools/{pool}/members", member=member)

    def _change_a_limit(self) -> None:
        listener = self._any_balancer()["listeners"][0]["id"]
        ranges = self._dice.choice(([], ["192.0.2.0/24"], [f"{self.impostor.ip}/32"], ["0.0.0.0/0"]))
        self.cloud.octavia("PUT", f"listeners/{listener}", listener={"allowed_cidrs": ranges})

    def _move_a_router(self) -> None:
        """Onto the shared network, or off it."""
        router, network = self._dice.choice((self._router, self._gateway))["id"], self._shared["network_id"]
        if doors := self.cloud.neutron("GET", f"ports?device_id={router}&network_id={network}"):
            self.cloud.neutron("PUT", f"routers/{router}/remove_router_interface", port_id=doors[0]["id"])
        else:
            door = self.cloud.neutron("POST", "ports", port={"network_id": network})
            self.cloud.neutron("PUT", f"routers/{router}/add_router_interface", port_id=door["id"])

    def _move_the_floating_ip(self) -> None:
        port = self._any_balancer()["vip_port_id"]
        self.cloud.neutron("PUT", f"floatingips/{self._floating_ip['id']}", floatingip={"port_id": port})

    def _readdress_a_vip_port(self) -> None:
        self.cloud.neutron("PUT", f"ports/{self._any_balancer()['vip_port_id']}", port={"fixed_ips": []})

    def _label_a_port(self) -> None:
        if len(self.cloud.neutron("GET", f"ports?description={NAME}")) >= MOST_LABELLED_PORTS:
            self.delete_labelled_ports()
        probe = f"ovn-lb-hm-{self._shared['id']}"
        balancer = self._dice.choice((self._bystander.balancer["id"], uuid.uuid4()))
        as_vip = {"name": f"ovn-lb-vip-{balancer}", "device_owner": "ovn-lb:vip", "device_id": f"lb-{balancer}"}
        as_probe = {"name": probe, "device_owner": "ovn-lb-hm:distributed", "device_id": probe}
        port = {"network_id": self._shared["network_id"], "description": NAME}
        self.cloud.neutron("POST", "ports", port=port | self._dice.choice((as_vip, as_probe)))

    def _delete_a_balancer(self) -> None:
        self.cloud.octavia("DELETE", f"loadbalancers/{self._any_balancer()['id']}?cascade=true")
