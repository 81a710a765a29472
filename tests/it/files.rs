use crate::support::*;

const TOKEN: &str = concat!("ghp_", "abcdefghijklmnopqrstuvwxyz0123456789");

#[test]
fn with_no_arguments_it_serves_the_current_folder_but_not_root_or_home() {
    let site = Site::new("");
    site.write("a.txt", "hello");
    assert_eq!(
        Client::start(site.bare().arg("serve"), false)
            .read("a.txt")
            .is("ran")
            .text,
        "hello"
    );
    for folder in ["/".into(), site.top.join("home")] {
        run(site.bare().arg("serve").current_dir(folder), "")
            .fails()
            .has("--workspace");
    }
    let mut named = Client::start(site.bare().args(["serve", "--workspace", "~"]), false);
    named.call("list_files", json!({})).is("ran");
    named.read(".local/state/halfhalt/head").is("denied");
}

#[test]
fn no_path_leaves_the_workspace() {
    let site = Site::new("");
    site.write("../workspace-2/secret.txt", "outside").sh(
        "ln -s ../workspace-2 linked; ln -s ../workspace-2/secret.txt link.txt; ln -s ../workspace-2/new.txt dangling",
    );
    let sibling = site.top.join("workspace-2/secret.txt");
    for (number, path) in [
        "../workspace-2/secret.txt",
        sibling.to_str().unwrap(),
        "link.txt",
        "linked/secret.txt",
        "linked/new.txt",
        "dangling",
        "missing/../../workspace-2/x",
    ]
    .into_iter()
    .enumerate()
    {
        let mut client = Client::start(
            &mut site.command(&["serve", "--agent", &format!("agent{number}")]),
            false,
        );
        client
            .read(path)
            .is("denied")
            .has("RECUSE/0.3 deny;")
            .has("outside the workspace");
        client.write(path, "x").is("denied");
    }
    site.client()
        .call("search_files", json!({"pattern": "outside"}))
        .is("ran")
        .has("No match");
    assert_eq!(
        site.sh("ls ../workspace-2; cat ../workspace-2/*"),
        "secret.txt\noutside"
    );
}

#[test]
fn a_link_swapped_in_after_the_check_is_not_followed() {
    let site = Site::new(UNLIMITED);
    site.write("../outside/f.txt", "OUTSIDE")
        .write("real/f.txt", "inside")
        .sh("ln -s ../outside other");
    let (mut client, done) = (site.client(), std::sync::atomic::AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(std::sync::atomic::Ordering::Relaxed) {
                rustix::fs::renameat_with(
                    rustix::fs::CWD,
                    site.workspace.join("real"),
                    rustix::fs::CWD,
                    site.workspace.join("other"),
                    rustix::fs::RenameFlags::EXCHANGE,
                )
                .unwrap();
            }
        });
        let texts: Vec<String> = (0..60)
            .flat_map(|_| {
                [
                    client.write("real/new.txt", "x").text,
                    client.read("real/f.txt").text,
                ]
            })
            .collect();
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        texts.concat().lacks("OUTSIDE");
    });
    assert_eq!(site.sh("ls ../outside"), "f.txt\n");
}

#[test]
fn links_inside_are_judged_by_both_names_and_a_linked_root_works() {
    let site = Site::new("");
    site.write("a.txt", "plain")
        .write("conf/.env", "KEY=1")
        .write("settings", "KEY=2")
        .sh("ln -s conf/.env innocent; ln -s settings .env; ln -s $PWD/a.txt absolute; ln -s workspace ../root");
    let root = site.top.join("root");
    let mut client = Client::start(
        &mut site.command(&["serve", "--workspace", root.to_str().unwrap()]),
        false,
    );
    for path in [
        "a.txt",
        "absolute",
        root.join("a.txt").to_str().unwrap(),
        site.workspace.join("a.txt").to_str().unwrap(),
    ] {
        client.read(path).is("ran").has("plain");
    }
    client.read("innocent").is("denied");
    client.read(".env").is("denied");
    client.write("absolute", "new").is("ran");
    assert_eq!(site.sh("test -L absolute; cat a.txt"), "new");
}

