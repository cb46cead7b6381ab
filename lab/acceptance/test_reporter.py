"""The resident reporter does what Octavia's status socket does, and the agent does without it when it must."""

import json
import os
import re
import signal
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pymysql
import pytest
from balancer import Balancer
from cloud import sh, until
from operations import restart, tidy  # noqa: F401
from programs import AGENT, CONFIG, configured, kill_agent, populated, run, run_json, sql, status, wait_until_settled

OFF = "[ovn]\nresident_reporter = false"
pytestmark = pytest.mark.skipif(OFF in CONFIG.read_text(), reason="this lab has the reporter switched off")

OCTAVIA, REPORTER = Path("/run/octavia/status.sock"), Path("/run/octavia/ovn-reporter.sock")
OK = {"status_code": 200}
LONG_AGO = datetime(2020, 1, 1)
NOBODY = str(uuid.uuid4())
KINDS = ("members", "healthmonitors", "pools", "l7rules", "l7policies", "listeners", "loadbalancers")


def frame(message):
    body = json.dumps(message).encode()
    return b"%d\n%s" % (len(body), body)


def read(replies):
    header = replies.readline()
    return json.loads(replies.read(int(header))) if header else None


@contextmanager
def connected(path):
    with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as replies:
        peer.settimeout(60)
        peer.connect(str(path))
        if path == REPORTER:
            assert read(replies) == {"ready": True}
        yield peer, replies


def send(path, message):
    with connected(path) as (peer, replies):
        peer.sendall(message if isinstance(message, bytes) else frame(message))
        return read(replies)


def reporter_pids():
    group = Path("/run/pids/driver-agent").read_text().strip()
    return [int(pid) for pid in run("pgrep", "--pgroup", group, "--full", "resident reporter").stdout.split()]


def freeze(pid):
    """A signal reaches one thread first, and the others run on until that one has had its turn."""
    os.kill(pid, signal.SIGSTOP)
    until(lambda: set(sh("ps", "-L", "-o", "state=", "-p", str(pid)).split()) == {"T"}, what="every thread to stop")


def route():
    return status().get("reports", {}).get("via")


def wait_for_reporter():
    until(lambda: route() == "resident-reporter", 90, "the resident reporter")


def forks_during(action):
    """Whether Octavia's status socket was needed: its children's page faults show once it has reaped them."""
    listener = sh("pgrep", "--oldest", "--full", "octavia-driver-agent - status_listener").strip()

    def faults():
        until(lambda: not run("pgrep", "--parent", listener).stdout, what="the listener's children to end")
        return Path("/proc", listener, "stat").read_text().rpartition(")")[2].split()[8]

    before = faults()
    action()
    return faults() != before


def rename(lb):
    lb.change("PUT", f"loadbalancers/{lb.id}", loadbalancer={"name": uuid.uuid4().hex})


def database():
    return pymysql.connect(host="127.0.0.1", user="root", database="octavia", autocommit=True)


def dump():
    with database() as connection, connection.cursor() as cursor:
        tables = {}
        for table in sql("show tables"):
            cursor.execute(f"select * from `{table}`")
            tables[table] = sorted(cursor.fetchall(), key=repr)
        return tables


def restore(tables):
    with database() as connection, connection.cursor() as cursor:
        cursor.execute("set foreign_key_checks = 0")
        for table in (table for table, rows in dump().items() if rows != tables[table]):
            cursor.execute(f"delete from `{table}`")
            for row in tables[table]:
                cursor.execute(f"insert into `{table}` values %s", [row])


def without_clock(tables):
    """Of a time, only whether it was touched."""

    def plain(value):
        return value != LONG_AGO if isinstance(value, datetime) else value

    return {table: [tuple(map(plain, row)) for row in rows] for table, rows in tables.items()}


@pytest.fixture
def lb(cloud):
    until(REPORTER.exists, 90, "the reporter's socket")
    (subnet,) = cloud.network("10.1.0.0/24")
    listeners = [populated(subnet, "10.1.0.10", "10.1.0.11", protocol=protocol) for protocol in ("TCP", "UDP")]
    return Balancer(cloud, subnet, listeners=listeners)


