//! Operators' changes: their guards, their turns, and their answers whoever fails meanwhile.

use raftwright_core::{
    Change, ErrorCode, OnRemoved, PolicyChange, State, Voters,
    admin::{Reply, Request},
};
use raftwright_sim::{MachineId, Mark, Workload, World};

use crate::script::*;

fn last_index(world: &World, id: MachineId) -> u64 {
    world.probe(id).unwrap().last_index
}

fn voters(voters: Voters) -> PolicyChange {
    PolicyChange::new().voters(voters)
}

#[test]
fn a_member_of_another_cluster_is_refused_and_neither_side_changes() {
    scenario(|world| {
        let [_, b, _] = three_of(world, 4, defaults)?;
        let other = world.machine(D);
        (other.outsider, other.settings.seeds, other.settings.expect) = (true, vec![], Some(1));
        bring_up(world, &[D])?;
        let error = change(world, b, add(D))?.unwrap_err();
        let [ours, theirs] = [b, D].map(|id| world.status(id).cluster_id.unwrap().to_string());
        assert_eq!(error.code(), ErrorCode::WrongCluster);
        assert_says(error.message(), &[&ours, &theirs]);
        assert_eq!([b, D].map(|id| world.core(id).history().len()), [1, 1]);
        Ok(())
    });
}

#[test]
fn a_typo_is_unreachable_and_leaves_the_quorum_as_it_was() {
    for (size, dead) in [(3, None), (3, Some(C)), (1, None)] {
        scenario(|world| {
            let founders = &[A, B, C][..size];
            machines(world, size, |s| {
                (s.seeds, s.expect) = (addresses(founders), Some(size as u32))
            });
            bring_up(world, founders)?;
            dead.into_iter().for_each(|id| world.cut_power(id));
            for typo in ["n1:7401", "nowhere:7400", "10.9.9.9:7400"] {
                let error = change(world, A, Change::new().add(typo))?.unwrap_err();
                assert_eq!(error.code(), ErrorCode::Unreachable);
                assert_says(error.message(), &[typo]);
            }
            assert_eq!(world.version(), Some(1));
            write(world, A)
        });
    }
}

#[test]
fn early_retirement_waits_for_the_newcomers_or_fails_with_not_caught_up() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 5, manual)?;
        world.start(&[D, E])?;
        [D, E].into_iter().for_each(|id| world.stall_apply(id, 20 * SECOND));
        let swap = add(D).add(E.address()).remove(a.to_string()).remove(b.to_string()).force(true);
        let hasty = world.request_within(c, Request::Change(swap.clone()), 5 * SECOND);
        assert_eq!(code(world, hasty)?, Some(ErrorCode::NotCaughtUp));
        assert_says(&world.steps(hasty).concat(), &["is catching up"]);
        assert_eq!(world.voters(), [A, B, C]);
        change(world, c, swap)?.unwrap();
        assert!(world.now() > 20 * SECOND && world.voters() == [c, D, E]);
        Ok(())
    });
}

#[test]
fn an_unsafe_removal_is_refused_with_the_arithmetic_even_just_after_the_death() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.cut_power(c);
        let error = change(world, a, remove(b).force(true))?.unwrap_err();
        assert_eq!(error.code(), ErrorCode::WouldLoseQuorum);
        assert_says(error.message(), &["1 of 2 voters healthy", &format!("--remove {c}")]);
        for (id, answer) in [(b, Some(ErrorCode::WouldLoseQuorum)), (c, None)] {
            world.start(&[id])?;
            let ticket = world.request(id, Request::SafeToStop);
            assert_eq!(code(world, ticket)?, answer);
        }
        Ok(())
    });
}

#[test]
fn two_operators_take_turns_or_one_is_refused() {
    for is_pinned in [false, true] {
        scenario(|world| {
            let [_, b, c] = three_of(world, 5, manual)?;
            bring_up(world, &[D, E])?;
            let tickets = [(b, D), (c, E)].map(|(through, id)| {
                let change = if is_pinned { add(id).if_version(3) } else { add(id) };
                world.request(through, Request::Change(change))
            });
            let codes = [code(world, tickets[0])?, code(world, tickets[1])?];
            let refusals: Vec<_> = codes.into_iter().flatten().collect();
            assert_eq!(refusals, Vec::from_iter(is_pinned.then_some(ErrorCode::VersionConflict)));
            assert_eq!(world.voters().len(), 5 - refusals.len());
            Ok(())
        });
    }
}

