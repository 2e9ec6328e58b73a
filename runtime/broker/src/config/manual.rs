//! Keeps the manual's tables of configs equal to the code's.

use super::Definition;
use super::kind::Kind;
use super::properties::PROPERTIES;
use crate::Settings;

fn check(table: &str) {
    assert!(include_str!("../../../../docs/broker.md").contains(table), "docs/broker.md should hold:\n{table}");
}

#[test]
fn the_manual_lists_the_topic_configs_that_take_effect() {
    let rows = Definition::all().filter(|definition| definition.effect.is_some()).map(|definition| {
        let properties: Vec<_> = definition.properties().map(|(name, _)| format!("`{name}`")).collect();
        let default = if definition.default == i64::MAX.to_string() { "no limit" } else { definition.default };
        format!("| `{}` | {default} | {} | {} |\n", definition.name, definition.documentation(), properties.join(", "))
    });
    check(&rows.collect::<String>());
}

#[test]
fn the_manual_lists_the_properties() {
    let rows = PROPERTIES.iter().filter(|property| !matches!(property.kind, Kind::Int(1, 1) | Kind::OneOf([_]))).map(
        |property| {
            format!("| `{}` | {} | {} |\n", property.name, (property.get)(&Settings::default()), property.documentation)
        },
    );
    check(&rows.collect::<String>());
}
