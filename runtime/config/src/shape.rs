//! Checks a config against the JSON Schema of its type, finding every mistake of shape at once.
//!
//! On the way it accepts what people type: `data-dir` for `data_dir`, and one item for a list of one.

use acequia_sdk::settings::Problem;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The schema of `T`, with no `$ref` in it.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

/// Resolves the references in `value`, and brings it into the shape that its type parses.
pub(crate) fn conform(
    mut value: Value,
    schema: &Value,
    resolve: impl Fn(&str) -> Result<String, String>,
) -> Result<Value, Vec<Problem>> {
    let problems = walk(&mut value, schema, &mut |value, schema| {
        if let Value::String(text) = value {
            *value = coerce(resolve(text)?, schema);
        }
        check_scalar(value, schema)
    });
    if problems.is_empty() { Ok(value) } else { Err(problems) }
}

/// Rewrites each secret of a value that conforms.
pub(crate) fn map_secrets(value: &mut Value, schema: &Value, rewrite: impl Fn(&str) -> String) {
    walk(value, schema, &mut |value, schema| {
        if let Value::String(text) = value
            && choices(schema).iter().any(|choice| choice["writeOnly"] == true)
        {
            *text = rewrite(text);
        }
        Ok(())
    });
}

/// Parses a value that conforms. What is left to fail are the checks inside its types.
pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, Vec<Problem>> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let steps = error.path().iter().map(|step| match step {
            serde_path_to_error::Segment::Seq { index } => index.to_string(),
            named => named.to_string(),
        });
        vec![Problem { path: steps.collect(), message: error.into_inner().to_string() }]
    })
}

type OnScalar<'a> = &'a mut dyn FnMut(&mut Value, &Value) -> Result<(), String>;

fn walk(value: &mut Value, schema: &Value, on_scalar: OnScalar<'_>) -> Vec<Problem> {
    let mut walk = Walk { on_scalar, path: Vec::new(), problems: Vec::new() };
    walk.value(value, schema);
    walk.problems
}

struct Walk<'a> {
    on_scalar: OnScalar<'a>,
    path: Vec<String>,
    problems: Vec<Problem>,
}

impl Walk<'_> {
    fn value(&mut self, value: &mut Value, schema: &Value) {
        let choice = |kind| choices(schema).into_iter().find(|choice| allows(choice, kind));
        if !value.is_null() && choice(kind_of(value)).is_none() && choice("array").is_some() {
            *value = Value::Array(vec![value.take()]);
        }
        match (choice(kind_of(value)), value) {
            (Some(schema), Value::Object(map)) => self.map(map, schema),
            (Some(schema), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.within(index.to_string(), |walk| walk.value(item, &schema["items"]));
                }
            }
            // `file:` with nothing under it is an empty map, whose missing keys can then be named.
            (None, value @ Value::Null) if choice("object").is_some() && choice("string").is_none() => {
                *value = Value::Object(Map::new());
                self.value(value, schema);
            }
            (_, value) => {
                if let Err(message) = (self.on_scalar)(value, schema) {
                    self.problem(message);
                }
            }
        }
    }

    fn map(&mut self, map: &mut Map<String, Value>, schema: &Value) {
        let known: Vec<&str> = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| &**key).collect();
        let mut suggested = Vec::new();
        for (written, mut value) in std::mem::take(map) {
            let key = Some(written.replace('-', "_")).filter(|key| known.contains(&&**key)).unwrap_or(written);
            self.within(key.clone(), |walk| match (schema["properties"].get(&key), &schema["additionalProperties"]) {
                _ if map.contains_key(&key) => walk.problem("this key appears twice; keep one".to_owned()),
                (None, Value::Bool(false)) => {
                    suggested.extend(nearest(&key, &known));
                    walk.problem(unknown_key(&key, &known, schema));
                }
                (Some(schema), _) | (None, schema) => walk.value(&mut value, schema),
            });
            map.insert(key, value);
        }
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !map.contains_key(key) && !suggested.contains(&key) {
                self.problem(format!("the key `{key}` is missing; add it"));
            }
        }
    }

    fn within(&mut self, step: String, visit: impl FnOnce(&mut Self)) {
        self.path.push(step);
        visit(self);
        self.path.pop();
    }

    fn problem(&mut self, message: String) {
        self.problems.push(Problem { path: self.path.clone(), message });
    }
}

