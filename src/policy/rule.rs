//! One rule, and whether it matches one effect.

use std::str::FromStr;

use super::file::{RuleFile, Side};
use super::verdict::Decision;
use crate::effect::{
    ALL, Class, Effect, Hazard, OneOrMany, Overlap, PathPattern, Resource, Verb, name_matches,
};

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// A rule without a decision only sets `operator` or `max_rows`.
    pub decision: Option<Decision>,
    pub reason: Option<String>,
    pub operator: bool,
    pub max_rows: Option<u64>,
    pub(super) tools: Vec<String>,
    pub(super) targets: Vec<String>,
    side: Option<Side>,
    verbs: Vec<Verb>,
    classes: Vec<Class>,
    hazards: Vec<Hazard>,
    paths: Paths,
    except: Paths,
    commands: Vec<Vec<String>>,
    tables: Vec<String>,
    kinds: Vec<String>,
    namespaces: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct Paths {
    absolute: Vec<PathPattern>,
    relative: Vec<PathPattern>,
}

/// An effect with its path parsed once for all rules.
pub(super) struct Subject<'a> {
    pub tool: &'a str,
    /// The call's target: a nested `psql` has none of its own.
    pub target: Option<&'a str>,
    pub effect: &'a Effect,
    pub path: Option<PathPattern>,
}

impl<'a> Subject<'a> {
    pub fn new(tool: &'a str, target: Option<&'a str>, effect: &'a Effect) -> Self {
        Self {
            tool,
            // A call to a database can also read or write a file, which the workspace's terms decide.
            target: effect
                .resource
                .target()
                .or(target.filter(|_| effect.resource.file().is_none())),
            effect,
            path: effect.resource.path(),
        }
    }
}

fn parse_all<T: FromStr<Err = String>>(
    key: &str,
    values: &OneOrMany<String>,
) -> Result<Vec<T>, String> {
    values
        .as_slice()
        .iter()
        .map(|value| {
            value
                .parse()
                .map_err(|hint| format!("unknown {key} `{value}`; {hint}"))
        })
        .collect()
}

impl Rule {
    pub(super) fn compile(
        file: &RuleFile,
        plural: impl Fn(&str) -> String,
    ) -> Result<Self, String> {
        let words = |line: &String| {
            shlex::split(line)
                .filter(|words| !words.is_empty())
                .ok_or_else(|| format!("`{line}` is not one simple command"))
        };
        Ok(Self {
            name: file.name.clone(),
            decision: file.decision,
            reason: file.reason.clone(),
            operator: file.operator,
            max_rows: file.max_rows,
            tools: file.tool.as_slice().to_vec(),
            targets: file.target.as_slice().to_vec(),
            side: file.on,
            verbs: parse_all("verb", &file.verb)?,
            classes: parse_all("class", &file.class)?,
            hazards: parse_all("hazard", &file.hazard)?,
            paths: Paths::compile(file.path.as_slice())?,
            except: Paths::compile(file.except.as_slice())?,
            commands: file
                .command
                .as_slice()
                .iter()
                .map(words)
                .collect::<Result<_, _>>()?,
            tables: file.table.as_slice().to_vec(),
            kinds: file
                .kind
                .as_slice()
                .iter()
                .map(|kind| plural(kind))
                .collect(),
            namespaces: file.namespace.as_slice().to_vec(),
        })
    }

    /// Whether the rule could match a call of this tool, target and class, and whether it matches all of them.
    pub(super) fn reach(&self, tool: &str, target: Option<&str>, class: Class) -> Overlap {
        if !self.admits(tool, target, class) {
            return Overlap::None;
        }
        let lists = [
            self.verbs.len(),
            self.hazards.len(),
            self.commands.len(),
            self.tables.len(),
            self.kinds.len(),
            self.namespaces.len(),
        ];
        if lists == [0; 6] && self.paths.is_empty() {
            Overlap::Certain
        } else {
            Overlap::Possible
        }
    }

    fn admits(&self, tool: &str, target: Option<&str>, class: Class) -> bool {
        (self.tools.is_empty() || self.tools.iter().any(|name| name == tool))
            && (self.classes.is_empty() || self.classes.contains(&class))
            && (self.targets.is_empty()
                || self
                    .targets
                    .iter()
                    .any(|name| Some(name.as_str()) == target))
            && self
                .side
                .is_none_or(|side| (side == Side::Workspace) == target.is_none())
    }

