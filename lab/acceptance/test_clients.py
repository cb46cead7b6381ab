"""The OpenTofu and Ansible examples, run by the real clients as a tenant. `./dev acceptance` installs the clients."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from balancer import eventually, who_answers
from cloud import KEYSTONE, rows

EXAMPLES = Path(__file__).parents[2] / "examples"
TOOLS = Path(os.environ["LAB_HOME"], "tools")


class Client:
    """`apply` returns how many things the client says it changed."""

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self.folder, self.env = folder, env

    def run(self, program: Path, *arguments: str, **env: str) -> str:
        env = os.environ | self.env | {"HOME": str(self.folder)} | env
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run([program, *arguments], cwd=self.folder, env=env, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class OpenTofu(Client):
    example = "opentofu"

    def tofu(self, command: str) -> str:
        # An override takes the place of `tofu init`, which would need the network.
        plugin = next((TOOLS / "opentofu/plugins").rglob("terraform-provider-openstack_*")).parent
        override = f'"terraform-provider-openstack/openstack" = "{plugin}"'
        config = self.folder / "cli.tfrc"
        config.write_text(f"provider_installation {{\n dev_overrides {{\n {override}\n }}\n}}\n")
        env = {"TF_CLI_CONFIG_FILE": str(config), "OS_USE_OCTAVIA": "true"}
        return self.run(TOOLS / "opentofu/bin/tofu", command, "-auto-approve", "-no-color", **env)

    def apply(self, retired_members: list[str], **variables: object) -> int:
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(variables))
        (counts,) = re.findall(r"(\d+) added, (\d+) changed, (\d+) destroyed", self.tofu("apply"))
        return sum(map(int, counts))

    def destroy(self) -> None:
        self.tofu("destroy")


class Ansible(Client):
    example = "ansible"

    def apply(self, **variables: object) -> int:
        program = TOOLS / "ansible/bin/ansible-playbook"
        # Each task starts a Python, which would compile the whole SDK again.
        env = {"LC_ALL": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": ""}
        said = self.run(program, "loadbalancer.yml", "-e", json.dumps(variables), **env)
        (changed,) = re.findall(r"ok=\d+ +changed=(\d+)", said)
        return int(changed)

    def destroy(self) -> None:
        assert self.apply(state="absent") == 1


@pytest.mark.parametrize("kind", [OpenTofu, Ansible], ids=lambda kind: kind.example)
def test_an_example_is_applied_twice_changed_and_destroyed(cloud, tenant, tmp_path, kind):
    (subnet,) = tenant.network("10.1.0.0/24")
    cloud.router(subnet)
    visitor, (a, b, c) = cloud.host("client", subnet), (cloud.host(name, subnet).serve() for name in "abc")
    name = cloud.call("GET", f"{KEYSTONE}/projects/{tenant.project_id}")["name"]
    folder = shutil.copytree(EXAMPLES / kind.example, tmp_path / "example")
    client = kind(folder, {"OS_AUTH_URL": KEYSTONE, "OS_USERNAME": name, "OS_PROJECT_NAME": name})

    def written():
        kinds = ("loadbalancers", "listeners", "pools", "healthmonitors")
        return [[it["id"] for it in tenant.octavia("GET", path)] for path in kinds], rows("Load_Balancer")

    def apply_twice(servers, retired, interval):
        variables = {"members": [host.ip for host in servers], "retired_members": [host.ip for host in retired]}
        variables |= {"subnet_id": subnet["id"], "probe_interval": interval}
        assert client.apply(**variables) > 0
        (lb,) = tenant.octavia("GET", "loadbalancers")
        assert (lb["provider"], tenant.settle(lb["id"])) == ("ovn", "ACTIVE")
        eventually(lambda: who_answers(visitor, lb["vip_address"]), {host.name for host in servers}, 30)
        assert [check["options"]["interval"] for check in rows("Load_Balancer_Health_Check")] == [str(interval)]
        members = f"pools/{lb['pools'][0]['id']}/members"
        # The first probes' results go into the rows too.
        eventually(lambda: {it["operating_status"] for it in tenant.octavia("GET", members)}, {"ONLINE"}, 30)
        before = written()
        assert (client.apply(**variables), written()) == (0, before)
        return lb["id"]

    assert apply_twice([a, b], [], 5) == apply_twice([b, c], [a], 7)

    client.destroy()
    eventually(written, ([[]] * 4, []))
    eventually(lambda: [port for port in cloud.neutron("GET", "ports") if port["name"].startswith("ovn-lb-")], [])