/// The alternatives that a schema offers, or itself.
fn choices(schema: &Value) -> Vec<&Value> {
    match schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_array) {
        Some(alternatives) => alternatives.iter().flat_map(choices).collect(),
        None => vec![schema],
    }
}

fn allows(choice: &Value, kind: &str) -> bool {
    let is_kind = |allowed: &Value| allowed == kind || (allowed == "number" && kind == "integer");
    match &choice["type"] {
        Value::Null => true,
        Value::Array(kinds) => kinds.iter().any(is_kind),
        allowed => is_kind(allowed),
    }
}

fn accepts(schema: &Value, kind: &str) -> bool {
    choices(schema).iter().any(|choice| allows(choice, kind))
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The words that a schema takes, or none if it takes any text.
fn words(schema: &Value) -> Vec<&str> {
    let mut words = Vec::new();
    for choice in choices(schema).into_iter().filter(|choice| allows(choice, "string")) {
        match (choice["enum"].as_array(), choice["const"].as_str()) {
            (Some(listed), _) => words.extend(listed.iter().filter_map(Value::as_str)),
            (_, Some(word)) => words.push(word),
            _ => return Vec::new(),
        }
    }
    words
}

/// Text is all that a reference can give, so it stands for a number or a boolean where one is needed.
fn coerce(text: String, schema: &Value) -> Value {
    if accepts(schema, "string") {
        return words(schema).into_iter().find(|word| word.eq_ignore_ascii_case(&text)).unwrap_or(&text).into();
    }
    let plain = text.trim().to_ascii_lowercase();
    match plain.as_str() {
        "true" | "yes" | "on" => true.into(),
        "false" | "no" | "off" => false.into(),
        _ => plain.parse().map_or(text.into(), Value::Number),
    }
}

/// Quotes only numbers and words from a fixed list, so that no secret reaches a message.
fn check_scalar(value: &Value, schema: &Value) -> Result<(), String> {
    const KINDS: [(&str, &str); 6] = [
        ("string", "text"),
        ("integer", "a whole number"),
        ("number", "a number"),
        ("boolean", "`true` or `false`"),
        ("array", "a list"),
        ("object", "a map"),
    ];
    if !accepts(schema, kind_of(value)) {
        let expected: Vec<_> = KINDS.iter().filter(|(kind, _)| accepts(schema, kind)).map(|(_, name)| *name).collect();
        let remedy = match value {
            Value::Null => "give it a value, or remove it",
            Value::Number(_) | Value::Bool(_) if accepts(schema, "string") => "put the value in quotes",
            _ => "correct the value or its indentation",
        };
        return Err(format!("expected {}; {remedy}", expected.join(" or ")));
    }
    let words = words(schema);
    match (value.as_str(), value.as_f64(), schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
        (Some(text), ..) if !words.is_empty() && !words.contains(&text) => Err(not_among("value", text, &words)),
        (_, Some(number), Some(min), _) if number < min => Err(format!("{number} is too small; use {min} or more")),
        (_, Some(number), _, Some(max)) if number > max => Err(format!("{number} is too large; use {max} or less")),
        _ => Ok(()),
    }
}

fn unknown_key(key: &str, known: &[&str], schema: &Value) -> String {
    match known.iter().find(|parent| holds_key(&schema["properties"][parent], key)) {
        Some(parent) if nearest(key, known).is_none() => {
            format!("unknown key `{key}` here; it belongs further in, under `{parent}`")
        }
        _ => not_among("key", key, known),
    }
}

fn holds_key(schema: &Value, key: &str) -> bool {
    let mut properties = choices(schema).into_iter().filter_map(|choice| choice["properties"].as_object()).flatten();
    properties.any(|(name, inner)| name == key || holds_key(inner, key))
}

fn not_among(what: &str, written: &str, known: &[&str]) -> String {
    match nearest(written, known) {
        Some(nearest) => format!("unknown {what} `{written}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{written}`; use one of `{}`", known.join("`, `")),
    }
}

fn nearest<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    let written: String = written.chars().take(100).flat_map(char::to_lowercase).collect();
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(&written, name).max(strsim::jaro_winkler(&written, name) - 0.25)
    };
    let best = known.iter().map(|name| (likeness(name), *name)).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(likeness, _)| *likeness >= 0.5).map(|(_, name)| name)
}
