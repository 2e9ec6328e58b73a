//! Which files are read, in what order and format.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use acequia_file::FileSourceConfig;
use acequia_sdk::settings::Settings;
use serde_json::json;

use crate::inbox::Inbox;

#[tokio::test]
async fn files_come_in_order_once_each_and_hidden_ones_only_by_name() {
    let mut inbox = Inbox::new(&["in/z.txt", "in/**/*.{txt,log}", "in/.named.txt"]);
    for name in ["z.txt", "b/deep/c.log", "a.TXT", ".hidden.txt", ".git/d.txt", ".named.txt", "e.csv"] {
        inbox.write(&format!("in/{name}"), name);
    }
    symlink(inbox.path("in"), inbox.path("in/b/loop")).unwrap();
    symlink(inbox.path("in/a.TXT"), inbox.path("in/latest.txt")).unwrap();
    symlink(inbox.path("nowhere"), inbox.path("in/broken.txt")).unwrap();
    assert_eq!(inbox.once().await, "z.txt a.TXT b/deep/c.log .named.txt");
}

#[tokio::test]
async fn odd_names_are_just_names() {
    let mut inbox = Inbox::new(&["in [2]/report [1].txt", "in/*"]);
    inbox.write("in [2]/report [1].txt", "brackets");
    for name in [b"in/\xe8.txt", b"in/\xe9.txt"] {
        std::fs::write(inbox.path("").join(OsStr::from_bytes(name)), "latin").unwrap();
    }
    assert_eq!(inbox.once().await, "brackets latin latin");
    assert_eq!(inbox.once().await, "");
}

#[tokio::test]
async fn a_single_run_fails_on_a_missing_file_but_not_on_an_empty_glob() {
    assert_eq!(Inbox::new(&["nowhere/*.csv"]).once().await, "");
    assert!(Inbox::new(&["in/a.csv"]).fails_after(&[]).await.contains("in/a.csv does not exist"));
    assert!(Inbox::new(&["in"]).fails_after(&[]).await.contains("not a regular file"));
}

#[tokio::test]
async fn an_unknown_extension_asks_for_the_format_and_compressed_data_is_refused() {
    let mut inbox = Inbox::new(&["in/*"]);
    inbox.write("in/a.dat", "a,b\n");
    assert!(inbox.fails_after(&[]).await.contains("`format`"));
    inbox.settings = json!({ "format": "lines" });
    inbox.write("in/b.log.gz", b"\x1f\x8b\x08\0\n");
    assert!(inbox.fails_after(&["a,b"]).await.contains("in/b.log.gz: this is gzip data"));
}

#[test]
fn mistakes_in_the_settings_are_found_without_io() {
    let settings = json!({ "paths": ["in/*.csv", "in/[", "in/"], "format": "lines", "separator": ";" });
    let problems = serde_json::from_value::<FileSourceConfig>(settings).unwrap().problems();
    let places: Vec<_> = problems.iter().map(|problem| problem.path.join(".")).collect();
    assert_eq!(places, ["paths.1", "paths.2", "separator"]);
}
