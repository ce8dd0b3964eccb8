//! The `raftwright` command, run as real processes on real disks and loopback sockets.

mod change;
mod completions;
mod demo;
mod deploy;
mod formation;
mod http;
mod identity;
mod kv;
mod leadership;
mod log;
mod offline;
mod operator;
mod policy;
mod power_loss;
mod reader;
mod recovery;
mod run;
mod security;
mod serve;
mod stopping;
mod terminal;
mod watch;
