"""The agent against a three-member Northbound cluster behind TLS. It rebuilds the lab, so it has one to itself."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from balancer import Balancer, eventually
from cloud import sh, until
from operations import Service, ids
from programs import CONFIG, LOGS, SYNC, kill_agent, run, status, wait_until_settled

FOLDER = Path("/run/cluster")
MEMBERS = range(3)
PLAIN, TLS = (
    ",".join(f"{kind}:127.0.0.1:{base + n}" for n in MEMBERS) for kind, base in [("tcp", 7100), ("ssl", 7200)]
)


def pki(*words):
    subprocess.run(["ovs-pki", f"--dir={FOLDER}/pki", f"--log={FOLDER}/pki.log", "-b", *words], cwd=FOLDER, check=True)


def start(n):
    files = [f"--private-key={FOLDER}/server-privkey.pem", f"--certificate={FOLDER}/server-cert.pem"]
    files.append(f"--ca-cert={FOLDER}/pki/switchca/cacert.pem")
    remotes = [f"--remote=ptcp:{7100 + n}:127.0.0.1", f"--remote=pssl:{7200 + n}:127.0.0.1"]
    with (LOGS / "cluster.log").open("a") as log:
        return subprocess.Popen(
            ["ovsdb-server", f"{FOLDER}/{n}.db", f"--unixctl={FOLDER}/{n}.ctl", *files, *remotes], stderr=log
        )


def form_cluster():
    FOLDER.mkdir()
    pki("init")
    for name in ("server", "agent"):
        pki("req+sign", name, "switch")
    sh("lab", "kill", "neutron", "northd", "controller", "vswitchd", "nb")
    raft = [f"unix:{FOLDER}/{n}.raft" for n in MEMBERS]
    sh("ovsdb-tool", "--election-timer=2000", "create-cluster", f"{FOLDER}/0.db", "/run/lab/nb.db", raft[0])
    for n in MEMBERS[1:]:
        sh("ovsdb-tool", "join-cluster", f"{FOLDER}/{n}.db", "OVN_Northbound", raft[n], raft[0])
    servers = [start(n) for n in MEMBERS]
    for n in MEMBERS:
        joined = ("ovsdb-client", "--timeout=5", "wait", f"tcp:127.0.0.1:{7100 + n}", "OVN_Northbound", "connected")
        until(lambda: run(*joined).returncode == 0, 60, "the cluster to form")
    neutron = Path("/etc/neutron/neutron.conf")
    neutron.write_text(neutron.read_text().replace("tcp:127.0.0.1:6641", PLAIN))
    os.environ["OVN_NB_DB"] = PLAIN
    sh("lab", "start", "neutron")
    return servers


def leader():
    """The member that the agent follows."""
    return int(until(lambda: (it := status()["northbound"])["ok"] and it["detail"], 60, "a leader")[-1])


def claimants() -> list[int]:
    """The members that take themselves for the leader."""
    states = (sh("ovs-appctl", "-t", f"{FOLDER}/{n}.ctl", "cluster/status", "OVN_Northbound") for n in MEMBERS)
    return [n for n, state in zip(MEMBERS, states) if "Role: leader" in state]


def renew_certificate(key):
    """The agent presents the new files at its next connection, without a restart."""

    def reconnect():
        for n in MEMBERS:
            sh("ovs-appctl", "-t", f"{FOLDER}/{n}.ctl", "ovsdb-server/reconnect")

    uptime = status()["uptime_seconds"]
    pki("req+sign", "successor", "switch")
    (FOLDER / "successor-cert.pem").rename(FOLDER / "agent-cert.pem")
    reconnect()
    until(lambda: not status()["northbound"]["ok"], 30, "the old key to fail with the new certificate")
    (FOLDER / "successor-privkey.pem").rename(key)
    wait_until_settled()
    assert status()["uptime_seconds"] >= uptime


def test_requests_and_events_survive_the_loss_of_the_clusters_leader(cloud):
    servers = form_cluster()
    key = FOLDER / "renewed-privkey.pem"
    options = f"ovn_nb_connection = {TLS}\novn_nb_private_key = {key}\novn_nb_certificate = {FOLDER}/agent-cert.pem"
    CONFIG.write_text(f"{CONFIG.read_text()}\n{options}\novn_nb_ca_cert = {FOLDER}/pki/switchca/cacert.pem\n")
    kill_agent()
    until(lambda: f"{key}" in (it := status().get("northbound", {}).get("detail", "")) and "ovn_nb_private_key" in it)
    (FOLDER / "agent-privkey.pem").rename(key)
    wait_until_settled()

    renew_certificate(key)
    cloud.warm_up()
    (subnet,), (joining,) = cloud.network("10.1.0.0/24"), cloud.network("10.2.0.0/24")
    router, lbs = cloud.router(subnet), [Service(cloud, subnet) for _ in range(2)]
    addresses = [f"10.1.0.{n}" for n in range(200, 208)]

    def fill(lb: Balancer):
        for address in addresses:
            cloud.octavia("POST", f"pools/{lb.back['id']}/members", member={"address": address, "protocol_port": 80})
            assert cloud.settle(lb.id, 120) == "ACTIVE"

    def filled(count):
        until(lambda: len(cloud.octavia("GET", f"pools/{lbs[0].back['id']}/members")) >= count, 120, "progress")

    with ThreadPoolExecutor() as threads:
        filling = [threads.submit(fill, lb) for lb in lbs]
        filled(2)
        servers[killed := leader()].kill()
        filled(4)
        servers[killed] = start(killed)
        frozen = servers[leader()]
        frozen.send_signal(signal.SIGSTOP)
        for future in filling:
            future.result()
        frozen.send_signal(signal.SIGCONT)
    # Until it hears of its successor, the thawed member answers as the leader, with the rows that it had.
    until(lambda: len(claimants()) == 1, 60, "the members to agree on a leader")

    backends = {f"{address}:80" for address in addresses}
    assert [(lb.unsettled(), lb.vips()) for lb in lbs] == [({}, {f"{lb.vip}:80": backends}) for lb in lbs]
    cloud.plug(router, joining)
    eventually(lambda: [lb.attached_to() for lb in lbs], [ids(subnet, joining, router)] * 2, 30)
    assert run(SYNC, "--dry-run").stdout == "2 intact, 0 to be repaired, 0 skipped, 0 failed\n"
