//! Small pieces of wording that all layers share.

use std::borrow::Cow;

/// At most `limit` bytes of `text`, cut between characters.
pub fn cut(text: &str, limit: usize) -> &str {
    text.split_at(text.floor_char_boundary(limit)).0
}

/// Like [`cut`], and shows that something is missing.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", cut(text, limit)).into()
    }
}

/// Spells out the characters that could move a cursor, reorder text or hide in it. Line ends and tabs stay.
pub fn visible(text: &str) -> Cow<'_, str> {
    let deceives = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
    };
    if !text.contains(deceives) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if deceives(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown.into()
}

/// Like [`visible`], for text that must not start a line of its own.
pub fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n").replace('\t', " ")
}

/// "; did you mean `x`?" for the closest candidate, or nothing if none is close.
pub fn suggestion<S: AsRef<str>>(given: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let given = cut(given, 100).to_lowercase();
    let scored = candidates.into_iter().map(|name| {
        (
            strsim::damerau_levenshtein(&given, &name.as_ref().to_lowercase()),
            name,
        )
    });
    match scored.min_by_key(|(distance, _)| *distance) {
        Some((distance, name)) if distance <= (given.len() / 3).max(1) => {
            format!("; did you mean `{}`?", name.as_ref())
        }
        _ => String::new(),
    }
}

/// A number with thousands separators.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// "1 file", "1,204 files".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => count(bytes, "byte"),
        1000..1_000_000 => format!("{:.1} KB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// A word as a POSIX shell needs it written.
pub fn quoted(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+./:@,%".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

/// A word as the operator's own shell needs it written: PowerShell, on Windows.
pub fn typed_word(word: &str) -> Cow<'_, str> {
    match word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || r"_-./\:".contains(c))
    {
        _ if cfg!(unix) => quoted(word),
        true if !word.is_empty() => word.into(),
        // It takes curly quotes for straight ones.
        _ => format!(
            "'{}'",
            word.chars()
                .flat_map(|c| std::iter::repeat_n(c, 1 + usize::from("'‘’‚‛".contains(c))))
                .collect::<String>()
        )
        .into(),
    }
}

/// Lines up rows in columns, `gap` spaces apart.
pub fn columns(rows: &[Vec<String>], gap: usize, least: usize) -> String {
    let mut widths: Vec<usize> = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.len()), least);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = (*width).max(cell.chars().count() + gap);
        }
    }
    let mut text = String::new();
    for row in rows {
        for (index, (cell, width)) in row.iter().zip(&widths).enumerate() {
            text.push_str(cell);
            if index + 1 < row.len() {
                text.extend(std::iter::repeat_n(' ', width - cell.chars().count()));
            }
        }
        text.push('\n');
    }
    text
}

/// Text of a file that a person saved: UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(path: &std::path::Path) -> std::io::Result<String> {
    Ok(encoding_rs::UTF_8
        .decode(&std::fs::read(path)?)
        .0
        .into_owned())
}
