//! The `raftwright` command, run as real processes on real disks and loopback sockets.

mod change;
mod demo;
mod formation;
mod http;
mod identity;
mod kv;
mod offline;
mod operator;
mod policy;
mod power_loss;
mod recovery;
mod run;
mod serve;
mod terminal;
mod watch;
