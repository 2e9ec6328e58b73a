//! CSV.

use acequia_codec::Format::{Csv, Tsv};

use super::*;

fn csv(input: impl AsRef<[u8]>) -> Read {
    read(options(Csv), input)
}

fn stated(csv: CsvOptions, input: &str) -> Read {
    read(Options { csv, ..options(Csv) }, input)
}

fn header_line(line: u32) -> CsvOptions {
    CsvOptions { header_line: Some(line), ..CsvOptions::default() }
}

#[test]
fn every_way_to_save_a_table_gives_the_same_records() {
    let clean = "id,name\n007,\"Lee, Zoë\"\n8,Bo\n";
    let texts = [
        "id,name\r\n007,\"Lee, Zoë\"\r\n8,Bo",
        "id,name\r007,\"Lee, Zoë\"\r8,Bo\r",
        "\u{feff}id;name\n007;Lee, Zoë\n8;Bo\n",
        "id\tname\n007\tLee, Zoë\n8\tBo\n",
        "id|name\n007|Lee, Zoë\n8|Bo\n",
        "sep=:\nid:name\n007:Lee, Zoë\n8:Bo\n",
        "\"id\",\"name\"\n\"007\",\"Lee, Zoë\"\n\"8\",\"Bo\"\n",
        "id, name\n007, \"Lee, Zoë\"\n8, Bo\n",
        " id ,name\u{a0}\n007,\"Lee, Zoë\"\n8,Bo\n",
        "id,name,\n007,\"Lee, Zoë\",\n8,Bo,\n",
        "\n\nid,name\n\n007,\"Lee, Zoë\"\n,\n   \n8,Bo\n,,,\n",
        "People\nid,name\n007,\"Lee, Zoë\"\n8,Bo\n",
        "Our people,\n,\nid,name\n007,\"Lee, Zoë\"\n8,Bo\n",
        "People, 2026\nid;name\n007;Lee, Zoë\n8;Bo\n",
        "# Exported Jan 2, 2026\n# By Ann\nid,name\n007,\"Lee, Zoë\"\n8,Bo\n",
    ];
    let wanted = csv(clean);
    for input in texts.map(Vec::from).into_iter().chain([utf16(&format!("\u{feff}{clean}"))]) {
        let read = csv(&input);
        let input = String::from_utf8_lossy(&input);
        assert_eq!(
            (&read.error, &read.values),
            (&None, &vec!["007|Lee, Zoë".to_owned(), "8|Bo".to_owned()]),
            "{input}"
        );
        assert_eq!((&read.columns, read.digest), (&vec!["id".to_owned(), "name".to_owned()], wanted.digest), "{input}");
    }
}

#[test]
fn cells_keep_their_spaces_quotes_and_line_breaks() {
    let read = csv("a,b\n\"x\r\ny\",\"say \"\"hi\"\"\"\n 5\" nail ,\n");
    assert_eq!(read.gives(&["x\r\ny|say \"hi\"", " 5\" nail |"]).lines, [2, 4]);
    super::read(options(Tsv), "a\tb\n\"Al\" Y\t1\n").gives(&["\"Al\" Y|1"]);
}

#[test]
fn decimal_commas_do_not_pass_for_separators() {
    csv("a;b;c\nx;1,5;2,5\ny;3,5;4,5\n").gives(&["x|1,5|2,5", "y|3,5|4,5"]);
    csv("id,tags\n1,a;b;c\n2,d;e;f\n").gives(&["1|a;b;c", "2|d;e;f"]);
}

#[test]
fn details_above_a_gap_are_passed_over() {
    csv("Account:,123\nPeriod:,May\n\nday,text,sum\n1,x,2\n").gives(&["1|x|2"]);
    csv("Population\n\ncountry,2020,2021\nNO,5,6\n").gives(&["NO|5|6"]);
}

#[test]
fn a_plain_header_is_not_doubted() {
    csv("name,city\n\nAnn,Oslo\nBo,Rome\n").gives(&["Ann|Oslo", "Bo|Rome"]);
    csv("name,size\nAnn,n/a\nBo,2\n").gives(&["Ann|n/a", "Bo|2"]);
    csv("full name\r\r\nAnn\r\r\nBo\r\r\n").gives(&["Ann", "Bo"]);
    csv("country,2020,2021-06\nNO,5,6\n").gives(&["NO|5|6"]);
}

#[test]
fn one_column_is_a_table_too() {
    csv("name\nAnn\nBo\n").gives(&["Ann", "Bo"]);
    csv("note\nx\na;b\ny\n").gives(&["x", "a;b", "y"]);
    csv("name\nAnn\nLee, Bo\nCy\n").fails_after(1, &["line 3", "2 cells"]);
    csv("name\nAnn\nLee, Bo\n").fails_after(1, &["line 3", "2 cells"]);
    read(options(Tsv), "name\nLee, Ann\nKim, Bo\n").gives(&["Lee, Ann", "Kim, Bo"]);
}

