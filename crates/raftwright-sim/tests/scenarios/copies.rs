//! Copies that are hard to tell from the original, and originals that look like copies.

use raftwright_core::{ErrorCode, State};
use raftwright_sim::Mark;

use crate::script::*;

#[test]
fn a_copy_from_when_it_was_the_only_member_does_not_resume_beside_the_others() {
    scenario(|world| {
        machines(world, 3, |settings| {
            (settings.seeds, settings.expect) = (addresses(&[A]), Some(1))
        });
        bring_up(world, &[A])?;
        let (old, copy) = (node(world, A), world.copy_files(A));
        bring_up(world, &[B, C])?;
        wait_for_voters(world, 3)?;
        write(world, B)?;
        world.put_disk(A, copy);
        world.start(&[A])?;
        replaces(world, A, old)
    });
}

#[test]
fn a_disk_restored_to_before_it_joined_takes_a_new_id() {
    scenario(|world| {
        machines(world, 3, defaults);
        world.start(&[C])?;
        world.run_for(SECOND)?;
        let (old, blocks) = (node(world, C), world.machine(C).disk.clone());
        bring_up(world, &[A, B, C])?;
        write(world, C)?;
        world.put_disk(C, blocks);
        world.mark_restored(C).unwrap();
        world.start(&[C])?;
        assert_ne!(node(world, C), old);
        replaces(world, C, old)
    });
}

#[test]
fn a_rollback_to_a_long_tail_that_was_overwritten_commits_none_of_it() {
    scenario(|world| {
        let [a, b, _] = three_of(world, 3, defaults)?;
        world.isolate(&[a]);
        for _ in 0..6 {
            // Only full batches are appended while earlier ones wait.
            world.write(a, 260 << 10);
            world.run_for(SECOND / 50)?;
        }
        let (old, blocks) = (node(world, a), world.machine(a).disk.clone());
        let tail = world.probe(a).unwrap().last_index;
        world.kill(a);
        write(world, b)?;
        world.reconnect();
        world.start(&[a])?;
        world.run_for(5 * SECOND)?;
        assert!(world.status(a).commit_index <= tail, "the tail is too short");
        world.roll_back(a, blocks);
        world.start(&[a])?;
        replaces(world, a, old)
    });
}

#[test]
fn a_vouched_copy_that_reaches_its_original_stops_even_if_its_refusal_is_lost() {
    scenario(|world| {
        three_of(world, 3, defaults)?;
        let clone = clone_of(world, C);
        world.vouch(clone).unwrap();
        world.run_for(SECOND)?;
        let links = world.links(C);
        world.start(&[clone])?;
        // Once the connections are up, only their hellos arrive.
        world.wait_for("a connection", |world| world.links(C) > links)?;
        world.weather().loss = 1.0;
        ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
        retire(world, clone);
        Ok(())
    });
}

#[test]
fn a_waiting_replacement_does_not_turn_away_the_original_that_has_moved() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, |settings| settings.movable = true)?;
        world.relocate(c);
        world.machine(D).settings.name = Some(c.to_string());
        world.start(&[D])?;
        world.wait_for("admission", |world| world.marks().count(Mark::CameBackEmpty) == 1)?;
        world.run_for(SECOND)?;
        world.cut_power(a);
        world.start(&[c])?;
        assert_eq!(world.status(c).state, State::InDoubt);
        world.wait_until_ready(&[b, c])?;
        ends_with(world, D, ErrorCode::NameInUse).map(drop)
    });
}

#[test]
fn a_cloned_machine_that_advertises_its_originals_address_stops_and_never_votes() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 3, defaults)?;
        let blocks = world.machine(c).disk.clone();
        let clone = world.add_clone(c, blocks);
        world.machine(clone).settings.advertise = c.address();
        world.start(&[clone])?;
        assert_says(&ends_with(world, clone, ErrorCode::DuplicateIdentity)?, &[&c.address()]);

        world.kill(b);
        write(world, a)?;
        world.kill(a);
        world.kill(c);
        world.start(&[b, clone])?;
        assert!(!world.run_until(20 * SECOND, |world| world.leader().is_some())?);
        assert_eq!(world.status(clone).state, State::InDoubt);
        world.start(&[c])?;
        ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
        retire(world, clone);
        Ok(())
    });
}

#[test]
fn a_copy_of_the_only_member_looks_for_it_at_the_address_that_both_advertise() {
    scenario(|world| {
        machines(world, 1, |settings| (settings.seeds, settings.expect) = (vec![], Some(1)));
        bring_up(world, &[A])?;
        let clone = clone_of(world, A);
        world.machine(clone).settings.advertise = A.address();
        world.start(&[clone])?;
        ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
        retire(world, clone);
        Ok(())
    });
}

#[test]
fn an_original_that_only_its_replacement_can_reach_keeps_its_place() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 3, defaults)?;
        world.kill(c);
        let clone = clone_of(world, c);
        world.start(&[clone])?;
        world.run_for(10 * SECOND)?;
        assert!(world.is_member(clone));
        world.block(&[a], &[c]);
        world.block(&[c], &[a]);
        world.start(&[c])?;
        ends_with(world, clone, ErrorCode::DuplicateIdentity)?;
        assert!(world.leader() == Some(a) && world.voters().contains(&c));
        Ok(())
    });
}

#[test]
fn names_that_differ_in_a_final_sigma_do_not_block_admission() {
    scenario(|world| {
        machines(world, 4, defaults);
        world.machine(A).settings.name = Some("ος".into());
        world.machine(D).settings.name = Some("ΟΣ".into());
        bring_up(world, &[A, B, C])?;
        bring_up(world, &[D])
    });
}
