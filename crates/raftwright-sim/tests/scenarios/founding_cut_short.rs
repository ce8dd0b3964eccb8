//! A recovered node loses its power before its first sync, and so founds a second time.

use std::mem;

use raftwright_sim::{Verdict, World};

use crate::script::*;

fn recover_and_lose_the_first_write(world: &mut World, keeps_data: f64) -> Verdict {
    let [a, b, c] = three_of(world, 3, defaults)?;
    (0..5).try_for_each(|_| write(world, c))?;
    world.machines().for_each(|id| world.cut_power(id));
    world.recover(c).unwrap();
    world.machine(c).keeps_data = keeps_data;
    let unstarted = world.machine(c).disk.clone();
    let sync = mem::replace(&mut world.machine(c).speeds.sync, 4 * SECOND);
    world.start(&[c])?;
    world.wait_for("the founding", |world| world.status(c).cluster_id.is_some())?;
    world.run_for(SECOND)?;
    // A loss of power alone might let the write through.
    world.put_disk(c, unstarted);
    world.interrupt_founding(c);
    world.machine(c).speeds.sync = sync;
    [a, b].into_iter().for_each(|id| retire(world, id));
    bring_up(world, &[c])
}

#[test]
fn the_second_founding_has_all_the_data() {
    scenario(|world| recover_and_lose_the_first_write(world, 0.0));
}

#[test]
fn a_state_machine_with_its_own_data_is_not_left_in_the_first_cluster() {
    scenario(|world| recover_and_lose_the_first_write(world, 1.0));
}
