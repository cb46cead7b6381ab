//! TLS as Open vSwitch does it: both ends show a certificate, and only its chain is checked.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use super::{Fault, TlsFile, TlsFiles};

const REISSUE: &str = "is X.509 v1, which is not supported; reissue as v3";

/// Reads the files as they are now.
pub(super) async fn connector(files: &TlsFiles) -> Result<TlsConnector, Fault> {
    let key = PrivateKeyDer::from_pem_slice(&read(&files.private_key).await?)
        .map_err(|_| unusable(&files.private_key, "it holds no unencrypted PEM private key"))?;
    let chain = certificates(&files.certificate).await?;
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates(&files.ca_cert).await?).0 == 0 {
        return Err(unusable(&files.ca_cert, "it holds no usable certificate"));
    }
    #[allow(deprecated, reason = "for lacking post-quantum key exchange; the alternative is a much heavier build")]
    let provider = crypto::ring::default_provider();
    let verifier = ChainOnly { roots, algorithms: provider.signature_verification_algorithms };
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(Fault::new)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_auth_cert(chain, key)
        .map_err(|error| match error {
            _ if is_version_1(&error) => unusable(&files.certificate, format!("the certificate {REISSUE}")),
            Error::InvalidCertificate(_) => unusable(&files.certificate, error),
            Error::InconsistentKeys(_) => {
                unusable(&files.private_key, format!("it is not the key of {}", files.certificate.label))
            }
            _ => unusable(&files.private_key, error),
        })?;
    Ok(Arc::new(config).into())
}

/// Words a failed handshake for the person who has to mend it.
pub(super) fn explain(error: &io::Error, files: &TlsFiles) -> Fault {
    let TlsFile { label, path } = &files.ca_cert;
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(error) if is_version_1(error) => Fault(format!("the server's certificate {REISSUE}")),
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            Fault(format!("the server's certificate is not signed by {label} ({})", path.display()))
        }
        // Without the current time, which would make each retry look like a new fault.
        Some(Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
            Fault::new("the server's certificate has expired")
        }
        Some(Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
            Fault::new("the server's certificate is not valid yet")
        }
        _ => Fault(format!("the TLS handshake failed: {error}")),
    }
}

/// rustls passes this error on from its certificate parser without a variant of its own.
fn is_version_1(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(cause) if format!("{cause:?}").contains("UnsupportedCertVersion"))
}

fn unusable(file: &TlsFile, cause: impl Display) -> Fault {
    Fault(format!("cannot use {} ({}): {cause}", file.label, file.path.display()))
}

async fn read(file: &TlsFile) -> Result<Vec<u8>, Fault> {
    if file.path.as_os_str().is_empty() {
        return Err(Fault(format!("{} is not set, and ssl: needs it", file.label)));
    }
    tokio::fs::read(&file.path).await.map_err(|error| unusable(file, error))
}

async fn certificates(file: &TlsFile) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file).await?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(file, "it holds no PEM certificate"))
}

/// Skips the name and nothing else. `ovs-pki` certificates do not name the address that clients dial.
#[derive(Debug)]
struct ChainOnly {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ChainOnly {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(end_entity)?;
        let Self { roots, algorithms } = self;
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &certificate,
            roots,
            intermediates,
            now,
            algorithms.all,
        )?;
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
