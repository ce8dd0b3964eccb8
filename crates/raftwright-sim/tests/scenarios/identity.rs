//! One ID, one history: clones, old copies, wipes and moves.

use raftwright_core::{ErrorCode, OnRemoved, Settings, State};
use raftwright_sim::{Mark, Workload};

use crate::script::*;

#[test]
fn a_renamed_clone_is_refused_and_joins_after_a_reset() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        let clone = clone_of(world, C);
        world.machine(clone).settings.name = Some("n4".into());
        world.machine(clone).may_fail_with = Some(ErrorCode::NameMismatch);
        world.start(&[clone])?;
        assert_says(&ends_with(world, clone, ErrorCode::NameMismatch)?, &["\"n3\"", "reset"]);
        world.wipe(clone);
        bring_up(world, &[clone])
    });
}

#[test]
fn a_clone_of_a_running_member_is_refused_at_once_and_disturbs_nothing() {
    for (of, by_blocks) in [(0, false), (2, false), (2, true)] {
        scenario(|world| {
            let nodes = three_of(world, 3, defaults)?;
            let (leader, original, history) = (nodes[0], nodes[of], world.core(A).history());
            world.set_workload(Some(Workload::through(&nodes)));
            let clone = clone_of(world, original);
            if by_blocks {
                world.machine(clone).disk = world.machine(original).disk.clone();
            }
            let started = world.now();
            world.start(&[clone])?;
            let message = ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
            assert!(world.now() - started < SECOND);
            assert_says(&message, &[&original.address(), &clone.address(), "reset"]);
            no_request_failed(world)?;
            assert_says(world.machine(leader).refusals[0].message(), &[&clone.address()]);
            assert_eq!(world.core(A).history(), history);
            retire(world, clone);
            Ok(())
        });
    }
}

#[test]
fn an_empty_node_with_a_running_members_name_is_refused() {
    scenario(|world| {
        three_of(world, 4, defaults)?;
        world.machine(D).settings.name = Some("n3".into());
        world.start(&[D])?;
        assert_says(&ends_with(world, D, ErrorCode::NameInUse)?, &[&C.address(), &D.address()]);
        assert_eq!(world.version(), Some(1));
        world.machine(D).settings.name = Some("n4".into());
        Ok(())
    });
}

#[test]
fn a_clone_that_starts_first_wins_only_after_replace_after() {
    for is_late in [false, true] {
        scenario(|world| {
            let [a, b, c] = three_of(world, 3, defaults)?;
            world.set_workload(Some(Workload::through(&[a, b])));
            world.kill(c);
            let clone = clone_of(world, c);
            world.start(&[clone])?;
            world.run_for(if is_late { 35 } else { 25 } * SECOND)?;
            assert!(world.is_member(clone) && world.are_ready(&[clone]) == is_late);
            world.start(&[c])?;
            let (stays, goes, code) = match is_late {
                true => (clone, c, ErrorCode::Superseded),
                false => (c, clone, ErrorCode::DuplicateIdentity),
            };
            assert_says(&ends_with(world, goes, code)?, &[&c.address(), &clone.address()]);
            world.start(&[goes])?;
            ends_with(world, goes, code)?;
            no_request_failed(world)?;
            assert!(world.voters().contains(&stays));
            assert_eq!(world.version(), Some(if is_late { 4 } else { 3 }), "it flapped");
            Ok(())
        });
    }
}

#[test]
fn an_old_copy_elects_nobody_and_loses_nothing() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        let (old, copy) = (node(world, c), world.copy_files(c));
        world.kill(b);
        (0..20).try_for_each(|_| write(world, a))?;
        world.kill(a);
        world.put_disk(c, copy);
        world.start(&[b, c])?;
        assert!(!world.run_until(60 * SECOND, |world| world.leader().is_some())?);
        assert_eq!(world.status(c).state, State::InDoubt);
        assert_says(&reason(world, c), &["copy", "vouch"]);
        world.start(&[a])?;
        replaces(world, c, old)
    });
}

#[test]
fn a_rollback_in_place_is_noticed_by_the_leader_and_the_doubt_survives_a_restart() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, defaults)?;
        let (old, blocks) = (node(world, c), world.machine(c).disk.clone());
        (0..5).try_for_each(|_| write(world, c))?;
        world.run_for(SECOND)?;
        world.roll_back(c, blocks);
        world.start(&[c])?;
        world.wait_for("doubt", |world| world.probe(c).unwrap().state == State::InDoubt)?;
        world.isolate(&[c]);
        world.run_for(SECOND / 10)?;
        world.cut_power(c);
        world.start(&[c])?;
        assert_says(&reason(world, c), &["rolled back"]);
        world.reconnect();
        replaces(world, c, old)?;
        assert_eq!(world.leader(), Some(a));
        Ok(())
    });
}

#[test]
fn doubt_survives_a_restart_that_finds_everything_as_recorded() {
    scenario(|world| {
        let [_, _, c] = three_of(world, 3, defaults)?;
        world.isolate(&[c]);
        world.relocate(c);
        for _ in 0..2 {
            world.start(&[c])?;
            world.run_for(10 * SECOND)?;
            assert_says(&reason(world, c), &["does not vote", &c.address()]);
            world.cut_power(c);
            assert!(world.inspect(c).unwrap().in_doubt);
        }
        Ok(())
    });
}

