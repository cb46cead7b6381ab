"""Inside a lab: makes a load balancer with the `openstack` client, sends traffic, and stops a member."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from cloud import KERNEL_DATAPATH, Cloud, Host, Json, sh, until

sys.path.insert(0, str(Path(__file__).resolve().parent / "acceptance"))

from meters import meters
from probers import DATABASES

VIP = "10.1.0.10"
CONNECTIONS = 30


def step(text: str) -> None:
    print(f"\n# {text}", flush=True)


def show(command: str, quiet: bool = False) -> None:
    print(f"$ {command}", flush=True)
    subprocess.run(shlex.split(command), check=True, stdout=subprocess.DEVNULL if quiet else None)


class Demo:
    def __init__(self) -> None:
        step("A routed subnet with a client and three servers, each of which answers with its name")
        self.cloud = cloud = Cloud()
        (subnet,) = cloud.network("10.1.0.0/24", name="demo")
        cloud.neutron("PUT", f"subnets/{subnet['id']}", subnet={"name": "demo"})
        self.subnet, self.router = subnet, cloud.router(subnet)
        self.client = cloud.host("client", subnet)
        self.servers = [cloud.host(name, subnet).serve() for name in ("alice", "bob", "carol")]
        print(", ".join(f"{host.name} is {host.ip}" for host in (self.client, *self.servers)))

    def balancer(self) -> dict[str, str]:
        return self.cloud.octavia("GET", "loadbalancers?name=web")[0]

    def change(self, arguments: str) -> None:
        # The client's own --wait looks only every five seconds.
        show(f"openstack loadbalancer {arguments}", quiet=True)
        if (status := self.cloud.settle(self.balancer()["id"])) != "ACTIVE":
            sys.exit(f"The load balancer is {status}; see the logs in {os.environ['LAB_STATE']}/log")

    def traffic(self, expected: list[Host]) -> None:
        names = {host.name for host in expected}

        def answers() -> Counter[str] | None:
            counts = Counter(self.client.ask(VIP, count=CONNECTIONS))
            return counts if set(counts) == names else None

        sh("ovn-nbctl", "--wait=hv", "--timeout=60", "sync")
        counts = until(answers, 60, f"answers from exactly {sorted(names)}")
        print(f"{CONNECTIONS} connections to {VIP}:80:", ", ".join(f"{name} {n}" for name, n in sorted(counts.items())))

    def statuses(self, expected: str) -> None:
        until(lambda: self.balancer()["operating_status"] == expected, 60, f"the load balancer to be {expected}")
        show("openstack loadbalancer member list servers -c name -c address -c operating_status")
        show("openstack loadbalancer list -c name -c provider -c provisioning_status -c operating_status")

    def run(self) -> None:
        step("A load balancer, a listener, a pool, its members and a health monitor")
        self.change(f"create --name web --provider ovn --vip-subnet-id demo --vip-address {VIP}")
        self.change("listener create --name http --protocol TCP --protocol-port 80 web")
        self.change("pool create --name servers --listener http --protocol TCP --lb-algorithm SOURCE_IP_PORT")
        for host in self.servers:
            self.change(f"member create --name {host.name} --address {host.ip} --protocol-port 80 servers")
        self.change("healthmonitor create --name connect --type TCP --delay 1 --timeout 1 --max-retries 1 servers")

        step("Traffic reaches every member")
        self.traffic(self.servers)
        self.statuses("ONLINE")

        step("The rows behind it, in OVN's Northbound database")
        show("ovn-nbctl --columns=name,protocol,vips,ip_port_mappings list Load_Balancer")
        show("ovn-nbctl --columns=vip,options list Load_Balancer_Health_Check")

        *alive, stopped = self.servers
        step(f"The server on {stopped.name} stops: the status says so, and traffic avoids it")
        stopped.halt()
        self.statuses("DEGRADED")
        self.traffic(alive)
        if shutil.which("octavia-ovn-agent"):  # Not with another provider.
            show("octavia-ovn-agent explain web")
            self.diagnose(alive)

    def diagnose(self, alive: list[Host]) -> None:
        def problems() -> list[Json]:
            return json.loads(sh("octavia-ovn-agent", "list", "--problems", "--format", "json"))["load_balancers"]

        step("Someone takes the subnet off its router: the status stays, and one command names the cause")
        self.cloud.unplug(self.router, self.subnet)
        until(problems, what="the problem to show")
        show("octavia-ovn-agent list --problems")
        self.cloud.plug(self.router, self.subnet)
        step("With the subnet back on the router")
        self.traffic(alive)
        show("octavia-ovn-agent list --problems")
        if problems():
            sys.exit("A load balancer that answers has a problem")

    def statistics(self) -> None:
        def counted() -> int:
            return self.cloud.octavia("GET", f"loadbalancers/{self.balancer()['id']}/stats")["total_connections"]

        step("With a meter on each chassis, Octavia's statistics count the traffic")
        print("$ octavia-ovn-meter &", flush=True)
        with meters("lab"):
            self.traffic(self.servers[:-1])
            until(lambda: counted() >= CONNECTIONS, 60, "the connections to be counted")
            show("openstack loadbalancer stats show web")
            show("octavia-ovn-agent list --sort traffic")

    def http_monitor(self) -> None:
        step("With the prober, an HTTP monitor asks each server for a page")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        print("$ octavia-ovn-prober &", flush=True)
        subprocess.Popen(["lab", "on", "lab", "octavia-ovn-prober"], env=os.environ | DATABASES, **quiet)
        until(lambda: json.loads(sh("octavia-ovn-agent", "status", "--format=json"))["probers"], what="the prober")
        self.servers[-1].serve()
        pages = [Path(tempfile.mkdtemp(), "healthz") for _ in self.servers]
        for host, page in zip(self.servers, pages):
            page.touch()
            web = [sys.executable, "-m", "http.server", "8080", "--directory", page.parent]
            subprocess.Popen(["ip", "netns", "exec", host.namespace, *web], **quiet)
            self.change(f"member set --monitor-port 8080 servers {host.name}")
        self.change("healthmonitor delete connect")
        self.change(
            "healthmonitor create --type HTTP --url-path /healthz --delay 1 --timeout 1 --max-retries 1 servers"
        )
        self.traffic(self.servers)

        sick, *well = self.servers
        step(f"{sick.name} still accepts connections, but its page is gone: traffic avoids it")
        pages[0].unlink()
        self.traffic(well)
        self.statuses("DEGRADED")
        show(f"octavia-ovn-agent explain {self.balancer()['id']}")

    def explain(self) -> None:
        lab = f"LAB_NAME={os.environ['LAB_NAME']} lab/lab"
        step("The lab is still running. As root, in the checkout:")
        print(f"{lab} run openstack loadbalancer status show web")
        print(f"{lab} run ovn-nbctl list Load_Balancer")
        print(f"{lab} run ip netns exec {self.client.namespace} bash -c 'cat </dev/tcp/{VIP}/80'")
        print(f"{lab} run bash    # a shell inside; logs are in $LAB_STATE/log")
        print(f"{lab} down")

    def clean_up(self) -> None:
        step("Deleting it leaves no row")
        lb_id = self.balancer()["id"]
        show("openstack loadbalancer delete --cascade web")
        self.cloud.settle(lb_id)
        until(lambda: not sh("ovn-nbctl", "lb-list"), what="the rows to go")
        show("ovn-nbctl lb-list")


if __name__ == "__main__":
    demo = Demo()
    demo.run()
    if KERNEL_DATAPATH and shutil.which("octavia-ovn-meter"):
        demo.statistics()
    if shutil.which("octavia-ovn-prober"):
        demo.http_monitor()
    if "--keep" in sys.argv:
        demo.explain()
    else:
        demo.clean_up()
