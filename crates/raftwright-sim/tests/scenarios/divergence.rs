//! State machines that differ: who is fenced, who heals, and who waits for an operator.

use std::time::Duration;

use raftwright_core::{Equality, ErrorCode, admin::Request};
use raftwright_sim::{MachineId, Mark, Sickness, Workload, World};

use crate::script::*;

fn shown(world: &World, by: MachineId, id: MachineId) -> Equality {
    member(world, by, id).equality
}

#[test]
fn a_follower_or_the_leader_that_differs_heals_and_no_other_request_fails() {
    for place in [0, 1] {
        scenario(|world| {
            let all = three_of(world, 3, defaults)?;
            let id = all[place];
            world.heal_unnoticed(id)?;
            assert!(all.iter().all(|id| world.is_flawless(*id)));
            assert_ne!(world.leader(), Some(id));
            assert_eq!(world.machine(id).disk.diverged.len(), 1);
            let reasons: Vec<_> =
                world.core(id).history().into_iter().map(|it| it.reason).collect();
            let told =
                [format!("{id} diverged: its state in `ledger`"), format!("{id} is equal again")];
            assert_says(&reasons.join("\n"), &[&told[0], &told[1]]);
            Ok(())
        });
    }
}

#[test]
fn a_fenced_member_answers_only_operators_and_keeps_its_vote() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        [a, b].into_iter().for_each(|id| world.break_snapshots(id, 600 * SECOND));
        world.corrupt(c);
        write(world, a)?;
        wait_for_fences(world, &[c])?;
        let tickets = [
            world.write(c, 8),
            world.read(c),
            world.read_stale(c),
            world.request(c, Request::Backup),
            world.request(c, Request::Snapshot),
        ];
        for ticket in tickets {
            assert_eq!(code(world, ticket)?, Some(ErrorCode::Diverged));
        }
        world.kill(b);
        write(world, a)?;
        assert_eq!(shown(world, c, c), Equality::Diverged);
        Ok(())
    });
}

#[test]
fn a_machine_that_goes_on_differing_heals_ever_more_slowly_and_then_for_good() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.machine(c).program.quirk = Some(world.quirk_for_next(1_000_000));
        world.set_workload(Some(Workload::through(&[a, b])));
        world.run_for(40 * SECOND)?;
        let healings = world.marks().count(Mark::Healed);
        assert!((3..=6).contains(&healings), "it healed {healings} times");
        world.machine(c).program.quirk = None;
        no_request_failed(world)?;
        world.converge()?;
        assert!(world.is_flawless(c));
        Ok(())
    });
}

#[test]
fn when_all_differ_the_leader_answers_and_nobody_is_overwritten_until_an_operator_chooses() {
    for place in [0, 2] {
        scenario(|world| {
            let all @ [a, b, c] = three_of(world, 3, defaults)?;
            let chosen = all[place];
            all.into_iter().filter(|id| *id != chosen).for_each(|id| world.corrupt(id));
            write(world, a)?;
            wait_for_fences(world, &[b, c])?;
            world.run_for(20 * SECOND)?;
            write(world, a)?;
            assert_eq!(world.marks().count(Mark::Healed), 0);
            assert_says(&reason(world, b), &["No majority agrees", "heal --from NAME"]);
            heal_from(world, b, chosen, false)?.unwrap();
            assert!(all.iter().all(|id| world.is_flawless(*id) && !world.status(*id).diverged));
            Ok(())
        });
    }
}

#[test]
fn one_against_one_waits_for_the_third_whichever_of_them_leads() {
    for place in [0, 1] {
        scenario(|world| {
            let all @ [a, b, c] = three_of(world, 3, defaults)?;
            world.kill(c);
            world.corrupt(all[place]);
            write(world, a)?;
            wait_for_fences(world, &[b])?;
            world.run_for(10 * SECOND)?;
            assert_eq!(world.marks().count(Mark::Healed), 0);
            world.converge()?;
            assert!(all.iter().all(|id| world.is_flawless(*id)));
            Ok(())
        });
    }
}

#[test]
fn a_restart_with_its_own_data_does_not_make_a_disputed_member_an_outvoted_one() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.machine(c).keeps_data = 1.0;
        // It misses the verdict, so only the history says that it differs.
        world.kill(c);
        world.corrupt(b);
        write(world, a)?;
        wait_for_fences(world, &[b])?;
        world.start(&[c])?;
        world.corrupt(c);
        wait_for_fences(world, &[c])?;
        world.run_for(SECOND)?;
        write(world, a)?;
        world.run_for(SECOND)?;
        world.kill(c);
        world.start(&[c])?;
        world.run_for(20 * SECOND)?;
        assert_eq!(world.marks().count(Mark::Healed), 0);
        assert_says(&reason(world, c), &["before its restart", "No majority agrees"]);
        heal_from(world, a, a, false)?.unwrap();
        Ok(())
    });
}

#[test]
fn a_silent_members_name_means_its_replacement_which_cannot_be_chosen_while_it_is_empty() {
    scenario(|world| {
        let all @ [a, b, c] = three_of(world, 3, defaults)?;
        world.corrupt(b);
        world.corrupt(c);
        write(world, a)?;
        wait_for_fences(world, &[b, c])?;
        world.wipe(a);
        world.start(&[a])?;
        world.run_for(20 * SECOND)?;
        assert_eq!(world.status(b).membership.unwrap().members.len(), 4);
        let refusal = heal_from(world, b, a, false)?.unwrap_err();
        assert_says(refusal.message(), &[&format!("{a} had not caught up"), "nothing was decided"]);
        heal_from(world, b, c, false)?.unwrap();
        world.converge()?;
        assert!(all.iter().all(|id| world.are_alike(*id, c)));
        Ok(())
    });
}

