//! The order of durable effects that makes the sink exactly-once.
//!
//! A part is synced; the state is replaced by one that names it and holds the position after it; and only then is
//! the part renamed into the topic's folder. Before the state is replaced a crash discards the part, and after it
//! recovery publishes the part if it is still there. Nothing depends on what the topic's folder holds.
//!
//! Each stage is done for all partitions before the next, so that their syncs share the file system's commits.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use acequia_sdk::{Result, TopicPartition};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::claim::{Claim, Destination, Finished, State, sync};
use crate::failure::Doing;

/// How often the topic's folder may vanish between being made and being used.
const VANISHINGS_MAX: u32 = 10;

/// Syncs that are under way together share the disk's flushes, which counts when there are many partitions.
const THREADS_MAX: usize = 8;
const THREAD_MIN_COMMITS: usize = 16;

pub(super) type Commit = (Arc<Claim>, State);

/// Takes over partitions, and completes the commits that their earlier owners had made.
pub(super) fn take_over(
    destination: &Destination,
    partitions: Vec<TopicPartition>,
) -> Result<(Vec<Arc<Claim>>, Vec<Commit>)> {
    let (mut claims, mut commits) = (Vec::new(), Vec::new());
    for partition in partitions {
        let claim = Arc::new(Claim::take(destination, partition)?);
        destination.step("file sink: fenced")?;
        commits.extend(claim.recover(destination)?.map(|state| (Arc::clone(&claim), state)));
        claims.push(claim);
    }
    // No state is of use unless the folders that lead to it outlast a power cut.
    let folders = claims.iter().flat_map(|claim| claim.folder.ancestors().skip(1));
    sync_folders(destination, folders)?;
    in_parallel(destination, &commits, publish_all)?;
    Ok((claims, commits))
}

pub(super) fn commit(destination: &Destination, commits: &[Commit]) -> Result<()> {
    in_parallel(destination, commits, commit_all)
}

fn in_parallel(
    destination: &Destination,
    commits: &[Commit],
    work: fn(&Destination, &[Commit]) -> Result<()>,
) -> Result<()> {
    let mut shares = commits.chunks(commits.len().div_ceil(THREADS_MAX).max(THREAD_MIN_COMMITS));
    let own = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(move || work(destination, share))).collect();
        work(destination, own)?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn commit_all(destination: &Destination, commits: &[Commit]) -> Result<()> {
    let stage = |name, effect: &dyn Fn(&Claim, &State) -> Result<()>| {
        commits.iter().try_for_each(|(claim, state)| effect(claim, state).and_then(|()| destination.step(name)))
    };
    stage("file sink: state drafted", &|claim, state| claim.write_draft(state))?;
    stage("file sink: part synced", &|claim, state| {
        state.file.as_ref().map_or(Ok(()), |file| claim.sync_part(file))?;
        claim.sync_draft()
    })?;
    // Not every file system makes a new file's name durable with its content.
    stage("file sink: part named", &|claim, _| claim.sync_folder())?;
    stage("file sink: state replaced", &|claim, _| claim.adopt_draft())?;
    publish_all(destination, commits)
}

fn publish_all(destination: &Destination, commits: &[Commit]) -> Result<()> {
    let files = || commits.iter().filter_map(|(claim, state)| Some((claim, state.file.as_ref()?)));
    for (claim, _) in commits {
        claim.sync_folder()?;
        destination.step("file sink: state synced")?;
    }
    for (claim, file) in files() {
        publish(claim, file)?;
        destination.step("file sink: file published")?;
    }
    sync_folders(destination, files().flat_map(|(claim, _)| [&*destination.to, &claim.topic_folder]))?;
    // Were the part's old name to outlive a power cut, it would be published twice.
    files().try_for_each(|(claim, _)| claim.sync_folder())
}

/// Gives the part its name or, if a file has that already, the name with a number added.
fn publish(claim: &Claim, file: &Finished) -> Result<()> {
    let part = claim.folder.join(&file.part);
    let (mut copy, mut vanishings) = (1, 0);
    while claim.checked(part.try_exists(), "look into")? {
        fs::create_dir_all(&claim.topic_folder).doing("create", &claim.topic_folder)?;
        let name = if copy == 1 { format!("{}.jsonl", file.stem) } else { format!("{}~{copy}.jsonl", file.stem) };
        let path = claim.topic_folder.join(name);
        match rename_new(&part, &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => copy += 1,
            Err(error) if error.kind() == ErrorKind::NotFound && vanishings < VANISHINGS_MAX => vanishings += 1,
            renamed => return renamed.doing("create", &path),
        }
    }
    // The part is missing because it has been published, unless the whole claim is.
    claim.checked(fs::metadata(&claim.folder).map(drop), "look into")
}

fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag. The name holds the connector and partition, so no other task races for it.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if to.try_exists()? => Err(ErrorKind::AlreadyExists.into()),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

fn sync_folders<'a>(destination: &Destination, folders: impl Iterator<Item = &'a Path>) -> Result<()> {
    for folder in folders.collect::<BTreeSet<_>>() {
        match sync(if folder.as_os_str().is_empty() { Path::new(".") } else { folder }) {
            // A user may move a topic's folder away at any time.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // A folder above `to` that cannot be opened or synced is not one that this sink made.
            Err(_) if !folder.starts_with(&destination.to) => {}
            synced => synced.doing("sync", folder)?,
        }
        destination.step("file sink: folder synced")?;
    }
    Ok(())
}
