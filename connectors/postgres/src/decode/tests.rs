//! Each parser reads back what an independent writer of its format wrote, and survives any bytes.

use acequia_sdk::{Cell, OwnedCells, Type};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::copy_text::RowParser;
use super::pgoutput::{self, Message, TupleParser};
use super::{Decoder, Scratch, Tuple, Value};
use crate::copy::Tid;
use crate::position::Lsn;

type Row = Vec<Option<String>>;

/// Text that is dense in what these formats escape.
fn text() -> impl Strategy<Value = Option<String>> {
    option::of("(NULL|[N\\\\\"{},; \t\n\r\u{8}\u{b}\u{c}aé]){0,6}")
}

fn values(tuple: Tuple<'_>) -> Vec<Value<'_>> {
    (0..tuple.column_count()).map(|column| tuple.get(column)).collect()
}

fn expected(row: &Row) -> Vec<Value<'_>> {
    row.iter().map(|text| text.as_ref().map_or(Value::Null, |text| Value::Text(text.as_bytes()))).collect()
}

fn decode(decoder: &Decoder, text: &[u8]) -> Option<OwnedCells> {
    let mut cells = OwnedCells::default();
    decoder.write(text, &mut cells.writer(), &mut Scratch::default()).map(|()| cells)
}

fn array_of(element: Decoder) -> Decoder {
    Decoder::Array { element: element.into(), delimiter: b',' }
}

fn tuple_bytes(kind: u8, row: &[Value<'_>]) -> Vec<u8> {
    let value = |value: &Value<'_>| match value {
        Value::Null => b"n".to_vec(),
        Value::Unsent => b"u".to_vec(),
        Value::Text(text) => [b"t", &(text.len() as u32).to_be_bytes()[..], text].concat(),
    };
    [kind].into_iter().chain((row.len() as u16).to_be_bytes()).chain(row.iter().flat_map(value)).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn copy_rows_are_read_back(block: u32, item: u16, row in vec(text(), 0..6)) {
        let escapes = [("\\", r"\\"), ("\t", r"\t"), ("\n", r"\n"), ("\r", r"\r"), ("\x08", r"\b"), ("\x0b", r"\v")];
        let escape = |text: &String| escapes.iter().fold(text.clone(), |text, (from, to)| text.replace(from, to));
        let fields = row.iter().map(|text| text.as_ref().map_or(r"\N".to_owned(), escape).replace('\x0c', r"\f"));
        let line = format!("({block},{item}){}\n", fields.map(|field| format!("\t{field}")).collect::<String>());
        let mut parser = RowParser::default();
        let (tid, tuple) = parser.parse(line.as_bytes()).unwrap();
        prop_assert_eq!((tid, values(tuple)), (Tid::new(block, item), expected(&row)));
    }

    #[test]
    fn an_insert_is_read_back_and_no_part_of_one_passes(lsn: u64, oid: u32, row in vec(text(), 0..6), cut: usize) {
        let tuple = tuple_bytes(b'N', &expected(&row));
        let body = [b"w", &lsn.to_be_bytes()[..], &[0; 16], b"I", &oid.to_be_bytes(), &tuple].concat();
        let Some(Message::Row { lsn: found, relation, tuples, .. }) = pgoutput::parse(&body) else { panic!("no row") };
        let (mut parser, is_identity) = (TupleParser::default(), vec![false; row.len()]);
        let new = parser.parse(tuples, &is_identity).unwrap()[1].unwrap();
        prop_assert_eq!((found, relation, values(new)), (Lsn(lsn), oid, expected(&row)));
        prop_assert!(parser.parse(&tuples[..cut % tuples.len()], &is_identity).is_none());
    }

    #[test]
    fn arrays_are_read_back(rows in vec(vec(text(), 0..4), 0..3)) {
        let element = |text: &Option<String>| match text {
            None => "NULL".to_owned(),
            Some(text) if !text.is_empty() && text != "NULL" && text.chars().all(char::is_alphabetic) => text.clone(),
            Some(text) => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
        };
        let list = |items: Vec<String>| format!("{{{}}}", items.join(","));
        let text = list(rows.iter().map(|row| list(row.iter().map(element).collect())).collect());
        let mut wanted = OwnedCells::default();
        wanted.writer().list(|out| {
            for row in &rows {
                out.list(|out| row.iter().for_each(|text| match text {
                    Some(text) => out.text(text),
                    None => out.null(),
                }));
            }
        });
        let found = decode(&array_of(Decoder::Text), text.as_bytes()).unwrap();
        prop_assert_eq!(found.cells(), wanted.cells());
    }

    #[test]
    fn integers_and_bytes_are_read_back(number: i64, bytes: Vec<u8>) {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let found = [decode(&Decoder::Int, number.to_string().as_bytes()), decode(&Decoder::Bytea, format!("\\x{hex}").as_bytes())];
        let found: Vec<_> = found.iter().flatten().flat_map(OwnedCells::cells).collect();
        prop_assert_eq!(found, [Cell::Int(number), Cell::Bytes(&bytes)]);
    }

    #[test]
    fn any_text_gives_one_cell_or_is_refused(text in "( BC|\\+00|\\\\x|[-0-9 :{},\"\\\\é]){0,14}") {
        for decoder in [Decoder::Int, Decoder::Bytea, Decoder::Date, Decoder::TimeTz, Decoder::TimestampTz] {
            for decoder in [array_of(decoder.clone()), decoder] {
                prop_assert!(decode(&decoder, text.as_bytes()).is_none_or(|cells| cells.cells().count() == 1));
            }
        }
    }

    #[test]
    fn only_a_known_tag_gives_a_message(tag: u8, rest in vec(prop_oneof![0..4_u8, any::<u8>()], 0..40)) {
        for tag in [tag, b'R', b'T', b'B', b'C'] {
            let body = [&b"w"[..], &[0; 24], &[tag], &rest].concat();
            prop_assert!(pgoutput::parse(&body).is_none() || b"BCRTIUDYOMA".contains(&tag));
        }
    }
}

#[test]
fn a_key_only_row_says_unknown_and_fills_only_what_it_has() {
    let key = Value::Text(b"long key");
    let bytes = [tuple_bytes(b'K', &[key, Value::Null]), tuple_bytes(b'N', &[Value::Unsent, Value::Unsent])].concat();
    let mut parser = TupleParser::default();
    let rows = parser.parse(&bytes, &[true, false]).unwrap().map(|row| values(row.unwrap()));
    assert_eq!(rows, [[key, Value::Unsent], [key, Value::Unsent]]);
}

#[test]
fn nesting_beyond_postgres_limit_is_refused() {
    let nested = |depth| decode(&array_of(Decoder::Int), ("{".repeat(depth) + &"}".repeat(depth)).as_bytes());
    assert!(nested(6).is_some() && nested(7).is_none() && nested(100_000).is_none());
}

#[test]
fn a_numeric_modifier_gives_precision_and_signed_scale() {
    let decimal = |precision, scale| Type::Decimal { precision, scale };
    let types = [-1, 786_438, 329_730].map(|modifier| Decoder::of_base_type(1700, modifier).1);
    assert_eq!(types, [decimal(None, None), decimal(Some(12), Some(2)), decimal(Some(5), Some(-2))]);
}