#[test]
fn a_plan_recruits_nobody_and_the_change_does_as_planned() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, defaults)?;
        (world.machine(D).settings.seeds, world.machine(D).settings.expect) = (vec![], None);
        world.start(&[D])?;
        world.run_for(SECOND)?;
        let before = (last_index(world, a), world.inspect(D), world.status(D));
        let swap = add(D).remove(c.to_string());
        let ticket = world.request(b, Request::Plan(swap.clone()));
        let Ok(Reply::Plan(plan)) = world.answer(ticket)? else { panic!("no plan") };
        world.run_for(10 * SECOND)?;
        assert_eq!((last_index(world, a), world.inspect(D), world.status(D)), before);
        change(world, b, swap.if_version(plan.version))?.unwrap();
        assert!(world.voters().iter().map(MachineId::to_string).eq(plan.voters_after));
        Ok(())
    });
}

#[test]
fn the_caller_gets_success_wherever_its_change_is_interrupted() {
    // Each newcomer is admitted and opens its session; then come the two ends of the joint state.
    for entry in 1..=6 {
        for stage in ["appended", "sent", "committed"] {
            scenario(|world| {
                let [a, b, c] = three_of(world, 5, manual)?;
                for id in [D, E] {
                    world.machine(id).settings.seeds.clear();
                    world.start(&[id])?;
                }
                world.run_for(SECOND)?;
                let index = last_index(world, a) + entry;
                let ticket =
                    world.request(b, Request::Change(add(D).add(E.address()).if_version(1)));
                world.wait_for(stage, |world| match stage {
                    "appended" => last_index(world, a) >= index,
                    "sent" => last_index(world, b).max(last_index(world, c)) >= index,
                    _ => world.probe(a).unwrap().commit_index >= index,
                })?;
                if stage == "appended" {
                    world.isolate(&[a]);
                }
                world.cut_power(a);
                assert_eq!(world.outcome(ticket)?, Ok(()), "{entry} {stage}");
                assert_eq!((world.voters().len(), world.version()), (5, Some(5)));
                Ok(())
            });
        }
    }
}

#[test]
fn a_removed_node_answers_its_requests_and_its_own_removal_first() {
    // The leader, a follower and a learner, each by its own change and by its own leave.
    for (place, leaves) in [0, 1, 3].into_iter().flat_map(|place| [(place, false), (place, true)]) {
        scenario(|world| {
            let [a, b, c] = three_of(world, 4, manual)?;
            bring_up(world, &[D])?;
            let goes = [a, b, c, D][place];
            let mut workload = Workload::through(&[]);
            workload.every = SECOND / 4000;
            world.set_workload(Some(workload));
            let request = match leaves {
                true => Request::Leave { force: true },
                false => Request::Change(remove(goes).force(true)),
            };
            let ticket = world.request(goes, request);
            let Ok(Reply::Membership(after)) = world.answer(ticket)? else { panic!("refused") };
            assert!(!after.joint && after.members.len() == 3, "{after:?}");
            world.wait_for("the end", |world| !world.is_running(goes))?;
            assert_eq!(world.machine(goes).failure.is_none(), leaves);
            // A request that the process had not read yet ends with the process.
            let lost = world.failures().into_iter().find(|error| {
                error.code() != ErrorCode::Stopped && error.message() != "the process ended"
            });
            assert_eq!(lost, None);
            Ok(())
        });
    }
}

#[test]
fn a_leaver_that_a_follower_turns_away_first_still_reports_its_success() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        world.run_for(SECOND)?;
        let leave = last_index(world, a) + 2;
        let ticket = world.request(b, Request::Leave { force: false });
        world.wait_for("the last entry", |world| last_index(world, a) == leave)?;
        world.stall_disk(a, 5 * SECOND);
        let answer = world.answer(ticket)?;
        let Ok(Reply::Membership(after)) = &answer else { panic!("{answer:?}") };
        assert_eq!((after.joint, after.members.len()), (false, 4));
        Ok(())
    });
}

