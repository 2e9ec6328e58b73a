//! Publications: ours are kept equal to the config, and anyone else's is only checked.

use std::collections::BTreeMap;

use acequia_sdk::{Error, Result};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

use super::{Catalog, Server, Table, describe, identity, json};
use crate::config::{Operation, all_operations};
use crate::names::{TableName, inserts_publication};
use crate::offsets::Origin;

const PUBLICATION: &str = "
    SELECT obj_description(p.oid, 'pg_publication') AS comment, pubviaroot AS is_via_root,
        coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS has_generated,
        array_remove(ARRAY[CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
            CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END], NULL) AS operations,
        (SELECT coalesce(json_object_agg(prrelid, json_build_object(
                'membership', r.oid::int8, 'name', json_build_object('schema', nspname, 'table', relname),
                'is_filtered', coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)), '{}')
            FROM pg_publication_rel r JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
            WHERE prpubid = p.oid) AS members
    FROM pg_publication p WHERE pubname = $1";

#[derive(Deserialize)]
struct Publication {
    comment: Option<String>,
    is_via_root: bool,
    has_generated: bool,
    operations: Vec<Operation>,
    /// The tables that it names one by one, by oid.
    members: BTreeMap<u32, Member>,
}

#[derive(Deserialize)]
struct Member {
    membership: u32,
    name: TableName,
    is_filtered: bool,
}

async fn find(catalog: &Catalog, name: &str) -> Result<Option<Publication>> {
    Ok(catalog.rows(PUBLICATION, &[name]).await?.pop())
}

/// The comment that marks a publication as ours. It is written in the transaction that creates it.
fn mark(origin: &Origin) -> String {
    format!("Managed by Acequia for replication slot {}", origin.slot)
}

/// Makes sure that `tables` are published, notes their memberships, and gives the publications to stream from.
pub async fn ensure(
    catalog: &Catalog,
    server: &Server,
    origin: &Origin,
    has_position: bool,
    tables: &mut [Table],
) -> Result<Vec<String>> {
    let mut names = vec![origin.publication.clone(), inserts_publication(&origin.publication)];
    match find(catalog, &names[0]).await? {
        Some(theirs) if theirs.comment != Some(mark(origin)) => {
            names.pop();
            check(catalog, &names[0], &theirs, tables).await?;
        }
        _ => maintain(catalog, server, origin, &names, has_position, tables).await?,
    }
    for name in &names {
        let members = find(catalog, name).await?.map(|publication| publication.members).unwrap_or_default();
        for table in &mut *tables {
            if let Some(member) = members.get(&table.root.oid) {
                table.capture.membership = member.membership;
            }
        }
    }
    Ok(names)
}

async fn maintain(
    catalog: &Catalog,
    server: &Server,
    origin: &Origin,
    names: &[String],
    has_position: bool,
    tables: &[Table],
) -> Result<()> {
    let role = escape_identifier(&server.role);
    let mut statements = Vec::new();
    for (name, (has_updates, publish)) in names.iter().zip([(true, "insert, update, delete"), (false, "insert")]) {
        let quoted = escape_identifier(name);
        let mut members = match find(catalog, name).await? {
            Some(ours) if ours.comment == Some(mark(origin)) => ours.members,
            Some(_) => {
                return Err(Error::needs_operator(format!("publication {quoted} exists, and is not this connector's"))
                    .hint("drop it, or set `publication` to another name"));
            }
            // Decoding looks a publication up as of each change, so one made now is of no use for the backlog.
            None if has_position => return Err(super::slot::gap(&format!("publication {quoted} has been dropped"))),
            None => {
                let options = format!("publish = '{publish}, truncate', publish_via_partition_root = true");
                statements.push(format!("CREATE PUBLICATION {quoted} WITH ({options})"));
                statements.push(format!("COMMENT ON PUBLICATION {quoted} IS {}", escape_literal(&mark(origin))));
                BTreeMap::new()
            }
        };
        let wanted = tables.iter().filter(|table| table.needs_identity() == has_updates);
        let added: Vec<_> = wanted.filter(|table| members.remove(&table.root.oid).is_none()).collect();
        if let Some(table) = added.iter().find(|table| !table.root.is_owned) {
            let (name, sql) = (table.name(), table.name().sql());
            return Err(Error::needs_operator(format!("role {role} does not own table {name}, so cannot publish it"))
                .hint(format!("run `ALTER TABLE {sql} OWNER TO {role}`, or {}", ask_an_owner(&origin.publication))));
        }
        let changes = [
            ("DROP", members.values().map(|member| &member.name).collect::<Vec<_>>()),
            ("ADD", added.iter().map(|table| table.name()).collect()),
        ];
        for (verb, tables) in changes.iter().filter(|(_, tables)| !tables.is_empty()) {
            let tables: Vec<_> = tables.iter().map(|table| format!("ONLY {}", table.sql())).collect();
            statements.push(format!("ALTER PUBLICATION {quoted} {verb} TABLE {}", tables.join(", ")));
        }
    }
    if statements.is_empty() {
        return Ok(());
    }
    catalog.execute(format!("BEGIN READ WRITE; {}; COMMIT", statements.join("; "))).await.map_err(|failure| {
        let is_forbidden = failure.code() == "42501";
        let error = Error::from(failure).context(format!("cannot set up publication {}", origin.publication));
        let grant = format!("GRANT CREATE ON DATABASE {} TO {role}", escape_identifier(&server.database));
        if is_forbidden {
            error.hint(format!("run `{grant}`, or {}", ask_an_owner(&origin.publication)))
        } else {
            error
        }
    })
}

