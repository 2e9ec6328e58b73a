//! TLS and logins, as `kcat` meets them.

use std::io::{Read, Write};
use std::process::Command;

use acequia_rig::{Acequia, Outcome, Process, Site, openssl_bin, run};

use super::{connect, refusal, start};

const TLS: [&str; 4] = ["--broker-tls-cert", "server.crt", "--broker-tls-key", "server.key"];
const USERS: [&str; 2] = ["--broker-users-file", "users.yaml"];
const PASSWORD: &str = "correct horse";

fn certify(site: &Site, name: &str) {
    let mut openssl = Command::new(openssl_bin());
    openssl.current_dir(site.path(".")).args("req -x509 -nodes -days 1 -newkey ec -subj /CN=127.0.0.1".split(' '));
    openssl.args(["-pkeyopt", "ec_paramgen_curve:prime256v1", "-addext", "subjectAltName=IP:127.0.0.1"]);
    run(openssl.args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]), "").success();
}

fn kcat(broker: &Acequia, properties: &[&str], args: &[&str]) -> Command {
    let mut command = broker.kcat().command(args);
    command.args(properties.iter().flat_map(|property| ["-X", property]));
    command
}

/// Asserts that the broker's log explains why a client with these properties gets nowhere.
fn assert_explained(broker: &Acequia, properties: &[&str], explanation: &str) {
    let _client = Process::spawn(&mut kcat(broker, properties, &["-L", "-m", "60"]));
    broker.wait_for_log(explanation);
}

#[test]
fn each_mechanism_works_over_tls_and_the_log_explains_refusals_without_secrets() {
    let site = Site::new().env("ADA_PASSWORD", PASSWORD);
    certify(&site, "server");
    site.write("users.yaml", "ada: ${ADA_PASSWORD}\n");
    let broker = start(&site, &[&TLS[..], &USERS, &["--log-level", "debug"]].concat());
    let trust = format!("ssl.ca.location={}", site.path("server.crt").display());
    let (password, value) = (format!("sasl.password={PASSWORD}"), "v".repeat(300_000));
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let chosen = format!("sasl.mechanism={mechanism}");
        let login = ["security.protocol=sasl_ssl", &trust, &chosen, "sasl.username=ada", &password];
        let client = |args: &[&str], input: &str| -> Outcome { run(&mut kcat(&broker, &login, args), input) };
        client(&["-P", "-t", mechanism], &value).success();
        assert!(client(&["-C", "-c1", "-t", mechanism], "").success().trim_end() == value);
    }

    let login = ["security.protocol=sasl_ssl", &trust, "sasl.mechanism=PLAIN", "sasl.password=hunter2"];
    assert_explained(&broker, &[&login[..], &["sasl.username=ada"]].concat(), "the password of `ada` is wrong");
    assert_explained(&broker, &[&login[..], &["sasl.username=hunter2"]].concat(), "not in the users file");
    assert_explained(&broker, &["security.protocol=ssl", &trust], "without logging in");
    assert_explained(&broker, &["security.protocol=ssl"], "its TLS handshake failed");
    assert_explained(&broker, &[], "it does not speak TLS");
    let log = broker.stop();
    assert!(!log.contains(PASSWORD) && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_tls_client_on_a_plain_port_is_named_and_a_flood_of_bad_clients_is_not() {
    let site = Site::new();
    let broker = start(&site, &[]);
    for _ in 0..100 {
        let mut socket = connect(&broker);
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        assert!(!matches!(socket.read(&mut [0]), Ok(1)));
    }
    assert_explained(&broker, &["security.protocol=ssl"], "it speaks TLS, and this port does not");
    assert!((1..20).contains(&broker.stop().matches("which is not served").count()));
}

#[test]
fn unusable_files_are_named_before_anything_starts() {
    let site = Site::new();
    ["server", "other"].iter().for_each(|name| certify(&site, name));
    let tls = |cert, key| refusal(&site, &["--broker-tls-cert", cert, "--broker-tls-key", key]);
    assert!(tls("missing.crt", "server.key").contains("cannot read missing.crt"));
    assert!(tls("server.key", "server.crt").contains("server.key holds no certificate"));
    assert!(tls("server.crt", "server.crt").contains("server.crt holds no unencrypted key"));
    assert!(tls("server.crt", "other.key").contains("is not that of the certificate"));
    assert!(refusal(&site, &TLS[..2]).contains("--broker-tls-key"));

    let cases = [
        ("", "there are no users"),
        ("ada: ''", "the password is empty"),
        ("ada: 271828", "put the value in quotes"),
        ("ada:271828", "expected a map"),
        ("{ada:271828}", "with the space"),
        ("bob: x\nada:271828\n", "users.yaml:"),
        ("ada: ${ACEQUIA_UNSET}", "ACEQUIA_UNSET is not set"),
    ];
    for (text, expected) in cases {
        site.write("users.yaml", text);
        let log = refusal(&site, &USERS);
        assert!(log.contains(expected) && !log.contains("271828"), "{text}: {log}");
    }
}