#[test]
fn a_change_in_the_log_is_not_refused_because_its_caller_was_away() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, manual)?;
        bring_up(world, &[D])?;
        world.run_for(2 * SECOND)?;
        [b, c].into_iter().for_each(|id| world.stall_disk(id, 8 * SECOND));
        let before = last_index(world, a);
        let ticket = world.request_within(D, Request::Change(add(D)), 5 * SECOND);
        world.wait_for("the entry", |world| last_index(world, a) > before)?;
        world.weather().partitions_lose = true;
        world.block(&[D], &[a]);
        world.run_for(SECOND * 5 / 2)?;
        world.reconnect();
        assert_eq!(code(world, ticket)?, Some(ErrorCode::OutcomeUnknown));
        wait_for_voters(world, 4)
    });
}

#[test]
fn a_deposed_leader_does_not_say_that_a_change_holds_already() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        world.run_for(SECOND)?;
        world.isolate(&[a]);
        world.pause(a, 5 * SECOND);
        let ticket = world.request(b, Request::SetPolicy(voters(Voters::Manual)));
        assert_eq!(code(world, ticket)?, None);
        let stale = world.request_within(a, Request::SetPolicy(voters(Voters::Auto)), 8 * SECOND);
        assert!(code(world, stale)?.is_some());
        Ok(())
    });
}

#[test]
fn a_scale_that_waits_for_nodes_holds_up_no_other_request() {
    scenario(|world| {
        let [_, b, c] = three_of(world, 5, defaults)?;
        let scale = world.request(b, Request::Scale(voters(Voters::Exactly(5))));
        world.run_for(SECOND)?;
        assert_says(&world.steps(scale).concat(), &["start 2 more"]);
        world.machine(D).settings.seeds.clear();
        world.start(&[D, E])?;
        let addition = world.request_within(c, Request::Change(add(D)), 10 * SECOND);
        assert_eq!([code(world, addition)?, code(world, scale)?], [None, None]);

        let scale = world.request(b, Request::Scale(voters(Voters::Exactly(3))));
        assert_eq!((code(world, scale)?, world.voters()), (None, vec![A, B, C]));
        Ok(())
    });
}

#[test]
fn a_leader_with_too_many_requests_refuses_only_those_that_were_not_made() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, manual)?;
        bring_up(world, &[D])?;
        world.run_for(2 * SECOND)?;
        let made = world.request(D, Request::Change(add(D)));
        world.wait_for("the joint state", World::is_joint)?;
        world.pause(D, 10 * SECOND);
        world.kill(a);
        world.start(&[a])?;
        world.wait_for("the next leader", |world| !world.is_joint())?;
        let scale = Request::Scale(voters(Voters::Exactly(9)));
        let crowd = [b, c].repeat(33).into_iter().map(|id| world.request(id, scale.clone()));
        let crowd: Vec<_> = crowd.collect();
        assert_eq!(code(world, made)?, None);
        assert_says(world.failures()[0].message(), &["64 requests are open"]);
        crowd.into_iter().try_for_each(|ticket| world.outcome(ticket).map(drop))
    });
}

#[test]
fn a_demotion_passes_to_the_replacement_that_was_waiting() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        world.relocate(E);
        world.start(&[E])?;
        world.wait_for("admission", |world| world.marks().count(Mark::CameBackInDoubt) == 1)?;
        change(world, A, Change::new().demote("n5"))?.unwrap();
        world.wait_until_ready(&[E])?;
        world.run_for(5 * SECOND)?;
        assert_eq!(world.voters(), [A, B, C, D]);
        Ok(())
    });
}

#[test]
fn a_replacement_that_leaves_takes_its_old_id_along() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, defaults)?;
        world.relocate(c);
        world.start(&[c])?;
        let ticket = world.request(c, Request::Leave { force: true });
        assert_eq!(code(world, ticket)?, None);
        world.run_for(SECOND)?;
        assert_eq!(world.status(a).membership.unwrap().members.len(), 2);
        Ok(())
    });
}

#[test]
fn one_change_removes_a_dead_member_and_adds_another_of_its_name() {
    for is_same_address in [false, true] {
        scenario(|world| {
            let [a, _, c] = three_of(world, 3, defaults)?;
            let old = node(world, c);
            world.wipe(c);
            let address = if is_same_address { c.address() } else { world.relocate(c) };
            (world.machine(c).settings.seeds, world.machine(c).settings.expect) = (vec![], None);
            world.run_for(5 * SECOND)?;
            world.start(&[c])?;
            let swap = Request::Change(remove(c).add(address));
            let ticket = world.request_within(a, swap, 5 * SECOND);
            assert_eq!(world.outcome(ticket)?, Ok(()));
            replaces(world, c, old)
        });
    }
}

