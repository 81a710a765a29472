//! A workspace, a policy and a state folder for one test, and the ways to drive the binary.

pub mod client;
pub mod http;
mod repository;
pub mod services;
pub mod slow_link;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use client::{Client, Reply};
pub use repository::git_state;
pub use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_halfhalt");
pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
pub const UNLIMITED: &str =
    "[limits]\nsteps = 10000000\ncalls_per_minute = 10000000\nrepeats = 10000000\n";

pub struct Site {
    _folder: tempfile::TempDir,
    pub top: PathBuf,
    pub workspace: PathBuf,
    pub env: Vec<(String, String)>,
    /// The words that start the binary.
    pub launcher: Vec<String>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// A process that ends with its test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub trait Has: AsRef<str> + Sized {
    #[track_caller]
    fn has(self, part: &str) -> Self {
        assert!(
            self.as_ref().contains(part),
            "expected {part:?} in:\n{:.3000}",
            self.as_ref()
        );
        self
    }

    #[track_caller]
    fn lacks(self, part: &str) -> Self {
        assert!(
            !self.as_ref().contains(part),
            "did not expect {part:?} in:\n{:.3000}",
            self.as_ref()
        );
        self
    }
}

impl<T: AsRef<str>> Has for T {}

impl Ended {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn fails(self) -> String {
        assert_ne!(self.code, 0, "{}{}", self.out, self.err);
        self.out + &self.err
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

fn ended(child: Child) -> Ended {
    let output = child.wait_with_output().unwrap();
    Ended {
        code: output.status.code().unwrap_or(-1),
        out: String::from_utf8_lossy(&output.stdout).into(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

pub fn run(command: &mut Command, input: &str) -> Ended {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; use scripts/test"));
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    ended(child)
}

#[track_caller]
pub fn sh(folder: &Path, script: &str) -> String {
    run(
        Command::new("bash")
            .args(["-ec", script])
            .current_dir(folder)
            .env("HOME", folder),
        "",
    )
    .ok()
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(
            Instant::now() < deadline,
            "it did not come about within a minute"
        );
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// `None` once the process has ended.
#[allow(dead_code, reason = "the benchmarks use it")]
pub fn peak_kilobytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status
        .split_once("VmHWM:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn is_running(pattern: &str) -> bool {
    run(Command::new("pgrep").args(["-f", pattern]), "").code == 0
}

/// A seeded source of choices.
pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self, sides: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % sides
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.roll(items.len())]
    }
}

impl Site {
    pub fn new(policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::set_permissions(&top, fs::Permissions::from_mode(0o755)).unwrap();
        let site = Self {
            _folder: folder,
            workspace: top.join("workspace"),
            top,
            env: Vec::new(),
            launcher: vec![BINARY.into()],
        };
        [site.workspace.clone(), site.top.join("home")]
            .iter()
            .for_each(|path| fs::create_dir(path).unwrap());
        site.set_policy(policy);
        site
    }

    pub fn set_policy(&self, text: &str) {
        fs::write(self.top.join("policy.toml"), format!("{text}\n")).unwrap();
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.workspace.join(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&self.workspace, script)
    }

    /// The binary, with nothing of the machine's own configuration in reach.
    pub fn bare(&self) -> Command {
        let mut command = Command::new(&self.launcher[0]);
        command
            .args(&self.launcher[1..])
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.top.join("home"))
            .env("USER", "operator")
            .envs(self.env.clone())
            .current_dir(&self.workspace);
        command
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.bare();
        command
            .args(words)
            .arg("--state-dir")
            .arg(self.top.join("state"));
        if !words.contains(&"--policy") && words[0] != "token" {
            command.arg("--policy").arg(self.top.join("policy.toml"));
        }
        command
    }

    pub fn cli(&self, words: &[&str]) -> Ended {
        run(&mut self.command(words), "")
    }

    /// Runs a command at a terminal, where a person types a line.
    pub fn type_in(command: &mut Command, line: &str) -> Ended {
        let master =
            rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR | rustix::pty::OpenptFlags::NOCTTY)
                .unwrap();
        rustix::pty::unlockpt(&master).unwrap();
        let terminal = rustix::fs::open(
            rustix::pty::ptsname(&master, Vec::new()).unwrap(),
            rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY,
            rustix::fs::Mode::empty(),
        )
        .unwrap();
        rustix::io::write(&master, format!("{line}\n").as_bytes()).unwrap();
        ended(
            command
                .stdin(terminal)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn confirm(&self, words: &[&str]) -> String {
        Self::type_in(&mut self.command(words), "yes").ok()
    }

    /// A client with no dialog.
    pub fn client(&self) -> Client {
        Client::start(&mut self.command(&["serve", "--agent", "tester"]), false)
    }

    pub fn client_with_dialog(&self) -> Client {
        Client::start(&mut self.command(&["serve", "--agent", "tester"]), true)
    }

    /// What the approver is shown of a held call.
    #[track_caller]
    pub fn prompt(&self, held: &Reply) -> String {
        assert_eq!(held.outcome, "held", "{}", held.text);
        let pending = self.cli(&["pending", "--json"]).json();
        pending
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["id"] == held.id.as_str())
            .unwrap()["preview"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Approves a held call at the terminal, and runs it.
    #[track_caller]
    pub fn approve(&self, client: &mut Client, held: &Reply) -> Reply {
        assert_eq!(held.outcome, "held", "{}", held.text);
        self.confirm(&["approve", &held.id]);
        client.call("run_approved", json!({"id": held.id}))
    }

    #[track_caller]
    pub fn decline(&self, held: &Reply) {
        self.cli(&["decline", &held.id]).ok();
    }

    pub fn undo(&self) -> Ended {
        self.cli(&["undo", "--yes"])
    }

    pub fn log(&self) -> Vec<Value> {
        self.cli(&["log", "--json"])
            .ok()
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["halfhalt"].take())
            .collect()
    }

    pub fn run_id(&self) -> String {
        self.log()
            .iter()
            .rev()
            .find_map(|record| record["run"].as_str())
            .unwrap()
            .to_owned()
    }
}
