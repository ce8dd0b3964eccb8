//! Stopping is not leaving.

use raftwright_core::{ErrorCode, admin::Request};
use raftwright_sim::{Mark, Workload};

use crate::script::*;

#[test]
fn a_stopping_leader_finishes_its_requests_and_hands_over() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        let asked = world.now();
        let accepted = [world.write(a, 8), world.read(a)];
        world.stop(a);
        let late = world.write(a, 8);
        assert_eq!(code(world, late)?, Some(ErrorCode::Stopped));
        for ticket in accepted {
            assert_eq!(code(world, ticket)?, None);
        }
        world.wait_for("the stop", |world| !world.is_running(a))?;
        write(world, b)?;
        assert!(world.now() - asked < SECOND / 2, "it took {:?}", world.now() - asked);
        Ok(())
    });
}

#[test]
fn a_stopping_leader_does_not_spoil_the_election_of_a_slow_successor() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        let term = world.status(a).term;
        world.set_workload(Some(Workload::through(&[b, c])));
        world.run_for(SECOND)?;
        world.stop(a);
        world.wait_for("a candidate", |world| {
            [b, c].iter().any(|id| world.status(*id).term > term)
        })?;
        let candidate = if world.status(b).term > term { b } else { c };
        world.stall_disk(candidate, SECOND * 14 / 10);
        let last = world.probe(a).unwrap().last_index;
        world.run_for(SECOND * 13 / 10)?;
        let probe = world.probe(a).unwrap();
        assert_eq!((probe.term, probe.last_index), (term, last));
        no_request_failed(world)
    });
}

#[test]
fn restarting_each_node_in_turn_fails_no_request_and_changes_no_membership() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        let history = world.core(A).history();
        [A, B, C, A, B, C].into_iter().try_for_each(|id| world.restart_unnoticed(id))?;
        assert_eq!(world.core(A).history(), history);
        no_request_failed(world)
    });
}

#[test]
fn the_next_leader_has_the_log_that_a_member_just_behind_needs() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, |settings| {
            (settings.snapshot_every, settings.keep_log) = (Some(1), Some(0));
        })?;
        bring_up(world, &[D])?;
        write(world, D)?;
        world.run_for(SECOND)?;
        let installed = world.marks().count(Mark::SnapshotInstalled);
        // Its write applies, and is followed by more, before it hears of any.
        world.block(&[a, b, c], &[D]);
        let behind = world.write(D, 8);
        (0..5).try_for_each(|_| write(world, b))?;
        world.run_for(SECOND / 2)?;
        world.stop(a);
        world.wait_for("the stop", |world| !world.is_running(a))?;
        (0..5).try_for_each(|_| write(world, b))?;
        world.reconnect();
        assert_eq!(code(world, behind)?, None);
        assert_eq!(world.marks().count(Mark::SnapshotInstalled), installed);
        Ok(())
    });
}

#[test]
fn a_stop_ends_in_time_with_no_successor_and_a_hung_disk() {
    scenario(|world| {
        let [a, ..] = three_of(world, 3, defaults)?;
        world.isolate(&[a]);
        world.stall_disk(a, 60 * SECOND);
        let (asked, stuck) = (world.now(), world.write(a, 8));
        world.stop(a);
        world.wait_for("the stop", |world| !world.is_running(a))?;
        assert!(world.now() - asked < 4 * SECOND);
        assert!(code(world, stuck)?.is_some());
        Ok(())
    });
}

#[test]
fn a_long_election_timeout_does_not_make_a_long_stop() {
    scenario(|world| {
        let [a, ..] = three_of(world, 3, |settings| settings.election_timeout = 10 * SECOND)?;
        world.isolate(&[a]);
        let asked = world.now();
        world.stop(a);
        world.wait_for("the stop", |world| !world.is_running(a))?;
        assert!(world.now() - asked < 6 * SECOND);
        Ok(())
    });
}

#[test]
fn a_new_leader_reports_the_lag_of_the_old_one_from_its_last_word() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        (0..50).try_for_each(|_| write(world, a))?;
        world.run_for(SECOND)?;
        world.kill(a);
        world.run_for(5 * SECOND)?;
        let members = world.status(b).membership.unwrap().members;
        let old = members.iter().find(|member| member.name == a.to_string()).unwrap();
        assert_eq!((old.healthy, old.lag), (false, 1), "it lacks the new leader's first entry");
        Ok(())
    });
}

#[test]
fn a_killed_leader_is_replaced_without_an_election_timeout_and_no_request_fails() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.set_workload(Some(Workload::through(&[b, c])));
        world.run_for(SECOND)?;
        let killed = world.now();
        world.kill(a);
        write(world, b)?;
        assert!(world.now() - killed < SECOND / 4, "it took {:?}", world.now() - killed);
        no_request_failed(world)
    });
}

#[test]
fn a_frozen_leader_is_replaced_and_no_request_through_another_node_fails() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.set_workload(Some(mixed(&[b, c])));
        world.run_for(SECOND)?;
        let frozen = world.now();
        world.pause(a, 10 * SECOND);
        let stale = world.request(b, Request::Published { stale: true, max_age: None });
        assert_eq!((code(world, stale)?, world.now() - frozen < SECOND / 100), (None, true));
        write(world, b)?;
        assert!(world.now() - frozen < 4 * SECOND, "it took {:?}", world.now() - frozen);
        let (leader, term) = (world.leader(), world.status(b).term);
        world.run_for(11 * SECOND)?;
        assert_eq!((world.leader(), world.status(a).term), (leader, term), "its return is quiet");
        no_request_failed(world)
    });
}

#[test]
fn a_follower_that_wrongly_takes_the_leader_for_dead_does_not_unseat_it() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        let term = world.status(a).term;
        // The leader's name now leads to a machine where nothing listens.
        let idle = world.add_machine(defaults);
        retire(world, idle);
        let nowhere = world.ip(idle);
        world.names().set(a.to_string(), [nowhere]);
        let mut wrong_guesses = 0;
        for _ in 0..20 {
            world.block(&[a], &[b]);
            (0..8).for_each(|_| world.reset_connection(b));
            world.run_for(SECOND / 4)?;
            wrong_guesses += u32::from(reason(world, b).contains("connection refused"));
            world.reconnect();
            world.run_for(SECOND)?;
        }
        world.publish_name(a);
        assert!(wrong_guesses > 0);
        assert_eq!((world.leader(), world.status(a).term), (Some(a), term));
        Ok(())
    });
}
