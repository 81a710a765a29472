//! Where a user's things are.

use std::path::Path;

/// Patterns for every user's home folder, beyond those that an SSH host has.
pub const MORE_HOMES: &[&str] = &["?:/Users/*"];
/// From the home folder.
pub const APPLICATION_SETTINGS: &str = "AppData/Roaming";
pub const POSTGRES_PASSWORDS: &str = "~/AppData/Roaming/postgresql/pgpass.conf";
pub const POSTGRES_SERVICES: &str = "~/AppData/Roaming/postgresql/.pg_service.conf";
pub const POSTGRES_CERTIFICATES: &str = "~/AppData/Roaming/postgresql";

pub fn user_name() -> Option<String> {
    std::env::var("USERNAME").ok()
}

/// The person behind this process.
pub fn operator_name() -> String {
    user_name().unwrap_or_else(|| "unknown".into())
}

pub fn is_home_or_system(folder: &Path) -> bool {
    let text = super::path::text(folder).to_lowercase();
    let names: Vec<&str> = text.split_terminator('/').skip(1).collect();
    matches!(
        names[..],
        [] | ["users", _]
            | ["users", _, "appdata", ..]
            | ["windows" | "program files" | "program files (x86)", ..]
    )
}

/// Where libpq connects if no host is named.
pub fn usual_postgres_host() -> &'static str {
    "localhost"
}
