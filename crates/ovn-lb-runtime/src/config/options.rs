//! The names of the options that we know, with their defaults and former names.

pub(super) const DEFAULT: &str = "DEFAULT";

type Table = &'static [(&'static str, Option<&'static str>)];

const GENERAL: Table = &[
    ("debug", Some("false")),
    ("log_config_append", None),
    ("log_dir", None),
    ("log_file", None),
    ("syslog_log_facility", Some("LOG_USER")),
    ("use_journal", Some("false")),
    ("use_json", Some("false")),
    ("use_stderr", Some("false")),
    ("use_syslog", Some("false")),
];

const OVN: Table = &[
    ("allow_round_robin", Some("false")),
    ("attach_to_provider_networks", Some("false")),
    ("maintenance_interval", Some("600")),
    ("max_acl_flows", Some("50000")),
    ("restore_grace_period", Some("600")),
    ("max_list_entries", Some("640")),
    ("max_refused_ranges", Some("5000")),
    ("meter_agents", None),
    ("meter_host", Some("0.0.0.0")),
    ("meter_interval", Some("10")),
    ("meter_keys", None),
    ("meter_port", Some("5565")),
    ("meter_state_dir", Some("/run/octavia-ovn-meter")),
    ("metrics_host", Some("127.0.0.1")),
    ("metrics_port", None),
    ("ovn_bgp_agent", Some("false")),
    ("ovn_nb_ca_cert", None),
    ("ovn_nb_certificate", None),
    ("ovn_nb_connection", Some("tcp:127.0.0.1:6641")),
    ("ovn_nb_private_key", None),
    ("ovn_sb_ca_cert", None),
    ("ovn_sb_certificate", None),
    ("ovn_sb_connection", Some("tcp:127.0.0.1:6642")),
    ("ovn_sb_private_key", None),
    ("ovsdb_connection_timeout", Some("180")),
    ("ovsdb_max_frame_size", Some("1024")),
    ("ovsdb_probe_interval", Some("60000")),
    ("ovsdb_retry_max_interval", Some("180")),
    ("probe_with", Some("ovn")),
    ("resident_reporter", Some("true")),
];

const DRIVER_AGENT: Table = &[
    ("enabled_provider_agents", None),
    ("get_socket_path", Some("/var/run/octavia/get.sock")),
    ("stats_socket_path", Some("/var/run/octavia/stats.sock")),
    ("status_socket_path", Some("/var/run/octavia/status.sock")),
];

const API_SETTINGS: Table = &[("enabled_provider_drivers", None)];

/// `auth_section` can put these in a section of any name.
const KEYSTONE: Table = &[
    ("application_credential_id", None),
    ("application_credential_name", None),
    ("application_credential_secret", None),
    ("auth_section", None),
    ("auth_type", None),
    ("auth_url", None),
    ("ca_certificates_file", None),
    ("cafile", None),
    ("certfile", None),
    ("default_domain_id", None),
    ("default_domain_name", None),
    ("domain_id", None),
    ("domain_name", None),
    ("endpoint", None),
    ("endpoint_override", None),
    ("endpoint_type", None),
    ("insecure", Some("false")),
    ("interface", None),
    ("keyfile", None),
    ("password", None),
    ("project_domain_id", None),
    ("project_domain_name", None),
    ("project_id", None),
    ("project_name", None),
    ("region_name", None),
    ("system_scope", None),
    ("timeout", None),
    ("tls_ciphers", None),
    ("tls_min_version", None),
    ("trust_id", None),
    ("user_domain_id", None),
    ("user_domain_name", None),
    ("user_id", None),
    ("username", None),
    ("valid_interfaces", None),
];

/// The groups that we read under a fixed name.
pub(super) const GROUPS: [&str; 6] = [DEFAULT, "ovn", "driver_agent", "api_settings", "neutron", "service_auth"];

fn find(group: &str, name: &str) -> Option<Option<&'static str>> {
    let table = match group {
        DEFAULT => GENERAL,
        "ovn" => OVN,
        "driver_agent" => DRIVER_AGENT,
        "api_settings" => API_SETTINGS,
        _ => KEYSTONE,
    };
    table.iter().find(|(known, _)| *known == name).map(|(_, default)| *default)
}

pub(super) fn is_known(group: &str, name: &str) -> bool {
    find(group, name).is_some()
}

pub(super) fn default(group: &str, name: &str) -> Option<&'static str> {
    find(group, name).flatten()
}

pub(super) fn is_secret(name: &str) -> bool {
    name.contains("password") || name.contains("secret") || name == "meter_keys"
}

/// Deprecated names, strongest first.
pub(super) fn former_names(name: &str) -> &'static [&'static str] {
    match name {
        "auth_type" => &["auth_plugin"],
        "username" => &["user-name", "user_name"],
        "project_id" => &["tenant-id", "tenant_id"],
        "project_name" => &["tenant-name", "tenant_name"],
        "log_file" => &["logfile"],
        "log_dir" => &["logdir"],
        "log_config_append" => &["log-config", "log_config"],
        _ => &[],
    }
}
