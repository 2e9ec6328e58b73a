//! Groups on the real writer, cleaner and recovery: members come, go and commit in a seeded order, and the disk fails.

mod client;
mod crowd;
mod running;

use super::disk::Fault;
use crowd::Crowd;

#[test]
fn groups_and_offsets_survive_a_fault_at_every_step() {
    for (seed, fault) in [(1, Fault::Crash), (2, Fault::Io), (3, Fault::Full(5))] {
        let workload = |crowd: &mut Crowd| (0..2).try_for_each(|_| crowd.run(250));
        let mut rehearsal = Crowd::new(seed);
        workload(&mut rehearsal).unwrap();
        let steps = rehearsal.disk.state().steps;
        assert!(steps > 100, "the workload has only {steps} steps");
        for step in 0..steps {
            eprintln!("seed {seed}, with {fault:?} at step {step}");
            let mut crowd = Crowd::new(seed);
            crowd.disk.state().fault = Some((step, fault));
            // Whether the fault ends a process is the storage tests' concern. Here it is what the next one finds.
            workload(&mut crowd).ok();
            crowd.disk.state().fault = None;
            crowd.disk.state().cut_power();
            crowd.settle();
        }
    }
}

#[test]
fn in_any_order_of_requests_a_fenced_member_changes_nothing_and_groups_settle() {
    let mut fenced = 0;
    for seed in 0..40 {
        eprintln!("seed {seed}");
        let mut crowd = Crowd::new(seed);
        for _ in 0..4 {
            crowd.run(1000).unwrap();
            crowd.disk.state().cut_power();
        }
        crowd.settle();
        fenced += crowd.fenced;
    }
    assert!(fenced > 1000, "only {fenced} requests were fenced");
}
