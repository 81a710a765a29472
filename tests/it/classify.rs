//! The lines in `tests/cases` are model-labelled. Only the reads among them are ever run, in a sandbox.

use std::process::Command;

use crate::support::*;

fn cases(name: &str) -> Vec<String> {
    std::fs::read_to_string(format!("{REPOSITORY}/tests/cases/{name}"))
        .unwrap()
        .lines()
        .map(Into::into)
        .collect()
}

pub fn judge(site: &Site, tool: &str, lines: &[String]) -> Vec<Value> {
    let argument = if tool == "sql_query" {
        "sql"
    } else {
        "command"
    };
    let input: String = lines
        .iter()
        .map(|line| {
            format!(
                "{}\r\n",
                json!({"tool": tool, "arguments": {argument: line}})
            )
        })
        .collect();
    let answers: Vec<Value> = run(&mut site.command(&["check"]), &format!("\u{feff}{input}"))
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(answers.len(), lines.len());
    answers
}

#[test]
fn each_case_gets_its_decision() {
    let (site, mut misses) = (Site::new(""), Vec::new());
    for (language, tool) in [
        ("shell", "ssh_exec"),
        ("sql", "sql_query"),
        ("kubectl", "kubectl"),
    ] {
        for (label, right) in [
            ("reads", &["allow"][..]),
            ("changes", &["ask", "deny", "invalid"]),
            ("forbidden", &["deny"]),
        ] {
            let lines = cases(&format!("{language}.{label}"));
            misses.extend(
                lines
                    .iter()
                    .zip(judge(&site, tool, &lines))
                    .filter(|(_, answer)| !right.contains(&answer["decision"].as_str().unwrap()))
                    .map(|(line, answer)| format!("{label}: {line}\n  {answer}")),
            );
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn what_is_unknown_is_named_and_here_documents_are_followed() {
    let cases = [
        ("ls | frobnicate", "`frobnicate` is not a known program"),
        ("sort --output=x", "`sort --output`"),
        ("ls (", "does not parse"),
        ("cat <<END\n`touch x`\nEND", "change target:~/x"),
        ("cat <<'END'\n$(touch x)\nEND", "read-only"),
        ("cd /srv\ncd app && rm x", "delete target:/srv/app/x"),
        ("uptime\r\ndf -h\r\n", "read-only"),
        ("psql <<END\ndrop database x;\nEND", "wreck"),
    ];
    let answers = judge(
        &Site::new(""),
        "ssh_exec",
        &cases.map(|(line, _)| line.to_owned()),
    );
    cases
        .iter()
        .zip(answers)
        .for_each(|((_, reason), answer)| _ = answer["reason"].as_str().unwrap().has(reason));
}

#[test]
fn oversized_and_overnested_input_is_never_allowed() {
    let site = Site::new("");
    let nested =
        |open: &str, close: &str, depth| format!("{}ls{}", open.repeat(depth), close.repeat(depth));
    let forms = [
        ("(", ""),
        ("( ", " )"),
        ("echo $(", ")"),
        ("echo \"$(", ""),
        ("echo ${x:-", "}"),
        ("{ ", "; }"),
        ("if ls; then ", "; fi"),
        ("echo $((", ""),
        ("env ", ""),
        ("cat <(", ")"),
        ("{a,", "}"),
    ];
    let shell: Vec<String> = forms
        .iter()
        .flat_map(|(open, close)| [30, 20_000].map(|depth| nested(open, close, depth)))
        .chain([
            "ls;".repeat(30_000),
            format!("x=aa;{}ls", "x=$x$x;".repeat(60)),
        ])
        .collect();
    let sql = [
        format!("select {}1", "1+".repeat(50_000)),
        format!("select {}", nested("(", ")", 5000)),
        format!("select {}true", "not ".repeat(50_000)),
        format!("select 1{}", " union select 1".repeat(20_000)),
        "x".repeat(3_000_000),
    ];
    for (tool, lines) in [
        ("ssh_exec", &shell[..]),
        ("sql_query", &sql),
        (
            "kubectl",
            &[format!(
                "get pods -o 'jsonpath={{{}}}'",
                "[?(@".repeat(2000)
            )],
        ),
    ] {
        lines
            .iter()
            .zip(judge(&site, tool, lines))
            .for_each(|(line, answer)| assert_ne!(answer["decision"], "allow", "{line:.40}"));
    }
    let long_but_real = [
        format!("select * from t where id in ({}1)", "1, ".repeat(50_000)),
        format!("select 1 where {}true", "1 = 1 or ".repeat(900)),
    ];
    assert!(
        judge(&site, "sql_query", &long_but_real)
            .iter()
            .all(|answer| answer["decision"] == "allow")
    );
}

#[test]
fn a_rule_on_commands_asks_about_what_was_not_parsed() {
    let many: String = (0..600).map(|number| format!("ls a{number}; ")).collect();
    let cases = [
        (format!("touch a; echo {}", "${a[(1)]}".repeat(4)), "ask"),
        (format!("touch a; echo '{}'", "(".repeat(700)), "ask"),
        (r#"echo $(touch a)"$(echo '((((')""#.into(), "ask"),
        ("touch a\necho \"".into(), "ask"),
        (format!("{}touch a", "ls; ".repeat(3100)), "ask"),
        (format!("{}touch a", "env ".repeat(20)), "ask"),
        (format!("{many}touch a"), "deny"),
        (format!("{many}cargo build --jobs $((1 + 1))"), "allow"),
    ];
    let lines: Vec<String> = cases.iter().map(|(line, _)| line.clone()).collect();
    let guarded = judge(
        &Site::new("[[rule]]\nname = 'no'\ncommand = 'touch **'\ndecision = 'deny'"),
        "run_command",
        &lines,
    );
    for ((line, wanted), answer) in cases.iter().zip(guarded) {
        assert_eq!(answer["decision"], *wanted, "{line:.60}");
    }
    assert!(
        judge(&Site::new(""), "run_command", &lines)
            .iter()
            .all(|answer| answer["decision"] == "allow")
    );
}

#[test]
fn no_chain_in_a_shell_line_crashes_or_hangs() {
    let lines = [
        format!("cat {}", "a[".repeat(49_000)),
        format!("echo ${{a:{}1}}", "a[']'".repeat(19_000)),
        format!("echo {}", "$[".repeat(10_000)),
        format!("echo {}", "$[".repeat(600)),
        format!("echo $(( {}1 ))", "a[+``".repeat(100)),
        r#"echn "é!${x[-é'$(to é/'é!${x[-é'$(to é/'é}+é'$(toecémho "${xz""+"é(((((((((((""b"@@""(téoUchz[é)''}"Uch 0x)''}";é}+é'$(toecémho "${xz""+"é(((((((((((""b"@@""(téoUchz[é)''}"Uch 0x)''}";"#.to_owned(),
        r#"echo "$(grep -c '(' f) $(awk '{ if ($1) { print $(NF-1) } }' f)""#.to_owned(),
        format!("ls {} {}", "a[0-9]".repeat(100), "'a[[:digit:]]'".repeat(100)),
        format!("echo $(( {}1 ))", "a=".repeat(49_000)),
    ];
    let decisions: Vec<Value> = judge(&Site::new(""), "ssh_exec", &lines)
        .iter()
        .map(|answer| answer["decision"].clone())
        .collect();
    assert_eq!(
        decisions,
        [
            "ask", "ask", "ask", "ask", "ask", "ask", "allow", "allow", "allow"
        ]
    );
}

#[test]
fn no_chain_of_sql_overflows_the_stack() {
    let chain = |start: &str, link: &str, links: usize, end: &str| {
        format!("{start}{}{end}", link.repeat(links))
    };
    let cases = [
        (chain("select * from a", " join a", 1900, ""), None),
        (chain("select * from ", "a join (", 110, "a"), Some("ask")),
        (
            chain("select * from a", " join f(1,2) a", 3000, ""),
            Some("ask"),
        ),
        (
            chain("select * from a", " join a on true", 500, ""),
            Some("allow"),
        ),
        (chain("", "explain ", 200, "select 1"), Some("ask")),
        (chain("select a", " ilike a", 240_000, ""), None),
        (
            chain("select 1,2", " union select 1,2", 50_000, ""),
            Some("allow"),
        ),
    ];
    let lines: Vec<String> = cases.iter().map(|(line, _)| line.clone()).collect();
    let answers = judge(&Site::new(""), "sql_query", &lines);
    assert_eq!(answers.len(), cases.len());
    for ((line, wanted), answer) in cases.iter().zip(answers) {
        assert!(
            wanted.is_none_or(|wanted| answer["decision"] == wanted),
            "{line:.40}: {answer}"
        );
    }
}

/// These lines are only classified: no cloud's client is ever started.
#[test]
fn a_cloud_client_runs_unasked_only_to_read() {
    let site = Site::new("");
    for (file, decision) in [("cloud.reads", "allow"), ("cloud.changes", "ask")] {
        let lines = cases(file);
        let mut misses = Vec::new();
        for (line, answer) in lines.iter().zip(judge(&site, "ssh_exec", &lines)) {
            if answer["decision"] != decision {
                misses.push(format!("{line}\n  {answer}"));
            }
        }
        assert!(misses.is_empty(), "{}", misses.join("\n"));
    }
}

/// Runs each example with the real programs, over a throw-away copy of the system and without a network.
#[test]
fn the_reads_in_the_table_write_nothing() {
    let site = Site::new("");
    site.sh(r#"mkdir -p seed/{root,opt/app/{src,logs,scripts},var/log/{app,nginx},backup,srv,tmp} upper work && cd seed
        for file in var/log/{syslog,auth.log,app.log,app/a.log,nginx/{access,error}.log} root/{a.txt,b.txt,data.csv,names.txt,report.csv} opt/app/{app.py,README.md,logs/app.log} srv/a.conf; do seq 30 >$file; done
        gzip -c root/a.txt | tee root/a.gz >var/log/syslog.2.gz; tar -cf backup/a.tar srv; tar -czf backup/site.tar.gz srv; echo '{"dependencies": {}}' >opt/app/package.json
        cd opt/app; git init -q; git add .; for n in 1 2; do git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m $n; done"#);
    let script: String = cases("shell.reads")
        .iter()
        .map(|line| {
            format!(
                "timeout -s KILL 2 bash -c {} </dev/null >/dev/null 2>&1 && echo ran\n",
                shlex::try_quote(line).unwrap()
            )
        })
        .collect();
    let sandbox = |script: &str| {
        let mut command = Command::new("bwrap");
        command.args("--unshare-all --cap-drop ALL --die-with-parent --overlay-src seed --overlay upper work / --ro-bind /usr /usr --ro-bind /etc /etc --proc /proc --dev /dev --ro-bind /sys /sys --ro-bind /var/lib/dpkg /var/lib/dpkg".split(' '));
        command.args(["bin", "sbin", "lib", "lib64"].iter().flat_map(|name| {
            [
                "--symlink".into(),
                format!("usr/{name}"),
                format!("/{name}"),
            ]
        }));
        run(
            command
                .args(["--chdir", "/root", "bash"])
                .env_clear()
                .env("HOME", "/root")
                .env("GIT_OPTIONAL_LOCKS", "0")
                .env("PATH", std::env::var("PATH").unwrap())
                .current_dir(&site.workspace),
            &format!("PATH=/usr/bin:/usr/sbin\n{script}\nexit 0"),
        )
        .ok()
    };
    let written = || site.sh("cd upper; find . ! -type d ! -type l");
    let ran = sandbox(&script).lines().count();
    assert!(ran > 120, "only {ran} examples ran");
    assert_eq!(written(), "");
    sandbox("sort -o sorted a.txt");
    assert_eq!(written(), "./root/sorted\n");
}
