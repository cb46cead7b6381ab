//! One fault fails several checks. Each must point to that fault, and not to the service that it set out to try.

use ovn_lb_runtime::errors::{CallError, Fault, Peer};

pub(super) const KEYSTONE: &str = "check that Keystone runs, and that this host can reach auth_url";
pub(super) const OCTAVIA: &str = "check that Octavia's API runs, and that this host can reach that endpoint";

/// `None` where the service that was tried simply does not answer.
pub(super) fn for_error(error: &CallError) -> Option<&'static str> {
    let (peer, fault) = match *error {
        CallError::Unavailable { peer, fault, .. } => (peer, fault),
        CallError::Refused { status: 403, .. } => {
            return Some("openstack role add --user USER --project PROJECT admin, for the user of that section");
        }
        CallError::Refused { .. } => return None,
    };
    Some(match fault {
        Fault::NotConfigured => "correct that section of octavia.conf",
        Fault::NoEndpoint => "set region_name and valid_interfaces to an endpoint that openstack endpoint list shows",
        Fault::Credentials => "correct the credentials in [service_auth] or [neutron], or unlock the user",
        Fault::LoginOptions => "correct those options in [service_auth] or [neutron]",
        Fault::Permission => "run this as Octavia's user, who must be allowed to use that file",
        Fault::Certificate => {
            "correct the TLS files: cafile for OpenStack's APIs, [ovn] ovn_*_ca_cert and its kin for OVN"
        }
        Fault::Redirect => "put the final URL into the catalog or the configuration",
        Fault::Overloaded => "the service is overloaded; try again later",
        Fault::ServerError => "the service runs and fails; its own log says why",
        Fault::TokenRejected => {
            "the service refuses Keystone's token; check [keystone_authtoken] in that service's configuration"
        }
        Fault::NoAnswer if peer == Peer::Keystone => KEYSTONE,
        Fault::NoAnswer => return None,
    })
}
