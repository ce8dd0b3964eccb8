//! What follows from the configuration and the members' health. Nothing here changes any state.

pub mod autopilot;
mod health;

pub use self::health::{HealthByMember, MemberHealth, has_answered, is_confirmed, stall_of};
