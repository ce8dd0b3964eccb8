//! An operator moves leadership.

use raftwright_core::{ErrorCode, Transfer, admin::Request};
use raftwright_sim::{MachineId, Verdict, World};

use crate::script::*;

/// Insists on the refusal, and that the same node leads the same term after it.
fn refused(
    world: &mut World,
    through: MachineId,
    ask: Transfer,
    code: ErrorCode,
    words: &[&str],
) -> Verdict {
    let before = (world.leader(), world.status(through).term);
    let ticket = world.request_within(through, Request::Transfer(ask), 2 * SECOND);
    let error = world.outcome(ticket)?.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    assert_says(error.message(), words);
    write(world, through)?;
    assert_eq!((world.leader(), world.status(through).term), before);
    Ok(())
}

#[test]
fn leadership_moves_to_the_named_or_the_best_voter_and_no_request_fails() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.set_workload(Some(mixed(&[])));
        let term = world.status(a).term;
        for (through, to, terms) in [(b, a, 0), (a, b, 1), (c, c, 2)] {
            transfer(world, through, to)?.unwrap();
            assert_eq!((world.leader(), world.status(to).term), (Some(to), term + terms));
        }
        world.kill(a);
        let ticket = world.request(c, Request::Transfer(Transfer::best()));
        assert_eq!((code(world, ticket)?, world.leader()), (None, Some(b)));
        // Only what the killed node held is lost.
        assert!(world.failures().iter().all(|error| error.message() == "the process ended"));
        Ok(())
    });
}

#[test]
fn two_transfers_at_once_to_different_voters_both_end() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.set_workload(Some(mixed(&[])));
        for through in [[a, a], [b, c], [c, b]] {
            transfer(world, a, a)?.unwrap();
            let term = world.status(a).term;
            let tickets = [(through[0], b), (through[1], c)]
                .map(|(id, to)| world.request(id, Request::Transfer(Transfer::to(to.to_string()))));
            for ticket in tickets {
                assert_eq!(code(world, ticket)?, None);
            }
            world.run_for(SECOND)?;
            assert_eq!(world.status(a).term, term + 2);
        }
        no_request_failed(world)
    });
}

#[test]
fn a_transfer_to_a_stranger_a_learner_or_a_silent_voter_is_refused() {
    scenario(|world| {
        let [_, b, c] = three_of(world, 4, defaults)?;
        bring_up(world, &[D])?;
        refused(world, b, Transfer::to("n9"), ErrorCode::UnknownMember, &["n9"])?;
        refused(world, b, Transfer::to("n4"), ErrorCode::Misuse, &["not a voter", "--promote n4"])?;
        world.cut_power(c);
        let name = c.to_string();
        refused(world, b, Transfer::to(&name), ErrorCode::Unreachable, &["no answer", &name])
    });
}

#[test]
fn a_transfer_to_a_voter_that_lags_is_refused() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, |s| s.election_timeout = 2 * SECOND)?;
        let name = c.to_string();
        world.stall_apply(c, 8 * SECOND);
        write(world, a)?;
        world.run_for(2 * SECOND)?;
        refused(world, b, Transfer::to(&name), ErrorCode::NotCaughtUp, &["not caught up", &name])
    });
}

#[test]
fn the_only_voter_has_nobody_to_transfer_to() {
    scenario(|world| {
        world.add_machine(|settings| settings.expect = Some(1));
        bring_up(world, &[A])?;
        transfer(world, A, A)?.unwrap();
        refused(world, A, Transfer::best(), ErrorCode::Misuse, &["only voter", "--add"])
    });
}

#[test]
fn a_transfer_that_the_voter_never_takes_up_times_out_and_writes_go_on() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        // It answers and has applied all there is, but cannot store the next entry.
        world.run_for(2 * SECOND)?;
        world.stall_disk(c, 8 * SECOND);
        let ask = Request::Transfer(Transfer::to(c.to_string()));
        let (ticket, written) = (world.request_within(b, ask, SECOND / 2), world.write(a, 8));
        let error = world.outcome(ticket)?.unwrap_err();
        assert_eq!(error.code(), ErrorCode::Timeout, "{error}");
        assert_says(error.message(), &["nobody had taken over"]);
        assert_eq!(code(world, written)?, None);
        write(world, b)?;
        assert_eq!(world.leader(), Some(a));
        Ok(())
    });
}

#[test]
fn a_transfer_whose_answer_is_lost_has_an_unknown_outcome() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.block(&[a, c], &[b]);
        let ask = Request::Transfer(Transfer::to(c.to_string()));
        let ticket = world.request_within(b, ask, 2 * SECOND);
        let error = world.outcome(ticket)?.unwrap_err();
        assert_eq!(error.code(), ErrorCode::OutcomeUnknown, "{error}");
        assert_eq!(world.leader(), Some(c));
        world.reconnect();
        Ok(())
    });
}

#[test]
fn a_transfer_without_a_leader_says_so() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        [a, c].into_iter().for_each(|id| world.kill(id));
        // The first goes out on a link that is already broken.
        assert_eq!(transfer(world, b, b)?.unwrap_err().code(), ErrorCode::OutcomeUnknown);
        assert_eq!(transfer(world, b, b)?.unwrap_err().code(), ErrorCode::NoLeader);
        Ok(())
    });
}
