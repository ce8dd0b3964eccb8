//! The `raftwright` command, run as real processes on real disks and loopback sockets.

mod demo;
mod formation;
mod http;
mod operator;
mod power_loss;
mod run;
mod serve;
