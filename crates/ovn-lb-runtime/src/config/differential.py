"""Prints what oslo.config reads from each case in the JSON file named; see differential.rs."""

import json
import logging
import os
import sys

from oslo_config import cfg

logging.disable(logging.CRITICAL)

OPTIONS = [
    ("DEFAULT", cfg.StrOpt("log_dir", deprecated_name="logdir")),
    ("DEFAULT", cfg.BoolOpt("debug", default=False)),
    ("neutron", cfg.StrOpt("password")),
    (
        "neutron",
        cfg.StrOpt("username", deprecated_opts=[cfg.DeprecatedOpt("user-name"), cfg.DeprecatedOpt("user_name")]),
    ),
    ("neutron", cfg.ListOpt("valid_interfaces", default=[])),
    ("ovn", cfg.IntOpt("metrics_port", min=0)),
]


def value(conf, group, name):
    try:
        return conf[name] if group == "DEFAULT" else conf[group][name]
    except (cfg.Error, ValueError, RecursionError):
        return {"error": True}


def read(paths, env):
    os.environ.clear()
    os.environ.update(env)
    conf = cfg.ConfigOpts()
    for group, option in OPTIONS:
        conf.register_opt(option, group=None if group == "DEFAULT" else group)
    try:
        conf([], default_config_files=paths, default_config_dirs=[])
    except cfg.ConfigFileParseError:
        return None
    values = [value(conf, group, option.dest) for group, option in OPTIONS]
    return ["" if found is None else found for found in values]


with open(sys.argv[1]) as cases:
    json.dump([read(*case) for case in json.load(cases)], sys.stdout)
