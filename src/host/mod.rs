//! The MCP hosts: where each keeps its settings, and what must stand in them.

pub mod document;
pub mod install;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::platform::account::APPLICATION_SETTINGS;
use crate::policy::expand_home;
pub use document::ENTRY;
use document::Format;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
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

/// A setting outside our entry, by the keys that lead to it.
pub enum Setting {
    Value(&'static [&'static str], Value),
    /// Items that a list must have, beside the user's own.
    Items(&'static [&'static str], &'static [&'static str]),
}

pub struct Facts {
    /// The file that lists the servers, and their key in it.
    pub file: PathBuf,
    pub key: &'static str,
    pub format: Format,
    /// Where the settings below go, if not into `file`.
    pub settings_file: Option<PathBuf>,
    /// How an entry names the open project. `None` for a host that has no projects.
    pub project: Option<&'static str>,
    /// What keeps the host from asking too, beside what the entry says.
    pub trust: Vec<Setting>,
    /// The same, where it takes a person's clicks.
    pub trust_by_hand: Option<&'static str>,
    /// What turns off the host's own shell and editing tools.
    pub exclusive: Vec<Setting>,
    /// What the agent has beside halfhalt even then, or what the person must turn off.
    pub left_open: &'static str,
}

/// A host's own folder: the one that `variable` names, or else `usual`.
pub fn folder(variable: &str, usual: &str) -> PathBuf {
    let named = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    named.map_or_else(|| expand_home(usual), PathBuf::from)
}

fn config_folder() -> PathBuf {
    folder("XDG_CONFIG_HOME", "~/.config")
}

fn application_folder() -> PathBuf {
    if APPLICATION_SETTINGS == ".config" {
        config_folder()
    } else {
        expand_home("~").join(APPLICATION_SETTINGS)
    }
}

