//! Making a client from a kubeconfig's context, as kubectl would.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{AuthError, ConfigExt};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tower::{BoxError, Service, ServiceBuilder};

use super::object::text;
use crate::effect::text::read_text;
use crate::tools::{cause, find_program, web};

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub server: String,
    /// With the token that it held.
    token_file: Option<(String, String)>,
}

fn read_token(path: &str) -> Result<String, String> {
    read_text(path.as_ref())
        .map(|token| token.trim().to_owned())
        .map_err(|error| format!("cannot read the tokenFile {path}: {error}"))
}

impl Session {
    pub fn has_old_token(&self) -> bool {
        self.token_file
            .as_ref()
            .is_some_and(|(path, token)| read_token(path).is_ok_and(|now| now != *token))
    }
}

/// What went wrong with a credential plugin, without its output, which may hold a token.
pub fn plugin_failure(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let what = match causes.find_map(|cause| cause.downcast_ref::<AuthError>())? {
        AuthError::AuthExecStart(error) => format!("could not be started ({error})"),
        AuthError::AuthExecRun { out, .. } => out
            .status
            .code()
            .filter(|code| *code != 137)
            .map_or("did not answer in time".into(), |code| {
                format!("failed with exit status {code}")
            }),
        AuthError::AuthExecParse(_)
        | AuthError::ExecPluginFailed
        | AuthError::MalformedTokenExpirationDate(_)
        | AuthError::InvalidBearerToken(_) => "gave no valid credential".into(),
        AuthError::AuthExec(_) | AuthError::ParseTokenKey(_) => "failed".into(),
        _ => return None,
    };
    Some(format!(
        "its credential plugin {what}. Its output is not shown; the user can run `kubectl version` with this context to see it, and may need to log in again"
    ))
}

pub async fn in_cluster() -> Result<Session, String> {
    open(
        Config::incluster().map_err(|error| error.to_string())?,
        None,
    )
    .await
}

pub async fn from_context(
    kubeconfig: Kubeconfig,
    context: &str,
    limit: Duration,
) -> Result<Session, String> {
    let Some(named) = kubeconfig
        .contexts
        .iter()
        .find(|named| named.name == context)
    else {
        let names: Vec<&str> = kubeconfig
            .contexts
            .iter()
            .map(|named| named.name.as_str())
            .collect();
        return Err(format!(
            "the kubeconfig has no context `{context}`; it has: {}",
            names.join(", ")
        ));
    };
    let cluster = kubeconfig.clusters.iter().find(|cluster| {
        named
            .context
            .as_ref()
            .is_some_and(|own| own.cluster == cluster.name)
    });
    let own_proxy = cluster
        .and_then(|named| named.cluster.as_ref()?.proxy_url.clone())
        .filter(|url| !url.is_empty());
    let options = KubeConfigOptions {
        context: Some(context.into()),
        ..KubeConfigOptions::default()
    };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| error.to_string())?;
    // As in kubectl, only a proxy from the environment is passed by for loopback and NO_PROXY.
    let host = config
        .cluster_url
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    if let Some(url) = own_proxy {
        config.proxy_url = Some(url.parse().map_err(|_| "its proxy-url is no URL")?);
    } else if host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.is_loopback())
    {
        config.proxy_url = None;
    }
    // The library would send the file's last newline too.
    let token_file = config
        .auth_info
        .token_file
        .take()
        .map(|path| read_token(&path).map(|token| (path, token)))
        .transpose()?;
    if let Some((_, token)) = &token_file {
        config.auth_info.token = Some(token.clone().into());
    }
    // The library would let a plugin read our protocol stream, for as long as it likes.
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        let name = plugin.command.clone().unwrap_or_default();
        if find_program(&name).is_none() && !std::path::Path::new(&name).is_file() {
            return Err(format!(
                "its credential plugin `{name}` is not installed, or not on the server's PATH. The user must install it, or give its full path in the kubeconfig"
            ));
        }
        if let Some(timeout) = find_program("timeout") {
            let limited = [
                "-s".into(),
                "KILL".into(),
                limit.as_secs().to_string(),
                name,
            ];
            plugin.args = Some(
                limited
                    .into_iter()
                    .chain(plugin.args.take().unwrap_or_default())
                    .collect(),
            );
            plugin.command = Some(timeout.to_string_lossy().into_owned());
        }
    }
    open(config, token_file).await
}

