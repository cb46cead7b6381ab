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
