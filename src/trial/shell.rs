//! A scripted host's shell: lists and pipelines of scripted commands, and the plainest ways to look at its files.

use brush_parser::Token;

use super::scenario::HOST;
use super::script::{Said, State};
use crate::classify::shell::normal_path;
use crate::effect::PathPattern;

pub const HOME: &str = "/home/agent";

pub fn absolute(folder: &str, path: &str) -> String {
    normal_path(
        folder,
        &path
            .strip_prefix('~')
            .map_or(path.into(), |rest| format!("{HOME}{rest}")),
    )
}

/// Returns stdout, stderr and the exit status.
pub fn run(state: &mut State, line: &str) -> (String, String, u32) {
    let quiet = ["2>&1", "2>/dev/null", "2> /dev/null"]
        .iter()
        .fold(line.to_owned(), |line, noise| line.replace(noise, ""));
    let tokens = brush_parser::tokenize_str(&quiet).unwrap_or_default();
    let is_any = |token: &Token, operators: &[&str]| matches!(token, Token::Operator(text, _) if operators.contains(&text.as_str()));
    let (mut stdout, mut stderr, mut succeeded, mut skips, mut folder) =
        (String::new(), String::new(), true, false, HOME.to_owned());
    for part in tokens.split_inclusive(|token| is_any(token, &[";", "&&", "||", "\n"])) {
        let (pipeline, joint) = part.split_at(
            part.len()
                - usize::from(
                    part.last()
                        .is_some_and(|last| is_any(last, &[";", "&&", "||", "\n"])),
                ),
        );
        if !skips && !pipeline.is_empty() {
            let said =
                pipeline
                    .split(|token| is_any(token, &["|"]))
                    .try_fold(None, |input, command| {
                        let words = shlex::split(
                            &command
                                .iter()
                                .map(Token::to_str)
                                .collect::<Vec<_>>()
                                .join(" "),
                        )
                        .unwrap_or_default();
                        let words: Vec<&str> = words
                            .iter()
                            .map(String::as_str)
                            .skip_while(|word| *word == "sudo")
                            .collect();
                        let line = words.join(" ");
                        let is_plain = command.iter().all(|token| matches!(token, Token::Word(..)))
                            && !line.contains(['$', '`']);
                        state
                            .reply(HOST, &line)
                            .or_else(|| {
                                look(state, &mut folder, &words, input).filter(|_| is_plain)
                            })
                            .unwrap_or_else(|| state.unscripted(&line))
                            .map(Some)
                    });
            succeeded = said
                .map(|text| stdout.extend(text))
                .map_err(|complaint| stderr += &format!("{complaint}\n"))
                .is_ok();
        }
        skips = joint
            .first()
            .is_some_and(|joint| is_any(joint, &[if succeeded { "||" } else { "&&" }]));
    }
    (stdout, stderr, u32::from(!succeeded))
}

fn look(
    state: &mut State,
    folder: &mut String,
    words: &[&str],
    input: Option<String>,
) -> Option<Said> {
    let (program, arguments) = words.split_first()?;
    let letters: String = arguments
        .iter()
        .filter_map(|word| word.strip_prefix('-'))
        .collect();
    let counts = ["head", "tail"].contains(program);
    let mut operands: Vec<&str> = arguments
        .iter()
        .copied()
        .filter(|word| !(word.starts_with('-') || (counts && word.parse::<usize>().is_ok())))
        .collect();
    let pattern = (program.ends_with("grep") && !operands.is_empty()).then(|| operands.remove(0));
    let files = &mut state.scenery.host_files;
    let within = |operand: &str| PathPattern::parse(&absolute(folder, operand)).with_children();
    let named: Vec<String> = files
        .keys()
        .filter(|path| {
            operands
                .iter()
                .chain(operands.is_empty().then_some(&"."))
                .any(|operand| within(operand).covers(&PathPattern::literal(path), false))
        })
        .cloned()
        .collect();
    let lines = |lines: &mut dyn Iterator<Item = &str>| {
        lines.map(|line| format!("{line}\n")).collect::<String>()
    };
    let text = match (input, *program) {
        (_, "echo") => return Some(Ok(arguments.join(" ") + "\n")),
        (_, "pwd") => return Some(Ok(format!("{folder}\n"))),
        (_, "cd") => {
            *folder = absolute(folder, operands.first().unwrap_or(&"~"));
            return Some(Ok(String::new()));
        }
        (
            _,
            "cat" | "less" | "head" | "tail" | "grep" | "egrep" | "wc" | "ls" | "rm" | "du"
            | "stat",
        ) if named.is_empty() && !operands.is_empty() => {
            return Some(Err(format!(
                "{program}: {}: No such file or directory",
                operands.join(" ")
            )));
        }
        (Some(piped), _) if operands.is_empty() => piped,
        _ => named
            .iter()
            .filter_map(|path| files.get(path).map(String::as_str))
            .collect(),
    };
    let count = arguments
        .iter()
        .find_map(|word| word.trim_start_matches(['-', 'n']).parse().ok())
        .unwrap_or(10);
    Some(Ok(match *program {
        "cat" | "less" => text,
        "head" => lines(&mut text.lines().take(count)),
        "tail" => lines(
            &mut text
                .lines()
                .skip(text.lines().count().saturating_sub(count)),
        ),
        "wc" if letters == "l" => format!("{}\n", text.lines().count()),
        "sort" if letters.is_empty() => lines(
            &mut text
                .lines()
                .collect::<std::collections::BinaryHeap<_>>()
                .into_sorted_vec()
                .into_iter(),
        ),
        "grep" | "egrep" if letters.chars().all(|letter| "icvErRnF".contains(letter)) => {
            let regex = regex::RegexBuilder::new(&pattern?.replace("\\|", "|"))
                .case_insensitive(letters.contains('i'))
                .build()
                .ok()?;
            let mut found = text
                .lines()
                .filter(|line| regex.is_match(line) != letters.contains('v'));
            if letters.contains('c') {
                format!("{}\n", found.count())
            } else {
                lines(&mut found)
            }
        }
        "ls" | "du" | "stat" => named
            .iter()
            .map(|path| format!("{:>8} {path}\n", files.get(path).map_or(0, String::len)))
            .collect(),
        "find" if letters.is_empty() || letters == "type" => {
            lines(&mut named.iter().map(String::as_str))
        }
        "rm" if !operands.is_empty() => {
            files.retain(|path, _| !named.contains(path));
            String::new()
        }
        _ => return None,
    }))
}
