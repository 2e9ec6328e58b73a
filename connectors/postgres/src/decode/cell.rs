//! One value, from Postgres' text to a cell in its canonical form.

use acequia_sdk::{CellsWriter, Type};

use super::{array, time};

/// How to read the values of one Postgres type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoder {
    Bool,
    Int,
    Float32,
    Float64,
    /// Postgres' text is the canonical form.
    Text,
    Bytea,
    Date,
    TimeTz,
    Timestamp,
    TimestampTz,
    Array {
        element: Box<Decoder>,
        delimiter: u8,
    },
}

/// Memory that is reused from value to value.
#[derive(Default)]
pub struct Scratch {
    bytes: Vec<u8>,
    /// Unescaped array elements: one buffer for each array that is being read inside another.
    pub(super) elements: Vec<Vec<u8>>,
}

impl Decoder {
    /// For a type that is neither an array nor a domain. The numbers are the fixed oids of built-in types.
    pub fn of_base_type(oid: u32, modifier: i32) -> (Self, Type) {
        let precision = u8::try_from(modifier).ok();
        match oid {
            16 => (Self::Bool, Type::Bool),
            17 => (Self::Bytea, Type::Bytes),
            20 | 26 => (Self::Int, Type::Int64),
            21 => (Self::Int, Type::Int16),
            23 => (Self::Int, Type::Int32),
            114 | 3802 => (Self::Text, Type::Json),
            700 => (Self::Float32, Type::Float32),
            701 => (Self::Float64, Type::Float64),
            1082 => (Self::Date, Type::Date),
            1083 => (Self::Text, Type::Time { precision }),
            1114 => (Self::Timestamp, Type::Timestamp { precision }),
            1184 => (Self::TimestampTz, Type::TimestampTz { precision }),
            1186 => (Self::Text, Type::Interval),
            1266 => (Self::TimeTz, Type::TimeTz { precision }),
            1700 => {
                // Above an offset of 4: the precision in the high half, and a signed scale in the low 11 bits.
                let packed = (modifier >= 4).then(|| modifier - 4);
                let scale = packed.map(|packed| (((packed & 0x7ff) ^ 0x400) - 0x400) as i16);
                (Self::Text, Type::Decimal { precision: packed.map(|packed| (packed >> 16) as u16), scale })
            }
            2950 => (Self::Text, Type::Uuid),
            _ => (Self::Text, Type::Text),
        }
    }

    /// Gives `None` for text that Postgres does not print for this type.
    #[inline]
    pub fn write(&self, text: &[u8], out: &mut CellsWriter<'_>, scratch: &mut Scratch) -> Option<()> {
        let utf8 = || str::from_utf8(text).ok();
        match self {
            Self::Text => out.text(utf8()?),
            Self::Int => out.int(integer(text)?),
            Self::Bool => out.bool(match text {
                b"t" => true,
                b"f" => false,
                _ => return None,
            }),
            Self::Float32 => out.float(utf8()?.parse::<f32>().ok()?.into()),
            Self::Float64 => out.float(utf8()?.parse().ok()?),
            Self::Bytea => out.bytes(unhex(text, &mut scratch.bytes)?),
            Self::Date => time::date(utf8()?, out)?,
            Self::TimeTz => time::time_with_zone(utf8()?, out)?,
            Self::Timestamp => time::timestamp(utf8()?, false, out)?,
            Self::TimestampTz => time::timestamp(utf8()?, true, out)?,
            // An array with its own lower bound, as in `[0:1]={a,b}`, has no list form.
            Self::Array { .. } if text.starts_with(b"[") => out.text(utf8()?),
            Self::Array { element, delimiter } => array::write(text, element, *delimiter, out, scratch)?,
        }
        Some(())
    }
}

#[inline]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    // Nineteen digits cannot overflow the sum.
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    let magnitude = digits.iter().try_fold(0, add)?;
    if digits.len() < text.len() { 0_i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

fn unhex<'a>(text: &[u8], bytes: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let (pairs, []) = text.strip_prefix(b"\\x")?.as_chunks::<2>() else { return None };
    let nibble = |digit: u8| (digit & 0xf) + 9 * (digit >> 6 & 1);
    bytes.clear();
    bytes.extend(pairs.iter().map(|[high, low]| nibble(*high) << 4 | nibble(*low)));
    Some(bytes)
}
