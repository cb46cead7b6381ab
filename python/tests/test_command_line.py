import pytest
from oslo_config import cfg
from oslo_log import log

from octavia_ovn.command_line import agent_arguments

FILES = ["default.conf", "default.d/1.conf", "a.conf", "b.conf", "d/2.conf", "d/10.conf", "d/ignored.txt"]


@pytest.fixture
def parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"[DEFAULT]\nseen = {tmp_path / name}\n")

    def parse(argv):
        conf = cfg.ConfigOpts()
        log.register_options(conf)
        conf.register_opt(cfg.MultiStrOpt("seen"))
        conf(argv, default_config_files=["default.conf"], default_config_dirs=["default.d", "absent.d"])
        return conf

    return parse


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--config-file a.conf",
        "--config-dir d",
        "--config-file=b.conf --config-dir d --config-file a.conf",
        "--use-json --config-dir=d --log-date-format x --config-file a.conf --config-dir default.d",
    ],
)
def test_the_files_are_those_that_oslo_config_read_in_its_order(parse, line):
    conf = parse(line.split())
    files = [word for path in conf.seen for word in ("--config-file", path)]
    assert agent_arguments(conf, line.split()) == ["--exit-with-stdin", "--no-default-config", *files]


def test_logging_options_of_the_command_line_are_passed_on(parse):
    argv = ["-d", "--logfile=x.log", "--log-dir", "/logs"]
    assert agent_arguments(parse(argv), argv)[-5:] == ["--debug", "--log-file", "x.log", "--log-dir", "/logs"]


def test_logging_options_of_a_file_are_left_to_the_agent(parse, tmp_path):
    (tmp_path / "default.conf").write_text("[DEFAULT]\ndebug = true\nlog_file = x.log\n")
    assert not {"--debug", "--log-file"} & set(agent_arguments(parse([]), []))
