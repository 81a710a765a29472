//! Writing to, and asking, the person at the terminal.

use std::io::{self, IsTerminal, Write};

use super::common::{Done, FINE, Failure};
use crate::effect::text::visible;

pub fn say_raw(text: &str) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
}

/// Prints a line that may hold an agent's words.
pub fn say(text: &str) -> Result<(), Failure> {
    say_raw(&format!("{}\n", visible(text.trim_end_matches('\n'))))
}

/// Advice goes to stderr, so that stdout holds only what a script wants.
pub fn advise(text: &str) {
    let _ = writeln!(io::stderr(), "{}", visible(text));
}

/// An approval's text, with its diff in colour on a terminal.
pub fn show_prompt(prompt: &str) -> Result<(), Failure> {
    if !io::stdout().is_terminal() || std::env::var_os("NO_COLOR").is_some() {
        return say(prompt);
    }
    let paint = |(index, line): (usize, &str)| {
        let code = match line.chars().next() {
            _ if index == 0 => "1",
            Some('+') => "32",
            Some('-') => "31",
            Some('@') => "36",
            _ => return format!("{line}\n"),
        };
        format!("\x1b[{code}m{line}\x1b[0m\n")
    };
    say_raw(
        &visible(prompt)
            .lines()
            .enumerate()
            .map(paint)
            .collect::<String>(),
    )
}

pub fn require_person(command: &str) -> Result<(), Failure> {
    if io::stdin().is_terminal() {
        Ok(())
    } else {
        Err(format!(
            "`{command}` needs a person at a terminal; run it in one, or use `halfhalt console`"
        )
        .into())
    }
}

/// Only a typed `yes` counts.
pub fn confirm(question: &str) -> Result<bool, Failure> {
    say_raw(&format!("{question} Type yes: "))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().eq_ignore_ascii_case("yes"))
}

/// One line that the person types, or `None` for an empty one. The question goes to stderr.
pub fn ask_line(question: &str) -> Result<Option<String>, Failure> {
    write!(io::stderr(), "{question} ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty()))
}
pub fn print_json(value: &impl serde::Serialize) -> Done {
    say_raw(&(serde_json::to_string_pretty(value)? + "\n")).and(FINE)
}
