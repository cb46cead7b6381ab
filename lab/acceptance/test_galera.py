"""Octavia's database on three Galera nodes, behind two API hosts."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import galera
import pytest
from agents import kill_agent, wait_until_idle
from balancer import eventually, who_answers
from cloud import ApiError, Cloud, Json, sh, until
from operations import Service, outage, stays, tidy  # noqa: F401
from scenes import allow, settle

pytestmark = pytest.mark.skipif(not galera.PRESENT, reason="needs a lab with LAB_DATABASE=galera")


@pytest.fixture
def second_host() -> Cloud:
    cloud = Cloud()
    cloud.octavia_url = galera.SECOND_API
    return cloud


def test_an_agent_that_reads_a_lagging_node_undoes_nothing(cloud: Cloud, second_host: Cloud, net: Json) -> None:
    friend, stranger = cloud.host("friend", net), cloud.host("stranger", net)
    a, b = (cloud.host(name, net).serve() for name in "ab")
    lb = Service(second_host, net, a.ip)

    def answers() -> tuple[set[str], set[str]]:
        return who_answers(friend, lb.vip), who_answers(stranger, lb.vip, count=2)

    wanted = {"a", "b"}, {"-"}
    with galera.using(1, "galera3"), galera.lagging("galera3"):
        lb.member(lb.back, b.ip, net)
        allow(lb, f"{friend.ip}/32")
        eventually(answers, wanted, 30)
        assert not cloud.octavia("GET", f"listeners/{lb.front['id']}")["allowed_cidrs"], "the first host must lag"
        # The first host's agent becomes the leader afresh, and so compares everything with what it reads.
        sh("lab", "kill", "driver-agent2")
        try:
            kill_agent()
            time.sleep(1)
            wait_until_idle()
            stays(answers, wanted, 30)
        finally:
            sh("lab", "start", "driver-agent2")
    stays(answers, wanted, 15)


@pytest.mark.parametrize("other_host", ["driver-agent", "driver-agent2"])
def test_a_request_that_a_frozen_node_shows_as_pending_undoes_no_later_one(
    cloud: Cloud, second_host: Cloud, net: Json, other_host: str
) -> None:
    friend, stranger, a = cloud.host("friend", net), cloud.host("stranger", net), cloud.host("a", net).serve()
    lb = Service(second_host, net, a.ip)
    allow(lb, f"{friend.ip}/32")

    def answers() -> tuple[set[str], set[str]]:
        return who_answers(friend, lb.vip), who_answers(stranger, lb.vip, count=2)

    path = f"listeners/{lb.front['id']}"
    with galera.using(1, "galera3"), ExitStack() as stack:
        # Without Northbound, the request stays pending until the node has frozen.
        sh("lab", "pause", "nb")
        try:
            second_host.octavia("PUT", path, listener={"allowed_cidrs": [f"{friend.ip}/32", f"{stranger.ip}/32"]})
            stack.enter_context(galera.lagging("galera3"))
        finally:
            sh("lab", "resume", "nb")
        assert second_host.settle(lb.id) == "ACTIVE"
        allow(lb, f"{friend.ip}/32")
        assert cloud.octavia("GET", path)["provisioning_status"] == "PENDING_UPDATE"
        sh("lab", "kill", other_host)
        try:
            stays(answers, ({"a"}, {"-"}), 70)
        finally:
            sh("lab", "start", other_host)
    stays(answers, ({"a"}, {"-"}), 15)
    assert lb.unsettled() == {}


def test_nothing_stays_pending_when_the_node_in_use_is_killed(cloud: Cloud, second_host: Cloud, net: Json) -> None:
    client, servers = cloud.host("client", net), [cloud.host(name, net).serve() for name in "abcd"]
    lbs, accepted = [Service(host, net) for host in (cloud, second_host) for _ in range(2)], []

    def add(lb: Service, address: str) -> bool:
        """A request that fails may have been committed all the same, so the list decides."""
        path = f"pools/{lb.back['id']}/members"
        with suppress(ApiError):
            if address in [member["address"] for member in lb.cloud.octavia("GET", path)]:
                return True
            accepted.append(lb.cloud.octavia("POST", path, member={"address": address, "protocol_port": 80})["id"])
        return False

    def fill(lb: Service) -> None:
        for server in servers:
            until(lambda: add(lb, server.ip), 300, f"a member for {server.name}")

    with ThreadPoolExecutor() as threads:
        filling = [threads.submit(fill, lb) for lb in lbs]
        until(lambda: len(accepted) >= 5, 120, "progress")
        with outage("galera1"):
            for future in filling:
                future.result()
            eventually(lambda: [lb.unsettled() for lb in lbs], [{}] * len(lbs), 300)

    galera.catch_up("galera1")
    with galera.using(1, "galera1"), galera.using(2, "galera1"):
        assert set(accepted) <= {each["id"] for lb in lbs for each in lb.objects()}
    settle()
    assert [who_answers(client, lb.vip, count=60) for lb in lbs] == [set("abcd")] * len(lbs)
