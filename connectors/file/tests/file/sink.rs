//! The sink: its lines and files, and its recovery from a crash or a takeover at every step.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use acequia_file::FileSinkConfig;
use acequia_sdk::{
    Batch, Error, ErrorKind, Flush, Offset, Payload, Position, Result, Sink, SinkBatch, SinkConfig, StepHook, TopicId,
    TopicPartition,
};
use serde_json::{Value, json};
use tempfile::TempDir;

fn sink(to: &Path, connector: &str, mut settings: Value, hook: Option<StepHook>) -> Box<dyn Sink> {
    settings["to"] = json!(to);
    serde_json::from_value::<FileSinkConfig>(settings).unwrap().build(crate::task(connector, hook))
}

fn partition() -> TopicPartition {
    TopicPartition::new("t", 0)
}

fn batch(first: i64, values: &[Payload<'_>]) -> SinkBatch {
    let (mut records, stream) = (Batch::default(), Arc::default());
    for (offset, value) in (first..).zip(values) {
        let mut record = records.record(&stream);
        record.value(value);
        record.offset(offset);
        record.finish();
    }
    let end = Position { topic_id: TopicId(Default::default()), next: Offset(first + values.len() as i64) };
    SinkBatch { partition: partition(), records, end }
}

fn numbers(offsets: Range<i64>) -> SinkBatch {
    let texts: Vec<_> = offsets.clone().map(|offset| offset.to_string()).collect();
    batch(offsets.start, &texts.iter().map(|text| Payload::Json(text.as_bytes())).collect::<Vec<_>>())
}

/// Does as the worker does, up to offset 7, with files of three records.
async fn deliver(to: PathBuf, hook: Option<StepHook>) -> Result<()> {
    let mut sink = sink(&to, "c", json!({ "roll": { "count": 3 } }), hook);
    let start = sink.open(&[partition()]).await?.get(&partition()).map_or(0, |position| position.next.0);
    for first in (start..7).step_by(2) {
        sink.write(&numbers(first..7.min(first + 2))).await?;
    }
    sink.flush(Flush::All).await.map(drop)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Of every `*.jsonl` below a folder, hidden or not.
fn contents(folder: &Path) -> Vec<String> {
    let finished =
        files(folder).into_iter().filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    finished.map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// A hook that acts at the given step, counted from 0.
fn at_step(step: usize, act: impl Fn() -> Result<()> + Send + Sync + 'static) -> Option<StepHook> {
    let steps = AtomicUsize::new(0);
    Some(Arc::new(move |_| if steps.fetch_add(1, Ordering::SeqCst) == step { act() } else { Ok(()) }))
}

const DELIVERED: &str = "0\n1\n2\n3\n4\n5\n6\n";

#[tokio::test]
async fn a_crash_at_any_step_repeats_nothing_though_the_files_are_moved_away() {
    for step in 0.. {
        let site = TempDir::new().unwrap();
        let to = site.path().join("out");
        let crashed = deliver(to.clone(), at_step(step, || Err(Error::transient("crash")))).await;
        let _ = fs::rename(to.join("t"), site.path().join("moved"));
        let _ = deliver(to.clone(), at_step(step % 16, || Err(Error::transient("crash in recovery")))).await;
        deliver(to.clone(), None).await.unwrap();
        assert_eq!(contents(site.path()).concat(), DELIVERED, "step {step}");
        assert_eq!(files(&to.join(".acequia")).len(), 1, "only the state is left");
        if crashed.is_ok() {
            assert!(step > 20);
            break;
        }
    }
}

#[tokio::test]
async fn a_task_frozen_at_any_step_does_no_harm_when_it_wakes() {
    for step in 0.. {
        let to = TempDir::new().unwrap();
        let ((wake, woken), (freeze, mut frozen)) = (mpsc::channel::<()>(), tokio::sync::mpsc::unbounded_channel());
        let woken = Mutex::new(woken);
        let hook = at_step(step, move || {
            freeze.send(()).unwrap();
            woken.lock().unwrap().recv().map_err(Error::transient)
        });
        let old = tokio::spawn(deliver(to.path().into(), hook));
        if frozen.recv().await.is_none() {
            assert!(step > 20);
            break;
        }
        deliver(to.path().into(), None).await.unwrap();
        wake.send(()).unwrap();
        let ended = old.await.unwrap();
        assert!(ended.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Fenced), "step {step}: {ended:?}");
        deliver(to.path().into(), None).await.unwrap();
        assert_eq!(contents(to.path()).concat(), DELIVERED, "step {step}");
    }
}

#[tokio::test]
async fn files_roll_by_size_and_by_time_and_are_named_by_their_offsets() {
    let to = TempDir::new().unwrap();
    let mut sink = sink(to.path(), "c", json!({ "roll": { "size": "7", "time": "10ms" } }), None);
    sink.open(&[partition()]).await.unwrap();
    assert_eq!(sink.flush_at(), None);
    sink.write(&numbers(7..13)).await.unwrap();
    while let Some(due) = sink.flush_at() {
        tokio::time::sleep_until(due.into()).await;
        sink.flush(Flush::Due).await.unwrap();
    }
    assert_eq!(contents(to.path()), ["7\n8\n9\n", "10\n11\n", "12\n"]);
    assert!(to.path().join("t/00000-00000000000000000010-00000000000000000011-c.jsonl").exists());
}

#[tokio::test]
async fn values_become_one_line_each_and_binary_is_a_bad_record() {
    let to = TempDir::new().unwrap();
    let mut sink = sink(to.path(), "c", json!({}), None);
    sink.open(&[partition()]).await.unwrap();
    sink.write(&batch(0, &[Payload::Null])).await.unwrap();
    assert_eq!(sink.flush(Flush::All).await.unwrap()[&partition()].next, Offset(1));
    let values = [&b" {\"n\":\r\n1.50}\n"[..], b"say \"hi\"\n", b"", b"007", b"\xff", b"1"].map(Payload::Bytes);
    let error = sink.write(&batch(1, &values)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadRecord);
    assert!(error.cause().starts_with("t partition 0, offset 5"), "{error}");
    assert_eq!(contents(to.path()), ["{\"n\":  1.50}\n\"say \\\"hi\\\"\\n\"\n\"\"\n\"007\"\n"]);
}

#[tokio::test]
async fn an_envelope_holds_the_whole_record() {
    let to = TempDir::new().unwrap();
    let mut sink = sink(to.path(), "c", json!({ "envelope": true }), None);
    sink.open(&[partition()]).await.unwrap();
    let (mut batch, stream) = (batch(0, &[Payload::Bytes(b"\xff")]), Arc::default());
    let mut record = batch.records.record(&stream);
    record.key(&Payload::Bytes(b"k"));
    record.headers([("b", Some(&b"1"[..])), ("a", Some(b"\xff")), ("b", None)]);
    record.timestamp_ms(1500);
    record.offset(1);
    record.finish();
    sink.write(&batch).await.unwrap();
    sink.flush(Flush::All).await.unwrap();
    let lines: Vec<Value> = contents(to.path())[0].lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&lines[0]["value"], &lines[0]["value_encoding"]), (&json!("/w=="), &json!("base64")));
    let headers = json!({ "a": { "base64": "/w==" }, "b": ["1", null] });
    let time = "1970-01-01T00:00:01.500Z";
    let wanted = json!({ "topic": "t", "partition": 0, "offset": 1, "time": time, "key": "k", "value": null, "headers": headers });
    assert_eq!(lines[1], wanted);
}

