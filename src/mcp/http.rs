//! Streamable HTTP: one server for each bearer token.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;

pub use super::notify::CONSOLE_ADDRESS;
use super::stdio::LONGEST_MESSAGE;
use super::{Server, Underway};
use crate::effect::{Class, Outcome};
use crate::store::Store;
use crate::store::token::Token;

/// How long calls get to finish at a stop, and then to wind up once they are cancelled.
pub(super) const GRACE: Duration = Duration::from_secs(4);
/// A session that hears nothing for so long is taken for abandoned. It must outlast a night.
const SESSION_IDLE: Duration = Duration::from_secs(86_400);
const TOO_LONG: (StatusCode, &str) = (
    StatusCode::PAYLOAD_TOO_LARGE,
    "The body is longer than 40 MB; split the work into smaller calls.\n",
);

type Service = StreamableHttpService<Server, LocalSessionManager>;
/// Makes a token's server, or says why its policy cannot be used.
pub type Factory = Box<dyn Fn(&Token) -> Result<Server, String> + Send + Sync>;

struct Agents {
    store: Arc<dyn Store>,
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
        if let Some((_, service)) = services
            .get(&token.name)
            .filter(|(known, _)| *known == token)
        {
            return Ok(service.clone());
        }
        let (mut server, calls) = ((self.factory)(&token)?, self.calls.clone());
        server.observer.get_or_insert(Arc::new(move |reply| {
            *calls
                .lock()
                .entry((reply.class, reply.outcome))
                .or_default() += 1
        }));
        server.underway = self.underway.clone();
        let mut config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        (
            config.cancellation_token,
            config.max_request_body_bytes,
            config.json_response,
            config.sse_retry,
        ) = (self.closed.child_token(), LONGEST_MESSAGE, true, None);
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_IDLE);
        // With a retry time, each stream starts with an empty event, which older clients fail to parse.
        sessions.session_config.sse_retry = None;
        let service =
            StreamableHttpService::new(move || Ok(server.clone()), Arc::new(sessions), config);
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

async fn mcp(State(agents): State<Arc<Agents>>, request: Request) -> Response {
    let length = request
        .headers()
        .get("content-length")
        .and_then(|length| length.to_str().ok()?.parse().ok())
        .unwrap_or(0);
    match agents
        .token(request.headers())
        .map(|token| agents.service(token))
    {
        None => unauthorised(),
        Some(_) if LONGEST_MESSAGE < length => TOO_LONG.into_response(),
        Some(Ok(service)) => service.handle(request).await.into_response(),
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
    let waiting = crate::gate::operator::pending(&*agents.store).map_or(0, |pending| pending.len());
    let text = format!(
        "# TYPE halfhalt_calls_total counter\n{calls}# TYPE halfhalt_approvals_waiting gauge\nhalfhalt_approvals_waiting {waiting}\n"
    );
    ([("content-type", "text/plain; version=0.0.4")], text).into_response()
}

/// `/mcp` and `/metrics`.
pub fn routes(store: Arc<dyn Store>, factory: Factory, stop: CancellationToken) -> Router {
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
    let agents = Arc::new(Agents {
        store,
        factory,
        underway,
        closed,
        services: Mutex::default(),
        calls: Arc::default(),
    });
    Router::new()
        .route("/mcp", any(mcp))
        .route("/metrics", get(metrics))
        .with_state(agents)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::Policy;
    use crate::tools::reload::Current;

    #[tokio::test(start_paused = true)]
    async fn a_session_outlives_a_lunch_break() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::store::open(folder.path()).unwrap();
        let policy = Policy::load("default", &crate::tools::VOCABULARY).unwrap();
        let setups = Current::fixed(crate::tools::setup(policy, Arc::default(), store.root()));
        let (server, token) = (
            Server::new(setups, store.clone(), "a"),
            store.create_token("a", None).unwrap(),
        );
        let routes = routes(
            store,
            Box::new(move |_| Ok(server.clone())),
            CancellationToken::new(),
        );
        let service = hyper_util::service::TowerToHyperService::new(routes);
        let post = async |session: Option<&http::HeaderValue>, message: Value| {
            let mut request = http::Request::post("/mcp")
                .header("host", "localhost")
                .header("authorization", format!("Bearer {token}"))
                .header("content-type", "application/json")
                .header("accept", "application/json, text/event-stream");
            if let Some(session) = session {
                request = request.header("mcp-session-id", session);
            }
            hyper::service::Service::call(&service, request.body(message.to_string()).unwrap())
                .await
                .unwrap()
        };
        let client = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}});
        let opened = post(
            None,
            json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}),
        )
        .await;
        let session = opened.headers().get("mcp-session-id");
        post(
            session,
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        )
        .await;
        tokio::time::sleep(Duration::from_secs(3 * 3600)).await;
        assert_eq!(
            post(
                session,
                json!({"jsonrpc": "2.0", "id": 2, "method": "ping"})
            )
            .await
            .status(),
            200
        );
    }
}
