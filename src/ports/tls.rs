//! The server's certificate, and connections that are encrypted with it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::error::{Error, Result, SqlState};

/// The first byte of a TLS handshake, with which nothing else that the ports speak can begin.
const HANDSHAKE: u8 = 0x16;
/// rustls would ask the socket for 4 KB at a time.
const READ_BYTES: usize = 32 << 10;

pub type Stream = Either<TcpStream, Box<TlsStream<BufReader<TcpStream>>>>;

#[derive(Clone)]
pub struct Tls {
    config: Arc<ServerConfig>,
    pub is_required: bool,
}

impl Tls {
    /// Both files are PEM, and may be the same. The server's own certificate comes before those that vouch for it.
    pub fn load(certificate: &Path, key: &Path, is_required: bool) -> Result<Self> {
        let refused = |what: &str, file: &Path, why: &dyn std::fmt::Display| {
            let message = format!("could not use \"{}\" as the TLS {what}: {why}", file.display());
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        };
        let unreadable = |what: &str, file: &Path, error: pem::Error| match error {
            pem::Error::NoItemsFound => refused(what, file, &format_args!("it has no {what}"))
                .with_hint("Give a PEM file, and a key without a passphrase."),
            error => refused(what, file, &error),
        };
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
            .map_err(|error| unreadable("certificate", certificate, error))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("key", key, error))?;

        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(Error::internal)?.with_no_client_auth();
        let config = config.with_single_cert(chain, secret).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => refused("key", key, &"it is not that of the first certificate"),
            rustls::Error::InvalidCertificate(_) => refused("certificate", certificate, &error)
                .with_hint("It must be of X.509 version 3, as one with a subjectAltName is."),
            _ => refused("key", key, &error),
        })?;
        Ok(Self { config: Arc::new(config), is_required })
    }

    /// For a port that speaks `protocol`, by its ALPN name.
    pub fn speaking(&self, protocol: &str) -> Self {
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![protocol.into()];
        Self { config: Arc::new(config), ..*self }
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        let stream = BufReader::with_capacity(READ_BYTES, stream);
        let accepted = Box::pin(TlsAcceptor::from(self.config.clone()).accept(stream)).await;
        let accepted = accepted.inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}"))?;
        Ok(Either::Right(Box::new(accepted)))
    }
}

/// Waits for the client's first byte, and leaves it unread.
pub async fn begins_with_handshake(stream: &TcpStream) -> bool {
    let mut first = [0];
    stream.peek(&mut first).await.is_ok() && first == [HANDSHAKE]
}
