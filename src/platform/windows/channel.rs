//! Streams to other processes on this machine.

use std::io;
use std::path::{Path, PathBuf};

use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};
use windows_sys::Win32::Foundation::{ERROR_BROKEN_PIPE, ERROR_NO_DATA};

use crate::platform::Duplex;

/// The errors of a write to a pipe that its reader has closed.
pub const READER_GONE: [u32; 2] = [ERROR_BROKEN_PIPE, ERROR_NO_DATA];

pub fn stdio() -> io::Result<Duplex> {
    Ok(Duplex {
        reader: Box::new(tokio::io::stdin()),
        writer: Box::new(tokio::io::stdout()),
        waiting: None,
    })
}

pub struct Listener {
    pub address: PathBuf,
    next: NamedPipeServer,
}

impl Listener {
    /// The same private folder gives the same address.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let address = PathBuf::from(format!(
            r"\\.\pipe\{}",
            folder.file_name().unwrap_or_default().display()
        ));
        Ok(Self {
            next: ServerOptions::new().create(&address)?,
            address,
        })
    }

    pub async fn accept(&mut self) -> io::Result<Duplex> {
        self.next.connect().await?;
        Ok(Duplex::of(std::mem::replace(
            &mut self.next,
            ServerOptions::new().create(&self.address)?,
        )))
    }
}

pub async fn connect(address: &Path) -> io::Result<NamedPipeClient> {
    ClientOptions::new().open(address)
}

pub fn usual_ssh_agent() -> Option<PathBuf> {
    Some(std::env::var_os("SSH_AUTH_SOCK").map_or(r"\\.\pipe\openssh-ssh-agent".into(), Into::into))
}
