//! The table of programs, and reading a command's flags by it. `programs.txt` explains the format.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::value::Value;
use crate::effect::name_matches;

const SOURCES: [&str; 4] = [
    include_str!("programs.txt"),
    include_str!("programs-system.txt"),
    include_str!("programs-tools.txt"),
    include_str!("programs-cloud.txt"),
];

crate::words! {
    /// What a program does with its operands.
    Takes {
        Nothing = "none",
        Words = "words",
        Files = "files",
        Search = "search",
        Script = "script",
        Revisions = "revisions",
        Command = "command",
        Subcommand = "group",
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub takes: Takes,
    traits: String,
    flags: String,
}

/// A command's words, sorted into flags and operands.
pub struct Parsed {
    pub program: Program,
    pub flags: Vec<(String, Option<Value>)>,
    pub operands: Vec<Value>,
    /// The values of flags that name a file to read.
    pub files: Vec<Value>,
}

/// Each name with the rest of its line.
static TABLE: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    let mut table = HashMap::new();
    for entry in SOURCES.iter().flat_map(|source| entries(source)) {
        let Some((names, rest)) = entry.split_once(" : ") else {
            continue;
        };
        let spell = |starts: Vec<String>, word: &str| {
            starts
                .iter()
                .flat_map(|start| {
                    word.split(',')
                        .map(move |name| format!("{start} {name}").trim().to_owned())
                })
                .collect()
        };
        table.extend(
            names
                .split_whitespace()
                .fold(vec![String::new()], spell)
                .into_iter()
                .map(|name| (name, rest)),
        );
    }
    table
});

/// An entry goes on over indented lines.
fn entries(source: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = source
        .match_indices('\n')
        .map(|(at, _)| at + 1)
        .filter(|next| !source.split_at(*next).1.starts_with(' '));
    ends.filter_map(move |end| source.get(std::mem::replace(&mut start, end)..end))
        .filter(|entry| !entry.starts_with('#'))
}

enum Arity<'a> {
    Switch,
    /// It takes a value only in the same word.
    Optional,
    /// It takes a value, which must fit one of these patterns if there are any.
    Value(&'a str),
    File,
}

impl Program {
    pub fn new(name: &str, takes: Takes, flags: &[String]) -> Self {
        let is_single =
            |flag: &String| !flag.starts_with("--") && flag.trim_end_matches('=').len() > 2;
        Self {
            name: name.split_whitespace().collect::<Vec<_>>().join(" "),
            takes,
            traits: if flags.iter().any(is_single) {
                "single".into()
            } else {
                String::new()
            },
            flags: flags.join(" "),
        }
    }

    pub fn find(name: &str, own: &[Self]) -> Option<Self> {
        let listed = || {
            let (head, flags) = TABLE
                .get(name)?
                .split_once(" :")
                .unwrap_or((TABLE.get(name)?, ""));
            let (takes, traits) = head
                .trim()
                .split_once(char::is_whitespace)
                .unwrap_or((head.trim(), ""));
            let shared = flags
                .split_whitespace()
                .filter_map(|flag| Self::find(&flag.strip_prefix('@')?.replace('+', " "), &[]))
                .map(|other| other.flags);
            Some(Self {
                name: name.to_owned(),
                takes: takes.parse().ok()?,
                traits: traits.to_owned(),
                flags: shared
                    .chain([flags.to_owned()])
                    .collect::<Vec<_>>()
                    .join(" "),
            })
        };
        let as_group = || {
            own.iter()
                .any(|program| {
                    program
                        .name
                        .strip_prefix(name)
                        .is_some_and(|rest| rest.starts_with(' '))
                })
                .then(|| Self::new(name, Takes::Subcommand, &[]))
        };
        own.iter()
            .find(|program| program.name == name)
            .cloned()
            .or_else(listed)
            .or_else(as_group)
    }

    pub fn has(&self, name: &str) -> bool {
        self.traits.split_whitespace().any(|found| found == name)
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        self.traits
            .split_whitespace()
            .find_map(|found| found.strip_prefix(key)?.strip_prefix('='))
    }

