"""Installs the other projects' programs that some tests need: python -m lab.tools.programs clients|prometheus."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
# Beside the labs, where tests inside them find it.
TOOLS = Path(os.environ.get("LAB_HOME") or CACHE / "ovn-lab", "tools")
UV = str(Path(sys.executable).with_name("uv"))

OPENTOFU = ("opentofu=1.11.5", "terraform-provider-openstack=1.31.0")
# The collection openstack.cloud 2.5 fails with newer SDKs.
ANSIBLE = ("ansible==12.*", "openstacksdk==4.8.0")


def conda_environment(name: str, *packages: str) -> Path:
    folder, wanted = TOOLS / name, " ".join(packages)
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        if not shutil.which("micromamba"):
            sys.exit(f"dev: micromamba must be on PATH, to install {wanted} from conda-forge")
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages], check=True)
        stamp.write_text(wanted)
    return folder


def install_clients() -> None:
    conda_environment("opentofu", *OPENTOFU)
    ansible = TOOLS / "ansible"
    subprocess.run([UV, "venv", "-q", "--allow-existing", "--python", sys.executable, ansible], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", ansible, *ANSIBLE], check=True)


def install_prometheus() -> None:
    """Unpacked and not installed, since Debian's package would start a server."""
    folder = TOOLS / "prometheus"
    if not (folder / "usr/bin/promtool").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        subprocess.run(["apt-get", "download", "-qq", "prometheus"], cwd=folder, check=True)
        subprocess.run(["dpkg", "--extract", *folder.glob("*.deb"), folder], check=True)


if __name__ == "__main__":
    {"clients": install_clients, "prometheus": install_prometheus}[sys.argv[1]]()
