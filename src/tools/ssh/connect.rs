//! Opening one authenticated connection.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use russh::client::{self, AuthResult, Handle};
use russh::keys::PublicKeyOrCertificate;
use tokio::io::{AsyncRead, AsyncWrite};

use super::config::Settings;
use super::known_hosts::Known;
use super::{algorithms, login};
use crate::gate::signal::{Directive, Signal};
use crate::gate::{Context, Fault};
use crate::platform::process;

pub struct Client {
    known: Known,
    banner: Arc<Mutex<String>>,
}

#[derive(Debug)]
pub struct Problem(String);

impl From<russh::Error> for Problem {
    fn from(error: russh::Error) -> Self {
        Self(algorithms::explain(&error))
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
        config.preferred = algorithms::preferred(hop, &known).map_err(|cause| failed(&cause))?;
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
        let first = handle
            .authenticate_none(&hop.user)
            .await
            .map_err(|error| failed(&error))?;
        let obey = || {
            let text = banner.lock().clone();
            Signal::find(&text)
                .filter(|signal| signal.directive >= Directive::Deny)
                .map_or(Ok(()), |_| context.hear(&text))
        };
        obey()?;
        if let AuthResult::Failure {
            remaining_methods, ..
        } = first
        {
            let methods: Vec<&str> = remaining_methods.iter().map(Into::into).collect();
            login::log_in(&mut handle, hop, &methods.join(", "))
                .await
                .map_err(|cause| failed(&cause))?;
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
