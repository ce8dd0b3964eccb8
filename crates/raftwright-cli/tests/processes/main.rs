//! The `raftwright` command, run as real processes on real disks and loopback sockets.

mod change;
mod completions;
mod demo;
mod deploy;
mod disk;
mod formation;
mod http;
mod identity;
mod kv;
mod leadership;
mod log;
mod lone_founders;
mod offline;
mod operator;
mod policy;
mod preload;
mod reader;
mod recovery;
mod reverts;
mod run;
mod security;
mod serve;
mod stopping;
mod strangers;
mod terminal;
mod watch;
