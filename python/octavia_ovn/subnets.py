"""Checks that the caller may see a subnet. Only the API process has the caller's token."""

import functools
from typing import Any

from octavia.common import utils
from octavia.network import base
from octavia_lib.api.drivers import exceptions


@functools.cache
def _network_driver() -> Any:
    # Building one costs several calls to Neutron.
    return utils.get_network_driver()


def require_visible(subnet_id: str, context: Any) -> None:
    try:
        _network_driver().get_subnet(subnet_id, context=context)
    except base.SubnetNotFound as error:
        message = f"Subnet {subnet_id} does not exist, or is not visible to this project."
        raise exceptions.UnsupportedOptionError(user_fault_string=message, operator_fault_string=message) from error
    except Exception as error:
        message = f"Could not look up subnet {subnet_id} in Neutron."
        raise exceptions.DriverError(user_fault_string=message, operator_fault_string=f"{message} {error}") from error
