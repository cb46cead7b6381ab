"""The `octavia_ovn_sync` plugin of neutron-ovn-db-sync-util: runs octavia-ovn-db-sync-util.

The rest of this package is imported only when it is needed. Neutron drops a plugin that fails to load, and would then
stop at the plugin's option, or report a repair that skipped the load balancers.
"""

import logging
import subprocess

from neutron_lib.ovn import db_sync
from oslo_config import cfg

LOG = logging.getLogger(__name__)

UTILITY = "octavia-ovn-db-sync-util"
DIFFERENCES_FOUND = 3
FAILURES = {1: "could not handle some load balancers", 2: "could not run"}

CONFIG_FILE = cfg.MultiStrOpt(
    "octavia-config-file",
    default=[],
    metavar="PATH",
    help="Octavia's configuration file, for the octavia_ovn_sync plugin; may be repeated. "
    "By default octavia.conf is looked for in the usual places.",
)


class SyncError(Exception):
    """Load balancers may be left unrepaired."""


class OctaviaSynchronizer(db_sync.BaseOvnDbSynchronizer):
    _required_mechanism_drivers = ["ovn-sync"]
    # After Neutron's own plugins, which restore the switches and routers that load balancers are attached to.
    _sync_order = 100

    @classmethod
    def register_additional_cli_opts(cls, conf: cfg.ConfigOpts) -> None:
        if CONFIG_FILE.dest not in conf:
            conf.register_cli_opt(CONFIG_FILE)

    def do_sync(self) -> None:
        repair = self.mode == "repair"
        arguments = [] if repair else ["--dry-run"]
        named = getattr(cfg.CONF, CONFIG_FILE.dest, None) or []
        for path in [named] if isinstance(named, str) else named:
            arguments += ["--config-file", path]
        if getattr(cfg.CONF, "debug", False):
            arguments.append("--debug")

        try:
            status = _run(arguments)
        except Exception as error:
            failure = f"could not be started: {type(error).__name__}: {error}"
        else:
            if status == 0:
                return
            if status == DIFFERENCES_FOUND and not repair:
                LOG.warning("Some load balancers differ from Octavia; the repair mode would mend them")
                return
            failure = FAILURES.get(status, f"ended with status {status}")
        if repair:
            raise SyncError(f"{UTILITY} {failure}")
        # Every installed plugin runs by default, also on hosts without Octavia, and a report must not end on that.
        LOG.warning("%s %s", UTILITY, failure)


def _run(arguments: list[str]) -> int:
    """Copies the utility's output to Neutron's log, where the other plugins' findings are."""
    from . import binaries

    command = [str(binaries.find(UTILITY)), *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as utility:
        for line in utility.stdout or ():
            LOG.info("%s", line.rstrip())
    return utility.returncode
