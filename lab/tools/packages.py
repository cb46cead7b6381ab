"""Builds the wheel, and tries the wheel and the sdist outside the checkout: python -m lab.tools.packages COMMAND."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"

# Runs in the new environment, which has no OpenStack.
PROBE = """
import subprocess
from importlib import metadata, util
from octavia_ovn import binaries

for name in (binaries.AGENT, binaries.SYNC_UTILITY):
    subprocess.run([binaries.find(name), "--help"], check=True, stdout=subprocess.DEVNULL)
entry_points = metadata.distribution(binaries.DISTRIBUTION).entry_points
assert len(entry_points) == 4 and all(util.find_spec(entry.module) for entry in entry_points), entry_points
"""


def _build(kind: str, folder: Path) -> None:
    command = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", str(folder), str(ROOT)]
    built = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if built.returncode:
        sys.exit(built.stdout)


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
        (wheel,) = Path(folder).iterdir()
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
    if "-py3-none-" not in wheel.name:
        sys.exit(f"{wheel.name} is tied to one Python")
    _try(wheel)


def try_sdist() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _build("sdist", Path(folder))
        _try(*Path(folder).iterdir())


if __name__ == "__main__":
    {"wheel": build_wheel, "try-wheel": try_wheel, "try-sdist": try_sdist}[sys.argv[1]]()
