"""How much data each size holds, and how long each measurement may take."""

from dataclasses import dataclass

SCENARIOS = ("request", "footprint", "router", "graph", "health-storm", "sync")


@dataclass(frozen=True)
class Caps:
    """Seconds."""

    start: float
    request: float
    router: float
    batch: float
    graph: float
    storm: float
    sync_clean: float
    sync_destroyed: float
    cascade: float = 180


@dataclass(frozen=True)
class Totals:
    """Northbound rows, the measured ones included. Each router has two switches."""

    balancers: int
    routers: int
    ports: int


@dataclass(frozen=True)
class Size:
    fleet: int
    synced: int
    totals: Totals | None
    caps: Caps


SIZES = {
    "small": Size(
        fleet=100,
        synced=100,
        totals=None,
        caps=Caps(start=60, request=20, router=30, batch=90, graph=120, storm=70, sync_clean=80, sync_destroyed=25),
    ),
    "large": Size(
        fleet=1000,
        synced=500,
        totals=Totals(balancers=10_000, routers=1000, ports=50_000),
        caps=Caps(start=420, request=60, router=120, batch=150, graph=60, storm=60, sync_clean=120, sync_destroyed=120),
    ),
}
