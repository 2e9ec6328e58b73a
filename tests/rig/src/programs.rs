//! Where the programs that tests run are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::process::run;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the rig is two folders below the root")
}

/// `$ACEQUIA_BIN`, or else the binary that was built with the same profile as the running test.
pub fn acequia_bin() -> PathBuf {
    let path = match env::var_os("ACEQUIA_BIN") {
        Some(path) => repository().join(path),
        None => env::current_exe().unwrap().ancestors().nth(2).expect("tests run from target/*/deps").join("acequia"),
    };
    assert!(path.exists(), "{} does not exist; run `cargo build` first", path.display());
    path
}

/// The path of one of Postgres's programs, such as `pgbench`.
pub fn postgres_bin(program: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| folder_from("tests/postgres-bin", &[]));
    FOLDER.join(program)
}

pub(crate) fn kcat_bin() -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| folder_from("tests/provide", &["kcat", "kcat", "kafkacat"]));
    FOLDER.join("kcat")
}

pub fn openssl_bin() -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| folder_from("tests/provide", &["openssl"; 3]));
    FOLDER.join("openssl")
}

fn folder_from(script: &str, args: &[&str]) -> PathBuf {
    run(Command::new(repository().join(script)).args(args), "").success().trim_end().into()
}

/// A command that does not see the developer's own settings for it, which could point it at a real server.
pub(crate) fn isolated(program: &Path, variable_prefix: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(variable_prefix)) {
        command.env_remove(name);
    }
    command
}
