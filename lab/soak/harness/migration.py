"""Live migrations of one server, there and back again."""

import sys
import time

from acceptance.scenes import RARP
from cloud import KEYSTONE, Cloud, Host, on, sh, until

from .farm import CHASSIS


def _nova(admin: Cloud) -> Cloud:
    """A user who may bind ports."""
    tenant = admin.new_tenant()
    (user,) = admin.call("GET", f"{KEYSTONE}/users?name={tenant.name}")
    for role in admin.call("GET", f"{KEYSTONE}/roles"):
        if role["name"] in ("admin", "service"):
            admin.call("PUT", f"{KEYSTONE}/projects/{tenant.project_id}/users/{user['id']}/roles/{role['id']}")
    return Cloud(tenant.name)


class Migrant:
    def __init__(self, admin: Cloud, host: Host) -> None:
        self._nova, self._host = _nova(admin), host
        self._tap = self._plug = f"tap{host.namespace}"

    def migrate(self, seconds: float) -> None:
        """Nova moves the port's binding so many seconds after the server has moved."""
        host, tap, port = self._host, self._tap, self._host.port["id"]
        source, (target,) = host.chassis, set(CHASSIS) - {host.chassis}
        self._nova.neutron("PUT", f"ports/{port}", port={"binding:profile": {"migrating_to": target}})
        # The target has its port before the server comes, so a Linux bridge stands between the two.
        plug = f"""ip link add m{tap} up type veth peer name p{tap}; ip link add b{tap} up type bridge
            ip link set p{tap} up master b{tap}
            ovs-vsctl add-port br-int m{tap} -- set Interface m{tap} external_ids:iface-id={port}"""
        on(target, "sh", "-ec", plug)
        claimed = (
            "ovn-sbctl",
            "--bare",
            "--columns=additional_chassis",
            "find",
            "Port_Binding",
            f"logical_port={port}",
        )
        until(lambda: sh(*claimed).strip(), 120, f"{target} to claim the port")
        time.sleep(4)

        on(source, "sh", "-ec", f"ip link set {tap} netns {target}; lab on {target} ip link set {tap} up master b{tap}")
        host.run(sys.executable, "-Sc", RARP)
        on(source, "ovs-vsctl", "del-port", self._plug)
        if self._plug != tap:
            on(source, "sh", "-ec", f"ip link delete m{tap}; ip link delete b{tap}")
        time.sleep(seconds)

        self._nova.neutron("PUT", f"ports/{port}", port={"binding:host_id": target, "binding:profile": {}})
        host.chassis, self._plug = target, f"m{tap}"
        until(lambda: sh("ovn-nbctl", "lsp-get-up", port).strip() == "up", 120, f"{host.name} to come up")