#[test]
fn empty_and_repeated_names_are_made_distinct() {
    assert_eq!(csv("a,,a,a_2,a,\n1,2,3,4,5,6\n").columns, ["a", "column_2", "a_3", "a_2", "a_4", "column_6"]);
    assert_eq!(csv(",value\n0,5\n").gives(&["0|5"]).columns, ["column_1", "value"]);
    assert_eq!(csv("#,name\n1,x\n").columns, ["#", "name"]);
}

#[test]
fn ragged_rows_are_refused_unless_short_ones_may_be_padded() {
    csv("a,b\n1,2\n3\n").fails_after(1, &["line 3", "1 cell ", "`pad_short_rows"]);
    csv("a,b\n1,2\n3,4,5\n6,7\n").fails_after(1, &["line 3", "3 cells"]);
    csv("a,b\n1,2,3\n4,5,6\n").fails_after(0, &["line 2", "3 cells"]);
    csv("a,b,c\n1,2\n3,4\n").fails_after(0, &["line 2", "2 cells"]);
    stated(CsvOptions { pad_short_rows: true, ..CsvOptions::default() }, "a,b\n1\n2,\n").gives(&["1|∅", "2|"]);
}

#[test]
fn a_stray_quote_is_named_at_its_own_line() {
    csv("a,b\n1,x\n2,\"y\n3,z\n").fails_after(1, &["line 3", "quote"]);
    csv("a,b\n1,x\n2,\"y\n3,\"z\"\n4,w\n").fails_after(1, &["line 3", "quote"]);
    csv("a,\"b\n1,x\n2,y\n").fails_after(0, &["line 1", "quote"]);
    let long = format!("a,b\n1,x\n2,\"y\n{}", "3,z\n".repeat(300_000));
    csv(long).fails_after(1, &["line 3", "limit", "quote"]);
}

#[test]
fn an_ambiguous_file_names_the_setting_that_settles_it() {
    let semicolon = CsvOptions { separator: Some(";".to_owned().try_into().unwrap()), ..CsvOptions::default() };
    let cases = [
        ("name;price, EUR\nx;1,5\n", "`separator`", semicolon, "x|1,5"),
        ("Exported:,today\nid,name,city\n1,x,y\n", "`header_line`", header_line(2), "1|x|y"),
        ("Who,,Where\nid,name,city\n1,x,y\n", "`header_line`", header_line(2), "1|x|y"),
        ("amount\n1,5\n", "`separator`", semicolon, "1,5"),
        ("name,\nAnn,x\n", "`header_line`", header_line(1), "Ann|x"),
        ("Sales report, Q1\nname,city\nAnn,Oslo\n", "`header_line`", header_line(2), "Ann|Oslo"),
        ("Exported,today\n\nid,name\n1,Ann\n", "`header_line`", header_line(3), "1|Ann"),
        ("Our people\n\nname\nAnn\n", "`header_line`", header_line(3), "Ann"),
        ("Ann,30\nBo,31\n", "`header_line: 0`", header_line(1), "Bo|31"),
        ("1,Ann\n", "`header_line: 0`", header_line(0), "1|Ann"),
    ];
    for (input, setting, options, value) in cases {
        csv(input).fails_after(0, &[setting]);
        stated(options, input).gives(&[value]);
    }
    stated(header_line(9), "a,b\n1,2\n").fails_after(0, &["`header_line` is 9"]);
}

#[test]
fn text_in_another_encoding_is_named_and_never_guessed() {
    csv(b"a,b\n1,x\n2,Z\xfcrich\n").fails_after(1, &["line 3", "`encoding`"]);
    read(encoded(Csv, "latin1"), b"a,b\n2,Z\xfcrich\n").gives(&["2|Zürich"]);
}

#[test]
fn a_file_without_rows_has_no_records() {
    for input in ["", "\n", "a,b", "a,b\n", "a\n", "sep=;\n", ",,\n"] {
        csv(input).gives(&[]);
    }
}

#[test]
fn a_header_may_be_very_wide() {
    let row = |prefix: &str| (0..20_000).map(|index| format!("{prefix}{index}")).collect::<Vec<_>>().join(";");
    let read = csv(format!("{}\n{}\n", row("name"), row("")));
    assert_eq!(read.gives(&[&row("").replace(';', "|")]).columns.len(), 20_000);
}

#[test]
fn the_digest_covers_names_but_not_a_column_that_is_empty() {
    assert_ne!(csv("a,b\n1,2\n").digest, csv("a,c\n1,2\n").digest);
    assert_eq!(csv("a,b\n1,2\n").digest, csv("a,b,c\n1,2,\n").digest);
}
