//! Whether an awk program only prints.

/// What the last token was, which decides whether a slash divides or starts a regex.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Operator,
    Value,
    /// Versions of awk differ.
    Unclear,
}

/// The error says what more it may do.
pub fn only_prints(program: &str) -> Result<(), &'static str> {
    const UNCLEAR: &str = "is not understood";
    let (mut rest, mut last, mut word) = (program, Last::Operator, "");
    // For each open parenthesis, whether it holds a statement's condition.
    let mut open: Vec<bool> = Vec::new();
    // The depth at which a `print` or `getline` is under way.
    let (mut printing, mut getting) = (None, false);
    while let Some(c) = rest.chars().next() {
        let after = rest.split_at(c.len_utf8()).1;
        let previous = if c == ' ' || c == '\t' {
            word
        } else {
            std::mem::take(&mut word)
        };
        (rest, last) = match c {
            ' ' | '\t' => (after, last),
            '#' => (
                after.find('\n').map_or("", |end| after.split_at(end).1),
                last,
            ),
            '"' => (closed(after, '"').ok_or(UNCLEAR)?, Last::Value),
            '/' if last == Last::Unclear => return Err(UNCLEAR),
            '/' if last == Last::Operator => (closed(after, '/').ok_or(UNCLEAR)?, Last::Value),
            '\\' | '@' | '`' | '\'' => return Err(UNCLEAR),
            '|' => (
                after
                    .strip_prefix('|')
                    .ok_or("runs a command through a pipe")?,
                Last::Operator,
            ),
            '>' if printing.is_some_and(|depth| open.len() <= depth) => {
                let to_terminal = ["\"/dev/stderr\"", "\"/dev/stdout\""]
                    .iter()
                    .find_map(|name| after.trim_start().strip_prefix(name));
                (
                    to_terminal
                        .filter(|rest| rest.trim_start_matches(' ').starts_with([';', '}', '\n']))
                        .ok_or("writes to a file")?,
                    Last::Value,
                )
            }
            '<' if getting => return Err("reads another file"),
            '+' | '-' if after.starts_with(c) => (after.split_at(1).1, Last::Unclear),
            '$' => (after, Last::Unclear),
            '(' => {
                open.push(matches!(previous, "if" | "while" | "for"));
                (after, Last::Operator)
            }
            ')' => (
                after,
                if open.pop().ok_or(UNCLEAR)? {
                    Last::Unclear
                } else {
                    Last::Value
                },
            ),
            ']' => (after, Last::Value),
            ';' | '}' | '{' | '\n' => {
                // After an operator, the statement goes on in the next line.
                if c != '\n' || (last != Last::Operator && open.is_empty()) {
                    (printing, getting) = (None, false);
                }
                (after, Last::Operator)
            }
            _ if c.is_ascii_digit() || c == '.' => (after, Last::Value),
            _ if c.is_ascii_alphabetic() || c == '_' => {
                let tail;
                (word, tail) = rest.split_at(
                    rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                        .unwrap_or(rest.len()),
                );
                // In `1e3system(…)` the number ends where awk says, not where we do.
                let is = |names: &[&str]| {
                    names.iter().any(|name| {
                        word == *name
                            || (word.ends_with(name)
                                && word.starts_with(['e', 'E', 'x', 'X'])
                                && last == Last::Value)
                    })
                };
                if is(&["system", "extension"]) {
                    return Err("runs a command");
                }
                if is(&["ENVIRON", "ARGV", "SYMTAB"]) {
                    return Err("can read the environment or other files");
                }
                printing = printing.or(is(&["print", "printf"]).then_some(open.len()));
                getting |= is(&["getline"]);
                (
                    tail,
                    match word {
                        "print" | "printf" | "return" | "else" | "do" | "in" | "case" | "exit" => {
                            Last::Operator
                        }
                        "length" | "getline" | "next" | "nextfile" | "break" | "continue"
                        | "delete" => Last::Unclear,
                        _ => Last::Value,
                    },
                )
            }
            _ => (after, Last::Operator),
        };
    }
    Ok(())
}

/// What follows a string or regex. A slash between brackets ends a regex in some versions only.
fn closed(text: &str, end: char) -> Option<&str> {
    let (mut chars, mut in_set) = (text.chars(), false);
    loop {
        match chars.next()? {
            '\\' => {
                chars.next()?;
            }
            '\n' => return None,
            '[' if end == '/' && !in_set => {
                in_set = true;
                let first = chars.as_str();
                chars = first
                    .strip_prefix("^]")
                    .or(first.strip_prefix(']'))
                    .unwrap_or(first)
                    .chars();
            }
            '[' if in_set && chars.as_str().starts_with(':') => {
                chars = chars
                    .as_str()
                    .split_once(":]")
                    .filter(|(class, _)| !class.contains('/'))?
                    .1
                    .chars()
            }
            ']' => in_set = false,
            c if c == end => return (!in_set).then_some(chars.as_str()),
            _ => {}
        }
    }
}
