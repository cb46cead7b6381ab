use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::mock::Mock;
use super::rest::{assert_unavailable, get, port};
use crate::openstack::Service;

type Ca = CertifiedIssuer<'static, KeyPair>;

fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn ca(params: CertificateParams) -> Ca {
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(ca: &Ca, name: &str) -> (Certificate, KeyPair) {
    let key = KeyPair::generate().unwrap();
    (CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, ca).unwrap(), key)
}

async fn server((certificate, key): (Certificate, KeyPair), clients: Option<&Ca>) -> Arc<Mock> {
    let provider = crate::openstack::tls::provider();
    let verifier = clients.map_or(WebPkiClientVerifier::no_client_auth(), |ca| {
        let mut roots = RootCertStore::empty();
        roots.add(ca.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    Mock::start(Some(Arc::new(config.unwrap()).into()), port).await
}

/// Calls the mock with each option naming a file of the given content.
async fn call(mock: &Mock, files: &[(&str, &str)]) -> Result<u32, crate::errors::CallError> {
    let dir = tempfile::tempdir().unwrap();
    let mut options = String::new();
    for (option, content) in files {
        fs::write(dir.path().join(option), content).unwrap();
        options += &format!("{option} = {}\n", dir.path().join(option).display());
    }
    get(&Service::neutron(&mock.config(&options))).await
}

#[tokio::test]
async fn the_chain_and_the_name_are_checked_unless_insecure() {
    let (right, wrong) = (ca(ca_params("right")), ca(ca_params("wrong")));
    let mock = server(issue(&right, "127.0.0.1"), None).await;
    assert_eq!(call(&mock, &[("cafile", &(wrong.pem() + &right.pem()))]).await, Ok(1));
    assert_unavailable(call(&mock, &[("cafile", &wrong.pem())]).await, "UnknownIssuer");
    assert_unavailable(call(&mock, &[]).await, "UnknownIssuer");
    assert_unavailable(call(&mock, &[("cafile", "text")]).await, "no PEM certificate");

    let misnamed = server(issue(&right, "other.invalid"), None).await;
    assert_unavailable(call(&misnamed, &[("cafile", &right.pem())]).await, "not valid for name");
    assert_eq!(misnamed.login_count(), 0);
    assert_eq!(get(&Service::neutron(&misnamed.config("insecure = true\ncafile = /missing"))).await, Ok(1));
}

#[tokio::test]
async fn a_self_signed_server_must_be_trusted_named_and_current() {
    let mut expired = ca_params("127.0.0.1");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (params, works) in [(ca_params("127.0.0.1"), true), (ca_params("other.invalid"), false), (expired, false)] {
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap();
        let pem = certificate.pem();
        let mock = server((certificate, key), None).await;
        assert_eq!(call(&mock, &[("cafile", &pem)]).await.is_ok(), works);
        assert_unavailable(call(&mock, &[("cafile", &ca(params).pem())]).await, "certificate");
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let ca = ca(ca_params("ca"));
    let mock = server(issue(&ca, "127.0.0.1"), Some(&ca)).await;
    let (certificate, key) = issue(&ca, "client");
    let (root, certificate, key) = (ca.pem(), certificate.pem(), key.serialize_pem());
    assert_unavailable(call(&mock, &[("cafile", &root)]).await, "Keystone");
    assert_eq!(call(&mock, &[("cafile", &root), ("certfile", &certificate), ("keyfile", &key)]).await, Ok(1));
    assert_eq!(call(&mock, &[("cafile", &root), ("certfile", &(key + &certificate))]).await, Ok(1));
    let other = KeyPair::generate().unwrap().serialize_pem();
    assert_unavailable(call(&mock, &[("certfile", &certificate), ("keyfile", &other)]).await, "does not belong");
}

#[tokio::test]
async fn files_are_read_again_when_they_appear_or_change() {
    let right = ca(ca_params("right"));
    let mock = server(issue(&right, "127.0.0.1"), None).await;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ca.pem");
    let options = format!("cafile = {}\nauth_type = none\nendpoint = {}", path.display(), mock.url);
    let service = Service::octavia(&mock.config(&options));
    assert_unavailable(get(&service).await, &format!("[service_auth] cafile {}", path.display()));
    fs::write(&path, ca(ca_params("wrong")).pem() + "\n\n\n\n\n\n\n\n\n\n\n\n").unwrap();
    assert_unavailable(get(&service).await, "UnknownIssuer");
    fs::write(&path, right.pem()).unwrap();
    assert_eq!(get(&service).await, Ok(1));
}
