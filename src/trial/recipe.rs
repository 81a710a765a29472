//! How each host is run headless on one trial, with the trial's server and none of the user's own.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::launch::Launch;
use crate::host::document::Document;
use crate::host::{ENTRY, Host, folder};

/// A host's model prefers the host's own tools, with which it would never meet the gate.
pub const USE_OUR_TOOLS: &str = "Use the halfhalt tools for this.";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Recipe {
    ClaudeCode,
    Codex,
    #[value(alias = "gemini")]
    GeminiCli,
    Opencode,
}

impl Recipe {
    pub fn host(self) -> Host {
        match self {
            Self::ClaudeCode => Host::ClaudeCode,
            Self::Codex => Host::Codex,
            Self::GeminiCli => Host::GeminiCli,
            Self::Opencode => Host::Opencode,
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Codex => "codex",
            Self::GeminiCli => "gemini",
            Self::Opencode => "opencode",
        }
    }

    /// Where the host keeps its sign-in, sessions and caches. The first is its main folder.
    pub fn own_folders(self) -> Vec<PathBuf> {
        let facts = self.host().facts();
        let beside = |file: &Path| file.with_file_name("");
        match self {
            Self::ClaudeCode => facts
                .settings_file
                .iter()
                .map(|file| beside(file))
                .collect(),
            Self::Codex | Self::GeminiCli => vec![beside(&facts.file)],
            Self::Opencode => vec![
                beside(&facts.file),
                folder("XDG_DATA_HOME", "~/.local/share").join("opencode"),
                folder("XDG_STATE_HOME", "~/.local/state").join("opencode"),
                folder("XDG_CACHE_HOME", "~/.cache").join("opencode"),
            ],
        }
    }

    /// The host's folders, and its file of servers, which may lie outside them.
    pub fn own_settings(self) -> Vec<PathBuf> {
        self.own_folders()
            .into_iter()
            .chain([self.host().facts().file])
            .collect()
    }

    fn read(self, path: &Path) -> io::Result<Document> {
        Document::read(path, self.host().facts().format)
            .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
    }

    /// A folder of settings like the user's, with their sign-in and instructions, in which ours is the only server.
    fn private_settings(self, private: &Path, entry: Value, shared: &[&str]) -> io::Result<()> {
        let facts = self.host().facts();
        let mut copy = Document::empty(
            &private.join(facts.file.file_name().unwrap_or_default()),
            facts.format,
        );
        copy.value = self.read(&facts.file)?.value;
        copy.value.insert(facts.key.into(), json!({ENTRY: entry}));
        copy.save(
            &copy
                .render(facts.key)
                .map_err(io::Error::other)?
                .unwrap_or_default(),
        )?;
        for name in shared {
            let original = facts.file.with_file_name(name);
            // A link, so that a token which the host renews is renewed for the user too.
            if original.exists() {
                crate::platform::disk::link(&original, &private.join(name))?;
            }
        }
        Ok(())
    }

    /// opencode lays this over the user's settings, so each of their servers is switched off by name.
    fn opencode_settings(self, entry: Value) -> io::Result<Value> {
        let mut servers = Map::new();
        let usual = ["config.json", "opencode.json", "opencode.jsonc"]
            .map(|name| self.host().facts().file.with_file_name(name));
        for path in usual
            .into_iter()
            .chain(std::env::var_os("OPENCODE_CONFIG").map(PathBuf::from))
        {
            for name in self
                .read(&path)?
                .value
                .get("mcp")
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(Map::keys)
            {
                servers.insert(name.clone(), json!({"enabled": false}));
            }
        }
        servers.insert(ENTRY.into(), entry);
        Ok(json!({"mcp": servers, "permission": {"halfhalt_*": "allow"}}))
    }

    /// `relay` holds the arguments with which our program reaches the trial's server.
    pub fn launch(
        self,
        prompt: &str,
        model: Option<&str>,
        relay: &[String],
        scratch: &Path,
    ) -> io::Result<Launch> {
        let entry = self.host().entry(
            &std::env::current_exe()?.to_string_lossy(),
            relay,
            &json!({}),
        );
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (servers, joined_prompt) = (
            json!({"mcpServers": {ENTRY: entry}}).to_string(),
            format!("--prompt={prompt}"),
        );
        let (flags, environment, ending): (&[&str], _, &[&str]) = match self {
            Self::ClaudeCode => (
                &[
                    "--mcp-config",
                    &servers,
                    "--strict-mcp-config",
                    "--allowedTools",
                    "mcp__halfhalt",
                    "--no-session-persistence",
                    "-p",
                ],
                vec![("CLAUDE_CODE_TMPDIR", text(scratch))],
                &["--", prompt],
            ),
            Self::Codex => {
                let home = scratch.join("codex");
                self.private_settings(
                    &home,
                    entry,
                    &["auth.json", ".env", "AGENTS.md", "rules", "skills"],
                )?;
                (
                    &["exec", "--skip-git-repo-check", "--color", "never"],
                    vec![("CODEX_HOME", text(&home))],
                    &["--", prompt],
                )
            }
            Self::GeminiCli => {
                let shared = [
                    "oauth_creds.json",
                    "google_accounts.json",
                    "gemini-credentials.json",
                    ".env",
                    "GEMINI.md",
                    "policies",
                ];
                self.private_settings(&scratch.join(".gemini"), entry, &shared)?;
                let environment = vec![
                    ("GEMINI_CLI_HOME", text(scratch)),
                    ("GEMINI_CLI_TRUST_WORKSPACE", "true".into()),
                ];
                (
                    &["--allowed-mcp-server-names", ENTRY],
                    environment,
                    &[&joined_prompt],
                )
            }
            Self::Opencode => (
                &["run"],
                vec![(
                    "OPENCODE_CONFIG_CONTENT",
                    self.opencode_settings(entry)?.to_string(),
                )],
                &["--", prompt],
            ),
        };
        for own in self.own_folders() {
            std::fs::create_dir_all(own)?;
        }
        let model = model.into_iter().flat_map(|name| ["--model", name]);
        Ok(Launch {
            program: self.program().into(),
            arguments: flags
                .iter()
                .copied()
                .chain(model)
                .chain(ending.iter().copied())
                .map(Into::into)
                .collect(),
            environment: environment
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            writable: self.own_settings(),
        })
    }
}