#[test]
fn edits_keep_line_ends_marks_and_modes() {
    let site = Site::new("");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(bytes)
            .collect::<Vec<u8>>()
    };
    type Form<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let forms: [Form; 5] = [
        &|text| text.into(),
        &|text| text.replace('\n', "\r\n").into(),
        &|text| format!("\u{feff}{text}").into(),
        &|text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        &|text| utf16(text, u16::to_be_bytes),
    ];
    let mut client = site.client();
    for (number, form) in forms.iter().enumerate() {
        let name = format!("résumé {number} 文件.sh");
        site.write(&name, form("één\ntwo\n三")).sh("chmod 751 *");
        assert_eq!(client.read(&name).text, "één\ntwo\n三");
        client
            .call("search_files", json!({"pattern": "^two$", "path": name}))
            .has(":2:two");
        client.edit(&name, "één\ntwo", "$1\n${0}\nmore").is("ran");
        assert_eq!(
            std::fs::read(site.workspace.join(&name)).unwrap(),
            form("$1\n${0}\nmore\n三")
        );
        client.write(&name, "a\nb\n").is("ran");
        assert_eq!(
            std::fs::read(site.workspace.join(&name)).unwrap(),
            form("a\nb\n")
        );
        assert_eq!(site.sh(&format!("stat -c %a '{name}'")), "751\n");
    }
    site.write("mixed", "a\r\nb\nc\r\n");
    client.edit("mixed", "b", "x\ny").is("ran");
    assert_eq!(site.read("mixed"), "a\r\nx\ny\nc\r\n");
}

#[test]
fn an_unclear_edit_changes_nothing() {
    let site = Site::new("");
    site.write("a.txt", "x = 1\nx = 1\naaa\n")
        .write("latin1.txt", b"caf\xe9 au lait\n");
    let mut client = site.client();
    client
        .edit("a.txt", "x = 1", "y")
        .is("failed")
        .has("2 times (lines 1, 2)");
    client.edit("a.txt", "aa", "y").is("failed");
    client.edit("a.txt", "z", "y").is("failed").has("not found");
    client.edit("a.txt", "", "y").is("failed");
    client
        .edit("latin1.txt", "lait", "thé")
        .is("failed")
        .has("not UTF-8");
    client
        .read("latin1.txt")
        .is("ran")
        .has("au lait")
        .has("not UTF-8");
    client.write("latin1.txt", "caf\u{fffd}").is("failed");
    assert_eq!(
        (
            site.read("a.txt").as_str(),
            site.sh("wc -c <latin1.txt").as_str()
        ),
        ("x = 1\nx = 1\naaa\n", "13\n")
    );
    client
        .call(
            "edit_file",
            json!({"path": "a.txt", "old": "x = 1", "new": "y", "all": true}),
        )
        .is("ran")
        .has("2 places");
}

#[test]
fn reads_come_in_windows_and_never_cut_a_character() {
    let site = Site::new("[limits]\noutput_bytes = 1001");
    site.write(
        "lines",
        (1..=100_000)
            .map(|number| format!("line {number}\n"))
            .collect::<String>(),
    )
    .write("wide", "語".repeat(5000));
    let mut client = site.client();
    let mut window = |offset: i64, limit: u64| {
        client.call(
            "read_file",
            json!({"path": "lines", "offset": offset, "limit": limit}),
        )
    };
    assert!(
        window(70_000, 2)
            .has("offset=70002")
            .text
            .starts_with("line 70000\nline 70001\n[")
    );
    assert_eq!(window(-2, 5).text, "line 99999\nline 100000\n");
    assert!(window(-60_000, 1).text.starts_with("line 40001\n"));
    window(100_001, 1).is("failed").has("only 100,000 lines");
    for path in ["lines", "wide"] {
        assert!(
            client
                .read(path)
                .is("ran")
                .has("offset=")
                .lacks("\u{fffd}")
                .text
                .len()
                <= 1001
        );
    }
}

