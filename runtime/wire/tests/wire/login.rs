//! SASL, and the APIs about users and ACLs.

use std::time::Duration;

use acequia_wire::{Options, Users};
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use tokio::io::AsyncWriteExt;

use crate::client::{Client, Server, frame, plain};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const ODD_NAME: &str = "a,b=2C";

fn users() -> Option<Users> {
    let passwords = [("ada", "lovelace"), (ODD_NAME, "pä ss")];
    Some(Users::new(passwords.map(|(name, password)| (name.into(), password.to_owned().into())).into()))
}

pub async fn guarded() -> Server {
    Server::listening(Options { users: users(), ..Options::default() }).await
}

pub struct Steps<'a> {
    client: &'a mut Client,
    version: i16,
}

pub async fn handshake<'a>(client: &'a mut Client, mechanism: &'static str, version: i16) -> Steps<'a> {
    let reply = client.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.into()), version).await;
    assert_eq!(reply.error_code, 0);
    Steps { client, version }
}

impl Steps<'_> {
    /// The error is all that the client learns of a failure.
    pub async fn step(&mut self, message: Vec<u8>) -> Result<String, String> {
        let answer = if self.version == 0 {
            self.client
                .socket
                .write_all(&[&(message.len() as u32).to_be_bytes()[..], &message].concat())
                .await
                .unwrap();
            self.client.next_frame().await.ok_or("closed")?
        } else {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let reply = self.client.call(&request, 2).await;
            if reply.error_code != 0 {
                assert_eq!(reply.error_code, ResponseError::SaslAuthenticationFailed.code());
                assert_eq!(self.client.next_frame().await, None);
                return Err(reply.error_message.unwrap().to_string());
            }
            reply.auth_bytes
        };
        Ok(String::from_utf8(answer.to_vec()).unwrap())
    }
}

pub struct Scram {
    algorithms: (hmac::Algorithm, pbkdf2::Algorithm),
    bare: String,
    password: &'static str,
    /// What the client puts before the nonce in its last message.
    nonce_prefix: &'static str,
}

impl Scram {
    pub fn new(mechanism: &str, name: &str, password: &'static str) -> Self {
        let algorithms = match mechanism {
            "SCRAM-SHA-256" => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        };
        let bare = format!("n={},r=nonce", name.replace('=', "=3D").replace(',', "=2C"));
        Self { algorithms, bare, password, nonce_prefix: "" }
    }

    pub fn first(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// Gives the last message, and the answer that it should get.
    pub fn last(&self, challenge: &str) -> (String, String) {
        let ((mac, derivation), fields) = (self.algorithms, challenge.split(',').map(|field| &field[2..]));
        let [nonce, salt, iterations] = fields.collect::<Vec<_>>()[..] else { panic!("{challenge}") };
        let (mut salted, salt) = (vec![0; mac.digest_algorithm().output_len()], BASE64_STANDARD.decode(salt).unwrap());
        pbkdf2::derive(derivation, iterations.parse().unwrap(), &salt, self.password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes()).as_ref().to_vec();
        let signed = format!("c=biws,r={}{nonce}", self.nonce_prefix);
        let (transcript, key) = (format!("{},{challenge},{signed}", self.bare), sign(&salted, "Client Key"));
        let signature = sign(digest::digest(mac.digest_algorithm(), &key).as_ref(), &transcript);
        let proof = BASE64_STANDARD.encode(key.iter().zip(signature).map(|(a, b)| a ^ b).collect::<Vec<_>>());
        let verifier = BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &transcript));
        (format!("{signed},p={proof}"), format!("v={verifier}"))
    }

    async fn run(&self, mut steps: Steps<'_>) -> Result<(), String> {
        let (last, expected) = self.last(&steps.step(self.first().into()).await.expect("any name gets a challenge"));
        steps.step(last.into()).await.map(|answer| assert_eq!(answer, expected))
    }
}

