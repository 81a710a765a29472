//! Opening one authenticated connection.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use russh::client::{self, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{self, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use tokio::io::{AsyncRead, AsyncWrite};

use super::config::Settings;
use super::known_hosts::Known;
use crate::gate::signal::{Directive, Signal};
use crate::gate::{Context, Fault};
use crate::platform::{channel, process};

pub struct Client {
    known: Known,
    banner: Arc<Mutex<String>>,
}

#[derive(Debug)]
pub struct Problem(String);

impl From<russh::Error> for Problem {
    fn from(error: russh::Error) -> Self {
        Self(error.to_string())
    }
}

impl client::Handler for Client {
    type Error = Problem;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, Problem> {
        self.known.check(offered).map(|()| true).map_err(Problem)
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut client::Session) -> Result<(), Problem> {
        let mut seen = self.banner.lock();
        if seen.len() < 1_000_000 {
            seen.extend([banner, "\n"]);
        }
        Ok(())
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The connection to the last host, with all that carries it.
pub struct Link {
    pub handle: Handle<Client>,
    pub banner: String,
    _carriers: (Vec<Handle<Client>>, Option<tokio::process::Child>),
}

pub async fn connect(hops: &[Settings], context: &Context) -> Result<Link, Fault> {
    let (mut handles, mut proxy, banner): (Vec<Handle<Client>>, _, _) =
        (Vec::new(), None, Arc::default());
    for hop in hops {
        let failed = |cause: &dyn std::fmt::Display| {
            Fault::Failed(format!(
                "cannot connect to {}@{} port {}: {cause}",
                hop.user, hop.host, hop.port
            ))
        };
        let stream: Box<dyn Stream> = match (handles.last(), hop.one("proxycommand")) {
            (Some(previous), _) => Box::new(
                previous
                    .channel_open_direct_tcpip(&hop.host, hop.port.into(), "127.0.0.1", 0)
                    .await
                    .map_err(|error| failed(&error))?
                    .into_stream(),
            ),
            (None, Some(command)) => {
                let child = proxy.insert(
                    process::command_line(&hop.expand(command))
                        .stdin(Stdio::piped())
                        .stdout(Stdio::piped())
                        .kill_on_drop(true)
                        .spawn()
                        .map_err(|error| failed(&error))?,
                );
                Box::new(
                    child
                        .stdout
                        .take()
                        .zip(child.stdin.take())
                        .map(|(from, to)| tokio::io::join(from, to))
                        .ok_or_else(|| failed(&"ProxyCommand has no pipes"))?,
                )
            }
            (None, None) => {
                let socket = tokio::net::TcpStream::connect((hop.host.as_str(), hop.port))
                    .await
                    .map_err(|error| {
                        failed(&format!(
                            "{error}. Check that the host is up, and its entry in the ssh config"
                        ))
                    })?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
        };
        let known = Known::load(hop);
        let mut config = client::Config::default();
        (config.keepalive_interval, config.keepalive_max) = (Some(Duration::from_secs(10)), 3);
        // A host has several keys, and must be asked for one that we know.
        config
            .preferred
            .key
            .to_mut()
            .sort_by_key(|algorithm| !known.has_key_for(algorithm));
        config.preferred.host_key_certificates = if known.has_authority() {
            config.preferred.key.clone()
        } else {
            Vec::new().into()
        };
        let mut handle = client::connect_stream(
            Arc::new(config),
            stream,
            Client {
                known,
                banner: Arc::clone(&banner),
            },
        )
        .await
        .map_err(|Problem(cause)| failed(&cause))?;
        // This offers no credential, and makes the server send its banner.
        let is_open = handle
            .authenticate_none(&hop.user)
            .await
            .map_err(|error| failed(&error))?
            .success();
        let obey = || {
            let text = banner.lock().clone();
            Signal::find(&text)
                .filter(|signal| signal.directive >= Directive::Deny)
                .map_or(Ok(()), |_| context.hear(&text))
        };
        obey()?;
        if !is_open {
            log_in(&mut handle, hop)
                .await
                .map_err(|Problem(cause)| failed(&cause))?;
        }
        obey()?;
        handles.push(handle);
    }
    let handle = handles
        .pop()
        .ok_or_else(|| Fault::Failed("there is no host to connect to".into()))?;
    Ok(Link {
        handle,
        banner: std::mem::take(&mut banner.lock()),
        _carriers: (handles, proxy),
    })
}

async fn log_in(handle: &mut Handle<Client>, host: &Settings) -> Result<(), Problem> {
    let files = host.paths("identityfile");
    let beside = |ending: &'static str| {
        files
            .iter()
            .map(move |path| std::path::PathBuf::from(format!("{}{ending}", path.display())))
    };
    let certificates: Vec<_> = host
        .paths("certificatefile")
        .into_iter()
        .chain(beside("-cert.pub"))
        .filter_map(|path| keys::load_openssh_certificate(path).ok())
        .collect();
    let rsa_hash = handle
        .best_supported_rsa_hash()
        .await?
        .unwrap_or(Some(keys::HashAlg::Sha512));
    let (mut locked, mut listed) = (
        Vec::new(),
        beside(".pub")
            .chain(files.clone())
            .filter_map(|path| keys::load_public_key(path).ok())
            .map(|key| key.key_data().clone())
            .collect::<Vec<_>>(),
    );
    for path in files.iter().filter(|path| path.exists()) {
        let Some(key) = crate::effect::text::read_text(path)
            .ok()
            .and_then(|text| keys::decode_secret_key(&text.replace("\r\n", "\n"), None).ok())
        else {
            listed.extend(
                keys::PrivateKey::read_openssh_file(path)
                    .ok()
                    .map(|key| key.public_key().key_data().clone()),
            );
            locked.push(path.display().to_string());
            continue;
        };
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), rsa_hash);
        for certificate in certificates
            .iter()
            .filter(|certificate| certificate.public_key() == key.public_key().key_data())
        {
            if handle
                .authenticate_openssh_cert(&host.user, key.clone(), certificate.clone())
                .await?
                .success()
            {
                return Ok(());
            }
        }
        if handle
            .authenticate_publickey(&host.user, key)
            .await?
            .success()
        {
            return Ok(());
        }
    }
    let socket = match host.one("identityagent") {
        Some(variable) if variable.starts_with('$') => {
            std::env::var_os(variable.trim_matches(['$', '{', '}'])).map(Into::into)
        }
        Some(path) if path != "SSH_AUTH_SOCK" => host.paths("identityagent").pop(),
        _ if host.is_off("identityagent") => None,
        _ => channel::usual_ssh_agent(),
    };
    if let Some(socket) = socket
        && let Ok(mut agent) = channel::connect(&socket).await.map(AgentClient::connect)
    {
        for identity in agent.request_identities().await.unwrap_or_default() {
            let (key, own) = match identity {
                AgentIdentity::PublicKey { key, .. } => (key, None),
                AgentIdentity::Certificate { certificate, .. } => {
                    (certificate.public_key().clone().into(), Some(certificate))
                }
            };
            if host.one("identitiesonly") == Some("yes") && !listed.contains(key.key_data()) {
                continue;
            }
            let hash = rsa_hash.filter(|_| key.algorithm().is_rsa());
            let accepted = match own {
                Some(certificate) => {
                    handle
                        .authenticate_certificate_with(&host.user, certificate, hash, &mut agent)
                        .await
                }
                None => {
                    handle
                        .authenticate_publickey_with(&host.user, key, hash, &mut agent)
                        .await
                }
            };
            if accepted.is_ok_and(|result| result.success()) {
                return Ok(());
            }
        }
    }
    let hint = if locked.is_empty() {
        "authorise a key on the host and name it as IdentityFile".into()
    } else {
        format!(
            "add {} to an ssh agent, as it needs a passphrase",
            locked.join(", ")
        )
    };
    Err(Problem(format!(
        "the host accepted no key, and halfhalt never enters a password. The user must {hint}; an agent is found through SSH_AUTH_SOCK or IdentityAgent"
    )))
}
