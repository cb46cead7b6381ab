//! Which of a service's endpoints to take from Keystone's catalog.
//!
//! Installers often name the interface and the region once, in a section other than the one that needs them.

use std::fmt;

use super::error::ConfigError;
use super::store::Store;

/// A section and an option.
type Place = (&'static str, &'static str);

const AUTHTOKEN: &str = "keystone_authtoken";

/// The interface and the region that the configuration asks for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Preference {
    pub interface: Option<Choice>,
    pub region: Option<Choice>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choice {
    pub value: String,
    /// Whether it was written for another service, so that this one may have no such endpoint.
    pub is_borrowed: bool,
    place: Place,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from [{}] {}", self.value, self.place.0, self.place.1)
    }
}

impl Preference {
    /// `sections` are `[service_auth]` and `[neutron]`, the service's own first.
    pub(super) fn read(store: &Store, sections: [&'static str; 2]) -> Result<Self, ConfigError> {
        let choice = |place: Place, value| Choice { value, is_borrowed: place.0 != sections[0], place };
        let (mut interface, mut region) = (None, None);
        for section in sections.into_iter().chain([AUTHTOKEN]) {
            let names: &[_] = match section {
                "neutron" => &["valid_interfaces", "endpoint_type"],
                AUTHTOKEN => &["interface"],
                _ => &["valid_interfaces"],
            };
            for &name in names {
                if interface.is_none() {
                    let first = store.get(section, name)?.words()?.first().map(|it| it.trim_end_matches("URL").into());
                    interface = first.map(|value| choice((section, name), value));
                }
            }
            if region.is_none() {
                let named = store.get(section, "region_name")?.string()?;
                region = named.map(|value| choice((section, "region_name"), value));
            }
        }
        Ok(Self { interface, region })
    }
}
