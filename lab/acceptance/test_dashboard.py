"""The dashboard and the alerts, against a real Prometheus that scrapes the lab. `./dev acceptance` installs it."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest
import requests
from agents import LOGS, agent_configured_with
from balancer import eventually
from cloud import KERNEL_DATAPATH, until
from meters import KEY, Meter
from operations import Service, outage
from programs import sql

pytestmark = pytest.mark.skipif(not KERNEL_DATAPATH, reason="needs LAB_DATAPATH=kernel, for the meters")

DEPLOY = Path(__file__).parents[2] / "deploy"
PROGRAM = Path(os.environ["LAB_HOME"], "tools/prometheus/usr/bin/prometheus")
ADDRESS = "127.0.0.1:9090"


def api(path, **parameters):
    reply = requests.get(f"http://{ADDRESS}/api/v1/{path}", params=parameters, timeout=30)
    assert reply.ok, reply.text
    return reply.json()["data"]


def alerts(name):
    return [alert["labels"] for alert in api("alerts")["alerts"] if alert["labels"]["alertname"] == name]


@pytest.fixture(scope="module")
def failed_listener(cloud):
    (subnet,) = cloud.network("10.9.0.0/24")
    lb = Service(cloud, subnet)
    sql(f"update listener set provisioning_status = 'ERROR' where id = '{lb.front['id']}'")
    return lb.front


@pytest.fixture(scope="module", autouse=True)
def prometheus(failed_listener, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(DEPLOY / "alerts.yml")],
        "scrape_configs": [{"job_name": "octavia-ovn-agent", "static_configs": [{"targets": ["127.0.0.1:9464"]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    argv = [PROGRAM, "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={ADDRESS}"]
    with agent_configured_with(f"[ovn]\nmetrics_port = 9464\nmeter_keys = {KEY}"):
        with (LOGS / "prometheus.log").open("w") as log, subprocess.Popen(argv, cwd=folder, stderr=log) as server:
            try:
                until(lambda: "Server is ready" in (LOGS / "prometheus.log").read_text(), 60, "Prometheus")
                yield
            finally:
                server.terminate()


def test_every_query_of_the_dashboard_gives_numbers_with_the_labels_of_its_legend(cloud, net):
    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel.get("targets", [])]
    client, meter = cloud.host("client", net), Meter("lab").start()
    lb = Service(cloud, net, cloud.host("a", net).serve().ip)

    def is_shown(target):
        series = api("query", query=target["expr"].replace("$__rate_interval", "5m"))["result"]
        labels = {part.split("}}")[0] for part in target["legendFormat"].split("{{")[1:]}
        return series and all(labels <= set(it["metric"]) and math.isfinite(float(it["value"][1])) for it in series)

    def empty_queries():
        client.ask(lb.vip)
        return [target["expr"] for target in targets if not is_shown(target)]

    try:
        assert targets
        eventually(empty_queries, [], 120)
    finally:
        meter.kill()
    rules = [rule for group in api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}


def test_an_object_in_provisioning_error_raises_an_alert_and_is_named_in_the_log(failed_listener):
    eventually(lambda: [it["kind"] for it in alerts("OctaviaOvnProvisioningErrors")], ["listener"], 30)
    assert f"ERROR, such as listener {failed_listener['id']}" in (LOGS / "driver-agent.log").read_text()


def test_a_service_that_the_agent_cannot_use_raises_an_alert():
    def services():
        return {it["service"] for it in alerts("OctaviaOvnServiceUnusable")}

    assert services() == set()
    with outage("octavia"):
        eventually(services, {"octavia-api"}, 60)
    eventually(services, set(), 60)
