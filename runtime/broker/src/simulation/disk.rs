//! A disk in memory that keeps apart what is cached and what is durable, and fails where it is told to.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use crate::{Disk, DiskFile, OpenMode, Space};

/// Far smaller than a real one, so that even a frame's header gets torn.
const SECTOR_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This step and all later ones fail, until the next restart.
    Crash,
    /// This step alone fails. If it is a sync, what it should have written counts as written from then on.
    Io,
    /// For this many steps, nothing can be created or grow.
    Full(usize),
}

#[derive(Clone)]
pub struct MemoryDisk {
    state: Arc<Mutex<State>>,
    /// Every sync passes through this, so a test can hold them up.
    pub sync_gate: Arc<tokio::sync::RwLock<()>>,
}

pub struct State {
    /// Counts the calls that change or sync something.
    pub steps: usize,
    pub fault: Option<(usize, Fault)>,
    pub free_bytes: u64,
    /// Files with this name cannot grow.
    pub full_for: Option<&'static str>,
    /// The file of each sync that has begun.
    pub syncs: Vec<PathBuf>,
    random: Rng,
    inodes: Vec<Inode>,
    cached_names: Names,
    durable_names: Names,
    /// Each is atomic. `None` removes a name.
    unsynced_names: Vec<Vec<(PathBuf, Option<usize>)>>,
}

type Names = BTreeMap<PathBuf, usize>;

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

fn resize(content: &mut Vec<u8>, size: usize) {
    content.truncate(size);
    content.extend_from_slice(&vec![0; size - content.len()]);
}

fn overwrite(content: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    resize(content, content.len().max(position + bytes.len()));
    content[position..][..bytes.len()].copy_from_slice(bytes);
}

