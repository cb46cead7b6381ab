"""The prober against members that offload checksums and segmentation. Needs `LAB_DATAPATH=kernel lab up`."""

import subprocess

import pytest
from balancer import Balancer, eventually
from cloud import KERNEL_DATAPATH, sh
from operations import stays
from probers import prober
from servers import WEB_SERVER, start

pytestmark = pytest.mark.skipif(not KERNEL_DATAPATH, reason="needs LAB_DATAPATH=kernel")
PATIENT = {"delay": 15, "timeout": 12, "max_retries": 1, "max_retries_down": 1}


def certificate(folder, size):
    """One of about `size` bytes, most of them names."""
    names = ",".join(f"DNS:{n:05}.{'x' * 34}.example" for n in range(size // 50))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nobody -keyout - -out -"
    argv = [*request.split(), "-addext", f"subjectAltName={names}"]
    (pem := folder / f"{size}.pem").write_bytes(subprocess.run(argv, check=True, capture_output=True).stdout)
    return pem


@pytest.fixture(scope="module")
def farm(cloud):
    """Dual-stack hosts beside the prober and across a tunnel, whose group admits nobody."""
    if "east" not in sh("ovn-sbctl", "show"):
        sh("lab", "chassis", "east")
    subnets = cloud.network("10.1.0.0/24", "fd00:1::/64")
    cloud.router(*subnets)
    hosts = [cloud.host(name, *subnets, chassis=name, group=cloud.security_group()) for name in ("lab", "east")]
    for host in hosts:
        assert "tcp-segmentation-offload: on" in host.run("ethtool", "-k", "eth0")
    with prober("lab"):
        yield subnets, hosts


@pytest.mark.parametrize(
    ("kind", "size", "status"),
    [
        ("PING", 0, "ONLINE"),
        ("HTTP", 0, "ONLINE"),
        ("HTTPS", 6_000, "ONLINE"),
        ("HTTPS", 28_000, "ONLINE"),
        ("TLS-HELLO", 28_000, "ONLINE"),
        ("HTTPS", 66_000, "ONLINE"),
        ("HTTPS", 104_000, "ERROR"),  # OpenSSL takes a chain of at most 100 KiB, also for HAProxy.
    ],
)
def test_verdicts_in_both_families_on_both_chassis(cloud, farm, tmp_path, kind, size, status):
    (v4, v6), hosts = farm
    (page := tmp_path / "status").write_text("200")
    pem = certificate(tmp_path, size) if size else ""
    servers = [start(host, WEB_SERVER, 8080, page, pem) for host in hosts]
    for host in hosts:
        eventually(lambda: ":8080" in host.run("ss", "-ltn"), True, 60)
    monitor = {"type": kind, **PATIENT, **({"url_path": "/healthz"} if "HTTP" in kind else {})}
    backends = [{"address": ip, "protocol_port": 8080} for host in hosts for ip in host.ips]
    pool = {"name": "p", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": backends}
    listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": pool | {"healthmonitor": monitor}}
    lb = Balancer(cloud, v4, additional_vips=[{"subnet_id": v6["id"]}], listeners=[listener])
    members = lb.created["pools"][0]["members"]
    try:
        eventually(lambda: lb.operating(*members), [status] * 4, 90)
        stays(lambda: lb.operating(*members), [status] * 4, 16)
    finally:
        print(sh("sh", "-c", f"octavia-ovn-agent explain {lb.id} | grep '─ member'"))
        for server in servers:
            server.kill()
        lb.delete()
