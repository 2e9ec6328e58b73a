//! Text templates in Jinja syntax, such as `cdc.{{ table | lower }}`, compiled when a config is validated.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use minijinja::{Environment, UndefinedBehavior, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

const NAME: &str = "template";

/// Bounds the work of one rendering, in instructions.
const FUEL: u64 = 10_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Arc<Environment<'static>>);

impl Template {
    /// The variables that it needs.
    pub fn variables(&self) -> BTreeSet<String> {
        self.compiled().undeclared_variables(false).into_iter().collect()
    }

    /// Fills it in. Values are not escaped: the caller makes them safe for where the text goes.
    pub fn render<'a>(&self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<String, String> {
        self.compiled().render(Value::from_pairs(variables)).map_err(|error| error.to_string())
    }

    fn compiled(&self) -> minijinja::Template<'_, '_> {
        self.0.get_template(NAME).expect("it is added at construction")
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(FUEL));
        environment.add_template_owned(NAME, source).map_err(|error| {
            format!(
                "not a valid template ({}); write variables as `{{{{ name }}}}`",
                error.detail().unwrap_or("bad syntax")
            )
        })?;
        Ok(Self(Arc::new(environment)))
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