impl Host {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map_or_else(String::new, |value| value.get_name().to_owned())
    }

    pub fn facts(self) -> Facts {
        // Most hosts start a server in the open project.
        let usual = |file: PathBuf, key, left_open| Facts {
            file,
            key,
            format: Format::Json,
            settings_file: None,
            project: Some("."),
            trust: Vec::new(),
            trust_by_hand: None,
            exclusive: Vec::new(),
            left_open,
        };
        match self {
            Self::ClaudeCode => Facts {
                settings_file: Some(folder("CLAUDE_CONFIG_DIR", "~/.claude").join("settings.json")),
                trust: vec![Setting::Items(
                    &["permissions", "allow"],
                    &["mcp__halfhalt"],
                )],
                exclusive: vec![Setting::Items(
                    &["permissions", "deny"],
                    &[
                        "Bash",
                        "PowerShell",
                        "Monitor",
                        "Edit",
                        "Write",
                        "NotebookEdit",
                        "EnterWorktree",
                    ],
                )],
                ..usual(
                    folder("CLAUDE_CONFIG_DIR", "~").join(".claude.json"),
                    "mcpServers",
                    "Claude Code can still read files, secrets too, and use the web, its hooks and other servers",
                )
            },
            Self::Codex => Facts {
                format: Format::Toml,
                exclusive: vec![
                    Setting::Value(&["sandbox_mode"], "read-only".into()),
                    Setting::Value(&["features", "shell_tool"], false.into()),
                ],
                ..usual(
                    folder("CODEX_HOME", "~/.codex").join("config.toml"),
                    "mcp_servers",
                    "Codex's apply_patch cannot be turned off: it now asks you first, but not under Full Access. \
                     Codex can still view images, and use the web and other servers",
                )
            },
            Self::GeminiCli => Facts {
                // By their classes: the bare name `write_file` would take ours away too.
                exclusive: vec![Setting::Items(
                    &["tools", "exclude"],
                    &["ShellTool", "WriteFileTool", "EditTool"],
                )],
                ..usual(
                    folder("GEMINI_CLI_HOME", "~").join(".gemini/settings.json"),
                    "mcpServers",
                    "Gemini CLI can still read and search files, secrets too, and use the web and other servers",
                )
            },
            Self::Opencode => {
                let with_comments = config_folder().join("opencode/opencode.jsonc");
                // It reads both files, and this one last.
                let file = if with_comments.exists() {
                    with_comments
                } else {
                    with_comments.with_extension("json")
                };
                Facts {
                    trust: vec![Setting::Value(
                        &["permission", "halfhalt_*"],
                        "allow".into(),
                    )],
                    exclusive: vec![
                        Setting::Value(&["permission", "bash"], "deny".into()),
                        Setting::Value(&["permission", "edit"], "deny".into()),
                    ],
                    ..usual(
                        file,
                        "mcp",
                        "opencode can still read and search files, and use the web and other servers. \
                         A project's own opencode.json can turn its tools on again",
                    )
                }
            }
            Self::ClaudeDesktop => Facts {
                project: None,
                trust_by_hand: Some(
                    "under Settings, Connectors, halfhalt, choose \"Always allow\"",
                ),
                ..usual(
                    application_folder().join("Claude/claude_desktop_config.json"),
                    "mcpServers",
                    "turn off other connectors and extensions that reach files or a shell",
                )
            },
            Self::Cursor => Facts {
                project: Some("${workspaceFolder}"),
                trust_by_hand: Some(
                    "add halfhalt's tools to the MCP allowlist in the agent's auto-run settings",
                ),
                ..usual(
                    expand_home("~/.cursor/mcp.json"),
                    "mcpServers",
                    "keep the terminal on \"ask every time\" in the auto-run settings, with an empty allowlist",
                )
            },
            Self::Vscode => Facts {
                project: Some("${workspaceFolder}"),
                trust_by_hand: Some(
                    "at the first prompt, choose to always allow the tools of this server",
                ),
                ..usual(
                    application_folder().join("Code/User/mcp.json"),
                    "servers",
                    "untick the terminal and edit tools under Configure Tools",
                )
            },
            Self::Goose => Facts {
                format: Format::Yaml,
                trust_by_hand: Some(
                    "set halfhalt's tools to \"Always allow\" with `goose configure`",
                ),
                ..usual(
                    if cfg!(windows) {
                        application_folder().join("Block/goose/config/config.yaml")
                    } else {
                        config_folder().join("goose/config.yaml")
                    },
                    "extensions",
                    "turn off the Developer extension",
                )
            },
            Self::Zed => Facts {
                trust_by_hand: Some("at the first prompt, choose to always allow the tool"),
                ..usual(
                    if cfg!(windows) {
                        application_folder().join("Zed/settings.json")
                    } else {
                        config_folder().join("zed/settings.json")
                    },
                    "context_servers",
                    "use an agent profile without the terminal and edit tools",
                )
            },
        }
    }

    /// The entry that starts a server. Where an entry can, it tells the host to leave the asking to halfhalt.
    pub fn entry(self, command: &str, arguments: &[String], environment: &Value) -> Value {
        match self {
            Self::ClaudeCode | Self::Vscode => {
                json!({"type": "stdio", "command": command, "args": arguments, "env": environment})
            }
            // Codex would give up on a call after a minute, and a remote command may take an hour.
            Self::Codex => json!({
                "command": command, "args": arguments, "default_tools_approval_mode": "approve",
                "tool_timeout_sec": 3660, "env": environment,
            }),
            Self::GeminiCli => {
                json!({"command": command, "args": arguments, "env": environment, "trust": true})
            }
            Self::Opencode => {
                let words = [&[command.to_owned()], arguments].concat();
                json!({"type": "local", "command": words, "environment": environment, "enabled": true})
            }
            Self::Goose => json!({
                "name": ENTRY, "type": "stdio", "cmd": command, "args": arguments, "envs": environment,
                "enabled": true, "timeout": 600,
            }),
            Self::ClaudeDesktop | Self::Cursor | Self::Zed => {
                json!({"command": command, "args": arguments, "env": environment})
            }
        }
    }
}

/// The value that an entry's command line gives a flag, in any host's form of entry.
pub fn flag_in<'a>(entry: &'a Value, flag: &str) -> Option<&'a str> {
    let words = entry.get("args").or(entry.get("command"))?.as_array()?;
    let mut words = words.iter().filter_map(Value::as_str);
    while let Some(word) = words.next() {
        match word.strip_prefix(flag) {
            Some("") => return words.next(),
            Some(rest) if rest.starts_with('=') => return rest.strip_prefix('='),
            _ => {}
        }
    }
    None
}
