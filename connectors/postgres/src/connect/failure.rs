//! What can go wrong on a connection, and the one place where it is classed.

use std::io;

use acequia_sdk::Error;
use postgres_protocol::escape::escape_identifier;
use tokio_rustls::rustls;

/// The SQLSTATEs for a schema, table or column that is gone.
pub const GONE: [&str; 3] = ["3F000", "42P01", "42703"];

const ADMISSION_REMEDY: &str = "check the user and `sslmode` in `url`, and that pg_hba.conf admits this host";
const TLS_REMEDY: &str = "check `sslmode`, `sslrootcert`, `sslcert` and `sslkey` in `url`";

/// Whether a login that has failed might work with TLS if it was without, or the other way round.
pub(super) fn depends_on_tls(error: &Error) -> bool {
    matches!(error.remedy(), Some(ADMISSION_REMEDY | TLS_REMEDY))
}

#[derive(Debug)]
pub enum Failure {
    /// The server's refusal, with its SQLSTATE.
    Server {
        code: String,
        message: String,
    },
    /// The network failed.
    Link(String),
    Tls(String),
    /// The other end does not speak as Postgres does.
    Protocol(String),
    /// A session could not be opened.
    Login(Error),
}

/// Something from the server that has no meaning in its protocol.
pub fn malformed(what: &str) -> Error {
    Failure::Protocol(format!("malformed {what}")).into()
}

impl Failure {
    /// Reads the fields of an ErrorResponse.
    pub(super) fn from_response(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let found = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        Self::Server { code: field(b'C'), message: field(b'M') }
    }

    pub fn code(&self) -> &str {
        match self {
            Self::Server { code, .. } => code,
            _ => "",
        }
    }

    /// Adds the remedies that only make sense while logging in.
    pub(super) fn at_login(self, user: &str) -> Error {
        let remedy = match self.code() {
            "28P01" => "correct the user and password in `url`, or `password`".to_owned(),
            "28000" => ADMISSION_REMEDY.to_owned(),
            "3D000" => "correct the database in `url`".to_owned(),
            "42501" => format!(
                "the role needs CONNECT on the database, and: ALTER ROLE {} REPLICATION",
                escape_identifier(user)
            ),
            _ => return self.into(),
        };
        Error::from(self).hint(remedy)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Server { code, message } => classify(&code, message),
            Failure::Link(cause) => Error::transient(format!("the connection to Postgres is lost: {cause}")),
            Failure::Tls(cause) => Error::needs_operator(format!("TLS failed: {cause}")).hint(TLS_REMEDY),
            Failure::Login(error) => error,
            Failure::Protocol(cause) => Error::needs_operator(format!("unexpected answer from the server: {cause}"))
                .hint("check that `url` names Postgres itself, and not a pooler or another service"),
        }
    }
}

fn classify(code: &str, message: String) -> Error {
    match code {
        // The setting's name is the same in every language of the server's messages.
        "53300" if message.contains("max_wal_senders") => {
            Error::needs_operator(message).hint("raise max_wal_senders and restart Postgres, or stop another replica")
        }
        "53400" | "55000" if code == "53400" || message.contains("max_replication_slots") => {
            Error::needs_operator(message)
                .hint("raise max_replication_slots and restart Postgres, or drop a slot that is not needed")
        }
        "22021" | "22P05" => Error::needs_operator(message).hint("correct the text that is not valid in its encoding"),
        "42710" => Error::needs_operator(message).hint("give each connector a `slot` and a `publication` of its own"),
        "55P03" => Error::transient(message).hint("if that lasts, end the session that pg_locks shows on the table"),
        // A slot in use.
        "55006" => Error::transient(message),
        // Connections, rolled-back transactions, resources, and shutdowns or cancellations.
        _ if ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class)) => Error::transient(message),
        _ => Error::needs_operator(format!("{message} (SQLSTATE {code})")),
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(tls) => Self::Tls(super::tls::explain(tls)),
            None => Self::Link(error.to_string()),
        }
    }
}
