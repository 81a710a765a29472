//! Starting and stopping processes.

use std::io;

use tokio::process::{Child, Command};
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use tokio_util::sync::CancellationToken;

pub use super::win32::Job as Group;

/// Fires when this process is asked to end.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let (stop, mut interrupt, mut pause, mut close) =
        (CancellationToken::new(), ctrl_c()?, ctrl_break()?, ctrl_close()?);
    let fire = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = pause.recv() => {}, _ = close.recv() => {} }
        fire.cancel();
    });
    Ok(stop)
}

/// A command line, run as ssh runs a ProxyCommand: with no shell.
pub fn command_line(line: &str) -> Command {
    let (program, rest) =
        line.strip_prefix('"').map_or(line.split_once(' '), |quoted| quoted.split_once('"')).unwrap_or((line, ""));
    let mut command = Command::new(program);
    command.raw_arg(rest);
    command
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.kill_on_drop(true).spawn()?;
        Self::around(&child).map(|group| (child, group))
    }
}
