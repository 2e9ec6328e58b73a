//! Lines and JSON Lines.

use acequia_codec::Format::{Jsonl, Lines};

use super::*;

#[test]
fn a_line_is_its_bytes_without_the_ending() {
    read(options(Lines), "\u{feff}a\r\n\n b \nup\rdate\nlast").gives(&["a", "", " b ", "up\rdate", "last"]);
    read(options(Lines), "a\rb\r").gives(&["a", "b"]);
    read(options(Lines), b"caf\xe9\0\n\x1b[1mx\n").gives(&["caf\u{fffd}\0", "\x1b[1mx"]);
    read(options(Lines), "").gives(&[]);
}

#[test]
fn json_keeps_its_digits_and_loses_only_blank_lines() {
    let read = read(options(Jsonl), "\u{feff}{\"n\":1.10}\r\n\r\n  \n 12345678901234567890123 \n[1,\r2]\n\u{feff}null");
    assert_eq!(read.gives(&["{\"n\":1.10}", "12345678901234567890123", "[1, 2]", "null"]).lines, [1, 4, 5, 6]);
}

#[test]
fn a_line_that_is_not_one_json_value_is_named() {
    for bad in ["{\"a\":", "{} {}", "{'a':1}", "NaN", "{},", "\"\t\""] {
        read(options(Jsonl), format!("1\n\n{bad}\n2\n")).fails_after(1, &["line 3", "not JSON"]);
    }
    read(options(Jsonl), b"1\n\"\xe9\"\n").fails_after(1, &["line 2", "`encoding`"]);
}

#[test]
fn deep_json_does_not_overflow_the_stack() {
    let deep = "[".repeat(200_000) + &"]".repeat(200_000);
    read(options(Jsonl), &deep).gives(&[&deep]);
}

#[test]
fn the_size_limit_is_exact_and_is_met_before_the_line_ends() {
    let options = Options { record_max_bytes: 4, ..options(Lines) };
    read(options, "1234\r\n1234").gives(&["1234", "1234"]);
    read(options, "1234\n12345\n").fails_after(1, &["line 2", "4 bytes"]);
    let mut reader = Reader::new(options);
    reader.push(&[b'x'; 100_000]);
    assert!(reader.next_record().is_err());
}

#[test]
fn a_paused_input_holds_its_last_line_back() {
    read_in_pieces(Reader::new(options(Lines)), b"a\nb", End::Paused, || 1).gives(&["a"]);
}

#[test]
fn other_encodings_become_utf8() {
    read(options(Lines), utf16("\u{feff}é\r\n😀")).gives(&["é", "😀"]);
    read(encoded(Lines, "utf-16le"), utf16("é\n")).gives(&["é"]);
    read(encoded(Jsonl, "windows-1252"), b"\"\xe9\x80\"").gives(&["\"é€\""]);
    read(options(Lines), [&utf16("\u{feff}a\nb")[..], &[0x00, 0xd8]].concat()).fails_after(1, &["line 2", "UTF-16LE"]);
}

#[test]
fn what_is_not_text_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    read(options(Lines), b"\x1f\x8b\x08\0\n").fails_after(0, &["gzip"]);
    read(options(Lines), b"PK\x03\x04\n").fails_after(0, &["zip"]);
    read(options(Lines), utf16("a\nb\n")).fails_after(0, &["`encoding`"]);
    read(options(Lines), (0..1000).map(|_| random.u8(..)).collect::<Vec<_>>()).fails_after(0, &["binary"]);
}
