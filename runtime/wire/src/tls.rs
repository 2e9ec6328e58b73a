//! TLS 1.2 and 1.3 for a listener, from PEM files.

use std::path::Path;
use std::sync::Arc;

use acequia_sdk::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::frame::Hangup;

/// How a TLS client begins. As a Kafka request's length it is far past every limit.
pub(crate) const HELLO: [u8; 2] = [0x16, 0x03];

pub struct Tls(TlsAcceptor);

impl Tls {
    /// The first file holds the server's certificate, and then any that lead from it to a root.
    pub fn read(chain_file: &Path, key_file: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) });
        let chain = chain.map_err(|error| unreadable(chain_file, "certificate", "CERTIFICATE", error))?;
        let key = PrivateKeyDer::from_pem_file(key_file);
        let key = key.map_err(|error| unreadable(key_file, "unencrypted key", "PRIVATE KEY", error))?;
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let (chain_file, key_file) = (chain_file.display(), key_file.display());
        config.map(|config| Self(Arc::new(config).into())).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Error::needs_operator(format!("the key in {key_file} is not that of the certificate in {chain_file}"))
                    .hint("name the matching key, and put the server's own certificate first in its file")
            }
            _ => Error::needs_operator(format!("cannot use {chain_file} and {key_file} for TLS: {error}"))
                .hint("use an X.509 version 3 certificate with an RSA (2048 bits or more), ECDSA or Ed25519 key"),
        })
    }

    pub(crate) async fn accept(&self, socket: TcpStream) -> Result<TlsStream<TcpStream>, Hangup> {
        let mut first = [0];
        match socket.peek(&mut first).await? {
            0 => Err(Hangup::Io(std::io::ErrorKind::UnexpectedEof.into())),
            _ if first[0] != HELLO[0] => Err(Hangup::MissingTls),
            _ => self.0.accept(socket).await.map_err(Hangup::Tls),
        }
    }
}

/// The parser's own errors quote lines of the file, which may be part of a key.
fn unreadable(file: &Path, what: &str, label: &str, error: pem::Error) -> Error {
    let file = file.display();
    match error {
        pem::Error::Io(error) => {
            Error::needs_operator(format!("cannot read {file}: {error}")).hint("check the path and its permissions")
        }
        _ => Error::needs_operator(format!("{file} holds no {what} in PEM form"))
            .hint(format!("name a file with a section that starts with `-----BEGIN {label}-----`")),
    }
}
