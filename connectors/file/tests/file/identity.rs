//! Which records count as read, as files are renamed, copied, replaced, extended and mended.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::inbox::Inbox;

fn inbox() -> Inbox {
    Inbox::new(&["in/**/*"])
}

#[tokio::test]
async fn equal_files_are_each_read_once() {
    let mut inbox = inbox();
    inbox.write("in/a.txt", "x");
    inbox.write("in/b.txt", "x");
    inbox.write("in/empty.txt", "");
    assert_eq!(inbox.once().await, "x x");
    inbox.write("in/c.txt", "x");
    assert_eq!(inbox.once().await, "x");
    assert_eq!(inbox.once().await, "");
}

#[tokio::test]
async fn a_file_on_a_reused_inode_is_new_even_if_it_starts_alike() {
    let mut inbox = inbox();
    inbox.write("in/a.txt", "head\n");
    assert_eq!(inbox.once().await, "head");
    inbox.remove("in/a.txt");
    inbox.write("in/b.txt", "head\n");
    inbox.append("in/b.txt", "more\n");
    assert_eq!(inbox.once().await, "head more");
    assert_eq!(inbox.offset_count(), 1);
}

#[tokio::test]
async fn renamed_and_swapped_files_are_not_read_again() {
    let mut inbox = inbox();
    inbox.write("in/a.txt", "a\n");
    inbox.write("in/b.txt", "b\n");
    assert_eq!(inbox.once().await, "a b");
    inbox.rename("in/a.txt", "in/c.txt");
    inbox.rename("in/b.txt", "in/a.txt");
    inbox.rename("in/c.txt", "in/b.txt");
    assert_eq!(inbox.once().await, "");
    inbox.rename("in/a.txt", "in/old.txt");
    inbox.append("in/old.txt", "b2\n");
    inbox.write("in/a.txt", "b\n");
    assert_eq!(inbox.once().await, "b b2");
}

#[tokio::test]
async fn a_copy_of_the_folder_is_not_read_again_at_the_same_path_or_another() {
    let mut inbox = inbox();
    let fill = |inbox: &Inbox, root: &str| {
        inbox.write(&format!("{root}/a.txt"), "a\n");
        inbox.write(&format!("{root}/sub/a.txt"), "b\n");
    };
    fill(&inbox, "in");
    assert_eq!(inbox.once().await, "a b");
    inbox.rename("in", "old");
    fill(&inbox, "in");
    assert_eq!(inbox.once().await, "");
    fill(&inbox, "disk/new");
    inbox.append("disk/new/a.txt", "c\n");
    inbox.paths = vec!["disk/new/**/*"];
    assert_eq!(inbox.once().await, "c");
    assert_eq!(inbox.offset_count(), 2);
}

#[tokio::test]
async fn a_name_reused_for_other_content_is_read_from_the_start() {
    let mut inbox = inbox();
    for content in ["h\n1\n2\n", "h\n1\n", "h\n3\n4\n", "h\n3\n5", "h\n3\n6"] {
        inbox.write("in/a.txt", content);
        assert_eq!(inbox.once().await, content.trim().replace('\n', " "));
    }
}

#[tokio::test]
async fn an_edit_in_the_middle_is_seen_even_with_the_size_and_time_kept() {
    let mut inbox = inbox();
    let filler = "filler\n".repeat(30_000);
    inbox.write("in/a.txt", format!("{filler}old\n{filler}"));
    let modified = fs::metadata(inbox.path("in/a.txt")).unwrap().modified().unwrap();
    inbox.once().await;
    inbox.write("in/a.txt", format!("{filler}new\n{filler}"));
    File::open(inbox.path("in/a.txt")).unwrap().set_modified(modified).unwrap();
    let (values, _) = inbox.try_once().await;
    assert_eq!((values.len(), values[30_000].as_str()), (60_001, "new"));
}

