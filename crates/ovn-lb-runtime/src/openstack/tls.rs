//! TLS for HTTPS, from `cafile`, `certfile`, `keyfile` and `insecure`.

use std::fmt::Display;
use std::fs;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::config::service::{Https, PemFile};

/// Changes when one of the files does.
pub(super) type Stamp = [Option<(SystemTime, u64)>; 3];

pub(super) fn stamp(https: &Https) -> Stamp {
    [&https.cafile, &https.certfile, &https.keyfile].map(|file| {
        let metadata = fs::metadata(&file.as_ref()?.path).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    })
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build than aws-lc")]
pub(super) fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

pub(super) fn client_config(https: &Https) -> Result<ClientConfig, String> {
    let provider = provider();
    let trust = if https.insecure { None } else { Some(Trust::load(https.cafile.as_ref())?) };
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let versions = if https.only_tls13 { &[&rustls::version::TLS13][..] } else { rustls::ALL_VERSIONS };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));

    let Some(certfile) = &https.certfile else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates(certfile)?;
    let keyfile = https.keyfile.as_ref().unwrap_or(certfile);
    // The parser's own message may quote the file.
    let key = PrivateKeyDer::from_pem_slice(&read(keyfile)?).map_err(|_| fault(keyfile, "no unencrypted PEM key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|error| fault(keyfile, error))?;
    let certified = CertifiedKey::new(chain, key);
    // Any other objection, such as to an X.509 v1 certificate, is for the server to raise.
    if certified.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
        return Err(fault(keyfile, "the key does not belong to the certificate"));
    }
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified))))
}

fn fault(file: &PemFile, cause: impl Display) -> String {
    format!("{} {}: {cause}", file.option, file.path.display())
}

fn read(file: &PemFile) -> Result<Vec<u8>, String> {
    fs::read(&file.path).map_err(|error| fault(file, error))
}

fn certificates(file: &PemFile) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = if file.path.is_dir() {
        rustls_native_certs::load_certs_from_paths(None, Some(&file.path)).certs
    } else {
        CertificateDer::pem_slice_iter(&read(file)?)
            .collect::<Result<_, _>>()
            .map_err(|_| fault(file, "damaged PEM"))?
    };
    if found.is_empty() { Err(fault(file, "no PEM certificate")) } else { Ok(found) }
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn load(cafile: Option<&PemFile>) -> Result<Self, String> {
        // A host without system roots can still use plain HTTP.
        let certificates = cafile.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Ok(Self { roots, certificates })
    }
}

/// The usual checks, with two departures: `insecure`, and a self-signed server certificate that is itself trusted.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `openssl req -x509` marks its certificates as CAs. OpenSSL lets a server present one, while webpki objects,
/// after it has checked the dates.
fn is_ca_used_as_server(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Trust { roots, certificates }) = &self.trust {
            let parsed = ParsedCertificate::try_from(server)?;
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all) {
                Err(error) if is_ca_used_as_server(&error) && certificates.iter().any(|known| known == server) => {}
                outcome => outcome?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Some(_) => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Some(_) => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