@pytest.fixture
def objects(lb):
    """The ids of a whole load balancer, by kind. The agent stands still, and the tables are put back afterwards."""
    pools = lb.created["pools"]
    members = [member["id"] for pool in pools for member in pool["members"]]
    monitor = lb.monitor(next(pool for pool in pools if pool["protocol"] == "TCP"))
    wait_until_settled()
    kill_agent(signal.SIGSTOP)
    for table in ("load_balancer", "listener", "pool", "member", "health_monitor"):
        sql(f"update {table} set updated_at = '{LONG_AGO}'")
    sql(f"insert into tags (resource_id, tag) values ('{members[0]}', 'tagged')")
    before = dump()
    yield {
        "members": members,
        "healthmonitors": [monitor["id"]],
        "pools": [pool["id"] for pool in pools],
        "listeners": [listener["id"] for listener in lb.created["listeners"]],
        "loadbalancers": [lb.id],
    }
    restore(before)
    kill_agent(signal.SIGCONT)


def records(objects, *kinds, **statuses):
    return {kind: [{"id": each, **statuses} for each in objects[kind]] for kind in kinds or objects}


def conversations(objects):
    """Each starts from the same tables."""
    member, other, *_ = objects["members"]
    gone, failed = {"provisioning_status": "DELETED"}, {"provisioning_status": "ERROR", "operating_status": "ERROR"}
    parent = records(objects, "loadbalancers", **failed)
    return {
        "statuses": [records(objects, **failed), records(objects, operating_status="ONLINE"), records(objects)],
        "a cascade, twice": [records(objects, **gone)] * 2,
        "one kind at a time": [records(objects, kind, **gone) for kind in objects],
        "parents first": [records(objects, kind, **gone) for kind in ("loadbalancers", "pools", "members")],
        "a repeated record": [{"members": [{"id": member, **gone}] * 2}],
        "a bad record in the middle": [
            {"members": [{"id": member, **gone}, bad, {"id": other, **gone}], **parent}
            for bad in ({"id": other, "operating_status": "FINE"}, failed, "text", {"id": {"a": 1}, **gone})
        ],
        "unknown ids": [
            {kind: [{"id": NOBODY, **failed}] for kind in ("members", "healthmonitors", "pools", "loadbalancers")},
            {"listeners": [{"id": NOBODY, **failed}], **parent},
            {kind: [{"id": NOBODY, **gone}] for kind in KINDS},
            {"members": [{"id": None, **gone}, {"id": "\N{SNOWMAN}", **gone}]},
        ],
        "bad shapes": [{}, {"strangers": [1]}, [], None, {"members": 7}, b"2\n{]", b"x\n", b"0\n"],
    }


def comparable(reply):
    """The text of a database error quotes the statement, with its times and the reporter's lock on a deleted row."""
    text = json.dumps(reply, sort_keys=True).replace(" FOR UPDATE", "")
    return re.sub(r"datetime\.datetime\(.*?\)", "now", text)


def test_both_ways_give_the_same_replies_and_tables(objects):
    start, codes = dump(), set()
    for name, messages in conversations(objects).items():
        outcomes = []
        for path in (OCTAVIA, REPORTER):
            restore(start)
            outcomes.append([(send(path, message), without_clock(dump())) for message in messages])
        for message, (expected, wanted), (reply, tables) in zip(messages, *outcomes):
            assert comparable(reply) == comparable(expected), (name, message)
            assert tables == wanted, (name, message)
            codes.add(reply and reply["status_code"])
        assert (tables == without_clock(start)) == (name in ("unknown ids", "bad shapes")), name
    assert codes == {200, 500, None}


def test_both_ways_free_a_vip_that_octavia_owns(cloud, lb, objects):
    start, outcomes = dump(), []
    for path in (OCTAVIA, REPORTER):
        restore(start)
        body = {"network_id": lb.created["vip_network_id"], "device_owner": "Octavia"}
        port = cloud.neutron("POST", "ports", port=body)["id"]
        sql(f"update vip set octavia_owned = 1, port_id = '{port}' where load_balancer_id = '{lb.id}'")
        assert send(path, records(objects, provisioning_status="DELETED")) == OK
        assert cloud.neutron("GET", f"ports?id={port}") == []
        sql(f"update vip set port_id = null where port_id = '{port}'")
        outcomes.append(without_clock(dump()))
    assert outcomes[0] == outcomes[1]


def test_it_never_works_from_an_old_snapshot(objects):
    def deletion(member):
        return {"members": [{"id": member, "provisioning_status": "DELETED"}]}

    first, second, *_ = objects["members"]
    start = dump()
    sql(f"delete from member where id = '{second}'")
    # Each of these reads, and ends without a commit.
    for message in (deletion(second), deletion({"a": 1}), {"listeners": [{"id": NOBODY, "operating_status": "ERROR"}]}):
        for _ in range(10):  # On every pooled connection.
            send(REPORTER, message)
    restore(start)
    sql("update quotas set in_use_member = 40")
    sql(f"update member set provisioning_status = 'DELETED' where id = '{first}'")
    assert [send(REPORTER, deletion(member)) for member in (first, second)] == [OK, OK]
    assert sql(f"select id from member where id in ('{first}', '{second}')") == []
    assert sql(f"select in_use_member from quotas join pool using (project_id) where id = '{objects['pools'][0]}'") == [
        "39"
    ]