fn rename(names: &mut Names, change: &[(PathBuf, Option<usize>)]) {
    for (path, inode) in change {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

impl Inode {
    fn flush(&mut self) {
        self.unsynced.drain(..).for_each(|(position, bytes)| overwrite(&mut self.durable, position, &bytes));
        resize(&mut self.durable, self.cached.len());
    }

    /// Each write arrives whole, not at all, or in some of its sectors, whatever became of the others.
    fn flush_some(&mut self, random: &mut Rng) {
        for (position, bytes) in self.unsynced.drain(..) {
            let (fate, mut done) = (random.u8(..3), 0);
            while done < bytes.len() {
                let end = (position + done + random.usize(1..=done.max(200))).next_multiple_of(SECTOR_BYTES);
                let end = (end - position).min(bytes.len());
                if fate == 0 || fate == 1 && random.bool() {
                    overwrite(&mut self.durable, position + done, &bytes[done..end]);
                }
                done = end;
            }
        }
        if random.bool() {
            resize(&mut self.durable, self.cached.len());
        }
    }
}

impl State {
    fn check_alive(&self) -> io::Result<()> {
        match self.fault {
            Some((at, Fault::Crash)) if self.steps > at => Err(io::Error::other("the machine is down")),
            _ => Ok(()),
        }
    }

    fn step(&mut self, needs_space: bool) -> io::Result<()> {
        let step = self.steps;
        self.steps += 1;
        match self.fault {
            Some((at, Fault::Io)) if step == at => Err(io::Error::other("input/output error")),
            Some((at, Fault::Full(steps))) if needs_space && (at..at + steps).contains(&step) => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => self.check_alive(),
        }
    }

    fn change_names(&mut self, change: Vec<(PathBuf, Option<usize>)>) {
        rename(&mut self.cached_names, &change);
        self.unsynced_names.push(change);
    }

    fn create(&mut self, path: &Path) -> io::Result<usize> {
        self.find(path.parent().ok_or(ErrorKind::NotFound)?)?;
        self.step(true)?;
        self.inodes.push(Inode::default());
        self.change_names(vec![(path.into(), Some(self.inodes.len() - 1))]);
        Ok(self.inodes.len() - 1)
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.check_alive()?;
        self.cached_names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    /// Forgets the cache, of which any part may have reached the disk.
    pub fn cut_power(&mut self) {
        for inode in &mut self.inodes {
            inode.flush_some(&mut self.random);
            inode.cached = inode.durable.clone();
        }
        for change in self.unsynced_names.drain(..).filter(|_| self.random.bool()) {
            rename(&mut self.durable_names, &change);
        }
        let names = self.durable_names.clone();
        self.durable_names.retain(|path, _| path.ancestors().all(|folder| names.contains_key(folder)));
        self.cached_names = self.durable_names.clone();
    }

    /// The files that hold anything.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = self.cached_names.iter().filter(|(_, inode)| !self.inodes[**inode].cached.is_empty());
        files.map(|(path, _)| path.clone()).collect()
    }

    pub fn content(&mut self, path: &Path) -> &mut Vec<u8> {
        &mut self.inodes[self.cached_names[path]].cached
    }
}

impl MemoryDisk {
    pub fn new(seed: u64) -> Self {
        let names = Names::from([("/".into(), 0)]);
        let state = State {
            steps: 0,
            fault: None,
            free_bytes: u64::MAX,
            full_for: None,
            syncs: Vec::new(),
            random: Rng::with_seed(seed),
            inodes: vec![Inode::default()],
            cached_names: names.clone(),
            durable_names: names,
            unsynced_names: Vec::new(),
        };
        Self { state: Arc::new(state.into()), sync_gate: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.state();
        let inode = match state.find(path) {
            Err(_) if mode == OpenMode::Create => state.create(path)?,
            found => found?,
        };
        Ok(Arc::new(MemoryFile { disk: self.clone(), path: path.into(), inode }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.state().find(path).is_ok() {
            return Ok(());
        }
        self.create_dir(path.parent().ok_or(ErrorKind::Other)?)?;
        self.state().create(path).map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.state();
        state.find(dir)?;
        let entries = state.cached_names.keys().filter(|path| path.parent() == Some(dir));
        Ok(entries.map(|path| path.file_name().unwrap().to_string_lossy().into()).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.find(from)?;
        state.step(true)?;
        state.change_names(vec![(from.into(), None), (to.into(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.find(path)?;
        state.step(false)?;
        state.change_names(vec![(path.into(), None)]);
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if self.list(path)?.is_empty() { self.remove(path) } else { Err(ErrorKind::DirectoryNotEmpty.into()) }
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    path: PathBuf,
    inode: usize,
}

impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().inodes[self.inode].cached.len() as u64)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.step(false)?;
        resize(&mut state.inodes[self.inode].cached, size as usize);
        Ok(())
    }

    fn read_at(&self, out: &mut [u8], position: u64) -> io::Result<()> {
        let state = self.disk.state();
        state.check_alive()?;
        let range = position as usize..position as usize + out.len();
        out.copy_from_slice(state.inodes[self.inode].cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn read_cached_at(&self, out: &mut [u8], position: u64) -> bool {
        self.read_at(out, position).is_ok()
    }

    fn write_at(&self, pieces: &[&[u8]], position: u64) -> io::Result<()> {
        let state = &mut *self.disk.state();
        state.check_alive()?;
        let (position, mut bytes) = (position as usize, pieces.concat());
        let grows = position + bytes.len() > state.inodes[self.inode].cached.len();
        if grows && state.full_for.is_some_and(|name| self.path.ends_with(name)) {
            return Err(ErrorKind::StorageFull.into());
        }
        let outcome = state.step(grows);
        if outcome.is_err() {
            bytes.truncate(state.random.usize(..bytes.len()));
        }
        let inode = &mut state.inodes[self.inode];
        overwrite(&mut inode.cached, position, &bytes);
        inode.unsynced.push((position, bytes));
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.state().syncs.push(self.path.clone());
        let _gate = self.disk.sync_gate.try_read().unwrap_or_else(|_| self.disk.sync_gate.blocking_read());
        let state = &mut *self.disk.state();
        if let Err(error) = state.step(false) {
            if state.check_alive().is_ok() {
                state.inodes[self.inode].flush_some(&mut state.random);
            }
            return Err(error);
        }
        state.inodes[self.inode].flush();
        for change in state.unsynced_names.extract_if(.., |change| change[0].0.parent() == Some(&self.path)) {
            rename(&mut state.durable_names, &change);
        }
        Ok(())
    }

    fn sync_file_system(&self) -> io::Result<bool> {
        let state = &mut *self.disk.state();
        state.step(false)?;
        state.inodes.iter_mut().for_each(Inode::flush);
        state.unsynced_names.clear();
        state.durable_names = state.cached_names.clone();
        Ok(true)
    }

    fn space(&self) -> io::Result<Space> {
        Ok(Space { total_bytes: u64::MAX, free_bytes: self.disk.state().free_bytes })
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn unlock(&self) -> io::Result<()> {
        Ok(())
    }
}
