//! Writes typed rows as plain JSON, readable and lossless.
//!
//! Decimals and times are strings, bytes are base64, and a float that JSON cannot hold is `"NaN"`, `"Infinity"`
//! or `"-Infinity"`. A cell that the origin did not send is left out, so it is never taken for a value or a NULL.

use acequia_sdk::{Cell, Cells, Schema, Type};
use base64::prelude::{BASE64_STANDARD, Engine};
use json_escape_simd::escape_into;

/// A row's cells do not fit its schema, which is a fault in the connector.
#[derive(Debug, PartialEq)]
pub(crate) struct Mismatch;

/// How to write the rows of one schema.
pub(crate) struct RowPlan(Vec<FieldPlan>);

struct FieldPlan {
    /// `,"name":`
    prefix: Vec<u8>,
    value: ValuePlan,
}

enum ValuePlan {
    Scalar,
    Float32,
    List(Box<ValuePlan>),
    Row(RowPlan),
}

impl RowPlan {
    pub fn new(schema: &Schema) -> Self {
        let plan = |field: &acequia_sdk::Field| {
            let mut prefix = vec![b','];
            escape_into(&field.name, &mut prefix);
            prefix.push(b':');
            FieldPlan { prefix, value: ValuePlan::new(&field.ty) }
        };
        Self(schema.fields.iter().map(plan).collect())
    }

    pub fn write(&self, mut cells: Cells<'_>, out: &mut Vec<u8>) -> Result<(), Mismatch> {
        let start = out.len();
        for field in &self.0 {
            let cell = cells.next().ok_or(Mismatch)?;
            if !matches!(cell, Cell::Unchanged) {
                out.extend_from_slice(&field.prefix);
                field.value.write(cell, out)?;
            }
        }
        enclose(out, start, *b"{}");
        if cells.next().is_some() { Err(Mismatch) } else { Ok(()) }
    }
}

impl ValuePlan {
    fn new(ty: &Type) -> Self {
        match ty {
            Type::Float32 => Self::Float32,
            Type::List(item) => Self::List(Box::new(Self::new(item))),
            Type::Row(schema) => Self::Row(RowPlan::new(schema)),
            _ => Self::Scalar,
        }
    }

    #[inline(always)]
    fn write(&self, cell: Cell<'_>, out: &mut Vec<u8>) -> Result<(), Mismatch> {
        match (cell, self) {
            (Cell::Text(text), _) => escape_into(text, out),
            (Cell::Int(number), _) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            (Cell::Null, _) => out.extend_from_slice(b"null"),
            (Cell::Bool(true), _) => out.extend_from_slice(b"true"),
            (Cell::Bool(false), _) => out.extend_from_slice(b"false"),
            (Cell::Float(number), _) => write_float(number, matches!(self, Self::Float32), out),
            (Cell::Bytes(bytes), _) => write_base64(bytes, out),
            (Cell::Row(cells), Self::Row(plan)) => plan.write(cells, out)?,
            (Cell::List(items), Self::List(item)) => self.write_list(item, items, out)?,
            (Cell::Row(_) | Cell::List(_) | Cell::Unchanged, _) => return Err(Mismatch),
        }
        Ok(())
    }

    fn write_list(&self, item: &Self, items: Cells<'_>, out: &mut Vec<u8>) -> Result<(), Mismatch> {
        let start = out.len();
        for cell in items {
            out.push(b',');
            // A list may have more dimensions than its type says.
            let is_dimension = matches!(cell, Cell::List(_)) && !matches!(item, Self::List(_));
            if is_dimension { self } else { item }.write(cell, out)?;
        }
        enclose(out, start, *b"[]");
        Ok(())
    }
}

/// Every member since `start` was written after a comma. The first comma becomes the opening bracket.
#[inline]
fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

fn write_float(number: f64, is_f32: bool, out: &mut Vec<u8>) {
    let mut digits = zmij::Buffer::new();
    let text = match number {
        f64::INFINITY => "\"Infinity\"",
        f64::NEG_INFINITY => "\"-Infinity\"",
        _ if number.is_nan() => "\"NaN\"",
        _ if is_f32 => digits.format_finite(number as f32),
        _ => digits.format_finite(number),
    };
    out.extend_from_slice(text.as_bytes());
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len() + 1;
    // The quotes at both ends stay, and the encoder overwrites those between them.
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("the room is computed above");
}

#[cfg(test)]
mod tests {
    use acequia_sdk::{CellsWriter, Field, OwnedCells};
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn write(types: Vec<(&str, Type)>, fill: impl FnOnce(&mut CellsWriter<'_>)) -> Result<String, Mismatch> {
        let schema = Schema::new("t", types.into_iter().map(|(name, ty)| Field::nullable(name, ty)).collect());
        let (mut cells, mut out) = (OwnedCells::default(), Vec::new());
        fill(&mut cells.writer());
        RowPlan::new(&schema).write(cells.cells(), &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn an_unchanged_cell_is_left_out_and_a_null_is_not() {
        let types = || vec![("a", Type::Text), ("b", Type::Text)];
        let one = write(types(), |row| {
            row.unchanged();
            row.null();
        });
        assert_eq!(one.unwrap(), r#"{"b":null}"#);
        assert_eq!(write(types(), |row| (0..2).for_each(|_| row.unchanged())).unwrap(), "{}");
    }

    #[test]
    fn floats_keep_their_shortest_digits_in_lists_of_any_depth() {
        let json = write(vec![("a", Type::List(Box::new(Type::Float32)))], |row| {
            row.list(|outer| {
                outer.list(|inner| {
                    [0.1_f32, f32::NAN, f32::NEG_INFINITY].iter().for_each(|n| inner.float(f64::from(*n)))
                });
                outer.list(|_| ());
            });
        });
        assert_eq!(json.unwrap(), r#"{"a":[[0.1,"NaN","-Infinity"],[]]}"#);
    }

    #[test]
    fn a_row_that_does_not_fit_its_schema_is_refused() {
        assert_eq!(write(vec![("a", Type::Text)], |_| ()), Err(Mismatch));
        assert_eq!(write(vec![], |row| row.null()), Err(Mismatch));
        assert_eq!(write(vec![("a", Type::Text)], |row| row.row(|_| ())), Err(Mismatch));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn serde_json_reads_back_what_was_written(
            name in "x[\\x00-\\x7f]{0,8}",
            text in "([\\x00-\\x7f]|\\PC){0,150}",
            int: i64,
            bytes: Vec<u8>,
        ) {
            let written = write(vec![(&name, Type::Text), ("int", Type::Int64), ("bytes", Type::Bytes)], |row| {
                row.text(&text);
                row.int(int);
                row.bytes(&bytes);
            }).unwrap();
            prop_assert!(!written.contains(['\n', '\r']));
            let expected = json!({ name: text, "int": int, "bytes": BASE64_STANDARD.encode(bytes) });
            prop_assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), expected);
        }
    }
}
