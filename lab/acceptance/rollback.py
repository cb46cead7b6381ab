#!/usr/bin/env python3
"""Goes back to the Python provider under traffic, from load balancers that need more rows than it handles.

Usage, from outside any lab: rollback.py PROVIDER
"""

import sys
import threading

from upgrade import INSIDE, PATIENT, SWAP, outside, reaches

if INSIDE:
    from balancer import who_answers
    from cloud import Cloud, rows, sh
    from operations import RELEASE, Service, probed, stays, wait_for_agent
    from programs import SYNC, run


def install(provider: str) -> None:
    print(SWAP + provider, flush=True)
    input()
    wait_for_agent()


def inside(provider: str) -> None:
    install(provider)
    cloud = Cloud()
    (subnet,) = cloud.network("10.1.0.0/24")
    cloud.router(subnet, gateway=True)
    a, b, c = (cloud.host(name, subnet).serve().serve(8080) for name in "abc")
    client, visitor, lb = cloud.host("client", subnet), cloud.outside_host("visitor"), Service(cloud, subnet)
    for host, weight in ((a, 1), (b, 1), (c, 0)):
        lb.member(lb.back, host.ip, subnet, monitor_port=8080, weight=weight)
    lb.monitor(lb.back, **PATIENT)
    sticky = lb.pool(lb.listener(81), lb_algorithm="SOURCE_IP")
    lb.member(sticky, a.ip, subnet)
    fip = cloud.floating_ip(lb.vip_port_id)["floating_ip_address"]
    flows = [(client, lb.vip, 80, {"a", "b"}), (client, lb.vip, 81, {"a"}), (visitor, fip, 80, {"a", "b"})]
    for host, address, port, servers in flows:
        reaches(lambda: who_answers(host, address, port), servers)
    assert (len(lb.rows()), set(lb.helpers())) == (2, {"probes", "draining"})

    answers, done = [], threading.Event()

    def send() -> None:
        while not done.wait(0.05):
            answers.extend(name in servers for host, ip, port, servers in flows for name in host.ask(ip, port, 3))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        preview, refused = run(SYNC, "--for-rollback", "--dry-run"), run(SYNC, "--for-rollback")
        assert (preview.returncode, refused.returncode, len(lb.rows())) == (3, 2, 2), (preview, refused)
        assert all(word in preview.stdout for word in ("stickiest", "monitor_port", "weight 0")), preview.stdout
        sh("lab", "kill", "driver-agent")
        prepared = run(SYNC, "--for-rollback")
        assert (prepared.returncode, len(lb.rows()), lb.helpers()) == (0, 1, {}), prepared
        install("reference")
    finally:
        done.set()
        sender.join()
    assert answers and all(answers), f"{answers.count(False)} of {len(answers)} connections failed"
    print(f"all {len(answers)} connections were served", flush=True)

    lb.member(sticky, b.ip, subnet)
    reaches(lambda: lb.vips()[f"{lb.vip}:81"], {f"{a.ip}:80", f"{b.ip}:80"})
    lb.change("PUT", f"listeners/{lb.front['id']}", listener={"admin_state_up": False})
    reaches(lambda: who_answers(client, lb.vip), {"-"})
    # Version 6.0.1 cannot delete members while a listener is disabled, even in rows that it made itself.
    if RELEASE == "2024.1":
        lb.change("PUT", f"listeners/{lb.front['id']}", listener={"admin_state_up": True})
        # It also reports ACTIVE for each probe result, even one that it handles during a delete. So let those pass.
        reaches(lambda: (probed(a), probed(b)), ("online", "online"))
        stays(lambda: cloud.settle(lb.id), "ACTIVE", seconds=10)
    # The Python provider reports ACTIVE between the steps of a cascade.
    cloud.octavia("DELETE", f"loadbalancers/{lb.id}?cascade=true")
    reaches(lambda: cloud.settle(lb.id), "DELETED")
    reaches(lambda: rows("Load_Balancer") + rows("Service_Monitor", "ovn-sbctl"), [])
    reaches(lambda: [p["name"] for p in cloud.neutron("GET", "ports") if p["name"].startswith("ovn-lb-")], [])
    print("the Python provider changed and deleted it", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(inside(sys.argv[1]) if INSIDE else outside(sys.argv[1], __file__))