    pub(super) fn matches(&self, subject: &Subject<'_>) -> Overlap {
        let Subject { effect, .. } = subject;
        if !self.admits(subject.tool, subject.target, effect.class)
            || !(self.hazards.is_empty()
                || effect
                    .hazard
                    .is_some_and(|hazard| self.hazards.contains(&hazard)))
        {
            return Overlap::None;
        }
        let verb = match effect.verb {
            verb if self.verbs.is_empty() || self.verbs.contains(&verb) => Overlap::Certain,
            Verb::Unknown => Overlap::Possible,
            _ => return Overlap::None,
        };
        verb.min(self.matches_path(subject))
            .min(self.matches_command(effect))
            .min(self.matches_names(&effect.resource))
    }

    pub(super) fn add_read_paths(
        &self,
        target: Option<&str>,
        name_filter: &mut crate::effect::NameFilter,
    ) {
        let elsewhere = [
            self.hazards.len(),
            self.commands.len(),
            self.tables.len(),
            self.kinds.len(),
            self.namespaces.len(),
        ] != [0; 5];
        let reads = self.verbs.is_empty() || self.verbs.contains(&Verb::Read);
        if elsewhere
            || !reads
            || !self.admits(
                self.tools.first().map_or("", String::as_str),
                target,
                Class::ReadOnly,
            )
        {
            return;
        }
        if self.paths.is_empty() {
            name_filter.pass_all();
        }
        for pattern in self.paths.absolute.iter().chain(&self.paths.relative) {
            name_filter.add(pattern);
        }
    }

    fn lifts(&self) -> bool {
        self.decision == Some(Decision::Allow)
    }

    fn matches_path(&self, subject: &Subject<'_>) -> Overlap {
        if self.paths.is_empty() {
            return Overlap::Certain;
        }
        let Some(path) = &subject.path else {
            return Overlap::None;
        };
        let effect = subject.effect;
        // File systems may ignore case, so a restriction must too.
        let found = self.paths.matches(path, effect, !self.lifts());
        if found == Overlap::None {
            return found;
        }
        match self.except.matches(path, effect, self.lifts()) {
            Overlap::Certain => Overlap::None,
            Overlap::Possible if self.lifts() || !effect.changes() => Overlap::Possible,
            _ => found,
        }
    }

    fn matches_command(&self, effect: &Effect) -> Overlap {
        if self.commands.is_empty() {
            return Overlap::Certain;
        }
        let pairs = self
            .commands
            .iter()
            .flat_map(|pattern| effect.commands.iter().map(move |words| (pattern, words)));
        pairs
            .map(|(pattern, words)| self.matches_words(pattern, words))
            .max()
            .unwrap_or(Overlap::None)
    }

    fn matches_words(&self, pattern: &[String], words: &[Option<String>]) -> Overlap {
        for (index, wanted) in pattern.iter().enumerate() {
            if wanted == "**" && index + 1 == pattern.len() {
                return Overlap::Certain;
            }
            let word = match words.get(index) {
                None => return Overlap::None,
                Some(None) => return Overlap::Possible,
                Some(Some(word)) => word,
            };
            let fits = match self.lifts() {
                _ if word == wanted => true,
                // A wildcard must not let in a flag, a way out of a folder, or a second command inside a quoted word.
                true => {
                    !word.contains("..")
                        && (wanted.starts_with('-') || !word.starts_with('-'))
                        && (wanted == "*" || !word.contains([';', '|', '&', '\n', '`', '$', '>']))
                        && name_matches(wanted, word)
                }
                false => {
                    name_matches(wanted, word)
                        || (index == 0 && word.rsplit('/').next() == Some(wanted))
                }
            };
            if !fits {
                return Overlap::None;
            }
        }
        match words.get(pattern.len()..).unwrap_or_default() {
            [] => Overlap::Certain,
            rest => Overlap::possible_if(rest.iter().all(Option::is_none)),
        }
    }

