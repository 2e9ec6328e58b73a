//! Runs one workload again and again, with a fault at each of its I/O steps in turn.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::disk::Fault;
use super::world::World;
use crate::cleaner::Cleaner;
use crate::writer::Recovered;

/// Each number is one process, and how much it does before it is killed. Recovery is thus among the steps.
const WORKLOAD: [usize; 2] = [14, 13];

/// `ACEQUIA_SIMULATION_SEEDS` asks for more than one.
pub(super) fn seeds(first: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("ACEQUIA_SIMULATION_SEEDS").map_or(1, |count| count.parse().unwrap());
    (first..).step_by(10).take(count)
}

fn run_workload(world: &mut World) -> acequia_sdk::Result<()> {
    WORKLOAD.into_iter().try_for_each(|actions| world.run(actions))
}

fn at_every_step(first_seed: u64, fault: Fault, cuts_power: bool) {
    for seed in seeds(first_seed) {
        let mut rehearsal = World::new(seed);
        run_workload(&mut rehearsal).unwrap();
        let steps = rehearsal.disk.state().steps;
        assert!(steps > 150, "the workload has only {steps} steps");
        for step in 0..steps {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| survive(seed, step, fault, cuts_power))) {
                eprintln!("with seed {seed} and {fault:?} at step {step}");
                resume_unwind(panic);
            }
        }
    }
}

fn survive(seed: u64, step: usize, fault: Fault, cuts_power: bool) {
    let mut world = World::new(seed);
    world.disk.state().fault = Some((step, fault));
    let outcome = run_workload(&mut world);
    if let (Fault::Full(_), Err(error)) = (fault, outcome) {
        assert!(error.to_string().contains("full") || error.to_string().contains("no storage space"), "{error}");
    }
    world.random.seed(seed << 32 | step as u64);
    if cuts_power {
        world.disk.state().cut_power();
    }

    // The next process finds what the fault left, and crashes early itself: in its recovery, or soon after.
    let second_fault = world.disk.state().steps + world.random.usize(..40);
    world.disk.state().fault = Some((second_fault, Fault::Crash));
    if let Err(error) = world.run(3) {
        assert!(world.disk.state().steps > second_fault, "{error}");
    }
    // Whatever either process has shown must outlast the page cache.
    world.disk.state().fault = None;
    world.disk.state().cut_power();
    world.run(2).unwrap();
}

#[test]
fn acknowledged_commits_survive_a_power_cut_at_every_step() {
    at_every_step(1, Fault::Crash, true);
}

#[test]
fn acknowledged_commits_survive_a_kill_at_every_step() {
    at_every_step(2, Fault::Crash, false);
}

#[test]
fn acknowledged_commits_survive_an_io_error_at_every_step() {
    at_every_step(3, Fault::Io, false);
}

#[test]
fn a_disk_that_fills_at_any_step_loses_nothing_and_refused_commits_leave_no_trace() {
    at_every_step(4, Fault::Full(5), true);
}

#[test]
fn a_long_run_expires_and_compacts_and_leaves_no_unused_files() {
    for seed in seeds(5) {
        let mut world = World::new(seed);
        for _ in 0..10 {
            world.run(60).unwrap();
            world.disk.state().cut_power();
        }
        let Recovered { store, mut writer, .. } = world.start().unwrap();
        Cleaner::new(&store).round(&mut |commit| writer.commit(vec![commit]).remove(0).map(drop)).unwrap();
        for topic in store.topics() {
            let files = store.files.list(topic.id).unwrap();
            assert!(
                files.iter().all(|file| topic.partitions[file.partition.index as usize].contents.lock().has(*file))
            );
            let contents = topic.partitions[0].contents.lock().clone();
            let size_bytes: u64 = contents.segments.iter().map(|segment| segment.size_bytes).sum();
            assert!(contents.end.0 > 100, "{} is hardly used", topic.name);
            assert!(size_bytes < 25 * contents.end.0 as u64, "{} has kept {size_bytes} bytes", topic.name);
        }
    }
}

/// `World::start` panics at wrong or missing records, so each flipped bit is either harmless or reported.
#[test]
fn a_flipped_bit_anywhere_is_reported_or_harmless() {
    let mut reported = BTreeSet::new();
    for seed in seeds(6).flat_map(|seed| (0..20).map(move |round| seed * 100 + round)) {
        let mut world = World::new(seed);
        world.run(30).unwrap();
        // Damage to the very last frame looks like a torn write.
        world.commit_expendable();
        let files = world.disk.state().files();
        let intact: Vec<_> = files.iter().map(|path| world.disk.state().content(path).clone()).collect();
        let expected = (world.model.clone(), world.maybe.clone());
        for (path, content) in files.iter().zip(&intact) {
            let used = content[..content.len().min(2000)].iter().rposition(|byte| *byte != 0).unwrap();
            world.disk.state().content(path)[world.random.usize(..=used)] ^= 1 << world.random.u8(..8);
            if let Err(error) = world.start() {
                let name = path.file_name().unwrap().to_str().unwrap();
                assert!(error.to_string().contains("format") || error.to_string().contains("is damaged"), "{error}");
                reported.insert(name.trim_matches(|letter: char| !letter.is_alphabetic()).to_owned());
            }
            files.iter().zip(&intact).for_each(|(path, content)| world.disk.state().content(path).clone_from(content));
            (world.model, world.maybe) = expected.clone();
        }
    }
    assert_eq!(reported, ["checkpoint", "format", "journal", "log"].map(String::from).into());
}
