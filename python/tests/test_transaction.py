import gc
import time

import pytest
from octavia_lib.api.drivers import exceptions

from octavia_ovn import exchange

CALL = "loadbalancer_failover"


@pytest.mark.parametrize(("end", "word"), [("commit", "commit"), ("rollback", "rollback"), ("close", "rollback")])
def test_the_calls_of_a_transaction_share_a_connection_and_a_last_word(agent, driver, session, end, word):
    driver.create_vip_port("lb", "project", {}, [])
    driver.loadbalancer_failover("lb")
    assert agent.calls(2) == ["create_vip_port", CALL]
    assert agent.is_quiet()
    getattr(session, end)()
    assert agent.next() == {"version": 1, "call": word, "sent_at": pytest.approx(time.time(), abs=600)}
    assert agent.calls(1) == ["closed"]
    assert agent.is_quiet()


def test_a_retried_transaction_starts_afresh_and_later_ones_say_nothing(agent, driver, session):
    driver.loadbalancer_failover("lb")
    session.rollback()
    assert agent.calls(3) == [CALL, "rollback", "closed"]
    with session.begin():
        driver.loadbalancer_failover("lb")
    assert agent.calls(3) == [CALL, "commit", "closed"]
    with session.begin():
        pass
    assert agent.is_quiet()


@pytest.mark.parametrize("inner", ["commit", "rollback"])
@pytest.mark.parametrize("outer", ["commit", "rollback"])
def test_a_later_savepoint_decides_nothing(agent, driver, session, inner, outer):
    driver.loadbalancer_failover("lb")
    getattr(session.begin_nested(), inner)()
    assert agent.calls(1) == [CALL]
    assert agent.is_quiet()
    getattr(session, outer)()
    assert agent.calls(1) == [outer]


@pytest.mark.parametrize("inner", ["commit", "rollback"])
def test_a_call_inside_a_savepoint_shares_its_fate(agent, driver, session, inner):
    savepoint = session.begin_nested()
    driver.loadbalancer_failover("lb")
    getattr(savepoint, inner)()
    session.commit()
    assert agent.calls(3) == [CALL, inner, "closed"]


def test_a_dropped_session_counts_as_a_rollback(agent, driver, context):
    context.session.begin()
    driver.loadbalancer_failover("lb")
    context.session = None
    gc.collect()
    assert agent.calls(2) == [CALL, "rollback"]


def test_a_call_outside_a_transaction_is_confirmed_at_once(agent, driver):
    driver.loadbalancer_failover("lb")
    assert agent.calls(3) == [CALL, "commit", "closed"]


@pytest.mark.parametrize("fault", ["hang up", "silence"])
def test_vip_ports_are_released_on_a_new_connection_until_that_works(agent, driver, session, monkeypatch, fault):
    monkeypatch.setattr(exchange, "VIP_PORT_SECONDS", 0.2)
    agent.replies = [fault, {"error": {"kind": "failed", "message": "Neutron is down"}}]
    with pytest.raises(exceptions.DriverError):
        driver.create_vip_port("lb", "project", {}, [])
    assert agent.calls(2) == ["create_vip_port", "closed"]
    session.rollback()
    releases = [message["args"] for message in (agent.next() for _ in range(4)) if message["call"] != "closed"]
    assert releases == [{"loadbalancer_id": "lb"}] * 2
    assert agent.is_quiet()


def test_a_commit_survives_a_dead_agent_and_releases_nothing(agent, driver, session, caplog):
    agent.replies = ["hang up"]
    with pytest.raises(exceptions.DriverError):
        driver.create_vip_port("lb", "project", {}, [])
    session.commit()
    assert agent.calls(2) == ["create_vip_port", "closed"]
    assert agent.is_quiet()
    assert "the leading agent will finish it" in caplog.text
