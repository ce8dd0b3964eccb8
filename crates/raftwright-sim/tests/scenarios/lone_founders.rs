//! Nobody founds a cluster beside its own: not an empty node, nor a restored or a recovered one.

use raftwright_core::{ErrorCode, State, Voters, admin::Request};
use raftwright_sim::{MachineId, Ticket, Verdict, World};

use crate::script::*;

fn back_up(world: &mut World, id: MachineId) -> Verdict<Ticket> {
    (0..5).try_for_each(|_| write(world, id))?;
    let backup = world.request(id, Request::Backup);
    assert_eq!(code(world, backup)?, None);
    Ok(backup)
}

/// Restores without a word to the checks, which go on following the present cluster.
fn restore_unseen(world: &mut World, id: MachineId, backup: Ticket) {
    let disk = world.restored_disk(backup).unwrap();
    world.put_disk(id, disk);
    world.machine(id).outsider = false;
}

fn kill_all(world: &mut World) {
    world.machines().for_each(|id| world.kill(id));
}

#[test]
fn a_wiped_founder_rejoins_though_no_seed_leads_to_its_cluster() {
    for (seeds, pause) in [(&[A][..], 0), (&[A], 5), (&[], 0), (&[], 5)] {
        scenario(|world| {
            machines(world, 3, |s| (s.seeds, s.expect) = (addresses(&[A]), Some(1)));
            world.machine(A).settings.seeds = addresses(seeds);
            bring_up(world, &[A, B, C])?;
            wait_for_voters(world, 3)?;
            write(world, B)?;
            let old = node(world, A);
            world.wipe(A);
            world.run_for(pause * SECOND)?;
            world.start(&[A])?;
            replaces(world, A, old)
        });
    }
}

#[test]
fn all_three_seeds_of_seven_voters_are_wiped_and_rejoin() {
    scenario(|world| {
        three_of(world, 7, |s| s.policy.voters = Voters::Exactly(7))?;
        bring_up(world, &world.machines().collect::<Vec<_>>())?;
        wait_for_voters(world, 7)?;
        write(world, D)?;
        [A, B, C].into_iter().for_each(|id| world.wipe(id));
        world.run_for(5 * SECOND)?;
        bring_up(world, &[A, B, C])?;
        assert_eq!(world.status(A).cluster_id, world.status(D).cluster_id);
        Ok(())
    });
}

#[test]
fn a_wiped_founder_waits_while_its_cluster_has_no_leader() {
    let world = &mut World::new(0, raftwright_sim::Trace::Off);
    machines(world, 2, |s| (s.seeds, s.expect) = (addresses(&[A]), Some(1)));
    world.machine(A).settings.policy.voters = Voters::Exactly(2);
    bring_up(world, &[A, B]).and_then(|()| wait_for_voters(world, 2)).unwrap();
    world.wipe(A);
    world.start(&[A]).and_then(|()| world.run_for(30 * SECOND)).unwrap();
    assert_eq!(world.status(A).state, State::Joining);
    assert_says(&reason(world, A), &["has no leader to admit"]);
}

#[test]
fn a_founding_takes_a_second_unless_the_address_is_new() {
    for is_address_new in [false, true] {
        scenario(|world| {
            world.add_machine(|s| (s.expect, s.is_address_new) = (Some(1), is_address_new));
            bring_up(world, &[A])?;
            let took = world.now();
            assert!(took < 2 * SECOND && (took < SECOND / 2) == is_address_new, "{took:?}");
            Ok(())
        });
    }
}

#[test]
fn one_backup_that_is_restored_everywhere_founds_one_cluster_whatever_the_seeds() {
    for seeds in [&[A, B, C][..], &[C], &[]] {
        scenario(|world| {
            three_of(world, 3, defaults)?;
            let backup = back_up(world, A)?;
            kill_all(world);
            world.restore(A, backup).unwrap();
            [B, C].into_iter().for_each(|id| restore_unseen(world, id, backup));
            world.machines().for_each(|id| world.machine(id).settings.seeds = addresses(seeds));
            bring_up(world, &[A, B, C])?;
            wait_for_voters(world, 3)
        });
    }
}

#[test]
fn a_better_rival_that_starts_just_as_another_founds_makes_no_second_cluster() {
    for millis in (990..1060).step_by(5) {
        scenario(|world| {
            three_of(world, 3, defaults)?;
            let backup = back_up(world, A)?;
            kill_all(world);
            world.restore(B, backup).unwrap();
            restore_unseen(world, A, backup);
            world.weather().latency = SECOND / 100;
            world.start(&[B])?;
            world.run_for(SECOND * millis / 1000)?;
            bring_up(world, &[A, B])
        });
    }
}

#[test]
fn rivals_on_new_machines_find_each_other_through_their_one_seed() {
    const F: MachineId = MachineId(5);
    for is_seed_restored in [false, true] {
        scenario(|world| {
            three_of(world, 6, defaults)?;
            let (older, newer) = (back_up(world, A)?, back_up(world, A)?);
            kill_all(world);
            world.restore(E, newer).unwrap();
            restore_unseen(world, D, newer);
            if is_seed_restored {
                restore_unseen(world, F, older);
            }
            [D, E, F].into_iter().for_each(|id| world.machine(id).settings.seeds = addresses(&[F]));
            bring_up(world, &[F, D, E])
        });
    }
}

