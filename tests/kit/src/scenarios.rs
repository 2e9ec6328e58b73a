//! The scenarios that sources and sinks share. Each has two rounds of input, so that it covers a first start
//! and a resumed one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::steps::{Fault, Point, Steps};
use crate::testbed::{Setup, Testbed, wait_until};

/// At about 400 bytes a record, a round takes several batches.
pub(crate) const ROUND_RECORDS: u64 = 3000;
const ROUNDS: [Range<u64>; 2] = [0..ROUND_RECORDS, ROUND_RECORDS..2 * ROUND_RECORDS];

/// The steps that begin each try at a task.
const FIRST_STEPS: [&str; 2] = ["source fenced", "sink opened"];

/// A connector with its outside system. Records are told apart by ids that count up from 0.
pub(crate) trait Subject {
    fn testbed(&mut self) -> &mut Testbed;
    fn feed(&mut self, ids: Range<u64>);
    /// The ids that have come out at the other end, after asserting that they are in order.
    fn output(&mut self) -> Vec<u64>;
}

/// Asserts that the output holds each of `0..count` once.
#[track_caller]
pub(crate) fn assert_exactly_once(subject: &mut impl Subject, count: u64, when: &str) {
    let output = subject.output();
    let distinct = assert_no_repeats(&output, when);
    let missing: Vec<_> = (0..count).filter(|id| !distinct.contains(id)).take(5).collect();
    assert!(missing.is_empty(), "{when}: records are lost, first {missing:?}");
    assert_eq!(output.len() as u64, count, "{when}: records appeared that were never written");
}

#[track_caller]
fn assert_no_repeats(output: &[u64], when: &str) -> BTreeSet<u64> {
    let mut distinct = BTreeSet::new();
    let repeated: Vec<_> = output.iter().filter(|id| !distinct.insert(**id)).take(5).collect();
    assert!(repeated.is_empty(), "{when}: records are repeated, first {repeated:?}");
    distinct
}

#[track_caller]
pub(crate) fn run_to_the_end(testbed: &Testbed, when: &str) {
    testbed.start(testbed.setup(), &Steps::with(None)).wait().unwrap_or_else(|error| panic!("{when}: {error}"));
}

/// A clean stop and a new start repeat nothing, and neither does a start with nothing to do.
pub(crate) fn resume(mut subject: impl Subject) {
    for ids in ROUNDS {
        subject.feed(ids.clone());
        let (testbed, steps) = (subject.testbed(), Steps::with(None));
        let run = testbed.start(Setup { once: false, ..testbed.setup() }, &steps);
        wait_until("records move", || {
            ["batch durable", "batch written"].iter().any(|step| steps.visits().contains_key(step))
        });
        run.stop();
        for when in ["after a clean stop", "after a run with nothing to do"] {
            subject.testbed().restart_broker();
            run_to_the_end(subject.testbed(), when);
            assert_exactly_once(&mut subject, ids.end, when);
        }
    }
}

/// Crashes at the first, a middle and the last visit of each step. A step that only recovery takes is then
/// crashed at too, after the crash that leads to it.
pub(crate) fn crash_at_every_step<S: Subject>(mut fresh: impl FnMut() -> S) {
    let visits = crash_at(fresh(), &[]).expect("no point is missed where none is set");
    let mut known: BTreeSet<_> = visits.keys().copied().collect();
    let mut queue: VecDeque<_> = points(&visits).map(|point| vec![point]).collect();
    while let Some(crashes) = queue.pop_front() {
        let Some(in_recovery) = crash_at(fresh(), &crashes) else {
            // How often a step is taken, and what a crash leaves to recover, depend on timing. A first visit does not.
            assert!(crashes.len() > 1 || crashes[0].visit > 1, "{crashes:?} was never reached");
            continue;
        };
        let new_steps = in_recovery.into_keys().filter(|step| known.insert(step));
        queue.extend(new_steps.map(|step| [&crashes[..], &[Point { step, visit: 1 }]].concat()));
    }
}

fn points(visits: &BTreeMap<&'static str, usize>) -> impl Iterator<Item = Point> {
    visits.iter().flat_map(|(&step, &count)| {
        BTreeSet::from([1, count / 2 + 1, count]).into_iter().map(move |visit| Point { step, visit })
    })
}

/// Gives the steps taken after the last crash, or `None` if a point was not reached.
fn crash_at(mut subject: impl Subject, crashes: &[Point]) -> Option<BTreeMap<&'static str, usize>> {
    let when = format!("with crashes at {crashes:?}");
    let mut remaining = crashes.iter().map(|point| (Fault::Crash, *point));
    let (mut steps, mut struck) = (Steps::with(remaining.next()), 0);
    for ids in ROUNDS {
        subject.feed(ids.clone());
        loop {
            let testbed = subject.testbed();
            let run = testbed.start(testbed.setup(), &steps);
            wait_until("the worker crashes or ends", || steps.has_struck() || run.has_ended());
            if !steps.has_struck() {
                break run.wait().unwrap_or_else(|error| panic!("{when}: {error}"));
            }
            drop(run);
            testbed.restart_broker();
            assert_no_repeats(&subject.output(), &when);
            (steps, struck) = (Steps::with(remaining.next()), struck + 1);
        }
        assert_exactly_once(&mut subject, ids.end, &when);
    }
    (struck == crashes.len()).then(|| steps.visits())
}

/// Freezes a worker at the first and the last visit of each step, lets a second one take over, and wakes the first.
pub(crate) fn freeze_at_every_step<S: Subject>(mut fresh: impl FnMut() -> S) {
    let visits = crash_at(fresh(), &[]).expect("no point is missed where none is set");
    for (step, count) in visits {
        for visit in BTreeSet::from([1, count]) {
            let point = Point { step, visit };
            assert!(freeze_at(fresh(), point) || visit > 1, "{point:?} was never reached");
        }
    }
}

/// Tells whether the point was reached.
fn freeze_at(mut subject: impl Subject, point: Point) -> bool {
    let (when, mut steps) = (format!("with a worker frozen at {point:?}"), Steps::with(Some((Fault::Freeze, point))));
    let mut was_reached = false;
    for ids in ROUNDS {
        subject.feed(ids.clone());
        let testbed = subject.testbed();
        let old = testbed.start(testbed.setup(), &steps);
        wait_until("the worker freezes or ends", || steps.has_struck() || old.has_ended());
        if steps.has_struck() {
            let new_steps = Steps::with(None);
            let new = testbed.start(testbed.setup(), &new_steps);
            // The frozen worker may hold something outside, such as a slot, that the new one has to wait for.
            let is_retrying = || FIRST_STEPS.iter().any(|step| new_steps.visits().get(step) > Some(&1));
            wait_until("the new worker ends or retries", || new.has_ended() || is_retrying());
            steps.thaw();
            // Either may find itself fenced. What counts is the output.
            let _ = (old.wait(), new.wait());
            run_to_the_end(testbed, &when);
            (steps, was_reached) = (Steps::with(None), true);
        } else {
            old.wait().unwrap_or_else(|error| panic!("{when}: {error}"));
        }
        assert_exactly_once(&mut subject, ids.end, &when);
    }
    was_reached
}
