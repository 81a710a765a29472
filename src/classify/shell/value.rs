//! What is known of a word or of a command's output before the command runs.

use crate::effect::{UNKNOWN_PATH, escape_glob};

/// What flows through a pipe.
#[derive(Clone, Debug, PartialEq)]
pub enum Stream {
    Empty,
    /// Exactly this text.
    Literal(String),
    Numbers,
    /// Plain names, with no slash and no leading dash or dot.
    Names,
    /// Paths that fit a pattern, one a line.
    Paths(String),
    /// Lines from any file under these folders, each after its file's name.
    Found(Vec<String>),
    Download,
    Text,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Value {
    /// The word, if it is known exactly.
    pub text: Option<String>,
    /// How it starts, where it is not known in full.
    pub start: String,
    /// As a path, it fits this pattern.
    pub pattern: String,
    /// It may start with a dash, or split into words that do.
    pub may_be_flag: bool,
    /// It may be any number of words.
    pub many: bool,
    /// It may hold spaces or wildcards, which the shell acts on outside quotes.
    pub loose: bool,
    pub number: bool,
    pub downloaded: bool,
}

impl Value {
    pub fn known(text: &str) -> Self {
        let pattern = if text.starts_with('~') {
            format!("./{}", escape_glob(text))
        } else {
            escape_glob(text)
        };
        Self {
            text: Some(text.to_owned()),
            pattern,
            ..Self::default()
        }
    }

    pub fn fitting(pattern: &str) -> Self {
        Self {
            pattern: pattern.to_owned(),
            ..Self::default()
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        self.text.as_deref()
    }

    pub fn is(&self, word: &str) -> bool {
        self.as_str() == Some(word)
    }

    pub fn is_number(&self) -> bool {
        self.number
            || self.as_str().is_some_and(|text| {
                !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
            })
    }

    pub fn is_anything(&self) -> bool {
        self.pattern == UNKNOWN_PATH
    }

    /// The word that `self` and `next` make together.
    #[must_use]
    pub fn then(self, next: &Self) -> Self {
        if self.is("") {
            return next.clone();
        }
        if next.is("") {
            return self;
        }
        let text = self
            .text
            .as_ref()
            .zip(next.text.as_ref())
            .map(|(start, end)| format!("{start}{end}"));
        // A home folder or a found path in the middle of a word could be anywhere.
        let lost = self.is_anything()
            || next.is_anything()
            || (next.text.is_none()
                && (next.pattern.starts_with('~') || next.pattern.contains("**")));
        let tail = next
            .as_str()
            .map_or_else(|| next.pattern.clone(), escape_glob);
        let tail = if self.pattern.ends_with('*') && !self.pattern.ends_with("\\*") {
            tail.trim_start_matches('*')
        } else {
            &tail
        };
        Self {
            may_be_flag: text.is_none()
                && (self.may_be_flag
                    || self.pattern.starts_with('-')
                    || self.start.starts_with('-')
                    || (next.many && next.loose)),
            pattern: if lost {
                UNKNOWN_PATH.into()
            } else {
                format!("{}{tail}", self.pattern)
            },
            start: self.text.as_ref().map_or_else(
                || self.start.clone(),
                |text| format!("{text}{}", next.start),
            ),
            many: self.many || next.many,
            loose: self.loose || next.loose,
            number: self.is_number() && next.is_number(),
            downloaded: self.downloaded || next.downloaded,
            text,
        }
    }
}

impl From<&Stream> for Value {
    fn from(stream: &Stream) -> Self {
        match stream {
            Stream::Literal(text) => Self::known(text.trim_end_matches('\n')),
            Stream::Numbers => Self {
                number: true,
                ..Self::fitting("[0-9]*")
            },
            Stream::Names => Self::fitting("*"),
            Stream::Paths(pattern) => Self {
                loose: pattern.contains('*'),
                may_be_flag: pattern.starts_with(['*', '?', '[']),
                ..Self::fitting(pattern)
            },
            _ => Self {
                may_be_flag: true,
                loose: true,
                downloaded: *stream == Stream::Download,
                ..Self::fitting(UNKNOWN_PATH)
            },
        }
    }
}

impl Stream {
    /// The output of one command and then another.
    #[must_use]
    pub fn and(self, next: Self) -> Self {
        match (self, next) {
            (Self::Empty, only) | (only, Self::Empty) => only,
            (Self::Download, _) | (_, Self::Download) => Self::Download,
            (Self::Found(first), Self::Found(second)) => Self::Found([first, second].concat()),
            (found @ Self::Found(_), _) | (_, found @ Self::Found(_)) => found,
            (first, second) if first == second && !matches!(first, Self::Literal(_)) => first,
            _ => Self::Text,
        }
    }
}

/// A path pattern from `/` or `~`, without `.`, `..` or the kernel's other names for the root.
pub fn normal_path(folder: &str, pattern: &str) -> String {
    let whole = if pattern.starts_with(['/', '~']) {
        pattern.to_owned()
    } else {
        format!("{folder}/{pattern}")
    };
    let mut names: Vec<&str> = Vec::new();
    for name in whole.split('/') {
        match (name, names.as_slice()) {
            (_, []) => names.push(name),
            ("" | ".", _) | ("..", [""]) => {}
            // Above a home folder or a wildcard, nothing is known but the names that follow.
            ("..", ["~"] | [.., "**"]) => names = vec!["", "**"],
            ("..", _) => {
                names.pop();
            }
            ("root", ["", "proc", _] | ["", "proc", _, "task", _]) => names = vec![""],
            ("cwd", ["", "proc", _] | ["", "proc", _, "task", _]) => names = vec!["", "**"],
            // These may match `..` in some shells.
            (".*" | ".?" | ".[.]", _) if !whole.ends_with(name) => names = vec!["", "**"],
            _ => names.push(name),
        }
    }
    if names == [""] {
        "/".into()
    } else {
        names.join("/")
    }
}
