//! Keeps the table of APIs in the manual equal to what is served.

use std::fs;

use super::APIS;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/broker.md");
const HEAD: &str = "| API | Key | Versions | Differences from Kafka |\n|---|---|---|---|\n";

#[test]
fn the_manual_lists_what_is_served() {
    let rows = APIS.iter().map(|api| {
        let (first, last) = api.versions.clone().into_inner();
        let versions = if first == last { first.to_string() } else { format!("{first}-{last}") };
        format!("| {:?} | {} | {versions} | {} |\n", api.key, api.key as i16, api.differences.join(" "))
    });
    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEAD).expect("the page has the table's head");
    let (_, after) = rest.split_once("\n\n").expect("an empty line ends the table");
    let current = format!("{before}{HEAD}{}\n{after}", rows.collect::<String>());
    if std::env::var_os("ACEQUIA_UPDATE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == current, "docs/broker.md is out of date; run docs/update-api-table");
}
