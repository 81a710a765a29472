//! Limits that are checked before parsing, because the parser's time and stack grow quickly with nesting.

const DEEPEST_BRACKETS: usize = 8;
const DEEPEST_BLOCKS: usize = 16;
const MOST_OPENERS: usize = 600;
const MOST_LEFT_OPEN: usize = 2;
const MOST_TANGLED_INDEXES: usize = 3;

pub fn check_text(text: &str) -> Result<(), &'static str> {
    if text.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        return Err("it holds a control character");
    }
    if text.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
        return Err("it ends in a backslash");
    }
    if text.matches(['(', '{', '`']).count() + text.matches("$[").count() > MOST_OPENERS {
        return Err("it has too many brackets to judge");
    }
    Ok(())
}

/// In arithmetic the parser descends into each `name[`, and tries all again where it finds no end.
fn check_indexes(word: &str) -> Result<(), &'static str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let may_calculate = word.trim_start_matches(is_in_name).starts_with('[')
        || ["$((", "$[", "${"].iter().any(|start| word.contains(start));
    let is_tangled = |(at, _): &(usize, &str)| {
        let (before, index) = word.split_at(*at);
        before.ends_with(|c| is_in_name(c) || c == '$')
            && index.chars().skip(1).find(|c| "[]'\"\\`({".contains(*c)) != Some(']')
    };
    match may_calculate
        && word
            .match_indices('[')
            .filter(is_tangled)
            .nth(MOST_TANGLED_INDEXES)
            .is_some()
    {
        true => Err("it is nested too deeply to judge"),
        false => Ok(()),
    }
}

/// Where one reading of an expansion fails, the parser tries others, in which other quotes pair up.
fn check_without_quotes(word: &str) -> Result<(), &'static str> {
    let is_literal = word
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''))
        .is_some_and(|text| !text.contains('\''));
    if is_literal || !["$(", "$[", "${"].iter().any(|start| word.contains(start)) {
        return Ok(());
    }
    let (mut open, mut chars) = (Vec::new(), word.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => {
                chars.next();
            }
            '(' => open.push(')'),
            '{' => open.push('}'),
            _ => {
                open.pop_if(|closer| *closer == c);
            }
        }
        if open.len() > DEEPEST_BRACKETS {
            return Err("it is nested too deeply to judge");
        }
    }
    if open.len() > MOST_LEFT_OPEN + 1 {
        Err("it leaves brackets open")
    } else {
        Ok(())
    }
}

/// Follows quotes just well enough to count the brackets that the word parser would descend into.
pub fn check_word(word: &str) -> Result<(), &'static str> {
    check_indexes(word).and(check_without_quotes(word))?;
    let (mut open, mut chars, mut previous) = (Vec::new(), word.chars(), ' ');
    while let Some(c) = chars.next() {
        let quoted = open.last() == Some(&'"');
        match c {
            '\\' => {
                chars.next();
            }
            '\'' if !quoted && chars.as_str().contains('\'') => {
                chars.find(|c| *c == '\'');
            }
            _ if open.last() == Some(&c) => {
                open.pop();
            }
            '"' => open.push('"'),
            '(' | '{' | '[' if previous == '$' || (!quoted && c != '[') => open.push(match c {
                '(' => ')',
                '{' => '}',
                _ => ']',
            }),
            _ => {}
        }
        if open.len() > DEEPEST_BRACKETS {
            return Err("it is nested too deeply to judge");
        }
        previous = c;
    }
    // Each bracket left open makes the parser try every other reading.
    if open.len() > MOST_LEFT_OPEN {
        Err("it leaves brackets open")
    } else {
        Ok(())
    }
}

pub fn check_tokens(tokens: &[brush_parser::Token]) -> Result<(), &'static str> {
    let (mut brackets, mut blocks, mut tests) = (0_usize, 0_usize, 0);
    let mut starts_command = true;
    for token in tokens {
        check_indexes(token.to_str())?;
        let is_operator = matches!(token, brush_parser::Token::Operator(..));
        match token.to_str() {
            "(" if is_operator => brackets += 1,
            ")" if is_operator => brackets = brackets.saturating_sub(1),
            "if" | "while" | "until" | "for" | "case" | "{" | "coproc" | "function"
                if starts_command =>
            {
                blocks += 1
            }
            "fi" | "done" | "esac" | "}" if starts_command => blocks = blocks.saturating_sub(1),
            "!" | "[[" => tests += 1,
            _ => {}
        }
        starts_command = is_operator
            || [
                "if", "then", "else", "elif", "while", "until", "do", "{", "!", "time", "coproc",
                "function",
            ]
            .contains(&token.to_str());
        if brackets > DEEPEST_BRACKETS / 2 + 1
            || blocks > DEEPEST_BLOCKS
            || tests > 100
            || tokens.len() > 10_000
        {
            return Err("it is too long or nested too deeply to judge");
        }
    }
    Ok(())
}
