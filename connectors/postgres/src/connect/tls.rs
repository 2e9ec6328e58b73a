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
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{Endpoint, Failure};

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

/// The authorities to trust, or `None` to accept any certificate. As in libpq, `require` checks a given authority.
async fn roots(endpoint: &Endpoint) -> Result<Option<RootCertStore>, Failure> {
    let mode = endpoint.options.get_ssl_mode();
    if matches!(mode, PgSslMode::Prefer) {
        return Ok(None);
    }
    let Some(pem) = pem(endpoint, "sslrootcert").await? else {
        let verifies = !matches!(mode, PgSslMode::Require);
        return Ok(verifies.then(|| webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect()));
    };
    let mut roots = RootCertStore::empty();
    for certificate in certificates(&pem)? {
        roots.add(certificate).map_err(failed)?;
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

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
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
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, chain, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
