//! Path patterns. Unlike a glob library, this compares a pattern with another pattern, because the path in a
//! shell command may itself be a glob.

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    Char(char),
    /// `?` or a bracket expression.
    One,
    Many,
}

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    /// `**`: any number of folders.
    Deep,
    Name(Vec<Token>),
}

/// A path with `*`, `?` and `**`. A backslash makes the next character plain.
///
/// As a shell would have it, a subject's leading `*` matches no dot file. A leading `**`, as in `**.log`, does.
#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern(Vec<Segment>);

/// `text` as a pattern that matches only itself.
pub fn escape_glob(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '*' | '?' | '[' | '\\') {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// Whether a name fits a pattern of `*` and `?`.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    name_covers(
        &tokens(pattern),
        &name.chars().map(Token::Char).collect::<Vec<_>>(),
        false,
    )
}

impl PathPattern {
    pub fn parse(text: &str) -> Self {
        Self(
            segments(text)
                .map(|name| {
                    if name == "**" {
                        Segment::Deep
                    } else {
                        Segment::Name(tokens(name))
                    }
                })
                .collect(),
        )
    }

    pub fn literal(path: &str) -> Self {
        Self(
            segments(path)
                .map(|name| Segment::Name(name.chars().map(Token::Char).collect()))
                .collect(),
        )
    }

    /// This pattern and all below it.
    #[must_use]
    pub fn with_children(&self) -> Self {
        Self(self.0.iter().cloned().chain([Segment::Deep]).collect())
    }

    pub fn is_literal(&self) -> bool {
        self.0
            .iter()
            .all(|segment| matches!(segment, Segment::Name(name) if is_plain(name)))
    }

    /// The one path that fits, if there are no wildcards.
    pub(super) fn as_literal(&self) -> Option<String> {
        let letter = |token: &Token| {
            if let Token::Char(c) = token {
                Some(*c)
            } else {
                None
            }
        };
        let name = |segment: &Segment| match segment {
            Segment::Name(name) => name.iter().map(letter).collect::<Option<String>>(),
            Segment::Deep => None,
        };
        Some(
            self.0
                .iter()
                .map(name)
                .collect::<Option<Vec<_>>>()?
                .join("/"),
        )
    }

    /// How the last name in the pattern starts and, if it has wildcards, how it ends.
    pub(super) fn last_name(&self) -> (String, Option<String>) {
        let plain = |token: &Token| {
            if let Token::Char(c) = token {
                Some(c.to_ascii_lowercase())
            } else {
                None
            }
        };
        let Some(Segment::Name(name)) = self.0.iter().rfind(|segment| **segment != Segment::Deep)
        else {
            return (String::new(), Some(String::new()));
        };
        let end = || {
            name.iter()
                .rev()
                .map_while(plain)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect()
        };
        (
            name.iter().map_while(plain).collect(),
            (!is_plain(name)).then(end),
        )
    }

    pub fn is_floating(&self) -> bool {
        self.0.first() == Some(&Segment::Deep)
    }

    /// Whether every path that `subject` stands for matches this pattern.
    pub fn covers(&self, subject: &Self, ignore_case: bool) -> bool {
        let fits = |ours: &Segment, theirs: &Segment| match (ours, theirs) {
            (Segment::Name(ours), Segment::Name(theirs)) => name_covers(ours, theirs, ignore_case),
            _ => false,
        };
        // Most patterns are told apart by their last name alone.
        if let (Some(ours @ Segment::Name(_)), Some(theirs)) = (self.0.last(), subject.0.last())
            && !fits(ours, theirs)
        {
            return false;
        }
        covers(
            &self.0,
            &subject.0,
            |segment| *segment == Segment::Deep,
            fits,
        )
    }

    /// Whether some path fits both this pattern and the shell glob `subject`.
    pub fn intersects(&self, subject: &Self) -> bool {
        let is_deep = |segment: &Segment| *segment == Segment::Deep;
        intersects(
            &self.0,
            &subject.0,
            is_deep,
            is_deep,
            |ours, theirs| match (ours, theirs) {
                (Segment::Name(ours), Segment::Name(theirs)) => names_intersect(ours, theirs),
                _ => false,
            },
        )
    }

