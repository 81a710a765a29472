//! `setup`: a host's entry and settings, printed, installed or removed.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Map, Value};

use super::common::{Common, Done, FINE, Failure, refuse_home};
use super::terminal::{advise, ask_line, say_raw};
use crate::effect::text::typed_word;
use crate::host::install::{Installation, Saved};
use crate::host::{Facts, Host, flag_in};
use crate::policy::Policy;
use crate::tools::VOCABULARY;
use crate::tools::files::workspace::Workspace;

/// Hosts start servers without these. The last leads to the desktop's notifications.
const PASSED_ON: [&str; 5] = [
    "PATH",
    "SSH_AUTH_SOCK",
    "KUBECONFIG",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
];

#[derive(Args)]
pub struct Setup {
    #[arg(value_enum)]
    host: Host,
    /// Put the entry and settings into the host's files, keeping a backup
    #[arg(long)]
    write: bool,
    /// Also turn off the host's own shell and editing tools
    #[arg(long)]
    exclusive: bool,
    /// Take out what --write put in
    #[arg(long, conflicts_with_all = ["workspace", "read_only"])]
    remove: bool,
    /// The host's file of servers, if it is not the usual one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A folder that the agent may work in, beside the open project if the host has one
    #[arg(long, value_name = "DIR")]
    workspace: Vec<PathBuf>,
    /// A folder that it may only read
    #[arg(long, value_name = "DIR")]
    read_only: Vec<PathBuf>,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn report(saved: Vec<(&Path, Saved)>) -> bool {
    let mut has_changed = false;
    for (path, outcome) in saved {
        match outcome {
            Saved::Unchanged => continue,
            Saved::Removed => advise(&format!(
                "Removed {}, which held nothing else.",
                path.display()
            )),
            Saved::Written { backup: None } => advise(&format!("Wrote {}.", path.display())),
            Saved::Written {
                backup: Some(backup),
            } => {
                advise(&format!(
                    "Wrote {}, and kept the old one as {}.",
                    path.display(),
                    backup.display()
                ));
            }
        }
        has_changed = true;
    }
    has_changed
}

impl Setup {
    /// For a host that has no project. The folder in which `setup` happens to run is never installed unasked.
    fn ask_for_folders(&self) -> Result<Vec<PathBuf>, Failure> {
        let (host, here) = (self.host.name(), std::env::current_dir()?);
        let request = format!("{host} has no open project, so the agent needs fixed folders");
        if !std::io::stdin().is_terminal() {
            if self.write {
                return Err(format!("{request}. Name them with --workspace DIR").into());
            }
            advise(&format!(
                "{request}. This entry names the current one; --workspace DIR names others."
            ));
            return Ok(vec![refuse_home(&here)?]);
        }
        advise(&format!(
            "{request}. Name one on each line, then press Enter again."
        ));
        let mut folders = Vec::new();
        while let Some(line) = ask_line("Folder:")? {
            folders.push(PathBuf::from(line));
        }
        if folders.is_empty() {
            Err("no folder was named, so nothing was set up".into())
        } else {
            Ok(folders)
        }
    }

    fn folder_flags(&self, facts: &Facts) -> Result<Vec<String>, Failure> {
        let mut words: Vec<String> = facts
            .project
            .iter()
            .flat_map(|open| ["--project", open])
            .map(Into::into)
            .collect();
        let is_unnamed =
            facts.project.is_none() && self.workspace.is_empty() && self.read_only.is_empty();
        let writable = if is_unnamed {
            self.ask_for_folders()?
        } else {
            self.workspace.clone()
        };
        let writable = writable.into_iter().map(|path| (path, false));
        let folders: Vec<_> = writable
            .chain(self.read_only.iter().map(|path| (path.clone(), true)))
            .collect();
        for root in &Workspace::open(&folders)?.roots {
            words.extend([
                if root.read_only {
                    "--read-only"
                } else {
                    "--workspace"
                }
                .into(),
                text(&root.path),
            ]);
        }
        Ok(words)
    }

