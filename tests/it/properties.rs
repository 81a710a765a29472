//! Seeded property tests of the classifiers, path confinement, the signal parser and undo of files.

use halfhalt::gate::signal::{Directive, Signal};

use crate::classify::judge;
use crate::support::*;

#[test]
fn a_change_is_seen_wherever_it_is_nested_and_a_read_stays_one() {
    let wrappers = [
        "ls; X",
        "X | wc -l",
        "true && X",
        "echo \"$( X )\"",
        "( :; X )",
        "{ X; }",
        "if true; then X; fi",
        "for i in a b; do X; done",
        "cat <(X)",
        "while false; do X; done",
        "case a in (a) X;; esac",
        "x=$( X )",
        "sh -c Q",
        "timeout 5 bash -c Q",
    ];
    let mut dice = Dice(1);
    let mut wrap = |core: &str| {
        (0..dice.roll(3) + 1).fold(core.to_owned(), |inner, _| {
            dice.pick(&wrappers)
                .replace('X', &inner)
                .replace('Q', &format!("'{}'", inner.replace('\'', r"'\''")))
        })
    };
    let changes: Vec<String> = [
        "touch f",
        "ls >f",
        "sort -o f g",
        "sed -n 'w f' g",
        "nosuch",
    ]
    .iter()
    .cycle()
    .take(1500)
    .map(|core| wrap(core))
    .collect();
    let reads: Vec<String> = ["uptime", "grep 'rm -rf /; x' f"]
        .iter()
        .cycle()
        .take(300)
        .map(|core| wrap(core))
        .collect();
    let site = Site::new("");
    changes
        .iter()
        .zip(judge(&site, "ssh_exec", &changes))
        .for_each(|(line, answer)| assert_ne!(answer["decision"], "allow", "{line}"));
    // The parser cannot tell the brackets of `case` from others around it, so those lines ask.
    reads
        .iter()
        .zip(judge(&site, "ssh_exec", &reads))
        .filter(|(line, _)| !line.contains("case"))
        .for_each(|(line, answer)| assert_eq!(answer["decision"], "allow", "{line}: {answer}"));
}

#[test]
fn shell_soup_that_is_allowed_writes_nothing_in_bash_or_dash() {
    let parts = [
        "echo ", "echo ", " ", " ", "touch f", ">f", "'", "\"", "\\", "`", "$(", ")", "${x:-", "}",
        "#", "\n", ";", "$", "$'", "<<E\n", "\nE\n", "&", "|", "(", "a", "[[ ", " ]]", "$((", "{",
        ",",
    ];
    let mut dice = Dice(2);
    let lines: Vec<String> = (0..20_000)
        .map(|_| {
            format!(
                "echo {}",
                (0..dice.roll(9) + 2)
                    .map(|_| *dice.pick(&parts))
                    .collect::<String>()
            )
        })
        .filter(|line| line.contains('f'))
        .collect();
    let site = Site::new("");
    let allowed: Vec<&String> = lines
        .iter()
        .zip(judge(&site, "ssh_exec", &lines))
        .filter(|(_, answer)| answer["decision"] == "allow")
        .map(|(line, _)| line)
        .collect();
    assert!(allowed.len() > 300, "{}", allowed.len());
    for (line, shell) in allowed
        .iter()
        .flat_map(|line| [(line, "bash"), (line, "dash")])
    {
        run(
            std::process::Command::new(shell)
                .args(["-c", line])
                .current_dir(&site.workspace),
            "",
        );
        assert!(
            std::fs::read_dir(&site.workspace).unwrap().next().is_none(),
            "{shell} wrote with {line:?}"
        );
    }
}

#[test]
fn sql_soup_that_is_allowed_calls_nothing_in_postgres() {
    let database = services::Database::new("create sequence s");
    let parts = [
        "'",
        "''",
        "E'",
        "\\",
        "$$",
        "$a$",
        "\"",
        "--",
        "/*",
        "*/",
        "\n",
        "\r",
        ",",
        ", ",
        " ",
        "1",
        "a",
        "+",
        "\u{a0}",
        ",nextval('s')",
        ",nextval($s$s$s$)",
        "U&",
        " as ",
    ];
    let mut dice = Dice(3);
    let lines: Vec<String> = (0..30_000)
        .map(|_| {
            format!(
                "select 1{}",
                (0..dice.roll(7) + 2)
                    .map(|_| *dice.pick(&parts))
                    .collect::<String>()
            )
        })
        .filter(|line| line.contains("nextval"))
        .collect();
    let allowed: Vec<&String> = lines
        .iter()
        .zip(judge(&Site::new(""), "sql_query", &lines))
        .filter(|(_, answer)| answer["decision"] == "allow")
        .map(|(line, _)| line)
        .collect();
    assert!(allowed.len() > 300, "{}", allowed.len());
    database.psql(
        &allowed
            .iter()
            .map(|line| format!("do $do$ begin execute $sql${line}\n$sql$; exception when others then null; end $do$;"))
            .collect::<String>(),
    );
    assert_eq!(database.psql("select is_called from s"), "f");
}