    /// Whether the shell glob `subject` aims at what this floating pattern names. Any folder might hold an `id_rsa`,
    /// so mere intersection would catch every `*`.
    pub fn is_aimed_at_by(&self, subject: &Self) -> bool {
        let several_names = self
            .0
            .iter()
            .filter(|segment| **segment != Segment::Deep)
            .count()
            > 1;
        let aims = |ours: &[Token], theirs: &[Token]| {
            if !theirs.iter().any(|token| matches!(token, Token::Char(_)))
                && !theirs.contains(&Token::One)
            {
                return several_names && names_intersect(ours, theirs);
            }
            let dotted = |name: &[Token]| name.first() == Some(&Token::Char('.'));
            let shortest = |name: &[Token]| {
                name.iter()
                    .copied()
                    .filter(|token| *token != Token::Many)
                    .collect::<Vec<_>>()
            };
            match dotted(ours) && dotted(theirs) {
                true => names_intersect(ours, theirs),
                false => {
                    names_intersect(&shortest(ours), theirs)
                        || (names_intersect(ours, theirs)
                            && names_intersect(ours, &shortest(theirs)))
                }
            }
        };
        intersects(
            &self.0,
            &subject.0,
            |segment| *segment == Segment::Deep,
            |_| false,
            |ours, theirs| match (ours, theirs) {
                (Segment::Name(ours), Segment::Name(theirs)) => aims(ours, theirs),
                _ => false,
            },
        )
    }
}

/// The root counts as a first, empty name.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/')
        .enumerate()
        .filter(|(index, name)| *index == 0 || !name.is_empty())
        .map(|(_, name)| name)
}

fn tokens(name: &str) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(name.len());
    let mut chars = name.chars();
    while let Some(c) = chars.next() {
        let token = match c {
            '\\' => Token::Char(chars.next().unwrap_or('\\')),
            '*' => Token::Many,
            '?' => Token::One,
            '[' if chars.as_str().contains(']') => {
                // A set may itself hold `]`, as `[[:digit:]]` does: all up to the last one is taken as unknown.
                let (set, rest) = chars.as_str().rsplit_once(']').unwrap_or_default();
                chars = rest.chars();
                tokens.push(Token::One);
                if !set.contains(']') {
                    continue;
                }
                Token::Many
            }
            c => Token::Char(c),
        };
        tokens.push(token);
    }
    tokens
}

fn is_plain(name: &[Token]) -> bool {
    name.iter().all(|token| matches!(token, Token::Char(_)))
}

fn name_covers(pattern: &[Token], subject: &[Token], ignore_case: bool) -> bool {
    covers(
        pattern,
        subject,
        |token| *token == Token::Many,
        |ours, theirs| match (ours, theirs) {
            (Token::Char(ours), Token::Char(theirs)) => {
                ours == theirs || (ignore_case && ours.eq_ignore_ascii_case(theirs))
            }
            (Token::One, theirs) => *theirs != Token::Many,
            _ => false,
        },
    )
}

fn names_intersect(pattern: &[Token], glob: &[Token]) -> bool {
    let skips_dot_files = matches!(glob, [Token::Many | Token::One, ..])
        && !matches!(glob, [Token::Many, Token::Many, ..]);
    if skips_dot_files && pattern.first() == Some(&Token::Char('.')) {
        return false;
    }
    let is_many = |token: &Token| *token == Token::Many;
    intersects(pattern, glob, is_many, is_many, |ours, theirs| {
        match (ours, theirs) {
            (Token::Char(ours), Token::Char(theirs)) => ours.eq_ignore_ascii_case(theirs),
            _ => true,
        }
    })
}

/// Wildcard matching that backtracks only to the last star.
fn covers<T>(
    mut pattern: &[T],
    mut subject: &[T],
    is_star: impl Fn(&T) -> bool,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut retry: Option<(&[T], &[T])> = None;
    loop {
        match (pattern, subject, retry) {
            ([star, rest @ ..], _, _) if is_star(star) => {
                pattern = rest;
                retry = Some((rest, subject));
            }
            ([], [], _) => return true,
            ([ours, rest @ ..], [theirs, more @ ..], _) if fits(ours, theirs) => {
                (pattern, subject) = (rest, more)
            }
            (_, _, Some((rest, [_, more @ ..]))) => {
                (pattern, subject) = (rest, more);
                retry = Some((rest, more));
            }
            _ => return false,
        }
    }
}

/// Whether two sequences with stars can spell the same thing. `reached[j]` says that `b[..j]` can be aligned with
/// the part of `a` seen so far.
fn intersects<T>(
    a: &[T],
    b: &[T],
    star_in_a: impl Fn(&T) -> bool,
    star_in_b: impl Fn(&T) -> bool,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut reached = vec![false; b.len() + 1];
    for start in reached.iter_mut().take(1) {
        *start = true;
    }
    for ours in a.iter().map(Some).chain([None]) {
        let our_star = ours.is_some_and(&star_in_a);
        let (mut along, mut diagonal) = (false, false);
        for (cell, theirs) in reached.iter_mut().zip(b.iter().map(Some).chain([None])) {
            let here = *cell || along;
            let star = our_star || theirs.is_some_and(&star_in_b);
            *cell = diagonal || (here && (star || ours.is_none()));
            along = here && star;
            diagonal = here
                && !star
                && ours
                    .zip(theirs)
                    .is_some_and(|(ours, theirs)| fits(ours, theirs));
        }
    }
    reached.last() == Some(&true)
}
