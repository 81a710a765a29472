//! Running a sandbox, and ending it when it passes a limit.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdout};

use super::environment::OWN;
use super::launch::Launch;
use super::scratch::usage;
use crate::effect::text::{count, size};
use crate::gate::{Busy, Context, Fault, blocking};
use crate::platform::folder::status_of;
use crate::policy::file::{Engine, Sandbox};
use crate::tools::capture::Capture;

const MEGABYTE: u64 = 1_000_000;
const TICK: Duration = Duration::from_millis(20);

pub struct Finished {
    pub stdout: Capture,
    pub stderr: Capture,
    /// The exit status, or the limit that was passed.
    pub ending: Result<i32, String>,
}

async fn drain(
    stream: Option<&mut (impl AsyncRead + Unpin)>,
    capture: &mut Capture,
    megabytes: u64,
) -> Result<(), String> {
    let (Some(stream), mut buffer) = (stream, vec![0; 65_536]) else {
        return Ok(());
    };
    while let Ok(length @ 1..) = stream.read(&mut buffer).await {
        capture.push(buffer.split_at(length).0);
        if capture.total > megabytes.saturating_mul(MEGABYTE) {
            return Err(format!(
                "it passed the output limit of {megabytes} MB (output_megabytes)"
            ));
        }
    }
    Ok(())
}

/// The sandbox's own `/proc`, which lists all that runs in it and nothing else.
fn own_processes(engine: u32, scratch: &Path) -> Option<PathBuf> {
    let first = fs::read_to_string(scratch.join("pid"))
        .or_else(|_| fs::read_to_string(format!("/proc/{engine}/task/{engine}/children")))
        .ok()?;
    let root = PathBuf::from(format!("/proc/{}/root", first.split_whitespace().next()?));
    // Until its mounts are in place, that root is still the host's.
    root.join(OWN.trim_start_matches('/'))
        .exists()
        .then(|| root.join("proc"))
}

fn check_processes(processes: &Path, limits: &Sandbox) -> Result<(), String> {
    let (mut tasks, mut kilobytes) = (0, 0);
    for entry in fs::read_dir(processes)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| {
            entry
                .file_name()
                .as_encoded_bytes()
                .iter()
                .all(u8::is_ascii_digit)
        })
    {
        let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| {
                    line.strip_prefix(name)?
                        .split_whitespace()
                        .next()?
                        .parse::<u64>()
                        .ok()
                })
                .unwrap_or(0)
        };
        (tasks, kilobytes) = (
            tasks + field("Threads:"),
            kilobytes + field("RssAnon:") + field("RssShmem:") + field("VmSwap:"),
        );
        if tasks > limits.processes {
            return Err(format!(
                "it passed the limit of {} processes and threads (processes)",
                limits.processes
            ));
        }
    }
    if kilobytes * 1024 > limits.memory_megabytes.saturating_mul(MEGABYTE) {
        Err(memory_limit(limits))
    } else {
        Ok(())
    }
}

fn memory_limit(limits: &Sandbox) -> String {
    format!(
        "it passed the memory limit of {} MB (memory_megabytes)",
        limits.memory_megabytes
    )
}

async fn check_disk(scratch: &Path, limits: &Sandbox) -> Result<(), String> {
    let (path, most) = (
        scratch.to_owned(),
        limits.disk_megabytes.saturating_mul(MEGABYTE),
    );
    let used = blocking(move || Ok(usage(&path)))
        .await
        .map_err(|fault| format!("its use of the disk could not be measured ({fault})"))?;
    if used > most {
        Err(format!(
            "it passed the disk limit of {} (disk_megabytes)",
            size(most)
        ))
    } else {
        Ok(())
    }
}

/// Kills a container's first process, which takes all others with it, where the engine has named it.
fn kill_first_process(scratch: &Path) -> Option<()> {
    let pid: i32 = fs::read_to_string(scratch.join("pid"))
        .ok()?
        .trim()
        .parse()
        .ok()?;
    // The number could have gone to another process.
    let seen = status_of(format!("/proc/{pid}/root{OWN}").as_ref()).ok()?;
    (seen.identity == status_of(&scratch.join("own")).ok()?.identity).then_some(())?;
    kill_process(Pid::from_raw(pid)?, Signal::KILL).ok()
}

