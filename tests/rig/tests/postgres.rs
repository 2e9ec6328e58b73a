//! The promises of the private Postgres, on which other tests rest.

use std::path::Path;

use acequia_rig::{Postgres, Shutdown, run};

#[test]
fn committed_rows_survive_both_restarts_and_the_server_ends_with_its_owner() {
    let mut postgres = Postgres::start_with(&["work_mem = 7MB"], &["host all stranger 127.0.0.1/32 reject"]);
    assert_eq!(postgres.sql("show wal_level; show work_mem"), "logical\n7MB");
    postgres.sql("create role stranger login; create table t (id int); insert into t values (1)");
    assert!(run(postgres.psql().arg(postgres.url_as("stranger")), "").failure().contains("rejects connection"));

    for (shutdown, recovers) in [(Shutdown::Fast, false), (Shutdown::Immediate, true)] {
        let mut session = postgres.session();
        assert_eq!(session.sql("begin; insert into t values (2) returning id, 'open'"), "2|open");
        postgres.restart(shutdown);
        assert_eq!(postgres.log().contains("automatic recovery"), recovers);
        assert_eq!(run(postgres.psql().arg(postgres.url()), "table t").success(), "1\n");
    }

    let (folder, backend) = (postgres.sql("show data_directory"), postgres.session().sql("select pg_backend_pid()"));
    drop(postgres);
    assert!(!Path::new(&folder).exists() && !Path::new("/proc").join(backend).exists());
}
