//! Real agents among fakes of OVN, Neutron and Octavia, on a paused clock.
//!
//! `seeded` runs random requests and faults; `SIMULATION_SEED` replays one seed with its trace, and `SIMULATION_RUNS`
//! sets how many seeds run. The other tests stage one situation each on the same rig.

#![allow(clippy::unwrap_used)]

mod api;
mod chaos;
mod dice;
mod locks;
mod neutron;
mod octavia;
mod oracle;
mod ovn;
mod prober;
mod process;
mod rig;
mod store;
mod workload;

mod events;
mod kills;
mod reports;
mod seeded;
mod socket;
