//! Accepting HTTP connections, with or without TLS, behind checks of Host and Origin.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// It covers the wait for a next request too, so it outlasts the minute or so for which proxies keep a connection.
const HEADERS: Duration = Duration::from_secs(100);

fn without_port(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(authority, |(name, _)| name)
}

/// A page elsewhere can point a name of its own at this address, or send a request from its own origin.
async fn check_origin(
    State(names): State<Arc<[String]>>,
    request: Request,
    next: Next,
) -> Response {
    let [host, origin] = ["host", "origin"].map(|name| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or_default().to_lowercase())
    });
    let host = host.unwrap_or_default();
    let name = without_port(&host);
    let is_listed = |name: &str| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    // A proxy may rewrite Host, or drop its port.
    let is_own_page = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, site)| site == host || is_listed(without_port(site)))
    };
    let is_ours = name == "localhost"
        || name
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok()
        || is_listed(name);
    match origin {
        _ if !is_ours => (
            StatusCode::FORBIDDEN,
            "This server does not go by that name; the operator can add it with --allowed-host.\n",
        )
            .into_response(),
        Some(origin) if !is_own_page(&origin) => (
            StatusCode::FORBIDDEN,
            "Requests from other sites are refused.\n",
        )
            .into_response(),
        _ => next.run(request).await,
    }
}

pub fn tls(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("cannot read the key {}: {error}", key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(crate::tools::web::crypto())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let config = builder
        .with_no_client_auth()
        .with_single_cert(crate::tools::sql::tls::certificates(certificate)?, key)
        .map_err(|error| format!("the certificate and key do not work together: {error}"))?;
    Ok(Arc::new(config).into())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    app: Router,
    watcher: Watcher,
) {
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADERS);
    let _ = watcher
        .watch(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(app)))
        .await;
}

/// Serves until `stop`, and then lets requests under way finish for a few seconds.
pub async fn serve(
    mut listener: TcpListener,
    routes: Router,
    names: Vec<String>,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
) -> io::Result<()> {
    let app = routes
        .layer(middleware::from_fn_with_state(
            Arc::from(names),
            check_origin,
        ))
        .route("/healthz", get("ok\n"))
        .route("/health", get("ok\n"))
        .with_state(());
    let open = GracefulShutdown::new();
    while let Some((socket, _)) = stop
        .run_until_cancelled(axum::serve::Listener::accept(&mut listener))
        .await
    {
        let _ = socket.set_nodelay(true);
        let (app, watcher, tls, stop) = (app.clone(), open.watcher(), tls.clone(), stop.clone());
        tokio::spawn(async move {
            let Some(acceptor) = tls else {
                return converse(socket, app, watcher).await;
            };
            if let Some(Ok(Ok(stream))) = stop
                .run_until_cancelled(timeout(HANDSHAKE, acceptor.accept(socket)))
                .await
            {
                converse(stream, app, watcher).await;
            }
        });
    }
    drop(listener);
    let _ = timeout(
        2 * super::http::GRACE + Duration::from_secs(1),
        open.shutdown(),
    )
    .await;
    Ok(())
}
