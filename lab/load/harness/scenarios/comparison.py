"""What the leader's routine comparison with Octavia costs. It takes half an hour, so it runs only when it is named."""

import shutil
import time
from collections.abc import Iterator

from .. import processes
from ..figures import Figure
from ..rig import Rig
from .takeover import AGENT

# The leader begins its second round ten minutes after its first.
QUIET_FROM, QUIET_UNTIL = 420, 540
ROUND_BEGINS, ROUND = 600, 1200
# Statuses that only a comparison can put right are planted in one load balancer of so many.
SPACING = 50


def _share_of_a_core(seconds: float) -> float:
    before = processes.provider_cpu_seconds()
    time.sleep(seconds)
    return 100 * (processes.provider_cpu_seconds() - before) / seconds


def run(rig: Rig) -> Iterator[Figure]:
    if not shutil.which(AGENT):
        return
    began, balancers = time.monotonic() - processes.age_of(AGENT), rig.world.fleet.balancers
    time.sleep(max(began + QUIET_FROM - time.monotonic(), 0))
    quiet = _share_of_a_core(QUIET_UNTIL - QUIET_FROM)
    yield Figure("between rounds", quiet, "% of a core")

    planted = [lb.members[0].id for lb in balancers[::SPACING]]
    rig.db.query("UPDATE member SET operating_status = 'ERROR' WHERE id IN %s", [planted])
    time.sleep(max(began + ROUND_BEGINS - time.monotonic(), 0))
    busy, left = _share_of_a_core(ROUND), len(rig.db.failed_members())
    wrong = f"{left} of {len(planted)} wrong statuses were not put right" if left else ""
    yield Figure(f"{len(balancers)} load balancers in 20 minutes, on top", busy - quiet, "% of a core", wrong=wrong)
