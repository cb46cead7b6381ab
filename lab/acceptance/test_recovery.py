"""Killed agents, stuck objects, a late Neutron, and two agents at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pymysql
import pytest
from balancer import Balancer, eventually
from cloud import ApiError, rows, until
from operations import Service, destroy, events_held_back, ids, paused, stays, tidy, transactions_on  # noqa: F401
from programs import CONFIG, LOGS, configured, kill_agent, other_host, populated, sql, status, wait_until_settled

STATUS_SOCKET = Path("/run/octavia/status.sock")
TABLES = ("load_balancer", "listener", "pool", "member", "health_monitor")
RECOVERY = 120


def recoveries(lb):
    lines = (LOGS / "driver-agent.log").read_text().splitlines()
    return sum(lb.id in line and "finished a request" in line for line in lines)


def quota_errors():
    used = sql("select " + ", ".join(f"coalesce(sum(in_use_{table}), 0)" for table in TABLES) + " from quotas")
    count = "(select count(*) from {} where provisioning_status != 'DELETED')"
    real = sql("select " + ", ".join(map(count.format, TABLES)))
    return {table: pair for table, pair in zip(TABLES, zip(used, real)) if pair[0] != pair[1]}


def test_a_request_is_finished_once_at_whichever_step_its_agent_is_killed(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    server = cloud.neutron("POST", "ports", port={"network_id": subnet["network_id"]})["fixed_ips"][0]["ip_address"]
    lbs = [Balancer(cloud, subnet, listeners=[populated(subnet, server)]) for _ in range(6)]
    unreported, half_deleted, unwritten, uncommitted, stuck_child, legacy = lbs
    half_deleted.monitor(half_deleted.created["pools"][0])
    # Until it is killed, the agent has no other way to report than the socket that is taken away below.
    usual = CONFIG.read_text()
    CONFIG.write_text(f"{usual}\n[ovn]\nresident_reporter = false\n")
    kill_agent()
    wait_until_settled()
    CONFIG.write_text(usual)

    def members(lb):
        return f"pools/{lb.created['pools'][0]['id']}/members"

    def member_id(lb):
        return lb.created["pools"][0]["members"][0]["id"]

    # As the Python provider leaves them: a pool under an ACTIVE load balancer, and a member that it never deleted.
    sql(f"update pool set provisioning_status = 'PENDING_UPDATE' where load_balancer_id = '{stuck_child.id}'")
    sql(f"update member set provisioning_status = 'PENDING_DELETE' where id = '{member_id(legacy)}'")
    # Nobody is replaced, since Octavia then miscounts quota with any provider.
    batch = [{"address": address, "protocol_port": 80} for address in (server, "10.1.0.250")]
    both = {f"{server}:80", "10.1.0.250:80"}
    database = pymysql.connect(host="127.0.0.1", user="root", database="octavia")
    away = STATUS_SOCKET.rename(STATUS_SOCKET.with_suffix(".away"))
    try:
        body = {"vip_subnet_id": subnet["id"], "listeners": [populated(subnet, server)]}
        created = cloud.octavia("POST", "loadbalancers", loadbalancer=body)
        cloud.octavia("PUT", members(unreported), members=batch)
        eventually(unreported.vips, {f"{unreported.vip}:80": both})
        with paused("neutron"), ThreadPoolExecutor() as threads:
            cloud.octavia("DELETE", f"loadbalancers/{half_deleted.id}?cascade=true")
            eventually(half_deleted.rows, [])
            with paused("nb"):
                cloud.octavia("PUT", members(unwritten), members=batch)
                # Octavia writes a member's new values after the driver has accepted them, so this holds its commit.
                database.cursor().execute("select * from member where id = %s for update", member_id(uncommitted))
                path = f"{members(uncommitted)}/{member_id(uncommitted)}"
                update = threads.submit(cloud.octavia, "PUT", path, member={"admin_state_up": False})
                waiting = "select id from information_schema.processlist where info like 'UPDATE member%'"
                until(lambda: sql(waiting), what="Octavia to wait for the row")
                kill_agent()
                database.rollback()
                update.result()
    finally:
        away.rename(STATUS_SOCKET)
        database.close()

    survivors = [unreported, unwritten, uncommitted, stuck_child, legacy]
    assert [cloud.settle(lb_id, RECOVERY) for lb_id in (created["id"], half_deleted.id)] == ["ACTIVE", "DELETED"]
    eventually(lambda: [lb.unsettled() for lb in survivors], [{}] * 5, RECOVERY)
    backends = [set().union(*lb.vips().values()) for lb in survivors]
    assert backends == [both, both, set(), {f"{server}:80"}, set()]
    eventually(lambda: [recoveries(lb) for lb in lbs], [1] * 6)
    assert quota_errors() == {}

    def ports():
        found = cloud.neutron("GET", f"ports?network_id={subnet['network_id']}")
        return {port["name"] for port in found if port["name"].startswith("ovn-lb-")}

    eventually(ports, {f"ovn-lb-vip-{lb_id}" for lb_id in (created["id"], *(lb.id for lb in survivors))}, RECOVERY)


def test_a_vip_port_that_neutron_confirms_too_late_is_not_left_behind(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    database = pymysql.connect(host="127.0.0.1", user="root", database="neutron")

    def holders():
        found = cloud.neutron("GET", f"ports?network_id={subnet['network_id']}&device_owner=ovn-lb:vip")
        return [port["device_id"] for port in found]

    with configured("[neutron]\ntimeout = 10"):
        # Neutron still answers reads, and finishes the port when the lock goes.
        database.cursor().execute("select * from networks where id = %s for update", subnet["network_id"])
        with pytest.raises(ApiError):
            Balancer(cloud, subnet, vip_address="10.1.0.10")
        database.close()
        until(holders, what="the late port")
        lb = Balancer(cloud, subnet, vip_address="10.1.0.10")
        assert holders() == [f"lb-{lb.id}"]
    lb.delete()
    assert holders() == []


def test_a_second_agent_takes_over_and_a_restart_writes_nothing(cloud, tmp_path):
    (subnet,), (joining,) = cloud.network("10.1.0.0/24"), cloud.network("10.2.0.0/24")
    router, a, b = cloud.router(subnet, gateway=True), cloud.host("a", subnet).serve(), cloud.host("b", subnet).serve()
    lb = Service(cloud, subnet, a.ip, b.ip)
    lb.monitor(lb.back, max_retries_down=3)
    cloud.floating_ip(lb.vip_port_id)
    wait_until_settled()

    with other_host(tmp_path) as (second, there):
        assert (status()["leader"], status(**there)["leader"]) == (True, False)
        kill_agent()
        eventually(lambda: (status().get("leader"), status(**there)["leader"]), (False, True))
        cloud.plug(router, joining)
        b.halt()
        lb.members.append(lb.member(lb.back, "10.1.0.250", subnet))  # Served by the agent that does not lead.
        eventually(lambda: lb.operating(*lb.members, lb.created), ["ONLINE", "ERROR", "ERROR", "DEGRADED"])
        assert lb.attached_to() == ids(subnet, joining, router)
        wait_until_settled(**there)
        time.sleep(3)  # The first agent looks at its last report once more.

        def writes():
            return [sql(f"select id, updated_at from {table} order by id") for table in TABLES], rows("Load_Balancer")

        before = writes()
        with transactions_on(lb) as transactions:
            second.kill()
            wait_until_settled()
            kill_agent()
            wait_until_settled()
            stays(writes, before, seconds=1)
        assert transactions == []


def test_failover_leaves_error_unless_the_vip_port_is_gone(cloud):
    (subnet,) = cloud.network("10.1.0.0/24")
    lbs = kept, lost = [Balancer(cloud, subnet, listeners=[populated(subnet, "10.1.0.10")]) for _ in range(2)]
    with events_held_back():
        for lb in lbs:
            sql(f"update load_balancer set provisioning_status = 'ERROR' where id = '{lb.id}'")
            sql(f"update pool set provisioning_status = 'ERROR' where load_balancer_id = '{lb.id}'")
            destroy(*lb.rows())
        cloud.neutron("DELETE", f"ports/{lost.vip_port_id}")
        for lb in lbs:
            cloud.octavia("PUT", f"loadbalancers/{lb.id}/failover")
        assert [cloud.settle(lb.id) for lb in lbs] == ["ACTIVE", "ERROR"]
    assert (kept.unsettled(), kept.vips(), lost.rows()) == ({}, {f"{kept.vip}:80": {"10.1.0.10:80"}}, [])
