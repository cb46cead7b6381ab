"""The `ovn` provider driver: forwards each of Octavia's calls to the agent on this host."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import pecan
from octavia_lib.api.drivers import data_models as models
from octavia_lib.api.drivers import exceptions, provider_base
from oslo_config import cfg

from . import subnets, transaction
from .connection import SOCKET_NAME, Json
from .exchange import Exchange
from .payload import plain


def _forward(name: str, **args: Any) -> Json:
    context = pecan.request.context["octavia_context"]
    path = os.path.join(os.path.dirname(cfg.CONF.driver_agent.status_socket_path), SOCKET_NAME)
    exchange = transaction.exchange_of(context.session, lambda: Exchange(path, context.request_id))
    reply = exchange.call(name, plain(args))
    for subnet_id in reply.get("check_subnets") or ():
        subnets.require_visible(subnet_id, context)
    if not context.session.in_transaction():  # Octavia has committed already, so no hook will fire.
        transaction.confirm(context.session)
    return reply


def _refuse(feature: str, instead: str) -> NoReturn:
    message = f"The OVN provider does not support {feature}; {instead}."
    raise exceptions.NotImplementedError(user_fault_string=message, operator_fault_string=message)


def _requested_groups() -> set[str]:
    """Octavia stores the `vip_sg_ids` of an update without telling the driver, so only the request shows them."""
    body = getattr(pecan.request, "json", {})
    return set(body.get("loadbalancer", {}).get("vip_sg_ids") or ())


class OvnDriver(provider_base.ProviderDriver):
    """Octavia builds one for every request, so it holds no state."""

    def create_vip_port(
        self, loadbalancer_id: str, project_id: str, vip_dictionary: Json, additional_vip_dicts: list[Json] | None
    ) -> tuple[Json, list[Json]]:
        reply = _forward(
            "create_vip_port",
            loadbalancer_id=loadbalancer_id,
            project_id=project_id,
            vip=vip_dictionary,
            additional_vips=additional_vip_dicts or [],
        )
        # Octavia passes each additional VIP to a constructor that rejects other keys.
        keys = ("ip_address", "port_id", "network_id", "subnet_id")
        additional = [{key: vip.get(key) for key in keys} for vip in reply.get("additional_vips") or ()]
        return {**vip_dictionary, **reply["vip"]}, additional

    def loadbalancer_create(self, loadbalancer: models.LoadBalancer) -> None:
        _forward("loadbalancer_create", loadbalancer=loadbalancer)

    def loadbalancer_update(self, old_loadbalancer: models.LoadBalancer, new_loadbalancer: models.LoadBalancer) -> None:
        if _requested_groups() - set(getattr(old_loadbalancer, "vip_sg_ids", None) or ()):
            _refuse("vip_sg_ids, since no packet passes the VIP's port", "use allowed_cidrs on the listeners")
        _forward("loadbalancer_update", old=old_loadbalancer, new=new_loadbalancer)

    def loadbalancer_delete(self, loadbalancer: models.LoadBalancer, cascade: bool = False) -> None:
        # Octavia itself refuses a plain delete while there are children, so every delete may cascade.
        _forward("loadbalancer_delete", loadbalancer=loadbalancer)

    def loadbalancer_failover(self, loadbalancer_id: str) -> None:
        _forward("loadbalancer_failover", loadbalancer_id=loadbalancer_id)

    def listener_create(self, listener: models.Listener) -> None:
        _forward("listener_create", listener=listener)

    def listener_update(self, old_listener: models.Listener, new_listener: models.Listener) -> None:
        _forward("listener_update", old=old_listener, new=new_listener)

    def listener_delete(self, listener: models.Listener) -> None:
        _forward("listener_delete", listener=listener)

    def pool_create(self, pool: models.Pool) -> None:
        _forward("pool_create", pool=pool)

    def pool_update(self, old_pool: models.Pool, new_pool: models.Pool) -> None:
        _forward("pool_update", old=old_pool, new=new_pool)

    def pool_delete(self, pool: models.Pool) -> None:
        _forward("pool_delete", pool=pool)

    def member_create(self, member: models.Member) -> None:
        _forward("member_create", member=member)

    def member_update(self, old_member: models.Member, new_member: models.Member) -> None:
        _forward("member_update", old=old_member, new=new_member)

    def member_delete(self, member: models.Member) -> None:
        _forward("member_delete", member=member)

    def member_batch_update(self, pool_id: str, members: list[models.Member]) -> None:
        _forward("member_batch_update", pool_id=pool_id, members=members)

    def health_monitor_create(self, healthmonitor: models.HealthMonitor) -> None:
        _forward("health_monitor_create", healthmonitor=healthmonitor)

    def health_monitor_update(
        self, old_healthmonitor: models.HealthMonitor, new_healthmonitor: models.HealthMonitor
    ) -> None:
        _forward("health_monitor_update", old=old_healthmonitor, new=new_healthmonitor)

    def health_monitor_delete(self, healthmonitor: models.HealthMonitor) -> None:
        _forward("health_monitor_delete", healthmonitor=healthmonitor)

    def _refuse_l7(self, *_args: object) -> NoReturn:
        _refuse("L7 policies and rules", "use a listener for each pool, or the amphora provider")

    def _refuse_flavors(self, *_args: object) -> NoReturn:
        _refuse("flavors", "leave the flavor out, since there is no machine to size")

    def _refuse_zones(self, *_args: object) -> NoReturn:
        _refuse("availability zones", "leave the zone out, since every chassis serves the load balancer")

    def _no_capabilities(self) -> Json:
        return {}

    l7policy_create = l7policy_update = l7policy_delete = _refuse_l7
    l7rule_create = l7rule_update = l7rule_delete = _refuse_l7
    get_supported_flavor_metadata = get_supported_availability_zone_metadata = _no_capabilities
    validate_flavor = loadbalancer_failover_with_flavor = _refuse_flavors
    validate_availability_zone = _refuse_zones
