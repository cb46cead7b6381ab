//! A second process, which takes the TAPs' places in OVN away from a prober that was killed or hangs.
//!
//! While a chassis has an interface that names a trunk's parent, its `ovn-controller` drops whatever its servers send
//! to the subports, even after those have moved. The next prober would then fail every member on that chassis.

use std::error::Error;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use ovn_lb_core::prober::LOST_AFTER;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::switch::Switch;

pub struct Watchdog(Child);

impl Watchdog {
    pub fn start(stem: &str) -> std::io::Result<Self> {
        Command::new(std::env::current_exe()?).args(["watchdog", stem]).stdin(Stdio::piped()).spawn().map(Self)
    }

    pub fn reassure(&self) -> std::io::Result<()> {
        self.0.stdin.as_ref().map_or(Ok(()), |mut pipe| pipe.write_all(b"."))
    }
}

/// The watchdog itself. It ends with the prober.
pub async fn run(stem: String) -> Result<(), Box<dyn Error>> {
    // Log rotation may send it to both processes.
    let _ = signal(SignalKind::hangup())?;
    let (switch, mut pipe) = (Switch::connect(stem)?, tokio::io::stdin());
    loop {
        match timeout(LOST_AFTER, pipe.read_u8()).await {
            Ok(Ok(_)) => {}
            Ok(Err(_)) => return switch.unplug().await.map_err(|cause| cause as _),
            Err(_) => drop(switch.clear_parents().await),
        }
    }
}
