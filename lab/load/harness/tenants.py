"""Makes up tenants, and writes their rows to OVN's databases."""

from . import ovn_rows
from .model import Ids, Network, Site, cidr
from .ovsdb import Database, elements
from .sizes import Totals

SITES_PER_TRANSACTION = 50


def background(totals: Totals, real: list[Site]) -> list[Site]:
    """Other tenants, known to OVN alone, that bring the row counts up to the totals."""
    sites = []
    for number in range(len(real), totals.routers):
        ids = Ids(f"site {number}")
        front, back = (Network(ids(), ids(), cidr(number, n)) for n in range(2))
        sites.append(Site(ids, ids().replace("-", ""), ids(), front, back))
    for n in range(totals.balancers - sum(len(site.balancers) for site in real)):
        sites[n % len(sites)].add_balancer()
    for n in range(totals.ports - sum(len(site.ports) + len(site.networks) for site in real + sites)):
        sites[n % len(sites)].add_server()
    return sites


def populate(nb: Database, sb: Database, sites: list[Site], source_mac: str) -> None:
    (listing,) = nb.select("DHCP_Options", [[]], "_uuid", "external_ids")
    dhcp_rows = {dict(row["external_ids"][1])["subnet_id"]: elements(row["_uuid"])[0] for row in listing}
    for start in range(0, len(sites), SITES_PER_TRANSACTION):
        batch = sites[start : start + SITES_PER_TRANSACTION]
        nb.transact(op for site in batch for op in ovn_rows.ports(site, dhcp_rows))
        nb.transact(op for site in batch for op in ovn_rows.balancers(site, site.balancers))
        sb.transact(op for site in batch for op in ovn_rows.service_monitors(site, source_mac))
