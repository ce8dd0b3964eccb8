//! Builds of different versions in one cluster.

use std::ops::RangeInclusive;

use raftwright_core::{ErrorCode, State, Versions};
use raftwright_sim::{MachineId, Workload, World};

use crate::script::*;

fn install(world: &mut World, id: MachineId, protocol: RangeInclusive<u32>, feature_level: u32) {
    world.kill(id);
    world.machine(id).settings.versions = Versions { protocol, feature_level };
}

#[test]
fn overlapping_protocol_ranges_work_together() {
    scenario(|world| {
        machines(world, 3, defaults);
        for (id, protocol) in [(A, 1..=2), (B, 1..=3), (C, 2..=4)] {
            install(world, id, protocol, 1);
        }
        bring_up(world, &[A, B, C])?;
        world.set_workload(Some(Workload::through(&[])));
        world.run_for(2 * SECOND)?;
        no_request_failed(world)
    });
}

#[test]
fn a_node_with_no_protocol_in_common_waits_and_says_why() {
    scenario(|world| {
        three_of(world, 4, defaults)?;
        install(world, D, 2..=3, 2);
        world.start(&[D])?;
        world.run_for(10 * SECOND)?;
        assert_eq!(world.status(D).state, State::Forming);
        assert_says(&reason(world, D), &["incompatible_version"]);
        assert!(!world.is_member(D));
        install(world, D, 1..=3, 2);
        Ok(())
    });
}

#[test]
fn the_feature_level_rises_only_once_every_member_has_it() {
    scenario(|world| {
        three_of(world, 3, |settings| settings.versions.feature_level = 1)?;
        // Until the last member is upgraded, any can go back.
        for (id, level) in [(A, 2), (B, 2), (A, 1), (C, 2), (A, 2)] {
            install(world, id, 1..=1, level);
            bring_up(world, &[id])?;
            world.run_for(3 * SECOND)?;
            write(world, id)?;
        }

        install(world, C, 1..=1, 1);
        world.machine(C).may_fail_with = Some(ErrorCode::IncompatibleVersion);
        world.start(&[C])?;
        world.wait_for("the old build to refuse", |world| !world.is_running(C))?;
        install(world, C, 1..=1, 2);
        Ok(())
    });
}

#[test]
fn a_newcomer_below_the_feature_level_is_not_admitted() {
    scenario(|world| {
        three_of(world, 4, |settings| settings.versions.feature_level = 2)?;
        install(world, D, 1..=1, 1);
        world.machine(D).may_fail_with = Some(ErrorCode::IncompatibleVersion);
        world.start(&[D])?;
        world.run_for(10 * SECOND)?;
        assert!(!world.is_member(D));
        let why = match world.machine(D).failure.clone() {
            Some(error) => error.to_string(),
            None => reason(world, D),
        };
        assert_says(&why, &["feature level"]);
        install(world, D, 1..=1, 2);
        Ok(())
    });
}
