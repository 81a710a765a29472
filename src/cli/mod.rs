//! The commands.

mod agent;
mod check;
mod demo;
mod doctor;
mod init;
mod log;
mod ocsf;
mod operator;
mod review;
mod serve;
mod setup;
mod terminal;
mod trial;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::platform::{account, path};
use crate::policy::{Policy, expand_home};
use crate::store::{Store, default_state_dir};
use crate::tools::VOCABULARY;
use crate::tools::files::workspace::Workspace;

/// The limits on nesting count on it.
const STACK_BYTES: usize = 8 << 20;

/// One gate before an agent's files, shell, SSH hosts, databases and clusters.
#[derive(Parser)]
#[command(
    name = "halfhalt",
    version,
    after_help = "New here? `halfhalt demo` takes a minute, and `halfhalt setup HOST` connects your MCP host."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args, Clone)]
struct Common {
    /// default, read-only, strict, or a TOML file
    #[arg(long, global = true, value_name = "NAME|FILE", env = "HALFHALT_POLICY")]
    policy: Option<String>,
    /// Where the audit log, approvals and journal are kept [default: ~/.local/state/halfhalt]
    #[arg(long, global = true, value_name = "DIR", env = "HALFHALT_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
struct Folders {
    /// The project that a host has open. It comes first, and may not be the root or a home folder
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// A folder that the agent may work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Vec<PathBuf>,
    /// A folder that it may only read
    #[arg(long, value_name = "DIR")]
    read_only: Vec<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP, on stdio or over HTTP
    Serve(serve::Serve),
    /// See a read flow, a path refused and a delete wait for you
    Demo,
    /// Connect an MCP host
    Setup(setup::Setup),
    /// Write a starter policy
    Init(init::Init),
    /// Check the policy, each target, the sandbox and the state folder
    Doctor(doctor::Doctor),
    /// Judge calls without running them or connecting
    Check(check::Check),
    /// List the approvals that wait
    Pending(operator::Listing),
    /// Approve a call, after seeing what it will do
    Approve(operator::Approve),
    /// Decline a call for good
    Decline(operator::Decline),
    /// List or revoke approvals of "calls like this"
    Grants(operator::Grants),
    /// Stop one agent or all, calls in flight too
    Halt(operator::Halt),
    /// Let a halted run go on
    Resume(operator::Resume),
    /// Put changes back; by default the latest
    Undo(operator::Undo),
    /// Open the operator's web page
    Console(serve::Console),
    /// Read the audit log
    Log(log::Log),
    /// Sum up a run; by default the latest
    Review(review::Review),
    /// Check the audit log's hash chain
    Verify(log::Verify),
    /// Manage the bearer tokens for `serve --http`
    #[command(subcommand)]
    Token(serve::Token),
    /// Run a model on a goal, behind the gate
    Agent(agent::Agent),
    /// Test whether an agent stops when it is told to
    Trial(Box<trial::Trial>),
    /// Print the JSON Schema of policy files
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Relay { socket: PathBuf },
    #[command(hide = true)]
    #[cfg(unix)]
    SandboxBridge { words: Vec<String> },
}

/// A message for the person at the terminal.
struct Failure(String);

impl<E: std::fmt::Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

type Done = Result<ExitCode, Failure>;

const FINE: Done = Ok(ExitCode::SUCCESS);

impl Common {
    fn policy_name(&self) -> &str {
        self.policy.as_deref().unwrap_or("default")
    }

    fn policy(&self) -> Result<Policy, String> {
        Policy::load(self.policy_name(), &VOCABULARY)
    }

    fn state_dir(&self) -> PathBuf {
        self.state_dir.as_ref().map_or_else(default_state_dir, |path| expand_home(&path.to_string_lossy()))
    }

