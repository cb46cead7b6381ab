//! The names under which Octavia knows this provider.

/// Both stand for the same driver. Kubernetes' controller withholds requests from a provider that is called `ovn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
pub enum Provider {
    /// The Python provider has this name too.
    #[strum(serialize = "ovn")]
    Ovn,
    /// An operator may enable it.
    #[strum(serialize = "ovn-l4")]
    OvnL4,
}

impl Provider {
    /// `None` for another provider's name.
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }
}
