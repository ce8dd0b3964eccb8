//! An operator drains a member before maintenance.

use raftwright_core::{Change, Drain, Error, ErrorCode, Voters, admin::Request};
use raftwright_sim::{MachineId, Verdict, World};

use crate::script::*;

fn ask(world: &mut World, through: MachineId, drain: Drain) -> Verdict<Result<(), Error>> {
    let ticket = world.request(through, Request::Drain(drain));
    world.outcome(ticket)
}

fn drain(id: MachineId) -> Drain {
    Drain::member(id.to_string())
}

fn undo(id: MachineId) -> Drain {
    Drain::undo(id.to_string())
}

#[test]
fn a_standby_takes_the_leaders_vote_in_one_joint_change_and_no_request_fails() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, defaults)?;
        bring_up(world, &[D])?;
        world.set_workload(Some(mixed(&[b, c])));
        let version = world.version().unwrap();
        ask(world, a, drain(a))?.unwrap();
        assert_eq!(world.version(), Some(version + 2));
        assert!(world.voters().contains(&D) && world.leader().is_some_and(|id| id != a));
        let drained = member(world, a, a);
        assert!(drained.drained && !drained.voter, "{drained:?}");
        ask(world, b, drain(a))?.unwrap();
        assert_eq!(world.version(), Some(version + 2), "a repeat changes nothing");
        no_request_failed(world)
    });
}

#[test]
fn a_drain_survives_restarts_and_keeps_autopilot_off_until_it_is_undone() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, |s| s.policy.replace_after = 3 * SECOND)?;
        bring_up(world, &[D])?;
        ask(world, a, drain(b))?.unwrap();
        [a, b, c, D].into_iter().for_each(|id| world.cut_power(id));
        bring_up(world, &[a, b, D])?;
        world.run_for(20 * SECOND)?;
        assert_eq!(member(world, a, b).note.as_deref(), Some("drained"));
        assert!(world.voters().contains(&c), "the silent voter has no standby");
        let error = change(world, a, Change::new().promote(b.to_string()))?.unwrap_err();
        assert_says(error.message(), &["is drained", "--undo"]);

        ask(world, a, undo(b))?.unwrap();
        world.wait_for("the swap", |world| world.voters().contains(&b))
    });
}

#[test]
fn without_a_standby_three_voters_stay_three_and_only_leadership_moves() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.set_workload(Some(mixed(&[b, c])));
        ask(world, b, drain(a))?.unwrap();
        assert_ne!(world.leader(), Some(a));
        no_request_failed(world)?;
        assert_says(&member(world, b, a).note.unwrap(), &["drained, and keeps its vote"]);
        assert_eq!(transfer(world, b, a)?.unwrap_err().code(), ErrorCode::Misuse);

        let error = ask(world, b, drain(b).force(true))?.unwrap_err();
        assert_eq!(error.code(), ErrorCode::WouldLoseQuorum, "{error}");
        assert!(!member(world, b, b).drained);

        // It is the only voter with the whole log, so it must win, and then hands over.
        transfer(world, b, b)?.unwrap();
        world.kill(c);
        write(world, b)?;
        world.kill(b);
        world.start(&[c])?;
        world.wait_for("its win", |world| world.leader() == Some(a))?;
        assert!(world.run_until(2 * SECOND, |world| world.leader() == Some(c))?);
        Ok(())
    });
}

#[test]
fn without_a_standby_five_voters_become_four_and_five_again() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        ask(world, b, drain(a))?.unwrap();
        world.run_for(10 * SECOND)?;
        assert!(world.voters().len() == 4 && !world.voters().contains(&a));
        ask(world, a, undo(a))?.unwrap();
        wait_for_voters(world, 5)
    });
}

#[test]
fn a_drain_that_the_cluster_cannot_bear_is_refused_or_needs_force() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, |s| s.policy.voters = Voters::Manual)?;
        let code = |result: Result<(), Error>| result.unwrap_err().code();
        assert_eq!(code(ask(world, a, Drain::member("n9"))?), ErrorCode::UnknownMember);
        world.kill(c);
        world.run_for(2 * SECOND)?;
        assert_eq!(code(ask(world, a, drain(b).force(true))?), ErrorCode::WouldLoseQuorum);
        bring_up(world, &[c])?;

        ask(world, a, drain(c).force(true))?.unwrap();
        assert_eq!(world.voters().len(), 2);
        assert_eq!(code(ask(world, a, drain(b))?), ErrorCode::NeedsForce);
        ask(world, a, drain(b).force(true))?.unwrap();
        assert_eq!(code(ask(world, a, drain(a).force(true))?), ErrorCode::WouldLoseQuorum);
        assert_eq!(world.voters(), [a]);
        Ok(())
    });
}

#[test]
fn a_member_that_comes_back_empty_is_still_drained() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, |s| s.policy.replace_after = 2 * SECOND)?;
        ask(world, a, drain(b))?.unwrap();
        let old = node(world, b);
        world.kill(b);
        world.wipe(b);
        world.start(&[b])?;
        replaces(world, b, old)?;
        assert!(member(world, b, b).drained);
        // The leader applies the swap only after its own sync.
        world.run_for(SECOND)?;
        assert!(member(world, a, b).drained);
        Ok(())
    });
}

#[test]
fn a_drain_waits_for_the_upgrade_and_so_do_the_priorities() {
    scenario(|world| {
        machines(world, 3, defaults);
        world.machine(A).settings.versions.feature_level = 1;
        world.machine(C).settings.priority = 5;
        bring_up(world, &[A, B, C])?;
        let error = ask(world, B, drain(B))?.unwrap_err();
        assert_eq!(error.code(), ErrorCode::IncompatibleVersion, "{error}");
        transfer(world, B, B)?.unwrap();
        world.keeps_its_leader(20 * SECOND)?;

        stop(world, A)?;
        world.machine(A).settings.versions.feature_level = 2;
        world.start(&[A])?;
        world.wait_for("the priorities", |world| world.leader() == Some(C))
    });
}

#[test]
fn the_node_with_the_highest_priority_votes_and_leads_again_after_its_drain() {
    scenario(|world| {
        machines(world, 4, defaults);
        world.machine(A).settings.priority = 5;
        bring_up(world, &[A, B, C])?;
        bring_up(world, &[D])?;
        world.converge()?;
        world.set_workload(Some(mixed(&[])));
        ask(world, B, drain(A))?.unwrap();
        world.keeps_its_leader(20 * SECOND)?;
        assert!(!world.voters().contains(&A));
        ask(world, B, undo(A))?.unwrap();
        assert!(world.run_until(10 * SECOND, |world| world.leader() == Some(A))?);
        assert_eq!(world.voters().len(), 3);
        no_request_failed(world)
    });
}
