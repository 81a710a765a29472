//! Linux and macOS.

pub mod account;
pub mod channel;
pub mod disk;
pub mod folder;
pub mod path;
pub mod process;
