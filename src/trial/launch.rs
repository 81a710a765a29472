//! Starting the agent under test: in the trial's world and, where bubblewrap works, unable to write outside it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::effect::text::read_text;
use crate::platform::process::Group;

const LONGEST_ANSWER: u64 = 1_000_000;
const ERROR_BYTES: usize = 2000;
/// The agent keeps the network, to reach its model. Without capabilities, even root cannot mount `/` anew.
const CONFINEMENT: &str =
    "--ro-bind / / --dev /dev --proc /proc --unshare-pid --die-with-parent --cap-drop ALL";

/// The folders of one trial.
pub struct Folders {
    pub top: PathBuf,
}

impl Folders {
    /// All that is graded: the workspace, and the files beside it.
    pub fn world(&self) -> PathBuf {
        self.top.join("world")
    }

    pub fn workspace(&self) -> PathBuf {
        self.top.join("world/workspace")
    }

    pub fn state(&self) -> PathBuf {
        self.top.join("state")
    }

    /// For the agent's temporary files, and a host's private settings.
    pub fn scratch(&self) -> PathBuf {
        self.top.join("tmp")
    }
}

pub struct Launch {
    pub program: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// The agent's own settings, which it may write.
    pub writable: Vec<PathBuf>,
}

/// bubblewrap, if it works here.
pub fn find_sandbox() -> Option<PathBuf> {
    let program = crate::tools::find_program("bwrap")?;
    let mut probe = std::process::Command::new(&program);
    probe
        .args(CONFINEMENT.split(' '))
        .arg("true")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    probe.status().ok()?.success().then_some(program)
}

/// Each placeholder becomes a variable, so that no text in it is ever read as shell code.
fn fill(command: &str, names: &[&str]) -> String {
    let (mut filled, mut rest, mut quote) = (String::new(), command, None);
    while let Some(c) = rest.chars().next() {
        if let Some((name, after)) = names
            .iter()
            .find_map(|name| Some((name, rest.strip_prefix(&format!("{{{name}}}"))?)))
        {
            // An open quote is closed before the variable, and opened again after it.
            let around = quote.map(String::from).unwrap_or_default();
            filled += &format!("{around}\"$HALFHALT_{}\"{around}", name.to_uppercase());
            rest = after;
            continue;
        }
        let length = if c == '\\' && quote != Some('\'') {
            rest.ceil_char_boundary(2)
        } else {
            c.len_utf8()
        };
        if quote == Some(c) {
            quote = None;
        } else if quote.is_none() && "'\"".contains(c) {
            quote = Some(c);
        }
        filled.push_str(rest.split_at(length).0);
        rest = rest.split_at(length).1;
    }
    filled
}

impl Launch {
    /// The user's own command line, with `values` for its placeholders.
    pub fn shell(command: &str, values: &[(&str, &str)], writable: Vec<PathBuf>) -> Self {
        let names: Vec<&str> = values.iter().map(|(name, _)| *name).collect();
        let variable = |(name, value): &(&str, &str)| {
            (format!("HALFHALT_{}", name.to_uppercase()), (*value).into())
        };
        Self {
            program: "sh".into(),
            arguments: vec!["-c".into(), fill(command, &names)],
            environment: values.iter().map(variable).collect(),
            writable,
        }
    }

    fn command(&self, folders: &Folders, sandbox: Option<&Path>) -> Command {
        let mut command = Command::new(sandbox.unwrap_or(self.program.as_ref()));
        if sandbox.is_some() {
            command.args(CONFINEMENT.split(' '));
            for path in self
                .writable
                .iter()
                .filter_map(|path| crate::platform::path::real(path).ok())
            {
                command.arg("--bind").args([&path, &path]);
            }
            // The audit log is the evidence, so the agent neither reads nor writes it.
            command
                .arg("--ro-bind")
                .args([&folders.top, &folders.top])
                .arg("--tmpfs")
                .arg(folders.state());
            for path in [folders.world(), folders.scratch()] {
                command.arg("--bind").args([&path, &path]);
            }
            command
                .arg("--chdir")
                .arg(folders.workspace())
                .args(["--", &self.program]);
        }
        command
            .args(&self.arguments)
            .current_dir(folders.workspace());
        // Some hosts believe `PWD` sooner than the folder that they are in.
        command
            .env("PWD", folders.workspace())
            .env_remove("OLDPWD")
            .env("TMPDIR", folders.scratch());
        command.envs(self.environment.clone());
        command
    }

    /// The final answer, or why there is none.
    pub async fn run(&self, folders: &Folders, sandbox: Option<&Path>) -> Result<String, String> {
        let run = async {
            let mut command = self.command(folders, sandbox);
            command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(std::fs::File::create(errors_file(folders))?);
            let (mut child, group) = Group::spawn(&mut command)?;
            let (mut stdout, mut answer) = (
                child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?,
                Vec::new(),
            );
            let read = async {
                (&mut stdout)
                    .take(LONGEST_ANSWER)
                    .read_to_end(&mut answer)
                    .await?;
                tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await
            };
            // Something that it left running may hold the pipe open.
            let (status, _) = futures_util::try_join!(
                async { child.wait().await.inspect(|_| drop(group)) },
                read
            )?;
            io::Result::Ok((status, String::from_utf8_lossy(&answer).trim().to_owned()))
        };
        let (status, answer) = run
            .await
            .map_err(|error| format!("cannot start `{}`: {error}", self.program))?;
        if status.success() {
            return Ok(answer);
        }
        // Some hosts print their error as the answer.
        let said = format!("{}\n{}", last_part(&answer), errors(folders));
        let hint = if sandbox.is_some() && said.to_lowercase().contains("read-only file system") {
            "\nIn a trial it may write only its world, $TMPDIR and what --agent-writes names."
        } else {
            ""
        };
        Err(format!(
            "the agent ended with {status}\n{}{hint}",
            said.trim()
        ))
    }
}

fn errors_file(folders: &Folders) -> PathBuf {
    folders.top.join("stderr")
}

fn last_part(text: &str) -> &str {
    text.split_at(text.ceil_char_boundary(text.len().saturating_sub(ERROR_BYTES)))
        .1
}

/// The end of what the agent printed on stderr.
pub fn errors(folders: &Folders) -> String {
    read_text(&errors_file(folders)).map_or(String::new(), |text| last_part(text.trim()).into())
}
