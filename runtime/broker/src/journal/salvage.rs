//! What a repair needs of the journal: the frames before the damage, and those past it.

use super::frame::{self, FrameHeader, HEADER_BYTES};
use super::{FILES, Origin, Replayed, replay};
use crate::directory::Directory;
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::op::Op;

/// The frames that replay did not reach.
#[derive(Default)]
pub(crate) struct Remains {
    /// The readable ones, each with its time.
    pub frames: Vec<(i64, Vec<Op>)>,
    /// How many there were at least, readable or not.
    pub count: u64,
}

/// Searches both files for the frames after the first `replayed` from `origin`.
pub(crate) fn remains(directory: &Directory, origin: Origin, replayed: u64) -> Result<Remains> {
    let (first, mut remains) = (origin.sequence + replayed, Remains::default());
    for name in FILES {
        let bytes = directory.read_what_is_left(&directory.path(name), u64::MAX)?.unwrap_or_default();
        for at in memchr::memmem::find_iter(&bytes, &origin.salt.to_be_bytes()) {
            let Some(header) = FrameHeader::decode(&bytes[at..], origin.salt) else { continue };
            if header.sequence >= first {
                remains.count = remains.count.max(header.sequence - first + u64::from(header.body_bytes > 0));
                let body = bytes[at + HEADER_BYTES..].get(..header.body_bytes as usize);
                let intact = body.filter(|body| crc_fast::crc32_iscsi(body) == header.body_checksum);
                remains.frames.extend(intact.and_then(frame::decode_body));
            }
        }
    }
    Ok(remains)
}

/// Replays as far as the journal goes, and gives what is wrong with it. A missing file counts as one without frames.
pub(crate) fn replay_what_is_left(
    directory: &Directory,
    origin: Origin,
    apply: impl FnMut(Replayed) -> Result<()>,
) -> Result<Option<String>> {
    let mut stand_ins = Vec::new();
    for name in FILES {
        let handle = directory.open(&directory.path(name), OpenMode::Create)?;
        if handle.size()? < HEADER_BYTES as u64 {
            handle.write_at(&[&origin.end_mark(0)], 0)?;
            stand_ins.push(handle);
        }
    }
    let outcome = replay(directory, origin, apply);
    // Until the repair has ended, a start must still be refused.
    for handle in &stand_ins {
        handle.file.set_size(0).map_err(|error| handle.write_error(&error)).and_then(|()| handle.sync())?;
    }
    match (outcome, stand_ins.first()) {
        (Ok(_) | Err(StorageError::Damaged(_)), Some(handle)) => {
            Ok(Some(format!("{} is missing or empty", handle.path.display())))
        }
        (Err(StorageError::Damaged(cause)), None) => Ok(Some(cause)),
        (outcome, _) => outcome.map(|_| None),
    }
}