@pytest.mark.parametrize("kind", ["members", "healthmonitors", "pools", "listeners", "loadbalancers"])
def test_two_reports_of_one_deletion_at_once_release_its_quota_once(objects, kind):
    """The leader finishes a request whose agent has gone, while that agent's report may still wait for a row."""
    message = {kind: [{"id": objects[kind][0], "provisioning_status": "DELETED"}]}
    columns = [f"in_use_{table}" for table in ("load_balancer", "listener", "pool", "member", "health_monitor")]
    sql(f"update quotas set {', '.join(f'{column} = 40' for column in columns)}")
    start = dump()
    assert send(REPORTER, message) == OK
    once = dump()["quotas"]
    assert once != start["quotas"]
    restore(start)
    waiting = "select id from information_schema.processlist where info like 'SELECT %FOR UPDATE'"
    with ThreadPoolExecutor(2) as threads, database() as holder:
        holder.begin()
        holder.cursor().execute("select * from quotas for update")
        replies = [threads.submit(send, REPORTER, message) for _ in range(2)]
        until(lambda: len(sql(waiting)) == 2, what="both messages to wait")
    assert [reply.result() for reply in replies] == [OK] * 2
    assert dump()["quotas"] == once


def test_messages_that_wait_for_a_row_hold_up_no_other(objects):
    locked, free = ({"members": [{"id": each, "operating_status": "ERROR"}]} for each in objects["members"][:2])
    waiting = "select id from information_schema.processlist where info like 'UPDATE member%'"
    with ThreadPoolExecutor(8) as threads, database() as holder:
        holder.begin()
        holder.cursor().execute("select * from member where id = %s for update", objects["members"][0])
        replies = [threads.submit(send, REPORTER, locked) for _ in range(8)]
        until(lambda: len(sql(waiting)) == 8, what="eight messages to wait")
        assert send(REPORTER, free) == OK
        assert not any(reply.done() for reply in replies)
    assert [reply.result() for reply in replies] == [OK] * 8


def test_a_message_that_it_takes_late_is_not_applied(objects):
    (pid,), before = reporter_pids(), dump()
    with connected(REPORTER) as (peer, replies):
        freeze(pid)
        peer.sendall(frame(records(objects, provisioning_status="ERROR")))
        time.sleep(3.2)
        os.kill(pid, signal.SIGCONT)
        assert read(replies)["status_code"] == 408
    assert dump() == before


def test_it_takes_the_agents_reports_and_survives_a_restart_of_the_database(lb):
    pids = reporter_pids()
    assert REPORTER.stat().st_mode & 0o777 == 0o600
    assert re.search(r"reports +resident reporter", run(AGENT, "status").stdout)
    sql("set global innodb_flush_log_at_trx_commit = 1")  # Or the lab's database loses its last second when killed.
    rename(lb)
    restart("mysql")
    sql("set global innodb_flush_log_at_trx_commit = 1")
    assert not forks_during(lambda: rename(lb))
    sh("lab", "kill", "mysql")
    try:
        assert "database" in status()["reports"]["detail"] and route() == "status-socket"
    finally:
        sh("lab", "start", "mysql")
    wait_for_reporter()
    assert not forks_during(lambda: rename(lb))
    assert reporter_pids() == pids


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "stuck"])
def test_reports_go_to_octavias_socket_until_it_is_replaced(lb, number):
    (pid,) = reporter_pids()
    supervisor = int(sh("ps", "-o", "ppid=", str(pid)))
    freeze(supervisor)  # Or the replacement might come before the report.
    try:
        os.kill(pid, number)
        assert forks_during(lambda: rename(lb))
        assert route() == "status-socket"
    finally:
        os.kill(supervisor, signal.SIGCONT)
    until(lambda: reporter_pids() not in ([], [pid]), what="a new reporter")
    wait_for_reporter()
    assert not forks_during(lambda: rename(lb))


def test_it_can_be_switched_off(lb):
    with configured(OFF):
        assert forks_during(lambda: rename(lb))
        restart("driver-agent")
        assert (reporter_pids(), route()) == ([], "status-socket")
        code, report = run_json(AGENT, "check")
        (line,) = (check for check in report["checks"] if check["name"] == "reports")
        assert code == 0 and "resident_reporter" in line["detail"]
        rename(lb)
    restart("driver-agent")
    wait_for_reporter()
