//! Cuts the server's bytes into messages, in place, in one buffer that bulk reads fill.

use super::Failure;

const READ_BYTES: usize = 256 * 1024;
const HEADER_BYTES: usize = 5;

/// How much is kept of a message that is too large: enough to tell which table it is about.
const CUT_BYTES: usize = 64;

pub struct Frame<'a> {
    pub tag: u8,
    pub body: &'a [u8],
    /// The body's full size. Of one above the limit, `body` is only the start.
    pub size_bytes: usize,
}

impl Frame<'_> {
    pub fn is_cut(&self) -> bool {
        self.body.len() < self.size_bytes
    }
}

pub struct Frames {
    buffer: Vec<u8>,
    /// Where the next message starts. It is past the buffer's end while the rest of a cut message is yet to come.
    start: usize,
    body_max_bytes: usize,
}

impl Frames {
    pub fn new(body_max_bytes: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, body_max_bytes: body_max_bytes.max(CUT_BYTES) }
    }

    /// The next message's tag, its size, and how much of it is to be kept.
    #[inline]
    fn header(&self) -> Option<(u8, Option<usize>, usize)> {
        let [tag, length @ ..] = *self.buffer.get(self.start..)?.first_chunk::<HEADER_BYTES>()?;
        let size = (u32::from_be_bytes(length) as usize).checked_sub(4);
        Some((tag, size, size.map_or(0, |size| if size > self.body_max_bytes { CUT_BYTES } else { size })))
    }

    #[inline]
    pub fn has_next(&self) -> bool {
        self.header().is_some_and(|(_, _, kept)| self.start + HEADER_BYTES + kept <= self.buffer.len())
    }

    /// The next message, if it has arrived. An ErrorResponse is an error.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Frame<'_>>, Failure> {
        let Some((tag, size, kept)) = self.header() else { return Ok(None) };
        let size_bytes = size.ok_or_else(|| Failure::Protocol("a message with an impossible length".into()))?;
        let body_start = self.start + HEADER_BYTES;
        let Some(body) = self.buffer.get(body_start..body_start + kept) else { return Ok(None) };
        self.start = body_start + size_bytes;
        if tag == b'E' {
            return Err(Failure::from_response(body));
        }
        Ok(Some(Frame { tag, body, size_bytes }))
    }

    /// Drops what has been handed out, and gives the buffer with room to append to.
    pub fn room(&mut self) -> &mut Vec<u8> {
        let used = self.start.min(self.buffer.len());
        self.buffer.drain(..used);
        self.start -= used;
        let needed = self.header().map_or(0, |(_, _, kept)| HEADER_BYTES + kept).max(self.buffer.len());
        let capacity = if needed < READ_BYTES / 2 { READ_BYTES } else { needed + READ_BYTES };
        if self.buffer.capacity() < capacity {
            self.buffer.reserve_exact(capacity - self.buffer.len());
        } else if self.buffer.capacity() > 8 * capacity {
            self.buffer.shrink_to(capacity);
        }
        &mut self.buffer
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_survive_any_split_and_large_ones_are_cut(sizes in vec(0..300_usize, 0..8), piece in 1..400_usize) {
            let body = |size: usize| (0..size).map(|index| index as u8).collect::<Vec<_>>();
            let message = |size: &usize| [b"d", &(*size as u32 + 4).to_be_bytes()[..], &body(*size)].concat();
            let (mut frames, mut found) = (Frames::new(200), Vec::new());
            for piece in sizes.iter().flat_map(message).collect::<Vec<_>>().chunks(piece) {
                frames.room().extend_from_slice(piece);
                while let Some(frame) = frames.next().unwrap() {
                    found.push((frame.size_bytes, frame.body.to_vec()));
                }
            }
            let kept = sizes.iter().map(|&size| (size, body(if size > 200 { CUT_BYTES } else { size })));
            prop_assert_eq!(found, kept.collect::<Vec<_>>());
        }
    }
}
