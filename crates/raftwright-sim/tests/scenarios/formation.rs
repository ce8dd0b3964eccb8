//! One cluster forms, in any order and after any wait, and silence never founds another.

use raftwright_core::{ErrorCode, OnRemoved, State};
use raftwright_sim::{MachineId, Mark, Workload};

use crate::script::*;

#[test]
fn slow_start_in_every_order_forms_one_cluster() {
    for order in [[A, B, C], [A, C, B], [B, A, C], [B, C, A], [C, A, B], [C, B, A]] {
        scenario(|world| {
            machines(world, 3, defaults);
            for started in 1..3 {
                world.start(&order[..started])?;
                world.run_for(60 * SECOND)?;
                for &waiting in &order[..started] {
                    assert_eq!(world.status(waiting).state, State::Forming);
                    for missing in &order[started..] {
                        assert_says(&reason(world, waiting), &[&missing.address()]);
                    }
                }
            }
            bring_up(world, &order)?;
            assert_eq!(world.voters(), [A, B, C]);
            Ok(())
        });
    }
}

#[test]
fn crowd_of_five_forms_one_cluster_whenever_one_crashes() {
    for writes in [1, 5, 6, 8, 10, 12, 14] {
        scenario(|world| {
            let everyone = [A, B, C, D, E];
            machines(world, 5, |settings| settings.seeds = addresses(&everyone));
            world.start(&everyone)?;
            world.wait_for("a step of formation", |world| {
                world.marks().count(Mark::FormationWrite) >= writes
            })?;
            let victim = world.marks().latest(Mark::FormationWrite).unwrap();
            world.cut_power(victim);
            world.run_for(2 * SECOND)?;
            bring_up(world, &everyone)?;
            wait_for_voters(world, 5)
        });
    }
}

#[test]
fn single_node_is_ready_once_it_has_listened_and_grows_later() {
    scenario(|world| {
        machines(world, 3, |settings| {
            (settings.seeds, settings.expect) = (addresses(&[A]), Some(1))
        });
        bring_up(world, &[A])?;
        assert!(world.now() < SECOND + SECOND / 2, "it took {:?}", world.now());
        write(world, A)?;
        bring_up(world, &[B, C])?;
        wait_for_voters(world, 3)
    });
}

#[test]
fn nodes_without_expect_never_found() {
    scenario(|world| {
        machines(world, 3, |settings| settings.expect = None);
        world.start(&[A, B, C])?;
        world.run_for(30 * SECOND)?;
        assert_eq!(world.voters(), []);
        assert_says(&reason(world, A), &["expect"]);
        for id in [A, B, C] {
            world.kill(id);
            world.machine(id).settings.expect = Some(3);
        }
        Ok(())
    });
}

#[test]
fn strangers_do_not_found_around_a_lone_survivor() {
    scenario(|world| {
        three_of(world, 5, defaults)?;
        write(world, C)?;
        [A, B].into_iter().for_each(|id| world.cut_power(id));
        world.run_for(SECOND)?;
        let before =
            (world.status(C).cluster_id, world.status(C).commit_index, world.core(C).history());
        for id in [D, E] {
            world.machine(id).settings.seeds = addresses(&[C, D, E]);
        }
        world.start(&[D, E])?;
        world.run_for(90 * SECOND)?;

        assert_eq!(
            (world.status(C).cluster_id, world.status(C).commit_index, world.core(C).history()),
            before
        );
        assert_eq!(
            [C, D, E].map(|id| world.status(id).state),
            [State::NoLeader, State::Joining, State::Joining]
        );
        for id in [C, D, E] {
            assert_says(&reason(world, id), &["recover"]);
        }
        Ok(())
    });
}

#[test]
fn late_names_delay_formation_and_new_answers_are_followed() {
    scenario(|world| {
        machines(world, 3, defaults);
        world.names().down = true;
        world.start(&[A, B, C])?;
        world.run_for(30 * SECOND)?;
        assert_eq!(world.status(A).state, State::Forming);
        world.names().down = false;
        world.wait_until_ready(&[A, B, C])?;
        write(world, A)?;

        [B, C].into_iter().for_each(|id| world.renumber(id));
        world.swap_ips(A, B);
        world.start(&[A, B, C])?;
        world.run_for(30 * SECOND)?;
        [A, B, C].into_iter().for_each(|id| world.publish_name(id));
        world.wait_until_ready(&[A, B, C])?;
        write(world, C)
    });
}

#[test]
fn one_seed_name_with_many_answers_forms_one_cluster() {
    scenario(|world| {
        machines(world, 4, |settings| settings.seeds = vec!["raft.svc:7400".into()]);
        let answers = [A, B, C, D].map(|id| world.ip(id));
        world.names().set("raft.svc", &answers[..2]);
        world.start(&[A, B])?;
        world.run_for(10 * SECOND)?;
        assert_eq!(world.status(A).state, State::Forming);
        // D's answer leads nowhere yet, and must not hold the others up.
        world.names().set("raft.svc", answers);
        bring_up(world, &[C, B, A])
    });
}

