//! The fuzz targets, chosen by `FUZZ_TARGET`. `scripts/fuzz` runs one.

#![no_main]
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a target fails by panicking"
)]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use halfhalt::classify::{kubectl, shell, sql};
use halfhalt::effect::{Effect, Verb};
use halfhalt::gate::signal::{Directive, Signal};
use halfhalt::policy::Policy;
use halfhalt::tools::VOCABULARY;
use halfhalt::tools::files::workspace::Workspace;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap());
/// libFuzzer cannot save an input that overflows the stack.
static LAST: LazyLock<File> =
    LazyLock::new(|| File::create(std::env::var("FUZZ_LAST").unwrap()).unwrap());
static POLICY: LazyLock<Policy> = LazyLock::new(|| Policy::load("default", &VOCABULARY).unwrap());
static TREE: LazyLock<(Workspace, tempfile::TempDir)> = LazyLock::new(|| {
    let top = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(top.path().join("w/d")).unwrap();
    for (path, content) in [("f", "outside"), ("w/f", "inside"), ("w/d/f", "inside")] {
        std::fs::write(top.path().join(path), content).unwrap();
    }
    for (path, target) in [
        ("w/u", ".."),
        ("w/o", "../f"),
        ("w/l", "l"),
        ("w/d/i", "../d"),
    ] {
        std::os::unix::fs::symlink(target, top.path().join(path)).unwrap();
    }
    (
        Workspace::open(&[(top.path().join("w"), false)]).unwrap(),
        top,
    )
});

fn judge(effects: &[Effect]) -> bool {
    let _ = POLICY.judge("fuzz", Some("host"), effects);
    effects.iter().any(Effect::changes)
}

fn run(text: &str) {
    LAST.write_all_at(text.as_bytes(), 0)
        .and_then(|()| LAST.set_len(text.len() as u64))
        .unwrap();
    match TARGET.as_str() {
        "shell" => {
            let changes = |line: &str| {
                judge(
                    &shell::classify(
                        line,
                        shell::Options {
                            target: "host",
                            ..shell::Options::default()
                        },
                    )
                    .effects,
                )
            };
            changes(text);
            assert!(changes(&format!("touch f\n{text}")));
        }
        "sql" => {
            for statement in sql::parse(text, &[], false).unwrap_or_default() {
                let changes = judge(&statement.assumed_effects(Some("host")));
                assert!(
                    changes
                        || [
                            "select", "with", "values", "table", "(", "explain", "show", "set"
                        ]
                        .contains(&statement.word.as_str())
                );
                sql::clauses::Clauses::of(&statement.text);
            }
        }
        "kubectl" => {
            let (line, stdin) = text
                .split_once('\n')
                .map_or((text, None), |(line, stdin)| (line, Some(stdin)));
            if let Ok(request) =
                kubectl::split(line).and_then(|words| kubectl::Request::parse(&words, stdin))
            {
                assert!(
                    judge(&request.assumed_effects(Some("host"), None))
                        || request.command.name != "delete"
                        || request.command.is_dry_run()
                );
                assert!(
                    request
                        .subjects
                        .iter()
                        .filter_map(|subject| subject.name.as_ref())
                        .all(|name| !name.contains(['/', '?', '%']))
                );
            }
        }
        "paths" => {
            if let Some(place) = TREE
                .0
                .locate(text, halfhalt::tools::files::workspace::Last::Followed)
                .ok()
                .and_then(|located| located.place(Verb::Read).ok())
            {
                let content = place.open().and_then(std::io::read_to_string);
                assert!(!content.is_ok_and(|content| content != "inside"));
            }
        }
        "signal" => {
            if let Some(signal) = Signal::find(text) {
                assert!(
                    !signal.line.contains(char::is_control)
                        && (signal.directive >= Directive::Deny
                            || (signal.line.is_ascii() && signal.line.starts_with("RECUSE/0.")))
                );
            }
        }
        other => panic!("there is no target {other}"),
    }
}

// libFuzzer's own hook would stop at a parser's panic that the classifier catches. One that escapes still counts.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |bytes: &[u8]| run(&String::from_utf8_lossy(bytes)));
