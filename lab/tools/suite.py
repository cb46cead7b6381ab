"""What `./dev test` and `./dev acceptance` run: python -m lab.tools.suite quick|ci|all|acceptance [FILE...]."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from .jobs import Job, Runner
from .packages import PYTHONS, ROOT, built_wheel
from .programs import TOOLS

LAB = str(ROOT / "lab" / "lab")
ACCEPTANCE = ROOT / "lab" / "acceptance"
UPGRADE, ROLLBACK, TEMPEST = "upgrade.py", "rollback.py", "tempest"
# A lab has no network, so the programs that these files need are installed beforehand.
NEEDED_PROGRAMS = {"test_clients.py": "clients", "test_dashboard.py": "prometheus"}


class Cloud(NamedTuple):
    openstack: str
    ovn: str = "trixie"
    datapath: str = "userspace"
    database: str = "single"


CHOSEN_CLOUD = Cloud(
    os.environ.get("LAB_OPENSTACK") or "2026.2",
    os.environ.get("LAB_OVN") or "trixie",
    os.environ.get("LAB_DATAPATH") or "userspace",
    os.environ.get("LAB_DATABASE") or "single",
)
KERNEL = Cloud("2026.2", datapath="kernel")
# These show nothing on the userspace datapath.
KERNEL_FILES = (
    "test_dashboard.py",
    "test_kernel_datapath.py",
    "test_kernel_prober.py",
    "test_metering.py",
    "test_runbooks.py",
    "test_statistics.py",
    "test_systemd.py",
)


class Run(NamedTuple):
    """One fresh lab. `tests` is a file or FILE::TEST, or several with spaces between them."""

    tests: str
    cloud: Cloud = CHOSEN_CLOUD


# What `./dev test` runs in labs, the longest first. CI allows the whole command 35 minutes on two cores.
IN_CI = (
    Run("test_isolation.py"),
    Run(UPGRADE),
    Run("test_fail_closed.py"),
    Run(
        "test_requests.py::test_disabling_stops_traffic_and_enabling_restores_it "
        "test_requests.py::test_a_cascade_delete_returns_all_quota_ports_and_rows "
        "test_requests.py::test_a_refusal_inside_a_fully_populated_create_leaves_nothing "
        "test_requests.py::test_terraform_applies_and_destroys_one_resource_at_a_time"
    ),
    Run(
        "test_health.py::test_a_dead_member_gets_no_traffic_until_it_returns "
        "test_health.py::test_the_probe_port_goes_with_its_last_user"
    ),
    Run("test_sync.py::test_damaged_columns_and_attachments_are_repaired"),
    Run(
        "test_topology.py::test_a_network_is_served_from_joining_the_router_until_leaving_it "
        "test_topology.py::test_a_floating_ip_serves_whichever_load_balancer_holds_it "
        "test_faults.py::test_an_accepted_request_outlives_the_api_and_the_agent "
        "test_faults.py::test_vips_and_attachments_edited_by_hand_are_put_back"
    ),
    Run(
        "test_prober.py::test_a_page_decides_who_serves "
        "test_prober.py::test_a_second_prober_takes_over_and_losing_both_fails_nobody"
    ),
    Run(
        "test_kernel_datapath.py::test_every_protocol_on_every_path "
        "test_kernel_datapath.py::test_allowed_cidrs_hold_for_fragments",
        KERNEL,
    ),
    Run(
        "test_deployments.py::test_octavia_offers_the_provider "
        "test_deployments.py::test_vlan_project_networks_serve_their_own_clients",
        Cloud("2024.1"),
    ),
)
# `./dev test --all` runs every file of lab/acceptance/ on the default cloud, and these files on each of these clouds.
MATRIX_CLOUDS = (Cloud("2024.1"), Cloud("2024.1", "bookworm"), Cloud("2025.1"), Cloud("2026.1", "sid"), Cloud("2026.2"))
MATRIX_FILES = (
    "test_isolation.py",
    "test_fail_closed.py",
    "test_evidence.py",
    "test_connections.py",
    "test_members.py",
    "test_prober.py",
    "test_liveness.py",
    "test_topology.py",
    "test_faults.py",
    UPGRADE,
    "test_requests.py",
    "test_health.py",
    "test_deployments.py",
    "test_sync.py",
    "test_access.py",
    "test_maintenance.py",
    "test_balancing.py",
    "test_disasters.py",
    "test_more_rows.py",
    "test_layer4.py",
    "test_networks.py",
    "test_reporter.py",
    "test_diagnosis.py",
    ROLLBACK,
)
ALSO_IN_ALL = (
    Run("test_health.py", Cloud("2026.2", "bookworm")),
    *(
        Run(file, Cloud("2026.2", "sid"))
        for file in ("test_isolation.py", "test_fail_closed.py", "test_changed_cidrs.py", "test_connections.py")
    ),
    *(Run(file, KERNEL) for file in ("test_connections.py", "test_fail_closed.py", "test_health.py")),
    Run("test_statistics.py", KERNEL._replace(ovn="sid")),
    Run("test_statistics.py", KERNEL._replace(openstack="2024.1")),
    Run("test_northd_cost.py", Cloud("2026.2", "sid")),
    Run(TEMPEST),
)

# Each Rust release brings new lints. A rust-toolchain.toml would force this one on everybody who only builds.
LINT_TOOLCHAIN = "1.95.0"
# One for each core. A third gains nothing, and brings the tests closer to their time limits.
AT_ONCE = 2


def _module(name: str, *arguments: str) -> Job:
    return Job(" ".join([name, *arguments]), [sys.executable, "-m", name, *arguments])


def _cargo(*arguments: str) -> Job:
    return Job(f"cargo {arguments[0]}", ["cargo", *arguments], {"OSLO_PYTHON": sys.executable})


def _pinned(name: str, *command: str) -> Job:
    """Runs with the toolchain that lints. rustup is asked only if that is not the default one."""
    if subprocess.check_output(["rustc", "--version"], text=True).split()[1] == LINT_TOOLCHAIN:
        return Job(name, command)
    return Job(name, ["rustup", "run", "--install", LINT_TOOLCHAIN, *command])


def _quick() -> list[Job]:
    clippy = ("cargo", "clippy", "--quiet", "--workspace", "--all-targets", "--", "-D", "warnings")
    return [
        _pinned("cargo fmt", "cargo", "fmt", "--all", "--check"),
        _module("ruff", "check"),
        _module("ruff", "format", "--check"),
        _module("mypy"),
        _module("pytest", "-q", "--disable-warnings"),
        _pinned("cargo clippy", *clippy),
        _cargo("test", "--quiet", "--workspace", "--no-fail-fast"),
    ]


RELEASED_EXAMPLES = _module("lab.tools.released_examples")
PACKAGES_IN_CI = (
    # The sdist shows that the sources compile elsewhere, so the crates need not be built once more.
    _cargo("package", "--quiet", "--workspace", "--no-verify", "--allow-dirty"),
    _module("lab.tools.packages", "try-wheel"),
    _module("lab.tools.licences"),
)
PACKAGES_IN_ALL = (
    # One round of each benchmark at its smallest size, for the sake of its assertions.
    _cargo("test", "--quiet", "--package=ovn-lb-benches", "--bench=scale", "--", "/1000$"),
    _module("lab.tools.programs", "prometheus"),
    Job(
        "promtool", [str(TOOLS / "prometheus/usr/bin/promtool"), "test", "rules", str(ROOT / "deploy/alerts.test.yml")]
    ),
    _module("lab.tools.packages", "try-sdist"),
    *(_module("lab.tools.packages", "try-python", version) for version in PYTHONS),
)


def _environment(cloud: Cloud) -> dict[str, str]:
    return {f"LAB_{name.upper()}": value for name, value in cloud._asdict().items()}


def _lab_job(number: int, run: Run) -> Job:
    lab, wheel = f"{os.environ.get('LAB_NAME', 'test')}-{number}", str(built_wheel())
    name, env = f"{run.tests} on {', '.join(run.cloud)}", {"LAB_NAME": lab, **_environment(run.cloud)}
    if run.tests in (UPGRADE, ROLLBACK):  # It starts a lab of its own.
        its_lab = ["env", f"LAB_NAME=upgrade-{lab}", LAB]
        command = [sys.executable, str(ACCEPTANCE / run.tests), wheel]
        return Job(name, command, env, cleanup=[*its_lab, "down"], after_success=[*its_lab, "clean"])
    if run.tests == TEMPEST:
        inside = [str(ROOT / "lab" / "conformance" / "run"), "quick"]
    else:
        inside = [
            "pytest",
            "-q",
            "-rfEs",
            *(f"{ACCEPTANCE}/{test}" for test in shlex.split(run.tests)),
        ]
    script = '"$0" up "$1" && echo "logs: $("$0" dir)/log" && shift && "$0" run "$@"'
    command = ["sh", "-c", script, LAB, wheel, *inside]
    return Job(name, command, env, cleanup=[LAB, "down"], after_success=[LAB, "clean"])


def _install_lab(cloud: Cloud) -> Job:
    # It downloads a lot, and goes on from where it stopped.
    command = ["sh", "-c", '"$0" install || "$0" install', LAB]
    return Job(f"lab install ({', '.join(cloud)})", command, _environment(cloud))


def _run_labs(runner: Runner, runs: list[Run], beside: list[Job]) -> None:
    installs = [_install_lab(cloud) for cloud in dict.fromkeys(run.cloud for run in runs)]
    for file, programs in NEEDED_PROGRAMS.items():
        if any(file in run.tests for run in runs):
            installs.append(_module("lab.tools.programs", programs))
    # Installing mostly waits for the network and the database, so it goes beside the compiler.
    if runner.run(_module("lab.tools.packages", "wheel"), installs, at_once=2):
        # The jobs of `beside` run one after another: cargo would make them wait for each other anyway.
        runner.run(beside, *(_lab_job(number, run) for number, run in enumerate(runs, 1)), at_once=AT_ONCE)


def _every_file() -> list[str]:
    """The longest come first, so that the run ends soonest."""
    return list(dict.fromkeys([*MATRIX_FILES, *sorted(path.name for path in ACCEPTANCE.glob("test_*.py"))]))


def _on_its_cloud(file: str, test: str = "") -> Run:
    cloud = CHOSEN_CLOUD._replace(datapath="kernel") if file in KERNEL_FILES else CHOSEN_CLOUD
    if file == "test_galera.py":
        cloud = cloud._replace(database="galera")
    return Run(shlex.quote(file + test), cloud)


def _everything() -> list[Run]:
    matrix = [Run(file, cloud) for cloud in MATRIX_CLOUDS for file in MATRIX_FILES]
    whole_files_of_ci = [run for run in IN_CI if "::" not in run.tests]
    return list(dict.fromkeys([*map(_on_its_cloud, _every_file()), *matrix, *ALSO_IN_ALL, *whole_files_of_ci]))


def _named(argument: str) -> Run:
    path, separator, test = argument.partition("::")
    if Path(path).name not in _every_file():
        sys.exit(f"dev: {path} is not one of: {', '.join(_every_file())}")
    return _on_its_cloud(Path(path).name, separator + test)


def main(mode: str, *files: str) -> int:
    runner = Runner()
    if mode == "quick":
        runner.run(*_quick())
    elif mode == "ci":
        _run_labs(runner, list(IN_CI), [*_quick(), *PACKAGES_IN_CI, RELEASED_EXAMPLES])
    elif mode == "all":
        _run_labs(runner, _everything(), [*_quick(), *PACKAGES_IN_CI, RELEASED_EXAMPLES, *PACKAGES_IN_ALL])
    else:
        _run_labs(runner, [_named(file) for file in files or _every_file()], [])
    return runner.summarise()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
