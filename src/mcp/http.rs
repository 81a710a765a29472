//! Streamable HTTP: one server for each bearer token.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use futures_util::StreamExt;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use super::notify::CONSOLE_ADDRESS;
use super::skim::Skimmer;
use super::stdio::{LONGEST_MESSAGE, PARSE_ERROR, complaint};
use super::{Server, Underway};
use crate::effect::{Class, Outcome};
use crate::store::Store;
use crate::store::token::Token;

/// How long calls get to finish at a stop, and then to wind up once they are cancelled.
pub(super) const GRACE: Duration = Duration::from_secs(4);
const TOO_LONG: (StatusCode, &str) =
    (StatusCode::PAYLOAD_TOO_LARGE, "The body is longer than 40 MB; split the work into smaller calls.\n");

type Service = StreamableHttpService<Server, LocalSessionManager>;
/// Makes a token's server, or says why its policy cannot be used.
pub type Factory = Box<dyn Fn(&Token) -> Result<Server, String> + Send + Sync>;

struct Agents {
    store: Arc<Store>,
    factory: Factory,
    underway: Underway,
    /// Ends the sessions.
    closed: CancellationToken,
    /// Apart, so that one agent's session id is of no use to another.
    services: Mutex<HashMap<String, (Token, Service)>>,
    calls: Arc<Mutex<BTreeMap<(Class, Outcome), u64>>>,
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers
        .get("authorization")?
        .to_str()
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| secret.trim())
}

impl Agents {
    fn token(&self, headers: &HeaderMap) -> Option<Token> {
        self.store
            .find_token(bearer(headers)?)
            .inspect_err(|error| tracing::error!(%error, "cannot read the tokens"))
            .ok()?
    }

    fn service(&self, token: Token) -> Result<Service, String> {
        let mut services = self.services.lock();
        if let Some((_, service)) = services.get(&token.name).filter(|(known, _)| *known == token) {
            return Ok(service.clone());
        }
        let (mut server, calls) = ((self.factory)(&token)?, self.calls.clone());
        server
            .observer
            .get_or_insert(Arc::new(move |reply| *calls.lock().entry((reply.class, reply.outcome)).or_default() += 1));
        server.underway = self.underway.clone();
        let mut config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        (config.cancellation_token, config.max_request_body_bytes, config.json_response, config.sse_retry) =
            (self.closed.child_token(), LONGEST_MESSAGE, true, None);
        let service = StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config);
        services.insert(token.name.clone(), (token, service.clone()));
        Ok(service)
    }
}

fn unauthorised() -> Response {
    (
        StatusCode::UNAUTHORIZED,
        [("www-authenticate", "Bearer")],
        "Send `Authorization: Bearer TOKEN`, with a token from `halfhalt token create NAME`.\n",
    )
        .into_response()
}

/// The request with all of its body, but for long content, which goes to `folder`.
async fn receive(request: Request, folder: &Path) -> axum::response::Result<Request> {
    let (mut parts, body) = request.into_parts();
    let (mut body, mut message, mut skimmer) = (body.into_data_stream(), Vec::new(), Skimmer::default());
    while let Some(bytes) = body.next().await {
        message.extend_from_slice(&bytes.or(Err((StatusCode::BAD_REQUEST, "The body broke off; send it again.\n")))?);
        if skimmer.sent(message.len()) > LONGEST_MESSAGE {
            return Err(TOO_LONG.into());
        }
        skimmer.skim(&mut message, folder);
    }
    let malformed = |cause: String| (StatusCode::BAD_REQUEST, Json(complaint(&Value::Null, PARSE_ERROR, &cause)));
    if let Some(skimmed) = skimmer.finish(&message).map_err(malformed)? {
        parts.extensions.insert(skimmed);
    }
    Ok(Request::from_parts(parts, message.into()))
}

async fn mcp(State(agents): State<Arc<Agents>>, request: Request) -> Response {
    let length =
        request.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
    match agents.token(request.headers()).map(|token| agents.service(token)) {
        None => unauthorised(),
        Some(_) if LONGEST_MESSAGE < length => TOO_LONG.into_response(),
        Some(Ok(service)) => match receive(request, agents.store.root()).await {
            Ok(request) => service.handle(request).await.into_response(),
            Err(refusal) => Err::<(), _>(refusal).into_response(),
        },
        Some(Err(cause)) => {
            tracing::error!("a token's policy is broken: {cause}");
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "This token's policy is broken; the operator finds the cause in the server's log.\n",
            )
                .into_response()
        }
    }
}

async fn metrics(State(agents): State<Arc<Agents>>, headers: HeaderMap) -> Response {
    if agents.token(&headers).is_none() {
        return unauthorised();
    }
    let calls: String = agents
        .calls
        .lock()
        .iter()
        .map(|((class, outcome), count)| {
            format!("halfhalt_calls_total{{class=\"{class}\",outcome=\"{outcome}\"}} {count}\n")
        })
        .collect();
    let waiting = crate::gate::desk::pending(&agents.store).map_or(0, |pending| pending.len());
    let text = format!(
        "# TYPE halfhalt_calls_total counter\n{calls}# TYPE halfhalt_approvals_waiting gauge\nhalfhalt_approvals_waiting {waiting}\n"
    );
    ([("content-type", "text/plain; version=0.0.4")], text).into_response()
}

/// `/mcp` and `/metrics`.
pub fn routes(store: Arc<Store>, factory: Factory, stop: CancellationToken) -> Router {
    let (underway, closed) = (Underway::default(), CancellationToken::new());
    let (Underway { calls, cancel }, close) = (underway.clone(), closed.clone());
    tokio::spawn(async move {
        stop.cancelled().await;
        calls.close();
        let was_busy = !calls.is_empty();
        let _ = tokio::time::timeout(GRACE, calls.wait()).await;
        cancel.cancel();
        let _ = tokio::time::timeout(GRACE, calls.wait()).await;
        // The last results are still on their way out.
        tokio::time::sleep(Duration::from_millis(if was_busy { 200 } else { 0 })).await;
        close.cancel();
    });
    let agents =
        Arc::new(Agents { store, factory, underway, closed, services: Mutex::default(), calls: Arc::default() });
    Router::new().route("/mcp", any(mcp)).route("/metrics", get(metrics)).with_state(agents)
}
