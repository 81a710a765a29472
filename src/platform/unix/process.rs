//! Starting and stopping processes.

use std::io;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Fires when this process is asked to end.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signals.recv().await.map(|()| stop.cancel()) });
    }
    Ok(stop)
}

/// A command line, run as ssh runs a ProxyCommand.
pub fn command_line(line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {line}")]);
    shell
}

/// The command that shows a desktop notification. The words are arguments, and never part of a script.
pub fn desktop_notification(title: &str, body: &str) -> Command {
    if cfg!(target_os = "macos") {
        let mut command = Command::new("osascript");
        let script = "on run words_given\ndisplay notification (item 2 of words_given) with title (item 1 of words_given)\nend run";
        command.args(["-e", script, title, body]);
        return command;
    }
    // notify-send reads backslash escapes in the body, and the desktop then reads markup.
    let body = body
        .replace('\\', "\\\\")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let mut command = Command::new("notify-send");
    command.args(["--app-name=halfhalt", "--", title, &body]);
    command
}

/// Dropping it ends all that a command started.
pub struct Group(Option<Pid>);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let group = Self(child.id().and_then(|id| Pid::from_raw(id as i32)));
        Ok((child, group))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}