    fn matches_names(&self, resource: &Resource) -> Overlap {
        let part = |pattern: &str, value: &Option<String>| match value.as_deref() {
            _ if pattern == ALL => Overlap::Certain,
            None => Overlap::Possible,
            // All of them includes the one named: enough for a restriction, too much for an `allow`.
            Some(ALL) => {
                if self.lifts() {
                    Overlap::Possible
                } else {
                    Overlap::Certain
                }
            }
            Some(value) => Overlap::certain_if(name_matches(pattern, value)),
        };
        let any = |patterns: &[String], check: &dyn Fn(&str) -> Overlap| {
            patterns
                .iter()
                .map(|pattern| check(pattern))
                .max()
                .unwrap_or(Overlap::Certain)
        };
        let tables = any(
            &self.tables,
            &|pattern| match (resource, pattern.split_once('.')) {
                (Resource::Table { schema, name, .. }, Some((in_schema, named))) => {
                    part(in_schema, schema).min(part(named, name))
                }
                (
                    Resource::Table {
                        name: Some(name), ..
                    },
                    None,
                ) if name == ALL => Overlap::Possible,
                (Resource::Table { name, .. }, None) => part(pattern, name),
                _ => Overlap::None,
            },
        );
        let Resource::Object {
            kind,
            namespace,
            name,
            ..
        } = resource
        else {
            return tables.min(Overlap::certain_if(
                self.kinds.is_empty() && self.namespaces.is_empty(),
            ));
        };
        let place = if kind.as_deref() == Some("namespaces") {
            name
        } else {
            namespace
        };
        tables
            .min(any(&self.kinds, &|pattern| part(pattern, kind)))
            .min(any(&self.namespaces, &|pattern| part(pattern, place)))
    }
}

impl Paths {
    fn compile(patterns: &[String]) -> Result<Self, String> {
        let mut paths = Self::default();
        for pattern in patterns {
            if pattern.contains(['[', '{']) || pattern.split('/').any(|name| name == "..") {
                return Err(format!(
                    "the path `{pattern}` uses `[`, `{{` or `..`; list each path, with `*`, `?` or `**`"
                ));
            }
            if cfg!(windows) && pattern.contains('\\') {
                return Err(format!(
                    "the path `{pattern}` has a backslash; write `/` between its names"
                ));
            }
            // A plain folder stands for all in it.
            let whole = |text: &str| match PathPattern::parse(text) {
                parsed if parsed.is_literal() || text.ends_with('/') => parsed.with_children(),
                parsed => parsed,
            };
            if let Some(rest) = pattern.strip_prefix("~/") {
                paths.absolute.extend(
                    ["~", "/root", "/home/*", "/Users/*"]
                        .iter()
                        .chain(crate::platform::account::MORE_HOMES)
                        .map(|home| whole(&format!("{home}/{rest}"))),
                );
            } else if std::path::Path::new(pattern).has_root() || pattern.starts_with("**") {
                paths.absolute.push(whole(pattern));
                paths.absolute.extend(
                    crate::platform::path::behind_drive(pattern)
                        .as_deref()
                        .map(whole),
                );
            } else {
                paths.relative.push(whole(pattern.trim_start_matches("./")));
                // As in .gitignore, a bare name such as `*.pem` is meant at any depth.
                if !pattern.trim_end_matches('/').contains('/') {
                    paths
                        .absolute
                        .push(PathPattern::parse(&format!("**/{pattern}")));
                }
            }
        }
        Ok(paths)
    }

    fn is_empty(&self) -> bool {
        self.absolute.is_empty() && self.relative.is_empty()
    }

    fn matches(&self, path: &PathPattern, effect: &Effect, ignore_case: bool) -> Overlap {
        if let Some(relative) = effect.resource.relative() {
            let anchored = |pattern: &&PathPattern| !pattern.is_floating();
            if self
                .absolute
                .iter()
                .filter(anchored)
                .any(|pattern| pattern.covers(path, ignore_case))
            {
                return Overlap::Certain;
            }
            // The folders above a workspace say nothing about its files: it may well lie in `.claude/worktrees`.
            let relative = PathPattern::literal(relative);
            let floating = self.absolute.iter().filter(|pattern| pattern.is_floating());
            return Overlap::certain_if(
                floating
                    .chain(&self.relative)
                    .any(|pattern| pattern.covers(&relative, ignore_case)),
            );
        }
        if self
            .absolute
            .iter()
            .any(|pattern| pattern.covers(path, ignore_case))
        {
            return Overlap::Certain;
        }
        if path.is_literal() && !effect.deep {
            return Overlap::None;
        }
        let reach = if effect.deep {
            path.with_children()
        } else {
            path.clone()
        };
        Overlap::possible_if(self.absolute.iter().any(|pattern| {
            if pattern.is_floating() {
                pattern.is_aimed_at_by(path)
            } else {
                pattern.intersects(&reach)
            }
        }))
    }
}
