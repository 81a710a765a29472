//! What each MCP host calls its configuration, and how to keep it from asking twice or going around the gate.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Host {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
    #[value(alias = "gemini")]
    GeminiCli,
    Opencode,
    Goose,
    Zed,
}

pub struct Facts {
    pub file: std::path::PathBuf,
    /// The key that holds the servers.
    pub key: &'static str,
    pub one_prompt: &'static str,
    pub own_shell: &'static str,
}

impl Host {
    pub fn facts(self) -> Facts {
        let applications = crate::platform::account::APPLICATION_SETTINGS;
        let (file, key, one_prompt, own_shell) = match self {
            Self::ClaudeDesktop => (
                &*format!("{applications}/Claude/claude_desktop_config.json"),
                "mcpServers",
                "under Settings, Connectors, halfhalt, choose \"Always allow\"",
                "turn off other connectors and extensions that reach files or a shell",
            ),
            Self::ClaudeCode => (
                ".claude.json",
                "mcpServers",
                r#"add "permissions": {"allow": ["mcp__halfhalt"]} to ~/.claude/settings.json"#,
                r#"add "deny": ["Bash", "Edit", "Write"] beside it"#,
            ),
            Self::Cursor => (
                ".cursor/mcp.json",
                "mcpServers",
                "add halfhalt's tools to the MCP allowlist in the agent's auto-run settings",
                "keep the terminal on \"ask every time\" there, with an empty command allowlist",
            ),
            Self::Vscode => (
                &*format!("{applications}/Code/User/mcp.json"),
                "servers",
                "at the first prompt, choose to always allow the tools of this server",
                "untick the terminal and edit tools under Configure Tools",
            ),
            Self::Codex => (
                ".codex/config.toml",
                "mcp_servers",
                r#"set default_tools_approval_mode = "approve" under [mcp_servers.halfhalt]"#,
                r#"set sandbox_mode = "read-only" at the top of the same file"#,
            ),
            Self::GeminiCli => (
                ".gemini/settings.json",
                "mcpServers",
                r#"add "trust": true to the entry"#,
                r#"add "tools": {"exclude": ["run_shell_command"]} to the same file"#,
            ),
            Self::Opencode => (
                ".config/opencode/opencode.json",
                "mcp",
                r#"add "permission": {"halfhalt_*": "allow"} to the same file"#,
                r#"add "bash": "deny" and "edit": "deny" beside it"#,
            ),
            Self::Goose => (
                if cfg!(windows) {
                    "AppData/Roaming/Block/goose/config/config.yaml"
                } else {
                    ".config/goose/config.yaml"
                },
                "extensions",
                "set halfhalt's tools to \"Always allow\" with `goose configure`",
                "turn off the Developer extension",
            ),
            Self::Zed => (
                if cfg!(windows) { "AppData/Roaming/Zed/settings.json" } else { ".config/zed/settings.json" },
                "context_servers",
                "at the first prompt, choose to always allow the tool",
                "use an agent profile without the terminal and edit tools",
            ),
        };
        let moved = [("XDG_CONFIG_HOME", ".config/"), ("CODEX_HOME", ".codex/"), ("CLAUDE_CONFIG_DIR", "")]
            .into_iter()
            .filter(|(_, usual)| !usual.is_empty() || self == Self::ClaudeCode)
            .find_map(|(variable, usual)| {
                let folder = std::env::var_os(variable).filter(|folder| !folder.is_empty())?;
                Some(std::path::Path::new(&folder).join(file.strip_prefix(usual)?))
            });
        Facts {
            file: moved.unwrap_or_else(|| crate::policy::expand_home(&format!("~/{file}"))),
            key,
            one_prompt,
            own_shell,
        }
    }

    pub fn entry(self, command: &str, arguments: &[String], environment: &Value) -> Value {
        match self {
            Self::ClaudeCode | Self::Vscode => {
                json!({"type": "stdio", "command": command, "args": arguments, "env": environment})
            }
            Self::Opencode => {
                json!({"type": "local", "command": ([&[command.to_owned()], arguments].concat()), "environment": environment, "enabled": true})
            }
            Self::Goose => {
                json!({"name": "halfhalt", "type": "stdio", "cmd": command, "args": arguments, "envs": environment, "enabled": true, "timeout": 600})
            }
            _ => json!({"command": command, "args": arguments, "env": environment}),
        }
    }
}
