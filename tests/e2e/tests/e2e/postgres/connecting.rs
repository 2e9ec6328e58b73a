//! Logging in, TLS, and a server that comes and goes.

use std::process::Command;

use acequia_rig::{Postgres, Shutdown, run};
use serde_json::json;

use super::relay::Relay;
use super::{CONFIG, Shop, ops};

const TABLE: &str = "create table t (id serial primary key)";
const SCRAM: &str = "password_encryption = 'scram-sha-256'";
const INSERT: &str = "insert into t default values";

#[test]
fn each_way_of_logging_in_works_and_a_wrong_password_is_never_shown() {
    let hba = ["scram-sha-256", "md5", "password"].map(|way| format!("host all {} 127.0.0.1/32 {way}", &way[..3]));
    let shop = Shop::on(
        Postgres::start_with(&[SCRAM], &hba.each_ref().map(String::as_str)),
        &format!(
            "{TABLE}; create user scr superuser password 'p@ss/é'; create user pas superuser password 'p@ss/é';
             set password_encryption = md5; create user md5 superuser password 'p@ss/é'"
        ),
        json!({}),
    );
    let socket = shop.postgres.sql("show unix_socket_directories");
    let logins = [
        json!({ "url": shop.postgres.url_as("scr:p%40ss%2F%C3%A9") }),
        json!({ "url": shop.postgres.url_as("md5:overridden"), "password": "p@ss/é" }),
        json!({ "url": shop.postgres.url_as("pas"), "password": "p@ss/é" }),
        json!({ "url": format!("{}?host={socket}", shop.postgres.url_as("scr")) }),
    ];
    for (url, words) in [
        (shop.postgres.url_as("scr:hunter2"), ["password authentication failed", "correct the user and password"]),
        (shop.postgres.url_as("scr:1/hunter2"), ["not a Postgres URL", "`password`"]),
        (shop.postgres.url() + "?sslpassword=hunter2", ["unknown parameter", "sslmode"]),
        (shop.postgres.url() + "?sslmode=on", ["unknown `sslmode`", "verify-full"]),
        (shop.postgres.url() + "2", ["\"postgres2\" does not exist", "correct the database"]),
        (shop.postgres.url() + "?sslmode=require", ["does not offer it", "sslmode"]),
    ] {
        shop.configure(json!({ "url": url, "tables": ["t"] }));
        assert!(!shop.assert_refuses(&words).contains("hunter2"));
    }
    for mut settings in logins {
        settings["tables"] = json!(["t"]);
        shop.configure(settings);
        shop.postgres.sql(INSERT);
        shop.once();
    }
    assert_eq!(ops(&shop.drain(["t"])[0]), "rccc");
}

fn openssl(shop: &Shop, arguments: &str) {
    run(Command::new("openssl").current_dir(shop.site.path("")).args(arguments.split_whitespace()), "").success();
}

const NEW_KEY: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";

fn issue(shop: &Shop, name: &str, options: &str) {
    openssl(shop, &format!("req -x509 {NEW_KEY} -subj /O=Shop/CN={name} -keyout {name}.key -out {name}.crt {options}"));
}

fn serve(shop: &mut Shop, name: &str) {
    for kind in ["crt", "key"] {
        let content = std::fs::read(shop.site.path(format!("{name}.{kind}"))).unwrap();
        shop.postgres.write(&format!("server.{kind}"), content);
    }
    shop.postgres.sql("alter system set ssl = on");
    shop.postgres.restart(Shutdown::Fast);
}