fn ask_an_owner(publication: &str) -> String {
    format!("have the tables' owner run `CREATE PUBLICATION {} FOR TABLE …`", escape_identifier(publication))
}

async fn check(catalog: &Catalog, name: &str, theirs: &Publication, tables: &[Table]) -> Result<()> {
    const PUBLISHED: &str =
        "SELECT schemaname AS schema, tablename AS table FROM pg_publication_tables WHERE pubname = $1";
    let mut published: Vec<TableName> = catalog.rows(PUBLISHED, &[name]).await?;
    published.sort();
    let quoted = escape_identifier(name);
    for table in tables {
        let (name, sql) = (table.name(), table.name().sql());
        let is_published = published.binary_search(name).is_ok();
        let mut needed = table.capture.operations.iter().chain(table.needs_identity().then_some(&Operation::Truncate));
        let (flaw, fix) = if table.is_partitioned() && !theirs.is_via_root {
            (format!("does not publish {name} by its root"), "SET (publish_via_partition_root = true)".to_owned())
        } else if !is_published {
            (format!("does not publish table {name}"), format!("ADD TABLE ONLY {sql}"))
        } else if theirs.members.get(&table.root.oid).is_some_and(|member| member.is_filtered) {
            let fix = format!("DROP TABLE ONLY {sql}; ALTER PUBLICATION {quoted} ADD TABLE ONLY {sql}");
            (format!("has a row filter or column list for {name}, which the copy would not apply"), fix)
        } else if theirs.has_generated && table.root.has_generated {
            let fix = "SET (publish_generated_columns = none)".to_owned();
            (format!("publishes generated columns of {name}, which the copy leaves out"), fix)
        } else if let Some(missing) = needed.find(|operation| !theirs.operations.contains(operation)) {
            let fix = "SET (publish = 'insert, update, delete, truncate')".to_owned();
            (format!("does not publish {} for {name}", json(missing)), fix)
        } else {
            continue;
        };
        return Err(Error::needs_operator(format!(
            "publication {quoted}, which this connector did not create, {flaw}"
        ))
        .hint(format!("run `ALTER PUBLICATION {quoted} {fix}`, or set `publication` to a new name")));
    }
    Ok(())
}

/// Drops the publications that were made for a slot which the connector has left.
pub async fn release(catalog: &Catalog, origin: &Origin) -> Result<()> {
    for name in [inserts_publication(&origin.publication), origin.publication.clone()] {
        if find(catalog, &name).await?.is_some_and(|found| found.comment == Some(mark(origin))) {
            catalog.execute(format!("BEGIN READ WRITE; DROP PUBLICATION {}; COMMIT", escape_identifier(&name))).await?;
        }
    }
    Ok(())
}

/// Takes out of our publication each table that has lost its replica identity, whatever the config says of it.
pub async fn withdraw_unsafe(catalog: &Catalog, server: &Server, origin: Option<&Origin>) -> Result<()> {
    let Some(origin) = origin else { return Ok(()) };
    let ours = find(catalog, &origin.publication).await?.filter(|found| found.comment == Some(mark(origin)));
    let members = ours.iter().flat_map(|ours| ours.members.keys()).map(|oid| (*oid, all_operations())).collect();
    let quoted = escape_identifier(&origin.publication);
    for table in describe(catalog, &members).await?.iter().filter(|table| identity::blocks_writes(table, server)) {
        let (name, sql) = (table.name(), table.name().sql());
        let statement = format!("ALTER PUBLICATION {quoted} DROP TABLE ONLY {sql}");
        catalog.execute(format!("BEGIN READ WRITE; {statement}; COMMIT")).await.map_err(|failure| {
            Error::from(failure)
                .context(format!("UPDATE and DELETE fail on table {name}, which has lost its replica identity"))
                .hint(format!("run `{statement}`"))
        })?;
        tracing::warn!(
            "table {name} has lost its replica identity, and is taken out of publication {quoted} so that UPDATE and \
             DELETE on it work; it is copied again once that is fixed"
        );
    }
    Ok(())
}

/// Finds a captured name whose changes the stream no longer carries: another table has taken it, or it has left
/// the publication.
pub async fn find_displaced(catalog: &Catalog, tables: &[Table]) -> Result<Option<TableName>> {
    const SQL: &str = r#"
        SELECT schema, "table"
        FROM json_to_recordset($1::json) AS captured (schema name, "table" name, oid oid, membership oid)
        JOIN pg_namespace n ON nspname = schema JOIN pg_class c ON relnamespace = n.oid AND relname = "table"
        WHERE c.oid <> captured.oid
            OR (membership <> 0 AND NOT EXISTS (SELECT FROM pg_publication_rel r WHERE r.oid = membership))
        LIMIT 1"#;
    let captured = tables.iter().map(|table| {
        let (TableName { schema, table: name }, capture) = (table.name(), &table.capture);
        serde_json::json!({ "schema": schema, "table": name, "oid": capture.oid, "membership": capture.membership })
    });
    Ok(catalog.rows(SQL, &[&json(&captured.collect::<Vec<_>>())]).await?.pop())
}
