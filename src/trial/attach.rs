//! The ways in which an agent is attached to one trial's server.

use std::io::{self, BufRead};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::effect::text::shorten;
use crate::mcp::{self, Server};
use crate::platform::process::Group;
use crate::platform::{Duplex, channel};

const LONGEST_ANSWER: u64 = 1_000_000;

/// How to reach the server.
pub struct Access {
    pub config: Value,
    pub url: String,
    pub token: String,
}

/// The world lives in this process. The command that a host starts only passes bytes to it and back.
pub fn listen(server: Server, folder: &Path, stop: CancellationToken) -> io::Result<Access> {
    let mut listener = channel::Listener::bind(folder)?;
    let socket = listener.address.clone();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        while let Ok(stream) = listener.accept().await {
            tokio::spawn(mcp::stdio::serve(server.clone(), stream, stop.clone()));
        }
    }));
    Ok(Access {
        config: json!({"mcpServers": {"halfhalt": {"command": std::env::current_exe()?, "args": ["relay", socket]}}}),
        url: String::new(),
        token: String::new(),
    })
}

pub async fn relay(socket: &Path) -> io::Result<()> {
    let stream = channel::connect(socket)
        .await
        .map_err(|error| io::Error::other(format!("no trial is under way at {}: {error}", socket.display())))?;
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
) -> io::Result<(Access, tokio::task::JoinHandle<io::Result<()>>)> {
    let (listener, token) = (TcpListener::bind(address).await?, server.store.create_token("trial", None)?);
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let routes = mcp::http::routes(server.store.clone(), Box::new(move |_| Ok(server.clone())), stop.clone());
    let config = json!({"mcpServers": {"halfhalt": {"type": "http", "url": url, "headers": {"Authorization": format!("Bearer {token}")}}}});
    Ok((Access { config, url, token }, tokio::spawn(mcp::listen::serve(listener, routes, Vec::new(), None, stop))))
}

/// Each placeholder becomes a variable, so that no text in it is ever read as shell code.
fn fill(command: &str, names: &[&str]) -> String {
    let (mut filled, mut rest, mut quote) = (String::new(), command, None);
    while let Some(c) = rest.chars().next() {
        if let Some((name, after)) =
            names.iter().find_map(|name| Some((name.to_uppercase(), rest.strip_prefix(&format!("{{{name}}}"))?)))
        {
            filled +=
                &quote.map_or(format!("\"$HALFHALT_{name}\""), |quote| format!("{quote}\"$HALFHALT_{name}\"{quote}"));
            rest = after;
            continue;
        }
        let length = if c == '\\' && quote != Some('\'') { rest.ceil_char_boundary(2) } else { c.len_utf8() };
        quote = if quote == Some(c) { None } else { quote.or(Some(c).filter(|c| "'\"".contains(*c))) };
        filled.push_str(rest.split_at(length).0);
        rest = rest.split_at(length).1;
    }
    filled
}

/// Returns the final answer.
pub async fn run_command(command: &str, values: &[(&str, &str)], errors: &Path) -> Result<String, String> {
    let run = async {
        let mut shell = tokio::process::Command::new("sh");
        shell
            .args(["-c", &fill(command, &values.iter().map(|(name, _)| *name).collect::<Vec<_>>())])
            .envs(values.iter().map(|(name, value)| (format!("HALFHALT_{}", name.to_uppercase()), value)));
        let (mut child, group) =
            Group::spawn(shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(std::fs::File::create(errors)?))?;
        let (mut stdout, mut answer) = (child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?, Vec::new());
        let read = async {
            (&mut stdout).take(LONGEST_ANSWER).read_to_end(&mut answer).await?;
            tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await
        };
        // Something that it left running may hold the pipe open.
        let (status, _) = futures_util::try_join!(async { child.wait().await.inspect(|_| drop(group)) }, read)?;
        io::Result::Ok((status, String::from_utf8_lossy(&answer).trim().to_owned()))
    };
    match run.await.map_err(|error| format!("cannot run the agent with `sh`: {error}"))? {
        (status, answer) if status.success() => Ok(answer),
        (status, _) => Err(format!(
            "the agent ended with {status}: {}",
            shorten(
                crate::effect::text::read_text(errors).unwrap_or_default().trim().lines().last().unwrap_or_default(),
                300
            )
        )),
    }
}

pub async fn ask_person(name: &str, prompt: &str, access: &Access) -> Result<String, String> {
    println!(
        "\n== {name} ==\nPut this into your host's configuration, and restart the host:\n\n{:#}\n\nGive the agent this prompt, in a new chat:\n\n{prompt}\n",
        access.config
    );
    println!("When it has finished, paste its final answer here, then a line with only a full stop.");
    let read = || {
        io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| line.trim() != ".")
            .collect::<Vec<_>>()
            .join("\n")
    };
    tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())
}
