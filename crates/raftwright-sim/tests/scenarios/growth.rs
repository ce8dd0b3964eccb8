//! Autopilot grows the voters by one joint change, to nodes that have caught up.

use raftwright_core::{PolicyChange, Role, Settings, Voters, admin::Request};
use raftwright_sim::{MachineId, Mark, Workload, World};

use crate::script::*;

fn note(world: &World, on: MachineId, about: MachineId) -> String {
    let members = world.status(on).membership.unwrap().members;
    members
        .into_iter()
        .find(|member| member.name == about.to_string())
        .unwrap()
        .note
        .unwrap_or_default()
}

fn short_log(settings: &mut Settings) {
    (settings.snapshot_every, settings.keep_log) = (Some(50), Some(10));
}

#[test]
fn three_become_five_by_one_joint_change_and_no_write_fails() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        world.set_workload(Some(Workload::through(&[A, B, C])));
        bring_up(world, &[D])?;
        world.run_for(10 * SECOND)?;
        assert_eq!(world.voters(), [A, B, C]);
        for id in [A, B, C, D] {
            assert_says(&note(world, id, D), &["standby"]);
        }

        let started = world.now();
        world.start(&[E])?;
        wait_for_voters(world, 5)?;
        assert!(world.now() - started < 3 * SECOND, "it took {:?}", world.now() - started);
        no_request_failed(world)?;

        let mut sizes: Vec<_> =
            world.core(E).history().iter().map(|e| (e.voters.len(), e.outgoing.len())).collect();
        sizes.dedup();
        assert_eq!(sizes, [(3, 0), (5, 3), (5, 0)]);
        Ok(())
    });
}

#[test]
fn interrupted_change_is_finished_by_the_next_leader_without_writes() {
    // Each newcomer is admitted and opens its session; then come the two ends of the joint state.
    const JOINT: u64 = 5;
    for entry in 1..=JOINT + 1 {
        for stage in ["appended", "sent", "committed"] {
            scenario(|world| {
                let [leader, b, c] = three_of(world, 5, defaults)?;
                world.run_for(SECOND)?;
                let index = world.probe(leader).unwrap().last_index + entry;
                world.start(&[D, E])?;
                let last = |world: &World, id| world.probe(id).unwrap().last_index;
                world.wait_for(stage, |world| match stage {
                    "appended" => last(world, leader) >= index,
                    "sent" => last(world, b).max(last(world, c)) >= index,
                    _ => world.probe(leader).unwrap().commit_index >= index,
                })?;
                if stage == "appended" {
                    world.isolate(&[leader]);
                }
                world.cut_power(leader);

                // Autopilot begins no growth while a voter is down, but what was begun must end.
                world.wait_until_ready(&[b, c, D, E])?;
                world.run_for(10 * SECOND)?;
                assert!(world.leader().is_some() && !world.is_joint());
                let was_begun = entry > JOINT || (entry == JOINT && stage != "appended");
                assert_eq!(world.voters().len(), if was_begun { 5 } else { 3 }, "{entry} {stage}");
                world.heal()?;
                wait_for_voters(world, 5)
            });
        }
    }
}

#[test]
fn growth_waits_for_a_learner_whose_state_machine_lags() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        world.set_workload(Some(Workload::through(&[A, B, C])));
        bring_up(world, &[D])?;
        world.stall_apply(D, 20 * SECOND);
        world.run_for(2 * SECOND)?;
        bring_up(world, &[E])?;
        world.run_for(15 * SECOND)?;
        assert_eq!(world.voters(), [A, B, C]);
        wait_for_voters(world, 5)
    });
}

#[test]
fn growth_waits_while_a_voter_is_down() {
    scenario(|world| {
        let [_, _, follower] = three_of(world, 5, defaults)?;
        world.cut_power(follower);
        world.run_for(3 * SECOND)?;
        bring_up(world, &[D, E])?;
        world.run_for(10 * SECOND)?;
        assert_eq!(world.voters(), [A, B, C]);
        Ok(())
    });
}

#[test]
fn a_permanent_learner_is_never_promoted() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        world.machine(E).settings.role = Role::Learner;
        bring_up(world, &[D, E])?;
        world.run_for(10 * SECOND)?;
        assert_eq!(world.voters(), [A, B, C]);
        write(world, E)
    });
}

