//! The Postgres source. The first round of records is copied, and the second streamed.

use std::ops::Range;
use std::rc::Rc;

use acequia_kit::{Registry, source};
use acequia_rig::Postgres;
use serde_json::{Value, json};

struct Table(Rc<Postgres>);

/// Gives fixtures that take turns on one server.
fn tables() -> impl FnMut() -> Table {
    let postgres = Rc::new(Postgres::start());
    move || {
        postgres.wait_until("select not exists (select from pg_replication_slots where active or temporary)");
        postgres.sql(
            "select pg_drop_replication_slot(slot_name) from pg_replication_slots;
             select format('drop publication %I', pubname) from pg_publication \\gexec
             drop table if exists items;
             create table items (id bigint primary key, text text)",
        );
        Table(Rc::clone(&postgres))
    }
}

impl source::Fixture for Table {
    const COPIES_IN_ANY_ORDER: bool = true;

    fn plugins(&self) -> Registry {
        super::plugins()
    }

    fn config(&self) -> Value {
        json!({ "postgres": { "url": self.0.url(), "tables": ["public.items"] } })
    }

    /// A small transaction, then one that takes several batches.
    fn write(&mut self, ids: Range<u64>) {
        for (first, last) in [(ids.start, ids.start + 9), (ids.start + 10, ids.end - 1)] {
            self.0.sql(&format!(
                "insert into items select id, repeat('x', 380) from generate_series({first}, {last}) id"
            ));
        }
    }

    fn id_of(&self, value: &[u8]) -> u64 {
        serde_json::from_slice::<Value>(value).unwrap()["after"]["id"].as_u64().unwrap()
    }
}

acequia_kit::tests!(source, tables());