async fn log_in(
    server: &Server,
    (mechanism, version): (&'static str, i16),
    name: &str,
    password: &'static str,
) -> Result<Client, String> {
    let mut client = server.connect().await;
    client.call(&ApiVersionsRequest::default(), 3).await;
    let mut steps = handshake(&mut client, mechanism, version).await;
    match mechanism {
        "PLAIN" => assert_eq!(steps.step(format!("\0{name}\0{password}").into()).await?, ""),
        _ => Scram::new(mechanism, name, password).run(steps).await?,
    }
    Ok(client)
}

#[tokio::test]
async fn the_right_password_opens_the_broker_and_an_unknown_user_looks_like_a_wrong_one() {
    let server = guarded().await;
    for way in MECHANISMS.into_iter().flat_map(|mechanism| [(mechanism, 0), (mechanism, 1)]) {
        for (name, password) in [("ada", "lovelace"), (ODD_NAME, "pä ss")] {
            let mut client = log_in(&server, way, name, password).await.unwrap();
            let large = server.produce("plain", &[&plain(&[&"v".repeat(100_000)])]);
            assert_eq!(client.produce(&large, 9).await[0].error_code, 0, "{way:?}");
        }
        let (wrong, unknown) = tokio::join!(log_in(&server, way, "ada", "pä ss"), log_in(&server, way, "eve", "x"));
        assert_eq!(wrong.err().expect("it is refused"), unknown.err().expect("it is refused"), "{way:?}");
    }
}

#[tokio::test]
async fn an_unknown_user_has_a_steady_salt_too() {
    let server = guarded().await;
    let salt = async |name: &str| {
        let mut client = server.connect().await;
        let challenge = handshake(&mut client, MECHANISMS[1], 1).await.step(format!("n,,n={name},r=x").into()).await;
        challenge.unwrap().split_once(",s=").unwrap().1.to_owned()
    };
    let (known, unknown) = (salt("ada").await, salt("eve").await);
    assert_eq!((salt("ada").await, salt("eve").await, known.len()), (known.clone(), unknown.clone(), unknown.len()));
    assert_ne!(known, unknown);
}

#[tokio::test]
async fn only_old_librdkafkas_doubled_nonce_is_accepted_beside_the_right_one() {
    let server = guarded().await;
    for (nonce_prefix, is_accepted) in [("nonce", true), ("other", false)] {
        let (mut client, scram) = (server.connect().await, Scram::new(MECHANISMS[1], "ada", "lovelace"));
        let outcome = Scram { nonce_prefix, ..scram }.run(handshake(&mut client, MECHANISMS[1], 1).await).await;
        assert_eq!(outcome.is_ok(), is_accepted);
    }
}

#[tokio::test]
async fn nothing_else_is_served_before_the_login_has_ended() {
    let server = guarded().await;
    let write = frame(&server.produce("plain", &[&plain(&["v"])]), 9, 1);
    let oversized = frame(&ApiVersionsRequest::default().with_client_software_name("x".repeat(5000).into()), 3, 1);
    for bytes in [&write, &oversized] {
        for steps_taken in 0..3 {
            let mut client = server.connect().await;
            if steps_taken > 0 {
                let mut steps = handshake(&mut client, MECHANISMS[1], 1).await;
                if steps_taken > 1 {
                    steps.step("n,,n=ada,r=x".into()).await.unwrap();
                }
            }
            client.socket.write_all(bytes).await.unwrap();
            assert_eq!(client.next_frame().await, None);
        }
    }
    assert_eq!(server.end("plain", 0), 0);

    let mut client = server.connect().await;
    let reply = client.call(&SaslHandshakeRequest::default().with_mechanism("GSSAPI".into()), 1).await;
    assert_eq!(reply.error_code, ResponseError::UnsupportedSaslMechanism.code());
    assert_eq!((reply.mechanisms, client.next_frame().await), (MECHANISMS.map(Into::into).into(), None));
}

#[tokio::test]
async fn a_client_that_never_logs_in_is_dropped() {
    let server =
        Server::listening(Options { users: users(), idle_max: Duration::from_millis(100), ..Options::default() });
    assert_eq!(server.await.connect().await.next_frame().await, None);
}

#[tokio::test]
async fn users_are_described_and_neither_they_nor_acls_can_be_changed() {
    let server = guarded().await;
    let mut client = log_in(&server, ("PLAIN", 1), "ada", "lovelace").await.unwrap();
    let mut describe = async |names: &[&'static str]| {
        let users = names.iter().map(|name| UserName::default().with_name((*name).into())).collect();
        let results =
            client.call(&DescribeUserScramCredentialsRequest::default().with_users(Some(users)), 0).await.results;
        results.iter().map(|r| format!("{} {} {}", r.user, r.error_code, r.credential_infos.len())).collect::<Vec<_>>()
    };
    assert_eq!(describe(&[]).await, ["a,b=2C 0 2", "ada 0 2"]);
    assert_eq!(describe(&["ada", "eve", "ada"]).await, ["ada 92 0", "eve 91 0"]);

    let deletions = vec![ScramCredentialDeletion::default().with_name("ada".into())];
    let altered = client.call(&AlterUserScramCredentialsRequest::default().with_deletions(deletions), 0).await;
    assert!(altered.results[0].error_message.as_ref().unwrap().contains("--broker-users-file"));
    let codes = [
        client.call(&DescribeAclsRequest::default(), 3).await.error_code,
        client.call(&CreateAclsRequest::default().with_creations(vec![Default::default()]), 3).await.results[0]
            .error_code,
        client.call(&DeleteAclsRequest::default().with_filters(vec![Default::default()]), 3).await.filter_results[0]
            .error_code,
    ];
    assert_eq!(codes, [ResponseError::SecurityDisabled.code(); 3]);
    assert_eq!(
        client.call(&SaslHandshakeRequest::default(), 1).await.error_code,
        ResponseError::IllegalSaslState.code()
    );
}
