"""Builds the wheel, and tries the wheel and the sdist outside the checkout: python -m lab.tools.packages COMMAND."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from .programs import UV, conda_environment

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
# The C library of RHEL 9, the oldest system on which a supported OpenStack runs.
PLATFORM = f"manylinux_2_34_{platform.machine()}"
# Each Python is tried with the libraries of an OpenStack release that runs on it.
PYTHONS = {"3.9": "requirements-2024.1.txt", "3.12": "requirements.txt"}

# Runs in the new environment, which has no OpenStack.
PROBE = """
import subprocess
from importlib import metadata, util
from octavia_ovn import binaries

for name in (binaries.AGENT, binaries.SYNC_UTILITY, "octavia-ovn-prober", "octavia-ovn-meter"):
    subprocess.run([binaries.find(name), "--help"], check=True, stdout=subprocess.DEVNULL)
entry_points = metadata.distribution(binaries.DISTRIBUTION).entry_points
assert len(entry_points) == 5 and all(util.find_spec(entry.module) for entry in entry_points), entry_points
"""


def _build(kind: str, folder: Path) -> None:
    command = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", str(folder), str(ROOT)]
    built = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if built.returncode:
        sys.exit(built.stdout)


def _auditwheel(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}  # For patchelf.
    command = [sys.executable, "-m", "auditwheel", *arguments]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def _tagged(wheel: Path) -> Path:
    """The build claims only this machine's platform. auditwheel widens that, if the programs' symbols allow it."""
    folder = wheel.parent / "tagged"
    repaired = _auditwheel("repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", folder, wheel)
    if repaired.returncode:
        print(f"{repaired.stdout}The wheel is not {PLATFORM}, and fits only systems like this one.", file=sys.stderr)
        return wheel
    return next(folder.iterdir())


def built_wheel() -> Path:
    (wheel,) = DIST.glob("*.whl")
    return wheel


def build_wheel() -> None:
    # Compiling first shows cargo's progress and errors, which the packaging tools would bury.
    program, *_ = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools-rust"]["bins"]
    if subprocess.call(["cargo", "build", "--release", *program["args"]], cwd=ROOT):
        sys.exit(1)
    shutil.rmtree(ROOT / "build", ignore_errors=True)  # It would keep files that the source no longer has.
    with tempfile.TemporaryDirectory() as folder:
        _build("wheel", Path(folder))
        wheel = _tagged(*Path(folder).iterdir())
        DIST.mkdir(exist_ok=True)
        for old in DIST.glob("*.whl"):
            old.unlink()
        shutil.move(wheel, DIST)


def _try(package: Path) -> None:
    env = {"CARGO_TARGET_DIR": str(ROOT / "target"), **os.environ}  # Reuses the compiled dependencies.
    with tempfile.TemporaryDirectory() as folder:
        python = f"{folder}/bin/python"
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-cache-dir", str(package)]
        subprocess.run(install, check=True, cwd=folder, env=env)
        subprocess.run([python, "-I", "-c", PROBE], check=True, cwd=folder)
    print(f"{package.name} installs and runs")


def try_wheel() -> None:
    wheel = built_wheel()
    if not wheel.name.endswith(f"-py3-none-{PLATFORM}.whl"):
        sys.exit(f"{wheel.name} is not for every Python 3 on {PLATFORM}")
    shown = _auditwheel("show", wheel).stdout
    confirmed = re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_', shown)
    if not confirmed or int(confirmed[1]) > int(PLATFORM.split("_")[2]):
        sys.exit(f"auditwheel does not confirm {PLATFORM}:{shown}")
    subprocess.run([sys.executable, "-m", "twine", "check", "--strict", wheel], check=True)
    _try(wheel)


def try_python(version: str) -> None:
    """Runs the Python tests on the installed wheel."""
    base = conda_environment(f"python-{version}", f"python={version}") / "bin" / "python"
    pins = (ROOT / "lab" / PYTHONS[version]).read_text()
    with tempfile.TemporaryDirectory() as folder:
        python = f"{folder}/bin/python"
        subprocess.run([UV, "venv", "-q", "--python", base, folder], check=True)
        packages = [built_wheel(), "octavia", "neutron-lib", "pytest"]
        pins = re.sub(r"(?m)^gunicorn==.*", "", pins)  # The lab's web server needs a newer Python than 3.9.
        subprocess.run(
            [UV, "pip", "install", "-q", "-p", python, "-c", "-", *packages], input=pins, text=True, check=True
        )
        subprocess.run([python, "-I", "-c", PROBE], check=True, cwd=folder)
        options = ["-q", "--disable-warnings", "-o", "pythonpath=", "-p", "no:cacheprovider"]
        sys.exit(subprocess.call([python, "-m", "pytest", *options], cwd=ROOT))


def try_sdist() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _build("sdist", Path(folder))
        _try(*Path(folder).iterdir())


if __name__ == "__main__":
    commands = {"wheel": build_wheel, "try-wheel": try_wheel, "try-sdist": try_sdist, "try-python": try_python}
    commands[sys.argv[1]](*sys.argv[2:])
