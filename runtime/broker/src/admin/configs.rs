//! Changing a topic's configs, or the broker's defaults for them.

use super::{Admin, AdminError};
use crate::catalog::edit;
use crate::catalog_op::{CatalogOp, Edits, Scope};
use crate::config::{Definition, Overrides, VALUE_MAX_BYTES, is_property, items};
use crate::error::StorageError;

/// The configs of a protected topic that only decide when it is compacted.
const HARMLESS: [&str; 5] =
    ["segment.bytes", "segment.ms", "min.cleanable.dirty.ratio", "min.compaction.lag.ms", "max.compaction.lag.ms"];

#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Set(&'a str),
    Delete,
    /// Adds items to a list.
    Append(&'a str),
    Subtract(&'a str),
}

pub struct Alteration<'a> {
    pub scope: Scope,
    /// By a topic config's name or, for the defaults, a property's.
    pub edits: Vec<(&'a str, Edit<'a>)>,
    /// Whether whatever is not named loses its value.
    pub replaces_all: bool,
}

impl Admin<'_> {
    pub fn alter_configs(&mut self, alteration: &Alteration<'_>) -> Result<(), AdminError> {
        let (scope, catalog) = (alteration.scope, self.broker.0.store.catalog.read());
        let (topic, current) = match scope {
            Scope::Topic(id) => {
                let topic = catalog.by_id.get(&id).ok_or(StorageError::Deleted)?;
                (Some(topic), &topic.overrides)
            }
            Scope::Node => (None, &catalog.defaults.node),
            Scope::Cluster => (None, &catalog.defaults.cluster),
        };
        let edits = alteration.changes_to(current)?;
        if let Some(topic) = topic
            && let Some((name, _)) = edits.iter().find(|(name, _)| !HARMLESS.contains(&name.as_str()))
        {
            self.check_unprotected(topic, &format!("its {name} cannot change"))?;
        }
        let mut altered = current.clone();
        edit(&mut altered, edits.clone());
        catalog.resolve(&altered).check().map_err(AdminError::InvalidConfig)?;
        self.ops.extend((!edits.is_empty()).then_some(CatalogOp::Configure { scope, edits }));
        Ok(())
    }
}

impl Alteration<'_> {
    /// Leaves out what is so already.
    fn changes_to(&self, current: &Overrides) -> Result<Edits, AdminError> {
        let mut edits = Edits::new();
        let invalid =
            if let Scope::Topic(_) = self.scope { AdminError::InvalidConfig } else { AdminError::InvalidRequest };
        for &(name, edit) in &self.edits {
            // As in Kafka, removing a config that no topic has is no error.
            if matches!((self.scope, edit), (Scope::Topic(_), Edit::Delete)) && !current.contains_key(name) {
                continue;
            }
            let definition = self.definition(name)?;
            let value = new_value(definition, name, current, edit).map_err(invalid)?;
            edits.push((definition.name.into(), value));
        }
        if self.replaces_all {
            let unnamed = current.keys().filter(|name| edits.iter().all(|(named, _)| named != *name));
            edits.extend(unnamed.map(|name| (name.clone(), None)).collect::<Edits>());
        }
        edits.retain(|(name, value)| current.get(name) != value.as_ref());
        Ok(edits)
    }

    fn definition(&self, name: &str) -> Result<&'static Definition, AdminError> {
        if let Scope::Topic(_) = self.scope {
            return Definition::named(name).map_err(AdminError::InvalidConfig);
        }
        is_property(name).map_err(AdminError::InvalidConfig)?;
        Definition::of_property(name).ok_or_else(|| {
            AdminError::InvalidRequest(format!("`{name}` cannot change while the broker runs; use --broker-set"))
        })
    }
}

fn new_value(definition: &Definition, name: &str, current: &Overrides, edit: Edit) -> Result<Option<String>, String> {
    let old = current.get(definition.name).map_or(definition.default, String::as_str);
    let list: Vec<_> = match edit {
        Edit::Delete => return Ok(None),
        Edit::Set(text) => return definition.parse(name, text).map(Some),
        _ if !definition.kind.is_list() => return Err(format!("`{name}` is not a list; set it instead")),
        Edit::Append(text) | Edit::Subtract(text) if text.len() > VALUE_MAX_BYTES => vec![text],
        Edit::Append(text) => items(old).chain(items(text).filter(|new| items(old).all(|item| item != *new))).collect(),
        Edit::Subtract(text) => items(old).filter(|item| items(text).all(|gone| gone != *item)).collect(),
    };
    definition.parse(name, &list.join(",")).map(Some)
}
