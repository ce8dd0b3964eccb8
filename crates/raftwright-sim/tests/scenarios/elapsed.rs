//! The cluster's elapsed time, which times to live and locks go by.

use std::time::Duration;

use raftwright_sim::{MachineId, Verdict, World};

use crate::script::*;

/// How far elapsed time is behind true time, as of a write through this machine.
fn arrears(world: &mut World, id: MachineId) -> Verdict<Duration> {
    write(world, id)?;
    Ok(world.now() - world.elapsed())
}

#[test]
fn the_end_of_an_idle_leader_loses_little_of_it() {
    for end in [World::stop, World::kill, World::cut_power] {
        scenario(|world| {
            let [a, b, _] = three_of(world, 3, defaults)?;
            let before = arrears(world, b)?;
            world.run_for(20 * SECOND)?;
            end(world, a);
            world.wait_for("another leader", |world| world.leader().is_some_and(|id| id != a))?;
            let lost = arrears(world, b)?.saturating_sub(before);
            assert!(lost < SECOND / 20, "{lost:?}");
            Ok(())
        });
    }
}

#[test]
fn handovers_under_load_lose_little_of_it() {
    scenario(|world| {
        let order = three_of(world, 3, defaults)?;
        world.set_workload(Some(mixed(&[])));
        let before = arrears(world, A)?;
        order
            .into_iter()
            .cycle()
            .take(10)
            .try_for_each(|to| transfer(world, A, to).map(Result::unwrap))?;
        let lost = arrears(world, A)?.saturating_sub(before);
        assert!(lost < SECOND / 5, "{lost:?}");
        Ok(())
    });
}

#[test]
fn a_new_leader_does_not_make_up_for_time_that_the_last_one_lost() {
    scenario(|world| {
        machines(world, 3, defaults);
        world.machine(A).drift_ppm = -30_000;
        bring_up(world, &[A, B, C])?;
        transfer(world, A, A)?.unwrap();
        write(world, B)?;
        world.run_for(30 * SECOND)?;
        // The others store this write, and one of them leads before it knows it to be committed.
        write(world, A)?;
        world.kill(A);
        write(world, B)
    });
}
