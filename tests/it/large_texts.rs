//! Edits and previews of large files.

use crate::support::*;

/// Where the first stretch would end, if nothing were in the way.
const FIRST_CUT: usize = 256_000 - 16_384;
const ASKING: &str = "[workspace]\nmodifying = 'ask'";

fn numbered(range: std::ops::Range<usize>) -> String {
    range
        .map(|number| {
            format!("fn café_{number}() {{\n    a line of the body, long enough to fill it\n}}\n")
        })
        .collect()
}

fn utf16(text: &str) -> Vec<u8> {
    [0xfeff]
        .into_iter()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn an_edit_finds_every_place_however_the_file_is_saved() {
    let (site, text) = (Site::new(""), numbered(0..9000));
    let mut client = site.client();
    let savings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| utf16(&text.replace('\n', "\r\n")),
        |text| text.replace('\n', " ").into(),
    ];
    for (index, save) in savings.iter().enumerate() {
        // Together these cross every line end.
        for (old, new) in [
            ("{\n    a line", "{\n\n  the line"),
            ("it\n}\nfn café", "it\n}\n\nfn thé"),
        ] {
            let (name, places) = (format!("f{index}"), text.matches(old).count());
            let typed = |text: &str| {
                if index == 3 {
                    text.replace('\n', " ")
                } else {
                    text.into()
                }
            };
            site.write(&name, save(&text));
            let arguments =
                json!({"path": name, "old": typed(old), "new": typed(new), "all": true});
            client
                .call("edit_file", arguments)
                .is("ran")
                .has(if places == 9000 { "9,000" } else { "8,999" });
            assert!(
                std::fs::read(site.workspace.join(name)).unwrap() == save(&text.replace(old, new)),
                "{index} {old}"
            );
        }
    }
}

#[test]
fn a_complaint_counts_across_the_whole_file() {
    let text = format!("twice\n{}twice\nonce\n", numbered(0..9000));
    let site = Site::new("");
    let mut client = site
        .write("a", &text)
        .write("b", [text.as_bytes(), b"\xe9"].concat())
        .client();
    client
        .edit("a", "twice", "x")
        .is("failed")
        .has("2 times (lines 1, 27002)");
    client
        .edit("a", "once\nmore", "x")
        .is("failed")
        .has("at line 27003");
    client
        .edit("b", "café_1(", "x")
        .is("failed")
        .has("not UTF-8");
    assert!(site.read("a") == text);
}

#[test]
fn a_secret_where_a_stretch_would_end_stays_hidden() {
    let site = Site::new(ASKING);
    let mut client = site.client();
    let body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj\n";
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----\n",
        body.repeat(30)
    );
    let entry = format!("client-key-data:\n  {body}");
    for (index, (secret, lead, before_cut)) in [
        (&key, "BEGIN", 30),
        (&key, "BEGIN", 1000),
        (&key, "BEGIN", 1990),
        (&entry, "client-key", 20),
    ]
    .iter()
    .enumerate()
    {
        let start = format!(
            "{}\n",
            "a short line\n"
                .repeat(20_000)
                .split_at(FIRST_CUT - before_cut - 1)
                .0
        );
        let name = format!("f{index}");
        site.write(
            &name,
            format!("{start}{secret}last\n{}", "more\n".repeat(10_000)),
        );
        client
            .edit(&name, "MIIEvQ", "x")
            .is("failed")
            .has("was not found");
        client
            .edit(&name, lead, "x")
            .is("failed")
            .has("would expose");
        site.prompt(&client.write(&name, &start).is("held"))
            .has("[halfhalt:masked]")
            .lacks("MIIEvQ");
    }
}

#[test]
fn a_preview_counts_and_numbers_lines_as_one_diff_would() {
    let site = Site::new(ASKING);
    let mut client = site.client();
    let (text, block) = (numbered(0..9000), "something else\n".repeat(40_000));
    let with_block = format!("{}{block}{}", numbered(0..4000), numbered(4000..9000));
    let cases = [
        (
            &text,
            text.replace("café_8000(", "thé("),
            "1 line added, 1 removed",
            "@@ -23998,7 +23998,7 @@",
        ),
        (
            &text,
            text.replace("00() {", "00() {\n\n"),
            "178 lines added, 0 removed",
            "@@ -599,6 +601,8 @@",
        ),
        (
            &text,
            with_block.clone(),
            "40,000 lines added, 0 removed",
            "more lines not shown",
        ),
        (
            &with_block,
            text.clone(),
            "0 lines added, 40,000 removed",
            "-something else",
        ),
        (
            &block,
            block.trim_end().to_owned(),
            "1 line added, 1 removed",
            "No newline at end of file",
        ),
    ];
    for (index, (before, after, tally, shown)) in cases.iter().enumerate() {
        let name = format!("f{index}");
        site.write(&name, before);
        let held = client.write(&name, after).is("held");
        site.prompt(&held).has(tally).has(shown);
        site.approve(&mut client, &held).is("ran");
        assert!(site.read(&name) == *after);
    }
}

#[test]
fn an_edit_exposes_no_secret_in_another_stretch() {
    let site = Site::new("");
    let (mut client, token) = (site.client(), format!("ghp_{}", "A1b2".repeat(9)));
    let (start, end) = (".\n".repeat(FIRST_CUT / 2 - 6), ".\n".repeat(20_000));
    site.write("a", format!("{start}token\n{token}\n{end}"));
    client
        .edit("a", "token\n", "token")
        .is("failed")
        .has("would expose");
    client.edit("a", "token\n", "key\n").is("ran");
    // Here the stretches between the two vanish.
    site.write(
        "b",
        format!("token{}{token}\n{end}", "\n".repeat(4 * FIRST_CUT)).replace(".\n", ". "),
    );
    client
        .call(
            "edit_file",
            json!({"path": "b", "old": "\n", "new": "", "all": true}),
        )
        .is("failed")
        .has("would expose");
}

#[test]
fn a_first_line_longer_than_a_stretch_gives_its_line_end() {
    let (site, rest) = (Site::new(""), "x".repeat(600_000) + "\r\nb\r\n");
    site.write("a", format!("mark{rest}"))
        .client()
        .edit("a", "mark", "a\nb")
        .is("ran");
    assert!(site.read("a") == format!("a\r\nb{rest}"));
}

#[test]
fn a_commands_diff_covers_the_whole_file_or_says_that_it_is_missing() {
    let site = Site::new(ASKING);
    let mut client = site.client();
    site.sh("seq 300000 >a; cp a b; truncate -s 40M c");
    site.prompt(&client.run("sed -i s/^290000$/changed/ a"))
        .has("-290000\n+changed");
    site.prompt(&client.run("sed -i '1i first' b"))
        .has("+first")
        .lacks("\n-1");
    site.prompt(&client.run("echo more >>c"))
        .has("c is too large for a diff");
}
