//! YAML exactly as kubectl writes it, which no Rust library does: its key order, quoting and folding.

use std::cmp::Ordering;

use serde_json::Value;

const WIDTH: usize = 80;
const KEYWORDS: [&str; 14] = [
    "y", "n", "yes", "no", "on", "off", "true", "false", "null", "~", ".inf", "-.inf", ".nan", "<<",
];

pub fn write(value: &Value) -> String {
    let mut text = String::with_capacity(4096);
    block(&mut text, value, 0, true);
    text
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| !fields.is_empty())
        || value.as_array().is_some_and(|list| !list.is_empty())
}

fn pad(text: &mut String, indent: usize) {
    text.extend(std::iter::repeat_n(' ', indent));
}

/// `started` says that the first line has its indentation already.
fn block(text: &mut String, value: &Value, indent: usize, mut started: bool) {
    let mut start = |text: &mut String| {
        pad(
            text,
            if std::mem::take(&mut started) {
                0
            } else {
                indent
            },
        )
    };
    match value {
        Value::Object(fields) if is_block(value) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by(|(a, _), (b, _)| sort_key(a).cmp(sort_key(b)));
            for (key, inner) in fields {
                start(text);
                string(text, key, None);
                text.push_str(if is_block(inner) { ":\n" } else { ": " });
                block(
                    text,
                    inner,
                    if inner.is_array() { indent } else { indent + 2 },
                    !is_block(inner),
                );
            }
        }
        Value::Array(list) if is_block(value) => {
            for item in list {
                start(text);
                text.push_str("- ");
                block(text, item, indent + 2, true);
            }
        }
        Value::String(content) => {
            string(text, content, Some(indent.max(2)));
            text.extend((!text.ends_with('\n')).then_some('\n'));
        }
        other => text.extend([other.to_string().as_str(), "\n"]),
    }
}

/// Numbers within a key go by value, and before letters; other signs go before both.
fn sort_key(key: &str) -> impl Iterator<Item = (u8, u64)> {
    let mut chars = key.chars().peekable();
    std::iter::from_fn(move || {
        if let Some(c) = chars.next_if(|c| !c.is_ascii_digit()) {
            return Some((if c.is_alphabetic() { 2 } else { 0 }, c.into()));
        }
        let digits = std::iter::from_fn(|| {
            chars
                .next_if(char::is_ascii_digit)?
                .to_digit(10)
                .map(u64::from)
        });
        digits
            .reduce(|value, digit| value.saturating_mul(10).saturating_add(digit))
            .map(|value| (1, value))
    })
}

/// Whether it would be read back as something other than a string.
fn is_ambiguous(content: &str) -> bool {
    let starts_number = content.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let is_number = || {
        let digits = content.trim_start_matches(['+', '-']).replace('_', "");
        let in_base = |prefix: &str, base| {
            digits
                .strip_prefix(prefix)
                .is_some_and(|rest| u64::from_str_radix(rest, base).is_ok())
        };
        let is_clock = digits.contains(':')
            && digits.split(':').enumerate().all(|(index, part)| {
                part.parse::<f64>()
                    .is_ok_and(|value| index == 0 || (value < 60.0 && part.len() <= 2))
            });
        (digits.parse::<f64>().is_ok() && digits.contains(|c: char| c.is_ascii_digit()))
            || in_base("0x", 16)
            || in_base("0o", 8)
            || in_base("0b", 2)
            || is_clock
    };
    let is_time = || {
        content.get(4..5) == Some("-")
            && (content.parse::<jiff::Timestamp>().is_ok()
                || content
                    .parse::<jiff::civil::DateTime>()
                    .is_ok_and(|_| !content.contains('T')))
    };
    content.is_empty()
        || (content.len() <= 5
            && KEYWORDS
                .iter()
                .any(|word| word.eq_ignore_ascii_case(content)))
        || (starts_number && (is_number() || is_time()))
}

/// A key has no `indent`, as it is never folded.
fn string(text: &mut String, content: &str, indent: Option<usize>) {
    let is_special = |c: char| {
        (c.is_control() && c != '\n')
            || c > '\u{ffff}'
            || matches!(c, '\u{feff}' | '\u{2028}' | '\u{2029}')
    };
    let (has_special, has_lines) = (content.contains(is_special), content.contains('\n'));
    let opens_syntax = content.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["- ", "? ", "---", "..."]
            .iter()
            .any(|start| content.starts_with(start))
        || ["-", "?"].contains(&content);
    match indent {
        Some(indent)
            if has_lines && !has_special && !content.contains(" \n") && !content.ends_with(' ') =>
        {
            let keeps = if !content.ends_with('\n') {
                "-"
            } else if content.ends_with("\n\n") || content == "\n" {
                "+"
            } else {
                ""
            };
            text.extend([
                "|",
                if content.starts_with([' ', '\n']) {
                    "2"
                } else {
                    ""
                },
                keeps,
                "\n",
            ]);
            for line in content.split_inclusive('\n') {
                pad(text, if line == "\n" { 0 } else { indent });
                text.push_str(line);
            }
        }
        _ if has_special || has_lines || is_ambiguous(content) => {
            let escape = |c: char| match c {
                '"' | '\\' | '\n' | '\t' | '\r' => c.escape_default().to_string(),
                '\u{1b}' => "\\e".into(),
                _ if !is_special(c) => c.to_string(),
                _ => match (c as u32).cmp(&0xffff) {
                    Ordering::Greater => format!("\\U{:08X}", c as u32),
                    _ if c < '\u{100}' => format!("\\x{:02X}", c as u32),
                    _ => format!("\\u{:04X}", c as u32),
                },
            };
            folded(
                text,
                &content.chars().map(escape).collect::<String>(),
                "\"",
                indent,
            );
        }
        _ if opens_syntax
            || content.contains(": ")
            || content.contains(" #")
            || content.ends_with([':', ' ']) =>
        {
            folded(text, &content.replace('\'', "''"), "'", indent)
        }
        _ => folded(text, content, "", indent),
    }
}

/// Past the width, a lone space becomes a line break.
fn folded(text: &mut String, content: &str, quote: &str, indent: Option<usize>) {
    text.push_str(quote);
    let Some(indent) = indent.filter(|_| content.contains(' ')) else {
        return text.extend([content, quote]);
    };
    let (mut column, mut previous, mut chars) = (
        text.rsplit('\n').next().unwrap_or_default().chars().count(),
        ' ',
        content.chars().peekable(),
    );
    while let Some(c) = chars.next() {
        if c == ' '
            && previous != ' '
            && column > WIDTH
            && chars
                .peek()
                .is_some_and(|next| *next != ' ' || quote == "\"")
        {
            text.push('\n');
            pad(text, indent);
            let protects = chars.peek() == Some(&' ');
            text.extend(protects.then_some('\\'));
            column = indent + usize::from(protects);
        } else {
            text.push(c);
            column += 1;
        }
        previous = c;
    }
    text.push_str(quote);
}
