//! Writes of long content, and messages that are too long.

use std::io::Write;

use crate::support::*;

const ASKING: &str = "[workspace]\nmodifying = 'ask'";

/// Each kind of character and escape, at every offset.
fn mixed(bytes: usize) -> String {
    let (mut dice, mut text) = (Dice(7), String::new());
    while text.len() < bytes {
        text += *dice.pick(&[
            "a", "é", "漢", "😀", "\"", "\\", "\\\\u00", "\n", "\r\n", "\r", "\t", "\u{1}",
            "\"}}}", "\u{feff}",
        ]);
    }
    text
}

/// As Python sends it.
fn in_ascii(json: &str) -> String {
    json.encode_utf16()
        .map(|unit| {
            if unit < 128 {
                char::from(unit as u8).into()
            } else {
                format!("\\u{unit:04x}")
            }
        })
        .collect()
}

fn with_arguments(members: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":900,"method":"tools/call","params":{{"name":"write_file","arguments":{{{members}}}}}}}"#
    )
}

fn send(client: &mut Client, members: &str) -> Reply {
    client.send(&with_arguments(members));
    client.finish(900)
}

#[test]
fn long_content_arrives_byte_for_byte_on_each_transport() {
    let (site, text) = (Site::new(""), mixed(1_500_000));
    let (mut client, web, token) = (site.client(), site.web(&[]), site.token("writer"));
    let (plain, ascii) = (json!(text).to_string(), in_ascii(&json!(text).to_string()));
    client.write("a", &text).is("ran");
    send(
        &mut client,
        &format!(r#""content" : {ascii} , "path":"b","why":"a \"reason\"""#),
    )
    .is("ran");
    send(
        &mut client,
        &format!(
            r#""why":"{}","path":"c","content":{plain}"#,
            "w".repeat(300_000)
        ),
    )
    .is("ran");
    http::call(
        &web.address,
        &token,
        "write_file",
        json!({"path": "d", "content": text}),
    )
    .is("ran");
    let stateless =
        http::stateless(json!({"name": "write_file", "arguments": {"path": "e", "content": text}}));
    Reply::of(&Client::spawn(&mut site.command(&["serve"])).request("tools/call", stateless))
        .is("ran");
    for name in ["a", "b", "c", "d", "e"] {
        assert!(site.read(name) == text, "{name}");
    }
    let hash = site.sh("sha256sum a | cut -c-12");
    assert_eq!(
        site.sh(&format!(
            "cat ../state/audit/* | grep -c 'MB, sha256 {}'",
            hash.trim()
        )),
        "10\n"
    );
}

#[test]
fn only_the_content_that_counts_is_written() {
    let (site, long) = (Site::new(""), "x".repeat(900_000));
    let mut client = site.client();
    send(
        &mut client,
        &format!(r#""path":"a","content":"{long}","content":"later""#),
    )
    .is("ran");
    send(
        &mut client,
        &format!(r#""path":"b","content":"earlier","content":"{long}""#),
    )
    .is("ran");
    send(
        &mut client,
        &format!(r#""path":"c","content":"own"}},"_meta":{{"content":"{long}""#),
    )
    .is("ran");
    send(
        &mut client,
        &format!(r#""path":"d","content":"{}""#, "\\u00e9".repeat(100_000)),
    )
    .is("ran");
    assert!(
        ["a", "b", "c", "d"].map(|name| site.read(name))
            == ["later", &long, "own", &"é".repeat(100_000)]
    );
    client
        .call("read_file", json!({"path": "a", "content": long}))
        .is("failed")
        .has("unknown argument `content`");
}

#[test]
fn long_content_that_is_malformed_or_too_long_changes_nothing() {
    let (site, long) = (Site::new(""), "x".repeat(900_000));
    let mut client = site.write("a", "kept").client();
    for flaw in [&b"\\q"[..], b"\\ud83d", b"\t", b"\xe9", b"\""] {
        let message = with_arguments(&format!(r#""path":"a","content":"{long}|{long}""#)) + "\n";
        let (start, end) = message.split_once('|').unwrap();
        client
            .input
            .as_mut()
            .unwrap()
            .write_all(&[start.as_bytes(), flaw, end.as_bytes()].concat())
            .unwrap();
        client
            .receive(|answer| answer.get("error").is_some())
            .to_string()
            .has("-32700")
            .has("not valid JSON");
    }
    let (web, token) = (site.web(&[]), format!("Bearer {}", site.token("writer")));
    let flawed = with_arguments(&format!(r#""path":"a","content":"{long}\q{long}""#));
    let (status, answer) = http::request(
        &web.address,
        "POST /mcp",
        &[("Authorization", &token)],
        &flawed,
    );
    assert_eq!(status, 400);
    answer.has("-32700").has("invalid escape");
    for before in [255_990, 512_000, 899_999] {
        client
            .write(
                "a",
                &format!("{}[halfhalt:masked]{}", &long[..before], &long[before..]),
            )
            .is("failed")
            .has("hidden secret");
    }
    client
        .write("a", &"x".repeat(16_000_001))
        .is("failed")
        .has("longer than 16.0 MB");
    client.send(&with_arguments(&format!(
        r#""path":"a","content":"{}""#,
        "x".repeat(41_000_000)
    )));
    client
        .receive(|answer| answer["id"] == 900)
        .to_string()
        .has("longer than 40 MB");
    client.send(&json!({"params": {"content": "x".repeat(41_000_000)}, "method": "tools/call", "id": "last"}));
    client
        .receive(|answer| answer["id"] == "last")
        .to_string()
        .has("longer than 40 MB");
    assert_eq!(site.read("a"), "kept");
    client.write("a", &long).is("ran");
}

#[test]
fn an_approval_covers_exactly_the_long_content_that_was_shown() {
    let (site, text) = (Site::new(ASKING), mixed(700_000));
    let held = site.client().write("a", &text).is("held");
    let mut client = site.client();

    let members = format!(
        r#""why":"{}","path":"a","content":{}"#,
        "w".repeat(400_000),
        json!(text)
    );
    assert_eq!(send(&mut client, &members).is("held").id, held.id);
    site.confirm(&["approve", &held.id]);
    let other = client.write("a", &format!("{text}!")).is("held");
    client
        .call("run_approved", json!({"id": held.id}))
        .is("ran");
    assert!(site.read("a") == text);
    assert_eq!(
        site.sh("ls ../state/requests"),
        format!("{0}.content\n{0}.json\n", other.id)
    );
    site.confirm(&["approve", &other.id]);
    site.sh("rm ../state/requests/*.content");
    client
        .call("run_approved", json!({"id": other.id}))
        .is("failed")
        .has("could not be taken in");
    assert!(site.read("a") == text);
}

#[test]
fn long_content_takes_the_files_encoding_and_line_ends() {
    let (site, text) = (Site::new(""), mixed(1_500_000));
    let mut client = site
        .write("a", "a\r\n")
        .write("b", b"\xff\xfeb\0\n\0")
        .client();
    // A line end and a character lie across the first two cuts.
    let text = format!("{}\r\n{}é{text}", "x".repeat(255_999), "x".repeat(255_998));
    client.write("a", &text).is("ran");
    assert!(site.read("a") == text.replace("\r\n", "\n").replace('\n', "\r\n"));
    client.write("b", &format!("\u{feff}{text}")).is("ran");
    let wide: Vec<u8> = [0xfeff]
        .into_iter()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    assert!(std::fs::read(site.workspace.join("b")).unwrap() == wide);
}

#[test]
fn a_preview_tells_very_long_lines_apart() {
    let (site, line) = (Site::new(ASKING), "é漢 ".repeat(300_000));
    let mut client = site.client();
    let cases = [
        (
            format!("{line}a\nend\n"),
            format!("{line}b\nend\n"),
            "1 line added, 1 removed",
        ),
        (
            format!("{line}\nend\n"),
            format!("first\n{line}\nend\n"),
            "1 line added, 0 removed",
        ),
        (
            format!("{line}a"),
            format!("{line}b"),
            "1 line added, 1 removed",
        ),
        (
            format!("{line}\n{line}"),
            format!("é\n{line}\n{line}"),
            "1 line added, 0 removed",
        ),
    ];
    for (index, (before, after, tally)) in cases.iter().enumerate() {
        site.write(&format!("f{index}"), before);
        site.prompt(&client.write(&format!("f{index}"), after).is("held"))
            .has(tally);
    }
}

#[test]
fn a_preview_takes_a_lone_carriage_return_for_a_line_end() {
    let (site, rows) = (Site::new(ASKING), |last: usize| {
        String::from_iter((1..=last).map(|row| format!("row {row},some value\r")))
    });
    let mut client = site.write("a", rows(60_000)).client();
    site.prompt(&client.write("a", &rows(50_000)))
        .has("0 lines added, 10,000 removed");
    site.prompt(&client.edit("a", "row 55000,some", "row 55000,new"))
        .has("@@ -54997,7 +54997,7 @@")
        .has("\n+row 55000,new");
    site.prompt(&client.write("b", &"\r".repeat(700_000)))
        .has("700,000 lines added");
}
