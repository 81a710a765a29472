//! Expanding words, as far as that can be done without running anything.

use brush_parser::word::{
    self, BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr, SpecialParameter,
    TildeExpr, WordPiece, WordPieceWithSource,
};

use super::syntax::parser_options;
use super::value::{Stream, Value};
use super::{Shell, bounds};
use crate::effect::{Hazard, UNKNOWN_PATH};

const MOST_ALTERNATIVES: usize = 200;
const LONGEST_VALUE: usize = 100_000;

pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    [
        "KEY",
        "TOKEN",
        "SECRET",
        "PASS",
        "CRED",
        "DSN",
        "_URL",
        "_URI",
        "PRIVATE",
        "_PWD",
        "COOKIE",
        "CONNECTION_STRING",
    ]
    .iter()
    .any(|part| name.contains(part))
        || name.ends_with("AUTH")
}

/// Words as they are being put together. The last is still open.
struct Fields(Vec<Option<Value>>);

impl Fields {
    fn append(&mut self, value: &Value) {
        if let Some(open) = self.0.last_mut() {
            *open = Some(
                open.take()
                    .map_or_else(|| value.clone(), |start| start.then(value)),
            );
        }
    }

    /// Text outside quotes, in which wildcards are live.
    fn append_bare(&mut self, text: &str) {
        let is_glob =
            text.contains(['*', '?']) || (text.contains('[') && text != "[" && text != "[[");
        let glob = || Value {
            many: true,
            may_be_flag: text.starts_with(['*', '?', '[', '-']),
            ..Value::fitting(&if text.contains('[') && !text.contains(']') {
                UNKNOWN_PATH.into()
            } else {
                text.replace('\\', "\\\\")
            })
        };
        self.append(&if is_glob { glob() } else { Value::known(text) });
    }

    /// The result of an expansion outside quotes, which the shell splits and globs.
    fn append_split(&mut self, value: Value) {
        let Some(text) = value.as_str() else {
            return self.append(&Value {
                many: value.loose || value.pattern.contains('*'),
                may_be_flag: value.may_be_flag || value.loose,
                ..value
            });
        };
        for (index, part) in text.split([' ', '\t', '\n']).enumerate() {
            self.0.extend((index > 0).then_some(None));
            if !part.is_empty() {
                self.append_bare(part);
            }
        }
    }
}