#[test]
fn a_wiped_member_replaces_itself_each_time() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.set_workload(Some(Workload::through(&[a, b])));
        for _ in 0..3 {
            let (old, wiped) = (node(world, c), world.now());
            world.wipe(c);
            world.start(&[c])?;
            replaces(world, c, old)?;
            assert!(world.now() - wiped < 3 * SECOND, "it took {:?}", world.now() - wiped);
        }
        no_request_failed(world)
    });
}

#[test]
fn a_wiped_member_and_one_that_is_behind_wait_for_the_third() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        let old = node(world, c);
        world.kill(b);
        write(world, a)?;
        world.cut_power(a);
        world.wipe(c);
        world.start(&[b, c])?;
        assert!(!world.run_until(60 * SECOND, |world| world.leader().is_some())?);
        world.start(&[a])?;
        replaces(world, c, old)
    });
}

#[test]
fn a_wiped_founder_joins_or_waits_and_never_founds() {
    for others_paused in [false, true] {
        scenario(|world| {
            three_of(world, 3, defaults)?;
            write(world, A)?;
            let old = node(world, A);
            world.wipe(A);
            if others_paused {
                [B, C].into_iter().for_each(|id| world.pause(id, 40 * SECOND));
                world.start(&[A])?;
                world.run_for(39 * SECOND)?;
                assert_eq!(world.status(A).state, State::Forming);
                assert_says(&reason(world, A), &[&B.address(), &C.address()]);
            }
            world.start(&[A])?;
            replaces(world, A, old)
        });
    }
}

#[test]
fn a_replacement_gets_no_vote_before_its_new_id_is_on_its_disk() {
    scenario(|world| {
        let [_, _, c] = three_of(world, 3, |settings| settings.policy.stable_for *= 0)?;
        world.run_for(3 * SECOND)?;
        let old = node(world, c);
        world.mark_restored(c).unwrap();
        world.run_for(2 * SECOND)?;
        world.start(&[c])?;
        world.wait_for("admission", |world| world.marks().count(Mark::CameBackInDoubt) == 1)?;
        world.stall_disk(c, 10 * SECOND);
        world.run_for(5 * SECOND)?;
        assert_eq!(world.marks().count(Mark::Replaced), 0);
        world.cut_power(c);
        world.start(&[c])?;
        replaces(world, c, old)
    });
}

#[test]
fn a_cluster_that_moves_resumes_if_movable_or_vouched_for_and_else_says_what_it_needs() {
    for movable in [false, true] {
        scenario(|world| {
            three_of(world, 3, |settings| settings.movable = movable)?;
            write(world, A)?;
            let ids = [A, B, C].map(|id| node(world, id));
            let seeds = [A, B, C].map(|id| world.relocate(id));
            world.machines().for_each(|id| world.machine(id).settings.seeds = seeds.to_vec());
            world.start(&[A, B, C])?;
            if !movable {
                world.run_for(60 * SECOND)?;
                for id in [A, B, C] {
                    assert_says(&reason(world, id), &["vouch --data-dir /data", "movable"]);
                    world.vouch(id).unwrap();
                }
            }
            bring_up(world, &[A, B, C])?;
            world.run_for(SECOND)?;
            let members = world.status(A).membership.unwrap().members;
            assert!(members.into_iter().map(|m| (m.id, m.address)).eq(ids.into_iter().zip(seeds)));
            assert_eq!(world.voters(), [A, B, C]);
            Ok(())
        });
    }
}

#[test]
fn a_vouched_copy_still_gives_way_to_an_original_in_reach() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        let clone = clone_of(world, C);
        world.vouch(clone).unwrap();
        world.start(&[clone])?;
        ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
        retire(world, clone);
        Ok(())
    });
}

#[test]
fn a_sole_member_resumes_by_itself_but_its_clone_does_not() {
    scenario(|world| {
        world.add_machine(|settings| settings.expect = Some(1));
        bring_up(world, &[A])?;
        write(world, A)?;
        let (id, clone) = (node(world, A), clone_of(world, A));
        world.start(&[clone])?;
        ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
        retire(world, clone);

        world.relocate(A);
        bring_up(world, &[A])?;
        world.mark_restored(A).unwrap();
        world.start(&[A])?;
        world.run_for(10 * SECOND)?;
        assert_says(&reason(world, A), &["restored", "vouch"]);
        world.vouch(A).unwrap();
        bring_up(world, &[A])?;
        assert_eq!((node(world, A), world.marks().count(Mark::Resumed)), (id, 2));
        Ok(())
    });
}

#[test]
fn a_removed_node_returns_under_its_name_and_replays_its_own_removal() {
    for on_removed in [OnRemoved::Refuse, OnRemoved::Rejoin] {
        scenario(|world| {
            let configure = |settings: &mut Settings| settings.on_removed = on_removed;
            let [a, _, c] = three_of(world, 3, configure)?;
            let old = node(world, c);
            change(world, a, remove(c).force(true))?.unwrap();
            let cure = match on_removed {
                OnRemoved::Rejoin => "Start the node again",
                _ => "set `on_removed",
            };
            assert_says(&ends_with(world, c, ErrorCode::Removed)?, &[cure]);
            if on_removed == OnRemoved::Refuse {
                world.start(&[c])?;
                assert_says(&ends_with(world, c, ErrorCode::Removed)?, &["reset"]);
                world.wipe(c);
            }
            world.start(&[c])?;
            change(world, c, add(c))?.unwrap();
            replaces(world, c, old)?;
            assert_eq!(world.probe(a).unwrap().first_index, 2, "the log was trimmed");
            Ok(())
        });
    }
}
