//! Our publications, which are kept equal to the config.

use std::collections::BTreeMap;

use acequia_sdk::{Error, Result};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

use super::{Catalog, Server, Table, describe, identity, json, theirs};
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

/// Of the main publication and the one for inserts: whether its tables need an identity, and what it publishes.
const KINDS: [(bool, &str); 2] = [(true, "insert, update, delete"), (false, "insert")];

/// How many tables one message spells out for a publication.
const LISTED_MAX: usize = 20;

#[derive(Deserialize)]
pub(super) struct Publication {
    comment: Option<String>,
    pub is_via_root: bool,
    pub has_generated: bool,
    pub operations: Vec<Operation>,
    /// The tables that it names one by one, by oid.
    pub members: BTreeMap<u32, Member>,
}

#[derive(Deserialize)]
pub(super) struct Member {
    membership: u32,
    name: TableName,
    pub is_filtered: bool,
}

pub(super) async fn find(catalog: &Catalog, name: &str) -> Result<Option<Publication>> {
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
    let both = [origin.publication.clone(), inserts_publication(&origin.publication)];
    let names = if find(catalog, &both[0]).await?.is_some_and(|found| found.comment != Some(mark(origin))) {
        theirs::check(catalog, server, &both, tables).await?
    } else {
        maintain(catalog, server, origin, &both, has_position, tables).await?;
        both.to_vec()
    };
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
    // Once ours exist, an owner cannot make others of the same names.
    let or_else = || if has_position { String::new() } else { format!(", or {}", ask_an_owner(names, tables)) };
    for (name, (has_updates, publish)) in names.iter().zip(KINDS) {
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
                statements.push(format!("CREATE PUBLICATION {quoted} {}", options(publish)));
                statements.push(format!("COMMENT ON PUBLICATION {quoted} IS {}", escape_literal(&mark(origin))));
                BTreeMap::new()
            }
        };
        let wanted = tables.iter().filter(|table| table.needs_identity() == has_updates);
        let added: Vec<_> = wanted.filter(|table| members.remove(&table.root.oid).is_none()).collect();
        if let Some(table) = added.iter().find(|table| !table.root.is_owned) {
            let (name, sql) = (table.name(), table.name().sql());
            return Err(Error::needs_operator(format!("role {role} does not own table {name}, so cannot publish it"))
                .hint(format!("run `ALTER TABLE {sql} OWNER TO {role}`{}", or_else())));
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
        if is_forbidden { error.hint(format!("run `{grant}`{}", or_else())) } else { error }
    })
}

fn options(publish: &str) -> String {
    format!("WITH (publish = '{publish}, truncate', publish_via_partition_root = true)")
}

fn ask_an_owner(names: &[String], tables: &[Table]) -> String {
    let create = |(name, (has_updates, publish)): (&String, _)| {
        let wanted = tables.iter().filter(|table| table.needs_identity() == has_updates);
        let mut listed: Vec<_> = wanted.map(|table| format!("ONLY {}", table.name().sql())).collect();
        if listed.len() > LISTED_MAX {
            listed.splice(LISTED_MAX.., ["…".to_owned()]);
        }
        let list = if listed.is_empty() { String::new() } else { format!(" FOR TABLE {}", listed.join(", ")) };
        format!("CREATE PUBLICATION {}{list} {}", escape_identifier(name), options(publish))
    };
    format!("have the tables' owner run `{}`", names.iter().zip(KINDS).map(create).collect::<Vec<_>>().join("; "))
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