    fn arity(&self, flag: &str) -> Option<Arity<'_>> {
        let letter = flag
            .strip_prefix('-')
            .filter(|letter| letter.len() == 1 && *letter != "-" && !self.has("single"));
        // A later word overrides an earlier one, so that an entry can narrow what it shares.
        self.flags
            .split_whitespace()
            .rev()
            .find_map(|entry| match entry.strip_prefix(flag) {
                Some("") => Some(Arity::Switch),
                Some("?") => Some(Arity::Optional),
                Some("<") => Some(Arity::File),
                Some(rest) if rest.starts_with('=') => Some(Arity::Value(rest.split_at(1).1)),
                _ => letter
                    .filter(|letter| {
                        entry.starts_with('-')
                            && !entry.starts_with("--")
                            && !entry.contains(['=', '?', '<'])
                            && entry.contains(letter)
                    })
                    .map(|_| Arity::Switch),
            })
    }

    /// Sorts the words after the program's name, following subcommands. The error says what is not known.
    pub fn parse(self, words: &[Value], own: &[Self]) -> Result<Parsed, String> {
        let early = self.setting("early").map(str::to_owned);
        let mut never = Vec::from_iter(self.setting("never").map(str::to_owned));
        let mut parsed = Parsed {
            program: self,
            flags: Vec::new(),
            operands: Vec::new(),
            files: Vec::new(),
        };
        let (mut words, mut flags_end) = (words.iter(), false);
        while let Some(word) = words.next() {
            let program = &parsed.program;
            match word.as_str() {
                Some(text) if text.contains('\n') && program.setting("unlike").is_some() => {
                    return Err(format!(
                        "`{}` may take a new line for a new command",
                        program.name
                    ));
                }
                Some("--") if !flags_end && !program.has("single") => flags_end = true,
                Some(text) if !flags_end && text.len() > 1 && text.starts_with('-') => {
                    parsed.flag(text, &mut words)?
                }
                None if word.may_be_flag
                    && !flags_end
                    && !program.has("inert")
                    && (!program.has("globs") || word.is_anything()) =>
                {
                    parsed.open_flag(word)?
                }
                _ if program.takes == Takes::Subcommand => {
                    let name = format!("{} {}", program.name, word.as_str().unwrap_or("…"));
                    let mut inner = Self::find(&name, own)
                        .ok_or_else(|| format!("`{name}` is not known to only read"))?;
                    if program.has("shared") {
                        inner.flags = format!("{} {}", program.flags, inner.flags);
                        inner.traits += if program.has("single") {
                            " shared single"
                        } else {
                            " shared"
                        };
                    }
                    if let Some(allowed) = &early {
                        parsed.check_early_flags(allowed)?;
                    }
                    never.extend(inner.setting("never").map(str::to_owned));
                    parsed.program = inner;
                }
                _ => {
                    flags_end |= program.takes == Takes::Command || program.has("ordered");
                    parsed.operands.push(word.clone());
                }
            }
        }
        for patterns in &never {
            parsed.check_no_word_fits(patterns)?;
        }
        parsed.check().map(|()| parsed)
    }
}

impl Parsed {
    pub fn has(&self, flags: &str) -> bool {
        flags
            .split(',')
            .any(|flag| self.flags.iter().any(|(given, _)| given == flag))
    }

    /// Whether any of the flags that a trait lists was given.
    pub fn uses(&self, key: &str) -> bool {
        self.program
            .setting(key)
            .is_some_and(|flags| flags == "always" || self.has(flags))
    }

    pub fn values<'a>(&'a self, flags: &'a str) -> impl Iterator<Item = &'a Value> {
        self.flags
            .iter()
            .filter(move |(given, _)| flags.split(',').any(|flag| flag == given))
            .filter_map(|(_, value)| value.as_ref())
    }

    /// A word that is not known in full is fine as the value in `--flag=…`.
    fn open_flag(&mut self, word: &Value) -> Result<(), String> {
        let flag = word
            .start
            .split_once('=')
            .map(|(flag, _)| flag)
            .filter(|flag| flag.starts_with("--") && !(word.many && word.loose));
        match flag.and_then(|flag| Some((flag, self.program.arity(flag)?))) {
            Some((flag, Arity::Value("") | Arity::Optional)) => {
                self.flags.push((
                    flag.to_owned(),
                    Some(Value::from(&super::value::Stream::Text)),
                ));
                Ok(())
            }
            _ => Err(format!(
                "a word for `{}` comes from a wildcard or an expansion, and could be a flag; start a wildcard with `./`",
                self.program.name
            )),
        }
    }

