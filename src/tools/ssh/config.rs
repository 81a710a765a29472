//! A host's settings, as `ssh -G` resolves them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::policy::expand_home;

#[derive(Clone, Debug)]
pub struct Settings {
    pub alias: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    lines: Vec<(String, String)>,
}

fn printed(program: &str, words: &[&str]) -> String {
    Command::new(program)
        .args(words)
        .stdin(Stdio::null())
        .output()
        .map_or(String::new(), |output| {
            String::from_utf8_lossy(&output.stdout).trim().into()
        })
}

/// Fills in each `${NAME}` that is set.
fn with_variables(path: &str) -> String {
    let names = path
        .split("${")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0));
    names.fold(path.to_owned(), |path, name| {
        std::env::var(name).map_or(path.clone(), |value| {
            path.replace(&format!("${{{name}}}"), &value)
        })
    })
}

impl Settings {
    pub fn resolve(destination: &str, config: Option<&Path>) -> Result<Self, String> {
        let mut ssh = Command::new("ssh");
        ssh.arg("-G")
            .args(
                config
                    .iter()
                    .flat_map(|path| ["-F".as_ref(), path.as_os_str()]),
            )
            .args(["--", destination])
            .stdin(Stdio::null());
        let output = ssh.output().map_err(|error| {
            format!("cannot run `ssh -G` to read the ssh configuration: {error}. Install the OpenSSH client")
        })?;
        if !output.status.success() {
            return Err(format!(
                "ssh rejects its configuration: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            ));
        }
        let lines = String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        let bare = Self {
            alias: destination.into(),
            host: String::new(),
            port: 22,
            user: String::new(),
            lines,
        };
        let missing = |key: &str| {
            format!(
                "`ssh -G {destination}` gave no {key}; the user must check that `ssh` is OpenSSH"
            )
        };
        let text = |key: &str| {
            bare.lines
                .iter()
                .find(|(name, _)| name == key)
                .map(|(_, value)| value.clone())
                .ok_or_else(|| missing(key))
        };
        Ok(Self {
            host: text("hostname")?,
            port: text("port")?.parse().map_err(|_| missing("port"))?,
            user: text("user")?,
            ..bare.clone()
        })
    }

    fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.lines
            .iter()
            .filter(move |(name, value)| name == key && value != "none")
            .map(|(_, value)| value.as_str())
    }

    pub fn one<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).next()
    }

    /// The entries of a setting that is a list with commas.
    pub fn list<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.all(key).flat_map(|list| list.split(','))
    }

    pub fn is_off(&self, key: &str) -> bool {
        self.lines
            .iter()
            .any(|(name, value)| name == key && value == "none")
    }

    /// Fills in the tokens that `ssh -G` leaves.
    pub fn expand(&self, text: &str) -> String {
        let home = expand_home("~").to_string_lossy().into_owned();
        let local = if text.to_lowercase().contains("%l") {
            printed("uname", &["-n"])
        } else {
            String::new()
        };
        let tokens = [
            ("%h", self.host.clone()),
            ("%p", self.port.to_string()),
            ("%r", self.user.clone()),
            ("%n", self.alias.clone()),
            ("%k", self.one("hostkeyalias").unwrap_or(&self.alias).into()),
            ("%d", home),
            ("%l", local.clone()),
            ("%L", local.split('.').next().unwrap_or_default().into()),
            (
                "%i",
                if text.contains("%i") {
                    printed("id", &["-u"])
                } else {
                    String::new()
                },
            ),
            (
                "__PROGRAMDATA__",
                std::env::var("ProgramData").unwrap_or_default(),
            ),
            (
                "%u",
                crate::platform::account::user_name().unwrap_or_default(),
            ),
        ];
        text.split("%%")
            .map(|part| {
                tokens.iter().fold(part.to_owned(), |part, (token, value)| {
                    part.replace(token, value)
                })
            })
            .collect::<Vec<_>>()
            .join("%")
    }

    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        self.all(key)
            .map(|path| expand_home(&self.expand(&with_variables(path))))
            .collect()
    }

    pub fn known_hosts_files(&self) -> Vec<PathBuf> {
        // Several files share a line, and a name may have spaces, so each run of words may be one.
        let runs = |line: &str| {
            let words: Vec<&str> = line.split(' ').collect();
            (1..=words.len().min(8))
                .flat_map(|length| words.windows(length))
                .map(|run| run.join(" "))
                .collect::<Vec<_>>()
        };
        let lines = self
            .all("userknownhostsfile")
            .chain(self.all("globalknownhostsfile"));
        lines
            .flat_map(runs)
            .map(|path| expand_home(&self.expand(&path)))
            .collect()
    }

    /// The name under which known_hosts lists it.
    pub fn listed_name(&self) -> String {
        match (self.one("hostkeyalias"), self.port) {
            (Some(alias), _) => alias.into(),
            (None, 22) => self.host.clone(),
            (None, port) => format!("[{}]:{port}", self.host),
        }
    }

    /// The hosts to go through, the first of them first.
    pub fn jumps(&self, config: Option<&Path>, depth: usize) -> Result<Vec<Self>, String> {
        let mut hops = Vec::new();
        for hop in self
            .one("proxyjump")
            .into_iter()
            .flat_map(|hops| hops.split(','))
        {
            let needs_url = hop.contains(':') && !hop.starts_with("ssh://");
            let hop = Self::resolve(
                &if needs_url {
                    format!("ssh://{}", hop)
                } else {
                    hop.replace(['[', ']'], "")
                },
                config,
            )?;
            if hops.is_empty() {
                hops = hop.jumps(
                    config,
                    depth.checked_sub(1).ok_or("ProxyJump leads in a circle")?,
                )?;
            }
            hops.push(hop);
        }
        Ok(hops)
    }
}
