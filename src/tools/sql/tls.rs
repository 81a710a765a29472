//! libpq's TLS modes on rustls.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::Certificate;
use super::conninfo::ConnInfo;

#[derive(Debug)]
struct Verifier {
    /// `None` where the mode only asks for encryption.
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    has_own_roots: bool,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn certificates(path: &std::path::Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read certificates from {}: {error}", path.display()))
}

pub fn connector(info: &ConnInfo) -> Result<MakeRustlsConnect, String> {
    let (mode, root_file) = (info.ssl_mode(), info.tls_file("sslrootcert", "root.crt"));
    let has_file = info
        .get("sslrootcert")
        .map_or(root_file.exists(), |name| name != "system");
    let trusted = match mode {
        "require" | "verify-ca" | "verify-full" if has_file => Some(certificates(&root_file)?),
        "verify-full" => Some(rustls_native_certs::load_native_certs().certs),
        "verify-ca" => {
            return Err(
                "sslmode=verify-ca needs the authority's certificate; name it with sslrootcert"
                    .into(),
            );
        }
        _ => None,
    };
    let roots = trusted.map(|listed| {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(listed.iter().cloned());
        (store, listed)
    });
    let provider = crate::tools::web::crypto();
    let verifier = Verifier {
        roots,
        has_own_roots: has_file,
        check_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let (certificate, key) = (
        info.tls_file("sslcert", "postgresql.crt"),
        info.tls_file("sslkey", "postgresql.key"),
    );
    let mut config = match info.get("sslcert").is_some()
        || (certificate.exists() && mode != "disable")
    {
        true => {
            let key = PrivateKeyDer::from_pem_file(&key)
                .map_err(|error| format!("cannot read the key {}: {error}", key.display()))?;
            let identity = crate::tools::web::client_identity(certificates(&certificate)?, key);
            builder.with_client_cert_resolver(
                identity.map_err(|error| format!("cannot use the client certificate: {error}"))?,
            )
        }
        false => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((store, listed)) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let own = Certificate::parse(certificate)?;
        // A self-signed certificate is often named as its own authority.
        if listed.contains(certificate) {
            own.check_time(now)?;
        } else if own.is_version_1() {
            own.check_chain(chain, listed, now, &self.algorithms)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                store,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        // A public authority vouches for alternative names only.
        if self.check_name && !(self.has_own_roots && own.has_common_name(name)) {
            if own.is_version_1() {
                return Err(CertificateError::NotValidForName.into());
            }
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // The handshake's signature is checked in every mode. Channel binding ties the login to the certificate, which
    // proves nothing unless the other side is known to hold that certificate's key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let own = Certificate::parse(certificate)?;
        let schemes = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme);
        match schemes
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|algorithm| own.has_signed(message, signed.signature(), *algorithm))
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