#[test]
fn certificates_made_as_the_postgres_manual_shows_are_accepted() {
    let hba = ["hostssl all plain 127.0.0.1/32 reject"];
    let sql = format!("{TABLE}; create user plain superuser");
    let mut shop = Shop::on(Postgres::start_with(&[], &hba), &sql, json!({}));
    let configure = |shop: &Shop, user, query| {
        shop.configure(json!({ "url": format!("{}?{query}", shop.postgres.url_as(user)), "tables": ["t"] }));
    };
    issue(&shop, "localhost", "");
    issue(&shop, "stranger", "");
    serve(&mut shop, "localhost");
    configure(&shop, "postgres", "sslmode=verify-full&sslrootcert=localhost.crt&host=localhost&hostaddr=127.0.0.1");
    shop.once();
    configure(&shop, "postgres", "sslmode=verify-full&sslrootcert=localhost.crt");
    shop.assert_refuses(&["TLS failed", "not valid for name"]);
    configure(&shop, "postgres", "sslmode=verify-ca&sslrootcert=stranger.crt");
    shop.assert_refuses(&["TLS failed", "be in `sslrootcert`"]);
    configure(&shop, "plain", "sslmode=require");
    shop.assert_refuses(&["pg_hba.conf"]);
    configure(&shop, "plain", "sslmode=prefer");
    shop.once();

    // Before OpenSSL 3.2, this gives a certificate of version 1.
    openssl(&shop, &format!("req -new {NEW_KEY} -subj /CN=old -keyout old.key -out old.csr"));
    openssl(&shop, "x509 -req -in old.csr -CA stranger.crt -CAkey stranger.key -CAcreateserial -out old.crt");
    serve(&mut shop, "old");
    configure(&shop, "postgres", "sslmode=require");
    shop.once();
}

#[test]
fn tls_checks_what_sslmode_asks_for() {
    let hba = ["hostssl all all 127.0.0.1/32 scram-sha-256", "hostnossl all all 127.0.0.1/32 reject"];
    let mut shop = Shop::on(Postgres::start_with(&[SCRAM], &hba), TABLE, json!({}));
    issue(&shop, "ca", "");
    issue(&shop, "stranger", "");
    let options = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    issue(&shop, "server", options);
    shop.postgres.sql("alter role postgres password 'secret'");
    serve(&mut shop, "server");
    let configure = |query| {
        shop.configure(
            json!({ "url": format!("{}?{query}", shop.postgres.url_as("postgres:secret")), "tables": ["t"] }),
        );
    };
    for (query, words) in [
        ("sslmode=disable", ["pg_hba.conf", "sslmode"]),
        ("sslmode=verify-full&sslrootcert=ca.crt", ["TLS failed", "not valid for name"]),
        ("sslmode=require&sslrootcert=stranger.crt", ["TLS failed", "not from an authority"]),
        ("sslmode=verify-ca", ["TLS failed", "only `sslmode=verify-full`"]),
        ("sslmode=verify-full&sslrootcert=system", ["TLS failed", "not from an authority"]),
        ("sslmode=verify-ca&sslrootcert=missing.crt", ["TLS failed", "cannot read `sslrootcert`"]),
    ] {
        configure(query);
        shop.assert_refuses(&words);
    }
    for query in [
        "sslmode=allow",
        "sslmode=prefer",
        "sslmode=require",
        "sslmode=verify-ca&sslrootcert=ca.crt",
        "sslmode=verify-full&sslrootcert=ca.crt&host=localhost&hostaddr=127.0.0.1",
    ] {
        configure(query);
        shop.postgres.sql("insert into t select from generate_series(1, 3000)");
        shop.once();
    }
    shop.assert_replays("t", &shop.drain(["t"])[0]);
}

#[test]
fn a_server_that_is_away_is_named_and_waited_for() {
    let mut shop = Shop::new(&format!("{TABLE}; {INSERT}"), json!({ "tables": ["t"] }));
    shop.postgres.stop(Shutdown::Fast);
    let acequia = shop.site.start(CONFIG);
    acequia.wait_for_log(&format!("cannot connect to Postgres at 127.0.0.1:{}", shop.postgres.port()));
    shop.postgres.resume();
    for shutdown in [Shutdown::Fast, Shutdown::Immediate] {
        shop.wait_until_mirrored(&acequia, "t");
        shop.postgres.sql(INSERT);
        shop.postgres.restart(shutdown);
        shop.postgres.sql(INSERT);
    }
    assert_eq!(ops(&shop.wait_until_mirrored(&acequia, "t")), "rcccc");
    acequia.stop();
}

#[test]
fn a_stream_that_cannot_confirm_does_not_hold_up_a_shutdown() {
    let mut shop = Shop::new(TABLE, json!({}));
    let relay = Relay::new(&shop.postgres, "START_REPLICATION", 500_000);
    relay.release();
    shop.configure(json!({ "url": relay.url, "tables": ["t"] }));
    let acequia = shop.stream();
    shop.postgres.sql("insert into t select from generate_series(1, 30000)");
    acequia.kcat().wait_for("shop.public.t", 1);
    shop.postgres.stop(Shutdown::Fast);
    assert!(!acequia.stop().contains("nothing has arrived"));
}