#[tokio::test]
async fn an_appended_file_resumes_where_it_ended() {
    let mut inbox = inbox();
    inbox.write("in/a.csv", "id,name\n1,a");
    assert_eq!(inbox.once().await, "1|a");
    inbox.append("in/a.csv", "\r\n2,b");
    assert_eq!(inbox.once().await, "2|b");
    inbox.append("in/a.csv", "c\n3,d\n");
    assert_eq!(inbox.once().await, "2|bc 3|d");
}

#[tokio::test]
async fn a_mended_file_goes_on_even_when_the_editor_rewrites_all_of_it() {
    let mut inbox = inbox();
    inbox.write("in/a.csv", "id,name\n1,a\n2,\"b\n3,c\n");
    inbox.write("in/b.jsonl", "4\n{\n6\n");
    assert!(inbox.fails_after(&["1|a"]).await.contains("in/a.csv: line 3"));
    inbox.fails_after(&[]).await;
    inbox.write("in/a.csv", "id,name\n1,a,slip\n2,b\n3,c\n");
    assert!(inbox.fails_after(&[]).await.contains("line 2"));
    inbox.write("in/.draft", "\u{feff}id;name\r\n1;\"a\"\r\n2;b\r\n3;c\r\n");
    inbox.rename("in/.draft", "in/a.csv");
    assert!(inbox.fails_after(&["2|b", "3|c", "4"]).await.contains("in/b.jsonl: line 2"));
    inbox.rename("in/b.jsonl", "b.jsonl");
    assert_eq!(inbox.once().await, "");
    inbox.write("in/b.jsonl", "4\n5\n6\n");
    assert_eq!(inbox.once().await, "5 6");
}

#[tokio::test]
async fn stating_the_encoding_goes_on_from_the_refused_line() {
    let mut inbox = inbox();
    inbox.write("in/a.csv", b"id,name\n1,a\n2,\xe9\n");
    inbox.fails_after(&["1|a"]).await;
    inbox.settings = json!({ "encoding": "windows-1252" });
    assert_eq!(inbox.once().await, "2|é");
}

#[tokio::test]
async fn a_crash_after_each_batch_resumes_mid_file() {
    let mut inbox = inbox();
    let rows: Vec<_> = (0..4000).map(|id| format!("{id}|{}\n", "x".repeat(400))).collect();
    inbox.write(
        "in/a.csv",
        format!("id|text\n{}", rows.iter().map(|row| row.replace('|', "|\"") + "\"\n").collect::<String>()),
    );
    let (mut values, mut crashes) = (Vec::new(), 0);
    loop {
        let mut running = inbox.start(true);
        let Some(more) = inbox.commit(&mut running).await else { break };
        running.source.abort();
        values.extend(more);
        crashes += 1;
        // Every other time, the stamp changes and the position has to be found again.
        if crashes % 2 == 0 && values.len() < rows.len() {
            inbox.append("in/a.csv", "\n");
        }
    }
    assert!(crashes > 3 && values == rows);
}

#[tokio::test]
async fn offsets_go_with_their_files_but_outlast_a_folder_that_is_away() {
    let mut inbox = inbox();
    inbox.write("in/a.txt", "a\n");
    inbox.write("in/b.txt", "b\n");
    assert_eq!(inbox.once().await, "a b");
    inbox.rename("in", "away");
    assert_eq!(inbox.once().await, "");
    fs::create_dir(inbox.path("in")).unwrap();
    assert_eq!(inbox.once().await, "");
    inbox.rename("away", "in");
    assert_eq!((inbox.once().await.as_str(), inbox.offset_count()), ("", 2));
    inbox.remove("in/a.txt");
    let mut running = inbox.start(false);
    while inbox.offset_count() > 1 {
        inbox.commit(&mut running).await;
    }
}

#[tokio::test]
async fn an_offset_of_an_unknown_version_is_refused() {
    let mut inbox = inbox();
    inbox.write("in/a.txt", "a\n");
    inbox.once().await;
    let partition = inbox.offsets.partitions().next().unwrap().clone();
    let mut offset: Value = inbox.offsets.get(&partition).unwrap().unwrap();
    offset["version"] = json!(2);
    inbox.offsets.apply(partition, Some(offset));
    assert!(inbox.fails_after(&[]).await.contains("unknown version"));
}