#[test]
fn images_come_as_images_and_other_things_get_a_message() {
    let site = Site::new("");
    site.write("a.png", b"\x89PNG\r\n\x1a\n\0\0")
        .write("a.bin", b"\0\x01\x02")
        .write("src/main.rs", "")
        .sh("mkfifo pipe");
    let mut client = site.client();
    assert_eq!(
        client.read("a.png").raw["content"][0],
        json!({"type": "image", "data": "iVBORw0KGgoAAA==", "mimeType": "image/png"})
    );
    client.read("a.bin").is("failed").has("binary");
    client.read("pipe").is("failed").has("pipe");
    client.write("pipe", "x").is("failed").has("pipe");
    client.read("src").is("failed").has("list_files");
    client
        .read("src/mian.rs")
        .is("failed")
        .has("did you mean `src/main.rs`?");
}

#[test]
fn listing_and_search_respect_gitignore_and_say_what_they_left_out() {
    let site = Site::new("[limits]\noutput_bytes = 2000");
    site.write(".gitignore", "\u{feff}target/\r\n*.log\r\n!keep.log")
        .write("target/a.rs", "needle")
        .write("src/a.rs", "needle")
        .write("src/b.log", "needle")
        .write("src/keep.log", "needle")
        .write("src/.env", "needle");
    let mut client = site.client();
    client
        .call("list_files", json!({}))
        .has("src/\n")
        .lacks("a.rs")
        .lacks("target/")
        .has("1 path ignored");
    client
        .call("list_files", json!({"glob": "*.rs"}))
        .has("src/a.rs")
        .lacks("target/a.rs");
    client
        .call("list_files", json!({"path": "target"}))
        .has("target/a.rs");
    client
        .call("search_files", json!({"pattern": "needle", "path": "src"}))
        .has("src/a.rs:1:needle\nsrc/keep.log:1:needle\n")
        .lacks(".env")
        .has("1 path skipped");
    client
        .call("search_files", json!({"pattern": "("}))
        .is("failed")
        .has("regex");
    site.sh("for folder in $(seq 10 39); do mkdir -p many/$folder; for file in $(seq 10 39); do echo hit >many/$folder/$file; done; done");
    let mut listed = Vec::new();
    while listed.len() < 930 {
        listed.extend(
            client
                .call(
                    "list_files",
                    json!({"path": "many", "depth": 2, "offset": listed.len()}),
                )
                .is("ran")
                .text
                .lines()
                .filter(|line| !line.starts_with('['))
                .map(str::to_owned),
        );
    }
    assert!(listed.len() == 930 && listed.is_sorted_by(|a, b| a < b));
    assert!(
        client
            .call("search_files", json!({"pattern": "hit"}))
            .has("more matches were cut")
            .text
            .starts_with("many/10/10:1:hit\nmany/10/11:1:hit\n")
    );
}

#[test]
fn secrets_are_masked_and_cannot_be_probed_or_overwritten() {
    let site = Site::new("[postgres.db]\nurl = \"postgresql://me:correct-horse@127.0.0.1:1/db\"");
    site.sh("openssl genpkey -algorithm ed25519 >note.txt");
    let (key, content) = (
        site.read("note.txt"),
        format!("token = {TOKEN}\npassword correct-horse\nname = old\n"),
    );
    site.write("app.conf", &content);
    let mut client = site.client();
    let masked = client
        .read("app.conf")
        .lacks(TOKEN)
        .lacks("correct-horse")
        .has("[halfhalt:masked]")
        .text;
    client
        .call("read_file", json!({"path": "note.txt", "offset": 2}))
        .lacks(key.lines().nth(1).unwrap());
    client
        .call("search_files", json!({"pattern": "ghp_abc|MC4CAQ"}))
        .has("No match");
    client
        .write("app.conf", &masked)
        .is("failed")
        .has("would overwrite");
    client
        .edit("app.conf", "ghp_abc", "ghp_abc")
        .is("failed")
        .has("not found");
    client
        .edit("note.txt", "BEGIN PRIVATE", "")
        .is("failed")
        .has("expose");
    let long = "QUJD".repeat(400);
    site.write(
        "long.txt",
        format!(
            "{}\n-----BEGIN PRIVATE KEY-----\n{long}\n-----END PRIVATE KEY-----\n",
            &long[..1200]
        ),
    );
    client
        .edit("long.txt", "BEGIN PRIVATE", "")
        .is("failed")
        .has("expose");
    client.edit("app.conf", "old", "new").is("ran");
    assert_eq!(site.read("app.conf"), content.replace("old", "new"));
    client
        .call(
            "write_file",
            json!({"path": "b", "content": "private words", "why": TOKEN}),
        )
        .is("ran");
    site.sh("cat ../state/audit/*")
        .lacks(TOKEN)
        .lacks("private words");
}

