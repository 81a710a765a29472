//! Windows.

pub mod account;
pub mod channel;
pub mod disk;
pub mod folder;
pub mod path;
pub mod process;
#[expect(unsafe_code, reason = "the standard library lacks these calls")]
mod win32;