#[test]
fn a_namesake_is_added_at_a_version_and_never_as_a_learner() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, defaults)?;
        let old = node(world, c);
        world.wipe(c);
        (world.machine(c).settings.seeds, world.machine(c).settings.expect) = (vec![], None);
        world.run_for(5 * SECOND)?;
        world.start(&[c])?;
        let as_learner = change(world, a, Change::new().add_learner(c.address()).force(true))?;
        assert_says(as_learner.unwrap_err().message(), &["name of the voter", "--add"]);
        assert_eq!(change(world, a, add(c).if_version(1))?, Ok(()));
        replaces(world, c, old)
    });
}

#[test]
fn a_change_succeeds_if_autopilot_makes_its_swap_first() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, defaults)?;
        let old = node(world, c);
        world.wipe(c);
        world.start(&[c])?;
        world.wait_for("admission", |world| world.version() == Some(2))?;
        assert_eq!(change(world, a, remove(c).add(c.address()))?, Ok(()));
        replaces(world, c, old)
    });
}

#[test]
fn a_removed_node_whose_disk_hung_learns_of_its_removal_again() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, |settings| settings.on_removed = OnRemoved::Rejoin)?;
        let old = node(world, c);
        world.stall_disk(c, 60 * SECOND);
        change(world, a, remove(c).force(true))?.unwrap();
        ends_with(world, c, ErrorCode::Removed)?;
        // The directory is still a member's, as far as it knows.
        let name = world.machine(c).settings.name.replace("other".into());
        world.machine(c).may_fail_with = Some(ErrorCode::NameMismatch);
        world.start(&[c])?;
        assert_says(&ends_with(world, c, ErrorCode::NameMismatch)?, &["reset"]);
        world.machine(c).settings.name = name;
        world.start(&[c])?;
        ends_with(world, c, ErrorCode::Removed)?;
        world.start(&[c])?;
        change(world, c, add(c))?.unwrap();
        replaces(world, c, old)
    });
}

#[test]
fn a_plan_does_not_recruit_a_node_that_waits_to_rejoin() {
    scenario(|world| {
        let [a, ..] = three_of(world, 4, |settings| settings.on_removed = OnRemoved::Rejoin)?;
        (world.machine(D).settings.seeds, world.machine(D).settings.expect) = (vec![], None);
        world.start(&[D])?;
        change(world, a, Change::new().add_learner(D.address()))?.unwrap();
        change(world, a, remove(D))?.unwrap();
        ends_with(world, D, ErrorCode::Removed)?;
        world.start(&[D])?;
        let version = world.version();
        let ticket = world.request(a, Request::Plan(add(D)));
        world.answer(ticket)?.unwrap();
        world.run_for(10 * SECOND)?;
        assert_eq!(world.version(), version);
        change(world, a, add(D))?.unwrap();
        Ok(())
    });
}

#[test]
fn five_become_three_while_two_are_away_and_every_member_reports_the_same_health() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        [D, E].into_iter().for_each(|id| world.stop(id));
        for (seconds, voters, tolerance) in [(10, 5, 0), (25, 3, 1)] {
            world.run_for(seconds * SECOND + SECOND / 3)?;
            let [view, others @ ..] = [A, B, C].map(|id| world.status(id).membership.unwrap());
            assert_eq!(others, [view.clone(), view.clone()]);
            assert_eq!((world.voters().len(), view.failure_tolerance), (voters, tolerance));
            assert!(view.members.iter().map(|m| m.healthy).eq([true, true, true, false, false]));
            assert_says(view.members[3].note.as_ref().unwrap(), &["silent for"]);
        }
        world.start(&[D, E])?;
        wait_for_voters(world, 5)
    });
}

#[test]
fn without_a_majority_neither_a_removal_nor_a_write_succeeds() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        world.isolate(&[a]);
        [c, D, E].into_iter().for_each(|id| world.kill(id));
        for id in [a, b] {
            let write = world.write(id, 8);
            assert!(change(world, id, remove(E).force(true))?.is_err());
            assert!(world.outcome(write)?.is_err() && world.status(id).state == State::NoLeader);
        }
        assert!(world.is_member(E) && !world.is_joint());
        Ok(())
    });
}
