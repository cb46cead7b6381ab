import threading
from types import SimpleNamespace

import pecan
import pytest
from octavia.network import base
from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import exceptions

from octavia_ovn import connection, subnets

pytestmark = pytest.mark.usefixtures("session")

OLD, NEW = models.Member(name="old"), models.Member(name="new")
KINDS = {
    "loadbalancer": "loadbalancer",
    "listener": "listener",
    "pool": "pool",
    "member": "member",
    "health_monitor": "healthmonitor",
}


@pytest.mark.parametrize(
    ("method", "arguments", "sent"),
    [
        *((f"{kind}_create", [NEW], {key: {"name": "new"}}) for kind, key in KINDS.items()),
        *((f"{kind}_delete", [OLD], {key: {"name": "old"}}) for kind, key in KINDS.items()),
        *((f"{kind}_update", [OLD, NEW], {"old": {"name": "old"}, "new": {"name": "new"}}) for kind in KINDS),
        ("loadbalancer_delete", [OLD, True], {"loadbalancer": {"name": "old"}}),
        ("loadbalancer_failover", ["lb"], {"loadbalancer_id": "lb"}),
        ("member_batch_update", ["pool", [NEW]], {"pool_id": "pool", "members": [{"name": "new"}]}),
    ],
)
def test_each_call_is_forwarded(agent, driver, method, arguments, sent):
    getattr(driver, method)(*arguments)
    assert agent.next() == {"version": 1, "request_id": "req-1", "call": method, "args": sent}


def test_a_graph_keeps_none_and_references_and_loses_unset_and_secrets(agent, driver):
    pool = models.Pool(members=[models.Member(subnet_id=None)], tls_container_data={"private_key": "secret"})
    listener = models.Listener(
        default_pool=pool, timeout_client_data=5, sni_container_refs=["ref"], sni_container_data=["secret"]
    )
    extra = {"subnet_id": "s", "port_id": models.Unset, "load_balancer": {"raw": "dump"}}
    driver.loadbalancer_create(models.LoadBalancer(listeners=[listener], additional_vips=[extra]))
    assert agent.next()["args"]["loadbalancer"] == {
        "listeners": [
            {
                "default_pool": {"members": [{"subnet_id": None}]},
                "timeout_client_data": 5,
                "sni_container_refs": ["ref"],
            }
        ],
        "additional_vips": [{"subnet_id": "s"}],
    }


def test_the_vip_is_merged_and_additional_vips_keep_only_known_keys(agent, driver):
    extra = {"ip_address": "fd00::5", "port_id": "p", "network_id": "n", "subnet_id": "s"}
    agent.replies = [{"ok": {"vip": {"vip_address": "10.0.0.5"}, "additional_vips": [{**extra, "later": 1}]}}]
    asked = {"vip_address": None, "vip_qos_policy_id": "qos"}
    made = driver.create_vip_port("lb", "project", asked, [{"subnet_id": "s"}])
    assert made == ({"vip_address": "10.0.0.5", "vip_qos_policy_id": "qos"}, [extra])
    sent = {"loadbalancer_id": "lb", "project_id": "project", "vip": asked, "additional_vips": [{"subnet_id": "s"}]}
    assert agent.next()["args"] == sent


@pytest.mark.parametrize(
    ("kind", "raised"),
    [
        ("unsupported", exceptions.UnsupportedOptionError),
        ("conflict", getattr(exceptions, "Conflict", exceptions.DriverError)),
        ("failed", exceptions.DriverError),
        ("version", exceptions.DriverError),
        ("from-a-later-release", exceptions.DriverError),
    ],
)
def test_a_refusal_becomes_octavias_exception(agent, driver, kind, raised):
    agent.replies = [{"version": 2, "error": {"kind": kind, "message": "because", "later": 1}}]
    with pytest.raises(raised) as caught:
        driver.member_create(NEW)
    assert caught.value.user_fault_string == "because"


def test_a_taken_address_is_named_where_octavia_lib_has_no_conflict(agent, driver, monkeypatch):
    monkeypatch.delattr(exceptions, "Conflict", raising=False)
    agent.replies = [{"error": {"kind": "conflict", "message": "10.0.0.5 is taken"}}]
    with pytest.raises(exceptions.DriverError) as caught:
        driver.create_vip_port("lb", "project", {}, [])
    assert caught.value.user_fault_string == "10.0.0.5 is taken"


@pytest.mark.parametrize("reply", ["hang up", "silence", b"not json", b"[]", b"{}", b'{"error":"text"}'])
def test_a_missing_or_broken_reply_is_a_driver_error(agent, driver, monkeypatch, reply):
    monkeypatch.setattr(connection, "REPLY_SECONDS", 0.2)
    agent.replies = [reply]
    with pytest.raises(exceptions.DriverError) as caught:
        driver.member_create(NEW)
    assert "did not answer" in caught.value.user_fault_string


def test_without_an_agent_the_error_names_the_setting(driver, socket_path):
    with pytest.raises(exceptions.DriverError) as caught:
        driver.member_create(NEW)
    assert "enabled_provider_agents must list ovn" in caught.value.user_fault_string
    assert socket_path in caught.value.operator_fault_string


def test_a_call_waits_for_an_agent_that_is_starting(driver, start_agent, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 5)
    threading.Timer(0.2, start_agent).start()
    assert driver.create_vip_port("lb", "project", {}, [])[0]["vip_port_id"] == "port"


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(base.SubnetNotFound(), exceptions.UnsupportedOptionError), (base.NetworkException(), exceptions.DriverError)],
)
def test_subnets_are_looked_up_as_the_caller(agent, driver, context, monkeypatch, failure, raised):
    asked = []

    def get_subnet(subnet_id, context):
        asked.append((subnet_id, context))
        if subnet_id == "theirs":
            raise failure

    monkeypatch.setattr(subnets, "_network_driver", lambda: SimpleNamespace(get_subnet=get_subnet))
    agent.replies = [{"ok": {"check_subnets": ["mine", "theirs"]}}]
    with pytest.raises(raised) as caught:
        driver.member_batch_update("pool", [])
    assert "theirs" in caught.value.user_fault_string
    assert asked == [("mine", context), ("theirs", context)]


@pytest.mark.parametrize(
    ("method", "feature"),
    [
        ("l7policy_create", "L7"),
        ("l7rule_update", "L7"),
        ("validate_flavor", "flavors"),
        ("validate_availability_zone", "availability zones"),
    ],
)
def test_missing_features_are_named(driver, method, feature):
    with pytest.raises(exceptions.NotImplementedError) as caught:
        getattr(driver, method)({})
    assert feature in caught.value.user_fault_string


def test_an_update_cannot_add_a_security_group_to_a_vip(agent, driver):
    old = SimpleNamespace(vip_sg_ids=["kept"])
    pecan.request.json = {"loadbalancer": {"vip_sg_ids": ["kept", "new"]}}
    with pytest.raises(exceptions.NotImplementedError) as caught:
        driver.loadbalancer_update(old, {})
    assert "allowed_cidrs" in caught.value.user_fault_string and agent.is_quiet()


def test_there_are_no_flavor_or_zone_capabilities(driver):
    assert driver.get_supported_flavor_metadata() == driver.get_supported_availability_zone_metadata() == {}
