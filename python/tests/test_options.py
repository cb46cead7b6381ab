import re
from pathlib import Path

from oslo_config import cfg

from octavia_ovn import options


def test_the_options_are_valid_and_stay_unregistered():
    ((group, listed),) = options.list_opts()
    conf = cfg.ConfigOpts()
    conf.register_opts(listed, group)
    assert conf.ovn.ovn_sb_connection == ["tcp:127.0.0.1:6642"]
    assert (conf.ovn.allow_round_robin, conf.ovn.metrics_port) == (False, None)
    assert all(option.help for option in listed)
    assert "ovn" not in cfg.CONF


def test_the_sample_has_the_agents_own_options_and_defaults():
    source = (Path(__file__).parents[2] / "crates/ovn-lb-runtime/src/config/options.rs").read_text()
    table = source.split("const OVN")[1].split("];")[0]
    agents = dict(re.findall(r'\("(\w+)", (?:None|Some\("(.*)"\))\)', table))

    def text(default):
        return ",".join(default) if isinstance(default, list) else "" if default is None else str(default).lower()

    assert {option.name: text(option.default) for option in options.list_opts()[0][1]} == agents
