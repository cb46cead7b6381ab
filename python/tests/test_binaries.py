import pytest

from octavia_ovn import binaries


@pytest.fixture
def site(tmp_path, monkeypatch):
    info = tmp_path / "lib/site/octavia_ovn_agent-0.1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: octavia-ovn-agent\nVersion: 0.1.0\n")
    (info / "RECORD").write_text("../../bin/octavia-ovn-agent,,\n")
    monkeypatch.syspath_prepend(info.parent)
    return tmp_path


@pytest.mark.parametrize("folder", ["bin", "lib/site/bin"], ids=["environment", "target"])
def test_a_binary_is_found_where_the_installer_put_it(site, folder):
    (site / folder).mkdir()
    (site / folder / binaries.AGENT).touch()
    assert binaries.find(binaries.AGENT) == site / folder / binaries.AGENT


def test_a_missing_binary_is_named(site):
    with pytest.raises(FileNotFoundError, match="octavia-ovn-db-sync-util is missing"):
        binaries.find(binaries.SYNC_UTILITY)
