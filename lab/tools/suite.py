"""What `./dev test` and `./dev acceptance` run: python -m lab.tools.suite quick|full|acceptance [FILE...]."""

import os
import sys
from pathlib import Path

from .jobs import Job, Runner
from .packages import ROOT, built_wheel

LAB = str(ROOT / "lab" / "lab")
ACCEPTANCE = ROOT / "lab" / "acceptance"
UPGRADE, TEMPEST = "upgrade.py", "tempest"
USUAL_OVN, OLD_OVN = os.environ.get("LAB_OVN", "trixie"), "bookworm"
ON_OLD_OVN = f"@{OLD_OVN}"
# One for each core. A third gains nothing, and brings the tests closer to their time limits.
AT_ONCE = 2
# The run ends soonest when the long jobs start first. Files that are not named here follow.
LONGEST_FIRST = (
    "test_topology.py",
    "test_faults.py",
    UPGRADE,
    "test_requests.py",
    "test_health.py",
    f"test_health.py{ON_OLD_OVN}",
    "test_sync.py",
    "test_access.py",
    "test_recovery.py",
    "test_maintenance.py",
    "test_sync_options.py",
    TEMPEST,
)


def _module(name: str, *arguments: str) -> Job:
    return Job(" ".join([name, *arguments]), [sys.executable, "-m", name, *arguments])


def _cargo(*arguments: str) -> Job:
    return Job(f"cargo {arguments[0]}", ["cargo", *arguments], {"OSLO_PYTHON": sys.executable})


QUICK = (
    _cargo("fmt", "--all", "--check"),
    _module("ruff", "check"),
    _module("ruff", "format", "--check"),
    _module("mypy"),
    _module("pytest", "-q", "--disable-warnings"),
    _cargo("clippy", "--quiet", "--workspace", "--all-targets", "--", "-D", "warnings"),
    _cargo("test", "--quiet", "--workspace", "--no-fail-fast"),
)
PACKAGES = (
    # The sdist shows that the sources compile elsewhere, so the crates need not be built once more.
    _cargo("package", "--quiet", "--workspace", "--no-verify", "--allow-dirty"),
    _module("lab.tools.packages", "try-wheel"),
    _module("lab.tools.packages", "try-sdist"),
)


def _lab_job(number: int, name: str) -> Job:
    lab, wheel = f"{os.environ.get('LAB_NAME', 'test')}-{number}", str(built_wheel())
    if name == UPGRADE:  # It starts a lab of its own.
        cleanup = ["env", f"LAB_NAME=upgrade-{lab}", LAB, "down"]
        return Job(name, [sys.executable, str(ACCEPTANCE / name), wheel], {"LAB_NAME": lab}, cleanup=cleanup)
    file = name.removesuffix(ON_OLD_OVN)
    env = {"LAB_NAME": lab} | ({"LAB_OVN": OLD_OVN} if file != name else {})
    inside = [str(ROOT / "lab" / "conformance" / "run"), "quick"] if name == TEMPEST else ["pytest", "-q", f"{ACCEPTANCE}/{file}"]
    script = '"$0" up "$1" && echo "logs: $("$0" dir)/log" && shift && "$0" run "$@"'
    return Job(name, ["sh", "-c", script, LAB, wheel, *inside], env, cleanup=[LAB, "down"])


def _all_acceptance() -> list[str]:
    return [UPGRADE, *sorted(path.name for path in ACCEPTANCE.glob("test_*.py"))]


def _install_lab(release: str) -> Job:
    # It downloads a lot, and goes on from where it stopped.
    return Job(f"lab install ({release})", ["sh", "-c", '"$0" install || "$0" install', LAB], {"LAB_OVN": release})


def _prepare(runner: Runner, *releases: str) -> bool:
    # Installing the lab mostly waits for the network and the database, so it goes beside the compiler.
    return runner.run(_module("lab.tools.packages", "wheel"), [_install_lab(release) for release in releases], at_once=2)


def _in_labs(names: list[str]) -> list[Job]:
    names = sorted(names, key=lambda name: (*LONGEST_FIRST, name).index(name))
    return [_lab_job(number, name) for number, name in enumerate(names, 1)]


def _acceptance_name(argument: str) -> str:
    path, separator, test = argument.partition("::")
    if Path(path).name not in _all_acceptance():
        sys.exit(f"dev: {path} is not one of: {', '.join(_all_acceptance())}")
    return Path(path).name + separator + test


def main(mode: str, *files: str) -> int:
    names = [_acceptance_name(file) for file in files] or _all_acceptance()
    runner = Runner()
    if mode == "quick":
        runner.run(*QUICK)
    elif mode == "acceptance":
        if _prepare(runner, USUAL_OVN):
            runner.run(*_in_labs(names), at_once=AT_ONCE)
    elif _prepare(runner, USUAL_OVN, OLD_OVN):
        # One job after another, beside the labs: cargo would make them wait for each other anyway.
        runner.run([*QUICK, *PACKAGES], *_in_labs([*names, TEMPEST, f"test_health.py{ON_OLD_OVN}"]), at_once=AT_ONCE)
    return runner.summarise()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
