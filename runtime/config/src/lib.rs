//! Connector configs: loading YAML, `${…}` references, sealing secrets, the plugin registry, and the one
//! validation that every config passes, wherever it came from.

mod connector;
mod files;
mod references;
mod registry;
mod seal;
mod shape;
mod validator;
mod yaml;

pub use connector::{Connector, Role, SinkRole, SourceRole, Start, TopicSettings};
pub use files::{Declared, Mistakes, load_connectors, load_settings};
pub use registry::Registry;
pub use seal::SecretKey;
pub use shape::parse;
pub use validator::Validator;
