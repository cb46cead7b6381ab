//! Finds a service in Keystone's catalog.

use reqwest::Url;
use serde::Deserialize;

use super::http::excerpt;
use crate::config::catalog::{Choice, Preference};

const PUBLIC: &str = "public";

#[derive(Deserialize)]
pub(super) struct Catalog {
    #[serde(default)]
    catalog: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    r#type: String,
    #[serde(default)]
    endpoints: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    interface: String,
    url: String,
    region_id: Option<String>,
    region: Option<String>,
}

impl Listed {
    fn region(&self) -> Option<&str> {
        self.region_id.as_deref().or(self.region.as_deref())
    }
}

/// Where a service is, and why that address was chosen.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub url: Url,
    pub reason: String,
}

impl Endpoint {
    pub fn configured(url: Url) -> Self {
        Self { url, reason: "named in the configuration".into() }
    }
}

/// A choice and then, if it was meant for another service, the default.
fn attempts(choice: &Option<Choice>) -> impl Iterator<Item = Option<&str>> + Clone {
    let default = choice.as_ref().is_none_or(|choice| choice.is_borrowed).then_some(None);
    choice.iter().map(|choice| Some(choice.value.as_str())).chain(default)
}

fn why(used: Option<&str>, choice: &Option<Choice>, default: &str) -> String {
    match (used, choice) {
        (Some(_), Some(choice)) => choice.to_string(),
        (None, Some(choice)) => format!("{default}, as the catalog has none for {choice}"),
        (_, None) => format!("{default} by default"),
    }
}

impl Catalog {
    pub fn find(&self, kind: &str, preference: &Preference) -> Result<Endpoint, String> {
        let listed = || self.catalog.iter().filter(|entry| entry.r#type == kind).flat_map(|entry| &entry.endpoints);
        // A region that was asked for gives way only where there is no doubt which one is meant.
        let has_one_region = listed().zip(listed().skip(1)).all(|(one, next)| one.region() == next.region());
        let regions = attempts(&preference.region).take(if has_one_region { 2 } else { 1 });
        let mut wishes = regions.flat_map(|region| attempts(&preference.interface).map(move |it| (it, region)));
        let found = wishes.find_map(|(interface, region)| {
            let fits =
                |e: &&Listed| e.interface == interface.unwrap_or(PUBLIC) && (region.is_none() || e.region() == region);
            Some((listed().find(fits)?, interface, region))
        });
        let Some((found, interface, region)) = found else {
            let offered: Vec<_> =
                listed().map(|e| format!("{} in {}", e.interface, e.region().unwrap_or("no region"))).collect();
            return Err(format!(
                "Keystone's catalog has no {} {kind} endpoint in {} (it has: {}); check region_name, \
                 valid_interfaces and the project",
                preference.interface.as_ref().map_or(PUBLIC, |choice| &choice.value),
                preference.region.as_ref().map_or("any region", |choice| &choice.value),
                if offered.is_empty() { "none".to_owned() } else { excerpt(&offered.join(", ")) },
            ));
        };
        // Another region's Octavia would have its load balancers written into this OVN, and ours taken for deleted.
        let is_elsewhere = listed().any(|e| e.interface == found.interface && e.region() != found.region());
        if kind == "load-balancer" && region.is_none() && is_elsewhere {
            return Err("Keystone's catalog has Octavia in several regions; set [service_auth] region_name".into());
        }
        let url = Url::parse(&found.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| format!("the {kind} endpoint in Keystone's catalog is no HTTP URL"))?;
        let (interface, region) =
            (why(interface, &preference.interface, PUBLIC), why(region, &preference.region, "any"));
        Ok(Endpoint { url, reason: format!("interface {interface}; region {region}") })
    }
}