#[tokio::test]
async fn no_file_is_replaced_by_another_connector_or_after_the_state_is_lost() {
    let to = TempDir::new().unwrap();
    for (connector, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
        let mut sink = sink(to.path(), connector, json!({}), None);
        assert!(sink.open(&[partition()]).await.unwrap().is_empty());
        sink.write(&batch(0, &[Payload::Json(value.as_bytes())])).await.unwrap();
        sink.flush(Flush::All).await.unwrap();
        if connector == "b" {
            fs::remove_dir_all(to.path().join(".acequia")).unwrap();
        }
    }
    assert_eq!(contents(to.path()), ["1\n", "3\n", "2\n"]);
}

#[tokio::test]
async fn a_state_that_is_damaged_or_from_another_version_is_refused() {
    for (state, cause) in [("{\"version\":2}", "unknown version 2"), ("", "damaged")] {
        let to = TempDir::new().unwrap();
        deliver(to.path().into(), None).await.unwrap();
        fs::write(&files(&to.path().join(".acequia"))[0], state).unwrap();
        assert!(deliver(to.path().into(), None).await.unwrap_err().cause().contains(cause));
    }
}

#[tokio::test]
async fn a_folder_that_cannot_be_made_is_reported_and_loses_nothing() {
    let to = TempDir::new().unwrap();
    fs::write(to.path().join("t"), "in the way").unwrap();
    let error = deliver(to.path().into(), None).await.unwrap_err();
    assert!(error.kind() == ErrorKind::NeedsOperator && error.remedy().unwrap().contains("move the file"), "{error}");
    fs::remove_file(to.path().join("t")).unwrap();
    deliver(to.path().into(), None).await.unwrap();
    assert_eq!(contents(to.path()).concat(), DELIVERED);
}

#[tokio::test]
async fn a_thousand_partitions_hold_no_descriptors() {
    let to = TempDir::new().unwrap();
    let mut sink = sink(to.path(), "c", json!({}), None);
    let partitions: Vec<_> = (0..1000).map(|partition| TopicPartition::new("t", partition)).collect();
    sink.open(&partitions).await.unwrap();
    for partition in partitions {
        sink.write(&SinkBatch { partition, ..numbers(0..1) }).await.unwrap();
    }
    assert!(fs::read_dir("/dev/fd").unwrap().count() < 500);
    assert_eq!(sink.flush(Flush::All).await.unwrap().len(), 1000);
    assert_eq!(contents(to.path()).len(), 1000);
}

#[tokio::test]
async fn a_full_disk_is_reported_and_loses_nothing() {
    let to = TempDir::new().unwrap();
    let mut sink = sink(to.path(), "c", json!({}), None);
    sink.open(&[partition()]).await.unwrap();
    sink.write(&numbers(0..2)).await.unwrap();
    sink.flush(Flush::CaughtUp).await.unwrap();
    let part = files(to.path()).remove(0);
    fs::remove_file(&part).and_then(|()| std::os::unix::fs::symlink("/dev/full", &part)).unwrap();
    sink.write(&numbers(2..4)).await.unwrap();
    let error = sink.flush(Flush::CaughtUp).await.unwrap_err();
    assert!(error.remedy().unwrap().contains("free some space"), "{error}");
    drop(sink);
    deliver(to.path().into(), None).await.unwrap();
    assert_eq!(contents(to.path()).concat(), DELIVERED);
}
