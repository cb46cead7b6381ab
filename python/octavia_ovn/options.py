"""Describes the agent's options to oslo-config-generator.

The agent reads the files itself, and Neutron registers some of the same names differently. So none is registered,
except `resident_reporter` in the supervisor's own process.
"""

from oslo_config import cfg, types

RESIDENT_REPORTER = cfg.BoolOpt(
    "resident_reporter",
    default=True,
    help="Write statuses to Octavia's database from a resident process, on the Octavia releases with which that is "
    "tested. Otherwise they go to Octavia's status socket, which forks for each message.",
)


def _database(prefix: str, name: str, port: int) -> list[cfg.Opt]:
    return [
        cfg.ListOpt(
            f"{prefix}_connection",
            default=[f"tcp:127.0.0.1:{port}"],
            item_type=types.String(regex=r"^(tcp|ssl|unix):.+"),
            help=f"Where OVN's {name} database listens: tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH. For a cluster, "
            "list every member. An ssl: remote needs this database's private key, certificate and CA certificate.",
        ),
        cfg.StrOpt(f"{prefix}_private_key", default="", help=f"Path of the client key (PEM) for {name}."),
        cfg.StrOpt(f"{prefix}_certificate", default="", help=f"Path of the client certificate (PEM) for {name}."),
        cfg.StrOpt(f"{prefix}_ca_cert", default="", help=f"Path of the CA (PEM) that signed {name}'s certificate."),
    ]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    options = [
        *_database("ovn_nb", "Northbound", 6641),
        *_database("ovn_sb", "Southbound", 6642),
        cfg.IntOpt("ovsdb_connection_timeout", default=180, help="Seconds to wait for a database to answer a request."),
        cfg.IntOpt(
            "ovsdb_retry_max_interval",
            default=180,
            help="Longest pause, in seconds, between attempts to connect. No pause exceeds 4 s in any case.",
        ),
        cfg.IntOpt(
            "ovsdb_probe_interval",
            default=60000,
            min=0,
            help="Milliseconds of silence after which a database connection is probed. 0 turns probes off; "
            "other values below 1000 count as 1000.",
        ),
        cfg.IntOpt(
            "ovsdb_max_frame_size",
            default=1024,
            min=1,
            help="Largest message, in MiB, to accept from a database. The largest is the snapshot sent on connecting.",
        ),
        cfg.BoolOpt(
            "allow_round_robin",
            default=False,
            help="Accept ROUND_ROBIN pools and serve them as SOURCE_IP_PORT. Connections are then spread evenly, "
            "but by hash and not in turn.",
        ),
        cfg.BoolOpt(
            "attach_to_provider_networks",
            default=False,
            help="Also attach load balancers to the switches of external networks.",
        ),
        cfg.BoolOpt(
            "ovn_bgp_agent",
            default=False,
            help="Set this where ovn-bgp-agent runs. VIP ports then get no device_owner, and new rows name their "
            "routers in a second transaction, which is what that agent watches for.",
        ),
        cfg.StrOpt(
            "probe_with",
            default="ovn",
            choices=["ovn", "prober"],
            help="Who sends the probes of TCP and UDP-CONNECT monitors. With prober, octavia-ovn-prober does wherever "
            "it can reach the member, and a change of a member's health costs ovn-northd next to nothing.",
        ),
        cfg.IntOpt(
            "max_list_entries",
            default=640,
            min=1,
            help="The most entries in one list of backends, and so the most members of one IP version that a pool may "
            "have in service. Open vSwitch 3.5 cannot describe a list of more than 681 IPv6 or 817 IPv4 entries.",
        ),
        cfg.IntOpt(
            "restore_grace_period",
            default=600,
            min=0,
            help="The seconds for which Octavia must contradict a load balancer's rows before the leader rewrites "
            "them. Until then, Octavia may only be reading a database node that lags.",
        ),
        cfg.IntOpt(
            "max_acl_flows",
            default=50000,
            min=1,
            help="The most flows that one listener's allowed_cidrs may cost a chassis, counted over all networks "
            "that carry its load balancer.",
        ),
        cfg.IntOpt(
            "max_refused_ranges",
            default=5000,
            min=1,
            help="The most address ranges that one listener's allowed_cidrs may shut out. Each costs a few flows on "
            "every chassis that has the network.",
        ),
        cfg.IntOpt(
            "maintenance_interval",
            default=600,
            min=1,
            help="Seconds between attempts at the maintenance tasks that have not finished.",
        ),
        RESIDENT_REPORTER,
        cfg.ListOpt(
            "meter_keys",
            secret=True,
            help="The keys that agents and meters share, of 32 characters or more. A meter signs with the first, and "
            "an agent takes any. Unset: the agent does not listen for meters, and statistics stay as they are.",
        ),
        cfg.StrOpt("meter_host", default="0.0.0.0", help="Address on which the agent listens for meters."),
        cfg.PortOpt("meter_port", default=5565, help="TCP port on which the agent listens for meters."),
        cfg.ListOpt("meter_agents", help="For a meter: every agent, as HOST or HOST:PORT."),
        cfg.IntOpt("meter_interval", default=10, min=1, max=300, help="For a meter: the seconds between reports."),
        cfg.StrOpt(
            "meter_state_dir",
            default="/run/octavia-ovn-meter",
            help="For a meter: where it keeps what it has counted, for its next start.",
        ),
        cfg.PortOpt("metrics_port", help="Port of the Prometheus metrics and the health endpoints. Unset: off."),
        cfg.StrOpt("metrics_host", default="127.0.0.1", help="Address on which metrics_port is opened."),
    ]
    return [("ovn", options)]
