//! The TLS parameters of a PostgreSQL URL, with the meanings that libpq gives them.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::{self, Certificate};
use super::postgres_url::Parameters;
use crate::Error;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
/// In ascending order, both as versions and as text.
const PROTOCOL_VERSIONS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

pub(super) struct TlsOptions {
    mode: Option<String>,
    /// A path, or `system`.
    roots: Option<String>,
    /// The paths of the certificate and the key.
    client_files: Option<(String, String)>,
    sends_server_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
}

impl TlsOptions {
    pub(super) fn take_from(parameters: &mut Parameters) -> Result<Self, Error> {
        // Both are older spellings of `sslmode=require`.
        let is_required = parameters.take_choice("ssl", &["true"])?.is_some()
            | (parameters.take_choice("requiressl", &["0", "1"])? == Some("1"));
        let mode = parameters.take("sslmode").or_else(|| is_required.then(|| "require".to_owned()));
        if mode.as_deref().is_some_and(|mode| !MODES.contains(&mode)) {
            return Err(Error::Invalid(format!("sslmode must be one of: {}", MODES.join(", "))));
        }
        let client_files = match (parameters.take("sslcert"), parameters.take("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(Error::Invalid("`sslcert` and `sslkey` must be given together".into())),
        };
        let sends_certificate =
            parameters.take_choice("sslcertmode", &["disable", "allow"])? != Some("disable");
        let minimum = parameters.take_choice("ssl_min_protocol_version", &PROTOCOL_VERSIONS)?;
        let maximum = parameters.take_choice("ssl_max_protocol_version", &PROTOCOL_VERSIONS[2..])?;
        let allowed = minimum.unwrap_or("TLSv1.2")..=maximum.unwrap_or("TLSv1.3");
        let versions = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)].into_iter();
        Ok(Self {
            mode,
            roots: parameters.take("sslrootcert"),
            client_files: client_files.filter(|_| sends_certificate),
            sends_server_name: parameters.take_choice("sslsni", &["0", "1"])? != Some("0"),
            versions: versions
                .filter(|(name, _)| allowed.contains(name))
                .map(|(_, version)| version)
                .collect(),
        })
    }

    /// Whether the URL has neither `sslmode` nor `sslrootcert`.
    pub(super) fn is_default(&self) -> bool {
        self.mode.is_none() && self.roots.is_none()
    }

    pub(super) fn build_connector(
        &self,
        is_socket: bool,
        is_remote: bool,
    ) -> Result<(SslMode, MakeRustlsConnect), Error> {
        let default_mode = if is_remote || self.roots.is_some() { "verify-full" } else { "prefer" };
        let mode = if is_socket { "disable" } else { self.mode.as_deref().unwrap_or(default_mode) };
        let (ssl_mode, checks_issuer) = match mode {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, self.roots.is_some()),
            _ => (SslMode::Require, true),
        };
        let root_file = self.roots.as_deref().filter(|roots| *roots != "system");
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            // Anyone can get a certificate for some name from a public authority.
            check_name: mode == "verify-full" || root_file.is_none(),
            roots: checks_issuer.then(|| Roots::read(root_file)).transpose()?,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|_| {
                Error::Invalid("`ssl_min_protocol_version` exceeds `ssl_max_protocol_version`".into())
            })?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.client_files.as_ref().filter(|_| ssl_mode != SslMode::Disable) {
            Some((certificate, key)) => {
                let certified_key = read_client_certificate(certificate, key, &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key)))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_server_name;
        // The server requires it under `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((ssl_mode, MakeRustlsConnect::new(config)))
    }
}

/// Returns at least one item of the PEM file that `parameter` names.
fn read_pem_file<T: PemObject>(parameter: &str, path: &str, item_name: &str) -> Result<Vec<T>, Error> {
    let build_error = |cause: String| Error::Invalid(format!("{parameter} {path}: {cause}"));
    let metadata = std::fs::metadata(path).map_err(|error| build_error(error.to_string()))?;
    if !metadata.is_file() {
        return Err(build_error("it is not a regular file".into()));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(build_error(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    // The parser's own error can quote a line of a private key.
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(items) if !items.is_empty() => Ok(items),
        Err(rustls::pki_types::pem::Error::Io(error)) => Err(build_error(error.to_string())),
        _ => Err(build_error(format!("it holds no {item_name} in PEM format"))),
    }
}

/// `CertifiedKey::from_der` would reject a certificate of X.509 version 1.
fn read_client_certificate(
    certificate_path: &str,
    key_path: &str,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let chain = read_pem_file::<CertificateDer>("sslcert", certificate_path, "certificate")?;
    let key = read_pem_file::<PrivateKeyDer>("sslkey", key_path, "unencrypted private key")?.remove(0);
    let key = (provider.key_provider.load_private_key(key))
        .map_err(|error| Error::Invalid(format!("sslkey {key_path}: {error}")))?;
    let public_key = Certificate::parse(&chain[0])
        .and_then(|certificate| certificate.encode_public_key())
        .map_err(|error| Error::Invalid(format!("sslcert {certificate_path}: {error}")))?;
    if key.public_key().is_some_and(|own| own != public_key) {
        return Err(Error::Invalid(format!(
            "sslkey {key_path}: it is not the key of the `sslcert` certificate"
        )));
    }
    Ok(CertifiedKey::new(chain, key))
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// The certificates of the `sslrootcert` file. Empty with the system's authorities.
    private: Vec<CertificateDer<'static>>,
}

impl Roots {
    fn read(path: Option<&str>) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        let Some(path) = path else {
            // With none, every connection fails with an error that names `sslrootcert`.
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            return Ok(Self { store, private: Vec::new() });
        };
        let private = read_pem_file::<CertificateDer>("sslrootcert", path, "certificate")?;
        store.add_parsable_certificates(private.iter().cloned());
        if store.is_empty() {
            return Err(Error::Invalid(format!("sslrootcert {path}: it holds no valid certificate")));
        }
        Ok(Self { store, private })
    }
}

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate passes.
    roots: Option<Roots>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (name, algorithms) = (self.check_name.then_some(name), self.algorithms.all);
        let result = ParsedCertificate::try_from(certificate).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, chain, now, algorithms)?;
            name.map_or(Ok(()), |name| verify_server_name(&parsed, name))
        });
        let result = result.or_else(|error| match Certificate::parse(certificate) {
            Ok(leaf) if !roots.private.is_empty() && leaf.is_outside_web_pki() => {
                certificate::verify_chain(&leaf, chain, &roots.private, now, algorithms)?;
                name.map_or(Ok(()), |name| leaf.verify_name(name))
            }
            _ => Err(error),
        });
        result.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms);
        }
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter().copied());
        Certificate::parse(certificate)?.verify_signature(algorithms, message, signature.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms);
        }
        let public_key = Certificate::parse(certificate)?.encode_public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &public_key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
