//! The library as its users meet it: real nodes, disks and sockets. One binary, to link once.

mod admin;
mod ages;
mod backups;
mod batches;
mod behaviours;
mod changes;
mod damage;
mod directory;
mod durable;
mod events;
mod failures;
mod formats;
mod host;
mod identity;
mod kv;
mod leadership;
mod ledger;
mod limits;
mod metrics;
mod offline;
mod port;
mod recovery;
mod requests;
mod rig;
mod security;
mod snapshots;
