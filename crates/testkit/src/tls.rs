//! A private certificate authority, with one certificate for loopback servers and one for a client.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

/// Paths of PEM files.
pub struct Certificates {
    pub ca: PathBuf,
    pub server_cert: PathBuf,
    pub server_key: PathBuf,
    pub client_cert: PathBuf,
    pub client_key: PathBuf,
    _folder: TempDir,
}

impl Certificates {
    pub fn generate() -> Self {
        let folder = crate::scratch();
        let write = |name: &str, pem: String| {
            let path = folder.path().join(name);
            fs::write(&path, pem).expect("the PEM file is written");
            path
        };
        let named = |name: &str| {
            let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).expect("valid names");
            params.distinguished_name.push(DnType::CommonName, name);
            (params, KeyPair::generate().expect("a key"))
        };
        let (mut params, key) = named("test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, key).expect("a root certificate");
        let [(server_cert, server_key), (client_cert, client_key)] = ["server", "client"].map(|name| {
            let (params, key) = named(name);
            let certificate = params.signed_by(&key, &authority).expect("a certificate");
            (write(&format!("{name}.crt"), certificate.pem()), write(&format!("{name}.key"), key.serialize_pem()))
        });
        let ca = write("ca.crt", authority.pem());
        Self { ca, server_cert, server_key, client_cert, client_key, _folder: folder }
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        let chain = vec![CertificateDer::from_pem_file(&self.server_cert).expect("our certificate")];
        let key = PrivateKeyDer::from_pem_file(&self.server_key).expect("our key");
        let builder = rustls::ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().expect("the provider supports TLS");
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        Arc::new(config.expect("the key fits the certificate")).into()
    }
}

pub(crate) fn install_provider() {
    // An error only says that another test was first.
    let _ = default_provider().install_default();
}

/// For loopback: it loads no root certificates, which is slow, and follows no redirects.
pub fn http_client() -> reqwest::Client {
    install_provider();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    builder.build().expect("an HTTP client")
}
