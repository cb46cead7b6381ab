//! The client against real servers, and against scripted ones for what a real server will not do on demand.
//!
//! Needs `ovsdb-server`, `ovsdb-tool`, `ovsdb-client`, `ovs-appctl`, `ovs-pki` and `openssl` on `PATH` (Debian:
//! `openvswitch-common`).

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

mod cluster;
mod locks;
mod scripted;
mod server;
mod standalone;
mod support;
mod tls;
