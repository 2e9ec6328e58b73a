//! Classes the errors of the file system, and says what to do about each.

use std::io::{self, ErrorKind};
use std::path::Path;

use acequia_sdk::{Error, Result};

pub(crate) trait Doing<T> {
    /// Makes an error that reads `cannot ACTION PATH: CAUSE; REMEDY`.
    fn doing(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| classify(&error).context(format_args!("cannot {action} {}", path.display())))
    }
}

fn classify(error: &io::Error) -> Error {
    if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) {
        return Error::transient(error).hint("raise the limit on open files with `ulimit -n`");
    }
    let remedy = match error.kind() {
        ErrorKind::TimedOut | ErrorKind::StaleNetworkFileHandle | ErrorKind::OutOfMemory | ErrorKind::ResourceBusy => {
            return Error::transient(error);
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on that disk; nothing is lost",
        ErrorKind::FileTooLarge => "set `roll.size` below the largest file that is allowed there",
        ErrorKind::PermissionDenied => "give the user that runs Acequia access to it, or choose another path",
        ErrorKind::ReadOnlyFilesystem => "mount the disk for writing, or choose another path",
        ErrorKind::NotADirectory | ErrorKind::AlreadyExists => "move the file that stands where a folder should be",
        ErrorKind::CrossesDevices => "keep the topic folders on the same file system as the folder above them",
        _ => "check the path and its disk",
    };
    Error::needs_operator(error).hint(remedy)
}
