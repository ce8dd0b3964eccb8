//! Joint changes handed straight to the leader.

use raftwright_core::ErrorCode;
use raftwright_sim::{MachineId, Verdict, Workload, World};

use crate::script::*;

fn ends_removed(world: &mut World, id: MachineId) -> Verdict {
    ends_with(world, id, ErrorCode::Removed).map(drop)
}

#[test]
fn early_exit_stalls_and_the_newcomers_commit_nothing_alone() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 5, manual)?;
        bring_up(world, &[D, E])?;
        world.run_for(SECOND)?;
        let joint = world.probe(a).unwrap().last_index + 1;
        world.block(&[b, c], &[a]);
        world.propose_joint(a, &[D, E], &[], &[b, c])?.unwrap();
        world.wait_for("the entry to spread", |world| {
            [b, c, D, E].iter().all(|id| world.probe(*id).unwrap().last_index == joint)
        })?;
        assert!(world.probe(a).unwrap().commit_index < joint);
        world.cut_power(a);

        world.wait_for("an election", |world| world.leader().is_some())?;
        world.isolate(&[b, c]);
        let tickets = [world.write(D, 8), world.write(E, 8), world.read(D)];
        for ticket in tickets {
            assert!(world.outcome(ticket)?.is_err());
        }
        world.run_for(30 * SECOND)?;
        for id in [D, E] {
            let probe = world.probe(id).unwrap();
            assert!(!probe.leading && probe.commit_index < joint, "{probe:?}");
        }

        world.heal()?;
        [b, c].into_iter().try_for_each(|id| ends_removed(world, id))?;
        assert_eq!(world.voters(), [a, D, E]);
        Ok(())
    });
}

#[test]
fn while_joint_neither_set_of_voters_commits_alone() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 5, manual)?;
        bring_up(world, &[D, E])?;
        world.propose_joint(a, &[D, E], &[b, c], &[])?.unwrap();
        world.wait_for("the joint state", World::is_joint)?;
        for cut_off in [[b, c], [D, E]] {
            world.reconnect();
            world.isolate(&cut_off);
            let ticket = world.write(a, 8);
            assert!(world.outcome(ticket)?.is_err() && world.is_joint());
        }
        Ok(())
    });
}

#[test]
fn a_leader_that_is_replaced_hands_over_and_ends_as_removed() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 5, manual)?;
        bring_up(world, &[D, E])?;
        world.set_workload(Some(Workload::through(&[c, D, E])));
        world.run_for(SECOND)?;
        let (asked, term) = (world.now(), world.status(a).term);
        world.propose_joint(a, &[D, E], &[], &[a, b])?.unwrap();
        world.wait_for("the change", |world| world.was_removed(a))?;
        assert!(world.now() - asked < SECOND, "an election timeout has passed");
        [a, b].into_iter().try_for_each(|id| ends_removed(world, id))?;
        assert_eq!((world.voters(), world.status(c).term), (vec![c, D, E], term + 1));

        world.start(&[a])?;
        ends_removed(world, a)?;
        no_request_failed(world)
    });
}

#[test]
fn a_demoted_leader_hands_over_and_stays_as_a_learner() {
    scenario(|world| {
        let [a, ..] = three_of(world, 4, manual)?;
        bring_up(world, &[D])?;
        world.set_workload(Some(Workload::through(&[])));
        world.propose_joint(a, &[D], &[a], &[])?.unwrap();
        no_request_failed(world)?;
        assert!(world.leader() != Some(a) && !world.voters().contains(&a) && !world.is_joint());
        write(world, a)
    });
}

#[test]
fn two_voters_become_one_whichever_leaves() {
    for leader_leaves in [false, true] {
        scenario(|world| {
            machines(world, 2, |settings| {
                manual(settings);
                (settings.seeds, settings.expect) = (addresses(&[A, B]), Some(2));
            });
            bring_up(world, &[A, B])?;
            let leader = world.leader().unwrap();
            let (leaves, stays) = if (leader == A) == leader_leaves { (A, B) } else { (B, A) };
            world.propose_joint(leader, &[], &[], &[leaves])?.unwrap();
            ends_removed(world, leaves)?;
            assert_eq!(world.voters(), [stays]);
            write(world, stays)
        });
    }
}

#[test]
fn a_node_removed_while_it_was_down_is_told_when_it_returns() {
    scenario(|world| {
        let [a, _, c] = three_of(world, 4, manual)?;
        bring_up(world, &[D])?;
        world.cut_power(c);
        world.propose_joint(a, &[D], &[], &[c])?.unwrap();
        world.wait_for("the change", |world| world.was_removed(c))?;
        world.run_for(30 * SECOND)?;
        let term = world.status(a).term;
        world.start(&[c])?;
        ends_removed(world, c)?;
        assert_eq!(world.status(a).term, term);
        Ok(())
    });
}

#[test]
fn a_change_that_cannot_be_made_is_refused_and_changes_nothing() {
    scenario(|world| {
        let [a, b, c] = three_of(world, 4, manual)?;
        bring_up(world, &[D])?;
        assert_eq!(
            world.propose_joint(b, &[D], &[], &[])?.unwrap_err().code(),
            ErrorCode::NotLeader
        );
        assert!(world.propose_joint(a, &[], &[a], &[b, c])?.is_err());
        world.propose_joint(a, &[D], &[], &[])?.unwrap();
        assert_eq!(
            world.propose_joint(a, &[], &[b], &[])?.unwrap_err().code(),
            ErrorCode::ChangeInProgress
        );
        wait_for_voters(world, 4)
    });
}
