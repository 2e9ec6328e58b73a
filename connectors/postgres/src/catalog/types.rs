//! Postgres types as logical types and decoders, looked up once each.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use acequia_sdk::{Field, Result, Type};
use serde::Deserialize;

use super::Catalog;
use crate::decode::Decoder;
use crate::decode::pgoutput::RelationColumn;
use crate::event::Column;

/// The type itself, then what it is a domain over or an array of, down to a type that is neither.
const CHAIN: &str = "
    WITH RECURSIVE chain (depth, oid, modifier) AS (
        SELECT 0, $1::oid, $2::int
        UNION ALL
        SELECT depth + 1, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END
        FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd' OR typoutput = 'array_out'::regproc
    )
    SELECT oid::int8, modifier, format_type(oid, modifier) AS name, ascii(typdelim) AS delimiter,
        typtype <> 'd' AND typoutput = 'array_out'::regproc AS is_array
    FROM chain JOIN pg_type USING (oid) ORDER BY depth";

#[derive(Deserialize)]
struct Link {
    oid: u32,
    modifier: i32,
    name: String,
    /// What separates values of this type in an array.
    delimiter: u8,
    is_array: bool,
}

#[derive(Default)]
pub struct Types(BTreeMap<(u32, i32), Vec<Link>>);

impl Types {
    pub async fn columns(&mut self, catalog: &Catalog, columns: &[RelationColumn]) -> Result<Vec<Column>> {
        let mut described = Vec::with_capacity(columns.len());
        for column in columns {
            let chain = self.chain(catalog, (column.type_oid, column.type_modifier)).await?;
            let (decoder, ty) = resolve(chain);
            let origin_type = chain.first().map(|link| link.name.clone());
            // The stream does not say which columns are NOT NULL.
            described.push(Column { field: Field { origin_type, ..Field::nullable(&column.name, ty) }, decoder });
        }
        Ok(described)
    }

    pub async fn decoder(&mut self, catalog: &Catalog, type_oid: u32) -> Result<Decoder> {
        Ok(resolve(self.chain(catalog, (type_oid, -1)).await?).0)
    }

    async fn chain(&mut self, catalog: &Catalog, id: (u32, i32)) -> Result<&[Link]> {
        Ok(match self.0.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(catalog.rows(CHAIN, &[&id.0.to_string(), &id.1.to_string()]).await?),
        })
    }
}

fn resolve(chain: &[Link]) -> (Decoder, Type) {
    match chain {
        // The type has been dropped since the change was made.
        [] => (Decoder::Text, Type::Text),
        [base] => Decoder::of_base_type(base.oid, base.modifier),
        [outer, inner @ ..] if outer.is_array => {
            let (element, ty) = resolve(inner);
            (Decoder::Array { element: element.into(), delimiter: inner[0].delimiter }, Type::List(ty.into()))
        }
        [_domain, inner @ ..] => resolve(inner),
    }
}
