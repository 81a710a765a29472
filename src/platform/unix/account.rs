//! Where a user's things are.

use std::path::Path;

/// Patterns for every user's home folder, beyond those that an SSH host has.
pub const MORE_HOMES: &[&str] = &[];
/// From the home folder.
pub const APPLICATION_SETTINGS: &str = if cfg!(target_os = "macos") {
    "Library/Application Support"
} else {
    ".config"
};
pub const POSTGRES_PASSWORDS: &str = "~/.pgpass";
pub const POSTGRES_SERVICES: &str = "~/.pg_service.conf";
pub const POSTGRES_CERTIFICATES: &str = "~/.postgresql";

pub fn user_name() -> Option<String> {
    ["USER", "LOGNAME"]
        .iter()
        .find_map(|key| std::env::var(key).ok())
}

/// The person behind this process.
pub fn operator_name() -> String {
    let name = std::env::var("SUDO_USER").ok().or_else(user_name);
    name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

pub fn is_home_or_system(folder: &Path) -> bool {
    folder
        .parent()
        .is_none_or(|parent| parent == "/home" || parent == "/Users")
        || folder == "/root"
}

/// Where libpq connects if no host is named.
pub fn usual_postgres_host() -> &'static str {
    if Path::new("/var/run/postgresql").is_dir() {
        "/var/run/postgresql"
    } else {
        "/tmp"
    }
}
