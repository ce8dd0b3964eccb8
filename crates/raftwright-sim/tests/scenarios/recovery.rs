//! New clusters on old data: `recover`, `restore` and `import`.

use raftwright_core::{ErrorCode, admin::Request};
use raftwright_sim::{MachineId, Verdict, Workload, World};

use crate::script::*;

const F: MachineId = MachineId(5);

/// Starts the founder, and two more nodes that it makes voters.
fn grow_from(world: &mut World, nodes: [MachineId; 3]) -> Verdict {
    nodes.iter().for_each(|id| world.machine(*id).settings.seeds = addresses(&nodes[..1]));
    bring_up(world, &nodes[..1])?;
    write(world, nodes[0])?;
    bring_up(world, &nodes)?;
    wait_for_voters(world, 3)
}

#[test]
fn a_recovered_survivor_keeps_its_data_and_the_old_pair_is_superseded() {
    for snapshot_every in [None, Some(7)] {
        scenario(|world| {
            let [a, b, c] = three_of(world, 5, |s| s.snapshot_every = snapshot_every)?;
            world.set_workload(Some(Workload::through(&[])));
            world.run_for(SECOND)?;
            world.set_workload(None);
            let old = world.status(c);
            assert_says(world.recover(c).unwrap_err().message(), &["the cluster works"]);
            world.cut_power(a);
            world.run_for(5 * SECOND)?;
            assert_says(world.recover(c).unwrap_err().message(), &["makes a majority"]);
            world.cut_power(b);
            world.recover(c).unwrap();
            // A first start that is cut short must leave it as ready to found as before.
            world.start(&[c])?;
            world.wait_for("the founding", |world| world.status(c).cluster_id.is_some())?;
            world.interrupt_founding(c);
            grow_from(world, [c, D, E])?;
            let new = world.status(c);
            assert!(new.cluster_id != old.cluster_id && new.term > old.term + 1_000_000);

            let version = world.version();
            for id in [a, b] {
                world.machine(id).may_fail_with = Some(ErrorCode::Superseded);
            }
            world.start(&[a, b])?;
            for id in [a, b] {
                assert_says(&ends_with(world, id, ErrorCode::Superseded)?, &["recovered", "reset"]);
            }
            assert_eq!(world.version(), version);
            Ok(())
        });
    }
}

#[test]
fn a_backup_from_a_slow_follower_is_whole_and_founds_a_new_cluster() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 6, defaults)?;
        world.stall_apply(c, 2 * SECOND);
        (0..20).try_for_each(|_| write(world, a))?;
        let (backup, old) = (world.request(c, Request::Backup), world.status(a));
        assert_eq!(code(world, backup)?, None);
        write(world, a)?;
        world.restore(D, backup).unwrap();
        grow_from(world, [D, E, F])?;
        let new = world.status(D);
        assert!(new.cluster_id != old.cluster_id && new.term > old.term + 1_000_000);
        Ok(())
    });
}

#[test]
fn an_imported_state_reaches_the_nodes_that_join_later() {
    scenario(|world| {
        three_of(world, 6, defaults)?;
        (0..5).try_for_each(|_| write(world, A))?;
        world.import(D);
        assert_says(&world.inspect(D).unwrap().verdict, &["founds a new cluster"]);
        grow_from(world, [D, E, F])
    });
}
