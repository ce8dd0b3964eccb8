//! State machines that keep their own data, and so have a durable position.

use raftwright_core::{ErrorCode, Position, admin::Request};
use raftwright_sim::{Data, MachineId, Mark, Verdict, World};

use crate::script::*;

/// Three nodes whose state machines keep every command, with a snapshot after every seven.
fn keepers(world: &mut World, count: usize) -> Verdict<[MachineId; 3]> {
    let founders = three_of(world, count, |s| (s.snapshot_every, s.keep_log) = (Some(7), Some(0)))?;
    world.machines().for_each(|id| world.machine(id).keeps_data = 1.0);
    writes(world, founders[0], 10).map(|()| founders)
}

fn writes(world: &mut World, id: MachineId, count: usize) -> Verdict {
    (0..count).try_for_each(|_| write(world, id))?;
    world.run_for(SECOND / 5)
}

fn restores(world: &World) -> u64 {
    world.marks().count(Mark::SnapshotReloaded) + world.marks().count(Mark::SnapshotInstalled)
}

/// Starts the node, and insists that it refuses its state machine's data, and leaves that alone.
fn refuses(world: &mut World, id: MachineId, code: ErrorCode) -> Verdict {
    let position = world.machine(id).data.position;
    world.machine(id).may_fail_with = Some(code);
    world.start(&[id])?;
    assert_says(&ends_with(world, id, code)?, &[&position.unwrap().to_string(), "not changed"]);
    assert_eq!(world.machine(id).data.position, position);
    // As the message says.
    (world.machine(id).data, world.machine(id).may_fail_with) = (Data::default(), None);
    bring_up(world, &[id])
}

#[test]
fn data_that_is_ahead_of_the_snapshot_is_not_restored_even_in_a_wiped_directory() {
    for end in [World::cut_power, World::wipe] {
        scenario(|world| {
            let [a, b, _] = keepers(world, 3)?;
            let before = restores(world);
            end(world, b);
            bring_up(world, &[b])?;
            writes(world, a, 10)?;
            assert_eq!(restores(world), before);
            Ok(())
        });
    }
}

#[test]
fn data_that_ends_within_an_entry_gets_the_rest_of_it() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        world.machine(b).keeps_data = 0.1;
        while world.marks().count(Mark::ResumedMidEntry) == 0 {
            assert!(world.now() < 60 * SECOND);
            (0..50).for_each(|_| _ = world.write(a, 8));
            world.run_for(SECOND / 5)?;
            world.kill(b);
            bring_up(world, &[b])?;
        }
        Ok(())
    });
}

#[test]
fn data_that_is_behind_the_snapshot_is_replaced() {
    scenario(|world| {
        let [a, b, _] = keepers(world, 3)?;
        world.machine(b).keeps_data = 0.0;
        writes(world, a, 10)?;
        world.kill(b);
        bring_up(world, &[b])?;
        assert_eq!(world.marks().count(Mark::DataBehindSnapshot), 1);
        Ok(())
    });
}

#[test]
fn no_snapshot_is_taken_while_the_data_is_ahead_of_the_replay() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        world.machine(b).keeps_data = 1.0;
        writes(world, a, 3)?;
        world.run_for(2 * SECOND)?;
        // The directory has yet to record that these are committed, so its replay ends before them.
        (0..3).try_for_each(|_| write(world, b))?;
        world.cut_power(b);
        world.machine(b).settings.snapshot_every = Some(1);
        bring_up(world, &[b])?;
        assert_eq!(world.marks().count(Mark::StartedAhead), 1);
        Ok(())
    });
}

#[test]
fn data_of_another_cluster_is_refused_by_a_member_and_by_a_newcomer() {
    scenario(|world| {
        let [_, b, _] = keepers(world, 4)?;
        world.kill(b);
        for id in [b, D] {
            world.machine(id).data.position = Some("5.0@ab".parse().unwrap());
            refuses(world, id, ErrorCode::WrongCluster)?;
        }
        Ok(())
    });
}

#[test]
fn data_at_a_position_that_the_log_never_had_is_refused() {
    scenario(|world| {
        let [_, b, _] = keepers(world, 3)?;
        world.kill(b);
        let position = &mut world.machine(b).data.position;
        *position = position.map(|at| Position::new(at.cluster_id(), at.index() + 1000, 0));
        refuses(world, b, ErrorCode::Corrupt)
    });
}

#[test]
fn a_survivors_data_carries_on_after_recover_and_data_that_went_further_is_refused() {
    scenario(|world| {
        let [a, b, c] = keepers(world, 4)?;
        world.kill(c);
        writes(world, a, 3)?;
        [a, b].into_iter().for_each(|id| world.cut_power(id));
        world.recover(c).unwrap();
        let before = restores(world);
        bring_up(world, &[c])?;
        writes(world, c, 10)?;
        assert_eq!(restores(world), before);
        world.machine(D).settings.seeds = addresses(&[c]);
        world.machine(D).data = world.machine(a).data;
        refuses(world, D, ErrorCode::WrongCluster)
    });
}

#[test]
fn data_that_is_newer_than_a_restored_backup_is_refused() {
    scenario(|world| {
        let [a, b, c] = keepers(world, 3)?;
        let backup = world.request(a, Request::Backup);
        assert_eq!(code(world, backup)?, None);
        writes(world, a, 3)?;
        [a, b, c].into_iter().for_each(|id| world.kill(id));
        world.restore(a, backup).unwrap();
        refuses(world, a, ErrorCode::WrongCluster)
    });
}

#[test]
fn data_as_a_backup_left_it_is_taken_for_as_long_as_it_stays_so() {
    scenario(|world| {
        let [a, b, c] = keepers(world, 5)?;
        let backup = world.request(a, Request::Backup);
        assert_eq!(code(world, backup)?, None);
        [a, b, c].into_iter().for_each(|id| world.kill(id));
        world.restore(D, backup).unwrap();
        world.machine(E).settings.seeds = addresses(&[D]);
        bring_up(world, &[D, E])?;
        // Their data still names the old cluster, while their snapshots move on.
        [D, E].into_iter().for_each(|id| world.machine(id).keeps_data = 0.0);
        writes(world, D, 10)?;
        world.kill(D);
        bring_up(world, &[D])?;
        world.wipe(E);
        bring_up(world, &[E])
    });
}
