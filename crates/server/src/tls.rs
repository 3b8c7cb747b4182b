//! TLS settings, from the PEM files that a policy names.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{WantsServerCert, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use tidegate::policy::file::{ServerTls, ServiceTls, Text, UpstreamTls};
use tidegate::{Policy, PolicyError};

pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub(crate) fn server_config(policy: &Policy, tls: &ServerTls) -> Result<Arc<ServerConfig>, PolicyError> {
    serving(policy, start(ServerConfig::builder_with_provider).with_no_client_auth(), &tls.cert, &tls.key)
}

pub(crate) fn service_config(policy: &Policy, tls: &ServiceTls) -> Result<Arc<ServerConfig>, PolicyError> {
    let builder = start(ServerConfig::builder_with_provider);
    let verifier = match &tls.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let roots = trust(policy, path, &certificates(policy, path)?)?;
            WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(builder.crypto_provider()))
                .build()
                .map_err(|error| policy.error_at(path.place, format!("cannot use this file: {error}")))?
        }
    };
    serving(policy, builder.with_client_cert_verifier(verifier), &tls.cert, &tls.key)
}

fn trust(
    policy: &Policy,
    path: &Text<PathBuf>,
    authorities: &[CertificateDer<'static>],
) -> Result<Arc<RootCertStore>, PolicyError> {
    let mut roots = RootCertStore::empty();
    let added = authorities.iter().try_for_each(|authority| roots.add(authority.clone()));
    added.map_err(|error| policy.error_at(path.place, format!("cannot use this file: {error}")))?;
    Ok(Arc::new(roots))
}

fn serving(
    policy: &Policy,
    builder: ConfigBuilder<ServerConfig, WantsServerCert>,
    cert: &Text<PathBuf>,
    key: &Text<PathBuf>,
) -> Result<Arc<ServerConfig>, PolicyError> {
    let mut config = builder
        .with_single_cert(certificates(policy, cert)?, private_key(policy, key)?)
        .map_err(|error| mismatch(policy, key, &error))?;
    config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec()];
    Ok(Arc::new(config))
}

/// How to connect to a pool's `https` servers.
#[derive(Debug)]
pub(crate) struct ClientTls {
    config: ClientConfig,
    /// The authorities and the client's chain. If they and the section are unchanged, so are the settings.
    certificates: Vec<CertificateDer<'static>>,
}

impl ClientTls {
    /// `server` is blamed if there is no authority to trust.
    pub(crate) fn read(
        policy: &Policy,
        tls: &UpstreamTls,
        server: &Text<String>,
    ) -> Result<Self, PolicyError> {
        let mut used = Vec::new();
        let roots = match &tls.ca {
            Some(path) => {
                used = certificates(policy, path)?;
                trust(policy, path, &used)?
            }
            None if SYSTEM_ROOTS.is_empty() => {
                let message =
                    "this system trusts no certificate authority; install `ca-certificates` or set `tls.ca`";
                return Err(policy.error_at(server.place, message));
            }
            None => Arc::clone(&SYSTEM_ROOTS),
        };
        let builder = start(ClientConfig::builder_with_provider).with_root_certificates(roots);
        let config = match (&tls.cert, &tls.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let chain = certificates(policy, cert)?;
                used.extend(chain.iter().cloned());
                let config = builder.with_client_auth_cert(chain, private_key(policy, key)?);
                config.map_err(|error| mismatch(policy, key, &error))?
            }
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(policy.error_at(alone.place, "a client certificate needs both `cert` and `key`"));
            }
        };
        Ok(Self { config, certificates: used })
    }

    pub(crate) fn offering(&self, protocols: &[&[u8]]) -> Arc<ClientConfig> {
        let mut config = self.config.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Arc::new(config)
    }
}

impl PartialEq for ClientTls {
    fn eq(&self, other: &Self) -> bool {
        self.certificates == other.certificates
    }
}

/// Names the provider, since rustls cannot choose if another crate enables a second one.
fn start<Side: rustls::ConfigSide>(
    builder: fn(Arc<rustls::crypto::CryptoProvider>) -> ConfigBuilder<Side, rustls::WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    builder(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
}

fn certificates(policy: &Policy, path: &Text<PathBuf>) -> Result<Vec<CertificateDer<'static>>, PolicyError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&policy.read_file(path)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        policy.error_at(
            path.place,
            "expected a file of PEM certificates, each from `-----BEGIN CERTIFICATE-----` to its end",
        )
    })
}

/// The parser's own error is left out, because it can quote the file.
fn private_key(policy: &Policy, path: &Text<PathBuf>) -> Result<PrivateKeyDer<'static>, PolicyError> {
    PrivateKeyDer::from_pem_slice(&policy.read_file(path)?).map_err(|_| {
        policy.error_at(path.place, "expected a file with a PEM private key that has no passphrase")
    })
}

fn mismatch(policy: &Policy, key: &Text<PathBuf>, error: &rustls::Error) -> PolicyError {
    policy.error_at(key.place, format!("this key cannot be used with the certificate in `cert`: {error}"))
}
