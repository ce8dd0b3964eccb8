//! A node's life: formation, joining, doubt about its identity, and the offline commands.

mod claims;
mod doubt;
mod duplicate;
mod formation;
mod joining;
pub mod offline;
mod start;

pub use self::{
    claims::Claims,
    doubt::Doubt,
    duplicate::{check_duplicate, may_have_duplicate},
    formation::{Formation, is_founder, tell_founders},
    joining::Joining,
    start::{establish, final_refusal},
};
