//! The one outgoing HTTP client, for webhooks and model endpoints.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds everywhere without a C toolchain for aws-lc"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Returns the body of a successful answer.
pub async fn post_json(
    url: &str,
    bearer: Option<&str>,
    body: &serde_json::Value,
    limit: Duration,
) -> Result<bytes::Bytes, String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(if url.starts_with("https:") {
        rustls_native_certs::load_native_certs().certs
    } else {
        Vec::new()
    });
    let tls = rustls::ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = Client::builder(TokioExecutor::new())
        .build(hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build());
    let request =
        bearer.into_iter().fold(http::Request::post(url).header("content-type", "application/json"), |request, key| {
            request.header("authorization", format!("Bearer {key}"))
        });
    let request = request
        .body(Full::new(bytes::Bytes::from(body.to_string())))
        .map_err(|error| format!("the URL is not valid: {error}"))?;
    let exchange = async {
        let (head, body) = client.request(request).await.map_err(|error| super::cause(&error))?.into_parts();
        let bytes = Limited::new(body, 20_000_000).collect().await.map_err(|error| error.to_string())?.to_bytes();
        if head.status.is_success() {
            Ok(bytes)
        } else {
            Err(format!(
                "it answered {}: {}",
                head.status,
                crate::effect::text::shorten(&String::from_utf8_lossy(&bytes), 300)
            ))
        }
    };
    tokio::time::timeout(limit, exchange)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {} seconds", limit.as_secs())))
}
