//! Publications that someone else made, which are checked and never altered.

use acequia_sdk::{Error, Result};
use postgres_protocol::escape::escape_identifier;

use super::publication::{Publication, find};
use super::{Catalog, Server, Table, identity, json};
use crate::config::Operation;
use crate::names::TableName;

struct Theirs {
    name: String,
    publication: Publication,
    /// Sorted.
    published: Vec<TableName>,
}

impl Theirs {
    async fn find(catalog: &Catalog, name: &str) -> Result<Option<Self>> {
        const PUBLISHED: &str =
            "SELECT schemaname AS schema, tablename AS table FROM pg_publication_tables WHERE pubname = $1";
        let Some(publication) = find(catalog, name).await? else { return Ok(None) };
        let mut published: Vec<TableName> = catalog.rows(PUBLISHED, &[name]).await?;
        published.sort();
        Ok(Some(Self { name: name.to_owned(), publication, published }))
    }

    fn publishes(&self, table: &Table) -> bool {
        self.published.binary_search(table.name()).is_ok()
    }

    fn needs_identity(&self) -> bool {
        [Operation::Update, Operation::Delete].iter().any(|one| self.publication.operations.contains(one))
    }

    fn check(&self, table: &Table, server: &Server) -> Result<()> {
        let (name, sql, quoted) = (table.name(), table.name().sql(), escape_identifier(&self.name));
        let (theirs, alter) = (&self.publication, format!("ALTER PUBLICATION {quoted}"));
        let add = format!("{alter} ADD TABLE ONLY {sql}");
        let mut needed = table.capture.operations.iter().chain(table.needs_identity().then_some(&Operation::Truncate));
        let (flaw, remedy) = if table.is_partitioned() && !theirs.is_via_root {
            let remedy = format!("run `{alter} SET (publish_via_partition_root = true)`");
            (format!("does not publish {name} by its root"), remedy)
        } else if !self.publishes(table) {
            // Adding the table as it is would make the application's writes fail.
            let is_unsafe = self.needs_identity() && identity::blocks_writes(table, server);
            let first =
                if is_unsafe { "give the table and any partitions REPLICA IDENTITY FULL, and then " } else { "" };
            (format!("does not publish table {name}"), format!("{first}run `{add}`"))
        } else if theirs.members.get(&table.root.oid).is_some_and(|member| member.is_filtered) {
            let remedy = format!("run `{alter} DROP TABLE ONLY {sql}; {add}`");
            (format!("has a row filter or column list for {name}, which the copy would not apply"), remedy)
        } else if theirs.has_generated && table.root.has_generated {
            let remedy = format!("run `{alter} SET (publish_generated_columns = none)`");
            (format!("publishes generated columns of {name}, which the copy leaves out"), remedy)
        } else if let Some(missing) = needed.find(|operation| !theirs.operations.contains(operation)) {
            let fix = format!("{alter} SET (publish = 'insert, update, delete, truncate')");
            let remedy = format!("if each of its tables has a replica identity, run `{fix}`");
            (format!("does not publish {} for {name}", json(missing)), remedy)
        } else {
            return Ok(());
        };
        Err(Error::needs_operator(format!("publication {quoted}, which this connector did not create, {flaw}"))
            .hint(format!("{remedy}, or set `publication` to a new name")))
    }
}

/// Checks that each table is published, an insert-only one perhaps by the second of `names`. Gives those to stream from.
pub(super) async fn check(
    catalog: &Catalog,
    server: &Server,
    names: &[String; 2],
    tables: &[Table],
) -> Result<Vec<String>> {
    let main = Theirs::find(catalog, &names[0]).await?;
    let main = main.ok_or_else(|| Error::transient(format!("publication {} has just been dropped", names[0])))?;
    let inserts = Theirs::find(catalog, &names[1]).await?;
    let mut used = vec![main.name.clone()];
    for table in tables {
        let chosen = inserts.as_ref().filter(|_| !table.needs_identity() && !main.publishes(table)).unwrap_or(&main);
        chosen.check(table, server)?;
        if !used.contains(&chosen.name) {
            used.push(chosen.name.clone());
        }
    }
    Ok(used)
}