#[test]
fn a_secret_cannot_be_renamed_into_view_and_files_that_programs_obey_ask() {
    let site = Site::new("");
    site.write("app/.env", "KEY=1")
        .write("app/.env.example", "KEY=")
        .write("hooks/pre-commit", "x")
        .write("a", "a")
        .write("b", "b");
    let mut client = site.client();
    client.read("app/.env.example").is("ran");
    client.rename("app", "other").is("denied");
    client.rename("hooks", ".git/hooks").is("held");
    client.write(".github/workflows/ci.yml", "x").is("held");
    client.write("sub/agents.MD", "x").is("held");
    client.rename("a", "b").is("failed").has("exists");
    client.delete(".").is("failed");
}

#[test]
fn a_read_only_folder_and_our_own_files_are_closed() {
    let site = Site::new("");
    site.write("docs/a.txt", "manual")
        .write("../other/b.txt", "other");
    let mut client = Client::start(
        &mut site.command(&[
            "serve",
            "--workspace",
            site.top.to_str().unwrap(),
            "--read-only",
            "docs",
        ]),
        false,
    );
    client.read("workspace/docs/a.txt").is("ran");
    client
        .write("workspace/docs/a.txt", "x")
        .is("denied")
        .has("read-only");
    client.delete("workspace").is("failed");
    client.read("policy.toml").is("denied");
    client.write("state/tokens.json", "x").is("denied");
    client
        .call("search_files", json!({"pattern": "halfhalt|other"}))
        .has("other/b.txt")
        .lacks("audit");
}

#[test]
fn undo_puts_back_writes_moves_and_deletes_unless_someone_came_between() {
    let site = Site::new("");
    site.write("a.txt", "one");
    let mut client = site.client();
    client.write("a.txt", "two").is("ran");
    client.rename("a.txt", "new/b.txt").is("ran");
    let held = client.delete("new");
    site.prompt(&held)
        .has("deletes 1 file and 1 folder")
        .has("How much: 3 bytes")
        .has("can be undone");
    site.approve(&mut client, &held).is("ran");
    site.cli(&["undo"]).fails().has("restore").has("--yes");
    site.confirm(&["undo"]);
    site.undo().ok();
    assert_eq!(site.sh("ls; cat a.txt"), "a.txt\ntwo");
    site.write("a.txt", "theirs");
    site.undo().fails().has("has changed since");
    site.write("a.txt", "two");
    site.cli(&["undo", "1", "--yes"]).ok();
    assert_eq!(site.read("a.txt"), "one");
    site.undo().fails().has("nothing to undo");
    assert_eq!(
        site.log()
            .iter()
            .filter(|record| record["event"] == "undo" && record["outcome"] == "ran")
            .count(),
        3
    );
}

#[test]
fn bad_input_gets_a_clear_error_and_the_server_goes_on() {
    let site = Site::new("");
    site.write("a.txt", "kept");
    let mut client = site.client();
    for (line, code) in [
        ("{not json".to_owned(), -32700),
        ("[".repeat(100_000), -32700),
        ("[1]".into(), -32600),
        ("x".repeat(41_000_000), -32600),
    ] {
        client.send(&line);
        assert_eq!(
            client.receive(|message| message.get("error").is_some())["error"]["code"],
            code
        );
    }
    client
        .call("delete_file", json!({"paths": ["a.txt"], "dry_run": true}))
        .is("failed")
        .has("unknown argument `dry_run`");
    client
        .call("read_file", json!({"path": 7}))
        .is("failed")
        .has("path (string)");
    client
        .call("read_fiel", json!({}))
        .is("failed")
        .has("did you mean `read_file`?");
    client.read("a\0b").is("failed");
    client.read(&"a/".repeat(3000)).is("failed").has("4096");
    assert!(client.request("no/such", json!({})).get("error").is_some());
    client.read("a.txt").is("ran").has("kept");
    assert_eq!(site.log().len(), 6);
}
