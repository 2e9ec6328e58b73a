//! The `acequia` binary, with the built-in plugins.

fn main() -> std::process::ExitCode {
    acequia::main(acequia::built_in_plugins())
}
