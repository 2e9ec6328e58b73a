//! What Linux can tell beyond a listing: that a folder has changed, that a file was renamed in, and whether
//! anyone has a file open for writing. Where it cannot, the source is slower to read a file and no less right.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;

use super::listing::openable;

/// ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. On others, such as NFS and FUSE, a lease proves nothing.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

/// The `libc` crate lacks it for glibc.
const F_SETSIG: libc::c_int = 10;

/// How often a stream of writes is looked at, in case something more telling is among them.
const WRITES_PACE: Duration = Duration::from_millis(50);

/// Whether any process has the file open for writing, if that can be known. Only then is a read lease refused.
pub(super) fn has_writer(file: &File) -> Option<bool> {
    if !LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32)) {
        return None;
    }
    let control = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory.
        #[expect(unsafe_code)]
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // A writer that opens the file under the lease raises a signal. SIGIO would end the process; SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

/// The default one watches nothing.
#[derive(Default)]
pub(super) struct Watcher {
    events: Option<AsyncFd<OwnedFd>>,
    folders: HashMap<i32, PathBuf>,
    watched_since: HashMap<PathBuf, SystemTime>,
    /// Files and folders that were renamed in and not written since, and by when.
    arrivals: HashMap<PathBuf, SystemTime>,
    remember_for: Duration,
    /// Whether an event calls for a listing.
    is_stirred: bool,
}

impl Watcher {
    pub fn start(runtime: &Handle, remember_for: Duration) -> Self {
        let _runtime = runtime.enter();
        let register = |events: OwnedFd| {
            // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
            #[expect(unsafe_code)]
            Ok(unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) }?)
        };
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(io::Error::from);
        let events = events.and_then(register).inspect_err(|error| {
            tracing::warn!("cannot watch folders: {error}; files that are renamed in wait for `complete_after` too");
        });
        Self { events: events.ok(), remember_for, ..Self::default() }
    }

    pub fn add(&mut self, folder: &Path) {
        let Some(events) = &self.events else { return };
        let wanted = WatchFlags::MOVED_TO | WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let wanted = wanted | WatchFlags::CLOSE_WRITE | WatchFlags::DELETE | WatchFlags::ONLYDIR;
        if let Ok(watch) = inotify::add_watch(events.get_ref(), openable(folder), wanted)
            && self.folders.get(&watch).is_none_or(|known| known != folder)
        {
            let former = self.folders.insert(watch, folder.to_owned());
            former.and_then(|former| self.watched_since.remove(&former));
            self.watched_since.insert(folder.to_owned(), SystemTime::now());
        }
    }

    /// Whether a rename of the file after `time` would have been seen.
    pub fn was_watching(&self, path: &Path, time: SystemTime) -> bool {
        path.parent().and_then(|folder| self.watched_since.get(folder)).is_some_and(|since| *since < time)
    }

    /// Whether the file, or a folder above it, was renamed in after the file was last written.
    pub fn saw_arrive(&mut self, path: &Path, modified: SystemTime) -> bool {
        self.read_events();
        path.ancestors().any(|path| self.arrivals.get(path).is_some_and(|arrived| modified <= *arrived))
    }

    /// Call it before a listing, which answers all events so far.
    pub fn take_events(&mut self) {
        self.read_events();
        self.is_stirred = false;
        self.arrivals.retain(|_, arrived| arrived.elapsed().is_ok_and(|age| age < self.remember_for));
    }

    /// Completes when a listing may find something new.
    pub async fn activity(&mut self) {
        while !self.is_stirred {
            let Some(events) = &self.events else { return std::future::pending().await };
            if let Ok(mut ready) = events.readable().await {
                ready.clear_ready();
            }
            self.read_events();
            if !self.is_stirred {
                tokio::time::sleep(WRITES_PACE).await;
            }
        }
    }

    fn read_events(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events.get_ref(), &mut buffer);
        while let Ok(event) = reader.next() {
            let happened = event.events();
            self.is_stirred |= happened != ReadFlags::MODIFY;
            if happened.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.arrivals.clear();
            } else if happened.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd()).and_then(|folder| self.watched_since.remove(&folder));
            } else if let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name()) {
                let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                if happened.contains(ReadFlags::MOVED_TO) {
                    self.arrivals.insert(path, SystemTime::now());
                } else if happened.intersects(ReadFlags::MODIFY | ReadFlags::CREATE) {
                    self.arrivals.remove(&path);
                }
            }
        }
    }
}
