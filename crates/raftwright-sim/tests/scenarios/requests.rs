//! How requests end when things go wrong.

use raftwright_core::{
    ErrorCode,
    limits::{MAX_COMMAND_BYTES, MAX_WAITING_BYTES},
};
use raftwright_sim::{Mark, Workload, World};

use crate::script::*;

#[test]
fn no_request_through_another_node_fails_when_the_leader_dies() {
    for end in [World::kill, World::cut_power] {
        scenario(|world| {
            let [a, b, c] = three_of(world, 3, defaults)?;
            world.set_workload(Some(Workload::through(&[b, c])));
            world.run_for(SECOND)?;
            end(world, a);
            world.run_for(5 * SECOND)?;
            no_request_failed(world)
        });
    }
}

#[test]
fn a_deposed_leader_serves_no_read_and_cannot_tell_what_became_of_its_write() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        write(world, a)?;
        world.isolate(&[a]);
        let lost = world.write(a, 8);
        world.run_for(SECOND / 100)?;
        world.pause(a, 4 * SECOND);
        write(world, b)?;
        let read = world.read(a);
        assert_eq!(code(world, lost)?, Some(ErrorCode::OutcomeUnknown));
        assert_eq!(code(world, read)?, Some(ErrorCode::NoLeader));
        let unsent = world.write(a, 8);
        assert_eq!(code(world, unsent)?, Some(ErrorCode::NoLeader));
        Ok(())
    });
}

#[test]
fn the_largest_command_crosses_a_slow_link_and_a_larger_one_is_refused() {
    scenario(|world| {
        let [_, b, _] = three_of(world, 3, defaults)?;
        world.weather().bandwidth = 20 << 20;
        let term = world.status(b).term;
        let [largest, larger] = [8, 7].map(|spare| world.write(b, MAX_COMMAND_BYTES - spare));
        assert_eq!(code(world, larger)?, Some(ErrorCode::TooLarge));
        assert_eq!(code(world, largest)?, None);
        assert_eq!(world.status(b).term, term);
        Ok(())
    });
}

#[test]
fn a_node_with_no_leader_pushes_back_at_its_limit() {
    scenario(|world| {
        machines(world, 3, defaults);
        world.start(&[A])?;
        let tickets: Vec<_> =
            (0..MAX_WAITING_BYTES >> 22).map(|_| world.write(A, 1 << 22)).collect();
        assert_eq!(code(world, tickets[tickets.len() - 1])?, Some(ErrorCode::Overloaded));
        assert_eq!(code(world, tickets[0])?, Some(ErrorCode::NoLeader));
        Ok(())
    });
}

#[test]
fn requests_survive_lost_doubled_and_reordered_frames() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        let weather = world.weather();
        (weather.loss, weather.duplication, weather.reordering) = (0.03, 0.1, 0.05);
        let mut workload = Workload::through(&[]);
        workload.timeout = 30 * SECOND;
        world.set_workload(Some(workload));
        world.run_for(15 * SECOND)?;
        assert!(world.marks().count(Mark::Acknowledged) > 200);
        no_request_failed(world)
    });
}

#[test]
fn a_command_that_takes_longer_to_send_than_an_election_timeout_still_commits() {
    for through in [0, 1] {
        scenario(|world| {
            let nodes = three_of(world, 3, defaults)?;
            world.run_for(SECOND)?;
            world.weather().bandwidth = 100 << 10;
            let term = world.status(A).term;
            let index = world.status(A).commit_index;
            world.write(nodes[through], 500 << 10);
            world.wait_for("the commit", |world| {
                nodes.iter().all(|id| world.probe(*id).unwrap().applied_index > index)
            })?;
            // Copies that were sent in impatience are still on their way.
            world.run_for(60 * SECOND)?;
            write(world, nodes[through])?;
            assert_eq!(world.status(A).term, term);
            Ok(())
        });
    }
}

#[test]
fn a_leader_cut_off_in_only_one_direction_is_replaced() {
    for can_send in [false, true] {
        scenario(|world| {
            let [a, b, c] = three_of(world, 3, defaults)?;
            world.run_for(SECOND)?;
            match can_send {
                true => world.block(&[b, c], &[a]),
                false => world.block(&[a], &[b, c]),
            }
            world.run_for(5 * SECOND)?;
            assert!(!world.probe(a).unwrap().leading);
            write(world, b)
        });
    }
}

#[test]
fn a_burst_of_late_heartbeat_answers_does_not_flood_a_slow_link() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, defaults)?;
        world.kill(c);
        let missed = world.write(a, 200 << 10);
        assert_eq!(code(world, missed)?, None);
        world.throttle(c, 200 << 10);
        world.start(&[c])?;
        world.wait_for("a heartbeat", |world| world.probe(c).unwrap().leader.is_some())?;
        world.block(&[c], &[a]);
        world.run_for(2 * SECOND)?;
        world.reconnect();
        write(world, c)
    });
}

#[test]
fn a_follower_behind_a_slow_link_does_not_drown_its_writes_in_copies() {
    scenario(|world| {
        let [_, b, _] = three_of(world, 3, defaults)?;
        world.throttle(b, 250 << 10);
        // Twelve seconds' worth.
        (0..12).for_each(|_| _ = world.write(b, 250 << 10));
        world.run_for(45 * SECOND)?;
        write(world, b)
    });
}
