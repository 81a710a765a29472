//! All that differs between operating systems, the sandbox aside. Each system has the same files, with the same names
//! in them.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

use std::time::SystemTime;

pub use system::{account, channel, disk, folder, path, process};
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A pipe or socket.
    Channel,
    Device,
}

/// An entry of a folder. A link stands for itself.
#[derive(Clone, Copy)]
pub struct Status {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    /// The user and the group.
    pub owner: Option<(u32, u32)>,
    pub identity: u64,
    /// Seconds and nanoseconds since 1970.
    pub changed: (i64, i64),
    pub modified: (i64, i64),
    /// How many hard links it has.
    pub names: u64,
}

/// An extended attribute's name and value.
pub type Attribute = (String, Vec<u8>);

/// How a file or folder is put in place.
#[derive(Clone, Copy, Default)]
pub struct Manner<'a> {
    /// With `None`, it has those that its folder gives it.
    pub attributes: Option<&'a [Attribute]>,
    pub owner: Option<(u32, u32)>,
    pub modified: Option<SystemTime>,
    pub durable: bool,
}

/// A connection to another process.
pub struct Duplex {
    pub reader: Box<dyn AsyncRead + Unpin + Send>,
    pub writer: Box<dyn AsyncWrite + Unpin + Send>,
    /// How many bytes have arrived and are not read yet, where the system tells.
    pub waiting: Option<Box<dyn Fn() -> u64 + Send + Sync>>,
}

impl Kind {
    pub fn is_file(self) -> bool {
        self == Self::File
    }

    pub fn is_dir(self) -> bool {
        self == Self::Folder
    }
}

impl Status {
    /// Changes whenever the entry's content or permissions do.
    pub fn stamp(&self) -> String {
        match self.kind {
            Kind::Folder => "folder".into(),
            _ => format!(
                "{} {} {}.{}",
                self.identity, self.size, self.changed.0, self.changed.1
            ),
        }
    }
}

impl Duplex {
    pub fn of(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            reader: Box::new(reader),
            writer: Box::new(writer),
            waiting: None,
        }
    }
}

fn became_link() -> std::io::Error {
    std::io::Error::new(
        std::io::ErrorKind::InvalidInput,
        "it became a link during the call; repeat the call",
    )
}
