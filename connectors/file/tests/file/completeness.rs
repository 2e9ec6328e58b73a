//! When a file is read. Where `complete_after` is an hour, a test that waits for it fails at its deadline.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::inbox::Inbox;

fn inbox(complete_after: &str) -> Inbox {
    let mut inbox = Inbox::new(&["in/**/*.txt"]);
    inbox.settings = json!({ "complete_after": complete_after });
    inbox
}

fn backdate(file: &File) {
    file.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
}

#[tokio::test]
async fn a_single_run_does_not_wait_for_a_file_that_no_one_is_writing() {
    let mut inbox = inbox("1h");
    inbox.write("in/a.txt", "a\nb");
    assert_eq!(inbox.once().await, "a b");
}

#[tokio::test]
async fn a_single_run_waits_for_a_file_that_is_being_written() {
    let mut inbox = inbox("1h");
    inbox.write("in/a.txt", "a\n");
    let mut writer = inbox.append("in/b.txt", "ha");
    let mut running = inbox.start(true);
    assert_eq!(inbox.next_values(&mut running).await, ["a"]);
    writer.write_all(b"lf").unwrap();
    drop(writer);
    assert_eq!(inbox.next_values(&mut running).await, ["half"]);
    running.source.await.unwrap().unwrap();
}

#[tokio::test]
async fn what_is_renamed_in_is_read_at_once_and_what_is_written_in_place_is_not() {
    let mut inbox = inbox("1h");
    backdate(&inbox.append("in/old.txt", "old"));
    let mut running = inbox.start(false);
    assert_eq!(inbox.next_values(&mut running).await, ["old"]);
    // The kernel's clock for files lags a little, which could date this one before the watch.
    inbox.append("in/fresh.txt", "ha").set_modified(SystemTime::now()).unwrap();
    inbox.write("in/renamed.tmp", "renamed");
    inbox.rename("in/renamed.tmp", "in/renamed.txt");
    assert_eq!(inbox.next_values(&mut running).await, ["renamed"]);
    inbox.write("batch/a.txt", "in a folder");
    inbox.rename("batch", "in/batch");
    assert_eq!(inbox.next_values(&mut running).await, ["in a folder"]);
    backdate(&inbox.append("in/fresh.txt", "lf"));
    assert_eq!(inbox.next_values(&mut running).await, ["half"]);
}

#[tokio::test]
async fn a_file_from_just_before_the_start_is_not_overtaken() {
    let mut inbox = inbox("1s");
    backdate(&inbox.append("in/0.txt", "old"));
    inbox.write("in/1.txt", "first");
    let mut running = inbox.start(false);
    let mut values = inbox.next_values(&mut running).await;
    inbox.write("in/2.tmp", "second");
    inbox.rename("in/2.tmp", "in/2.txt");
    while values.len() < 3 {
        values.extend(inbox.next_values(&mut running).await);
    }
    assert_eq!(values, ["old", "first", "second"]);
}

#[tokio::test]
async fn a_stalled_writer_has_its_last_line_held_until_it_closes_the_file() {
    let mut inbox = inbox("100ms");
    let mut writer = inbox.append("in/a.txt", "whole\nha");
    let mut running = inbox.start(false);
    assert_eq!(inbox.next_values(&mut running).await, ["whole"]);
    writer.write_all(b"lf\nlast").unwrap();
    assert_eq!(inbox.next_values(&mut running).await, ["half"]);
    drop(writer);
    assert_eq!(inbox.next_values(&mut running).await, ["last"]);
}

#[tokio::test]
async fn a_file_dated_in_the_future_is_read_once_it_has_been_still() {
    let mut inbox = inbox("100ms");
    inbox.append("in/a.txt", "a").set_modified(SystemTime::now() + Duration::from_secs(7200)).unwrap();
    let mut running = inbox.start(false);
    assert_eq!(inbox.next_values(&mut running).await, ["a"]);
}

#[tokio::test]
async fn a_file_rewritten_while_it_is_read_gives_no_mixed_record() {
    let mut inbox = inbox("1h");
    let (old, new) = ("o".repeat(999), "n".repeat(700));
    inbox.write("in/a.txt", format!("{old}\n").repeat(5000));
    let mut running = inbox.start(true);
    let mut values = inbox.next_values(&mut running).await;
    inbox.write("in/a.txt", format!("{new}\n").repeat(8000));
    while let Some(more) = inbox.commit(&mut running).await {
        values.extend(more);
    }
    values.retain(|value| *value != old);
    assert!(values == vec![new; 8000]);
}

#[tokio::test]
async fn dropping_the_task_ends_its_thread() {
    let mut inbox = inbox("1h");
    backdate(&inbox.append("in/a.txt", "a"));
    let mut running = inbox.start(false);
    inbox.next_values(&mut running).await;
    running.source.abort();
    // The queue closes only when the thread lets go of it.
    assert_eq!(inbox.commit(&mut running).await, None);
}
