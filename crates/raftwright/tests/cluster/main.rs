//! The library as its users meet it: real nodes, disks and sockets. One binary, to link once.

mod admin;
mod backups;
mod changes;
mod directory;
mod failures;
mod host;
mod identity;
mod kv;
mod ledger;
mod limits;
mod offline;
mod port;
mod recovery;
mod requests;
mod rig;
mod security;
mod snapshots;