impl Shell<'_> {
    /// The words that one word of a command becomes.
    pub(super) fn expand(&mut self, source: &str) -> Vec<Value> {
        let alternatives = match bounds::check_word(source) {
            Ok(()) if source.contains('{') && (source.contains(',') || source.contains("..")) => {
                match parsed(|| word::parse_brace_expansions(source, &parser_options())) {
                    Ok(Some(parts)) => braces(&parts),
                    Ok(None) => Some(vec![source.to_owned()]),
                    Err(_) => None,
                }
            }
            _ => Some(vec![source.to_owned()]),
        };
        let Some(alternatives) = alternatives else {
            return vec![self.unknown_word("its braces expand to too many words")];
        };
        let mut words = Vec::new();
        for alternative in alternatives {
            let mut fields = Fields(vec![None]);
            self.pieces_of(&alternative, false, false, &mut fields);
            words.extend(fields.0.into_iter().flatten());
        }
        words
    }

    /// A word in a place where the shell neither splits nor globs.
    pub(super) fn expand_one(&mut self, source: &str) -> Value {
        self.joined(source, false)
    }

    pub(super) fn expand_document(&mut self, source: &str) -> Value {
        if source.contains("\\\n") {
            return self.unknown_word("shells differ on a continued line in a here-document");
        }
        self.joined(source, true)
    }

    fn joined(&mut self, source: &str, is_document: bool) -> Value {
        let mut fields = Fields(vec![None]);
        self.pieces_of(source, is_document, true, &mut fields);
        fields.0.pop().flatten().unwrap_or_else(|| Value::known(""))
    }

    fn unknown_word(&mut self, note: &str) -> Value {
        Value {
            many: true,
            ..Value::from(&self.unseen(note))
        }
    }

    fn pieces_of(&mut self, source: &str, is_document: bool, quoted: bool, fields: &mut Fields) {
        if !is_document
            && source
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_./=:,+%@".contains(&byte))
        {
            return fields.append(&Value::known(source));
        }
        let checked = match is_document {
            true => bounds::check_word(&format!("\"{}\"", source.replace('"', ""))),
            false => bounds::check_word(source),
        };
        let parse = if is_document {
            word::parse_heredoc
        } else {
            word::parse
        };
        match checked.map(|()| parsed(|| parse(source, &parser_options()))) {
            Ok(Ok(pieces)) if self.spend() => self.pieces(&pieces, quoted, fields),
            Err(note) => fields.append(&self.unknown_word(note)),
            _ => fields.append(&self.unknown_word("one of its words does not parse")),
        }
    }

    fn pieces(&mut self, pieces: &[WordPieceWithSource], quoted: bool, fields: &mut Fields) {
        let (mut after_parameter, mut after_dollar) = (false, false);
        for WordPieceWithSource { piece, .. } in pieces {
            let expanded = match piece {
                // What the parser took for text, a shell may not.
                WordPiece::Text(text)
                    if ["${", "$(", "$[", "`"]
                        .iter()
                        .any(|opener| text.contains(opener))
                        || (after_dollar && text.starts_with(['{', '(', '[']))
                        || (after_parameter && text.starts_with('[')) =>
                {
                    Some(self.unknown_word("it has an expansion that is not understood"))
                }
                WordPiece::Text(text) if !quoted => {
                    fields.append_bare(text);
                    None
                }
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => {
                    fields.append(&Value::known(text));
                    None
                }
                WordPiece::EscapeSequence(text) => {
                    fields.append(&Value::known(
                        text.strip_prefix('\\')
                            .filter(|rest| *rest != "\n")
                            .unwrap_or_default(),
                    ));
                    None
                }
                WordPiece::AnsiCQuotedText(text) => {
                    let plain = text
                        .replace("\\n", "\n")
                        .replace("\\t", "\t")
                        .replace("\\r", "\r");
                    if text.contains('\'') {
                        self.unknown("shells differ on a quote inside `$'…'`");
                    }
                    fields.append(&if plain.contains('\\') {
                        Value::from(&Stream::Text)
                    } else {
                        Value::known(&plain)
                    });
                    None
                }
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    fields.append(&Value::known(""));
                    self.pieces(inner, true, fields);
                    None
                }
                WordPiece::TildeExpansion(tilde) => Some(match tilde {
                    TildeExpr::Home => Value::fitting("~"),
                    TildeExpr::UserHome(user) if user == "root" => Value::fitting("/root"),
                    TildeExpr::UserHome(user) => {
                        Value::fitting(&format!("/home/{}", crate::effect::escape_glob(user)))
                    }
                    _ => Value::fitting(UNKNOWN_PATH),
                }),
                WordPiece::ParameterExpansion(expression) => Some(self.parameter(expression)),
                WordPiece::BackquotedCommandSubstitution(text)
                    if text.contains(['`', '#'])
                        || text.contains("\\$")
                        || text.contains("\\\\")
                        || text.contains("\\\"") =>
                {
                    Some(
                        self.unknown_word("shells differ on escapes between backticks; use `$( )`"),
                    )
                }
                WordPiece::CommandSubstitution(text)
                | WordPiece::BackquotedCommandSubstitution(text) => {
                    let output = self.script(text, Stream::Text);
                    self.lose_names(&output);
                    Some(Value::from(&output))
                }
                WordPiece::ArithmeticExpression(expression) => {
                    Some(self.arithmetic(&expression.value))
                }
            };
            after_parameter = matches!(piece, WordPiece::ParameterExpansion(_));
            after_dollar = matches!(piece, WordPiece::Text(text) if text.ends_with('$'));
            match expanded {
                Some(value) if quoted => fields.append(&value),
                Some(value) => fields.append_split(value),
                None => {}
            }
            if fields.0.len() > 5000
                || fields
                    .0
                    .last()
                    .and_then(Option::as_ref)
                    .is_some_and(|value| value.pattern.len() > LONGEST_VALUE)
            {
                fields.0 = vec![Some(self.unknown_word("it expands to too much to judge"))];
            }
        }
    }

    pub(super) fn variable(&mut self, name: &str) -> Value {
        match (self.state.variables.get(name), name) {
            (Some(value), _) => value.clone(),
            (_, "HOME") => Value::fitting("~"),
            (_, "PWD") if self.state.other_folders.iter().all(|folder| folder == "~") => {
                Value::fitting(&self.state.folder)
            }
            (_, "USER" | "LOGNAME" | "HOSTNAME") => Value::from(&Stream::Names),
            (_, "UID" | "EUID" | "PPID" | "RANDOM" | "SECONDS") => Value::from(&Stream::Numbers),
            _ => {
                if names_a_secret(name) {
                    self.hazard(Hazard::MayRevealSecret, &format!("it uses ${name}"));
                }
                Value::from(&Stream::Text)
            }
        }
    }

    fn parameter(&mut self, expression: &ParameterExpr) -> Value {
        use ParameterExpr as Form;
        let (parameter, inner) = match expression {
            Form::Parameter {
                parameter,
                indirect: false,
            }
            | Form::ParameterLength {
                parameter,
                indirect: false,
            } => (parameter, [None, None]),
            Form::UseDefaultValues {
                parameter,
                indirect: false,
                default_value: text,
                ..
            }
            | Form::UseAlternativeValue {
                parameter,
                indirect: false,
                alternative_value: text,
                ..
            }
            | Form::IndicateErrorIfNullOrUnset {
                parameter,
                indirect: false,
                error_message: text,
                ..
            }
            | Form::RemoveSmallestSuffixPattern {
                parameter,
                indirect: false,
                pattern: text,
            }
            | Form::RemoveLargestSuffixPattern {
                parameter,
                indirect: false,
                pattern: text,
            }
            | Form::RemoveSmallestPrefixPattern {
                parameter,
                indirect: false,
                pattern: text,
            }
            | Form::RemoveLargestPrefixPattern {
                parameter,
                indirect: false,
                pattern: text,
            }
            | Form::UppercasePattern {
                parameter,
                indirect: false,
                pattern: text,
            }
            | Form::LowercasePattern {
                parameter,
                indirect: false,
                pattern: text,
            } => (parameter, [text.as_ref(), None]),
            Form::ReplaceSubstring {
                parameter,
                indirect: false,
                pattern,
                replacement,
                ..
            } => (parameter, [Some(pattern), replacement.as_ref()]),
            Form::Substring {
                parameter,
                indirect: false,
                offset,
                length,
            } => {
                for part in length.iter().chain([offset]) {
                    drop(self.arithmetic(&part.value));
                }
                (parameter, [None, None])
            }
            _ => return self.unknown_word("it has a form of `${…}` that can assign or run code"),
        };
        for text in inner.into_iter().flatten() {
            // Inside double quotes, single quotes here protect nothing.
            if text.contains(['\'', '<', '>']) && text.contains(['$', '`', '(']) {
                self.unknown("shells differ on what is quoted inside `${…}`");
            }
            self.expand_one(text);
        }
        let value = match parameter {
            Parameter::Named(name) => self.variable(name),
            Parameter::Positional(index) => self.variable(&index.to_string()),
            Parameter::Special(
                SpecialParameter::LastExitStatus
                | SpecialParameter::ProcessId
                | SpecialParameter::PositionalParameterCount,
            ) => Value::from(&Stream::Numbers),
            Parameter::Special(SpecialParameter::ShellName) => self.variable("0"),
            Parameter::Special(_) => Value {
                many: true,
                ..Value::from(&Stream::Text)
            },
            Parameter::NamedWithIndex { index, .. }
                if index.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                Value::from(&Stream::Text)
            }
            _ => self.unknown_word("it uses an array"),
        };
        match expression {
            Form::Parameter { .. } => value,
            Form::ParameterLength { .. } => Value::from(&Stream::Numbers),
            _ => Value {
                downloaded: value.downloaded,
                ..Value::from(&Stream::Text)
            },
        }
    }

    /// Bash evaluates a variable's text as an expression, and runs what it finds in an index. So only numbers may go in.
    pub(super) fn arithmetic(&mut self, source: &str) -> Value {
        let pieces = bounds::check_word(source)
            .ok()
            .and_then(|()| parsed(|| word::parse(source, &parser_options())).ok());
        let mut plain = pieces.is_some();
        for piece in pieces.iter().flatten() {
            plain &= match &piece.piece {
                WordPiece::Text(text) => self.plain_arithmetic(text),
                _ => {
                    let mut fields = Fields(vec![None]);
                    self.pieces(std::slice::from_ref(piece), true, &mut fields);
                    fields.0.iter().flatten().all(Value::is_number)
                }
            };
        }
        if plain {
            Value::from(&Stream::Numbers)
        } else {
            self.unknown_word("arithmetic on text that may not be a number can run code")
        }
    }

    fn plain_arithmetic(&mut self, mut text: &str) -> bool {
        let mut assigned = Vec::new();
        while let Some((name, rest)) = text
            .split_once('=')
            .filter(|(name, rest)| is_name(name.trim()) && !rest.starts_with('='))
        {
            assigned.push(name.trim());
            text = rest;
        }
        let plain = self.plain_sum(text);
        for name in assigned.into_iter().rev() {
            self.assign(name, Value::from(&Stream::Numbers));
        }
        plain
    }

    fn plain_sum(&mut self, text: &str) -> bool {
        let assigns = text.contains("++")
            || text.contains("--")
            || text
                .replace("==", "")
                .replace("<=", "")
                .replace(">=", "")
                .replace("!=", "")
                .contains('=');
        let mut names = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| is_name(word));
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || " \t_+-*/%()<>=!&|^?:,".contains(c))
            && names.all(|name| {
                let is_number = self.variable(name).is_number();
                if assigns {
                    self.assign(name, Value::from(&Stream::Numbers));
                }
                is_number
            })
    }
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn braces(parts: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    parts.iter().try_fold(vec![String::new()], |starts, part| {
        let endings = match part {
            BraceExpressionOrText::Text(text) => vec![text.clone()],
            BraceExpressionOrText::Expr(members) => members
                .iter()
                .map(member)
                .collect::<Option<Vec<_>>>()?
                .concat(),
        };
        (starts.len() * endings.len() <= MOST_ALTERNATIVES).then(|| {
            starts
                .iter()
                .flat_map(|start| endings.iter().map(move |end| format!("{start}{end}")))
                .collect()
        })
    })
}

fn member(member: &BraceExpressionMember) -> Option<Vec<String>> {
    match member {
        BraceExpressionMember::Child(parts) => braces(parts),
        BraceExpressionMember::NumberSequence { start, end, .. } if start.abs_diff(*end) < 40 => {
            Some(
                (*start.min(end)..=*start.max(end))
                    .map(|number| number.to_string())
                    .collect(),
            )
        }
        // One number is judged like the next.
        BraceExpressionMember::NumberSequence { start, end, .. } => {
            Some(vec![start.to_string(), end.to_string()])
        }
        BraceExpressionMember::CharSequence { start, end, .. }
            if start.is_lowercase() == end.is_lowercase() =>
        {
            Some(
                (*start.min(end)..=*start.max(end))
                    .map(String::from)
                    .collect(),
            )
        }
        BraceExpressionMember::CharSequence { .. } => None,
    }
}

/// The parser panics on numbers that overflow.
fn parsed<T, E>(parse: impl FnOnce() -> Result<T, E> + std::panic::UnwindSafe) -> Result<T, ()> {
    std::panic::catch_unwind(parse).map_err(drop)?.map_err(drop)
}
