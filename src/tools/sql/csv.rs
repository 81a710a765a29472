//! A result as CSV that a spreadsheet takes as data.

use super::grid::View;
use super::trip::Answer;
use crate::gate::Redactor;

/// With their full-width forms, which some spreadsheets take for the same.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

fn is_number(text: &str) -> bool {
    text.trim_start_matches('-')
        .starts_with(|letter: char| letter.is_ascii_digit())
        && text.parse::<f64>().is_ok()
}

fn push_field(line: &mut String, text: &str) {
    let is_formula = (text.trim_start().starts_with(FORMULA_STARTS) && !is_number(text))
        || text.starts_with(['\t', '\r']);
    // Quotes tell empty text from NULL, and keep a field whole where `;` or a tab separates.
    if is_formula || text.is_empty() || text.contains([',', ';', '"', '\t', '\r', '\n']) {
        line.extend([
            "\"",
            if is_formula { "'" } else { "" },
            &text.replace('"', "\"\""),
            "\"",
        ]);
    } else {
        line.push_str(text);
    }
}

pub fn csv(answer: &Answer, view: &View, redactor: &Redactor) -> String {
    let (columns, mut text) = (answer.columns.as_deref().unwrap_or_default(), String::new());
    let end = |index: usize| {
        if index + 1 == columns.len() {
            '\n'
        } else {
            ','
        }
    };
    for (index, name) in columns.iter().enumerate() {
        push_field(&mut text, name);
        text.push(end(index));
    }
    for row in &answer.rows {
        for index in 0..columns.len() {
            if let Some(value) = view.cell(row, index) {
                push_field(&mut text, &redactor.mask(&value));
            }
            text.push(end(index));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_starts_a_formula_and_numbers_stay_numbers() {
        for (text, expected) in [
            ("-1.5e-7", "-1.5e-7"),
            ("42", "42"),
            ("", "\"\""),
            ("a \"b\"", "\"a \"\"b\"\"\""),
            ("=1+1", "\"'=1+1\""),
            (" @SUM(A1)", "\"' @SUM(A1)\""),
            ("+46 70", "\"'+46 70\""),
            ("-2+3", "\"'-2+3\""),
            ("-Infinity", "\"'-Infinity\""),
            ("a;=1", "\"a;=1\""),
        ] {
            let mut line = String::new();
            push_field(&mut line, text);
            assert_eq!(line, expected);
        }
    }
}
