import inspect
import logging
import runpy
import sys
from unittest.mock import Mock

import pytest
from oslo_config import cfg

import octavia_ovn
from octavia_ovn import binaries

pytest.importorskip("neutron_lib.ovn.db_sync", reason="Neutron's sync utility has plugins from Neutron 28 on")

from octavia_ovn.neutron_sync import OctaviaSynchronizer, SyncError  # noqa: E402


@pytest.fixture
def sync(tmp_path, monkeypatch, caplog):
    """Runs the plugin over a utility that prints its arguments and exits with `status`; None means that it is gone."""
    utility = tmp_path / "utility"
    monkeypatch.setattr(binaries, "find", lambda _: utility)
    monkeypatch.setattr(cfg, "CONF", cfg.ConfigOpts())
    caplog.set_level(logging.INFO)

    def sync(mode, status, *argv):
        if status is not None:
            utility.write_text(f'#!/bin/sh\necho "ran [$*]"\nexit {status}\n')
            utility.chmod(0o755)
        OctaviaSynchronizer.register_additional_cli_opts(cfg.CONF)
        cfg.CONF(list(argv), default_config_files=[])
        OctaviaSynchronizer(Mock(), Mock(), mode).do_sync()
        return caplog.text

    return sync


def test_repair_mode_runs_the_utility_on_the_named_file(sync):
    assert "ran [--config-file /o.conf]" in sync("repair", 0, "--octavia-config-file", "/o.conf")


@pytest.mark.parametrize(("status", "said"), [(1, "some load balancers"), (2, "could not run"), (3, "differ")])
def test_log_mode_is_a_dry_run_that_only_warns(sync, status, said):
    text = sync("log", status)
    assert "ran [--dry-run]" in text
    assert said in text


@pytest.mark.parametrize("status", [1, 2, 3, None])
def test_a_failed_repair_raises(sync, status):
    with pytest.raises(SyncError):
        sync("repair", status)


def test_another_definition_of_the_option_is_no_obstacle(sync):
    cfg.CONF.register_cli_opt(cfg.StrOpt("octavia-config-file"))
    assert "ran [--config-file /o.conf]" in sync("repair", 0, "--octavia-config-file", "/o.conf")


def test_a_broken_package_loads_and_names_the_cause_when_it_is_run(sync, monkeypatch):
    monkeypatch.delattr(octavia_ovn, "binaries")
    monkeypatch.setitem(sys.modules, "octavia_ovn.binaries", None)
    assert runpy.run_path(inspect.getfile(OctaviaSynchronizer), run_name="octavia_ovn.fresh")["OctaviaSynchronizer"]
    assert "octavia_ovn.binaries" in sync("log", 0, "--octavia-config-file", "/o.conf")
    with pytest.raises(SyncError, match="ModuleNotFoundError.*octavia_ovn.binaries"):
        OctaviaSynchronizer(Mock(), Mock(), "repair").do_sync()
