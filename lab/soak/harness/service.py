"""A load balancer on the farm, whose members are brought into given states whatever faults strike meanwhile."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cloud import ApiError, Cloud, Json, until
from requests import RequestException

from .farm import CHASSIS, MONITOR, Farm
from .fates import State

NAME = "changing"


def _settings(state: State) -> Json:
    weight, is_enabled = int(state is not State.DRAINING), state is not State.DISABLED
    return {"weight": weight, "admin_state_up": is_enabled, "backup": state is State.BACKUP}


def _is_in_datapaths() -> bool:
    """`--wait=hv` would wait for a dead chassis too."""

    def ctl(*argv: str) -> str:
        return subprocess.run([argv[0], "--timeout=20", *argv[1:]], check=True, capture_output=True, text=True).stdout

    try:
        ctl("ovn-nbctl", "--wait=sb", "sync")
        number = int(ctl("ovn-nbctl", "get", "NB_Global", ".", "sb_cfg"))
        for chassis in CHASSIS:
            ctl("ovn-sbctl", "wait-until", "Chassis_Private", chassis, f"nb_cfg>={number}")
    except subprocess.CalledProcessError:
        return False
    return True


class Service:
    def __init__(
        self, farm: Farm, protocol: str, monitor: str | None, port: int, turn: threading.Lock, patience: float
    ) -> None:
        """Its listener and its members have the same port, which no other service has."""
        self.protocol, self.monitor, self.port = protocol, monitor, port
        self._cloud, self._farm, self._turn, self._patience = Cloud(), farm, turn, patience
        self.states = dict.fromkeys(farm.servers, State.SERVING)
        for program in farm.programs.values():
            program.tell(f"open {protocol} {port}")
        pool: Json = {"name": NAME, "protocol": protocol.upper(), "lb_algorithm": "SOURCE_IP_PORT"}
        pool["members"] = [farm.member(name, port) for name in farm.servers]
        if monitor:
            pool["healthmonitor"] = {"type": monitor, **MONITOR}
        listener = {"protocol": protocol.upper(), "protocol_port": port, "default_pool": pool}
        body = {"name": NAME, "vip_subnet_id": farm.front["id"], "listeners": [listener]}
        lb = self._cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        self.id, self.vip, self._pool = lb["id"], lb["vip_address"], f"pools/{lb['pools'][0]['id']}"
        self._cloud.settle(self.id)
        self.floating_ip = self._cloud.floating_ip(lb["vip_port_id"])["floating_ip_address"]

    def __str__(self) -> str:
        return f"{self.id} ({self.protocol}, {self.monitor or 'no'} monitor)"

    def put(self, name: str, state: State) -> None:
        """Returns once the change has reached the datapaths."""
        if State.FAILED in (self.states[name], state):
            with self._turn:
                verb = "close" if state is State.FAILED else "open"
                self._farm.programs[name].tell(f"{verb} {self.protocol} {self.port}")
        self.states[name] = state
        self.converge()

    def converge(self) -> None:
        self._insist(self._members_agree, f"members to be {self.states}")
        self.wait_for_datapaths()

    def enable_pool(self, is_enabled: bool) -> None:
        def agrees() -> bool:
            if self._cloud.octavia("GET", self._pool)["admin_state_up"] == is_enabled:
                return True
            self._send("PUT", self._pool, pool={"admin_state_up": is_enabled})
            return False

        self._insist(agrees, f"admin_state_up of the pool to be {is_enabled}")
        self.wait_for_datapaths()

    def fail_over(self) -> None:
        """Has the rows made afresh from Octavia."""

        def is_accepted() -> bool:
            self._send("PUT", f"loadbalancers/{self.id}/failover")
            return True

        self._insist(is_accepted, "a failover")
        self.converge()

    def wait_for_datapaths(self) -> None:
        until(_is_in_datapaths, self._patience, "OVN to catch up")

    def _insist(self, step: Callable[[], bool], what: str) -> None:
        """Repeats a step, each time that the load balancer is ACTIVE, until it is done."""
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            with suppress(ApiError, RequestException):
                (lb,) = self._cloud.octavia("GET", f"loadbalancers?id={self.id}&fields=provisioning_status")
                if lb["provisioning_status"] == "ACTIVE" and step():
                    return
            time.sleep(1.5)
        raise TimeoutError(f"{self}: waited {self._patience:.0f} s for {what}")

    def _send(self, method: str, path: str, **body: Json) -> None:
        with self._turn:
            self._cloud.octavia(method, path, **body)

    def _members_agree(self) -> bool:
        """Sends the request that is still needed, if there is one."""
        path = f"{self._pool}/members"
        members = {member["name"]: member for member in self._cloud.octavia("GET", path)}
        for name, state in self.states.items():
            member, settings = members.get(name), _settings(state)
            if state is State.DELETED:
                if not member:
                    continue
                self._send("DELETE", f"{path}/{member['id']}")
            elif not member:
                self._send("POST", path, member=self._farm.member(name, self.port) | settings)
            elif not settings.items() <= member.items():
                self._send("PUT", f"{path}/{member['id']}", member=settings)
            else:
                continue
            return False
        statuses = {State.SERVING: "ONLINE" if self.monitor else "NO_MONITOR", State.FAILED: "ERROR"}
        return all(members[name]["operating_status"] == statuses[s] for name, s in self.states.items() if s in statuses)
