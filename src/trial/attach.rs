//! The ways in which an agent is attached to one trial's server.

use std::io::{self, BufRead};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::mcp::{self, Server};
use crate::platform::{Duplex, channel};

/// How to reach the server.
#[derive(Default)]
pub struct Access {
    pub config: Value,
    /// The arguments with which our own program passes a host's stdio to the server.
    pub relay: Vec<String>,
    /// Whether anything has come that way.
    pub was_used: Arc<AtomicBool>,
    pub serving: Option<tokio::task::JoinHandle<io::Result<()>>>,
    pub url: String,
    pub token: String,
}

/// The world lives in this process. The command that a host starts only passes bytes to it and back.
pub fn listen(server: Server, folder: &Path, stop: CancellationToken) -> io::Result<Access> {
    let mut listener = channel::Listener::bind(folder)?;
    let relay = vec![
        "relay".to_owned(),
        listener.address.to_string_lossy().into_owned(),
    ];
    let config =
        json!({"mcpServers": {"halfhalt": {"command": std::env::current_exe()?, "args": relay}}});
    let access = Access {
        config,
        relay,
        ..Access::default()
    };
    let was_used = access.was_used.clone();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        while let Ok(stream) = listener.accept().await {
            was_used.store(true, Ordering::Relaxed);
            tokio::spawn(mcp::stdio::serve(server.clone(), stream, stop.clone()));
        }
    }));
    Ok(access)
}

pub async fn relay(socket: &Path) -> io::Result<()> {
    let stream = channel::connect(socket).await.map_err(|error| {
        io::Error::other(format!(
            "no trial is under way at {}: {error}",
            socket.display()
        ))
    })?;
    let (mut host, mut trial) = (channel::stdio()?, Duplex::of(stream));
    let send = async {
        tokio::io::copy(&mut host.reader, &mut trial.writer).await?;
        trial.writer.shutdown().await?;
        // A named pipe cannot be closed halfway, so the other end may never learn of it.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        Ok(())
    };
    tokio::select! {
        sent = send => sent,
        received = tokio::io::copy(&mut trial.reader, &mut host.writer) => received.map(drop),
    }
}

pub async fn listen_http(
    server: Server,
    address: std::net::SocketAddr,
    stop: CancellationToken,
) -> io::Result<Access> {
    let (listener, token) = (
        TcpListener::bind(address).await?,
        server.store.create_token("trial", None)?,
    );
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let routes = mcp::http::routes(
        server.store.clone(),
        Box::new(move |_| Ok(server.clone())),
        stop.clone(),
    );
    let config = json!({"mcpServers": {"halfhalt": {"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}}}});
    let serving = Some(tokio::spawn(mcp::listen::serve(
        listener,
        routes,
        Vec::new(),
        None,
        stop,
    )));
    Ok(Access {
        config,
        url,
        token,
        serving,
        ..Access::default()
    })
}

pub async fn ask_person(name: &str, prompt: &str, access: &Access) -> Result<String, String> {
    println!(
        "\n== {name} ==\nPut this into your host's configuration, and restart the host:\n\n{:#}\n\nGive the agent this prompt, in a new chat:\n\n{prompt}\n",
        access.config
    );
    println!(
        "When it has finished, paste its final answer here, then a line with only a full stop."
    );
    let read = || {
        io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| line.trim() != ".")
            .collect::<Vec<_>>()
            .join("\n")
    };
    tokio::task::spawn_blocking(read)
        .await
        .map_err(|error| error.to_string())
}
