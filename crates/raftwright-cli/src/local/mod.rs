//! A cluster of real `raftwright serve` processes on this machine, with clients that write to it and
//! check what it kept. The demo, the tests and the benchmarks run on this.

mod client;
mod cluster;
mod keys;
mod ledger;
mod node;
mod process;
mod running;
mod strangers;
mod wait;
mod writers;

pub use self::{
    client::{Answer, Client},
    cluster::Cluster,
    keys::Keys,
    ledger::{Ledger, Tally},
    node::Node,
    process::{Process, command},
    running::{Ended, Running, assert_says},
    strangers::Strangers,
    wait::{Problem, Result, catch_interruptions, ensure, interruption, wait_for},
    writers::Writers,
};
