//! `${NAME}`, `${NAME:-default}` and `${file:path}` inside text. `$${` stands for a plain `${`.

use std::env::VarError;
use std::fs::File;
use std::io::Read;

const FILE_MAX_BYTES: u64 = 1024 * 1024;

/// Replaces each reference with its current value, which is not searched for further references.
pub(crate) fn resolve(text: &str) -> Result<String, String> {
    substitute(text, look_up)
}

/// Whether `text` is made of references alone, so that storing it stores no value.
pub(crate) fn holds_no_literal(text: &str) -> bool {
    substitute(text, |reference| Ok(reference.split_once(":-").unwrap_or_default().1.to_owned()))
        .is_ok_and(|literal| literal.is_empty())
}

fn substitute(text: &str, look_up: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let (mut resolved, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            resolved.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(|| malformed("a `${` is never closed"))?;
        if reference.contains("${") {
            return Err(malformed("one reference is inside another"));
        }
        resolved.extend([before, &look_up(reference)?]);
        rest = after;
    }
    Ok(resolved + rest)
}

fn look_up(reference: &str) -> Result<String, String> {
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, rest)| (name, Some(rest)));
    let value = match name.strip_prefix("file:") {
        Some(path) => read_file(path),
        None => read_variable(name)?,
    };
    match (value, default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Err(_), Some(default)) => Ok(default.to_owned()),
        (value, _) => value,
    }
}

/// The outer error is a malformed name, which no default makes up for.
fn read_variable(name: &str) -> Result<Result<String, String>, String> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(malformed("a reference does not name a variable or a file"));
    }
    Ok(std::env::var(name).map_err(|error| match error {
        VarError::NotPresent => {
            format!("the environment variable {name} is not set; set it, or give a default as in `${{{name}:-value}}`")
        }
        VarError::NotUnicode(_) => format!("the environment variable {name} is not UTF-8; correct its value"),
    }))
}

fn read_file(path: &str) -> Result<String, String> {
    let text = read_bounded(path.as_ref(), FILE_MAX_BYTES).map_err(|cause| format!("`${{file:{path}}}` {cause}"))?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// Reads a text file. The error continues a sentence that starts with the file's name.
pub(crate) fn read_bounded(path: &std::path::Path, max_bytes: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}; check the path and its permissions"))?;
    if bytes.len() as u64 > max_bytes {
        return Err(format!("is larger than the limit of {max_bytes} bytes; check that it is the right file"));
    }
    let text = String::from_utf8(bytes).map_err(|_| "is not UTF-8 text; save it as UTF-8")?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Quotes none of the text, which may be a password that only looks like a reference.
fn malformed(cause: &str) -> String {
    format!("{cause}; write `${{NAME}}`, `${{NAME:-default}}` or `${{file:path}}`, or `$${{` for a plain `${{`")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn references_take_variables_defaults_and_files() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "p${a}ss\r\n").unwrap();
        let text =
            format!("${{CARGO_PKG_NAME}}/${{ACEQUIA_UNSET:-a:-b}}/${{file:{}}}/$${{x}}/$5", file.path().display());
        assert_eq!(resolve(&text).unwrap(), "acequia-config/a:-b/p${a}ss/${x}/$5");
    }

    #[test]
    fn a_missing_variable_is_named_and_a_malformed_reference_is_not_quoted() {
        assert!(resolve("${ACEQUIA_UNSET}").unwrap_err().contains("ACEQUIA_UNSET is not set"));
        for text in ["pass${hunter2", "${hunter2!}", "${A:-${hunter2}}", "${hunter2!:-x}"] {
            assert!(!resolve(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn a_default_counts_as_a_literal() {
        assert!(holds_no_literal("${A}${file:b}"));
        for text in ["x", "${A:-x}", "postgres://u:p@${HOST}", "$${A}", "${A"] {
            assert!(!holds_no_literal(text), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_can_be_escaped(text in "[a${}:é-]{0,12}") {
            prop_assert_eq!(resolve(&text.replace("${", "$${")), Ok(text));
        }
    }
}
