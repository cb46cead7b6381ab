"""Gives the agent the configuration that octavia-driver-agent itself was started with."""

import argparse
import glob
import os
from collections.abc import Sequence

from oslo_config import cfg


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _file(path: str) -> list[str]:
    return [_absolute(path)]


def _directory(path: str) -> list[str]:
    return sorted(glob.glob(os.path.join(_absolute(path), "*.conf")))


def agent_arguments(conf: cfg.ConfigOpts, argv: Sequence[str]) -> list[str]:
    """`argv` is what `conf` parsed: oslo.config does not keep the order in which files and directories came."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config-file", dest="sources", action="append", type=lambda path: ("file", _file(path)))
    parser.add_argument("--config-dir", dest="sources", action="append", type=lambda path: ("dir", _directory(path)))
    parser.add_argument("--debug", "-d", action="store_true")
    parser.add_argument("--log-file", "--logfile")
    parser.add_argument("--log-dir", "--logdir")
    given, _ = parser.parse_known_args(argv)
    sources = given.sources or []
    kinds = {kind for kind, _ in sources}

    groups = [] if "file" in kinds else [_file(path) for path in conf.default_config_files]
    groups += [] if "dir" in kinds else [_directory(path) for path in conf.default_config_dirs]
    groups += [files for _, files in sources]

    arguments = ["--exit-with-stdin", "--no-default-config"]
    arguments += [word for files in groups for file in files for word in ("--config-file", file)]
    # The values come from `conf`, because a file named later on the command line overrides them.
    if given.debug and conf.debug:
        arguments.append("--debug")
    if given.log_file and conf.log_file:
        arguments += ["--log-file", conf.log_file]
    if given.log_dir and conf.log_dir:
        arguments += ["--log-dir", conf.log_dir]
    return arguments
