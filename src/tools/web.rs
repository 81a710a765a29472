//! The one outgoing HTTP client, for webhooks and model endpoints. It honours `HTTPS_PROXY` and `NO_PROXY`.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::effect::text::shorten;

const LONGEST_ANSWER: usize = 20_000_000;

#[derive(Debug, thiserror::Error)]
pub enum WebError {
    #[error("it answered {status}: {text}")]
    Refused {
        status: StatusCode,
        text: String,
        retry_after: Option<Duration>,
    },
    #[error("no answer within {0} seconds")]
    TimedOut(u64),
    #[error("its answer is longer than 20 MB")]
    TooLong,
    #[error("{0}")]
    Unreachable(String),
}

impl From<reqwest::Error> for WebError {
    /// The URL is left out, as its path or query may hold a key.
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(super::cause(&error.without_url()))
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds everywhere without a C toolchain for aws-lc"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// `Retry-After` is a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let time = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(text)
        .ok()?;
    Some(Duration::try_from(time.duration_since(jiff::Timestamp::now())).unwrap_or(Duration::ZERO))
}

fn client(url: &url::Url) -> Result<reqwest::Client, WebError> {
    // A redirect would take the key, or the news, somewhere that the user did not name.
    let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let is_local = match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if is_local {
        // A proxy's loopback is another machine's.
        builder = builder.no_proxy();
    }
    if is_local && url.scheme() == "http" {
        // It then works on a machine that has no certificates at all.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder.build()?)
}

/// Returns the body of a successful answer.
pub async fn post_json(
    url: &str,
    headers: &[(&str, String)],
    body: &serde_json::Value,
    limit: Duration,
) -> Result<Vec<u8>, WebError> {
    let url = url::Url::parse(url)
        .map_err(|error| WebError::Unreachable(format!("the URL is not valid: {error}")))?;
    let mut request = client(&url)?.post(url).json(body);
    for (name, value) in headers {
        request = request.header(*name, value);
    }
    let exchange = async {
        let (mut response, mut bytes) = (request.send().await?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LONGEST_ANSWER {
                return Err(WebError::TooLong);
            }
        }
        if response.status().is_success() {
            return Ok(bytes);
        }
        let text = shorten(&String::from_utf8_lossy(&bytes), 300).into_owned();
        Err(WebError::Refused {
            status: response.status(),
            text,
            retry_after: retry_after(response.headers()),
        })
    };
    tokio::time::timeout(limit, exchange)
        .await
        .unwrap_or(Err(WebError::TimedOut(limit.as_secs())))
}

/// A client's certificate as it is. rustls would refuse one of version 1, which is for the server to judge.
pub fn client_identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<SingleCertAndKey>, rustls::Error> {
    Ok(Arc::new(
        CertifiedKey::new(chain, crypto().key_provider.load_private_key(key)?).into(),
    ))
}
