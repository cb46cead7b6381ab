//! Whether Octavia's database has gone back in time.

use crate::octavia::{Provider, ProvisioningStatus};
use crate::ovn::Northbound;
use crate::spec::LoadBalancerId;

/// The load balancer, of any provider, that Octavia updated last.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct LatestUpdate {
    /// Its id.
    pub id: LoadBalancerId,
    /// By Octavia's clock, in a form that sorts.
    pub updated_at: Option<String>,
    /// Its provider.
    pub provider: Option<String>,
    /// Its provisioning status.
    pub provisioning_status: ProvisioningStatus,
}

/// Whether `latest` cannot follow `earlier` unless the database was restored. `None` is a cloud without load balancers.
pub fn has_gone_back(earlier: Option<&LatestUpdate>, latest: Option<&LatestUpdate>, northbound: &Northbound) -> bool {
    if earlier == latest {
        return false;
    }
    // Rows are written before the report, so a load balancer that is active without them was deleted before.
    if let Some(latest) = latest
        && latest.provider.as_deref().and_then(Provider::named).is_some()
        && latest.provisioning_status == ProvisioningStatus::Active
        && !northbound.has_provider_rows(latest.id)
    {
        return true;
    }
    let Some(earlier) = earlier else { return false };
    let is_older = latest.is_none_or(|latest| latest.updated_at < earlier.updated_at);
    // Only a deletion takes the latest update away, and that takes the rows too.
    let was_deleted = latest.is_none_or(|latest| latest.id != earlier.id) && !northbound.has_provider_rows(earlier.id);
    is_older && !was_deleted
}
