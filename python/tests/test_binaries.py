import sys
import sysconfig

import pytest

from octavia_ovn import binaries


@pytest.fixture
def site(tmp_path, monkeypatch):
    info = tmp_path / "lib/site/octavia_ovn_agent-0.1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: octavia-ovn-agent\nVersion: 0.1.0\n")
    (info / "RECORD").write_text("../../bin/octavia-ovn-agent,,\n")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(binaries, "__file__", str(tmp_path / "elsewhere/octavia_ovn/binaries.py"))
    return tmp_path


@pytest.mark.parametrize("folder", ["bin", "lib/site/bin"], ids=["environment", "target"])
def test_a_binary_is_found_where_the_installer_put_it(site, folder):
    (site / folder).mkdir()
    (site / folder / binaries.AGENT).touch()
    assert binaries.find(binaries.AGENT) == site / folder / binaries.AGENT


def test_a_missing_binary_is_named(site):
    with pytest.raises(FileNotFoundError, match="octavia-ovn-db-sync-util is missing"):
        binaries.find(binaries.SYNC_UTILITY)


@pytest.mark.parametrize("info", ["octavia_ovn_agent-0.1.0.dist-info", None], ids=["no-record", "no-metadata"])
@pytest.mark.parametrize(
    ("packages", "programs"),
    [
        ("usr/lib64/python3.9/site-packages", "usr/bin"),
        ("usr/lib/python3/dist-packages", "usr/bin"),
        ("venv/lib/python3.12/site-packages", "venv/bin"),
        ("target", "target/bin"),
    ],
    ids=["rpm", "deb", "environment", "target"],
)
def test_a_binary_is_found_without_a_list_of_files(tmp_path, monkeypatch, packages, programs, info):
    (tmp_path / programs).mkdir(parents=True)
    (tmp_path / programs / binaries.AGENT).touch()
    monkeypatch.setattr(binaries, "__file__", str(tmp_path / packages / "octavia_ovn/binaries.py"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / packages), sysconfig.get_path("stdlib")])
    if info:
        (tmp_path / packages / info).mkdir(parents=True)
        (tmp_path / packages / info / "METADATA").write_text("Name: octavia-ovn-agent\nVersion: 0.1.0\n")
    assert binaries.find(binaries.AGENT) == tmp_path / programs / binaries.AGENT


def test_a_program_of_the_same_name_on_the_path_is_not_taken(site, monkeypatch):
    (site / binaries.SYNC_UTILITY).touch(0o755)
    monkeypatch.setenv("PATH", str(site))
    with pytest.raises(FileNotFoundError):
        binaries.find(binaries.SYNC_UTILITY)
