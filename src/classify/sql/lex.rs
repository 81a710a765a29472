//! Cutting SQL into tokens exactly as PostgreSQL does.
//!
//! sqlparser's tokenizer differs from the server's on escapes, continued strings, odd spaces and operators, and each
//! difference could hide a call inside what it takes for a string. So it is only given text that is rebuilt from these.

use std::ops::Range;

pub const MOST_TOKENS: usize = 500_000;
const DEEPEST: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A keyword or a name without quotes.
    Word,
    Quoted,
    Text,
    Number,
    Parameter,
    Operator,
    Punctuation,
    /// A name with Unicode escapes.
    Disguised,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    /// A name as the server sees it, or the token as written. Empty for a string.
    pub value: String,
    pub span: Range<usize>,
    /// The brackets around it.
    pub depth: usize,
}

impl Token {
    pub fn is(&self, word: &str) -> bool {
        self.value == word && matches!(self.kind, Kind::Word | Kind::Operator | Kind::Punctuation)
    }

    pub fn is_any(&self, words: &str) -> bool {
        // Searching is cheaper than splitting, and rules out most tokens.
        words.contains(&self.value) && words.split(' ').any(|word| self.is(word))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted)
    }
}

fn starts_name(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || byte >= 0x80
}

fn run(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| wanted(**byte)).count()
}

fn from(bytes: &[u8], start: usize) -> &[u8] {
    bytes.get(start..).unwrap_or_default()
}

/// The length of the spaces and line comments at the start.
fn blank(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match from(bytes, length) {
            [b' ' | b'\t' | b'\n' | b'\r' | 0x0b | 0x0c, ..] => 1,
            rest @ [b'-', b'-', ..] => run(rest, |byte| byte != b'\n' && byte != b'\r'),
            _ => return length,
        };
    }
}

/// The length up to and with the closing quote, from just after the opening one.
fn quoted(bytes: &[u8], quote: u8, escapes: bool) -> Option<usize> {
    let mut at = 0;
    loop {
        at += match from(bytes, at) {
            [] => return None,
            [b'\\', _, ..] if escapes => 2,
            [first, second, ..] if *first == quote && *second == quote => 2,
            [first, rest @ ..] if *first == quote => {
                // A string goes on after a line break, with the same escapes.
                let gap = blank(rest);
                if quote != b'\''
                    || rest.get(gap) != Some(&quote)
                    || !rest
                        .iter()
                        .take(gap)
                        .any(|byte| matches!(byte, b'\n' | b'\r'))
                {
                    return Some(at + 1);
                }
                gap + 2
            }
            _ => 1,
        };
    }
}

fn comment(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0);
    loop {
        (at, depth) = match from(bytes, at) {
            [] => return None,
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] if depth == 1 => return Some(at + 2),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
}

fn operator(bytes: &[u8]) -> usize {
    let mut length = 0;
    while bytes
        .get(length)
        .is_some_and(|byte| b"+-*/<>=~!@#%^&|`?".contains(byte))
        && !matches!(from(bytes, length), [b'-', b'-', ..] | [b'/', b'*', ..])
        && length < 64
    {
        length += 1;
    }
    // `a<-1` compares with a negative number.
    let is_plain = bytes
        .iter()
        .take(length)
        .all(|byte| b"+-*/<>=".contains(byte));
    while is_plain && length > 1 && matches!(bytes.get(length - 1), Some(b'+' | b'-')) {
        length -= 1;
    }
    length
}

fn number(bytes: &[u8]) -> usize {
    let digits = |at: usize| at + run(from(bytes, at), |byte| byte.is_ascii_digit());
    let whole = digits(0);
    let end = if matches!(from(bytes, whole), [b'.', b'.', ..]) || bytes.get(whole) != Some(&b'.') {
        whole
    } else {
        digits(whole + 1)
    };
    match from(bytes, end) {
        [b'e' | b'E', b'0'..=b'9', ..] => digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(end + 2),
        // Newer servers read `1_000` and `0xff` as one number, and older ones as a number and a name.
        [b'_' | b'x' | b'X', next, ..] if next.is_ascii_hexdigit() => {
            end + 1
                + run(from(bytes, end + 1), |byte| {
                    byte.is_ascii_hexdigit() || byte == b'_'
                })
        }
        _ => end,
    }
}

fn next(rest: &[u8]) -> Result<(Kind, usize), &'static str> {
    let string = |prefix: usize, escapes| {
        quoted(from(rest, prefix), b'\'', escapes)
            .map(|length| (Kind::Text, prefix + length))
            .ok_or("a string has no closing quote")
    };
    let name = |prefix: usize, kind| {
        quoted(from(rest, prefix), b'"', false)
            .map(|length| (kind, prefix + length))
            .ok_or("a quoted name has no closing quote")
    };
    Ok(match rest {
        [b'\'', ..] => string(1, false)?,
        [b'e' | b'E', b'\'', ..] => string(2, true)?,
        [b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'', ..] => string(2, false)?,
        [b'u' | b'U', b'&', b'\'', ..] => string(3, false)?,
        [b'u' | b'U', b'&', b'"', ..] => name(3, Kind::Disguised)?,
        [b'"', ..] => name(1, Kind::Quoted)?,
        [b'$', b'0'..=b'9', ..] => (
            Kind::Parameter,
            1 + run(from(rest, 1), |byte| byte.is_ascii_digit()),
        ),
        [b'$', tag @ ..]
            if tag.get(run(tag, |byte| starts_name(byte) || byte.is_ascii_digit()))
                == Some(&b'$') =>
        {
            let (opener, body) = rest.split_at(2 + run(tag, |byte| byte != b'$'));
            (
                Kind::Text,
                2 * opener.len()
                    + memchr::memmem::find(body, opener)
                        .ok_or("a dollar-quoted string is not closed")?,
            )
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number(rest)),
        [first, ..] if starts_name(*first) => (
            Kind::Word,
            run(rest, |byte| {
                starts_name(byte) || byte.is_ascii_digit() || byte == b'$'
            }),
        ),
        [b':', b':' | b'=', ..] => (Kind::Punctuation, 2),
        _ if operator(rest) > 0 => (Kind::Operator, operator(rest)),
        _ => (Kind::Punctuation, 1),
    })
}

