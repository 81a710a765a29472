//! What OpenSSL, and so psql, accepts of a server's certificate and rustls does not: version 1, a name only in the
//! common name, and a self-signed authority as the server's own.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, Error};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;

const LONGEST_CHAIN: usize = 6;

pub struct Certificate(x509_cert::Certificate);

fn content(identifier: &AlgorithmIdentifierOwned) -> Option<Vec<u8>> {
    Some(
        der::Any::from_der(&identifier.to_der().ok()?)
            .ok()?
            .value()
            .into(),
    )
}

impl Certificate {
    pub fn parse(bytes: &CertificateDer<'_>) -> Result<Self, Error> {
        x509_cert::Certificate::from_der(bytes)
            .map(Self)
            .map_err(|_| CertificateError::BadEncoding.into())
    }

    pub fn is_version_1(&self) -> bool {
        self.0.tbs_certificate.version == x509_cert::Version::V1
    }

    pub fn public_key(&self) -> Result<Vec<u8>, Error> {
        self.0
            .tbs_certificate
            .subject_public_key_info
            .to_der()
            .map_err(|_| CertificateError::BadEncoding.into())
    }

    /// Whether this certificate's key made the signature.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithm: &dyn SignatureVerificationAlgorithm,
    ) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        content(&key.algorithm).as_deref() == Some(&algorithm.public_key_alg_id())
            && algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
    }

    pub fn check_time(&self, now: UnixTime) -> Result<(), Error> {
        let validity = &self.0.tbs_certificate.validity;
        match now.as_secs() {
            now if now < validity.not_before.to_unix_duration().as_secs() => {
                Err(CertificateError::NotValidYet.into())
            }
            now if now > validity.not_after.to_unix_duration().as_secs() => {
                Err(CertificateError::Expired.into())
            }
            _ => Ok(()),
        }
    }

    fn is_issued_by(&self, issuer: &Self, algorithms: &WebPkiSupportedAlgorithms) -> bool {
        let (Ok(body), Some(named)) = (
            self.0.tbs_certificate.to_der(),
            content(&self.0.signature_algorithm),
        ) else {
            return false;
        };
        let mut fitting = algorithms
            .all
            .iter()
            .filter(|algorithm| *algorithm.signature_alg_id() == *named);
        self.0.tbs_certificate.issuer == issuer.0.tbs_certificate.subject
            && fitting
                .any(|algorithm| issuer.has_signed(&body, self.0.signature.raw_bytes(), *algorithm))
    }

    /// Whether it may vouch for a server, with so many authorities in between. Limits on names are not checked here,
    /// so an authority that has some may not.
    fn may_issue(&self, between: usize, is_trusted: bool) -> bool {
        let body = &self.0.tbs_certificate;
        let is_authority = match body.get::<BasicConstraints>() {
            Ok(Some((_, basic))) => {
                basic.ca
                    && basic
                        .path_len_constraint
                        .is_none_or(|most| between <= most.into())
            }
            Ok(None) => is_trusted,
            Err(_) => false,
        };
        is_authority
            && body
                .get::<KeyUsage>()
                .is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()))
            && matches!(body.get::<NameConstraints>(), Ok(None))
    }

    /// Follows the issuers up to a trusted one.
    pub fn check_chain(
        &self,
        chain: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let parse = |list: &[CertificateDer<'_>]| -> Vec<Self> {
            list.iter()
                .filter_map(|bytes| Self::parse(bytes).ok())
                .collect()
        };
        let (chain, trusted, mut subject) = (parse(chain), parse(trusted), self);
        for between in 0..LONGEST_CHAIN {
            subject.check_time(now)?;
            let has_issued = |issuer: &Self, is_trusted| {
                issuer.may_issue(between, is_trusted)
                    && issuer.check_time(now).is_ok()
                    && subject.is_issued_by(issuer, algorithms)
            };
            if trusted.iter().any(|issuer| has_issued(issuer, true)) {
                return Ok(());
            }
            subject = chain
                .iter()
                .find(|issuer| has_issued(issuer, false))
                .ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    /// As in libpq, the common name counts only where no alternative name is of the host's kind.
    pub fn has_common_name(&self, host: &ServerName<'_>) -> bool {
        let body = &self.0.tbs_certificate;
        let is_of_kind = |name: &GeneralName| match host {
            ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
            _ => matches!(name, GeneralName::DnsName(_)),
        };
        let has_no_other = body
            .get::<SubjectAltName>()
            .is_ok_and(|names| names.is_none_or(|(_, names)| !names.0.iter().any(is_of_kind)));
        let common = body
            .subject
            .0
            .iter()
            .flat_map(|part| part.0.iter())
            .find(|attribute| attribute.oid == COMMON_NAME);
        let (host, common) = (
            host.to_str(),
            common.and_then(|name| str::from_utf8(name.value.value()).ok()),
        );
        has_no_other
            && common.is_some_and(|common| {
                match (common.strip_prefix("*."), host.split_once('.')) {
                    (Some(domain), Some((_, own))) => domain.eq_ignore_ascii_case(own),
                    _ => common.eq_ignore_ascii_case(&host),
                }
            })
    }
}
