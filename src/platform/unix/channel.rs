//! Streams to other processes on this machine.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};

use crate::platform::Duplex;

/// The errors of a write to a pipe that its reader has closed.
pub const READER_GONE: [i32; 1] = [rustix::io::Errno::PIPE.raw_os_error()];

fn socket(descriptor: OwnedFd) -> io::Result<UnixStream> {
    let stream = std::os::unix::net::UnixStream::from(descriptor);
    stream.local_addr()?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

fn probe(input: OwnedFd) -> Option<Box<dyn Fn() -> u64 + Send + Sync>> {
    Some(Box::new(move || {
        rustix::io::ioctl_fionread(&input).unwrap_or(0)
    }))
}

/// Pipes and sockets are polled directly; tokio's own stdin would cost a thread switch for every message.
pub fn stdio() -> io::Result<Duplex> {
    let (input, output) = (
        || io::stdin().as_fd().try_clone_to_owned(),
        || io::stdout().as_fd().try_clone_to_owned(),
    );
    Ok(Duplex {
        reader: match (pipe::Receiver::from_owned_fd(input()?), input()?) {
            (Ok(pipe), _) => Box::new(pipe),
            (_, other) => socket(other).map_or_else(
                |_| Box::new(tokio::io::stdin()) as _,
                |socket| Box::new(socket) as _,
            ),
        },
        writer: match (pipe::Sender::from_owned_fd(output()?), output()?) {
            (Ok(pipe), _) => Box::new(pipe),
            (_, other) => socket(other).map_or_else(
                |_| Box::new(tokio::io::stdout()) as _,
                |socket| Box::new(socket) as _,
            ),
        },
        waiting: probe(input()?),
    })
}

pub struct Listener {
    pub address: PathBuf,
    socket: UnixListener,
}

impl Listener {
    /// The same private folder gives the same address.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let address = folder.join("socket");
        let _ = std::fs::remove_file(&address);
        Ok(Self {
            socket: UnixListener::bind(&address)?,
            address,
        })
    }

    pub async fn accept(&mut self) -> io::Result<Duplex> {
        let (stream, _) = self.socket.accept().await?;
        Ok(Duplex {
            waiting: probe(stream.as_fd().try_clone_to_owned()?),
            ..Duplex::of(stream)
        })
    }
}

pub async fn connect(address: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(address).await
}

pub fn usual_ssh_agent() -> Option<PathBuf> {
    std::env::var_os("SSH_AUTH_SOCK").map(Into::into)
}
