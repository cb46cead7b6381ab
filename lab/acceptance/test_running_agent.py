"""What the running agent can use, as opposed to a command that has just read the configuration."""

import signal
import uuid
from pathlib import Path

import pytest
from balancer import Balancer, eventually
from cloud import KEYSTONE, ApiError, sh
from operations import Service, outage, tidy  # noqa: F401
from programs import AGENT, CONFIG, configured, kill_agent, run, run_json, status

EVERYTHING = {"keystone", "neutron", "neutron-agents", "octavia-api", "octavia-database", "southbound-writes"}


def unusable():
    return {name for name, health in status().get("access", {}).items() if not health["ok"]}


def is_healthy():
    return run(AGENT, "status", "--exit-code").returncode == 0


class User:
    def __init__(self, cloud, *roles):
        self.cloud, self.name = cloud, uuid.uuid4().hex
        self.id = cloud.call("POST", f"{KEYSTONE}/users", {"user": {"name": self.name, "password": "first"}})["id"]
        for role in cloud.call("GET", f"{KEYSTONE}/roles"):
            if role["name"] in roles:
                cloud.call("PUT", f"{KEYSTONE}/projects/{cloud.project_id}/users/{self.id}/roles/{role['id']}")

    def options(self, password="first"):
        return f"[neutron]\nusername = {self.name}\npassword = {password}\n"

    def change(self, **fields):
        self.cloud.call("PATCH", f"{KEYSTONE}/users/{self.id}", {"user": fields})
        # Services would take the revoked token for valid while they have it in their cache.
        sh("lab", "kill", "memcached")
        sh("lab", "start", "memcached")


def test_a_healthy_agent_can_use_everything(cloud, net):
    lb = Service(cloud, net, cloud.host("a", net).serve().ip)
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)
    eventually(lambda: (set(status()["access"]), unusable()), (EVERYTHING, set()), 40)


def test_a_new_password_is_read_after_a_refusal_and_an_unlocked_user_is_tried_on_sighup(cloud, net):
    user = User(cloud, "admin")
    with configured(user.options()):
        uptime = status()["uptime_seconds"]
        user.change(password="second")
        eventually(unusable, {"keystone"}, 60)
        assert not is_healthy()
        CONFIG.write_text(CONFIG.read_text().replace("password = first", "password = second"))
        eventually(is_healthy, True, 30)
        Balancer(cloud, net)

        user.change(enabled=False)
        eventually(unusable, {"keystone"}, 60)
        user.change(enabled=True)
        failed = [check for check in run_json(AGENT, "check")[1]["checks"] if not check["ok"]]
        assert [(check["name"], "SIGHUP" in check["remedy"]) for check in failed] == [("agent", True)]
        kill_agent(signal.SIGHUP)
        eventually(is_healthy, True, 10)
        assert status()["uptime_seconds"] > uptime


def test_a_user_that_may_not_see_neutrons_agents_is_named(cloud):
    with configured(User(cloud, "member").options()):
        eventually(unusable, {"neutron-agents"}, 40)
        assert run(AGENT, "check").returncode == 1


def test_octavias_database_is_missed():
    with outage("mysql"):
        eventually(lambda: "octavia-database" in unusable(), True, 90)
    eventually(is_healthy, True, 90)


def test_a_southbound_that_is_read_only_is_named(cloud, net):
    lb = Service(cloud, net, cloud.host("a", net).serve().ip)
    lb.monitor(lb.back)
    eventually(lambda: lb.operating(*lb.members), ["ONLINE"], 30)
    sh("ovn-sbctl", "set-connection", "read-only", "ptcp:6652:127.0.0.1")
    sh("ovs-appctl", "-t", "/run/ovn/sb.ctl", "ovsdb-server/add-remote", "db:OVN_Southbound,SB_Global,connections")
    with configured("[ovn]\novn_sb_connection = tcp:127.0.0.1:6652"):
        eventually(unusable, {"southbound-writes"}, 60)
    assert lb.operating(*lb.members) == ["ONLINE"]


def test_a_full_quota_of_ports_is_not_called_an_address_in_use(cloud, tenant):
    """It leaves Neutron with quotas, so it comes last."""
    with outage("neutron"):
        conf = Path("/etc/neutron/neutron.conf")
        conf.write_text(conf.read_text().replace("driver_null.DbQuotaDriverNull", "driver_nolock.DbQuotaNoLockDriver"))
    (subnet,) = tenant.network("10.1.0.0/24")
    cloud.neutron("PUT", f"quotas/{tenant.project_id}", quota={"port": 0, "force": True})
    with pytest.raises(ApiError, match="quota of ports") as refusal:
        Balancer(tenant, subnet)
    assert (refusal.value.status, "in use" in str(refusal.value)) == (500, False)
