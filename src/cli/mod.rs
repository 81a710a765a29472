//! The commands.

mod agent;
mod check;
mod common;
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
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use common::{Common, Done, FINE, Failure};
use terminal::print_json;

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

pub fn main() -> ExitCode {
    if cfg!(unix) {
        return start();
    }
    // Windows gives the main thread a smaller stack.
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(start);
    thread
        .ok()
        .and_then(|thread| thread.join().ok())
        .unwrap_or(ExitCode::FAILURE)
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
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .init();
    let _ = Arc::unwrap_or_clone(crate::tools::web::crypto()).install_default();
    let command = command.unwrap_or_else(|| Command::Serve(serve::Serve::default()));
    // One agent's calls are quickest without handing them between threads.
    let mut builder = if matches!(&command, Command::Serve(serve) if serve.http.is_some()) {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let done = builder
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(Failure::from)
        .and_then(|runtime| {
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
            let _ = writeln!(
                std::io::stderr(),
                "halfhalt: {}",
                crate::effect::text::visible(&message)
            );
            ExitCode::FAILURE
        }
    }
}

/// Comes before each command that works on a workspace or reports on it. `halt` must not wait for it.
async fn recover(common: &Common) {
    let Ok(store) = common.store() else { return };
    if let Err(fault) = crate::tools::undo::recover(&store).await {
        let text = format!("a change that was interrupted is still half made: {fault}");
        let _ = writeln!(
            std::io::stderr(),
            "halfhalt: {}",
            crate::effect::text::visible(&text)
        );
    }
}

async fn run(command: Command, common: &Common) -> Done {
    let is_recovering = matches!(
        command,
        Command::Serve(_)
            | Command::Undo(_)
            | Command::Review(_)
            | Command::Log(_)
            | Command::Console(_)
            | Command::Doctor(_)
            | Command::Pending(_)
            | Command::Verify(_)
            | Command::Agent(_)
    );
    if is_recovering && crate::store::may_have_interrupted(&common.state_dir()) {
        recover(common).await;
    }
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
        Command::Relay { socket } => crate::trial::relay(&socket)
            .await
            .map_err(Failure::from)
            .and(FINE),
        #[cfg(unix)]
        Command::SandboxBridge { words } => Ok(ExitCode::from(
            crate::tools::sandbox::proxy::bridge(words).await? as u8,
        )),
    }
}
