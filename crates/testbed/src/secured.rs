//! A server behind TLS, with an ACL user.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{Port, Redis};

/// A server whose only TCP port speaks TLS and asks for a client certificate. Its default user may only
/// `PING`, and [`Secured::USER`] may touch only keys that start with `tidegate:`.
#[derive(Debug)]
pub struct Secured {
    /// The server.
    pub server: Redis,
    files: TempDir,
}

impl Secured {
    /// The ACL user's name.
    pub const USER: &str = "limiter";
    /// The ACL user's password.
    pub const PASSWORD: &str = "correct-horse-battery";

    /// Makes an authority and certificates, and starts the server.
    pub fn start() -> Self {
        let files = TempDir::new().expect("a temporary folder");
        write_certificates(&files).expect("certificates can be made");
        let port = Port::reserve();
        let (number, path, user, password) =
            (port.number(), files.path().display(), Self::USER, Self::PASSWORD);
        let lines = format!(
            "port 0\ntls-port {number}\ntls-ca-cert-file \"{path}/ca.pem\"\n\
             tls-cert-file \"{path}/server.pem\"\ntls-key-file \"{path}/server.key\"\n\
             user default on nopass -@all +ping\nuser {user} on >{password} ~tidegate:* +eval +evalsha +time +mget +set +del \
             +pexpire +rpush +lrange +lindex +lset +ltrim +llen +lrem +asking +select"
        );
        Self { server: Redis::launch("redis-server", port, &lines), files }
    }

    /// `rediss://localhost:PORT`, with no credentials.
    pub fn url(&self) -> String {
        format!("rediss://localhost:{}", self.server.port())
    }

    /// The authority's certificate.
    pub fn ca(&self) -> PathBuf {
        self.files.path().join("ca.pem")
    }

    /// A client certificate that the server accepts.
    pub fn client_cert(&self) -> PathBuf {
        self.files.path().join("client.pem")
    }

    /// That certificate's key.
    pub fn client_key(&self) -> PathBuf {
        self.files.path().join("client.key")
    }
}

pub(crate) fn write_certificates(folder: &TempDir) -> Result<(), Box<dyn std::error::Error>> {
    write_certificates_for(folder, &["localhost", "127.0.0.1"])
}

/// Writes an authority, and a server and a client certificate that are valid for `host_names`.
pub(crate) fn write_certificates_for(
    folder: &TempDir,
    host_names: &[&str],
) -> Result<(), Box<dyn std::error::Error>> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    // OpenSSL finds an issuer by name, so authorities in one bundle need distinct names.
    authority.distinguished_name.push(DnType::CommonName, format!("Test authority {}", fastrand::u64(..)));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(folder.path().join("ca.pem"), authority.pem())?;
    for name in ["server", "client"] {
        let key = KeyPair::generate()?;
        let names: Vec<_> = host_names.iter().copied().map(String::from).collect();
        let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        fs::write(folder.path().join(format!("{name}.pem")), certificate.pem())?;
        fs::write(folder.path().join(format!("{name}.key")), key.serialize_pem())?;
    }
    Ok(())
}
