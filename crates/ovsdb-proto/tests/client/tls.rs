//! TLS with certificates from `ovs-pki`.

use std::fs::copy;
use std::path::Path;

use ovsdb_proto::{Client, TlsFile, TlsFiles};
use tempfile::TempDir;

use crate::server::{Server, run, try_run};
use crate::support::*;

const CA: &str = "pki/switchca/cacert.pem";
const OTHER_CA: &str = "pki/controllerca/cacert.pem";

fn server(dir: &Path, certificate: &str) -> Server {
    let option = |name, file| format!("--{name}={}", dir.join(file).display());
    Server::standalone(&[
        "--remote=pssl:0:127.0.0.1",
        &option("private-key", "server-privkey.pem"),
        &option("certificate", certificate),
        &option("ca-cert", CA),
    ])
}

fn client(dir: &Path, server: &Server, [key, certificate, ca]: [&str; 3]) -> Client {
    let file = |label: &str, name: &str| TlsFile {
        label: label.into(),
        path: if name.is_empty() { name.into() } else { dir.join(name) },
    };
    let mut config = config(&format!("ssl:127.0.0.1:{}", server.port()));
    config.tls = Some(TlsFiles {
        private_key: file("key_option", key),
        certificate: file("cert_option", certificate),
        ca_cert: file("ca_option", ca),
    });
    spawn(config).0
}

/// One test, because making the keys takes most of its time.
#[tokio::test]
async fn certificates_are_checked_explained_and_read_again() {
    let dir = TempDir::new().unwrap();
    let dir = dir.path();
    let pki = format!("--dir={}", dir.join("pki").display());
    let log = format!("--log={}", dir.join("log").display());
    run(dir, &["ovs-pki", &pki, &log, "init"]);
    for (name, authority) in [("server", "switch"), ("client", "switch"), ("stranger", "controller")] {
        run(dir, &["ovs-pki", &pki, &log, "--batch", "req+sign", name, authority]);
    }
    // Newer releases of OpenSSL make version 1 only on request; older ones lack the option.
    let v1 = ["-in", "server-req.pem", "-out", "v1.pem"];
    try_run(
        dir,
        &[&["openssl", "req", "-x509v1", "-config", "/dev/null", "-key", "server-privkey.pem"], &v1[..]].concat(),
    )
    .or_else(|_| try_run(dir, &[&["openssl", "x509", "-req", "-signkey", "server-privkey.pem"], &v1[..]].concat()))
    .unwrap();

    let (good, old) = (server(dir, "server-cert.pem"), server(dir, "v1.pem"));
    let (key, certificate) = ("client-privkey.pem", "client-cert.pem");
    for (server, files, expected) in [
        (&good, [key, certificate, OTHER_CA], "not signed by ca_option"),
        (&good, [key, certificate, ""], "ca_option is not set"),
        (&good, [key, key, CA], "no PEM certificate"),
        (&good, [certificate, certificate, CA], "no unencrypted PEM private key"),
        (&good, ["server-privkey.pem", certificate, CA], "not the key of cert_option"),
        (&good, ["server-privkey.pem", "v1.pem", CA], "v1.pem): the certificate is X.509 v1"),
        (&old, [key, certificate, CA], "server's certificate is X.509 v1, which is not supported; reissue as v3"),
    ] {
        fails_with(&client(dir, server, files), expected).await;
    }

    let client = client(dir, &good, ["key.pem", "cert.pem", CA]);
    fails_with(&client, &format!("key_option ({})", dir.join("key.pem").display())).await;
    let install = |name: &str| {
        copy(dir.join(format!("{name}-privkey.pem")), dir.join("key.pem")).unwrap();
        copy(dir.join(format!("{name}-cert.pem")), dir.join("cert.pem")).unwrap();
    };
    install("client");
    ensure(&client, &"x".repeat(1 << 20)).await;
    install("stranger");
    good.drop_clients();
    fails_with(&client, "received fatal alert").await;
    install("server");
    ensure(&client, "renewed").await;
}
