//! Starting and stopping processes.

use std::io;

use tokio::process::{Child, Command};
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use tokio_util::sync::CancellationToken;

pub use super::win32::Job as Group;

/// Fires when this process is asked to end.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let (stop, mut interrupt, mut pause, mut close) = (
        CancellationToken::new(),
        ctrl_c()?,
        ctrl_break()?,
        ctrl_close()?,
    );
    let fire = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = pause.recv() => {}, _ = close.recv() => {} }
        fire.cancel();
    });
    Ok(stop)
}

/// A command line, run as ssh runs a ProxyCommand: with no shell.
pub fn command_line(line: &str) -> Command {
    let (program, rest) = line
        .strip_prefix('"')
        .map_or(line.split_once(' '), |quoted| quoted.split_once('"'))
        .unwrap_or((line, ""));
    let mut command = Command::new(program);
    command.raw_arg(rest);
    command
}

/// The command that shows a desktop notification. The words are variables, and never part of the script.
pub fn desktop_notification(title: &str, body: &str) -> Command {
    let script = "Add-Type -AssemblyName System.Windows.Forms; $icon = New-Object System.Windows.Forms.NotifyIcon; \
        $icon.Icon = [System.Drawing.SystemIcons]::Information; $icon.Visible = $true; \
        $icon.ShowBalloonTip(8000, $env:HALFHALT_TITLE, $env:HALFHALT_BODY, 'Info'); Start-Sleep 8; $icon.Dispose()";
    let mut command = Command::new("powershell");
    command.args(["-NoProfile", "-NonInteractive", "-Command", script]);
    command
        .env("HALFHALT_TITLE", title)
        .env("HALFHALT_BODY", body);
    command
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let child = command.kill_on_drop(true).spawn()?;
        Self::around(&child).map(|group| (child, group))
    }
}
