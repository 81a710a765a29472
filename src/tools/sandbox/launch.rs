//! The command line that starts a sandbox, for bubblewrap or a container engine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::environment::OWN;
use super::scratch::Scratch;
use super::view::View;
use crate::gate::{Fault, Permit};
use crate::policy::file::{Engine, Sandbox};

/// The parts of `/etc` that programs need. The rest may hold secrets.
const ETC: &str = "passwd group nsswitch.conf ld.so.cache alternatives ssl/certs ssl/openssl.cnf ca-certificates pki/ca-trust pki/tls/certs crypto-policies localtime os-release protocols services mime.types fonts";
const HOSTS: &str = "127.0.0.1 localhost sandbox\n::1 localhost\n";
pub const PROXY_PORT: u16 = 3128;

/// The limits that the shell can set are a backstop to the watcher. As process 1, this shell takes all others with it.
const WRAPPER: &str = r#"ulimit -c 0; ulimit -f "$2"; { ulimit -u "$3" || ulimit -p "$3"; } 2>/dev/null
if command -v bash >/dev/null; then bash -c "$1"; else sh -c "$1"; fi </dev/null; exit $?"#;

pub struct Launch<'a> {
    pub program: &'a Path,
    pub settings: &'a Sandbox,
    pub view: &'a View,
    pub scratch: &'a Scratch,
    pub overlay: bool,
    pub script: Script<'a>,
}

/// What runs in the sandbox.
pub enum Script<'a> {
    /// A fixed command on a sample folder, to learn whether the sandbox works.
    Probe,
    /// On files of its own, with no workspace and no network.
    Isolated(&'a str),
    Permitted(&'a str, &'a Permit),
}

#[derive(Default)]
struct Words(Vec<OsString>);

impl Words {
    fn add(&mut self, flags: &str, values: &[&dyn AsRef<std::ffi::OsStr>]) {
        self.0.extend(
            flags
                .split_whitespace()
                .map(Into::into)
                .chain(values.iter().map(|value| value.as_ref().to_owned())),
        );
    }
}

/// Our own program with the libraries that it runs on, so that it works in any image. The loader comes first.
fn own_program() -> Result<Vec<PathBuf>, Fault> {
    let maps = std::fs::read_to_string("/proc/self/maps").map_err(|_| {
        Fault::Failed(
            "the sandbox's network proxy works on Linux only; remove `network` from the policy"
                .into(),
        )
    })?;
    let mut libraries: Vec<PathBuf> = maps
        .lines()
        .filter_map(|line| line.find('/').map(|at| line.split_at(at).1))
        .filter(|path| path.contains(".so"))
        .map(Into::into)
        .collect();
    libraries.sort_by_key(|path| (!path.to_string_lossy().contains("/ld-"), path.clone()));
    libraries.dedup();
    Ok([libraries, vec![std::env::current_exe()?]].concat())
}

