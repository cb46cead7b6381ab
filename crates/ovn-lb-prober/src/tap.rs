//! The TAP, and the thread that moves frames between it and the engine.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use tun_rs::{DeviceBuilder, Layer, SyncDevice};

use crate::engine::Engine;

/// New orders wait no longer than this for the thread to wake.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// Timers get their turn after this many frames, however many more a tenant sends.
const BURST: usize = 256;

pub struct Tap {
    pub name: String,
    device: SyncDevice,
}

impl Tap {
    /// It lasts as long as this process. The name is new each time, or Open vSwitch might keep to the last run's device.
    pub fn open() -> io::Result<Self> {
        let name = format!("ovn-lb-{:08x}", rand::random::<u32>());
        let device = DeviceBuilder::new().name(&name).layer(Layer::L2).build_sync()?;
        device.set_nonblocking(true)?;
        // Room for the replies to a burst of probes. A container may forbid it.
        let _ = device.set_tx_queue_len(8192);
        Ok(Self { name, device })
    }

    /// Returns only if the device is gone.
    pub fn serve(&self, engine: &Mutex<Engine>, epoch: Instant) -> io::Error {
        let mut frame = vec![0; 1 << 16];
        // A frame that cannot be sent is lost, as on any wire.
        let mut send = |frame: &[u8]| drop(self.device.send(frame));
        loop {
            let mut engine = engine.lock();
            for _ in 0..BURST {
                match self.device.recv(&mut frame) {
                    Ok(size) => engine.receive(frame.get(..size).unwrap_or_default(), epoch.elapsed(), &mut send),
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                    Err(error) => return error,
                }
            }
            let next = engine.advance(epoch.elapsed(), &mut send);
            MutexGuard::unlock_fair(engine);
            let sleep = next.map_or(LONGEST_SLEEP, |at| at.saturating_sub(epoch.elapsed()).min(LONGEST_SLEEP));
            let timeout = Timespec { tv_sec: 0, tv_nsec: sleep.subsec_nanos().into() };
            let _ = poll(&mut [PollFd::new(&self.device, PollFlags::IN)], Some(&timeout));
        }
    }
}

/// Gives up all capabilities, and every way to gain one, for this thread and those that it starts.
pub fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    set_no_new_privs(true)?;
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}
