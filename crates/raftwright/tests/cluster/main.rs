//! The library as its users meet it: real nodes, disks and sockets. One binary, to link once.

mod admin;
mod directory;
mod failures;
mod host;
mod ledger;
mod limits;
mod port;
mod requests;
mod rig;
mod snapshots;
