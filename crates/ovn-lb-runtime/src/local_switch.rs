//! The Open vSwitch of the chassis that a program runs on.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use ovsdb_proto::{ClientConfig, Condition, Operation, Row};

/// Fails at once where waiting would not help.
pub fn client_config() -> Result<ClientConfig, String> {
    let folder = std::env::var_os("OVS_RUNDIR").map_or_else(|| "/var/run/openvswitch".into(), PathBuf::from);
    let socket = folder.join("db.sock");
    if UnixStream::connect(&socket).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        return Err(format!("this user may not open {}; run as the user that owns it", socket.display()));
    }
    let remotes = format!("unix:{}", socket.display()).parse().map_err(|error| format!("OVS_RUNDIR: {error}"))?;
    Ok(ClientConfig::new("Open_vSwitch", remotes))
}

pub fn select(table: &str, conditions: Vec<Condition>, columns: &[&str]) -> Operation {
    Operation::Select { table: table.into(), conditions, columns: columns.iter().map(|&name| name.into()).collect() }
}

pub fn external_id<'a>(row: &'a Row, key: &str) -> Option<&'a str> {
    row.get("external_ids")?.pairs().iter().find(|(name, _)| name.as_str() == Some(key))?.1.as_str()
}

/// What `ovn-controller` has been told of its chassis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chassis {
    pub name: String,
    /// Neutron's name for it.
    pub host: String,
    pub bridge: String,
    pub physical_networks: Vec<String>,
}

impl Chassis {
    /// The operation whose first row [`Chassis::of`] takes.
    pub fn query() -> Operation {
        select("Open_vSwitch", Vec::new(), &["external_ids"])
    }

    pub fn of(row: Option<&Row>) -> Result<Self, &'static str> {
        let setting = |key: &str| external_id(row?, key);
        let name = setting("system-id").ok_or("external_ids:system-id is not set, so this is no OVN chassis")?;
        // As ovn-controller looks them up.
        let own = |key: &str| setting(&format!("{key}-{name}")).or_else(|| setting(key));
        let system_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mappings = own("ovn-bridge-mappings").unwrap_or_default().split(',');
        Ok(Self {
            name: name.into(),
            host: own("hostname").map_or_else(system_name, String::from),
            bridge: own("ovn-bridge").unwrap_or("br-int").into(),
            physical_networks: mappings.filter_map(|it| Some(it.split_once(':')?.0.trim().into())).collect(),
        })
    }
}
