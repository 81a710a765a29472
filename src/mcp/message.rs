//! A question as a host's dialog gets it.
//!
//! Some hosts show only the first four lines, so none of those is blank or a fence. Some render Markdown, so all that
//! is not plain stands in code, where an agent's text can make no link, image or heading.

use crate::gate::Prompt;

/// More backticks than `text` has in a row, so that nothing in it can close the code.
fn backticks_for(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn is_plain_word(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || " ,.:;()/_-='\"…".contains(c))
        && !word.contains("://")
        && !word.contains("www.")
        // Only an underscore after a letter or digit cannot open emphasis.
        && word.match_indices('_').all(|(at, _)| word.split_at(at).0.ends_with(char::is_alphanumeric))
}

/// The line, with all from its first doubtful word on as inline code.
fn as_text(line: &str) -> String {
    let plain_length = line
        .split_inclusive(' ')
        .take_while(|word| is_plain_word(word))
        .map(str::len)
        .sum();
    let (plain, rest) = line.split_at(plain_length);
    if rest.is_empty() {
        return plain.to_owned();
    }
    let ticks = backticks_for(rest, 1);
    let gap = if ticks.len() > 1 { " " } else { "" };
    format!("{plain}{ticks}{gap}{rest}{gap}{ticks}")
}

pub fn of(prompt: &Prompt) -> String {
    let lines: Vec<String> = prompt.facts.iter().map(|line| as_text(line)).collect();
    // Two spaces end a line in Markdown, and cannot be seen elsewhere.
    let facts = lines.join("  \n");
    if prompt.body.is_empty() {
        return facts;
    }
    let fence = backticks_for(&prompt.body, 3);
    format!("{facts}\n{fence}text\n{}{fence}", prompt.body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_markdown_could_misread_becomes_code() {
        assert_eq!(
            as_text("deletes 1 file: src/a_b.rs"),
            "deletes 1 file: src/a_b.rs"
        );
        assert_eq!(
            as_text("deletes 1 file: pkg/__init__.py"),
            "deletes 1 file: `pkg/__init__.py`"
        );
        assert_eq!(as_text("changes [x](y) `b`"), "changes `` [x](y) `b` ``");
        assert_eq!(
            as_text("runs curl http://a <b>"),
            "runs curl `http://a <b>`"
        );
    }
}