/// The engine's output is read to the end. An engine whose output is closed forgets the container, and leaves it running.
async fn end_container(
    mut engine: Child,
    (mut out, mut errors): (Option<ChildStdout>, Option<ChildStderr>),
    remove: std::process::Command,
    scratch: PathBuf,
) {
    let _busy = Busy::begin();
    kill_first_process(&scratch);
    let (mut first, mut second) = (Capture::new(0), Capture::new(0));
    let read = async {
        let _ = tokio::join!(
            drain(out.as_mut(), &mut first, u64::MAX),
            drain(errors.as_mut(), &mut second, u64::MAX)
        );
    };
    let mut remove = tokio::process::Command::from(remove);
    let remove = async {
        // A container that was only about to start is there at a later attempt.
        for _ in 0..20 {
            let _ = remove.output().await;
            if tokio::time::timeout(Duration::from_millis(500), engine.wait())
                .await
                .is_ok()
            {
                return;
            }
            kill_first_process(&scratch);
        }
        let _ = engine.kill().await;
    };
    tokio::pin!(remove);
    tokio::select! {
        () = &mut remove => {}
        () = read => remove.await,
    }
}

pub async fn run(
    launch: &Launch<'_>,
    seconds: u64,
    room: usize,
    context: &Context,
) -> Result<Finished, Fault> {
    let (limits, scratch) = (launch.settings, &launch.scratch.path);
    let mut child = tokio::process::Command::from(launch.command()?)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| {
            Fault::Failed(format!(
                "cannot start {}: {error}",
                launch.program.display()
            ))
        })?;
    let (id, mut out, mut errors) = (
        child.id().unwrap_or(0),
        child.stdout.take(),
        child.stderr.take(),
    );
    let (mut stdout, mut stderr) = (Capture::new(room), Capture::new(room));
    let work = async {
        futures_util::try_join!(
            drain(out.as_mut(), &mut stdout, limits.output_megabytes),
            drain(errors.as_mut(), &mut stderr, limits.output_megabytes)
        )?;
        child
            .wait()
            .await
            .map(|status| status.code().unwrap_or(-1))
            .map_err(|error| error.to_string())
    };
    let processes = async {
        loop {
            tokio::time::sleep(TICK).await;
            own_processes(id, scratch)
                .map_or(Ok(()), |processes| check_processes(&processes, limits))?;
        }
    };
    let disk = async {
        let mut pause = TICK;
        loop {
            tokio::time::sleep(pause).await;
            let started = Instant::now();
            check_disk(scratch, limits).await?;
            pause = (started.elapsed() * 5).max(2 * TICK);
        }
    };
    let ending = tokio::select! {
        ending = work => ending,
        ending = processes => ending,
        ending = disk => ending,
        () = tokio::time::sleep(Duration::from_secs(seconds)) => Err(format!("it passed the time limit of {} (timeout_seconds)", count(seconds, "second"))),
        () = context.stop.cancelled() => Err("it was stopped".into()),
    };
    if ending.is_err() && limits.engine == Engine::Bubblewrap {
        let _ = child.kill().await;
    } else if ending.is_err() {
        let mut remove = Launch::engine(launch.program, limits);
        remove
            .args(["rm", "--force"])
            .args((limits.engine == Engine::Podman).then_some("--time=0"))
            .arg(Launch::container_name(launch.scratch));
        // A task of its own, as the gate does not wait long for a call that is stopped.
        let _ = tokio::spawn(end_container(child, (out, errors), remove, scratch.clone())).await;
    }
    context.check_stop()?;
    // The kernel's own limits may strike between two looks.
    let said = String::from_utf8_lossy(&stderr.head).into_owned();
    let ending = match ending {
        Ok(137) if limits.engine != Engine::Bubblewrap => Err(memory_limit(limits)),
        Ok(1..)
            if said.contains("fork: ") && said.contains("Resource temporarily unavailable")
                || said.contains("can't fork") =>
        {
            Err(format!(
                "it passed the limit of {} processes and threads (processes)",
                limits.processes
            ))
        }
        Ok(status) => check_disk(scratch, limits).await.map(|()| status),
        passed => passed,
    };
    Ok(Finished {
        stdout,
        stderr,
        ending,
    })
}
