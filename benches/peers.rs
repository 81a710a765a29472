//! Times halfhalt beside other MCP servers on stdio: `PEERS=FOLDER scripts/lab cargo bench --bench peers`, with the
//! folder from `scripts/install-peers`.

#![allow(
    dead_code,
    unused_imports,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "it shares the tests' helpers"
)]

#[path = "../tests/it/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use support::services::{Database, Namespace, Sshd, lab};
use support::*;

/// A client with no thread of its own, so that it adds as little as it can.
struct Server {
    name: &'static str,
    process: Child,
    output: BufReader<ChildStdout>,
    requests: u64,
    list_bytes: usize,
}

impl Server {
    fn start(name: &'static str, command: &mut Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::with_capacity(1 << 16, process.stdout.take().unwrap());
        let mut server = Self {
            name,
            process,
            output,
            requests: 0,
            list_bytes: 0,
        };
        let client = json!({"name": "bench", "version": "1"});
        server.ask(
            "initialize",
            &json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
        );
        server.tell("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        server.list_bytes = server.ask("tools/list", &json!({})).0.len();
        server
    }

    fn tell(&mut self, line: &str) {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }

    /// The answer, and the milliseconds to its last byte.
    fn ask(&mut self, method: &str, params: &Value) -> (String, f64) {
        self.requests += 1;
        let line =
            json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params})
                .to_string()
                + "\n";
        let started = Instant::now();
        self.tell(&line);
        loop {
            let mut answer = String::new();
            assert!(
                self.output.read_line(&mut answer).unwrap() > 0,
                "{} has ended",
                self.name
            );
            let taken = started.elapsed().as_secs_f64() * 1000.0;
            if serde_json::from_str::<Value>(&answer)
                .is_ok_and(|message| message["id"] == self.requests)
            {
                return (answer, taken);
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The servers take turns, and the first turn only warms up. halfhalt's call comes first.
fn race(
    servers: &mut [Server],
    job: &str,
    calls: usize,
    wanted: &str,
    entries: &[(&str, &str, Value)],
) {
    let mut times = vec![Vec::new(); entries.len()];
    for (turn, (index, (name, tool, arguments))) in
        (0..6).flat_map(|turn| entries.iter().enumerate().map(move |entry| (turn, entry)))
    {
        let server = servers
            .iter_mut()
            .find(|server| server.name == *name)
            .unwrap();
        for _ in 0..calls {
            // kubernetes-mcp-server limits itself to five requests a second.
            std::thread::sleep(Duration::from_millis(if job.contains("pod") {
                250
            } else {
                0
            }));
            let (answer, taken) =
                server.ask("tools/call", &json!({"name": tool, "arguments": arguments}));
            assert!(answer.contains(wanted), "{name} on {job}: {answer:.300}");
            times[index].extend((turn > 0).then_some(taken));
        }
    }
    let medians: Vec<f64> = times.into_iter().map(median).collect();
    let (best, (name, ..)) = medians
        .iter()
        .zip(entries)
        .skip(1)
        .min_by(|a, b| a.0.total_cmp(b.0))
        .unwrap();
    println!(
        "{job:<22}{:>9.3} ms{best:>10.3} ms  {name:<22}{:>6.1}x",
        medians[0],
        best / medians[0]
    );
}

fn fill(site: &Site) {
    let text =
        |bytes: usize| "    let total = items.iter().count(); // as \"usual\"\n".repeat(bytes / 52);
    site.write("2k.txt", text(2000) + "closing")
        .write("30k.txt", text(30_000) + "closing");
    for number in 0..500 {
        site.write(&format!("wide/file{number:03}.txt"), "x");
    }
    for number in 0..10_000 {
        let (ending, mark) = if number % 1000 == 7 {
            ("sql", "rare_word")
        } else {
            ("rs", "")
        };
        site.write(
            &format!("deep/{}/{}/n{number}.{ending}", number / 500, number / 25),
            text(3000) + mark,
        );
    }
}

fn main() {
    let folder = std::env::var("PEERS").expect("PEERS names the folder from scripts/install-peers");
    let pod = |number| {
        format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: pod{number}}}, spec: {{containers: [{{name: a, image: a}}]}}}}\n"
        )
    };
    let (sshd, namespace) = (
        Sshd::new(""),
        Namespace::new(&(0..50).map(pod).collect::<String>()),
    );
    let database = Database::new(
        "create table t as select id, 'row' || id || md5('') as name, id / 4.0 as price, now() from generate_series(1, 100000) id; alter table t add primary key (id); analyze",
    );
    let site = namespace.site(&format!(
        "{UNLIMITED}{}{}",
        sshd.policy(),
        database.policy()
    ));
    fill(&site);
    let peer = |program: &str, words: &[&str]| {
        let mut command = Command::new(format!("{folder}/{program}"));
        command
            .args(words)
            .env("HOME", site.workspace.join("../home"));
        command
    };
    let (workspace, url) = (
        site.workspace.to_str().unwrap(),
        format!("{}?sslmode=disable", database.url),
    );
    let (port, key, user) = (
        format!("--port={}", sshd.port),
        format!("--key={}", sshd.data("../client")),
        format!("--user={}", site.sh("id -un").trim()),
    );
    let mut toolbox = peer(
        "node_modules/@toolbox-sdk/server-linux-x64/bin/toolbox",
        &[
            "--stdio",
            "--prebuilt",
            "postgres",
            "--disable-version-check",
        ],
    );
    toolbox
        .env("POSTGRES_HOST", "127.0.0.1")
        .env("POSTGRES_PORT", lab("LAB_PG_PORT"))
        .env("POSTGRES_DATABASE", &database.name);
    toolbox
        .env("POSTGRES_USER", "postgres")
        .env("POSTGRES_PASSWORD", "unused");
    let mut commands = [
        ("halfhalt", site.command(&["serve"])),
        (
            "rust-mcp-filesystem",
            peer("cargo/bin/rust-mcp-filesystem", &[workspace]),
        ),
        (
            "server-filesystem",
            peer("node_modules/.bin/mcp-server-filesystem", &[workspace]),
        ),
        (
            "server-postgres",
            peer("node_modules/.bin/mcp-server-postgres", &[&url]),
        ),
        ("toolbox", toolbox),
        (
            "dbhub",
            peer(
                "node_modules/.bin/dbhub",
                &["--transport", "stdio", "--dsn", &url],
            ),
        ),
        (
            "kubernetes-mcp-server",
            peer(
                "node_modules/kubernetes-mcp-server-linux-amd64/bin/kubernetes-mcp-server-linux-amd64",
                &["--kubeconfig", &lab("LAB_KUBECONFIG")],
            ),
        ),
        (
            "ssh-mcp",
            peer(
                "node_modules/.bin/ssh-mcp",
                &["--host=127.0.0.1", &port, &user, &key, "--group=dev"],
            ),
        ),
    ];
    for (name, command) in &mut commands[..2] {
        let once = |_| {
            (Instant::now(), Server::start(name, command))
                .0
                .elapsed()
                .as_secs_f64()
                * 1000.0
        };
        println!(
            "{name} starts in {:.1} ms",
            median((0..21).map(once).collect())
        );
    }
    let mut servers = commands.map(|(name, mut command)| Server::start(name, &mut command));
    let mut race = |job: &str, calls, wanted: &str, entries: &[_]| {
        race(&mut servers, job, calls, wanted, entries)
    };
    for (job, calls, wanted, (tool, their_tool), arguments) in [
        (
            "read 2 KB",
            200,
            "closing",
            ("read_file", "read_text_file"),
            json!({"path": "2k.txt"}),
        ),
        (
            "read 30 KB",
            200,
            "closing",
            ("read_file", "read_text_file"),
            json!({"path": "30k.txt"}),
        ),
        (
            "list 500 files",
            50,
            "file499",
            ("list_files", "list_directory"),
            json!({"path": "wide"}),
        ),
        (
            "glob in 10,000 files",
            2,
            "n9007",
            ("list_files", "search_files"),
            json!({"path": "deep", "glob": "**/*.sql"}),
        ),
    ] {
        let mut theirs = json!({"path": site.workspace.join(arguments["path"].as_str().unwrap())});
        arguments
            .get("glob")
            .into_iter()
            .for_each(|glob| theirs["pattern"] = glob.clone());
        race(
            job,
            calls,
            wanted,
            &[
                ("halfhalt", tool, arguments),
                ("rust-mcp-filesystem", their_tool, theirs.clone()),
                ("server-filesystem", their_tool, theirs),
            ],
        );
    }
    race(
        "grep 30 MB",
        2,
        "n9007",
        &[
            (
                "halfhalt",
                "search_files",
                json!({"path": "deep", "pattern": "rare_word"}),
            ),
            (
                "rust-mcp-filesystem",
                "search_files_content",
                json!({"path": site.workspace.join("deep"), "pattern": "*", "query": "rare_word"}),
            ),
        ],
    );
    for (job, filter) in [
        ("SQL, one row", "where id = 200"),
        ("SQL, 200 rows", "order by id limit 200"),
    ] {
        let sql = json!({"sql": format!("select * from t {filter}")});
        race(
            job,
            100,
            "row200",
            &[
                ("halfhalt", "sql_query", sql.clone()),
                ("server-postgres", "query", sql.clone()),
                ("toolbox", "execute_sql", sql.clone()),
                ("dbhub", "execute_sql", sql),
            ],
        );
    }
    for (job, command, tool, theirs) in [
        (
            "list 50 pods",
            "get pods",
            "pods_list_in_namespace",
            json!({"namespace": namespace.0}),
        ),
        (
            "one pod as YAML",
            "get pod pod49 -o yaml",
            "pods_get",
            json!({"namespace": namespace.0, "name": "pod49"}),
        ),
    ] {
        race(
            job,
            3,
            "pod49",
            &[
                ("halfhalt", "kubectl", json!({"command": command})),
                ("kubernetes-mcp-server", tool, theirs),
            ],
        );
    }
    let uname = json!({"command": "uname"});
    race(
        "SSH, uname",
        6,
        "Linux",
        &[
            ("halfhalt", "ssh_exec", uname.clone()),
            ("ssh-mcp", "read-command", uname),
        ],
    );
    let peak = peak_kilobytes(servers[0].process.id()).unwrap();
    println!(
        "halfhalt: tool list {} bytes, peak memory {peak} kB",
        servers[0].list_bytes
    );
}
