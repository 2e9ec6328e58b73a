//! Decides whether a table whose shape has changed still has the rows that its events add up to.
//!
//! A new file alone does not tell. `VACUUM FULL`, `CLUSTER` and `SET TABLESPACE` keep each row's `xmin`, while
//! `TRUNCATE` and a rewriting `ALTER TABLE` leave no row that is older than they are. In doubt, the answer is no.

use acequia_sdk::{Error, Result};
use postgres_protocol::escape::escape_identifier;

use super::shape::{Horizon, Shape, Trace};
use crate::catalog::{Attribute, Relation, Table, Types, identity};
use crate::connect::GONE;
use crate::source::Context;

/// Bounds a look at a file. The rows that are looked for were written first, so they lie at its front.
const SAMPLE_ROWS: u32 = 100_000;

pub(super) struct Inquiry<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub before: &'a Shape,
    pub trace: &'a Trace,
    /// When `before` last held.
    pub since: Horizon,
    /// The stream has passed every transaction below this.
    pub streamed: Horizon,
}

impl Inquiry<'_> {
    /// Says what has changed rows without events, if anything has.
    pub async fn find_cause(&self) -> Result<Option<String>> {
        if self.trace.has_orphans(self.table) {
            return Ok(Some("a partition has been dropped or detached".into()));
        }
        for attribute in self.attributes() {
            if let Some(what) = self.change_in_place(attribute).await? {
                return Ok(Some(format!("column {} {what}", escape_identifier(&attribute.name))));
            }
        }
        for leaf in &self.table.leaves {
            if self.has_brought_rows(leaf).await? {
                return Ok(Some(format!("partition {} has been attached with rows", leaf.name)));
            }
            // A table's first file has its oid for a name.
            let filenode = self.before.leaf(leaf.oid).map_or(leaf.oid, |before| before.filenode);
            if leaf.filenode != filenode && self.is_rewritten(leaf).await? {
                return Ok(Some(format!("{} has been truncated or rewritten", leaf.name)));
            }
        }
        Ok(None)
    }

    fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.table.root.attributes.iter().filter(|attribute| !attribute.shape.is_generated)
    }

    /// Finds the changes to a column's values that leave the files as they are.
    async fn change_in_place(&self, attribute: &Attribute) -> Result<Option<&'static str>> {
        let now = attribute.shape;
        Ok(match self.before.column(attribute) {
            None => {
                let leaves = self.table.leaves.iter().filter(|leaf| self.trace.is_filled(self.table, leaf));
                let mut copies = leaves.flat_map(|leaf| &leaf.attributes).filter(|one| one.name == attribute.name);
                copies.any(|one| one.has_missing_value).then_some("has been added with a default")
            }
            Some(before) if before.is_generated => Some("is no longer generated"),
            Some(before) if before.type_oid != now.type_oid => {
                let (catalog, mut types) = (&self.context.catalog, Types::default());
                let old = types.decoder(catalog, before.type_oid).await?;
                (old != types.decoder(catalog, now.type_oid).await?).then_some("has a type that reads differently")
            }
            Some(_) => None,
        })
    }

    async fn has_brought_rows(&self, leaf: &Relation) -> Result<bool> {
        let (before, is_filled) = (self.before.leaf(leaf.oid), self.trace.is_filled(self.table, leaf));
        let Some(attached_xid) = leaf.attached_xid else { return Ok(false) };
        match before {
            Some(before) if before.attached_xid == leaf.attached_xid => Ok(false),
            Some(_) if is_filled => Ok(true),
            None if leaf.is_native => Ok(false),
            _ if is_filled => self.has_row(leaf, &no_newer_than(attached_xid)).await,
            _ => {
                let unstreamed = format!("{} OR {}", no_newer_than(attached_xid), older_than(self.streamed.xid));
                self.has_row(leaf, &unstreamed).await
            }
        }
    }

    /// Whether a leaf's new file holds other rows than the old one did.
    async fn is_rewritten(&self, leaf: &Relation) -> Result<bool> {
        if !self.trace.is_filled(self.table, leaf) {
            // Rows that were never streamed come from a time when the partition was unlogged.
            return self.has_row(leaf, &older_than(self.streamed.xid)).await;
        }
        let (mut filled_in, mut altered, mut is_retyped) = (Vec::new(), Vec::new(), false);
        for attribute in self.attributes() {
            let now = attribute.shape;
            let own = leaf.attributes.iter().find(|one| one.name == attribute.name).unwrap_or(attribute);
            let predates = no_newer_than(own.shape.altered_xid);
            match self.before.column(attribute) {
                None => filled_in.push(format!("{predates} AND num_nonnulls({}) = 1", escape_identifier(&own.name))),
                Some(before) if *before != now => {
                    is_retyped |= (before.type_oid, before.type_modifier) != (now.type_oid, now.type_modifier);
                    altered.push(predates);
                }
                Some(_) => {}
            }
        }
        if !filled_in.is_empty() && self.has_row(leaf, &filled_in.join(" OR ")).await? {
            return Ok(true);
        }
        let is_accounted_for = self.trace.truncated_xid == Some(leaf.altered_xid);
        // A table that is not partitioned has an event for each truncate, so only a column's change can matter.
        let is_suspect = is_retyped
            || (!is_accounted_for && self.table.is_partitioned())
            || (!is_accounted_for && !altered.is_empty() && self.has_row(leaf, &altered.join(" OR ")).await?);
        Ok(is_suspect && !self.has_row(leaf, &older_than(self.since.xid)).await?)
    }

    async fn has_row(&self, leaf: &Relation, condition: &str) -> Result<bool> {
        identity::check_privileges(leaf, &self.context.server)?;
        let sample = format!("SELECT {condition} AS is_match FROM ONLY {} LIMIT {SAMPLE_ROWS}", leaf.name.sql());
        match self.context.catalog.exists(&format!("SELECT FROM ({sample}) AS sample WHERE is_match")).await {
            Err(failure) if GONE.contains(&failure.code()) => {
                Err(Error::transient(format!("{} was altered while it was being checked", leaf.name)))
            }
            answer => Ok(answer?),
        }
    }
}

/// Ages count modulo 2^32, so a negative one is that of a very old row.
fn older_than(xid: u32) -> String {
    format!("age(xmin) NOT BETWEEN 0 AND age('{xid}'::xid)")
}

fn no_newer_than(xid: u32) -> String {
    older_than(xid.wrapping_add(1))
}
