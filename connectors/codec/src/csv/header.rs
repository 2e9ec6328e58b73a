//! Decides which row is the header. Rows above it are not records, so it takes evidence to pass over one,
//! and where two readings are plausible the user is asked.

use acequia_sdk::{Error, Result};

use super::sample::{Sample, Shape};
use crate::Options;

/// How far below the first wide row a better header is looked for.
const PREAMBLE_MAX_ROWS: usize = 20;

/// Gives the header's index, and the sample that it counts in.
pub(super) fn find<'a>(sample: Sample<'a>, options: &Options) -> Result<(Sample<'a>, usize)> {
    if options.csv.header_line.is_some() || sample.rows.is_empty() {
        return Ok((sample, 0));
    }
    let rows = &sample.rows[..];
    let first = (0..rows.len()).find(|&index| !is_title(&rows[index..]));
    let Some(first) = first.filter(|&first| !is_one_column(rows, first)) else {
        let is_split = rows[0].width > 1 || sample.is_separator_stated;
        let sample = if is_split { sample } else { sample.with_usual_separator(options) };
        let index = sample.rows.iter().position(|row| !row.first_cell.starts_with(b"# ")).unwrap_or(0);
        refuse_if_doubtful(&sample.rows[index..])?;
        return Ok((sample, index));
    };
    let index = match better_header(&rows[first..]).map(|distance| first + distance) {
        Some(later) if rows[later].follows_gap => later,
        Some(later) => return Err(doubt(&rows[first], &rows[later])),
        None if first > 0 && !is_clearly_below_titles(rows, first) => return Err(doubt(&rows[0], &rows[first])),
        None => first,
    };
    refuse_if_doubtful(&rows[index..])?;
    Ok((sample, index))
}

/// Whether the first of `rows` is a lone cell or a comment.
fn is_title(rows: &[Shape]) -> bool {
    let row = &rows[0];
    // `,value` heads a table whose first column is an index.
    if row.filled == 1 && (row.width, row.used) != (2, 2) {
        return true;
    }
    let is_comment = |row: &Shape| row.first_cell.starts_with(b"#") && row.first_cell.len() > 1;
    let below = rows.iter().position(|row| !is_comment(row)).map(|index| &rows[index..]);
    is_comment(row) && below.is_some_and(|below| below[0].width > row.width || names_figures(below))
}

/// Whether the row at `first` is just a value that happens to hold a separator.
fn is_one_column(rows: &[Shape], first: usize) -> bool {
    let below = &rows[first + 1..];
    let has_stray_end = below.is_empty() && first > 1 && !rows[first].follows_gap;
    first > 0
        && rows[0].width == 1
        && (has_stray_end || below.iter().filter(|row| row.width == 1).count() * 2 > below.len())
}

fn is_clearly_below_titles(rows: &[Shape], index: usize) -> bool {
    let (title, header) = (&rows[index - 1], &rows[index]);
    let is_set_apart = rows[1..=index].iter().any(|row| row.follows_gap) || title.first_cell.starts_with(b"#");
    let is_padded = title.width == header.width && header.width > 2;
    let is_phrase = index <= 2 && title.first_cell.contains(&b' ') && !header.is_spaced;
    let has_only_names = header.figures.is_empty();
    // A malformed row is reported as such once it is taken for the header.
    header.width == 0
        || (header.follows_gap && header.figures.first() != Some(&0))
        || (has_only_names && (is_set_apart || is_padded || is_phrase || names_figures(&rows[index..])))
}

/// A later row that is fuller than all above it and looks more like a header, as below `Exported:,2026-01-31`.
fn better_header(rows: &[Shape]) -> Option<usize> {
    if rows[0].width == 0 {
        return None;
    }
    let fuller = rows.iter().take(PREAMBLE_MAX_ROWS).position(|row| row.filled > rows[0].filled)?;
    (fuller..rows.len().min(PREAMBLE_MAX_ROWS)).find(|&index| {
        let (above, row, below) = (&rows[..index], &rows[index], &rows[index + 1..]);
        let is_wider = above.iter().all(|other| other.width < row.used);
        let is_followed = below.iter().filter(|other| other.width == row.width).count() * 2 > below.len();
        above.iter().all(|other| other.filled < row.filled)
            && row.figures.is_empty()
            && is_followed
            && (is_wider || names_figures(&rows[index..]))
    })
}

/// Whether the first of `rows` has only words, and the next has a figure.
fn names_figures(rows: &[Shape]) -> bool {
    matches!(rows, [names, next, ..] if names.figures.is_empty() && !next.figures.is_empty())
}

/// Refuses a header, the first of `rows`, that may as well be data or a title.
fn refuse_if_doubtful(rows: &[Shape]) -> Result<()> {
    let Some((header, below)) = rows.split_first() else { return Ok(()) };
    // Years and dates can name columns, but hardly the first.
    let is_like_next = header.has_amount && below.first().is_some_and(|next| next.figures == header.figures);
    if header.figures.first() == Some(&0) || is_like_next {
        let line = header.line();
        return Err(Error::needs_operator(format!("line {line} has numbers, so it looks like data and not a header"))
            .hint(format_args!("set `header_line: 0` if there is no header, or `header_line: {line}` if this is it")));
    }
    match below {
        [next, after, ..] if next.filled == header.used && next.figures.is_empty() => {
            // Some writers put an empty line after every row, which sets nothing apart.
            let is_set_apart = next.follows_gap && !after.follows_gap;
            let is_sentence = header.is_spaced && !next.is_spaced;
            let is_phrase = header.first_cell.contains(&b' ') && (is_sentence || header.width == 1);
            let is_title = (is_set_apart || is_sentence) && (is_phrase || names_figures(below));
            if is_title { Err(doubt(header, next)) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}

fn doubt(one: &Shape, other: &Shape) -> Error {
    Error::needs_operator(format!("either line {} or line {} could be the header", one.line(), other.line()))
        .hint("set `header_line` to the right one, and `separator` if there is only one column")
}