impl Launch<'_> {
    pub fn container_name(scratch: &Scratch) -> String {
        format!(
            "halfhalt-{}",
            scratch
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
        )
    }

    pub fn engine(program: &Path, settings: &Sandbox) -> Command {
        let mut engine = Command::new(program);
        engine.args(&settings.engine_flags).stdin(Stdio::null());
        engine
    }

    pub fn command(&self) -> Result<Command, Fault> {
        let (settings, own) = (self.settings, self.scratch.path.join("own"));
        let (mut mounts, mut inner, mut environment) = (
            vec![(own.clone(), PathBuf::from(OWN))],
            Words::default(),
            self.view.environment.clone(),
        );
        if !settings.network.is_empty() {
            let files = own_program()?;
            let inside = |path: &PathBuf| Path::new(OWN).join(path.file_name().unwrap_or_default());
            for file in &files {
                std::fs::write(own.join(file.file_name().unwrap_or_default()), "")?;
                mounts.push((file.clone(), inside(file)));
            }
            if let [loader, _, ..] = files.as_slice() {
                inner.add("", &[&inside(loader), &"--library-path", &OWN]);
            }
            if let Some(program) = files.last() {
                inner.add("", &[&inside(program), &"sandbox-bridge", &"--"]);
            }
            environment.extend(
                ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
                    .map(|name| (name.into(), format!("http://127.0.0.1:{PROXY_PORT}"))),
            );
        }
        let script = match self.script {
            Script::Probe if self.overlay => "rmdir tmp && mkdir tmp",
            Script::Probe => "true",
            Script::Isolated(script) => script,
            Script::Permitted(command, _) if settings.network.is_empty() => command,
            Script::Permitted(command, permit) => permit.demand_change().map(|()| command)?,
        };
        // Blocks are 512 bytes in most shells, so the watcher is the first to see either limit passed.
        inner.add(
            "/bin/sh -c",
            &[
                &WRAPPER,
                &"sh",
                &script,
                &(settings.disk_megabytes.saturating_mul(2100)).to_string(),
                &settings
                    .processes
                    .saturating_mul(2)
                    .saturating_add(16)
                    .to_string(),
            ],
        );
        mounts.extend(
            self.view
                .read_only
                .iter()
                .map(|path| (path.clone(), path.clone())),
        );
        let mut command = Self::engine(self.program, settings);
        let words = if settings.engine == Engine::Bubblewrap {
            self.bubblewrap(&mut command, &mounts)?
        } else {
            self.container(&mounts, &environment)?
        };
        if settings.engine == Engine::Bubblewrap {
            command.env_clear().envs(environment);
        }
        command
            .args(words.0)
            .args(inner.0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Ok(command)
    }

    /// Outer folders first, so that inner ones lie on top.
    fn roots(&self) -> Vec<(usize, &Path, bool)> {
        let mut roots: Vec<_> = self
            .view
            .roots
            .iter()
            .enumerate()
            .map(|(index, root)| (index, root.path.as_path(), self.overlay && !root.read_only))
            .collect();
        roots.sort_by_key(|(_, path, writable)| (*path, !writable));
        roots
    }

    fn start_folder(&self) -> &Path {
        self.view
            .roots
            .first()
            .map_or(Path::new("/tmp"), |root| &root.path)
    }

    fn bubblewrap(
        &self,
        command: &mut Command,
        mounts: &[(PathBuf, PathBuf)],
    ) -> Result<Words, Fault> {
        let (mut words, scratch) = (Words::default(), &self.scratch.path);
        #[cfg(target_os = "linux")]
        std::fs::write(
            scratch.join("seccomp"),
            super::seccomp::bytes(!self.settings.network.is_empty()).map_err(Fault::Failed)?,
        )?;
        std::fs::write(scratch.join("hosts"), HOSTS)?;
        command.stdin(std::fs::File::open(scratch.join("seccomp"))?);
        words.add("--unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try --hostname sandbox --as-pid-1 --die-with-parent --new-session --cap-drop ALL --seccomp 0", &[]);
        words.add(
            "--ro-bind /usr /usr --proc /proc --ro-bind /proc/sys /proc/sys --dev /dev",
            &[],
        );
        for folder in ["/bin", "/sbin", "/lib", "/lib32", "/lib64"] {
            match std::fs::read_link(folder) {
                Ok(target) => words.add("--symlink", &[&target, &folder]),
                Err(_) => words.add("--ro-bind-try", &[&folder, &folder]),
            }
        }
        let versioned = std::fs::read_dir("/etc")?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| {
                path.to_str()
                    .is_some_and(|path| path.starts_with("/etc/java"))
            });
        for path in ETC
            .split(' ')
            .map(|name| Path::new("/etc").join(name))
            .chain(versioned)
            .filter(|path| path.exists())
        {
            words.add("--ro-bind", &[&path, &path]);
        }
        words.add("--ro-bind", &[&scratch.join("hosts"), &"/etc/hosts"]);
        words.add(
            "--bind",
            &[
                &scratch.join("tmp"),
                &"/tmp",
                &"--bind",
                &scratch.join("shm"),
                &"/dev/shm",
            ],
        );
        for (from, to) in mounts.iter() {
            words.add("--ro-bind", &[from, to]);
        }
        for (index, path, writable) in self.roots() {
            match writable {
                true => words.add(
                    "--overlay-src",
                    &[
                        &path,
                        &"--overlay",
                        &self.scratch.upper(index),
                        &self.scratch.work(index),
                        &path,
                    ],
                ),
                false => words.add("--ro-bind", &[&path, &path]),
            }
        }
        for (cover, path) in self.view.covers.iter() {
            words.add("--ro-bind", &[cover, path]);
        }
        words.add(
            "--remount-ro /dev --remount-ro / --chdir",
            &[&self.start_folder(), &"--"],
        );
        Ok(words)
    }

    fn container(
        &self,
        mounts: &[(PathBuf, PathBuf)],
        environment: &std::collections::BTreeMap<String, String>,
    ) -> Result<Words, Fault> {
        let (mut words, settings, scratch) = (Words::default(), self.settings, &self.scratch.path);
        let (user, processes) = (
            rustix::process::geteuid(),
            settings.processes.saturating_mul(2).saturating_add(16),
        );
        words.add("run --rm --pull never --network none --read-only --cap-drop ALL --security-opt no-new-privileges --hostname sandbox --log-driver none --name", &[&Self::container_name(self.scratch)]);
        words.add(&format!("--memory {}m --pids-limit {processes} --ulimit nofile=1024:1024 --ulimit nproc={processes}:{processes} --entrypoint=", settings.memory_megabytes.saturating_mul(5) / 4), &[]);
        match settings.engine {
            // Podman ends the container by itself if halfhalt is killed.
            Engine::Podman => words.add(
                &format!(
                    "--http-proxy=false --read-only-tmpfs=false --user 0:0 --timeout {}",
                    settings.seconds + 5
                ),
                &[],
            ),
            _ => words.add(
                &format!(
                    "--user {}:{}",
                    user.as_raw(),
                    rustix::process::getegid().as_raw()
                ),
                &[],
            ),
        }
        if settings.engine == Engine::Podman && cfg!(target_os = "linux") {
            words.add("--pidfile", &[&scratch.join("pid")]);
        }
        for runtime in settings.runtime.iter() {
            words.add("--runtime", &[runtime]);
        }
        for (name, value) in environment.iter() {
            words.add("--env", &[&format!("{name}={value}")]);
        }
        let layer = |index| {
            format!(
                "O,upperdir={},workdir={}",
                self.scratch.upper(index).display(),
                self.scratch.work(index).display()
            )
        };
        let private = [
            (scratch.join("tmp"), PathBuf::from("/tmp"), "rw".into()),
            (scratch.join("shm"), "/dev/shm".into(), "rw".into()),
        ];
        let roots = self.roots().into_iter().map(|(index, path, writable)| {
            (
                path.to_owned(),
                path.to_owned(),
                if writable { layer(index) } else { "ro".into() },
            )
        });
        for (from, to, mode) in private.into_iter().chain(roots).chain(
            mounts
                .iter()
                .chain(&self.view.covers)
                .map(|(from, to)| (from.clone(), to.clone(), "ro".into())),
        ) {
            if let Some(path) = [&from, &to]
                .into_iter()
                .find(|path| path.to_str().is_none_or(|text| text.contains([':', ','])))
            {
                return Err(Fault::Failed(format!(
                    "a container cannot mount {}, as its name has a colon or a comma; the user must rename it",
                    path.display()
                )));
            }
            words.add(
                "--volume",
                &[&format!("{}:{}:{mode}", from.display(), to.display())],
            );
        }
        words.add(
            "--workdir",
            &[
                &self.start_folder(),
                &"--",
                &settings.image.as_deref().unwrap_or_default(),
            ],
        );
        Ok(words)
    }
}
