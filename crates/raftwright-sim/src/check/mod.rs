//! The promises, checked against what the nodes are seen to do.
//!
//! The checks know nothing of the world that feeds them, so their tests fabricate histories.

mod history;
mod leaders;
mod membership;

pub(crate) use history::{Applied, History};
pub(crate) use leaders::Leaders;
pub(crate) use membership::{Memberships, Roles};

#[derive(Default)]
pub(crate) struct Checks {
    pub history: History,
    pub leaders: Leaders,
    pub memberships: Memberships,
}