#[test]
fn overruling_a_majority_needs_force_and_with_nobody_diverged_nothing_happens() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        let version = world.version();
        heal_from(world, a, c, true)?.unwrap();
        assert_eq!(world.version(), version);
        [a, b].into_iter().for_each(|id| world.break_snapshots(id, 600 * SECOND));
        world.corrupt(c);
        write(world, a)?;
        wait_for_fences(world, &[c])?;
        world.run_for(SECOND)?;
        assert_eq!(heal_from(world, a, c, false)?.unwrap_err().code(), ErrorCode::NeedsForce);
        [a, b].into_iter().for_each(|id| world.break_snapshots(id, Duration::ZERO));
        heal_from(world, a, c, true)?.unwrap();
        assert!(world.are_alike(a, c) && world.are_alike(b, c) && !world.is_flawless(a));
        Ok(())
    });
}

#[test]
fn a_crash_at_any_step_of_a_healing_leaves_a_member_that_heals() {
    let steps = [Mark::Diverged, Mark::SnapshotSealed, Mark::StateSetAside, Mark::Healed];
    for (step, keeps_data) in steps.into_iter().flat_map(|step| [(step, 0.0), (step, 1.0)]) {
        scenario(|world| {
            let [a, b, c] = three_of(world, 3, |settings| settings.snapshot_every = Some(5))?;
            world.machine(c).keeps_data = keeps_data;
            world.set_workload(Some(Workload::through(&[a, b])));
            world.run_for(2 * SECOND)?;
            world.corrupt(c);
            world.wait_for("the step", |world| world.marks().count(step) > 0)?;
            world.cut_power(c);
            world.converge()?;
            assert!([a, b, c].iter().all(|id| world.is_flawless(*id)));
            Ok(())
        });
    }
}

#[test]
fn a_change_of_voters_ends_though_only_diverged_members_keep_their_votes() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, manual)?;
        [b, c].into_iter().for_each(|id| world.corrupt(id));
        write(world, a)?;
        wait_for_fences(world, &[b, c])?;
        world.run_for(SECOND)?;
        world.propose_joint(a, &[], &[a], &[])?.unwrap();
        wait_for_voters(world, 2)?;
        heal_from(world, a, a, false)?.unwrap();
        assert!(world.is_flawless(b) && world.is_flawless(c));
        Ok(())
    });
}

#[test]
fn a_leader_that_was_fenced_gets_its_next_token_in_a_new_term() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, manual)?;
        let old = token(world, a)?;
        [b, c].into_iter().for_each(|id| world.corrupt(id));
        write(world, a)?;
        wait_for_fences(world, &[b, c])?;
        world.run_for(SECOND)?;
        world.propose_joint(a, &[], &[b, c], &[])?.unwrap();
        wait_for_voters(world, 1)?;
        heal_from(world, a, b, true)?.unwrap();
        assert!(token(world, a)? > old);
        Ok(())
    });
}

#[test]
fn a_machine_without_a_digest_or_with_a_failing_one_is_unchecked_and_never_fenced() {
    for has_digest in [false, true] {
        scenario(|world| {
            machines(world, 3, defaults);
            world.machine(C).program.has_digest = has_digest;
            world.break_digests(C, 600 * SECOND);
            bring_up(world, &[A, B, C])?;
            world.corrupt(C);
            world.set_workload(Some(Workload::through(&[])));
            world.run_for(5 * SECOND)?;
            no_request_failed(world)?;
            let equalities = [A, B, C].map(|id| shown(world, A, id));
            assert_eq!(equalities, [Equality::Equal, Equality::Equal, Equality::Unchecked]);
            Ok(())
        });
    }
}

#[test]
fn a_member_that_was_alone_in_a_check_is_compared_once_another_catches_up() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.kill(c);
        world.stall_apply(b, 10 * SECOND);
        write(world, a)?;
        world.run_for(9 * SECOND)?;
        assert_eq!(shown(world, a, a), Equality::Unchecked);
        world.run_for(9 * SECOND)?;
        assert_eq!([a, b].map(|id| shown(world, a, id)), [Equality::Equal; 2]);
        world.rest_without_digests()
    });
}

#[test]
fn a_member_that_is_late_for_every_check_does_not_keep_them_going() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.kill(c);
        world.sicken(b, Some(Sickness::Syncs(6 * SECOND)));
        world.run_for(30 * SECOND)?;
        world.write(a, 8);
        world.run_for(120 * SECOND)?;
        let digests = world.marks().count(Mark::Digested);
        assert!(digests > 0 && shown(world, a, a) == Equality::Unchecked);
        world.run_for(120 * SECOND)?;
        assert_eq!(world.marks().count(Mark::Digested), digests);
        world.sicken(b, None);
        Ok(())
    });
}

#[test]
fn slow_digests_take_a_hundredth_of_the_time_and_without_writes_none_is_taken() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        world.run_for(10 * SECOND)?;
        assert_eq!(world.marks().count(Mark::Digested), 0);
        world.machine(B).speeds.digest = SECOND / 10;
        world.set_workload(Some(Workload::through(&[])));
        world.run_for(30 * SECOND)?;
        let checks = world.marks().count(Mark::Digested) / 3;
        assert!((1..=7).contains(&checks), "there were {checks} checks");
        no_request_failed(world)?;
        world.rest_without_digests()
    });
}
