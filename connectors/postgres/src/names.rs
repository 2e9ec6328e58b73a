//! Names of tables and slots: how users write them, and how they go into SQL.

use std::fmt::{self, Display};
use std::str::FromStr;

use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

/// Postgres cuts longer names short.
pub const NAME_MAX_BYTES: usize = 63;

/// Added to a publication's name for the one that holds the insert-only tables.
pub const INSERTS_SUFFIX: &str = "_inserts";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn sql(&self) -> String {
        format!("{}.{}", escape_identifier(&self.schema), escape_identifier(&self.table))
    }
}

/// As a user writes it under `tables`.
impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |name: &str| if is_plain(name) { name.to_owned() } else { escape_identifier(name) };
        write!(f, "{}.{}", written(&self.schema), written(&self.table))
    }
}

/// Whether it has only the characters that a slot's name may have.
pub fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

/// `<cluster>_<connector>` where that is legal and no other pair gives it, and otherwise a likeness with a hash.
pub fn default_slot(cluster: &str, connector: &str) -> String {
    let joined = format!("{cluster}_{connector}");
    let is_unique = !cluster.contains('_') && !joined.ends_with(INSERTS_SUFFIX);
    if is_unique && is_plain(&joined) && joined.len() + INSERTS_SUFFIX.len() <= NAME_MAX_BYTES {
        return joined;
    }
    let legal = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    shortened(&joined.chars().map(legal).collect::<String>(), &format!("{cluster}/{connector}"), "")
}

/// The name of the insert-only companion of `publication`.
pub fn inserts_publication(publication: &str) -> String {
    if publication.len() + INSERTS_SUFFIX.len() <= NAME_MAX_BYTES {
        return format!("{publication}{INSERTS_SUFFIX}");
    }
    shortened(publication, publication, INSERTS_SUFFIX)
}

/// The hash is FNV-1a, spelled out because these names are stored and so must never change.
fn shortened(likeness: &str, original: &str, suffix: &str) -> String {
    let hash =
        original.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |h, b| (h ^ u64::from(b)).wrapping_mul(0x100_0000_01b3));
    let kept = likeness.floor_char_boundary(NAME_MAX_BYTES - INSERTS_SUFFIX.len() - "_".len() - 16);
    format!("{}_{hash:016x}{suffix}", &likeness[..kept])
}

/// A table's name in SQL's spelling, in which an unquoted `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    written: String,
    schema: Part,
    table: Part,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    /// The text between stars, with unquoted letters in lower case as SQL reads them.
    folded: Vec<String>,
    /// The same as it was typed, because YAML strips the quotes from `"Orders"`.
    typed: Vec<String>,
}

impl Part {
    fn literal(text: &str) -> Self {
        Self { folded: vec![text.to_owned()], typed: vec![text.to_owned()] }
    }

    /// Reads one part from the front of `text`, and gives the rest.
    fn parse(text: &str) -> Option<(Self, &str)> {
        let text = text.trim_start();
        if let Some(mut rest) = text.strip_prefix('"') {
            let mut name = String::new();
            loop {
                let (piece, after) = rest.split_once('"')?;
                name.push_str(piece);
                let Some(more) = after.strip_prefix('"') else {
                    return (!name.is_empty()).then(|| (Self::literal(&name), after.trim_start()));
                };
                name.push('"');
                rest = more;
            }
        }
        let (name, rest) = text.split_at(text.find(['.', '"', ',']).unwrap_or(text.len()));
        let typed: Vec<_> = name.trim_end().split('*').map(str::to_owned).collect();
        let folded = typed.iter().map(|piece| piece.to_ascii_lowercase()).collect();
        (!name.is_empty()).then_some((Self { folded, typed }, rest))
    }

    fn matches(&self, name: &str) -> bool {
        fits(&self.folded, name) || fits(&self.typed, name)
    }
}

fn fits(pieces: &[String], name: &str) -> bool {
    let [first, middle @ .., last] = pieces else { return pieces[0] == name };
    let inner = name.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    inner
        .and_then(|inner| middle.iter().try_fold(inner, |rest, piece| Some(rest.split_once(piece.as_str())?.1)))
        .is_some()
}

impl Pattern {
    pub fn is_glob(&self) -> bool {
        self.schema.folded.len() > 1 || self.table.folded.len() > 1
    }

    pub fn matches(&self, name: &TableName) -> bool {
        self.schema.matches(&name.schema) && self.table.matches(&name.table)
    }

    /// The name that SQL would take it for.
    pub fn folded(&self) -> TableName {
        TableName { schema: self.schema.folded.join("*"), table: self.table.folded.join("*") }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = Part::parse(text).and_then(|(first, rest)| match rest.strip_prefix('.') {
            None => rest.is_empty().then(|| (Part::literal("public"), first)),
            Some(rest) => Part::parse(rest).filter(|(_, rest)| rest.is_empty()).map(|(second, _)| (first, second)),
        });
        let (schema, table) = parts.ok_or_else(|| {
            format!("`{text}` is not a table name; write one per entry, as in `public.orders`, `sales.*` or `public.\"a.b\"`")
        })?;
        Ok(Self { written: text.to_owned(), schema, table })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &str, schema: &str, table: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(&TableName { schema: schema.into(), table: table.into() })
    }

    #[test]
    fn patterns_read_as_sql_does_with_stars() {
        assert!(matches("orders", "public", "orders") && !matches("orders", "sales", "orders"));
        assert!(matches(" Sales . ORDERS ", "sales", "orders") && matches("Orders", "public", "Orders"));
        assert!(!matches("\"Orders\"", "public", "orders") && !matches("s.\"*\"", "s", "t"));
        assert!(matches("*.a*b*a", "s", "aba") && !matches("a*a", "public", "a"));
        for text in ["", "a.", ".a", "a.b.c", "\"a", "\"\"", "a, b", "a\"b\""] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn default_slots_are_stable() {
        assert_eq!(default_slot("acequia", "my_shop"), "acequia_my_shop");
        assert_eq!(default_slot("acequia", "My-shop"), "acequia_my_shop_4a6295fcabb705f6");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_reads_back_from_both_of_its_spellings(schema in "[aB.*\"' ,é]{1,5}", table in "[aB.*\"' ,é]{1,5}") {
            let name = TableName { schema, table };
            for text in [name.to_string(), name.sql()] {
                let pattern: Pattern = text.parse().unwrap();
                prop_assert!(!pattern.is_glob() && pattern.folded() == name);
            }
        }

        #[test]
        fn connectors_get_legal_names_of_their_own(
            parts in prop::collection::vec((0..3_usize, 0..2_usize, 0..6_usize, 0..2_usize), 30),
        ) {
            let pair = |(cluster, long, name, suffix): (usize, usize, usize, usize)| {
                let name = ["a", "A", "a_a", "a.a", "a-a", "a_A"][name];
                (["a", "a_a", "A"][cluster], format!("{}{name}{}", "x".repeat(60 * long), INSERTS_SUFFIX.repeat(suffix)))
            };
            let pairs: BTreeSet<_> = parts.into_iter().map(pair).collect();
            let slots = pairs.iter().map(|(cluster, connector)| default_slot(cluster, connector));
            let names: BTreeSet<_> = slots.flat_map(|slot| [inserts_publication(&slot), slot]).collect();
            prop_assert_eq!(names.len(), 2 * pairs.len());
            prop_assert!(names.iter().all(|name| is_plain(name) && name.len() <= NAME_MAX_BYTES));
        }
    }
}
