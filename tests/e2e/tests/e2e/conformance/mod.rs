//! Each built-in connector, through the conformance kit.

mod file;
mod postgres;

use acequia_kit::Registry;

fn plugins() -> Registry {
    Registry::default()
        .with_source::<acequia_postgres::PostgresSourceConfig>()
        .with_source::<acequia_file::FileSourceConfig>()
        .with_sink::<acequia_file::FileSinkConfig>()
}
