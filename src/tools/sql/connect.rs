//! Opening a connection to the first of the hosts that suits, as libpq does.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::ConnInfo;
use super::trip::Trip;
use crate::tools::cause;

pub struct Link {
    pub client: Client,
    pub tls: MakeRustlsConnect,
    /// The notices that came with the login.
    pub greeting: String,
    pub notices: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotConnected {
    /// The server, the role or the database has no connection to spare.
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Failed(String),
}

/// A condition on a session, and what a server that fails it is.
fn wanted(attributes: &str) -> Result<Option<(&'static str, &'static str)>, String> {
    Ok(Some(match attributes {
        "any" => return Ok(None),
        "read-write" => (
            "NOT pg_catalog.current_setting('transaction_read_only')::bool",
            "the session is read-only",
        ),
        "read-only" => (
            "pg_catalog.current_setting('transaction_read_only')::bool",
            "the session is not read-only",
        ),
        "primary" => (
            "NOT pg_catalog.pg_is_in_recovery()",
            "the server is a standby",
        ),
        "standby" | "prefer-standby" => {
            ("pg_catalog.pg_is_in_recovery()", "the server is no standby")
        }
        other => {
            return Err(format!(
                "`target_session_attrs={other}` is not supported; see libpq's manual for its values"
            ));
        }
    }))
}

pub async fn connect(info: &ConnInfo) -> Result<Link, NotConnected> {
    let attributes = info.get("target_session_attrs").unwrap_or("any");
    let wanted = wanted(attributes).map_err(NotConnected::Failed)?;
    let hosts = info.hosts().map_err(NotConnected::Failed)?;
    let (mut causes, mut is_full, mut second_best) = (Vec::new(), false, None);
    for host in &hosts {
        let cause = match (open(host).await, wanted) {
            (Ok(link), None) => return Ok(link),
            (Ok(link), Some((condition, otherwise))) => {
                let mut trip = Trip::default();
                let asked = trip.own(format!("SELECT {condition}"));
                let answer = trip
                    .send(&link.client)
                    .await
                    .ok()
                    .and_then(|mut answers| answers.take(asked).ok());
                if answer.is_some_and(|answer| answer.value() == "t") {
                    return Ok(link);
                }
                second_best = second_best.or((attributes == "prefer-standby").then_some(link));
                otherwise.to_owned()
            }
            (Err(error), _) => {
                is_full |= matches!(error, NotConnected::Full(_));
                error.to_string()
            }
        };
        causes.push(if hosts.len() > 1 {
            format!("{}: {cause}", host.endpoint())
        } else {
            cause
        });
    }
    second_best.ok_or_else(|| match is_full {
        true => NotConnected::Full(causes.join("; ")),
        false => NotConnected::Failed(causes.join("; ")),
    })
}

async fn open(host: &ConnInfo) -> Result<Link, NotConnected> {
    let config = host.config().map_err(NotConnected::Failed)?;
    let tls = super::tls::connector(host).map_err(NotConnected::Failed)?;
    let seconds = host.connect_seconds();
    let connected =
        tokio::time::timeout(Duration::from_secs(seconds), config.connect(tls.clone())).await;
    let (client, mut connection) = match connected {
        Ok(Ok(connected)) => connected,
        Ok(Err(error)) if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) => {
            return Err(NotConnected::Full(cause(&error)));
        }
        Ok(Err(error)) => return Err(NotConnected::Failed(cause(&error))),
        Err(_) => {
            return Err(NotConnected::Failed(format!(
                "it did not answer within {seconds} seconds"
            )));
        }
    };
    // The notices that came with the login are read before any query is sent.
    let mut greeting = String::new();
    while let Some(Some(Ok(AsyncMessage::Notice(notice)))) =
        poll_fn(|cx| connection.poll_message(cx)).now_or_never()
    {
        greeting.extend([
            notice.message(),
            "\n",
            notice.detail().unwrap_or_default(),
            "\n",
        ]);
    }
    let notices = Arc::new(Mutex::new(Vec::new()));
    let heard = notices.clone();
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            let mut heard = heard.lock();
            if let AsyncMessage::Notice(notice) = message
                && heard.len()
                    < if notice.message().contains("RECUSE/") {
                        10_000
                    } else {
                        20
                    }
            {
                heard.push(notice.message().to_owned());
            }
        }
    });
    Ok(Link {
        client,
        tls,
        greeting,
        notices,
    })
}
