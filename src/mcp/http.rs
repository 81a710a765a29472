//! Streamable HTTP: one server for each bearer token, behind checks of Host and Origin.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Server;
pub use super::notify::CONSOLE_ADDRESS;
use crate::effect::{Class, Outcome};
use crate::store::Store;
use crate::store::token::Token;

type Service = StreamableHttpService<Server, LocalSessionManager>;
/// Makes a token's server, or says why its policy cannot be used.
pub type Factory = Box<dyn Fn(&Token) -> Result<Server, String> + Send + Sync>;

struct Agents {
    store: Arc<Store>,
    factory: Factory,
    stop: CancellationToken,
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
        let mut config = StreamableHttpServerConfig::default().disable_allowed_hosts();
        (config.cancellation_token, config.max_request_body_bytes, config.json_response, config.sse_retry) =
            (self.stop.child_token(), super::stdio::LONGEST_MESSAGE, true, None);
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

async fn mcp(State(agents): State<Arc<Agents>>, request: Request) -> Response {
    let length =
        request.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
    match agents.token(request.headers()).map(|token| agents.service(token)) {
        None => unauthorised(),
        Some(_) if super::stdio::LONGEST_MESSAGE < length => {
            (StatusCode::PAYLOAD_TOO_LARGE, "The body is longer than 40 MB; split the work into smaller calls.\n")
                .into_response()
        }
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
    let waiting = crate::gate::desk::pending(&agents.store).map_or(0, |pending| pending.len());
    let text = format!(
        "# TYPE halfhalt_calls_total counter\n{calls}# TYPE halfhalt_approvals_waiting gauge\nhalfhalt_approvals_waiting {waiting}\n"
    );
    ([("content-type", "text/plain; version=0.0.4")], text).into_response()
}

/// `/mcp` and `/metrics`.
pub fn routes(store: Arc<Store>, factory: Factory, stop: CancellationToken) -> Router {
    let agents = Arc::new(Agents { store, factory, stop, services: Mutex::default(), calls: Arc::default() });
    Router::new().route("/mcp", any(mcp)).route("/metrics", get(metrics)).with_state(agents)
}

/// A page elsewhere can point a name of its own at this address, or send a request from its own origin.
async fn check_origin(State(names): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let [host, origin] = ["host", "origin"]
        .map(|name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default().to_lowercase()));
    let host = host.unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host.as_str(), |(name, _)| name);
    let is_ours = name == "localhost"
        || name.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
        || names.iter().any(|known| known.eq_ignore_ascii_case(name));
    match origin {
        _ if !is_ours => (
            StatusCode::FORBIDDEN,
            "This server does not go by that name; the operator can add it with --allowed-host.\n",
        )
            .into_response(),
        Some(origin) if origin.split_once("://").is_none_or(|(_, authority)| authority != host) => {
            (StatusCode::FORBIDDEN, "Requests from other sites are refused.\n").into_response()
        }
        _ => next.run(request).await,
    }
}

pub fn tls(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let key =
        PrivateKeyDer::from_pem_file(key).map_err(|error| format!("cannot read the key {}: {error}", key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(crate::tools::web::crypto())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let config = builder
        .with_no_client_auth()
        .with_single_cert(crate::tools::sql::tls::certificates(certificate)?, key)
        .map_err(|error| format!("the certificate and key do not work together: {error}"))?;
    Ok(Arc::new(config).into())
}

/// Shakes hands aside, so that a slow client holds up no other.
struct TlsListener {
    plain: TcpListener,
    acceptor: TlsAcceptor,
    shaking: tokio::task::JoinSet<Option<(tokio_rustls::server::TlsStream<TcpStream>, SocketAddr)>>,
}

impl axum::serve::Listener for TlsListener {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, address) = axum::serve::Listener::accept(&mut self.plain) => {
                    let _ = socket.set_nodelay(true);
                    let shake = tokio::time::timeout(Duration::from_secs(10), self.acceptor.accept(socket));
                    self.shaking.spawn(async move { Some((shake.await.ok()?.ok()?, address)) });
                }
                Some(shaken) = self.shaking.join_next() => if let Ok(Some(ready)) = shaken { return ready },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}

/// Serves until `stop`, and then lets requests under way finish for a few seconds.
pub async fn serve(
    listener: TcpListener,
    routes: Router,
    names: Vec<String>,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
) -> io::Result<()> {
    let app = routes
        .layer(middleware::from_fn_with_state(Arc::from(names), check_origin))
        .route("/healthz", get("ok\n"))
        .route("/health", get("ok\n"));
    let serving = async {
        match tls {
            Some(acceptor) => {
                axum::serve(TlsListener { plain: listener, acceptor, shaking: tokio::task::JoinSet::new() }, app)
                    .with_graceful_shutdown(stop.clone().cancelled_owned())
                    .await
            }
            None => {
                axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), app)
                    .with_graceful_shutdown(stop.clone().cancelled_owned())
                    .await
            }
        }
    };
    tokio::select! {
        served = serving => served,
        () = async { stop.cancelled().await; tokio::time::sleep(Duration::from_secs(4)).await } => Ok(()),
    }
}