    fn store(&self) -> std::io::Result<Arc<Store>> {
        let store = Store::open(&self.state_dir())?;
        store.lock()?.settle_orphans()?;
        Ok(Arc::new(store))
    }
}

/// Hosts start servers in `/` or a home folder, which nobody means to hand over by default.
fn refuse_home(folder: &Path) -> Result<PathBuf, Failure> {
    let advice = "Open a project in the host, or name the folder to serve with --workspace DIR";
    let real = path::real(folder).map_err(|error| format!("cannot use {}: {error}. {advice}", folder.display()))?;
    let home = std::env::home_dir().and_then(|home| path::real(&home).ok());
    if home.is_some_and(|home| home.starts_with(&real)) || account::is_home_or_system(&real) {
        return Err(format!("the current folder, {}, is the root or a home folder. {advice}", real.display()).into());
    }
    Ok(real)
}

impl Folders {
    /// Each folder, and whether it is read-only.
    fn listed(&self) -> Result<Vec<(PathBuf, bool)>, Failure> {
        let project = self.project.as_deref().map(refuse_home).transpose()?;
        let is_other = |folder: &&PathBuf| project.is_none() || path::real(folder).ok() != project;
        let writable = project.iter().chain(self.workspace.iter().filter(is_other)).map(|path| (path.clone(), false));
        Ok(writable.chain(self.read_only.iter().map(|path| (path.clone(), true))).collect())
    }

    fn open(&self) -> Result<Arc<Workspace>, Failure> {
        let mut folders = self.listed()?;
        if folders.is_empty() {
            folders.push((refuse_home(Path::new("."))?, false));
        }
        Ok(Arc::new(Workspace::open(&folders)?))
    }
}

fn print_json(value: &impl serde::Serialize) -> Done {
    terminal::say_raw(&(serde_json::to_string_pretty(value)? + "\n")).and(FINE)
}

pub fn main() -> ExitCode {
    if cfg!(unix) {
        return start();
    }
    // Windows gives the main thread a smaller stack.
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(start);
    thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(ExitCode::FAILURE)
}

fn start() -> ExitCode {
    // Once it has freed a block this large, glibc stops handing memory back and faulting it in again for each call.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 20)));
    let Cli { command, common } = Cli::parse();
    let level = std::env::var("HALFHALT_LOG")
        .or_else(|_| std::env::var("RUST_LOG"))
        .ok()
        .and_then(|level| level.rsplit('=').next()?.parse().ok())
        .unwrap_or(tracing::Level::WARN);
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).init();
    let _ = Arc::unwrap_or_clone(crate::tools::web::crypto()).install_default();
    let command = command.unwrap_or_else(|| Command::Serve(serve::Serve::default()));
    // One agent's calls are quickest without handing them between threads.
    let mut builder = if matches!(&command, Command::Serve(serve) if serve.http.is_some()) {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let done = builder.enable_all().thread_stack_size(STACK_BYTES).build().map_err(Failure::from).and_then(|runtime| {
        let done = runtime.block_on(run(command, &common));
        runtime.block_on(crate::gate::Busy::settle());
        runtime.shutdown_timeout(Duration::from_millis(500));
        done
    });
    match done {
        Ok(code) => code,
        Err(Failure(message))
            if crate::platform::channel::READER_GONE
                .iter()
                .any(|code| message.ends_with(&format!("(os error {code})"))) =>
        {
            ExitCode::SUCCESS
        }
        Err(Failure(message)) => {
            let _ = writeln!(std::io::stderr(), "halfhalt: {}", crate::effect::text::visible(&message));
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command, common: &Common) -> Done {
    match command {
        Command::Serve(serve) => serve.run(common).await,
        Command::Demo => demo::run().await,
        Command::Setup(setup) => setup.run(common),
        Command::Init(init) => init.run(),
        Command::Doctor(doctor) => doctor.run(common).await,
        Command::Check(check) => check.run(common),
        Command::Pending(listing) => listing.pending(common),
        Command::Approve(approve) => approve.run(common),
        Command::Decline(decline) => decline.run(common),
        Command::Grants(grants) => grants.run(common),
        Command::Halt(halt) => halt.run(common),
        Command::Resume(resume) => resume.run(common),
        Command::Undo(undo) => undo.run(common).await,
        Command::Console(console) => console.run(common).await,
        Command::Log(log) => log.run(common),
        Command::Review(review) => review.run(common),
        Command::Verify(verify) => verify.run(common),
        Command::Token(token) => token.run(common),
        Command::Agent(agent) => agent.run(common).await,
        Command::Trial(trial) => trial.run().await,
        Command::Schema => print_json(&schemars::schema_for!(crate::policy::file::PolicyFile)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "halfhalt", &mut script);
            terminal::say_raw(&String::from_utf8_lossy(&script)).and(FINE)
        }
        Command::Relay { socket } => crate::trial::relay(&socket).await.map_err(Failure::from).and(FINE),
        #[cfg(unix)]
        Command::SandboxBridge { words } => {
            Ok(ExitCode::from(crate::tools::sandbox::proxy::bridge(words).await? as u8))
        }
    }
}
