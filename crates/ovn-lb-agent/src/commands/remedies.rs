//! One fault fails several checks. Each must point to that fault, and not to the service that it set out to try.

pub(super) const KEYSTONE: &str = "check that Keystone runs, and that this host can reach auth_url";
pub(super) const OCTAVIA: &str = "check that Octavia's API runs, and that this host can reach that endpoint";

/// The first of these that a failure's message contains decides.
const BY_CAUSE: [(&str, &str); 12] = [
    ("is not configured", "correct that section of octavia.conf"),
    ("catalog", "set region_name and valid_interfaces to an endpoint that openstack endpoint list shows"),
    ("check the credentials", "correct the credentials in [service_auth] or [neutron], or unlock the user"),
    ("check the user, project", "correct those options in [service_auth] or [neutron]"),
    ("Permission denied", "run this as Octavia's user, who must be allowed to use that file"),
    ("certificate", "correct the TLS files: cafile for OpenStack's APIs, [ovn] ovn_*_ca_cert and its kin for OVN"),
    ("redirects are not followed", "put the final URL into the catalog or the configuration"),
    ("Retry-After", "the service is overloaded; try again later"),
    ("HTTP 500", "the service runs and fails; its own log says why"),
    ("Keystone: ", KEYSTONE),
    ("HTTP 401", "the service refuses Keystone's token; check [keystone_authtoken] in that service's configuration"),
    ("HTTP 403", "openstack role add --user USER --project PROJECT admin, for the user of that section"),
];

pub(super) fn for_cause(cause: &str) -> Option<&'static str> {
    // `check` appends the reason for its choice of endpoint, which is no part of the fault.
    let fault = cause.split(" (interface ").next().unwrap_or(cause);
    BY_CAUSE.into_iter().find(|(sign, _)| fault.contains(sign)).map(|(_, remedy)| remedy)
}
