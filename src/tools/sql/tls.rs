//! libpq's TLS modes on rustls.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::ConnInfo;

#[derive(Debug)]
struct Verifier {
    /// `None` where the mode only asks for encryption.
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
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
    let mut config =
        match info.get("sslcert").is_some() || (certificate.exists() && mode != "disable") {
            true => {
                let key = PrivateKeyDer::from_pem_file(&key)
                    .map_err(|error| format!("cannot read the key {}: {error}", key.display()))?;
                builder
                    .with_client_auth_cert(certificates(&certificate)?, key)
                    .map_err(|error| format!("cannot use the client certificate: {error}"))?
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
        if let Some((store, listed)) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate is often named as its own authority.
            if !listed.contains(certificate) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    store,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.roots
            .as_ref()
            .map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
                crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // With no authority to check against, a signature proves nothing, and old certificates would not parse.
        self.roots
            .as_ref()
            .map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
                crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
