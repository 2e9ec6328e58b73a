//! The file source: reads each file that matches its paths, once the file is complete.

mod ledger;
mod listing;
mod output;
mod pattern;
mod reading;
mod spool;
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod watch;

use std::path::Path;
use std::time::Duration;

use acequia_codec::{CsvOptions, Encoding, Format, Options, Separator};
use acequia_sdk::settings::{Period, Problem, Settings};
use acequia_sdk::{CancellationToken, Error, Result, Source, SourceConfig, SourceIo, Task, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use self::pattern::Pattern;
use self::spool::Spool;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSourceConfig {
    /// Files or globs, such as `in/*.csv` and `logs/**/*.log`.
    pub paths: Vec<String>,
    /// How to read the files. By default each file's extension decides.
    pub format: Option<Format>,
    /// How long a file must be left unchanged to count as complete, unless it was renamed in.
    #[serde(default = "five_seconds")]
    pub complete_after: Period,
    /// The encoding of files without a byte order mark. By default UTF-8.
    #[serde(default)]
    pub encoding: Encoding,
    /// CSV: what separates the cells. By default the first rows decide.
    pub separator: Option<Separator>,
    /// CSV: the line that names the columns, or 0 if none does. By default the first rows decide.
    pub header_line: Option<u32>,
    /// CSV: whether a row with too few cells gets nulls for the rest. Otherwise it is a bad record.
    #[serde(default)]
    pub pad_short_rows: bool,
}

fn five_seconds() -> Period {
    Period(Duration::from_secs(5))
}

impl FileSourceConfig {
    fn options(&self, path: &Path, record_max_bytes: usize) -> Result<Options> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let format = match (self.format, extension.as_str()) {
            (None | Some(Format::Csv), "tsv") => Format::Tsv,
            (Some(format), _) => format,
            (None, "csv") => Format::Csv,
            (None, "jsonl" | "ndjson") => Format::Jsonl,
            (None, "txt" | "log") => Format::Lines,
            (None, "gz" | "zst" | "bz2" | "xz" | "lz4" | "zip" | "xlsx" | "xls" | "parquet" | "avro") => {
                return Err(Error::needs_operator(format!("a .{extension} file is compressed or binary"))
                    .hint("unpack it or save it as text, or narrow `paths` to leave it out"));
            }
            (None, _) => {
                return Err(Error::needs_operator("the file's extension does not say how to read it")
                    .hint("set `format` to `lines`, `jsonl` or `csv`, or narrow `paths` to leave it out"));
            }
        };
        let Self { separator, header_line, pad_short_rows, encoding, .. } = *self;
        Ok(Options { format, encoding, csv: CsvOptions { separator, header_line, pad_short_rows }, record_max_bytes })
    }
}

impl Settings for FileSourceConfig {
    fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.paths.is_empty() {
            problems
                .push(Problem::new(&["paths"], "there is nothing to read; list a file or a glob such as `in/*.csv`"));
        }
        for (index, path) in self.paths.iter().enumerate() {
            if let Err(error) = Pattern::new(path) {
                problems.push(Problem::new(&["paths", &index.to_string()], error));
            }
        }
        if matches!(self.format, Some(Format::Lines | Format::Jsonl)) {
            let for_csv = [
                ("separator", self.separator.is_some()),
                ("header_line", self.header_line.is_some()),
                ("pad_short_rows", self.pad_short_rows),
            ];
            for (key, _) in for_csv.into_iter().filter(|(_, is_set)| *is_set) {
                problems
                    .push(Problem::new(&[key], format!("`{key}` is only for CSV; remove it, or set `format: csv`")));
            }
        }
        problems
    }
}

impl SourceConfig for FileSourceConfig {
    const NAME: &'static str = "file";

    fn build(self, task: Task) -> Box<dyn Source> {
        Box::new(FileSource { config: self, task })
    }
}

struct FileSource {
    config: FileSourceConfig,
    task: Task,
}

#[async_trait]
impl Source for FileSource {
    /// All the work is on a thread of its own: it blocks on files, and would hold one of tokio's pool for ever.
    async fn run(self: Box<Self>, io: SourceIo) -> Result<()> {
        let stop: CancellationToken = io.stop.child_token();
        let _stop_on_drop = stop.clone().drop_guard();
        let (runtime, span) = (tokio::runtime::Handle::current(), tracing::Span::current());
        let (done, outcome) = tokio::sync::oneshot::channel();
        let work = move || {
            let _span = span.entered();
            let spool = Spool::new(self.config, self.task, SourceIo { stop, ..io }, runtime);
            let _ = done.send(spool.and_then(Spool::run));
        };
        std::thread::Builder::new().name("file-source".into()).spawn(work).map_err(Error::transient)?;
        outcome.await.unwrap_or_else(|_| Err(Error::needs_operator("the thread that reads the files panicked")))
    }
}
