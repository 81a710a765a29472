//! `serve`, `console` and `token`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::common::{Common, Done, FINE, Failure, Folders};
use super::terminal::print_json;
use super::terminal::{advise, say};
use crate::effect::text::{columns, cut};
use crate::gate::operator;
use crate::mcp::{self, Server};
use crate::platform::channel;
use crate::platform::process::stop_on_signal;
use crate::store::token::Token as Stored;
use crate::store::{Store, sha256};
use crate::tools::VOCABULARY;
use crate::tools::files::workspace::Workspace;
use crate::tools::reload::{Current, Recipe};

#[derive(Args, Default)]
pub struct Serve {
    #[command(flatten)]
    folders: Folders,
    /// The name that runs, holds and halts go by [default: from the workspace]
    #[arg(long, value_name = "NAME", value_parser = name, conflicts_with = "http")]
    agent: Option<String>,
    /// Serve Streamable HTTP at /mcp, and the console at /, on this address
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    #[command(flatten)]
    exposure: Exposure,
}

#[derive(Args, Default)]
struct Exposure {
    /// A PEM certificate chain, to serve HTTPS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP beyond loopback, because a proxy in front provides TLS
    #[arg(long)]
    behind_proxy: bool,
    /// A host name by which clients reach this server
    #[arg(long, value_name = "NAME")]
    allowed_host: Vec<String>,
}

#[derive(Args)]
pub struct Console {
    #[arg(long, value_name = "ADDR", default_value = mcp::http::CONSOLE_ADDRESS)]
    http: String,
    /// Only print the sign-in link for a console that runs at that address
    #[arg(long)]
    link: bool,
    #[command(flatten)]
    exposure: Exposure,
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a new token, once. With --policy, its calls must pass that policy too
    Create {
        #[arg(value_parser = name)]
        name: String,
    },
    List {
        #[arg(long)]
        json: bool,
    },
    Revoke {
        name: String,
    },
}

pub fn name(text: &str) -> Result<String, String> {
    let is_plain = (1..=100).contains(&text.len())
        && !text.starts_with('-')
        && crate::effect::text::one_line(text) == text;
    if is_plain {
        Ok(text.into())
    } else {
        Err("a name has 1 to 100 printable characters, and does not start with a dash".into())
    }
}

pub fn usual_agent(workspace: &Workspace) -> String {
    let path = workspace
        .roots
        .first()
        .map(|root| root.path.clone())
        .unwrap_or_default();
    let plain: String = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .filter(|c| c.is_alphanumeric() || "._".contains(*c) || *c == '-')
        .collect();
    format!(
        "{}-{}",
        Some(cut(plain.trim_start_matches('-'), 40))
            .filter(|name| !name.is_empty())
            .unwrap_or("agent"),
        cut(&sha256(path.as_os_str().as_encoded_bytes()), 6)
    )
}

/// A bare port is on loopback.
fn with_host(address: &str) -> String {
    address
        .trim_start_matches(':')
        .parse::<u16>()
        .map_or_else(|_| address.into(), |port| format!("127.0.0.1:{port}"))
}

impl Exposure {
    /// `announce` gets the server's base URL.
    async fn serve(
        &self,
        address: &str,
        routes: axum::Router,
        stop: CancellationToken,
        announce: impl FnOnce(&str) -> Result<(), Failure>,
    ) -> Done {
        let address = with_host(address);
        let tls = self
            .tls_cert
            .as_ref()
            .zip(self.tls_key.as_ref())
            .map(|(certificate, key)| mcp::listen::tls(certificate, key))
            .transpose()?;
        let found: Vec<SocketAddr> = tokio::net::lookup_host(&address)
            .await
            .map_err(|error| {
                format!("`{address}` is no address ({error}); write it like 127.0.0.1:7878")
            })?
            .collect();
        if tls.is_none()
            && !self.behind_proxy
            && found.iter().any(|address| !address.ip().is_loopback())
        {
            return Err("beyond loopback, tokens would travel in the clear. Give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS".into());
        }
        let listener = TcpListener::bind(found.as_slice()).await.map_err(|error| {
            format!("cannot listen on {address}: {error}. Choose another with --http")
        })?;
        announce(&format!(
            "http{}://{}",
            if tls.is_some() { "s" } else { "" },
            listener.local_addr()?
        ))?;
        mcp::listen::serve(listener, routes, self.allowed_host.clone(), tls, stop).await?;
        FINE
    }
}