    /// The server's command line. What an earlier entry named stays, as dropping it would lift rules, holds and halts.
    fn arguments(
        &self,
        facts: &Facts,
        common: &Common,
        earlier: Option<&Value>,
    ) -> Result<Vec<String>, Failure> {
        let mut words = [vec!["serve".to_owned()], self.folder_flags(facts)?].concat();
        let named_earlier = |flag| {
            earlier
                .and_then(|entry| flag_in(entry, flag))
                .map(str::to_owned)
        };
        if let Some(name) = common
            .policy
            .clone()
            .or_else(|| named_earlier("--policy"))
            .or_else(super::init::written)
        {
            let policy = Policy::load(&name, &VOCABULARY)?;
            for variable in policy
                .postgres
                .values()
                .filter_map(|target| target.url_env.as_ref())
            {
                advise(&format!(
                    "Add {variable} to the entry's environment yourself, as it may hold a password."
                ));
            }
            words.extend(["--policy".into(), policy.path.as_deref().map_or(name, text)]);
        }
        let state_dir = match common.state_dir {
            Some(_) => Some(text(&std::path::absolute(common.state_dir())?)),
            None => named_earlier("--state-dir"),
        };
        if let Some(folder) = state_dir {
            words.extend(["--state-dir".into(), folder]);
        }
        Ok(words)
    }

    fn advise_on_the_rest(&self, facts: &Facts) {
        if let Some(clicks) = facts.trust_by_hand {
            advise(&format!("To be asked only once, by halfhalt: {clicks}."));
        }
        advise(&match (facts.exclusive.is_empty(), self.exclusive) {
            (true, _) => format!("This host's own tools can only be turned off by hand: {}.", facts.left_open),
            (false, true) => format!("The host's own shell and editing tools are off. Left open: {}.", facts.left_open),
            (false, false) => {
                "The host's own shell and editing tools go around halfhalt; --exclusive turns them off.".into()
            }
        });
        advise(
            "If the host shows no question for a call that waits, answer with `halfhalt approve` or `halfhalt console`.",
        );
    }

    pub fn run(self, common: &Common) -> Done {
        let usual = self.host.facts();
        let facts = Facts {
            file: std::path::absolute(self.config.as_ref().unwrap_or(&usual.file))?,
            ..usual
        };
        let by_hand =
            |error| format!("{error}. Mend it, or leave out --write and paste the entry in");
        if self.remove {
            let mut installation = Installation::read(&facts)?;
            installation.remove();
            let has_changed = report(installation.save()?);
            advise(if has_changed {
                "halfhalt is taken out. Restart the host."
            } else {
                "There was nothing to take out."
            });
            return FINE;
        }
        let mut installation = if self.write {
            Installation::read(&facts).map_err(by_hand)?
        } else {
            Installation::blank(&facts)
        };
        let arguments = self.arguments(&facts, common, installation.entry())?;
        let environment: Map<String, Value> = PASSED_ON
            .iter()
            .filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?.into())))
            .collect();
        installation.put_entry(&self.host.entry(
            &text(&std::env::current_exe()?),
            &arguments,
            &environment.into(),
        ))?;
        installation.put_settings(&facts.trust)?;
        if self.exclusive {
            installation.put_settings(&facts.exclusive)?;
        }
        if self.write {
            let has_changed = report(installation.save().map_err(by_hand)?);
            let line: Vec<_> = arguments.iter().map(|word| typed_word(word)).collect();
            advise(&format!(
                "{} It starts `halfhalt {}`{}.",
                if has_changed {
                    "Restart the host."
                } else {
                    "The host has this already."
                },
                line.join(" "),
                if facts.project.is_some() {
                    " in whichever project is open"
                } else {
                    ""
                }
            ));
        } else {
            for (index, (path, text)) in installation.texts()?.into_iter().enumerate() {
                // Only the entry goes to stdout, where a script may read it.
                if index == 0 {
                    say_raw(&text.unwrap_or_default())?;
                    advise(&format!(
                        "\nThis goes into {}; --write merges it in.",
                        path.display()
                    ));
                } else if let Some(text) = text {
                    advise(&format!("And this into {}:\n{text}", path.display()));
                }
            }
        }
        self.advise_on_the_rest(&facts);
        FINE
    }
}
