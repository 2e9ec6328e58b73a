//! Watches the steps that a worker passes, and crashes or freezes it at one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_sdk::{Error, Result, StepHook};
use parking_lot::{Condvar, Mutex};

/// The `visit`th time, from 1, that a step is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    pub step: &'static str,
    pub visit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// This step and every later one fails.
    Crash,
    /// This step and every later one blocks, until [`Steps::thaw`].
    Freeze,
}

/// It may serve several runs, one after another, and counts across them.
#[derive(Default)]
pub(crate) struct Steps {
    planned: Option<(Fault, Point)>,
    state: Mutex<State>,
    thawed: Condvar,
}

#[derive(Default)]
struct State {
    visits: BTreeMap<&'static str, usize>,
    has_struck: bool,
    is_thawed: bool,
}

impl Steps {
    pub fn with(planned: Option<(Fault, Point)>) -> Arc<Self> {
        Arc::new(Self { planned, ..Self::default() })
    }

    pub fn hook(self: &Arc<Self>) -> StepHook {
        let steps = Arc::clone(self);
        Arc::new(move |step| steps.pass(step))
    }

    pub fn visits(&self) -> BTreeMap<&'static str, usize> {
        self.state.lock().visits.clone()
    }

    pub fn has_struck(&self) -> bool {
        self.state.lock().has_struck
    }

    pub fn thaw(&self) {
        self.state.lock().is_thawed = true;
        self.thawed.notify_all();
    }

    fn pass(&self, step: &'static str) -> Result<()> {
        let mut state = self.state.lock();
        let visit = *state.visits.entry(step).and_modify(|visits| *visits += 1).or_insert(1);
        let Some((fault, point)) = self.planned else { return Ok(()) };
        state.has_struck |= point == Point { step, visit };
        match fault {
            Fault::Crash if state.has_struck => return Err(Error::needs_operator("crashed by the conformance kit")),
            Fault::Freeze => self.thawed.wait_while(&mut state, |state| state.has_struck && !state.is_thawed),
            Fault::Crash => {}
        }
        Ok(())
    }
}