fn link(base: &str, store: &dyn Store) -> std::io::Result<String> {
    Ok(format!(
        "{}/#key={}",
        base.trim_end_matches('/'),
        store.console_key()?
    ))
}

impl Serve {
    pub async fn run(self, common: &Common) -> Done {
        let (workspace, store) = (self.folders.open()?, common.store()?);
        let recipe = Recipe {
            policy: common.policy_name().into(),
            named_state_dir: common.state_dir(),
            workspace: workspace.clone(),
            state_dir: store.root().into(),
        };
        let (setups, stop) = (Current::load(recipe.clone(), None)?, stop_on_signal()?);
        let policy = setups.get().0.policy.clone();
        let warn_if_unset = || {
            if policy.has_no_settings {
                tracing::warn!(
                    "{} holds no setting, so the `default` preset is in force",
                    common.policy_name()
                );
            }
        };
        let Some(address) = &self.http else {
            warn_if_unset();
            if std::io::stdin().is_terminal() {
                advise(
                    "halfhalt is waiting for an MCP client on stdin. `halfhalt setup HOST` connects one, and `halfhalt --help` lists the commands.",
                );
            }
            mcp::stdio::serve(
                Server::new(
                    setups,
                    store,
                    &self.agent.unwrap_or_else(|| usual_agent(&workspace)),
                ),
                channel::stdio()?,
                stop,
            )
            .await?;
            return FINE;
        };
        let shared = store.clone();
        let factory = move |token: &Stored| {
            let setups = token.policy.as_ref().map_or_else(
                || Ok(setups.clone()),
                |narrower| {
                    Current::load(
                        Recipe {
                            policy: narrower.clone(),
                            ..recipe.clone()
                        },
                        Some(setups.clone()),
                    )
                },
            )?;
            Ok(Server {
                is_remote: true,
                ..Server::new(setups, shared.clone(), &token.name)
            })
        };
        let routes = mcp::http::routes(store.clone(), Box::new(factory), stop.clone())
            .merge(crate::console::routes(store.clone()));
        let announce = |base: &str| {
            // A log file is no place for the operator's key.
            let console = if std::io::stderr().is_terminal() {
                link(base, &*store)?
            } else {
                format!("{base}/ (`halfhalt console --link --http {base}` prints its sign-in link)")
            };
            advise(&format!(
                "MCP: {base}/mcp\nConsole: {console}{}",
                if store.tokens()?.is_empty() {
                    "\nNo agent can connect yet: `halfhalt token create NAME` makes a token."
                } else {
                    ""
                }
            ));
            warn_if_unset();
            Ok(())
        };
        self.exposure.serve(address, routes, stop, announce).await
    }
}

impl Console {
    pub async fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        if self.link {
            return say(&link(
                &if self.http.contains("://") {
                    self.http
                } else {
                    format!("http://{}", with_host(&self.http))
                },
                &*store,
            )?)
            .and(FINE);
        }
        let announce = |base: &str| {
            advise("Open this link, and keep it from agents: it holds your key.");
            say(&link(base, &*store)?)
        };
        self.exposure
            .serve(
                &self.http,
                crate::console::routes(Arc::clone(&store)),
                stop_on_signal()?,
                announce,
            )
            .await
    }
}

impl Token {
    pub fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        match self {
            Self::Create { name } => {
                // Its rules may name targets that only the server's policy defines.
                let policy = common
                    .policy
                    .as_ref()
                    .map(|policy| crate::policy::Policy::check_narrowing(policy, &VOCABULARY))
                    .transpose()?;
                say(&store.create_token(&name, policy)?)?;
            }
            Self::List { json: true } => {
                let shown = |token: &Stored| json!({"name": token.name, "policy": token.policy, "created": token.created});
                return print_json(&store.tokens()?.iter().map(shown).collect::<Vec<_>>());
            }
            Self::List { .. } => {
                let row = |token: Stored| {
                    vec![
                        token.name,
                        format!("{:.0}", token.created),
                        token.policy.unwrap_or_default(),
                    ]
                };
                let rows: Vec<Vec<String>> = store.tokens()?.into_iter().map(row).collect();
                say(&if rows.is_empty() {
                    "There is no token.".into()
                } else {
                    columns(&rows, 2, 0)
                })?;
            }
            Self::Revoke { name } => {
                store.revoke_token(&name)?;
                operator::withdraw(&*store, &name, &super::operator::person())?;
                say(&format!("Revoked {name}."))?;
            }
        }
        FINE
    }
}
