//! pgbench's tables and load, and one more table for what pgbench does not do.

use acequia_rig::{Postgres, Process, run};

pub struct Table {
    pub name: &'static str,
    /// Those that are compared. The first tells rows apart.
    pub columns: &'static [&'static str],
    pub has_key: bool,
}

pub const TABLES: [Table; 5] = [
    Table { name: "orders", columns: &["id", "revision", "note"], has_key: true },
    Table { name: "pgbench_accounts", columns: &["aid", "bid", "abalance", "filler"], has_key: true },
    Table { name: "pgbench_branches", columns: &["bid", "bbalance", "filler"], has_key: true },
    Table { name: "pgbench_history", columns: &["id", "tid", "bid", "aid", "delta", "filler"], has_key: false },
    Table { name: "pgbench_tellers", columns: &["tid", "bid", "tbalance", "filler"], has_key: true },
];

pub const CAPTURED: &str =
    "orders, pgbench_accounts, pgbench_branches, pgbench_tellers, { name: pgbench_history, operations: [insert] }";

/// Less than `COPY` sends for pgbench's accounts, at scale 1.
pub const ACCOUNTS_BYTES: u64 = 9_500_000;

/// The long notes are stored out of line, so an update that leaves them alone does not resend them. History gets
/// numbers for the checks to tell its rows apart, but still no key.
const SETUP: &str = "
create table orders (id int primary key, revision int not null, note text);
alter table orders alter note set storage external;
create function note(id int) returns text language sql
    as 'select repeat(md5(random()::text), case when id % 5 = 0 then 80 else 1 end)';
insert into orders select id, 0, note(id) from generate_series(1, 4000 * :scale) id;
alter table pgbench_history add id bigserial;
insert into pgbench_history (tid, bid, aid, delta) select 1, 1, aid, 0 from generate_series(1, 20000 * :scale) aid;
";

/// Deletes, key changes, several rows and one row twice in a transaction, and rollbacks. Each of the four clients
/// keeps to its own ids, so none deadlocks.
const ORDERS_SCRIPT: &str = r"
\set a 4 * random(0, 1000 * :scale) + :client_id
\set b 4 * random(0, 1000 * :scale) + :client_id
begin;
delete from orders where id = :b;
update orders set id = :b where id = :a;
insert into orders select id, 0, note(id) from generate_series(:a, :a + 8, 4) id
    on conflict (id) do update set revision = orders.revision + 1;
savepoint undone;
delete from orders where id = :a + 4;
rollback to undone;
update orders set revision = revision + 1 where id in (:a, :b);
\if :a % 7 = 0
rollback;
\else
commit;
\endif
";

pub fn create_tables(postgres: &Postgres, scale: u64) {
    run(postgres.client("pgbench").args(["--initialize", "--quiet", &format!("--scale={scale}")]), "").success();
    postgres.sql(&format!("\\set scale {scale}\n{SETUP}"));
}

/// Runs until it is dropped, or Postgres stops.
pub fn start(postgres: &Postgres, transactions_per_second: u32) -> Process {
    let script = postgres.write("orders.sql", ORDERS_SCRIPT);
    let mut pgbench = postgres.client("pgbench");
    pgbench.args(["--no-vacuum", "--client=4", "--time=3600", "--builtin=tpcb-like@3", "--file"]).arg(script);
    Process::spawn(pgbench.arg(format!("--rate={transactions_per_second}")))
}

/// Returns once no more can commit.
pub fn stop(postgres: &Postgres, load: Process) {
    assert!(load.is_running() && !load.log().contains("error"), "pgbench failed");
    drop(load);
    postgres.wait_until("select count(*) = 0 from pg_stat_activity where application_name = 'pgbench'");
}
