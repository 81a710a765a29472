//! A database, a namespace or an sshd of a test's own.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Running, Site, eventually, run, sh};

pub fn lab(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
}

pub fn unique() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!(
        "t{}x{}",
        std::process::id(),
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn await_port(port: u16) {
    eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
}

pub struct Database {
    pub name: String,
    pub url: String,
}

impl Database {
    pub fn new(schema: &str) -> Self {
        let named = |name: String| Self {
            url: format!(
                "postgresql://postgres@127.0.0.1:{}/{name}",
                lab("LAB_PG_PORT")
            ),
            name,
        };
        let database = named(unique());
        named("postgres".into()).psql(&format!("create database {}", database.name));
        database.psql(schema);
        database
    }

    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        run(
            Command::new("psql").args([
                &self.url,
                "-XAtq",
                "-v",
                "ON_ERROR_STOP=1",
                "-F",
                "\t",
                "-P",
                "null=NULL",
            ]),
            sql,
        )
        .ok()
        .trim_end_matches('\n')
        .into()
    }

    /// The major version of the server.
    pub fn version(&self) -> u32 {
        self.psql("show server_version_num").parse::<u32>().unwrap() / 10_000
    }

    /// Makes a role, for which `$role` stands in `setup`, and returns a policy that logs in as it.
    pub fn policy_as_role(&self, setup: &str) -> String {
        let role = unique();
        self.psql(&format!(
            "create role {role} login; {}",
            setup.replace("$role", &role)
        ));
        self.policy().replace("postgres@", &format!("{role}@"))
    }

    pub fn policy(&self) -> String {
        format!("[postgres.db]\nurl = \"{}\"\n", self.url)
    }
}

pub struct Namespace(pub String);

impl Namespace {
    pub fn new(manifests: &str) -> Self {
        let namespace = Self(unique());
        namespace.kubectl(&format!("create namespace {}", namespace.0));
        eventually(|| {
            namespace
                .kubectl("get serviceaccounts -o name")
                .contains("default")
        });
        if !manifests.is_empty() {
            namespace.feed("apply -f -", manifests);
        }
        namespace
    }

    #[track_caller]
    pub fn feed(&self, line: &str, input: &str) -> String {
        let config = lab("LAB_KUBECONFIG");
        run(
            Command::new("kubectl")
                .args([
                    "--kubeconfig",
                    &config,
                    "--cache-dir",
                    &format!("{config}.cache"),
                    "-n",
                    &self.0,
                ])
                .args(shlex::split(line).unwrap()),
            input,
        )
        .ok()
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.feed(line, "")
    }

    /// The lab's kubeconfig, with this as its usual namespace.
    pub fn kubeconfig(&self) -> String {
        std::fs::read_to_string(lab("LAB_KUBECONFIG"))
            .unwrap()
            .replace("namespace: default", &format!("namespace: {}", self.0))
    }

    pub fn site(&self, more: &str) -> Site {
        let site = Site::new(&format!(
            "[kubernetes.cluster]\nkubeconfig = \"kubeconfig\"\ncontext = \"lab\"\n{more}"
        ));
        std::fs::write(site.top.join("kubeconfig"), self.kubeconfig()).unwrap();
        site
    }
}

pub struct Sshd {
    _folder: tempfile::TempDir,
    pub folder: PathBuf,
    pub port: u16,
    process: Option<Running>,
}

impl Sshd {
    /// `prepare` is a script that runs in its folder before it starts.
    pub fn new(prepare: &str) -> Self {
        let (temporary, port) = (tempfile::tempdir().unwrap(), free_port());
        let folder = temporary.path().canonicalize().unwrap();
        sh(
            &folder,
            &format!(
                r#"port={port}; mkdir home data; : >banner
            for key in host client; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            cp client.pub authorized; echo "[127.0.0.1]:$port $(cat host.pub)" >known_hosts
            printf '%s\n' "ListenAddress 127.0.0.1:$port" "HostKey $PWD/host" "AuthorizedKeysFile $PWD/authorized" "Banner $PWD/banner" "SetEnv HOME=$PWD/home" 'StrictModes no' 'PidFile none' 'LogLevel VERBOSE' "UsePAM $([ $(id -u) = 0 ] && echo yes || echo no)" 'KbdInteractiveAuthentication no' >sshd_config
            printf '%s\n' 'Host box' 'HostName 127.0.0.1' "Port $port" "User $(id -un)" "IdentityFile $PWD/client" "UserKnownHostsFile $PWD/known_hosts" 'GlobalKnownHostsFile none' >config
            {prepare}"#
            ),
        );
        let mut sshd = Self {
            _folder: temporary,
            folder,
            port,
            process: None,
        };
        sshd.start();
        sshd
    }

    pub fn start(&mut self) {
        let mut command = Command::new("/usr/sbin/sshd");
        command
            .arg("-D")
            .arg("-f")
            .arg(self.folder.join("sshd_config"))
            .arg("-E")
            .arg(self.folder.join("log"))
            .stdin(Stdio::null());
        self.process = Some(Running(command.spawn().unwrap()));
        await_port(self.port);
    }

    /// Ends the open connections, and goes on listening.
    pub fn drop_connections(&self) {
        sh(
            &self.folder,
            &format!(
                "for session in $(pgrep -P {}); do pkill -KILL -P $session sshd || true; kill -KILL $session; done",
                self.process.as_ref().unwrap().0.id()
            ),
        );
    }

    pub fn policy(&self) -> String {
        format!(
            "[ssh.box]\nhost = \"box\"\nconfig = \"{}/config\"\n",
            self.folder.display()
        )
    }

    pub fn data(&self, name: &str) -> String {
        format!("{}/data/{name}", self.folder.display())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&self.folder, script)
    }
}
