//! Tokens, published data and events.

use raftwright_core::{
    ErrorCode, Publication, Token,
    admin::{Reply, Request},
};
use raftwright_sim::{MachineId, Verdict, World};

use crate::script::*;

fn publish(
    world: &mut World,
    id: MachineId,
    token: Token,
    members: &str,
) -> Verdict<Option<ErrorCode>> {
    let publication = Publication::new().set("members", members);
    let ticket = world.request(id, Request::Publish { publication, token: Some(token) });
    code(world, ticket)
}

/// The published list, and the term that wrote it.
fn members(world: &mut World, id: MachineId) -> Verdict<(String, u64)> {
    let ticket = world.request(id, Request::Published { stale: false, max_age: None });
    let Ok(Reply::Published(published)) = world.answer(ticket)? else { panic!("no data on {id}") };
    let item = published.get("members").expect("a list");
    Ok((item.value.clone(), item.term))
}

#[test]
fn published_data_is_read_without_a_leader_only_while_it_is_young_enough() {
    scenario(|world| {
        let [_, b, _] = three_of(world, 3, defaults)?;
        world.run_for(2 * SECOND)?;
        let read = |world: &mut World, max_age| {
            let ticket =
                world.request(b, Request::Published { stale: false, max_age: Some(max_age) });
            code(world, ticket)
        };
        assert_eq!(read(world, std::time::Duration::ZERO)?, None, "the leader confirms it");
        world.isolate(&[b]);
        world.run_for(3 * SECOND)?;
        assert_eq!(read(world, 4 * SECOND)?, None);
        assert_eq!(read(world, 2 * SECOND)?, Some(ErrorCode::TooStale));
        world.reconnect();
        Ok(())
    });
}

#[test]
fn every_node_reads_the_new_leaders_data_and_the_old_token_is_refused() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, defaults)?;
        let old = token(world, a)?;
        assert_eq!(publish(world, a, old, "by a")?, None);
        transfer(world, b, c)?.unwrap();
        let new = token(world, c)?;
        assert_eq!(members(world, b)?, ("by a".into(), old.fence()));
        assert_eq!(publish(world, c, new, "by c")?, None);
        bring_up(world, &[D])?;
        for id in [a, b, c, D] {
            assert_eq!(publish(world, id, old, "late")?, Some(ErrorCode::NotLeader));
            let [late, fresh] = [old, new].map(|token| world.write_fenced(id, token));
            assert_eq!(
                (code(world, late)?, code(world, fresh)?),
                (Some(ErrorCode::NotLeader), None)
            );
            assert_eq!(members(world, id)?, ("by c".into(), new.fence()));
        }
        Ok(())
    });
}

#[test]
fn a_deposed_leader_that_has_not_heard_cannot_write_as_leader() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        let old = token(world, a)?;
        world.isolate(&[a]);
        let late = world.write_fenced(a, old);
        let publication = Publication::new().set("members", "late");
        let unheard = world.request(a, Request::Publish { publication, token: Some(old) });
        write(world, b)?;
        world.reconnect();
        for ticket in [late, unheard] {
            assert_eq!(code(world, ticket)?, Some(ErrorCode::NotLeader));
        }
        write(world, a)
    });
}

#[test]
fn a_new_leader_that_applies_slowly_gets_its_token_only_with_the_old_writes() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.stall_apply(b, 5 * SECOND);
        // Only b will have the log that an election needs.
        world.isolate(&[c]);
        world.weather().partitions_lose = true;
        write(world, a)?;
        let written = world.status(a).commit_index;
        world.kill(a);
        world.run_for(SECOND / 10)?;
        world.reconnect();
        world.wait_for("b to lead", |world| world.leader() == Some(b))?;
        write(world, c)?;
        let probe = world.core(b).probe();
        assert!(probe.token.is_none() && probe.applied_index < written, "{probe:?}");
        token(world, b)?;
        assert!(world.status(b).applied_index > written);
        Ok(())
    });
}

#[test]
fn published_data_and_the_growth_of_tokens_outlast_recover_and_restore() {
    for is_restored in [false, true] {
        scenario(|world| {
            let [a, b, c] = three_of(world, 4, |s| s.snapshot_every = Some(7))?;
            world.set_workload(Some(mixed(&[])));
            world.run_for(SECOND)?;
            let old = token(world, a)?;
            assert_eq!(publish(world, c, old, "before")?, None);
            let backup = world.request(b, Request::Backup);
            assert_eq!(code(world, backup)?, None);
            world.set_workload(None);
            [a, b, c].into_iter().for_each(|id| world.cut_power(id));
            if is_restored { world.restore(c, backup) } else { world.recover(c) }.unwrap();
            world.machine(D).settings.seeds = addresses(&[c]);
            bring_up(world, &[c, D])?;
            assert!(token(world, c)? > old);
            for id in [c, D] {
                assert_eq!(publish(world, id, old, "late")?, Some(ErrorCode::NotLeader));
                assert_eq!(members(world, id)?, ("before".into(), old.fence()));
            }
            Ok(())
        });
    }
}

#[test]
fn a_subscriber_that_comes_in_just_as_the_leader_is_overdue_hears_that_it_is_back() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        for _ in 0..5 {
            world.block(&[a], &[b]);
            for _ in 0..2000 {
                world.subscribe(b);
                world.run_for(SECOND / 1000)?;
                if world.status(b).leader.is_none() {
                    break;
                }
            }
            world.reconnect();
            world.run_for(2 * SECOND)?;
        }
        Ok(())
    });
}

#[test]
fn a_refresh_fails_within_an_election_timeout_and_then_at_once() {
    scenario(|world| {
        let [_, b, _] = three_of(world, 3, defaults)?;
        let ticket = world.refresh(b);
        assert_eq!(code(world, ticket)?, None);
        world.isolate(&[b]);
        for limit in [SECOND + SECOND / 100, SECOND / 100] {
            let (asked, ticket) = (world.now(), world.refresh(b));
            assert_eq!(code(world, ticket)?, Some(ErrorCode::NoLeader));
            assert!(world.now() - asked < limit);
        }
        Ok(())
    });
}

#[test]
fn leadership_that_flaps_under_fenced_writes_fails_only_those() {
    scenario(|world| {
        let order = three_of(world, 3, defaults)?;
        let mut workload = mixed(&[]);
        workload.picky = 0.5;
        world.set_workload(Some(workload));
        for to in order.into_iter().cycle().take(12) {
            transfer(world, A, to)?.unwrap();
            world.run_for(SECOND / 5)?;
        }
        let codes: Vec<_> = world.failures().iter().map(|error| error.code()).collect();
        assert!(codes.contains(&ErrorCode::NotLeader));
        // A refresh does not wait for the next leader.
        for error in world.failures() {
            assert!(matches!(error.code(), ErrorCode::NotLeader | ErrorCode::NoLeader), "{error}");
        }
        Ok(())
    });
}

#[test]
fn a_cluster_that_only_publishes_still_trims_its_log() {
    scenario(|world| {
        let [a, ..] = three_of(world, 3, |settings| {
            (settings.snapshot_every, settings.keep_log) = (Some(10), Some(0));
        })?;
        let (token, first) = (token(world, a)?, world.probe(a).unwrap().first_index);
        for round in 0..30 {
            assert_eq!(publish(world, a, token, &round.to_string())?, None);
        }
        world.run_for(3 * SECOND)?;
        assert!(world.probe(a).unwrap().first_index > first + 10);
        Ok(())
    });
}