#[test]
fn of_two_recovered_survivors_the_one_with_the_better_log_founds() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        world.kill(c);
        (0..10).try_for_each(|_| write(world, a))?;
        kill_all(world);
        let behind = world.recovered_disk(c).unwrap();
        world.recover(b).unwrap();
        world.put_disk(c, behind);
        world.machine(c).outsider = false;
        bring_up(world, &[c, b])?;
        assert_eq!(world.leader(), Some(b));
        Ok(())
    });
}

#[test]
fn a_latecomer_joins_unless_its_data_is_ahead() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        let (older, newer) = (back_up(world, A)?, back_up(world, A)?);
        kill_all(world);
        world.restore(A, older).unwrap();
        bring_up(world, &[A])?;
        restore_unseen(world, B, older);
        bring_up(world, &[B])?;

        restore_unseen(world, C, newer);
        world.machine(C).may_fail_with = Some(ErrorCode::HistoryConflict);
        world.start(&[C])?;
        let message = ends_with(world, C, ErrorCode::HistoryConflict)?;
        assert_says(&message, &["\"n1\" at n1:7400", "Nothing was changed", "reset"]);
        assert_says(&world.inspect(C).unwrap().verdict, &["restored from a backup"]);
        world.wipe(C);
        bring_up(world, &[C])
    });
}

#[test]
fn a_restored_or_recovered_leader_rejoins_the_members_that_go_on_without_it() {
    for recovers in [false, true] {
        scenario(|world| {
            let [a, ..] = three_of(world, 3, defaults)?;
            let (backup, old) = (back_up(world, a)?, node(world, a));
            // They elect another only once it has been silent for a while.
            world.cut_power(a);
            let disk = if recovers { world.recovered_disk(a) } else { world.restored_disk(backup) };
            world.put_disk(a, disk.unwrap());
            world.machine(a).settings.seeds.clear();
            world.start(&[a])?;
            replaces(world, a, old)
        });
    }
}

#[test]
fn a_restore_for_staging_founds_its_own_cluster_and_dials_no_member() {
    for seeds in [&[D, E][..], &[]] {
        scenario(|world| {
            three_of(world, 5, defaults)?;
            let (backup, version) = (back_up(world, A)?, world.version());
            restore_unseen(world, D, backup);
            [D, E].into_iter().for_each(|id| retire(world, id));
            world.machine(D).settings.seeds = addresses(seeds);
            world.start(&[D])?;
            let links = [A, B, C].map(|id| world.links(id));
            let is_touched = |world: &World| [A, B, C].map(|id| world.links(id)) != links;
            assert!(!world.run_until(10 * SECOND, is_touched)?);
            assert!(world.are_ready(&[D]));
            assert_ne!(world.status(D).cluster_id, world.status(A).cluster_id);
            assert_eq!(world.version(), version);
            Ok(())
        });
    }
}

#[test]
fn a_restore_for_staging_at_an_address_that_a_later_member_had_does_not_join() {
    scenario(|world| {
        three_of(world, 4, defaults)?;
        let backup = back_up(world, A)?;
        bring_up(world, &[D])?;
        restore_unseen(world, D, backup);
        retire(world, D);
        world.machine(D).settings.seeds.clear();
        let version = world.version();
        world.start(&[D])?;
        world.run_for(20 * SECOND)?;
        assert_says(&reason(world, D), &["expects a member here", "`seeds`", "remove that member"]);
        assert_eq!(world.version(), version);
        world.machine(D).outsider = false;
        world.wipe(D);
        Ok(())
    });
}

#[test]
fn empty_nodes_that_a_restored_node_has_as_seeds_join_it_and_found_nothing() {
    scenario(|world| {
        three_of(world, 4, defaults)?;
        let backup = back_up(world, A)?;
        world.restore(D, backup).unwrap();
        for id in [A, B, C] {
            world.wipe(id);
            world.machine(id).outsider = false;
        }
        bring_up(world, &[A, B, C, D])
    });
}

#[test]
fn a_survivor_with_no_leader_delays_a_recovery_and_is_then_superseded() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        bring_up(world, &[D, E])?;
        wait_for_voters(world, 5)?;
        world.run_for(SECOND)?;
        [A, B, C].into_iter().for_each(|id| world.cut_power(id));
        world.run_for(5 * SECOND)?;
        world.recover(D).unwrap();
        world.machine(E).may_fail_with = Some(ErrorCode::Superseded);
        world.start(&[D])?;
        world.run_for(2 * SECOND)?;
        assert_says(&reason(world, D), &["recovered from", "\"n5\"", "time to find a leader"]);
        world.wait_until_ready(&[D])?;
        ends_with(world, E, ErrorCode::Superseded).map(drop)
    });
}