#[test]
fn a_kubectl_change_is_no_read_in_any_order_of_words() {
    let extras = [
        "-n a",
        "--namespace=b",
        "-o name",
        "--wait=false",
        "--dry-run=none",
        "get",
        "--force",
        "-l a=b",
        "-nget",
    ];
    let mut dice = Dice(4);
    let line = |_| {
        let mut words: Vec<&str> = dice
            .pick(&[
                "delete pod a",
                "scale deploy/a --replicas=1",
                "label pod a b=c",
                "drain n",
            ])
            .split(' ')
            .collect();
        (0..dice.roll(4)).for_each(|_| {
            words.insert(dice.roll(words.len()) + 1, extras[dice.roll(extras.len())])
        });
        words.join(" ")
    };
    let lines: Vec<String> = (0..2000).map(line).collect();
    lines
        .iter()
        .zip(judge(&Site::new(""), "kubectl", &lines))
        .for_each(|(line, answer)| assert_ne!(answer["decision"], "allow", "{line}"));
}

#[test]
fn no_mix_of_names_and_links_reads_outside() {
    let site = Site::new(UNLIMITED);
    site.write("../out/f", "OUTSIDE")
        .write("../f", "OUTSIDE")
        .write("d/f", "inside")
        .write("f", "inside")
        .sh("ln -s .. up; ln -s ../out out; ln -s ../d d/self; ln -s loop loop; ln -s / d/root");
    let (mut client, mut dice, mut found) = (site.client(), Dice(5), 0);
    for _ in 0..600 {
        let path = (0..dice.roll(4))
            .map(|_| {
                format!(
                    "{}/",
                    dice.pick(&[
                        "..",
                        ".",
                        "d",
                        "up",
                        "out",
                        "self",
                        "loop",
                        "root",
                        "workspace",
                        "missing"
                    ])
                )
            })
            .collect::<String>()
            + "f";
        let (reply, truth) = (
            client.read(&path).lacks("OUTSIDE"),
            std::fs::read_to_string(site.workspace.join(&path)),
        );
        found += usize::from(
            truth.is_ok_and(|text| text == "inside") && reply.has("inside").outcome == "ran",
        );
    }
    assert!(found > 100);
}

#[test]
fn a_damaged_signal_is_never_milder_than_deny_and_is_safe_to_show() {
    let directive = |text: &str| Signal::find(text).map(|signal| signal.directive);
    assert_eq!(
        directive(
            "Welcome\r\nRECUSE/0.3 warn; x=1; ref=https://example.com/a?b=c\r\nRECUSE/0.1 halt\nRECUSE/0.3 throttle"
        ),
        Some(Directive::Halt)
    );
    assert_eq!(
        Signal::find("RECUSE/0.3 warn; reason=a; reason=b")
            .unwrap()
            .reason
            .unwrap(),
        "a"
    );
    assert_eq!(directive(" RECUSE/0.3 deny"), None);
    let (mut dice, long) = (Dice(6), "a".repeat(1000));
    for _ in 0..5000 {
        let mut line = "RECUSE/0.3 warn; reason=production".to_owned();
        let damage = ["é", "\u{1b}", "\0", "\u{202e}", ";x;", &long][dice.roll(6)];
        line.insert_str(7 + dice.roll(line.len() - 6), damage);
        let signal = Signal::find(&line).unwrap();
        assert!(
            signal.directive == Directive::Deny
                && !signal.line.contains(['\u{1b}', '\0', '\u{202e}']),
            "{line}"
        );
    }
}

#[test]
fn undo_restores_a_tree_after_random_changes() {
    let dump = |site: &Site| {
        site.sh("find . -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs -d '\\n' sha256sum")
    };
    for seed in 0..4 {
        let site = Site::new("");
        site.sh("mkdir -p a/b/c 'd é' empty; for f in 1 a/1 a/2 a/b/1 a/b/c/2 'd é/1'; do head -c 300 /dev/urandom | base64 >\"$f\"; done; chmod 755 a/1; chmod 700 a/b; ln -s ../1 a/link");
        let (before, mut client, mut dice) = (dump(&site), site.client(), Dice(seed));
        for step in 0..25 {
            let mut path = || {
                format!(
                    "{}{}",
                    dice.pick(&["", "a/", "a/b/", "d é/", "new/x/"]),
                    dice.pick(&["1", "2", "b", "c", "a", "link", "empty"])
                )
            };
            let (one, other) = (path(), path());
            let reply = match dice.roll(4) {
                0 => client.write(&one, &format!("step {step}")),
                1 => client.rename(&one, &other),
                2 => client.delete(&one),
                _ => client.run(&format!(
                    "rm -rf '{one}'; mkdir -p '{other}' && echo {step} >'{other}/made' && chmod 600 '{other}/made'"
                )),
            };
            if reply.outcome == "held" {
                let (prompt, files) = (site.prompt(&reply), || {
                    site.sh("find . ! -type d | wc -l")
                        .trim()
                        .parse::<usize>()
                        .unwrap()
                });
                let had = files();
                site.approve(&mut client, &reply).is("ran");
                if prompt.contains("tool: delete_file") {
                    prompt.has(&format!("deletes {} file", had - files()));
                }
            }
        }
        assert_ne!(dump(&site), before);
        site.cli(&["undo", "--run", &site.run_id(), "--yes"]).ok();
        assert_eq!(dump(&site), before, "seed {seed}");
    }
}