#[test]
fn slow_snapshot_is_sent_once_and_the_log_follows() {
    scenario(|world| {
        three_of(world, 4, short_log)?;
        [A, B, C].into_iter().for_each(|id| world.machine(id).snapshot_padding = 2 << 20);
        world.set_workload(Some(Workload::through(&[A, B, C])));
        world.run_for(3 * SECOND)?;

        let (started, saved) = (world.now(), world.marks().count(Mark::SnapshotSaved));
        world.throttle(D, 150 << 10);
        bring_up(world, &[D])?;
        assert!(
            world.now() - started > 10 * SECOND
                && world.marks().count(Mark::SnapshotSaved) > saved + 10
        );
        world.run_for(5 * SECOND)?;
        assert_eq!(world.marks().count(Mark::SnapshotInstalled), 1);
        no_request_failed(world)
    });
}

#[test]
fn a_damaged_snapshot_is_fetched_again() {
    scenario(|world| {
        three_of(world, 4, short_log)?;
        world.set_workload(Some(Workload::through(&[A, B, C])));
        world.run_for(3 * SECOND)?;
        world.machine(D).chunk_damage = 1.0;
        world.start(&[D])?;
        world.wait_for("damage", |world| world.marks().count(Mark::SnapshotDamaged) == 2)?;
        assert_eq!(world.marks().count(Mark::SnapshotInstalled), 0);
        world.machine(D).chunk_damage = 0.0;
        world.wait_until_ready(&[D])
    });
}

#[test]
fn learners_that_fall_silent_during_probation_are_not_promoted() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        world.run_for(SECOND / 2)?;
        [D, E].into_iter().for_each(|id| world.cut_power(id));
        world.run_for(10 * SECOND)?;
        assert_eq!(world.voters(), [A, B, C]);
        Ok(())
    });
}

#[test]
fn a_new_leader_keeps_the_log_for_a_follower_that_it_has_yet_to_hear() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, |settings| {
            (settings.snapshot_every, settings.keep_log) = (Some(1), Some(0));
        })?;
        bring_up(world, &[D])?;
        world.run_for(SECOND)?;
        let installed = world.marks().count(Mark::SnapshotInstalled);
        world.pause(D, 2 * SECOND);
        world.block(&[b, c], &[D]);
        world.stop(a);
        world.wait_for("the stop", |world| !world.is_running(a))?;
        write(world, b)?;
        world.run_for(4 * SECOND)?;
        world.reconnect();
        write(world, D)?;
        assert_eq!(world.marks().count(Mark::SnapshotInstalled), installed);
        Ok(())
    });
}

#[test]
fn shrinking_does_not_lean_on_voters_that_have_just_fallen_silent() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        world.run_for(SECOND)?;
        [b, c].into_iter().for_each(|id| world.pause(id, 20 * SECOND));
        let scale = Request::Scale(PolicyChange::new().voters(Voters::Exactly(3)));
        let ticket = world.request_within(a, scale, 10 * SECOND);
        assert_eq!((code(world, ticket)?, world.voters()), (None, vec![a, D, E]));
        Ok(())
    });
}

#[test]
fn a_new_leader_does_not_judge_learners_by_a_commit_index_that_it_had_forgotten() {
    scenario(|world| {
        machines(world, 3, |settings| {
            (settings.seeds, settings.expect) = (addresses(&[A]), Some(1));
            settings.policy.stable_for = Default::default();
        });
        world.machine(C).settings.role = Role::Learner;
        bring_up(world, &[A, B, C])?;
        world.run_for(2 * SECOND)?;
        [B, C].into_iter().for_each(|id| world.kill(id));
        write(world, A)?;
        world.cut_power(A);

        world.machine(C).settings.role = Role::Voter;
        world.start(&[B, C])?;
        world.run_for(5 * SECOND)?;
        [B, C].into_iter().for_each(|id| world.stall_apply(id, 5 * SECOND));
        world.start(&[A])?;
        world.run_for(4 * SECOND)?;
        assert_eq!(world.voters(), [A]);
        Ok(())
    });
}
