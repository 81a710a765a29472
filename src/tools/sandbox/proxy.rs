//! The sandbox's only way out: a proxy that admits the hosts that the policy lists.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::environment::OWN;
use super::launch::PROXY_PORT;

/// A listed name must not lead to this machine or to a cloud's metadata service, unless it says so itself.
fn is_inward(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_loopback() || address.is_link_local() || address.is_unspecified()
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified()
        }
    }
}

async fn relay(client: UnixStream, listed: Arc<[String]>) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        if (&mut client)
            .take(65_536 - head.len() as u64)
            .read_line(&mut head)
            .await?
            == 0
        {
            return Ok(());
        }
    }
    let mut words = head.splitn(3, ' ');
    let (method, target, rest) = (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    );
    let url = url::Url::parse(&if method == "CONNECT" {
        format!("https://{target}")
    } else {
        target.into()
    })
    .map_err(io::Error::other)?;
    let (host, port) = (
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or(0),
    );
    if !crate::policy::network::admits(&listed, host, port) {
        let body = format!("halfhalt: the policy's sandbox.network does not list {host}:{port}\n");
        return client
            .write_all(
                format!("HTTP/1.1 403 Forbidden\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
                    .as_bytes(),
            )
            .await;
    }
    let is_literal = host == "localhost" || host.parse::<IpAddr>().is_ok();
    let addresses: Vec<_> = tokio::net::lookup_host((host, port))
        .await
        .into_iter()
        .flatten()
        .filter(|address| is_literal || !is_inward(address.ip()))
        .collect();
    let Ok(mut server) = TcpStream::connect(addresses.as_slice()).await else {
        return client
            .write_all(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
            .await;
    };
    if method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        // One request to a connection, and to the host that was judged.
        let mut lines = rest.lines().filter(|line| {
            !line.is_empty()
                && !["host:", "connection:", "proxy-"]
                    .iter()
                    .any(|name| line.to_lowercase().starts_with(name))
        });
        let (version, query) = (
            lines.next().unwrap_or_default(),
            url.query()
                .map(|query| format!("?{query}"))
                .unwrap_or_default(),
        );
        let headers: String = lines.map(|line| format!("{line}\r\n")).collect();
        server
            .write_all(
                format!(
                    "{method} {}{query} {version}\r\nHost: {}\r\nConnection: close\r\n{headers}\r\n",
                    url.path(),
                    url.authority().rsplit('@').next().unwrap_or(host)
                )
                .as_bytes(),
            )
            .await?;
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Serves until the set is dropped.
pub fn start(folder: &Path, listed: &[String]) -> io::Result<JoinSet<()>> {
    // A socket's path may be only about 100 bytes long.
    let handle = std::fs::File::open(folder)?;
    let listener = UnixListener::bind(format!(
        "/proc/self/fd/{}/proxy.sock",
        std::os::fd::AsRawFd::as_raw_fd(&handle)
    ))?;
    let (listed, mut proxy): (Arc<[String]>, _) = (listed.into(), JoinSet::new());
    proxy.spawn(async move {
        let mut relays = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            while relays.try_join_next().is_some() {}
            if relays.len() < 200 {
                relays.spawn(relay(client, listed.clone()));
            }
        }
    });
    Ok(proxy)
}

/// Runs inside the sandbox: offers the proxy on loopback, and runs the command with no other way to a Unix socket.
pub async fn bridge(words: Vec<String>) -> io::Result<i32> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT)).await?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                copy_bidirectional(
                    &mut client,
                    &mut UnixStream::connect(format!("{OWN}/proxy.sock")).await?,
                )
                .await
            });
        }
    });
    let run = move || {
        #[cfg(target_os = "linux")]
        super::seccomp::confine_thread().map_err(io::Error::other)?;
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| io::Error::other("no command"))?;
        Ok(std::process::Command::new(program)
            .args(arguments)
            .status()?
            .code()
            .unwrap_or(-1))
    };
    tokio::task::spawn_blocking(run).await?
}
