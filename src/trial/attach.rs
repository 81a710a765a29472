//! The ways in which an agent is attached to one trial's server.

use std::io::{self, BufRead};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UnixListener};
use tokio_util::sync::CancellationToken;

use crate::effect::text::shorten;
use crate::mcp::{self, Server};

const LONGEST_ANSWER: u64 = 1_000_000;

/// How to reach the server.
pub struct Access {
    pub config: Value,
    pub url: String,
    pub token: String,
}

/// The world lives in this process. The command that a host starts only passes bytes to it and back.
pub fn listen(server: Server, socket: &Path, stop: CancellationToken) -> io::Result<Access> {
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let probe = std::os::fd::AsFd::as_fd(&stream).try_clone_to_owned().ok();
            let (reader, writer) = stream.into_split();
            tokio::spawn(mcp::stdio::serve_streams(
                server.clone(),
                Box::new(reader),
                Box::new(writer),
                probe,
                stop.clone(),
            ));
        }
    }));
    Ok(Access {
        config: json!({"mcpServers": {"halfhalt": {"command": std::env::current_exe()?, "args": ["relay", socket]}}}),
        url: String::new(),
        token: String::new(),
    })
}

pub fn relay(socket: &Path) -> io::Result<()> {
    let stream = std::os::unix::net::UnixStream::connect(socket)
        .map_err(|error| io::Error::other(format!("no trial is under way at {}: {error}", socket.display())))?;
    let sending = stream.try_clone()?;
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut &sending).and_then(|_| sending.shutdown(std::net::Shutdown::Write))
    });
    io::copy(&mut &stream, &mut io::stdout()).map(drop)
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
    Ok((Access { config, url, token }, tokio::spawn(mcp::http::serve(listener, routes, Vec::new(), None, stop))))
}

/// Ends all that a command started, however the trial ends.
struct Group(Option<rustix::process::Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|group| rustix::process::kill_process_group(group, rustix::process::Signal::KILL));
    }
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
        let mut child = shell
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(errors)?)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (group, mut stdout, mut answer) = (
            Group(child.id().and_then(|id| rustix::process::Pid::from_raw(id as i32))),
            child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?,
            Vec::new(),
        );
        let read = async {
            (&mut stdout).take(LONGEST_ANSWER).read_to_end(&mut answer).await?;
            tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await
        };
        // Something that it left running may hold the pipe open.
        let (status, _) = futures_util::try_join!(async { child.wait().await.inspect(|_| drop(group)) }, read)?;
        io::Result::Ok((status, String::from_utf8_lossy(&answer).trim().to_owned()))
    };
    match run.await.map_err(|error| format!("cannot run the agent: {error}"))? {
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
