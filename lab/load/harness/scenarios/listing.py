"""`octavia-ovn-agent list` over the whole cloud, all of which Octavia is told of. Runs last."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from ..figures import Figure
from ..model import Balancer
from ..rig import Outcome, Rig, median
from .takeover import AGENT

SAMPLES = 3


def _list(balancers: list[Balancer], cap: float) -> Outcome:
    started = time.monotonic()
    try:
        output = subprocess.check_output([AGENT, "list", "--format", "json"], timeout=cap)
    except subprocess.TimeoutExpired:
        return Outcome(cap, True)
    seconds, report = time.monotonic() - started, json.loads(output)
    listed = {line["id"]: (line["name"], line["problems"]) for line in report["load_balancers"]}
    wrong = [f"{lb.id}: {listed.get(lb.id)}" for lb in balancers if listed.get(lb.id) != (lb.name, [])]
    return Outcome(seconds, wrong=", ".join(report["unchecked"] + wrong[:1]))


def run(rig: Rig) -> Iterator[Figure]:
    if not shutil.which(AGENT):
        return
    balancers = [lb for site in (rig.world.fleet, *rig.world.background) for lb in site.balancers]
    rig.db.replace_all(balancers)
    (rows,) = rig.nb.select("Load_Balancer", [[]], "name", "protocol", "vips")
    rig.sb.transact({"op": "insert", "table": "Load_Balancer", "row": row} for row in rows)  # In place of northd.
    yield median([partial(_list, balancers, rig.caps.listing)] * SAMPLES).figure(f"{len(balancers)} load balancers")
