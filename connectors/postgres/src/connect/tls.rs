//! TLS for a [`super::Session`], with the checks that `sslmode` asks for.

use std::fmt::Display;
use std::sync::Arc;

use sqlx::postgres::PgSslMode;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::{Endpoint, Failure};

/// Where libpq looks for authorities, in the home folder.
const DEFAULT_ROOTS: &str = ".postgresql/root.crt";

pub(super) async fn handshake(endpoint: &Endpoint, socket: TcpStream) -> Result<TlsStream<TcpStream>, Failure> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots: roots(endpoint).await?,
        checks_name: matches!(endpoint.options.get_ssl_mode(), PgSslMode::VerifyFull),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (pem(endpoint, "sslcert").await?, pem(endpoint, "sslkey").await?) {
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&key).map_err(failed)?;
            builder.with_client_auth_cert(certificates(&chain)?, key).map_err(failed)?
        }
        (None, None) => builder.with_no_client_auth(),
        _ => return Err(failed("only one of `sslcert` and `sslkey` is given")),
    };
    let name = ServerName::try_from(endpoint.host().to_owned()).map_err(failed)?;
    Ok(TlsConnector::from(Arc::new(config)).connect(name, socket).await?)
}

/// What to trust, or `None` to accept any certificate. As in libpq, `require` checks an authority if there is one.
async fn roots(endpoint: &Endpoint) -> Result<Option<Roots>, Failure> {
    let mode = endpoint.options.get_ssl_mode();
    if matches!(mode, PgSslMode::Prefer) {
        return Ok(None);
    }
    let wants_public = endpoint.parameter("sslrootcert").is_some_and(|value| value == "file: system");
    let pem = match std::env::home_dir().map(|home| home.join(DEFAULT_ROOTS)) {
        _ if wants_public => None,
        Some(path) if endpoint.parameter("sslrootcert").is_none() => tokio::fs::read(path).await.ok(),
        _ => pem(endpoint, "sslrootcert").await?,
    };
    let Some(pem) = pem else {
        let store = webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect();
        return match mode {
            PgSslMode::VerifyFull => Ok(Some(Roots { store, given: Vec::new() })),
            PgSslMode::Require if !wants_public => Ok(None),
            // The public authorities issue certificates to anyone, so only the name tells the server from another.
            _ => Err(failed("without a file in `sslrootcert`, only `sslmode=verify-full` can check the server")),
        };
    };
    let mut roots = Roots { store: RootCertStore::empty(), given: certificates(&pem)? };
    for certificate in &roots.given {
        roots.store.add(certificate.clone()).map_err(failed)?;
    }
    Ok(Some(roots))
}

async fn pem(endpoint: &Endpoint, parameter: &str) -> Result<Option<Vec<u8>>, Failure> {
    let Some(value) = endpoint.parameter(parameter) else { return Ok(None) };
    // This is how sqlx tells a path from the content itself.
    let Some(path) = value.strip_prefix("file: ") else { return Ok(Some(value.into_bytes())) };
    tokio::fs::read(path).await.map(Some).map_err(|error| failed(format!("cannot read `{parameter}`: {error}")))
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Failure> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(failed)
}

fn failed(cause: impl Display) -> Failure {
    Failure::Tls(cause.to_string())
}

/// Puts the usual faults of a server's certificate into words.
pub(super) fn explain(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the server's certificate is not from an authority in `sslrootcert`".to_owned()
        }
        Error::InvalidCertificate(CertificateError::Other(cause)) => format!(
            "the server's certificate is not usable ({cause}): it must be of X.509 version 3, and either be in \
             `sslrootcert` or be issued by an authority there"
        ),
        other => other.to_string(),
    }
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    given: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Where any certificate will do, its signature proves nothing, and one of version 1 could not even be parsed.
    fn if_checking(
        &self,
        check: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.roots.is_some() { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

/// Whether the subject's common name is `host`, which libpq accepts of a certificate without alternative names.
fn has_common_name(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let mut parsed = RootCertStore::empty();
    let Ok(()) = parsed.add(certificate.clone()) else { return false };
    // In DER, each part of the subject is a set, holding a sequence of an identifier and a string.
    let mut subject = parsed.roots[0].subject.as_ref();
    while let [0x31, length @ ..0x80, rest @ ..] = subject
        && let Some((part, rest)) = rest.split_at_checked(usize::from(*length))
    {
        if let [0x30, _, 0x06, 0x03, 0x55, 0x04, 0x03, _, _, name @ ..] = part {
            return name.eq_ignore_ascii_case(host.as_bytes());
        }
        subject = rest;
    }
    false
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, chain, now, self.algorithms.all) {
            // A self-signed certificate is usually marked as an authority, which is objected to only once its dates are
            // found to be valid.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if roots.given.contains(certificate) => {}
            checked => checked?,
        }
        match verify_server_name(&parsed, name) {
            _ if !self.checks_name => {}
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                if presented.is_empty() && has_common_name(certificate, &name.to_str()) => {}
            checked => checked?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.if_checking(|| crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.if_checking(|| crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
