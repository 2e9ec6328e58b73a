//! The zigzag varints of a record's fields.

use super::BadBatch;

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(super) fn take(input: &mut &[u8]) -> Result<i64, BadBatch> {
    let mut value = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first().ok_or(BadBatch::Malformed("a record ends inside a number"))?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((value >> 1).cast_signed() ^ -(value & 1).cast_signed());
        }
    }
    Err(BadBatch::Malformed("a number is longer than ten bytes"))
}

#[inline]
pub(super) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

/// Writes bytes after their length, which is -1 for none.
#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BadBatch> {
    match take(input)? {
        -1 => Ok(None),
        size => usize::try_from(size)
            .ok()
            .and_then(|size| input.split_off(..size))
            .map(Some)
            .ok_or(BadBatch::Malformed("a length reaches past its record")),
    }
}
