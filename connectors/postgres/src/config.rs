//! The settings under `source: {postgres: …}`.

use std::collections::BTreeSet;
use std::str::FromStr;

use acequia_sdk::settings::{Problem, Secret, Settings, Shorthand};
use acequia_sdk::{Source, SourceConfig, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::connect::parse_url;
use crate::names::{NAME_MAX_BYTES, Pattern, is_plain};
use crate::source::PostgresSource;

const COPY_PARALLELISM_MAX: usize = 32;

/// Copies tables from Postgres, then streams their changes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostgresSourceConfig {
    /// The database, as `postgres://user:password@host:5432/database?sslmode=prefer`.
    pub(crate) url: Secret,
    /// Takes the place of the password in `url`, and needs no escaping.
    pub(crate) password: Option<Secret>,
    /// The tables to capture, such as `public.orders`, `orders` or `sales.*`.
    pub(crate) tables: Vec<Shorthand<TableConfig>>,
    /// Tables to leave out although `tables` matches them.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub(crate) exclude_tables: Vec<Pattern>,
    /// The replication slot. By default, the cluster's name and the connector's, joined by `_`.
    pub(crate) slot: Option<String>,
    /// The publication. By default, the slot's name. One that someone else made is never altered.
    pub(crate) publication: Option<String>,
    /// How many connections copy existing rows at once.
    #[serde(default = "default_copy_parallelism")]
    pub(crate) copy_parallelism: usize,
}

fn default_copy_parallelism() -> usize {
    2
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    /// A table, or several with `*`.
    #[schemars(with = "String")]
    pub name: Pattern,
    /// The changes to capture; all by default. With `[insert]` the table needs no replica identity.
    #[serde(default = "all_operations")]
    pub operations: Operations,
}

impl FromStr for TableConfig {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { name: text.parse()?, operations: all_operations() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Insert,
    Update,
    Delete,
    /// Captured whether it is listed or not, as a copy that starts again relies on it.
    Truncate,
}

pub type Operations = BTreeSet<Operation>;

/// The operations that change single rows.
pub fn all_operations() -> Operations {
    [Operation::Insert, Operation::Update, Operation::Delete].into()
}

impl Settings for PostgresSourceConfig {
    fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut refuse = |path: &[&str], message: &str| problems.push(Problem::new(path, message));
        if let Err(error) = parse_url(self.url.expose()) {
            refuse(&["url"], &error.to_string());
        }
        if self.tables.is_empty() {
            refuse(&["tables"], "no table is listed; name at least one, as in `public.orders` or `public.*`");
        }
        for (index, _) in self.tables.iter().enumerate().filter(|(_, table)| table.0.operations.is_empty()) {
            let message = "no operation is listed; choose from `insert`, `update` and `delete`";
            refuse(&["tables", &index.to_string(), "operations"], message);
        }
        if self.slot.as_ref().is_some_and(|slot| !is_plain(slot) || slot.len() > NAME_MAX_BYTES) {
            refuse(&["slot"], "Postgres does not allow this name; use 1 to 63 lower-case letters, digits and `_`");
        }
        if self.publication.as_ref().is_some_and(|name| !(1..=NAME_MAX_BYTES).contains(&name.len())) {
            refuse(&["publication"], "Postgres does not allow this name; use 1 to 63 bytes");
        }
        if !(1..=COPY_PARALLELISM_MAX).contains(&self.copy_parallelism) {
            refuse(&["copy_parallelism"], &format!("out of range; choose from 1 to {COPY_PARALLELISM_MAX}"));
        }
        problems
    }
}

impl SourceConfig for PostgresSourceConfig {
    const NAME: &'static str = "postgres";
    const STREAM_LABELS: &'static [&'static str] = &["schema", "table"];

    fn build(self, task: Task) -> Box<dyn Source> {
        Box::new(PostgresSource { config: self, task })
    }
}
