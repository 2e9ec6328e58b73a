//! The batch that ends a transaction in a partition.

use super::{BatchWriter, Compression, Header};

/// One control record: its key is a version and the decision, its value a version and the coordinator's epoch.
pub fn marker(producer_id: i64, producer_epoch: i16, is_commit: bool, timestamp_ms: i64) -> Vec<u8> {
    let mut writer = BatchWriter::default();
    writer.push(timestamp_ms, Some(&[0, 0, 0, is_commit.into()]), Some(&[0; 6]));
    let mut batch = writer.seal(Compression::None);
    let header = Header::parse(&batch).expect("the batch has just been sealed");
    Header { flags: Header::TRANSACTIONAL | Header::CONTROL, producer_id, producer_epoch, ..header }.write(&mut batch);
    batch
}
