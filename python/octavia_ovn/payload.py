"""Turns Octavia's data models into plain JSON values."""

from typing import Any

from octavia_lib.api.drivers.data_models import BaseDataModel, UnsetType


def _is_withheld(key: str) -> bool:
    # *_container_data holds certificates and private keys; load_balancer is a raw dump of Octavia's own model.
    return key.endswith("_container_data") or key == "load_balancer"


def plain(value: Any) -> Any:
    """Omits what is `Unset` (unchanged) and keeps what is `None` (cleared)."""
    if isinstance(value, BaseDataModel):
        value = value.to_dict(recurse=True)
    if isinstance(value, dict):
        return {k: plain(v) for k, v in value.items() if not isinstance(v, UnsetType) and not _is_withheld(k)}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value