    fn flag<'a>(
        &mut self,
        text: &str,
        words: &mut impl Iterator<Item = &'a Value>,
    ) -> Result<(), String> {
        // Some versions take no flag after an operand, and so see another script than the rest do.
        let is_late = self.program.takes == Takes::Script
            && !self.operands.is_empty()
            && self.program.name != "jq";
        if is_late
            && (text.starts_with("--e")
                || text.starts_with("--so")
                || (!text.starts_with("--") && text.contains('e')))
        {
            return Err(format!(
                "versions of `{}` differ on a script after an operand",
                self.program.name
            ));
        }
        if text.starts_with("--") || self.program.has("single") {
            let (flag, attached) = text
                .split_once('=')
                .map_or((text, None), |(flag, value)| (flag, Some(value)));
            return self.one_flag(flag, attached, words).map(drop);
        }
        for (at, letter) in text.char_indices().skip(1) {
            if letter.is_ascii_digit() && self.program.arity("-#").is_some() {
                continue;
            }
            let rest =
                Some(text.split_at(at + letter.len_utf8()).1).filter(|rest| !rest.is_empty());
            if self.one_flag(&format!("-{letter}"), rest, words)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether the flag used up `attached`.
    fn one_flag<'a>(
        &mut self,
        flag: &str,
        attached: Option<&str>,
        words: &mut impl Iterator<Item = &'a Value>,
    ) -> Result<bool, String> {
        let program = &self.program;
        let asks_for_help = ["--help", "--version"].contains(&flag) && !program.has("nohelp");
        let arity = program
            .arity(flag)
            .or(asks_for_help.then_some(Arity::Switch))
            .ok_or_else(|| format!("`{} {flag}` is not known to only read", program.name))?;
        let value = match arity {
            Arity::Switch if attached.is_some() && flag.len() > 2 && !flag.starts_with("--") => {
                return Err(format!("`{} {flag}` takes no value", program.name));
            }
            Arity::Switch => None,
            Arity::Optional => attached.map(Value::known),
            Arity::Value(_) | Arity::File => {
                attached.map(Value::known).or_else(|| words.next().cloned())
            }
        };
        if let Some(value) = &value {
            // Where some version lets the value be left out, this word is a flag of its own.
            if attached.is_none()
                && !(program.has("inert")
                    || program.takes == Takes::Search
                    || flag.starts_with("--sort"))
                && value
                    .as_str()
                    .and_then(|text| text.strip_prefix('-'))
                    .is_some_and(|rest| {
                        rest.trim_start_matches('-')
                            .starts_with(char::is_alphabetic)
                    })
            {
                return Err(format!(
                    "the value of `{} {flag}` looks like a flag; join it to its flag",
                    program.name
                ));
            }
            if value.many
                && !program.has("inert")
                && (value.may_be_flag
                    || program.takes != Takes::Words
                    || program.setting("max").is_some())
            {
                return Err(format!(
                    "the value of `{} {flag}` may be several words; quote it",
                    program.name
                ));
            }
            match arity {
                Arity::Value(allowed) if !allowed.is_empty() && !fits(allowed, value) => {
                    return Err(format!(
                        "`{} {flag}` only reads with the value {allowed}",
                        program.name
                    ));
                }
                Arity::File => self.files.push(value.clone()),
                // The words after the first would be operands.
                _ if value.many
                    && !value.number
                    && matches!(program.takes, Takes::Files | Takes::Search) =>
                {
                    self.files.push(value.clone())
                }
                _ => {}
            }
        }
        let used = value.is_some();
        self.flags.push((flag.to_owned(), value));
        Ok(used)
    }

    fn check_early_flags(&self, allowed: &str) -> Result<(), String> {
        for (flag, _) in &self.flags {
            if !allowed.split(',').any(|early| early == flag) {
                return Err(format!(
                    "`{} {flag}` stands before the subcommand; move it to the end",
                    self.program.name
                ));
            }
        }
        Ok(())
    }

    fn check_no_word_fits(&self, patterns: &str) -> Result<(), String> {
        let values = self.flags.iter().filter_map(|(_, value)| value.as_ref());
        for word in self.operands.iter().chain(values) {
            if word.text.is_none() || fits(patterns, word) {
                return Err(format!(
                    "`{}` is not known to only read with `{}`",
                    self.program.name,
                    word.as_str().unwrap_or("…")
                ));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        let (program, name) = (&self.program, &self.program.name);
        let only_help = self.operands.is_empty() && self.has("--help,--version");
        let most = if program.takes == Takes::Nothing {
            Some(0)
        } else {
            program.setting("max").and_then(|most| most.parse().ok())
        };
        let listing = self.uses("lists");
        if !listing
            && most.is_some_and(|most: usize| {
                self.operands.len() > most || self.operands.iter().any(|operand| operand.many)
            })
        {
            return Err(format!(
                "`{name}` may write or set something with these operands"
            ));
        }
        if program.takes == Takes::Subcommand
            && !program.has("bare")
            && !only_help
            && !self.uses("needs")
        {
            return Err(format!("`{name}` alone is not known to only read"));
        }
        if let Some(needed) = program
            .setting("needs")
            .filter(|_| program.takes != Takes::Subcommand && !self.uses("needs") && !only_help)
        {
            return Err(format!("`{name}` only reads with one of {needed}"));
        }
        if self.uses("acts") && !self.uses("piped") {
            return Err(format!("`{name}` writes files with these flags"));
        }
        let odd = |operand: &&Value| {
            program
                .setting("like")
                .is_some_and(|like| !fits(like, operand))
                || program
                    .setting("unlike")
                    .is_some_and(|unlike| operand.text.is_none() || fits(unlike, operand))
        };
        match self.operands.iter().find(odd) {
            Some(operand) => Err(format!(
                "`{name}` is not known to only read with `{}`",
                operand.as_str().unwrap_or("…")
            )),
            None => Ok(()),
        }
    }
}

fn fits(patterns: &str, value: &Value) -> bool {
    value.as_str().is_some_and(|text| {
        patterns
            .split('|')
            .any(|pattern| name_matches(pattern, text))
    })
}
