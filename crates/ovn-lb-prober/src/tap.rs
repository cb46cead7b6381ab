//! The TAPs, and the thread that moves frames between them and the engine.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use ovn_lb_core::prober::{TRUNKS, TrunkNumber};
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};
use tun_rs::{DeviceBuilder, Layer, SyncDevice};

use crate::budget::COSTLY;
use crate::engine::Engine;

/// New orders wait no longer than this for the thread to wake.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// Timers and other TAPs get their turn after this many frames, however many more a tenant sends.
const BURST: usize = 256;

/// One for each trunk that the prober may be given, since it cannot make any once it has dropped its privileges.
pub struct Taps {
    /// What their names begin with.
    pub stem: String,
    devices: Vec<SyncDevice>,
}

pub fn name_of(stem: &str, TrunkNumber(number): TrunkNumber) -> String {
    format!("{stem}{number:x}")
}

pub fn all_trunks() -> impl Iterator<Item = TrunkNumber> {
    (0..TRUNKS).map(TrunkNumber)
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Taps {
    /// They last as long as this process. The names are new each time, or Open vSwitch might keep to the last run's.
    pub fn open() -> io::Result<Self> {
        let (stem, mut devices) = (format!("ovn-lb-{:07x}", rand::random::<u32>() >> 4), Vec::new());
        for trunk in all_trunks() {
            let device = DeviceBuilder::new().name(name_of(&stem, trunk)).layer(Layer::L2).build_sync()?;
            device.set_nonblocking(true)?;
            // Room for the replies to a burst of probes. A container may forbid it.
            let _ = device.set_tx_queue_len(8192);
            devices.push(device);
        }
        Ok(Self { stem, devices })
    }

    /// Returns only if a device is gone.
    pub fn serve(&self, engine: &Mutex<Engine>, epoch: Instant) -> io::Error {
        let mut frame = vec![0; 1 << 16];
        let mut watched: Vec<_> = self.devices.iter().map(|device| PollFd::new(device, PollFlags::IN)).collect();
        loop {
            let mut engine = engine.lock();
            for ((trunk, device), _) in
                all_trunks().zip(&self.devices).zip(&watched).filter(|it| !it.1.revents().is_empty())
            {
                if let Err(error) = self.read(trunk, device, &mut frame, &mut engine, epoch) {
                    return error;
                }
            }
            let next = engine.advance(epoch.elapsed(), &mut |trunk, frame| self.send(trunk, frame));
            MutexGuard::unlock_fair(engine);
            let sleep = next.map_or(LONGEST_SLEEP, |at| at.saturating_sub(epoch.elapsed()).min(LONGEST_SLEEP));
            let _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: sleep.subsec_nanos().into() }));
        }
    }

    fn read(
        &self,
        trunk: TrunkNumber,
        device: &SyncDevice,
        frame: &mut [u8],
        engine: &mut Engine,
        epoch: Instant,
    ) -> io::Result<()> {
        let mut used = processor_time();
        for _ in 0..BURST {
            let size = match device.recv(frame) {
                Ok(size) => size,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                Err(error) => return Err(error),
            };
            let (began, frame) = (epoch.elapsed(), frame.get(..size).unwrap_or_default());
            let owner = engine.receive(trunk, frame, began, &mut |trunk, frame| self.send(trunk, frame));
            // Time in which other programs had the processor is no tenant's fault.
            if let Some(id) = owner.filter(|_| epoch.elapsed() >= began + COSTLY) {
                let before = std::mem::replace(&mut used, processor_time());
                engine.charge(id, used.saturating_sub(before), began);
            }
        }
        Ok(())
    }

    /// A frame that cannot be sent is lost, as on any wire.
    fn send(&self, TrunkNumber(number): TrunkNumber, frame: &[u8]) {
        if let Some(device) = self.devices.get(usize::from(number)) {
            let _ = device.send(frame);
        }
    }
}