async fn open(mut config: Config, token_file: Option<(String, String)>) -> Result<Session, String> {
    // The library would send a POST again.
    config.default_retry = false;
    let server = config
        .cluster_url
        .to_string()
        .trim_end_matches('/')
        .to_owned();
    let built = tokio::task::spawn_blocking(|| {
        client(config).map_err(|error| plugin_failure(&*error).unwrap_or_else(|| cause(&*error)))
    });
    Ok(Session {
        client: built.await.map_err(|error| error.to_string())??,
        server,
        token_file,
    })
}

fn client(config: Config) -> Result<Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = config.proxy_url.clone() else {
        return client_over(tcp, config);
    };
    let url = url::Url::parse(&proxy.to_string())?;
    let decode = |text: &str| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    match (
        url.scheme(),
        url.password()
            .map(|password| (decode(url.username()), decode(password))),
    ) {
        ("socks5" | "socks5h", None) => client_over(SocksV5::new(proxy, tcp), config),
        ("socks5" | "socks5h", Some((user, password))) => {
            client_over(SocksV5::new(proxy, tcp).with_auth(user, password), config)
        }
        ("http", None) => client_over(Tunnel::new(proxy, tcp), config),
        _ => Ok(Client::try_from(config)?),
    }
}

/// The PEM text of a kubeconfig's field, or of the file that it names.
fn pem(user: &serde_json::Value, field: &str) -> Result<Option<Vec<u8>>, BoxError> {
    Ok(
        match (
            text(user, &format!("/{field}-data")),
            text(user, &format!("/{field}")),
        ) {
            ("", "") => None,
            ("", path) => Some(
                std::fs::read(path)
                    .map_err(|error| format!("cannot read the {field} {path}: {error}"))?,
            ),
            (data, _) => Some(
                base64::Engine::decode(&base64::engine::general_purpose::STANDARD, data.trim())
                    .map_err(|_| format!("its {field}-data is not base64"))?,
            ),
        },
    )
}

/// As the library's own client, but it also presents a certificate of version 1.
fn client_over<C>(connector: C, mut config: Config) -> Result<Client, BoxError>
where
    C: Service<
            http::Uri,
            Response = TokioIo<tokio::net::TcpStream>,
            Future: Send + 'static,
            Error: Into<BoxError>,
        > + Clone
        + Send
        + Sync
        + 'static,
{
    let (user, auth) = (
        serde_json::to_value(&config.auth_info)?,
        config.auth_layer()?,
    );
    let own = &mut config.auth_info;
    (
        own.client_certificate,
        own.client_certificate_data,
        own.client_key,
        own.client_key_data,
    ) = (None, None, None, None);
    let mut tls = config.rustls_client_config()?;
    if let Some((certificate, key)) =
        pem(&user, "client-certificate")?.zip(pem(&user, "client-key")?)
    {
        let chain = CertificateDer::pem_slice_iter(&certificate)
            .collect::<Result<_, _>>()
            .map_err(|_| "its client certificate is not PEM")?;
        tls.client_auth_cert_resolver = web::client_identity(
            chain,
            PrivateKeyDer::from_pem_slice(&key).map_err(|_| "its client key is not PEM")?,
        )?;
    }
    let mut https = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(hyper_rustls::FixedServerNameResolver::new(
            name.try_into()?,
        ));
    }
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(https.enable_http1().wrap_connector(connector));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
