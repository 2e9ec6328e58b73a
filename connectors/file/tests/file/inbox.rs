//! A folder, a source that reads it, and the offsets that it has committed.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use acequia_file::FileSourceConfig;
use acequia_sdk::{
    Budget, CancellationToken, Cell, Payload, Result, SourceBatch, SourceConfig, SourceIo, SourceOffsets, outbox,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

pub struct Inbox {
    folder: TempDir,
    pub paths: Vec<&'static str>,
    pub settings: Value,
    pub offsets: SourceOffsets,
}

pub struct Running {
    pub source: JoinHandle<Result<()>>,
    batches: acequia_sdk::Inbox,
}

impl Inbox {
    pub fn new(paths: &[&'static str]) -> Self {
        let inbox = Self {
            folder: TempDir::new().unwrap(),
            paths: paths.to_vec(),
            settings: json!({}),
            offsets: Default::default(),
        };
        fs::create_dir(inbox.path("in")).unwrap();
        inbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, content: &str) -> File {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn start(&self, once: bool) -> Running {
        let mut settings = self.settings.clone();
        settings["paths"] = json!(self.paths.iter().map(|path| self.path(path)).collect::<Vec<_>>());
        let source = serde_json::from_value::<FileSourceConfig>(settings).unwrap().build(crate::task("in", None));
        let ((out, commits), (batches, _)) = outbox(Budget::new(0));
        let io = SourceIo { offsets: self.offsets.clone(), out, commits, stop: CancellationToken::new(), once };
        Running { source: tokio::spawn(source.run(io)), batches }
    }

    /// Commits the next batch and gives its values, or `None` once the source has ended.
    pub async fn commit(&mut self, running: &mut Running) -> Option<Vec<String>> {
        let parcel = tokio::time::timeout(Duration::from_secs(60), running.batches.next()).await.unwrap()?;
        let SourceBatch { records, offsets } = parcel.batch;
        offsets.into_iter().for_each(|(partition, offset)| self.offsets.apply(partition, offset));
        Some(records.records().map(|record| shown(record.value)).collect())
    }

    /// Commits up to the next batch that has records.
    pub async fn next_values(&mut self, running: &mut Running) -> Vec<String> {
        loop {
            let values = self.commit(running).await.expect("the source is running");
            if !values.is_empty() {
                return values;
            }
        }
    }

    pub async fn try_once(&mut self) -> (Vec<String>, Result<()>) {
        let (mut running, mut values) = (self.start(true), Vec::new());
        while let Some(more) = self.commit(&mut running).await {
            values.extend(more);
        }
        (values, running.source.await.unwrap())
    }

    /// The values of a single run, joined by spaces.
    pub async fn once(&mut self) -> String {
        let (values, outcome) = self.try_once().await;
        outcome.unwrap();
        values.join(" ")
    }

    /// Asserts the values of a run that fails, and gives its error.
    pub async fn fails_after(&mut self, values: &[&str]) -> String {
        let (read, outcome) = self.try_once().await;
        assert_eq!(read, values);
        outcome.unwrap_err().to_string()
    }

    pub fn offset_count(&self) -> usize {
        self.offsets.partitions().count()
    }
}

fn shown(value: Payload<'_>) -> String {
    match value {
        Payload::Bytes(bytes) | Payload::Json(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Payload::Row(cells) => {
            cells.map(|cell| if let Cell::Text(text) = cell { text } else { "" }).collect::<Vec<_>>().join("|")
        }
        Payload::Null => panic!("the source makes no tombstone"),
    }
}
