"""A rolling upgrade: one API host still runs the Python provider, and both write to the same load balancer."""

import os
import subprocess
import time
from pathlib import Path

import pytest
import requests
from balancer import Balancer, eventually, who_answers
from cloud import Cloud, until
from operations import tidy  # noqa: F401
from programs import LOGS, REFERENCE, SYNC, run

OLD_HOST = "127.0.0.1:9877"


class OldHost(Cloud):
    def octavia(self, method, path, **body):
        return self.call(method, f"http://{OLD_HOST}/v2/lbaas/{path}", body or None)


@pytest.fixture
def old_host():
    path = f"{REFERENCE}:{Path(__file__).parents[1]}"
    options = ["--no-control-socket", "--threads=4", "--keep-alive=600", "--timeout=600", "--graceful-timeout=3"]
    command = ["gunicorn", "--bind", OLD_HOST, *options, "wsgi_app:load('octavia')"]

    def answers():
        try:
            return requests.get(f"http://{OLD_HOST}/", timeout=60).ok
        except requests.ConnectionError:
            return False

    with (LOGS / "old-host.log").open("w") as log:
        api = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, stdout=log, stderr=log)
    try:
        until(answers, 90, "the old host's API")
        yield OldHost()
    finally:
        api.terminate()


def test_both_providers_change_one_load_balancer_in_turn(cloud, old_host):
    (subnet,) = cloud.network("10.1.0.0/24")
    cloud.router(subnet)
    client, (a, b, c) = cloud.host("client", subnet), (cloud.host(name, subnet).serve() for name in "abc")
    lb = Balancer(old_host, subnet)

    def on(host):
        time.sleep(1)  # The Python provider reports some requests twice.
        lb.cloud = host
        return lb

    def expect(servers, protocol="tcp"):
        eventually(lambda: who_answers(client, lb.vip, protocol=protocol), servers, timeout=20)

    listener = on(cloud).listener()
    pool = on(old_host).pool(listener)
    member_a = on(cloud).member(pool, a.ip, subnet)
    member_b = on(old_host).member(pool, b.ip, subnet)
    expect({"a", "b"})

    members = f"pools/{pool['id']}/members"
    on(cloud).change("PUT", f"{members}/{member_a['id']}", member={"weight": 0})
    on(old_host).member(pool, c.ip, subnet)
    expect({"b", "c"})

    udp = on(old_host).pool(on(old_host).listener(protocol="UDP"))
    on(cloud).member(udp, a.ip, subnet)
    expect({"a"}, "udp")

    monitor = on(cloud).monitor(pool)
    on(old_host).change("PUT", f"{members}/{member_b['id']}", member={"admin_state_up": False})
    expect({"c"})
    on(cloud).change("PUT", f"{members}/{member_b['id']}", member={"admin_state_up": True})
    on(old_host).change("DELETE", f"healthmonitors/{monitor['id']}")
    expect({"b", "c"})

    eventually(lambda: run(SYNC, "--dry-run").stdout, "1 intact, 0 to be repaired, 0 skipped, 0 failed\n", 30)
    assert (lb.unsettled(), lb.operating(member_a)) == ({}, ["DRAINING"])

    on(cloud).change("PUT", f"listeners/{listener['id']}", listener={"allowed_cidrs": ["192.0.2.0/24"]})
    on(old_host).delete()
    eventually(lambda: (lb.rows(), run("ovn-nbctl", "--bare", "find", "ACL", "priority=30000").stdout), ([], ""), 30)
