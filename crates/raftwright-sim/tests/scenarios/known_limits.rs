//! The known limits of identity and formation. Each test shows the harm, as a check that fails.

use std::time::Duration;

use raftwright_core::Settings;
use raftwright_sim::{Rule, Trace, Verdict, World};

use crate::{reverts::revert_after, script::*};

#[track_caller]
fn breaks(rules: &[Rule], script: impl Fn(&mut World) -> Verdict) {
    for seed in 0..3 {
        let violation = script(&mut World::new(seed, Trace::Off)).unwrap_err();
        assert!(rules.contains(&violation.rule), "seed {seed}: {violation}");
    }
}

#[test]
fn an_image_from_just_after_its_witness_died_loses_writes() {
    breaks(&[Rule::KnownLimit], |world| {
        let [_, b, c] = revert_after(world, Duration::ZERO, 5 * SECOND)?;
        bring_up(world, &[b, c])
    });
}

#[test]
fn a_cleanly_stopped_image_that_no_returning_member_saw_outgrown_loses_writes() {
    breaks(&[Rule::KnownLimit], |world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.kill(b);
        world.run_for(15 * SECOND)?;
        world.stop(c);
        world.wait_for("the stop", |world| !world.is_running(c))?;
        let image = world.machine(c).disk.clone();
        bring_up(world, &[c])?;
        write(world, a)?;
        world.kill(a);
        world.roll_back(c, image);
        bring_up(world, &[b, c])
    });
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
