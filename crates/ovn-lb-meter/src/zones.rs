//! The names that `ovn-controller` has given to the zones of the connection table.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

/// Stands for a zone's name in each entry.
pub type Tag = u32;

#[derive(Clone)]
pub struct Zone {
    pub name: Arc<str>,
    pub tag: Tag,
}

/// A number is used again as soon as its port has gone, perhaps for another project. The last counts of that port's
/// connections come later than that, so its former name is kept.
#[derive(Default)]
pub struct Zones {
    current: HashMap<u16, Zone>,
    former: HashMap<u16, Zone>,
}

impl Zones {
    /// Takes the `external_ids` of the integration bridge.
    pub fn update<'a>(&mut self, external_ids: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let zone = |(key, number): (&str, &str)| {
            let name = key.strip_prefix("ct-zone-")?;
            Some((number.parse().ok()?, Zone { name: name.into(), tag: xxh3_64(name.as_bytes()) as Tag }))
        };
        let latest = external_ids.into_iter().filter_map(zone).collect();
        for (number, old) in std::mem::replace(&mut self.current, latest) {
            if self.current.get(&number).is_none_or(|new| new.name != old.name) {
                self.former.insert(number, old);
            }
        }
    }

    pub fn current(&self, number: u16) -> Option<&Zone> {
        self.current.get(&number)
    }

    pub fn tagged(&self, number: u16, tag: Tag) -> Option<&Zone> {
        [&self.current, &self.former].into_iter().filter_map(|zones| zones.get(&number)).find(|zone| zone.tag == tag)
    }
}
