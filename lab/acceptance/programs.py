"""The provider's own programs, as an operator runs them."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from balancer import Balancer
from cloud import Json, sh, until

AGENT, SYNC = "octavia-ovn-agent", "octavia-ovn-db-sync-util"
CONFIG = Path("/etc/octavia/octavia.conf")
LOGS = Path(os.environ["LAB_STATE"], "log")
# The Python provider of the lab's OpenStack release.
REFERENCE = Path(os.environ["LAB_HOME"], f"reference-{os.environ['LAB_OPENSTACK']}".removesuffix("-2026.2"))


def run(*argv: object, **env: str) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in argv]
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, timeout=300)


def run_json(*argv: object, **env: str) -> tuple[int, Json]:
    done = run(*argv, "--format", "json", **env)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def problems(lb: Balancer) -> list[str]:
    """The codes that `explain` gives, each once."""
    return sorted({problem["code"] for problem in run_json(AGENT, "explain", lb.id)[1]["problems"]})


def status(**env: str) -> Json:
    """Empty while no agent answers."""
    done = run(AGENT, "status", "--format", "json", **env)
    return json.loads(done.stdout) if done.returncode == 0 else {}


def wait_until_settled(**env: str) -> None:
    """Until the agent leads, has compared everything with Octavia, and is idle."""

    def is_settled() -> bool:
        now = status(**env)
        return bool(now) and now["compared_with_octavia"] and not now["queue"]["oldest"]

    until(is_settled, 90, "the leader to settle")


def kill_agent(number: int = signal.SIGKILL) -> None:
    """Only the process that octavia-driver-agent supervises."""
    group = Path("/run/pids/driver-agent").read_text().strip()
    os.kill(int(sh("pgrep", "--pgroup", group, "--full", f"bin/{AGENT}")), number)


@contextmanager
def configured(text: str) -> Iterator[None]:
    """Appends to octavia.conf, and has the agent started again, both now and at the end."""
    before = CONFIG.read_text()

    def switch(content: str) -> None:
        CONFIG.write_text(content)
        kill_agent()
        wait_until_settled()

    try:
        switch(f"{before}\n{text}\n")
        yield
    finally:
        switch(before)


@contextmanager
def other_host(
    folder: Path, under: Sequence[str] = (), **env: str
) -> Iterator[tuple[subprocess.Popen[bytes], dict[str, str]]]:
    """A second agent with a socket of its own. Also yields the environment in which commands reach it."""
    (folder / "status.sock").symlink_to("/run/octavia/status.sock")
    own = {"OS_DRIVER_AGENT__STATUS_SOCKET_PATH": f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}/status.sock"}
    with subprocess.Popen([*under, AGENT], env=os.environ | own | env) as agent:
        try:
            until(lambda: status(**own).get("northbound", {}).get("ok"), what="the second agent")
            yield agent, own
        finally:
            agent.terminate()


def sql(query: str, database: str = "octavia") -> list[str]:
    return sh("mariadb", "--batch", "--skip-column-names", database, "-e", query).split()


def populated(subnet: Json, *addresses: str, protocol: str = "TCP", **listener: object) -> Json:
    """A listener on port 80 with its pool and members, for a fully populated create."""
    members = [{"address": address, "protocol_port": 80, "subnet_id": subnet["id"]} for address in addresses]
    pool = {"name": protocol, "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", "members": members}
    return {"protocol": protocol, "protocol_port": 80, "default_pool": pool, **listener}
