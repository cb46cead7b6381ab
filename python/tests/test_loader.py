"""Loads the driver as Octavia's API does when it starts, and calls it as the API does."""

import importlib.metadata
import re
import shutil
import sys
from pathlib import Path

import pytest
from octavia.api.drivers import driver_factory, utils
from octavia.common.exceptions import ProviderDriverError
from octavia.db import api
from oslo_config import cfg
from stevedore import extension

PACKAGE = Path(importlib.import_module("octavia_ovn").__file__).parent
MODULES = ["driver", "connection", "exchange", "payload", "subnets", "transaction"]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package that nothing has imported yet, behind the entry point of pyproject.toml."""
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    (target,) = re.findall(r'"octavia.api.drivers"\]\novn = "octavia_ovn\.(.*)"', project)
    entry = importlib.metadata.EntryPoint("ovn", f"copied.{target}", "octavia.api.drivers")
    monkeypatch.setitem(extension.ExtensionManager.ENTRY_POINT_CACHE, entry.group, [entry])
    shutil.copytree(PACKAGE, tmp_path / "copied", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)
    cfg.CONF.set_override("enabled_provider_drivers", {"ovn": "OVN"}, "api_settings")
    yield tmp_path / "copied"
    cfg.CONF.clear_override("enabled_provider_drivers", "api_settings")
    for name in [name for name in sys.modules if name.partition(".")[0] == "copied"]:
        del sys.modules[name]


def refusal(call):
    driver = driver_factory.get_driver("ovn")
    with pytest.raises(ProviderDriverError) as caught:
        utils.call_provider(driver.name, getattr(driver, call), "argument")
    return caught.value.msg


def test_a_sound_package_forwards_calls(package, agent, session):
    driver_factory.get_driver("ovn").loadbalancer_failover("lb")
    assert agent.calls(1) == ["loadbalancer_failover"]


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize(
    ("source", "cause"),
    [("import absent", "No module named 'absent'"), ("def", "SyntaxError"), ("assert 0, 'odd'", "AssertionError: odd")],
)
def test_a_module_that_fails_to_import_refuses_calls_with_the_cause(package, module, source, cause):
    (package / f"{module}.py").write_text(source)
    assert cause in refusal("create_vip_port")


def test_a_driver_that_cannot_be_built_refuses_calls_and_is_logged_once(package, caplog):
    (package / "driver.py").write_text("def OvnDriver(): raise TypeError('abstract')")
    assert "TypeError: abstract" in refusal("member_create")
    assert "TypeError: abstract" in refusal("loadbalancer_delete")
    assert len([record for record in caplog.records if record.name == "copied.loader"]) == 1


def test_octavia_12_is_refused_by_name(package, monkeypatch):
    monkeypatch.setattr(api, "get_session", lambda expire_on_commit=True, autocommit=True: None)
    assert "Octavia 12 or older" in refusal("create_vip_port")
