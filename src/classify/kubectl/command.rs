//! Reading a kubectl command line by the table of verbs.

use std::sync::LazyLock;

use crate::effect::text::{shorten, suggestion};
use crate::effect::{Class, Verb};

static ROWS: LazyLock<Vec<[&str; 4]>> = LazyLock::new(|| {
    let lines = include_str!("verbs.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    lines
        .filter_map(|line| {
            line.split('|')
                .map(str::trim)
                .collect::<Vec<_>>()
                .try_into()
                .ok()
        })
        .collect()
});
const ALIASES: [(&str, &str); 5] = [
    ("create ns", "create namespace"),
    ("create sa", "create serviceaccount"),
    ("create cm", "create configmap"),
    ("create deploy", "create deployment"),
    ("log", "logs"),
];
const FILTERS: [&str; 18] = [
    "grep", "egrep", "fgrep", "head", "tail", "wc", "sort", "uniq", "cut", "awk", "jq", "yq",
    "sed", "tr", "column", "base64", "cat", "tac",
];
const IDENTITY_FLAGS: &str = "-s --server --kubeconfig --context --cluster --user --token --as --as-group --as-uid --username --password --client-key --client-certificate --certificate-authority --insecure-skip-tls-verify --tls-server-name";

#[derive(Clone, Debug, Default)]
pub struct Command {
    /// As the table names it, such as `rollout status`.
    pub name: &'static str,
    pub operands: Vec<String>,
    /// What follows `--`.
    pub inner: Vec<String>,
    /// By long name, without dashes.
    flags: Vec<(&'static str, String)>,
}

fn rows() -> impl Iterator<Item = [&'static str; 4]> {
    ROWS.iter().copied()
}

fn row(name: &str) -> Option<[&'static str; 4]> {
    let name = ALIASES
        .iter()
        .find(|(alias, _)| *alias == name)
        .map_or(name, |(_, real)| real);
    rows().find(|[known, ..]| *known == name)
}

fn flags_of(name: &str) -> Vec<&'static str> {
    let listed = row(name)
        .map(|[.., flags]| flags)
        .unwrap_or_default()
        .split_whitespace();
    listed
        .flat_map(|flag| {
            if flag.starts_with('@') {
                flags_of(flag)
            } else {
                vec![flag]
            }
        })
        .collect()
}

/// The long name of a flag, and the `=` or `?` after it.
fn find_flag(known: &[&'static str], given: &str) -> Option<(&'static str, &'static str)> {
    known.iter().find_map(|entry| {
        let names = entry.trim_end_matches(['=', '?']);
        names.split(',').any(|name| name == given).then(|| {
            (
                names.rsplit("--").next().unwrap_or(names),
                entry.split_at(names.len()).1,
            )
        })
    })
}

/// Splits a line into the words of each command between its pipes. There is no shell, so other operators are refused.
pub fn pipeline(line: &str) -> Result<Vec<Vec<String>>, String> {
    let (mut quote, mut escaped, mut commands) = (None, false, Vec::new());
    let (mut open, mut skipped) = (String::new(), 0);
    for (at, c) in line.char_indices() {
        let rest = line.split_at(at).1;
        match (quote, c) {
            _ if at < skipped => continue,
            _ if std::mem::take(&mut escaped) => {}
            (None | Some('"'), '\\') => escaped = true,
            (Some(open), _) if open == c => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '\n') if rest.trim().is_empty() || open.trim().is_empty() => {}
            // Errors come back apart from the output in any case.
            (None, ' ')
                if let Some(words) = [" 2>&1", " 2>/dev/null"]
                    .iter()
                    .find(|words| rest.starts_with(**words)) =>
            {
                skipped = at + words.len();
                continue;
            }
            (None, '|') if rest.starts_with("||") => return Err("there is no shell here, so `||` has no meaning; leave it out, as the reply says whether it failed".into()),
            (None, '|') => {
                commands.push(std::mem::take(&mut open));
                continue;
            }
            (None, ';' | '&' | '<' | '>' | '`' | '\n') => {
                return Err(format!(
                    "there is no shell here, so `{}` has no meaning; give one kubectl command, with pipes if you like",
                    c.escape_default()
                ));
            }
            (None, '$') if rest.starts_with("$(") => {
                return Err(
                    "there is no shell here, so `$(…)` has no meaning; make two calls".into(),
                );
            }
            _ => {}
        }
        open.push(c);
    }
    commands.push(open);
    let mut commands: Vec<Vec<String>> = commands
        .iter()
        .map(|command| shlex::split(command.trim()))
        .collect::<Option<_>>()
        .ok_or("a quote is not closed")?;
    if let Some(words) = commands
        .first_mut()
        .filter(|words| words.first().is_some_and(|first| first == "kubectl"))
    {
        words.remove(0);
    }
    for words in commands.iter().skip(1) {
        let program = words.first().map_or("", String::as_str);
        if !FILTERS.contains(&program) {
            return Err(format!(
                "`{}` cannot follow a pipe here; these can: {}",
                shorten(program, 60),
                FILTERS.join(", ")
            ));
        }
    }
    Ok(commands)
}

/// The words of a line's kubectl command.
pub fn split(line: &str) -> Result<Vec<String>, String> {
    Ok(pipeline(line)?.into_iter().next().unwrap_or_default())
}

impl Command {
    pub fn parse(words: &[String]) -> Result<Self, String> {
        let (mut command, mut known, mut path) = (Self::default(), flags_of("@all"), String::new());
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let longer = format!("{path} {word}").trim().to_owned();
            if word == "--" {
                command.inner = words.by_ref().map(Into::into).collect();
            } else if word.len() > 1 && word.starts_with('-') {
                command.flag_word(word, &known, &mut words)?;
            } else if let Some([name, ..]) =
                row(&longer).filter(|_| command.operands.is_empty() && !word.starts_with('@'))
            {
                (command.name, path, known) = (
                    name,
                    name.into(),
                    [flags_of("@all"), flags_of(name)].concat(),
                );
            } else if command.operands.is_empty()
                && rows().any(|[name, ..]| {
                    name.strip_prefix(&longer)
                        .is_some_and(|rest| rest.starts_with(' '))
                })
            {
                (command.name, path) = ("", longer);
            } else if command.name.is_empty() || command.name == "create" {
                return Err(unsupported(&longer));
            } else {
                command.operands.push(word.into());
            }
        }
        if command.name.is_empty() {
            return Err(unsupported(&path));
        }
        match command.value("dry-run") {
            Some(mode) if !["true", "client", "server", "none"].contains(&mode) => {
                Err("--dry-run takes client, server or none".into())
            }
            _ if !command.inner.is_empty()
                && !["exec", "create job", "create deployment"].contains(&command.name) =>
            {
                Err(format!("`{}` takes nothing after `--`", command.name))
            }
            _ => Ok(command),
        }
    }

    fn flag_word<'a>(
        &mut self,
        word: &str,
        known: &[&'static str],
        words: &mut impl Iterator<Item = &'a str>,
    ) -> Result<(), String> {
        let (given, attached) = match word.strip_prefix("--") {
            Some(_) => word
                .split_once('=')
                .map_or((word, None), |(name, value)| (name, Some(value))),
            None => {
                let (name, rest) = word.split_at(word.ceil_char_boundary(2));
                (
                    name,
                    Some(rest.strip_prefix('=').unwrap_or(rest)).filter(|_| !rest.is_empty()),
                )
            }
        };
        if IDENTITY_FLAGS.split(' ').any(|flag| flag == given) {
            return Err(format!(
                "`{given}` is refused: the server and the identity come only from the policy; choose a cluster with `target`"
            ));
        }
        let Some((name, arity)) = find_flag(known, given) else {
            let hint = match given {
                "-w" | "--watch" | "--follow" => {
                    "; nothing streams here, so repeat the call or use `wait`".into()
                }
                "-f" if self.name == "logs" => {
                    "; nothing streams here, so use --tail or --since".into()
                }
                _ if self.name.is_empty() => "; put it after the verb".into(),
                _ => format!(
                    "; it takes {}",
                    known
                        .iter()
                        .map(|flag| flag.trim_end_matches(['=', '?']))
                        .collect::<Vec<_>>()
                        .join(" ")
                ),
            };
            return Err(format!(
                "`{} {}` is not supported{hint}",
                self.name,
                shorten(given, 60)
            ));
        };
        let value = match (arity, attached) {
            ("=", None) => words
                .next()
                .ok_or_else(|| format!("`{given}` needs a value"))?,
            ("", Some(more)) if !word.contains('=') && word.len() < 10 => {
                self.flags.push((name, "true".into()));
                return self.flag_word(&format!("-{more}"), known, words);
            }
            ("", Some(value)) if value != "true" && value != "false" => {
                return Err(format!("`{given}` takes true or false"));
            }
            (_, value) => value.unwrap_or("true"),
        };
        self.flags.push((name, value.into()));
        Ok(())
    }

    pub fn values(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.flags
            .iter()
            .filter(move |(name, _)| *name == flag)
            .map(|(_, value)| value.as_str())
    }

    /// As in kubectl, the last one counts.
    pub fn value(&self, flag: &str) -> Option<&str> {
        self.values(flag).last()
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.value(flag) == Some("true")
    }

    /// Whether its objects come from `-f` or `-k`.
    pub fn takes_manifests(&self) -> bool {
        self.value("filename").or(self.value("kustomize")).is_some()
    }

    /// For `expose` and `autoscale`, the kind that they make for the object that they name.
    pub fn made_kind(&self) -> Option<&'static str> {
        match self.name {
            "expose" => Some("services"),
            "autoscale" => Some("horizontalpodautoscalers"),
            _ => None,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.value("dry-run").is_some_and(|mode| mode != "none")
    }

    pub fn verb_and_class(&self) -> (Verb, Class) {
        let listed = row(self.name)
            .and_then(|[_, verb, class, _]| verb.parse().ok().zip(class.parse().ok()));
        match listed.unwrap_or((Verb::Unknown, Class::WorldAffecting)) {
            _ if self.is_dry_run() => (Verb::Read, Class::ReadOnly),
            // This taint evicts pods.
            (verb, _)
                if self.name == "taint"
                    && self
                        .operands
                        .iter()
                        .any(|taint| taint.ends_with(":NoExecute")) =>
            {
                (verb, Class::WorldAffecting)
            }
            listed => listed,
        }
    }
}

fn unsupported(name: &str) -> String {
    let names: Vec<&str> = rows()
        .map(|[name, ..]| name)
        .filter(|name| !name.starts_with('@'))
        .collect();
    format!(
        "`kubectl {}` is not supported{}\nThe commands are: {}. For other kinds, use `apply -f -`",
        shorten(name, 60),
        suggestion(name, &names),
        names.join(", ")
    )
}
