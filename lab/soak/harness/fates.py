"""What must become of a member's open TCP connections and UDP flows."""

from enum import Enum


class State(Enum):
    SERVING = "serving"
    DRAINING = "at weight 0"
    DISABLED = "disabled"
    BACKUP = "a waiting backup"
    DELETED = "deleted"
    FAILED = "failed"
    """Its port is closed. Over TCP it still answers the connections that it has."""
    POOL_DISABLED = "in a disabled pool"


class Fate(Enum):
    GO_ON = "go on"
    MOVE = "move"
    END = "end"
    MAY_END = "go on or end"


FATES = {
    State.SERVING: {"tcp": Fate.GO_ON, "udp": Fate.GO_ON},
    State.DRAINING: {"tcp": Fate.GO_ON, "udp": Fate.GO_ON},
    State.DISABLED: {"tcp": Fate.GO_ON, "udp": Fate.MOVE},
    State.BACKUP: {"tcp": Fate.GO_ON, "udp": Fate.MOVE},
    State.DELETED: {"tcp": Fate.GO_ON, "udp": Fate.MOVE},
    State.FAILED: {"tcp": Fate.GO_ON, "udp": Fate.MOVE},
    State.POOL_DISABLED: {"tcp": Fate.MAY_END, "udp": Fate.END},
}
