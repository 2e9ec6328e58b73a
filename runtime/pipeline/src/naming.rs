//! Gives each of a source's streams its topic name.

use std::fmt::Write;

use acequia_log::{TOPIC_NAME_MAX_BYTES, check_topic_name};
use acequia_sdk::{Error, Result, Stream, Template};

pub struct TopicNamer {
    pub connector: String,
    pub template: Option<Template>,
    pub stream_labels: &'static [&'static str],
}

impl TopicNamer {
    pub fn name(&self, stream: &Stream) -> Result<String> {
        let labels: Vec<String> = stream.labels.iter().map(|label| escape(label)).collect();
        let labels = labels.iter().map(String::as_str);
        let name = match &self.template {
            None => Ok([&*self.connector].into_iter().chain(labels).collect::<Vec<_>>().join(".")),
            Some(template) => {
                template.render(self.stream_labels.iter().copied().zip(labels).chain([("name", &*self.connector)]))
            }
        };
        name.map(shorten)
            .and_then(|name| check_topic_name(&name).map(|()| name))
            .map_err(|cause| Error::needs_operator(cause).hint("correct the connector's `topic`"))
    }
}

/// Writes each byte that a topic name cannot hold as `-` and two hex digits. A dot is written that way too, and
/// so is a `-` that would read as such an escape, which keeps different labels on different topics.
fn escape(label: &str) -> String {
    let (bytes, mut escaped) = (label.as_bytes(), String::new());
    let is_hex = |index: usize| matches!(bytes.get(index), Some(b'0'..=b'9' | b'A'..=b'F'));
    for (index, &byte) in bytes.iter().enumerate() {
        if byte.is_ascii_alphanumeric() || byte == b'_' || (byte == b'-' && !(is_hex(index + 1) && is_hex(index + 2))) {
            escaped.push(char::from(byte));
        } else {
            let _ = write!(escaped, "-{byte:02X}");
        }
    }
    escaped
}

/// Escapes can make a name too long. It then ends in a hash of the whole.
fn shorten(mut name: String) -> String {
    if name.len() > TOPIC_NAME_MAX_BYTES {
        let hash = format!("-{:016x}", crc_fast::crc64_nvme(name.as_bytes()));
        name.truncate(name.floor_char_boundary(TOPIC_NAME_MAX_BYTES - hash.len()));
        name.push_str(&hash);
    }
    name
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn name(template: Option<&str>, schema: &str, table: &str) -> String {
        let template = template.map(|text| text.to_owned().try_into().unwrap());
        let namer = TopicNamer { connector: "shop".into(), template, stream_labels: &["schema", "table"] };
        namer.name(&Stream { labels: vec![schema.into(), table.into()], ..Stream::default() }).unwrap()
    }

    #[test]
    fn plain_names_stay_and_others_are_escaped() {
        assert_eq!(name(None, "public", "order-items_2"), "shop.public.order-items_2");
        assert_eq!(name(None, "a.b", "Año 1"), "shop.a-2Eb.A-C3-B1o-201");
        assert_eq!(name(Some("{{ name }}-{{ table | lower }}"), "public", "Orders"), "shop-orders");
    }

    #[test]
    fn different_tables_never_share_a_topic() {
        let mut labels = vec![String::new()];
        for length in 0..5 {
            let shorter: Vec<_> = labels.iter().filter(|label| label.len() == length).cloned().collect();
            labels.extend(shorter.iter().flat_map(|label| "-2DE. 0".chars().map(move |c| format!("{label}{c}"))));
        }
        labels.extend(["a", "b"].map(|last| "é".repeat(60) + last));
        let names: HashSet<_> = labels.iter().map(|table| name(None, "s", table)).collect();
        assert_eq!(names.len(), labels.len());
    }
}
