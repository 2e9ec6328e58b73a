//! The broker's threads: for commits, checkpoints, groups, transactions and cleaning. All sleep when there is no work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::checkpoint::Draft;
use crate::cleaner::Cleaner;
use crate::directory::Lock;
use crate::error::{Result, StorageError};
use crate::membership::Driver;
use crate::queue::Queue;
use crate::store::{Activity, Store};
use crate::writer::{self, Recovered, Writer};

/// Stops the broker when it is dropped, and releases the directory after that.
pub(crate) struct Threads {
    store: Arc<Store>,
    queue: Arc<Queue>,
    handles: Vec<JoinHandle<()>>,
    _lock: Lock,
}

impl Threads {
    pub fn start(Recovered { store, writer, draft, lock }: Recovered, queue: Arc<Queue>) -> Result<Self> {
        let mut threads = Self { store: store.clone(), queue: queue.clone(), handles: Vec::new(), _lock: lock };
        let (drafts, draft_inbox) = mpsc::channel::<Draft>();
        let (result_outbox, results) = mpsc::channel();
        threads.spawn("checkpoint", StorageError::Failed, move |store| {
            for draft in draft_inbox {
                let outcome = draft.finish(store);
                store.report(Activity::Checkpoint, outcome.clone());
                result_outbox.send(outcome.map_err(|error| (error, draft))).ok();
            }
        })?;

        let mut checkpoints = Checkpoints { drafts, results, phase: Phase::Done };
        draft.into_iter().for_each(|draft| checkpoints.start(draft));
        let commits = queue.clone();
        threads.spawn("journal", StorageError::Failed, move |store| {
            let _drain = Drain(store, &commits);
            commit_until_closed(store, &commits, writer, checkpoints);
        })?;

        let expiries = queue.clone();
        threads.spawn("transactions", StorageError::Failed, move |store| store.timer.run(store, &expiries))?;

        let writes = queue.clone();
        threads.spawn("groups", StorageError::Failed, move |store| Driver::run(store, &writes))?;

        threads.spawn("cleaner", StorageError::Unavailable, move |store| {
            let mut cleaner = Cleaner::new(store);
            while store.check_running().is_ok() {
                let outcome = cleaner.round(&mut |commit| queue.push(commit, None)?.wait_blocking().map(drop));
                store.report(Activity::Clean, outcome);
                store.cleaner_bell.wait(store.settings.cleaner_pause());
            }
        })?;
        Ok(threads)
    }

    /// A panic in `work` is reported as `severity` says: only the cleaner can die and leave the broker running.
    fn spawn(
        &mut self,
        name: &'static str,
        severity: fn(String) -> StorageError,
        work: impl FnOnce(&Store) + Send + 'static,
    ) -> Result<()> {
        let store = self.store.clone();
        let spawned = thread::Builder::new().name(name.into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| work(&store))).is_err() {
                store.report(Activity::Clean, Err(severity(format!("the {name} thread has died until a restart"))));
            }
        });
        let handle = spawned.map_err(|error| StorageError::Unavailable(format!("cannot start a thread: {error}")))?;
        self.handles.push(handle);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.store.stop(StorageError::Closed);
        self.queue.close();
        self.handles.drain(..).for_each(|handle| handle.join().expect("a thread catches its own panic"));
        self.store.files.close_all();
    }
}

/// Leaves nobody waiting if the journal's thread panics.
struct Drain<'a>(&'a Store, &'a Queue);

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.stop(StorageError::Failed("the journal's thread has died".into()));
        }
        self.1.close();
        while self.1.next_group().is_some() {}
    }
}

fn commit_until_closed(store: &Store, queue: &Queue, mut writer: Writer, mut checkpoints: Checkpoints) {
    while let Some((group, replies)) = queue.next_group() {
        let mut room = Ok(());
        if writer.backlog_bytes() >= store.journal_max_bytes() {
            room = checkpoints.wait().map(|()| checkpoints.start(writer.begin_checkpoint()));
        }
        let outcomes = match room {
            // Only deletions free the space that a stuck checkpoint needs, so commits without data go on.
            Err(error) if group.iter().any(|commit| commit.size_bytes() > 0) => group
                .into_iter()
                .flat_map(|commit| match commit.size_bytes() {
                    0 => writer.commit(vec![commit]),
                    _ => vec![writer::settle(&commit, Err(error.clone()))],
                })
                .collect(),
            _ => writer.commit(group),
        };
        replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| reply.send(outcome));
        if store.check_not_failed().is_ok()
            && checkpoints.is_done()
            && writer.backlog_bytes() >= store.settings.checkpoint_bytes
        {
            checkpoints.start(writer.begin_checkpoint());
        }
    }
    // The journal holds everything, so a last checkpoint that fails only makes the next start longer.
    if store.check_not_failed().is_ok() && checkpoints.wait().is_ok() && writer.backlog_bytes() > 0 {
        checkpoints.start(writer.begin_checkpoint());
    }
}

/// The journal thread's end of the line to the checkpoint thread.
struct Checkpoints {
    drafts: Sender<Draft>,
    results: Receiver<Result<(), (StorageError, Draft)>>,
    phase: Phase,
}

enum Phase {
    Done,
    Running,
    /// The draft is kept for another try, unless the error is fatal.
    Stuck(StorageError, Option<Box<Draft>>),
}

impl Checkpoints {
    fn start(&mut self, draft: Draft) {
        // If the thread has died, `collect` finds out.
        self.drafts.send(draft).ok();
        self.phase = Phase::Running;
    }

    /// Takes the running checkpoint's result if it comes within `timeout`, after starting a stuck one again.
    fn collect(&mut self, timeout: Duration) {
        if let Phase::Stuck(_, draft) = &mut self.phase
            && let Some(draft) = draft.take()
        {
            self.start(*draft);
        }
        if let Phase::Running = self.phase {
            self.phase = match self.results.recv_timeout(timeout) {
                Ok(Ok(())) => Phase::Done,
                Ok(Err((error, draft))) => Phase::Stuck(error.clone(), (!error.is_fatal()).then(|| draft.into())),
                Err(mpsc::RecvTimeoutError::Timeout) => Phase::Running,
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    Phase::Stuck(StorageError::Failed("the checkpoint thread has died".into()), None)
                }
            };
        }
    }

    fn is_done(&mut self) -> bool {
        self.collect(Duration::ZERO);
        matches!(self.phase, Phase::Done)
    }

    /// A try that was running already may have failed for a cause that has passed, so a failure gets a second one.
    fn wait(&mut self) -> Result<()> {
        self.collect(Duration::MAX);
        self.collect(Duration::MAX);
        if let Phase::Stuck(error, _) = &self.phase { Err(error.clone()) } else { Ok(()) }
    }
}