#[test]
fn two_names_for_one_node_count_once() {
    scenario(|world| {
        machines(world, 3, |settings| {
            settings.seeds = vec![A.address(), B.address(), "alias:7400".into()]
        });
        let ip = world.ip(B);
        world.names().set("alias", [ip]);
        world.start(&[A, B])?;
        world.run_for(20 * SECOND)?;
        assert_eq!(world.voters(), []);
        Ok(())
    });
}

#[test]
fn status_names_what_is_wrong_with_each_seed() {
    const F: MachineId = MachineId(5);
    scenario(|world| {
        machines(world, 6, |settings| settings.seeds = addresses(&[A, B, C, D, E, F]));
        world.names().set(B.to_string(), []);
        world.isolate(&[D]);
        world.machine(E).settings.cluster = "staging".into();
        world.machine(F).settings.expect = Some(5);
        world.start(&[A, D, E, F])?;
        world.run_for(20 * SECOND)?;

        let reason = reason(world, A);
        for (seed, problem) in [
            (B, "unresolved"),
            (C, "refused"),
            (D, "silent"),
            (E, "other cluster"),
            (F, "other expect"),
        ] {
            let (_, rest) =
                reason.split_once(&seed.address()).unwrap_or_else(|| panic!("{seed}: {reason}"));
            assert_says(rest.split(":7400").next().unwrap(), &[problem]);
        }
        let ticket = world.ready(A);
        let error = world.outcome(ticket)?.unwrap_err();
        assert_eq!(error.code(), ErrorCode::Timeout);
        assert_says(error.message(), &[&C.address(), "refused"]);

        world.wipe(E);
        world.kill(F);
        world.machine(E).settings.cluster = "default".into();
        world.machine(F).settings.expect = Some(3);
        Ok(())
    });
}

#[test]
fn a_seed_in_another_cluster_of_the_same_name_disturbs_neither() {
    scenario(|world| {
        three_of(world, 4, defaults)?;
        let other = world.machine(D);
        (other.outsider, other.settings.seeds, other.settings.expect) = (true, vec![], Some(1));
        bring_up(world, &[D])?;
        for (id, seed) in [(A, D), (D, A)] {
            world.kill(id);
            world.machine(id).settings.seeds.push(seed.address());
        }
        bring_up(world, &[A, D])?;
        world.set_workload(Some(Workload::through(&[A, B, C])));
        world.run_for(10 * SECOND)?;
        assert_ne!(world.status(A).cluster_id, world.status(D).cluster_id);
        assert_eq!(world.status(D).membership.unwrap().members.len(), 1);
        no_request_failed(world)
    });
}

#[test]
fn a_wiped_node_does_not_found_beside_members_that_its_seed_name_cannot_reach() {
    scenario(|world| {
        three_behind_one_name(world)?;
        world.unplug(&[B, C]);
        world.wipe(A);
        world.start(&[A])?;
        world.run_for(30 * SECOND)?;
        assert_says(&reason(world, A), &["no route"]);
        Ok(())
    });
}

#[test]
fn a_load_balanced_seed_that_first_leads_to_the_node_itself_is_tried_again() {
    scenario(|world| {
        three_of(world, 4, defaults)?;
        let balancer = std::net::IpAddr::from([10, 9, 9, 9]);
        world.machine(D).settings.seeds = vec![format!("{balancer}:7400")];
        world.balance(balancer, D);
        world.start(&[D])?;
        world.run_for(5 * SECOND)?;
        world.balance(balancer, B);
        world.wait_until_ready(&[D])
    });
}

#[test]
fn a_removed_founder_that_rejoins_never_founds_again() {
    scenario(|world| {
        machines(world, 3, |settings| {
            (settings.seeds, settings.expect) = (addresses(&[A]), Some(1));
            settings.on_removed = OnRemoved::Rejoin;
        });
        bring_up(world, &[A, B, C])?;
        change(world, B, remove(A).add(B.address()).add(C.address()).force(true))?.unwrap();
        ends_with(world, A, ErrorCode::Removed)?;
        world.start(&[A])?;
        world.run_for(10 * SECOND)?;
        assert_says(&reason(world, A), &["never found"]);
        change(world, B, add(A))?.unwrap();
        Ok(())
    });
}

#[test]
fn a_founder_that_loses_its_founding_in_a_crash_strands_nobody() {
    scenario(|world| {
        machines(world, 3, |settings| settings.expect = Some(1));
        world.start(&[A, B, C])?;
        world.wait_for("the founding", |world| world.probe(A).unwrap().cluster.is_some())?;
        world.stall_disk(A, 2 * SECOND);
        let before = world.machine(A).disk.clone();
        world.run_for(SECOND)?;
        world.cut_power(A);
        world.machine(A).disk = before;
        Ok(())
    });
}