pub fn tokens(sql: &str) -> Result<Vec<Token>, &'static str> {
    let (bytes, mut at, mut depth, mut tokens) = (sql.as_bytes(), 0, 0_usize, Vec::new());
    loop {
        at += blank(from(bytes, at));
        let (kind, length) = match from(bytes, at) {
            [] => return Ok(tokens),
            rest @ [b'/', b'*', ..] => {
                at += comment(rest).ok_or("a comment is not closed")?;
                continue;
            }
            rest => next(rest)?,
        };
        let text = sql.get(at..at + length).unwrap_or_default();
        // The server cuts a name to 63 bytes.
        let value = match kind {
            Kind::Word => crate::effect::text::cut(text, 63).to_ascii_lowercase(),
            Kind::Quoted => crate::effect::text::cut(
                &text
                    .get(1..length - 1)
                    .unwrap_or_default()
                    .replace("\"\"", "\""),
                63,
            )
            .to_owned(),
            Kind::Text => String::new(),
            _ => text.to_owned(),
        };
        depth -= usize::from(depth > 0 && matches!(text, ")" | "]"));
        tokens.push(Token {
            kind,
            value,
            span: at..at + length,
            depth,
        });
        depth += usize::from(matches!(text, "(" | "["));
        at += length;
        if depth > DEEPEST || tokens.len() > MOST_TOKENS {
            return Err("it has more than 500,000 tokens or 200 levels of brackets; split it up");
        }
    }
}

/// The tokens of each statement.
pub fn statements(tokens: &[Token]) -> Vec<&[Token]> {
    // A function's `BEGIN ATOMIC` body has semicolons of its own.
    let (mut blocks, mut after_begin) = (0_usize, false);
    let ends = |token: &Token| {
        if (after_begin && token.is("atomic")) || (blocks > 0 && token.is("case")) {
            blocks += 1;
        }
        blocks -= usize::from(blocks > 0 && token.is("end"));
        after_begin = token.is("begin");
        token.is(";") && token.depth == 0 && blocks == 0
    };
    tokens
        .split(ends)
        .filter(|statement| !statement.is_empty())
        .collect()
}

/// The text from the first of these tokens to the last.
pub fn text_of<'a>(sql: &'a str, tokens: &[Token]) -> &'a str {
    let ends = tokens.first().zip(tokens.last());
    ends.and_then(|(first, last)| sql.get(first.span.start..last.span.end))
        .unwrap_or_default()
}

/// Whether the token at `index` is one of these words.
pub fn is_at(tokens: &[Token], index: usize, words: &str) -> bool {
    tokens.get(index).is_some_and(|token| token.is_any(words))
}

/// Whether the token before `index` is one of these words.
pub fn is_before(tokens: &[Token], index: usize, words: &str) -> bool {
    index > 0 && is_at(tokens, index - 1, words)
}

/// All but the first `count`.
pub fn skip(tokens: &[Token], count: usize) -> &[Token] {
    tokens.get(count..).unwrap_or_default()
}

/// Without any of these words at the start.
pub fn skip_words<'a>(tokens: &'a [Token], words: &str) -> &'a [Token] {
    skip(
        tokens,
        tokens
            .iter()
            .take_while(|token| token.is_any(words))
            .count(),
    )
}

/// Splits before the first of these words that stands outside brackets and outside a CASE.
pub fn split<'a>(tokens: &'a [Token], words: &str) -> (&'a [Token], &'a [Token]) {
    let (depth, mut cases) = (tokens.first().map_or(0, |first| first.depth), 0_usize);
    for (index, token) in tokens.iter().enumerate() {
        // Not in `IS DISTINCT FROM`, and not as a column's name.
        if token.depth != depth
            || is_before(tokens, index, ".")
            || (token.is("from") && is_before(tokens, index, "distinct"))
        {
            continue;
        }
        if cases == 0 && token.is_any(words) {
            return tokens.split_at(index);
        }
        cases =
            (cases + usize::from(token.is("case"))).saturating_sub(usize::from(token.is("end")));
    }
    (tokens, &[])
}

/// The items of a list with commas.
pub fn items(tokens: &[Token]) -> Vec<&[Token]> {
    let depth = tokens.first().map_or(0, |first| first.depth);
    tokens
        .split(|token| token.depth == depth && token.is(","))
        .filter(|item| !item.is_empty())
        .collect()
}

/// What is within the bracket that the tokens start with, and what follows it.
pub fn bracket(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    let (open, rest) = tokens.split_first().filter(|(open, _)| open.is("("))?;
    let (inside, after) = rest.split_at(rest.iter().position(|token| token.depth <= open.depth)?);
    Some((inside, skip(after, 1)))
}

pub fn names(tokens: &[Token]) -> impl Iterator<Item = &String> {
    tokens
        .iter()
        .filter(|token| token.is_name())
        .map(|token| &token.value)
}

pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A literal that means the same whatever the server's settings.
pub fn quote_text(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
