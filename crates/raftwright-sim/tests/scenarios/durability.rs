//! What was acknowledged survives; and when it cannot, the checks say so.

use raftwright_sim::{Mark, Rule, Trace, Verdict, Workload, World};

use crate::script::*;

fn black_out_under_load(world: &mut World) -> Verdict {
    let mut workload = Workload::through(&[]);
    workload.every = SECOND / 1000;
    world.set_workload(Some(workload));
    for round in 0..8 {
        let acknowledged = world.marks().count(Mark::Acknowledged) + 20 + round;
        world
            .wait_for("writes", |world| world.marks().count(Mark::Acknowledged) >= acknowledged)?;
        world.machines().for_each(|id| world.cut_power(id));
        world.start(&[A, B, C])?;
    }
    Ok(())
}

#[test]
fn power_loss_keeps_everything_acknowledged() {
    for snapshot_every in [None, Some(7)] {
        scenario(|world| {
            three_of(world, 3, |settings| {
                (settings.snapshot_every, settings.keep_log) = (snapshot_every, Some(3))
            })?;
            black_out_under_load(world)?;
            assert!(world.marks().count(Mark::WritesLost) > 0);
            Ok(())
        });
    }
}

#[test]
fn disks_that_lie_about_syncs_are_caught_losing_writes_or_votes() {
    let mut world = World::new(0, Trace::Off);
    three_of(&mut world, 3, defaults).unwrap();
    world.run_for(SECOND).unwrap();
    world.machines().for_each(|id| world.machine(id).disk.lies_about_syncs = true);
    let violation = black_out_under_load(&mut world).and_then(|()| world.finish()).unwrap_err();
    // A leader that has forgotten its vote for itself wins the same term, and token, again.
    let rules = [Rule::SameOrder, Rule::OneLeader, Rule::OneVote, Rule::OneToken];
    assert!(rules.contains(&violation.rule), "{violation}");
}

#[test]
fn a_machine_that_can_never_join_is_caught_by_the_final_checks() {
    let mut world = World::new(0, Trace::Off);
    three_of(&mut world, 4, defaults).unwrap();
    world.machine(D).settings.cluster = "staging".into();
    let violation = world.finish().unwrap_err();
    assert_eq!(violation.rule, Rule::Progress);
    assert_says(&violation.detail, &["n4 is not ready"]);
}

#[test]
fn a_node_that_refuses_to_start_is_caught() {
    let mut world = World::new(0, Trace::Off);
    three_of(&mut world, 3, defaults).unwrap();
    world.kill(A);
    world.machine(A).settings.name = Some("other".into());
    let violation = world.start(&[A]).unwrap_err();
    assert_eq!(violation.rule, Rule::KeepsRunning);
    assert_says(&violation.detail, &["name_mismatch"]);
}
