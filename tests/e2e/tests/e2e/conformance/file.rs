//! The file source, in each of its formats, and the file sink.

use std::ops::Range;

use acequia_kit::{Registry, sink, source};
use acequia_rig::Site;
use serde_json::{Value, json};

struct Inbox {
    site: Site,
    extension: &'static str,
}

impl source::Fixture for Inbox {
    fn plugins(&self) -> Registry {
        super::plugins()
    }

    fn config(&self) -> Value {
        json!({ "file": { "paths": [self.site.path("in/*")] } })
    }

    /// Two files, so that both the step from one to the next and the middle of each are resumed.
    fn write(&mut self, ids: Range<u64>) {
        let (middle, text) = (ids.start + (ids.end - ids.start) / 10, "x".repeat(380));
        for ids in [ids.start..middle, middle..ids.end] {
            let name = format!("in/{:08}.{}", ids.start, self.extension);
            let content: String = match self.extension {
                "csv" => {
                    ["id,text\n".to_owned()].into_iter().chain(ids.map(|id| format!("{id},\"{text}\n\"\n"))).collect()
                }
                _ => ids.map(|id| format!("{{\"id\":\"{id}\",\"text\":\"{text}\"}}\n")).collect(),
            };
            self.site.write(name, content);
        }
    }

    fn id_of(&self, value: &[u8]) -> u64 {
        serde_json::from_slice::<Value>(value).unwrap()["id"].as_str().unwrap().parse().unwrap()
    }
}

struct Archive(Site);

impl sink::Fixture for Archive {
    fn plugins(&self) -> Registry {
        super::plugins()
    }

    fn config(&self) -> Value {
        json!({ "file": { "to": self.0.path("out"), "roll": { "count": 1000 } } })
    }

    fn delivered(&mut self) -> Vec<u64> {
        self.0.jsonl("out/records").iter().map(|value| value["id"].as_u64().unwrap()).collect()
    }
}

mod lines_source {
    acequia_kit::tests!(source, || super::Inbox { site: super::Site::new(), extension: "txt" });
}

mod jsonl_source {
    acequia_kit::tests!(source, || super::Inbox { site: super::Site::new(), extension: "jsonl" });
}

mod csv_source {
    acequia_kit::tests!(source, || super::Inbox { site: super::Site::new(), extension: "csv" });
}

mod jsonl_sink {
    acequia_kit::tests!(sink, || super::Archive(super::Site::new()));
}
