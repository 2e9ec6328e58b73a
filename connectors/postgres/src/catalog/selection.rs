//! From the patterns in a config to the tables that they name.

use std::collections::BTreeMap;

use acequia_sdk::{Error, Result};
use serde::Deserialize;

use super::{Catalog, Server, Table, describe, identity};
use crate::PostgresSourceConfig;
use crate::config::{Operation, TableConfig};
use crate::names::{Pattern, TableName};

const CANDIDATES: &str = "
    SELECT c.oid::int8, json_build_object('schema', nspname, 'table', relname) AS name,
        relkind IN ('r', 'p') AS is_table,
        array(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relispartition AND relid <> c.oid)
            AS ancestors
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
    ORDER BY nspname, relname";

#[derive(Deserialize)]
struct Candidate {
    oid: u32,
    name: TableName,
    is_table: bool,
    /// The tables that it is a partition of.
    ancestors: Vec<u32>,
}

/// The tables to capture, each checked to be safe to publish.
pub async fn select(catalog: &Catalog, config: &PostgresSourceConfig, server: &Server) -> Result<Vec<Table>> {
    let candidates: Vec<Candidate> = catalog.rows(CANDIDATES, &[]).await?;
    let chosen =
        choose(config, &candidates).map_err(|error| error.context(format!("in database {}", server.database)))?;
    let row_operations = |entry: &TableConfig| &entry.operations - &[Operation::Truncate].into();
    let tables = describe(catalog, &chosen.iter().map(|(oid, entry)| (*oid, row_operations(entry))).collect()).await?;
    tables.iter().try_for_each(|table| identity::check(table, server))?;
    Ok(tables)
}

/// Gives each chosen table its entry: the one that names it, or else the first glob that matches it.
fn choose<'a>(config: &'a PostgresSourceConfig, candidates: &[Candidate]) -> Result<BTreeMap<u32, &'a TableConfig>> {
    let mut chosen = BTreeMap::new();
    let (globs, names): (Vec<_>, Vec<_>) = config.tables.iter().map(|entry| &entry.0).partition(|e| e.name.is_glob());
    for entry in names {
        let table = named(&entry.name, candidates)?;
        if chosen.insert(table.oid, entry).is_some_and(|earlier| earlier.operations != entry.operations) {
            return Err(Error::needs_operator(format!(
                "table {} is listed twice, with different operations",
                table.name
            ))
            .hint("remove one entry"));
        }
    }
    for entry in globs {
        let mut matches = candidates.iter().filter(|one| one.is_table && entry.name.matches(&one.name)).peekable();
        if matches.peek().is_none() {
            tracing::warn!("`{}` matches no table", entry.name);
        }
        for table in matches {
            chosen.entry(table.oid).or_insert(entry);
        }
    }
    let is_excluded = |one: &Candidate| config.exclude_tables.iter().any(|pattern| pattern.matches(&one.name));
    let excluded: Vec<_> = candidates.iter().filter(|one| is_excluded(one)).map(|one| one.oid).collect();
    chosen.retain(|oid, _| !excluded.contains(oid));
    for partition in candidates.iter().filter(|one| !one.ancestors.is_empty()) {
        let is_covered = partition.ancestors.iter().any(|oid| chosen.contains_key(oid));
        let is_named = chosen.get(&partition.oid).is_some_and(|entry| !entry.name.is_glob());
        let is_excluded_by_name = config.exclude_tables.iter().any(|p| !p.is_glob() && p.matches(&partition.name));
        if is_covered && (is_named || is_excluded_by_name) {
            let cause = format!("{} is a partition of a table that is captured as a whole", partition.name);
            return Err(Error::needs_operator(cause).hint("list either the partitioned table or its partitions"));
        }
        if is_covered || (!is_named && partition.ancestors.iter().any(|oid| excluded.contains(oid))) {
            chosen.remove(&partition.oid);
        }
    }
    if chosen.is_empty() {
        let remedy = suggestion(&config.tables[0].0.name, candidates);
        return Err(Error::needs_operator("`tables` and `exclude_tables` leave no table to capture").hint(remedy));
    }
    Ok(chosen)
}

fn named<'a>(pattern: &Pattern, candidates: &'a [Candidate]) -> Result<&'a Candidate> {
    let folded = pattern.folded();
    match candidates.iter().filter(|one| pattern.matches(&one.name)).min_by_key(|one| one.name != folded) {
        Some(found) if found.is_table => Ok(found),
        Some(found) => Err(Error::needs_operator(format!("{} is a view or a foreign table", found.name))
            .hint("list the tables that hold its rows")),
        None => {
            Err(Error::needs_operator(format!("table {folded} does not exist")).hint(suggestion(pattern, candidates)))
        }
    }
}

fn suggestion(pattern: &Pattern, candidates: &[Candidate]) -> String {
    let wanted = pattern.folded();
    let distance = |a: &str, b: &str| strsim::damerau_levenshtein(&a.to_lowercase(), &b.to_lowercase());
    let score = |name: &TableName| {
        let table = if pattern.is_glob() { 0 } else { distance(&name.table, &wanted.table) };
        (table, distance(&name.schema, &wanted.schema))
    };
    match candidates.iter().filter(|one| one.is_table).min_by_key(|one| score(&one.name)) {
        Some(nearest) => format!("correct `tables`: the nearest table is {}", nearest.name),
        None => "this database has no tables, so check the database in `url`".to_owned(),
    }
}
