//! Idempotent and transactional producers on the real storage, with delayed requests and a disk that fails.

mod client;
mod exchange;
mod ledger;
mod market;
mod running;

use super::disk::Fault;
use market::Market;

fn at_every_step(seed: u64, fault: Fault) {
    let workload = |market: &mut Market| [21, 14].into_iter().try_for_each(|actions| market.run(actions));
    let mut rehearsal = Market::new(seed);
    workload(&mut rehearsal).unwrap();
    let steps = rehearsal.disk.state().steps;
    assert!(steps > 100, "the workload has only {steps} steps");
    for step in 0..steps {
        eprintln!("seed {seed}, with {fault:?} at step {step}");
        let mut market = Market::new(seed);
        market.disk.state().fault = Some((step, fault));
        // Whether the fault ends a process is the storage tests' concern. Here it is what the next one finds.
        workload(&mut market).ok();
        market.disk.state().fault = None;
        if step % 3 > 0 {
            market.disk.state().cut_power();
        }
        market.run(6).unwrap();
        market.disk.state().cut_power();
        market.settle();
    }
}

#[test]
fn transactions_survive_a_crash_at_every_step() {
    super::faults::seeds(1).for_each(|seed| at_every_step(seed, Fault::Crash));
}

#[test]
fn transactions_survive_an_io_error_at_every_step() {
    super::faults::seeds(2).for_each(|seed| at_every_step(seed, Fault::Io));
}

#[test]
fn transactions_survive_a_disk_that_fills_at_any_step() {
    super::faults::seeds(3).for_each(|seed| at_every_step(seed, Fault::Full(5)));
}

#[test]
fn a_fenced_or_delayed_request_never_affects_a_later_transaction() {
    let (mut refusals, mut committed) = ([0; 2], 0);
    for seed in super::faults::seeds(4).flat_map(|seed| (0..6).map(move |round| seed * 100 + round)) {
        eprintln!("seed {seed}");
        let mut market = Market::new(seed);
        for _ in 0..8 {
            market.run(47).unwrap();
            market.disk.state().cut_power();
        }
        market.settle();
        refusals = [0, 1].map(|kind| refusals[kind] + market.refusals[kind]);
        committed += market.ledger.transactions.iter().filter(|at| at.is_committed == Some(true)).count();
    }
    assert!(refusals[0] > 10 && refusals[1] > 50 && committed > 100, "{refusals:?} refused and {committed} committed");
}

#[test]
fn damage_to_a_list_of_aborts_is_reported_and_shows_no_aborted_record() {
    let mut market = Market::new(5);
    market.run(140).unwrap();
    // Replay would write the newest entries again.
    let mut process = market.start().unwrap();
    process.writer.begin_checkpoint().finish(&process.store).unwrap();
    let folder = process.store.topic("events").unwrap().id.0.to_string();
    drop(process);
    let mut lists = market.disk.state().files();
    lists.retain(|path| path.parent().unwrap().ends_with(&folder) && path.extension().unwrap() == "aborts");
    assert!(lists.len() > 3);
    for (path, at) in lists.iter().zip((0..28).step_by(5).cycle()) {
        market.disk.state().content(path)[at] ^= 1;
        let error = market.start().map(drop).unwrap_err().to_string();
        assert!(error.contains(".aborts is damaged"), "{error}");
        market.disk.state().content(path)[at] ^= 1;
    }
}
