//! Refuses a table that cannot be read, or whose publication would make the application's writes fail.

use acequia_sdk::{Error, Result};
use postgres_protocol::escape::escape_identifier;

use super::{Relation, Server, Table};

/// From this version on, a generated column in the identity makes UPDATE and DELETE fail.
const GENERATED_IDENTITY_VERSION: u32 = 180_000;

/// How many fixes one message spells out.
const FIXES_MAX: usize = 10;

pub fn check(table: &Table, server: &Server) -> Result<()> {
    table.leaves.iter().try_for_each(check_decodable)?;
    if !table.needs_identity() {
        return Ok(());
    }
    let partitions = table.leaves.iter().filter(|leaf| leaf.oid != table.root.oid);
    let relations: Vec<_> = [&table.root].into_iter().chain(partitions).collect();
    let Some((culprit, reason)) = relations.iter().find_map(|one| Some((one, flaw(one, &table.root, server)?))) else {
        return Ok(());
    };
    // Partitions do not inherit the setting, and must follow a root that has it.
    let needs_fix = |one: &&&Relation| {
        one.identity != 'f' && (culprit.oid == table.root.oid || flaw(one, &table.root, server).is_some())
    };
    let fix = |one: &&Relation| format!("ALTER TABLE {} REPLICA IDENTITY FULL", one.name.sql());
    let fixes: Vec<_> = relations.iter().filter(needs_fix).map(fix).collect();
    let remedy = match fixes.len() {
        _ if forbids_full(culprit, server) => {
            "give it a primary key of ordinary columns and REPLICA IDENTITY DEFAULT".to_owned()
        }
        ..=FIXES_MAX => format!("run `{}`", fixes.join("; ")),
        _ => format!("run `{}` and the same for its other partitions", fixes[..FIXES_MAX].join("; ")),
    };
    let name = table.name();
    let subject =
        if culprit.oid == table.root.oid { "it".to_owned() } else { format!("its partition {}", culprit.name) };
    Err(Error::needs_operator(format!(
        "table {name} has no usable replica identity, which capturing UPDATE and DELETE needs: {subject} {reason}"
    ))
    .hint(format!("{remedy}, or capture its inserts alone with `operations: [insert]`")))
}

/// Whether Postgres refuses UPDATE and DELETE on any of its rows while they are published.
pub(super) fn blocks_writes(table: &Table, server: &Server) -> bool {
    table.leaves.iter().any(|leaf| flaw(leaf, leaf, server).is_some())
}

fn forbids_full(relation: &Relation, server: &Server) -> bool {
    relation.has_generated && server.version >= GENERATED_IDENTITY_VERSION
}

fn flaw(relation: &Relation, root: &Relation, server: &Server) -> Option<&'static str> {
    Some(match (relation.identity, relation.key_index()) {
        ('f', _) if forbids_full(relation, server) => "has REPLICA IDENTITY FULL and a generated column",
        ('f', _) => return None,
        ('n', _) => "has REPLICA IDENTITY NOTHING",
        ('i', None) => "has lost its identity index",
        (_, None) => "has no primary key",
        (_, Some(index)) if index.is_deferrable => "has a deferrable primary key",
        (_, Some(index)) if index.has_generated => "has a generated column in its key",
        // The stream labels a partition's old rows with the root's identity.
        _ if root.identity == 'f' || !root.key().iter().all(|column| relation.key().contains(column)) => {
            "has a narrower identity than the table"
        }
        _ => return None,
    })
}

fn check_decodable(leaf: &Relation) -> Result<()> {
    let (name, sql) = (&leaf.name, leaf.name.sql());
    let (cause, remedy) = if leaf.kind == 'f' {
        (format!("partition {name} is a foreign table"), "list the other partitions in place of their root".to_owned())
    } else if !leaf.is_logged {
        (
            format!("table {name} is unlogged, so Postgres keeps no record of its changes"),
            format!("run `ALTER TABLE {sql} SET LOGGED`, or leave it out with `exclude_tables`"),
        )
    } else {
        return Ok(());
    };
    Err(Error::needs_operator(cause).hint(remedy))
}

/// Checks what reading a leaf's rows takes. Streaming them takes none of it.
pub fn check_privileges(leaf: &Relation, server: &Server) -> Result<()> {
    let (name, sql, role) = (&leaf.name, leaf.name.sql(), escape_identifier(&server.role));
    let (cause, remedy) = if !leaf.may_use_schema {
        let schema = escape_identifier(&name.schema);
        (format!("role {role} may not use schema {schema}"), format!("run `GRANT USAGE ON SCHEMA {schema} TO {role}`"))
    } else if !leaf.may_select {
        (format!("role {role} may not read table {name}"), format!("run `GRANT SELECT ON {sql} TO {role}`"))
    } else if leaf.has_row_security {
        (
            format!("row-level security would hide rows of table {name} from the copy"),
            format!("run `ALTER ROLE {role} BYPASSRLS`"),
        )
    } else {
        return Ok(());
    };
    Err(Error::needs_operator(cause).hint(remedy))
}
