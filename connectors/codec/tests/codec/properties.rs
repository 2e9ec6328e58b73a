//! Whatever the pieces and wherever it resumes, a reader gives the same records.

use fastrand::Rng;

use super::*;

const FORMATS: [Format; 3] = [Format::Lines, Format::Jsonl, Format::Csv];

fn text(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

/// A well-formed file, and its values. One in four is longer than what is sampled for the layout.
fn file(random: &mut Rng, format: Format) -> (Vec<u8>, Vec<String>) {
    let ending = ["\n", "\r\n", "\r"][random.usize(..3)];
    let separator = [",", ";", "\t"][random.usize(..3)];
    let mut lines = Vec::from_iter((format == Format::Csv).then(|| ["id", "text"].join(separator)));
    let mut values = Vec::new();
    let (rows, most) = if random.u8(..4) == 0 { (500, 200) } else { (random.usize(2..20), 8) };
    for id in 0..rows {
        let (line, value) = match format {
            Format::Csv => {
                let cell = text(random, &["a", "é", "😀", " ", ",", ";", "\t", "\"", "\n", "\r\n"], most);
                (format!("{id}{separator}\"{}\"", cell.replace('"', "\"\"")), format!("{id}|{cell}"))
            }
            _ => {
                let line = format!("[{id},\"{}\"]", text(random, &["a", "é", "😀", " ", "\\n"], most));
                (line.clone(), line)
            }
        };
        lines.extend((format != Format::Lines && random.u8(..8) == 0).then(String::new));
        lines.push(line);
        values.push(value);
    }
    let text = lines.join(ending) + if random.bool() { ending } else { "" };
    let bytes = match random.u8(..3) {
        0 => text.into_bytes(),
        1 => format!("\u{feff}{text}").into_bytes(),
        _ => utf16(&format!("\u{feff}{text}")),
    };
    (bytes, values)
}

fn check_pieces_and_resumes(random: &mut Rng, options: Options, input: &[u8], whole: &Read, seed: u64) {
    let most = [3, 100, 20_000][random.usize(usize::from(input.len() > 10_000)..3)];
    let pieces = read_in_pieces(Reader::new(options), input, End::Complete, || random.usize(1..=most));
    assert_eq!(&pieces, whole, "seed {seed}");
    for _ in 0..whole.positions.len().min(3) {
        let done = random.usize(1..=whole.positions.len());
        let reader = Reader::resume(options, whole.positions[done - 1]);
        let rest = read_in_pieces(reader, input, End::Complete, || random.usize(1..=most));
        assert_eq!((&rest.values[..], &rest.lines[..]), (&whole.values[done..], &whole.lines[done..]), "seed {seed}");
        assert_eq!((&rest.positions[..], &rest.error), (&whole.positions[done..], &whole.error), "seed {seed}");
    }
}

#[test]
fn what_was_written_is_read_in_any_pieces_and_from_any_position() {
    for seed in 0..150 {
        let (mut random, format) = (Rng::with_seed(seed), FORMATS[seed as usize % 3]);
        let (input, values) = file(&mut random, format);
        let whole = read(options(format), &input);
        assert_eq!((&whole.error, &whole.values), (&None, &values), "seed {seed}");
        check_pieces_and_resumes(&mut random, options(format), &input, &whole, seed);
    }
}

#[test]
fn a_half_written_file_never_gives_a_cut_record() {
    for seed in 0..300 {
        let (mut random, format) = (Rng::with_seed(seed), FORMATS[seed as usize % 3]);
        let (input, values) = file(&mut random, format);
        let half = &input[..random.usize(..input.len())];
        let read = read_in_pieces(Reader::new(options(format)), half, End::Paused, || usize::MAX);
        assert_eq!((&read.error, &read.values[..]), (&None, &values[..read.values.len()]), "seed {seed}");
    }
}

#[test]
fn nonsense_gives_the_same_records_and_error_however_it_is_read() {
    let pieces = ["a", "b", "1", "é", ",", ",", ";", "\t", "\"", "\n", "\n", "\r", " ", "#", "sep=", "{}", "\0"];
    for seed in 0..6000 {
        let mut random = Rng::with_seed(seed);
        let header_line = (random.u8(..4) == 0).then(|| random.u32(..4));
        let csv = CsvOptions { header_line, pad_short_rows: random.bool(), separator: None };
        let format = [Format::Lines, Format::Jsonl, Format::Csv, Format::Csv, Format::Tsv][random.usize(..5)];
        let options = Options { csv, record_max_bytes: random.usize(4..60), ..options(format) };
        let input = text(&mut random, &pieces, 40);
        check_pieces_and_resumes(&mut random, options, input.as_bytes(), &read(options, &input), seed);
    }
}
