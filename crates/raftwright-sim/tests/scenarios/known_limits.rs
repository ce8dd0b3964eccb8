//! The known limits of identity and formation. Each test shows the harm, as a check that fails.

use raftwright_core::{Settings, State};
use raftwright_sim::{MachineId, Rule, Trace, Verdict, World};

use crate::script::*;

#[track_caller]
fn breaks(rules: &[Rule], script: impl Fn(&mut World) -> Verdict) {
    for seed in 0..3 {
        let violation = script(&mut World::new(seed, Trace::Off)).unwrap_err();
        assert!(rules.contains(&violation.rule), "seed {seed}: {violation}");
    }
}

/// Two members store some writes; then one of them dies, and the other is rolled back.
fn roll_back_without_the_leader(world: &mut World) -> Verdict<[MachineId; 2]> {
    let [a, b, c] = three_of(world, 3, defaults)?;
    let blocks = world.machine(c).disk.clone();
    world.kill(b);
    (0..20).try_for_each(|_| write(world, a))?;
    world.kill(a);
    world.roll_back(c, blocks);
    Ok([b, c])
}

#[test]
fn a_block_level_rollback_under_a_new_leader_loses_writes() {
    breaks(&[Rule::SameOrder], |world| {
        let pair = roll_back_without_the_leader(world)?;
        bring_up(world, &pair)
    });
}

fn move_as_a_pod(world: &mut World, id: MachineId) {
    world.machine(id).settings.movable = true;
    world.relocate(id);
}

#[test]
fn a_movable_node_that_is_rolled_back_loses_writes_at_a_new_address_too() {
    breaks(&[Rule::SameOrder], |world| {
        let [b, c] = roll_back_without_the_leader(world)?;
        move_as_a_pod(world, c);
        bring_up(world, &[b, c])
    });
}

#[test]
fn mark_restored_cures_those_rollbacks() {
    for moves in [false, true] {
        scenario(|world| {
            let [b, c] = roll_back_without_the_leader(world)?;
            if moves {
                move_as_a_pod(world, c);
            }
            world.mark_restored(c).unwrap();
            world.start(&[b, c])?;
            assert!(!world.run_until(60 * SECOND, |world| world.leader().is_some())?);
            assert_eq!(world.status(c).state, State::InDoubt);
            Ok(())
        });
    }
}

#[test]
fn vouching_for_a_copy_while_its_original_runs_out_of_reach_gives_one_id_two_histories() {
    breaks(&[Rule::OneHistory], |world| {
        let [_, b, c] = three_of(world, 3, defaults)?;
        let clone = clone_of(world, c);
        world.isolate(&[b, clone]);
        world.run_for(5 * SECOND)?;
        world.vouch(clone).unwrap();
        bring_up(world, &[b, clone])
    });
}

#[test]
fn a_wiped_seed_that_no_member_can_reach_founds_a_second_cluster_that_they_refuse() {
    let wipe_the_seed = |world: &mut World, is_checked: bool| {
        machines(world, 3, |s| (s.seeds, s.expect) = (addresses(&[A]), Some(1)));
        bring_up(world, &[A, B, C])?;
        wait_for_voters(world, 3)?;
        world.run_for(SECOND)?;
        world.wipe(A);
        world.isolate(&[A]);
        world.machine(A).outsider = !is_checked;
        bring_up(world, &[A])
    };
    breaks(&[Rule::OneCluster, Rule::SameMembership], |world| wipe_the_seed(world, true));

    let world = &mut World::new(0, Trace::Off);
    wipe_the_seed(world, false).unwrap();
    world.reconnect();
    world.run_for(10 * SECOND).unwrap();
    write(world, B).unwrap();
    assert_ne!(world.status(A).cluster_id, world.status(B).cluster_id);
    assert_eq!(world.status(A).membership.unwrap().members.len(), 1);
}

#[test]
fn a_recovered_node_that_is_cut_off_founds_beside_its_cluster() {
    breaks(&[Rule::OneCluster, Rule::SameMembership], |world| {
        let [_, _, c] = three_of(world, 3, defaults)?;
        world.isolate(&[c]);
        let disk = world.recovered_disk(c).unwrap();
        world.put_disk(c, disk);
        bring_up(world, &[c])
    });
}

#[test]
fn twice_expect_nodes_behind_one_split_name_found_two_clusters() {
    breaks(&[Rule::OneCluster, Rule::SameMembership], |world| {
        let configure =
            |s: &mut Settings| (s.seeds, s.expect) = (vec!["raft:7400".into()], Some(2));
        machines(world, 4, configure);
        [[A, B], [C, D]].into_iter().try_for_each(|half| {
            let answers = half.map(|id| world.ip(id));
            world.names().set("raft", answers);
            bring_up(world, &half)
        })
    });
}

#[test]
fn a_wiped_node_founds_again_while_the_other_answers_of_its_seed_name_are_stopped() {
    breaks(&[Rule::OneCluster, Rule::SameMembership], |world| {
        three_behind_one_name(world)?;
        [B, C].into_iter().for_each(|id| world.kill(id));
        world.wipe(A);
        bring_up(world, &[A])
    });
}

#[test]
fn a_copy_from_when_it_was_the_only_member_resumes_if_no_other_reaches_it() {
    breaks(&[Rule::OneLeader, Rule::SameOrder, Rule::TrueAge], |world| {
        machines(world, 3, |s| (s.seeds, s.expect) = (addresses(&[A]), Some(1)));
        bring_up(world, &[A])?;
        let copy = world.copy_files(A);
        bring_up(world, &[B, C])?;
        write(world, B)?;
        world.isolate(&[A]);
        world.put_disk(A, copy);
        bring_up(world, &[A])?;
        (0..10).try_for_each(|_| {
            let ticket = world.write(A, 8);
            world.outcome(ticket).map(drop)
        })
    });
}
