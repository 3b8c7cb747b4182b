//! Verifies the certificates that libpq accepts and rustls does not: X.509 version 1, a common name in place
//! of alternative names, and a self-signed authority as the server's own certificate.
//!
//! The `openssl` commands in PostgreSQL's manual produce all three. They are accepted only under the roots of
//! an `sslrootcert` file, never under the system's.

use std::net::IpAddr;

use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{CertificateError, Error};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;

const MAX_INTERMEDIATES: u8 = 6;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

#[derive(PartialEq)]
pub(super) struct Certificate(x509_cert::Certificate);

fn convert_error(_: x509_cert::der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

/// Whether `identifier` is the algorithm whose encoding, without its outer sequence, is `expected`.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, expected: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|any| any.value() == expected))
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, Error> {
        x509_cert::Certificate::from_der(der).map(Self).map_err(convert_error)
    }

    pub(super) fn encode_public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        self.0.tbs_certificate.subject_public_key_info.to_der().map(Into::into).map_err(convert_error)
    }

    fn get_extension<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> Result<Option<T>, Error> {
        Ok(self.0.tbs_certificate.get::<T>().map_err(convert_error)?.map(|(_, extension)| extension))
    }

    /// Whether it has no alternative names, or is an authority's.
    pub(super) fn is_outside_web_pki(&self) -> bool {
        matches!(self.get_extension::<SubjectAltName>(), Ok(None))
            || matches!(self.get_extension(), Ok(Some(BasicConstraints { ca: true, .. })))
    }

    /// Verifies a signature by this certificate's key, with the first of `algorithms` that fits the key.
    pub(super) fn verify_signature(
        &self,
        mut algorithms: impl Iterator<Item = Algorithm>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), Error> {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        let algorithm =
            algorithms.find(|algorithm| is_algorithm(&key.algorithm, &algorithm.public_key_alg_id()));
        let key_bytes = key.subject_public_key.raw_bytes();
        let verified = algorithm.and_then(|it| it.verify_signature(key_bytes, message, signature).ok());
        verified.ok_or(CertificateError::BadSignature.into())
    }

    fn is_signed_by(&self, issuer: &Self, algorithms: &[Algorithm]) -> bool {
        let (body, signature) = (&self.0.tbs_certificate, self.0.signature.raw_bytes());
        let algorithms =
            algorithms.iter().copied().filter(|it| is_algorithm(&body.signature, &it.signature_alg_id()));
        body.issuer == issuer.0.tbs_certificate.subject
            && body.to_der().is_ok_and(|der| issuer.verify_signature(algorithms, &der, signature).is_ok())
    }

    /// Whether it may sign a certificate that has `intermediate_count` intermediates at or below it.
    fn can_issue(&self, intermediate_count: u8, is_root: bool) -> bool {
        let is_authority = match self.get_extension::<BasicConstraints>() {
            Ok(Some(BasicConstraints { ca, path_len_constraint })) => {
                ca && path_len_constraint.is_none_or(|maximum| intermediate_count <= maximum)
            }
            Ok(None) => is_root,
            Err(_) => false,
        };
        is_authority
            && self.get_extension::<KeyUsage>().is_ok_and(|it| it.is_none_or(|it| it.key_cert_sign()))
    }

    /// Checks its validity period and its purpose, and that it has no restriction that is not enforced here.
    fn verify_usage(&self, now: UnixTime) -> Result<(), Error> {
        let body = &self.0.tbs_certificate;
        if now.as_secs() < body.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() >= body.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        if self.get_extension::<ExtendedKeyUsage>()?.is_some_and(|it| !it.0.contains(&ID_KP_SERVER_AUTH)) {
            return Err(CertificateError::InvalidPurpose.into());
        }
        let enforced = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
        let mut extensions = body.extensions.iter().flatten();
        if extensions
            .any(|it| it.extn_id == NameConstraints::OID || it.critical && !enforced.contains(&it.extn_id))
        {
            return Err(CertificateError::UnhandledCriticalExtension.into());
        }
        Ok(())
    }

    /// As in libpq, the common name counts only if there is no alternative name of the host's type.
    pub(super) fn verify_name(&self, server_name: &ServerName) -> Result<(), Error> {
        let host = server_name.to_str();
        let address = host.parse::<IpAddr>().ok();
        let matches_host = |pattern: &[u8]| match pattern.strip_prefix(b"*.") {
            Some(suffix) if address.is_none() => {
                host.split_once('.').is_some_and(|(_, parent)| suffix.eq_ignore_ascii_case(parent.as_bytes()))
            }
            _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
        };
        let alternative_names =
            self.get_extension::<SubjectAltName>()?.map(|names| names.0).unwrap_or_default();
        let mut results = Vec::from_iter(alternative_names.iter().filter_map(|name| match (name, address) {
            (GeneralName::DnsName(pattern), None) => Some(matches_host(pattern.as_bytes())),
            (GeneralName::IpAddress(octets), Some(IpAddr::V4(ip))) => Some(octets.as_bytes() == ip.octets()),
            (GeneralName::IpAddress(octets), Some(IpAddr::V6(ip))) => Some(octets.as_bytes() == ip.octets()),
            _ => None,
        }));
        if results.is_empty() {
            let mut attributes = self.0.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
            results
                .extend(attributes.find(|it| it.oid == COMMON_NAME).map(|it| matches_host(it.value.value())));
        }
        if results.contains(&true) {
            return Ok(());
        }
        let expected = server_name.to_owned();
        let presented = vec![self.0.tbs_certificate.subject.to_string()];
        Err(CertificateError::NotValidForNameContext { expected, presented }.into())
    }
}

/// Verifies that `leaf` is one of `roots`, or is signed by one through `intermediates`.
pub(super) fn verify_chain(
    leaf: &Certificate,
    intermediates: &[CertificateDer],
    roots: &[CertificateDer],
    now: UnixTime,
    algorithms: &[Algorithm],
) -> Result<(), Error> {
    let parse_usable =
        |der: &CertificateDer| Certificate::parse(der).ok().filter(|it| it.verify_usage(now).is_ok());
    let roots = Vec::from_iter(roots.iter().filter_map(parse_usable));
    let intermediates = Vec::from_iter(intermediates.iter().filter_map(parse_usable));
    leaf.verify_usage(now)?;
    let mut current = leaf;
    for depth in 0..=MAX_INTERMEDIATES {
        let is_issuer = |issuer: &Certificate, is_root| {
            issuer.can_issue(depth, is_root) && current.is_signed_by(issuer, algorithms)
        };
        if roots.iter().any(|root| root == current || is_issuer(root, true)) {
            return Ok(());
        }
        let Some(issuer) = intermediates.iter().find(|issuer| is_issuer(issuer, false)) else { break };
        current = issuer;
    }
    Err(CertificateError::UnknownIssuer.into())
}
