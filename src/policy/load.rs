//! Reading a policy, and refusing one that would not do what its author meant.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::file::{PolicyFile, RuleFile};
use super::judge::Policy;
use super::rule::{Rule, Subject};
use super::verdict::Decision;
use crate::effect::text::{read_text, suggestion};
use crate::effect::{Effect, Overlap};

pub const PRESETS: [(&str, &str); 3] = [
    ("default", include_str!("../../policies/default.toml")),
    ("read-only", include_str!("../../policies/read-only.toml")),
    ("strict", include_str!("../../policies/strict.toml")),
];

/// What the layers above know and a policy refers to.
pub struct Vocabulary {
    pub tools: &'static [&'static str],
    /// The plural resource name for a Kubernetes kind as people write it.
    pub plural: fn(&str) -> String,
    /// The tool and effects of one of a rule's examples.
    pub example: fn(&RuleFile, &str) -> (&'static str, Vec<Effect>),
}

/// A complaint, and the word of the file that it is about.
type Flaw = (String, String);

impl Policy {
    /// Loads a preset by name, or else a file.
    pub fn load(name: &str, vocabulary: &Vocabulary) -> Result<Self, String> {
        Self::load_within(name, vocabulary, &[])
    }

    /// Checks what can be checked of a narrowing policy without the server's, and returns its lasting name.
    pub fn check_narrowing(name: &str, vocabulary: &Vocabulary) -> Result<String, String> {
        // This only gathers names. `load_within` reports a file that cannot be read or parsed.
        let file: PolicyFile = read_text(&expand_home(name))
            .ok()
            .and_then(|text| toml::from_str(&text).ok())
            .unwrap_or_default();
        let in_rules = file
            .rule
            .iter()
            .chain(&file.untrusted)
            .flat_map(|rule| rule.target.as_slice());
        let named: Vec<String> = in_rules
            .chain(file.ssh.keys())
            .chain(file.postgres.keys())
            .chain(file.kubernetes.keys())
            .cloned()
            .collect();
        Ok(Self::load_within(name, vocabulary, &named)?
            .path
            .map_or(name.into(), |path| path.to_string_lossy().into_owned()))
    }

    pub(super) fn load_within(
        name: &str,
        vocabulary: &Vocabulary,
        outer_targets: &[String],
    ) -> Result<Self, String> {
        if let Some((_, text)) = PRESETS.iter().find(|(preset, _)| *preset == name) {
            return Self::parse(name, text, vocabulary);
        }
        let unreadable = |error| {
            let hint = suggestion(name, PRESETS.map(|(name, _)| name));
            format!(
                "cannot read the policy `{name}`: {error}. Name a TOML file, or default, read-only or strict{hint}"
            )
        };
        let path = crate::platform::path::real(&expand_home(name)).map_err(unreadable)?;
        let text = read_text(&path).map_err(unreadable)?;
        if text.is_empty() {
            return Err(Self::why_empty(&path.to_string_lossy()));
        }
        let has_no_settings = text
            .lines()
            .map(str::trim)
            .all(|line| line.is_empty() || line.starts_with('#'));
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let policy = Self::parse_within(&stem, &text, vocabulary, outer_targets)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self {
            path: Some(path),
            has_no_settings,
            own_files: vec![expand_home(name)],
            ..policy
        })
    }

    pub fn why_empty(name: &str) -> String {
        format!(
            "{name} is empty. If you mean the default policy, write `extends = \"default\"` in it"
        )
    }

    pub fn parse(name: &str, text: &str, vocabulary: &Vocabulary) -> Result<Self, String> {
        Self::parse_within(name, text, vocabulary, &[])
    }

    /// A policy whose rules may name targets that are defined elsewhere.
    pub fn parse_with_targets(
        text: &str,
        vocabulary: &Vocabulary,
        targets: &[&str],
    ) -> Result<Self, String> {
        Self::parse_within(
            "inline",
            text,
            vocabulary,
            &targets
                .iter()
                .map(|name| (*name).to_owned())
                .collect::<Vec<_>>(),
        )
    }

    fn parse_within(
        name: &str,
        text: &str,
        vocabulary: &Vocabulary,
        outer_targets: &[String],
    ) -> Result<Self, String> {
        let file: PolicyFile = toml::from_str(text)
            .map_err(|error| locate(text, error.span(), &with_suggestion(error.message())))?;
        let is_root = PRESETS.first().is_some_and(|(_, root)| *root == text);
        let base = match file.extends.as_deref().unwrap_or("default") {
            _ if is_root => Ok(Self::default()),
            preset if PRESETS.iter().any(|(name, _)| *name == preset) => {
                Ok(Self::load(preset, vocabulary)?)
            }
            other => Err((
                format!(
                    "`extends` must be default, read-only or strict{}",
                    suggestion(other, PRESETS.map(|(name, _)| name))
                ),
                other.to_owned(),
            )),
        };
        let mut policy = base
            .and_then(|base| {
                Self {
                    outer_targets: outer_targets.to_vec(),
                    ..base
                }
                .overlay(file, vocabulary)
            })
            .map_err(|(message, word)| {
                let at = text
                    .rfind(&format!("\"{word}\""))
                    .or_else(|| text.rfind(&word));
                locate(text, at.map(|at| at..at), &message)
            })?;
        policy.sources.extend((!is_root).then(|| text.to_owned()));
        Ok(Self {
            name: name.to_owned(),
            ..policy
        })
    }

    fn overlay(mut self, file: PolicyFile, vocabulary: &Vocabulary) -> Result<Self, Flaw> {
        for name in &file.disable {
            require(
                "inherited rule",
                name,
                self.rules.iter().map(|rule| rule.name.as_str()),
            )?;
        }
        self.rules.retain(|rule| !file.disable.contains(&rule.name));
        for tool in file.tools.iter().flatten() {
            require("tool", tool, vocabulary.tools.iter().copied())?;
        }
        self.tools = file.tools;
        self.require_why = file.require_why.unwrap_or(self.require_why);
        self.limits.overlay(file.limits);
        self.approval.overlay(file.approval);
        self.retention.overlay(file.retention);
        self.classes = file.classes.or(self.classes);
        // A file that tightens a class everywhere means the workspace too.
        self.workspace.modifying = self
            .workspace
            .modifying
            .max(file.classes.modifying.filter(|_| !self.rules.is_empty()));
        self.workspace = file.workspace.or(self.workspace);
        (self.ssh, self.postgres, self.kubernetes, self.programs) =
            (file.ssh, file.postgres, file.kubernetes, file.program);
        (self.notify, self.sandbox) = (file.notify, file.sandbox);
        self.check_settings()?;
        for rule in &file.rule {
            if rule.name.is_empty() || self.rules.iter().any(|other| other.name == rule.name) {
                return Err((
                    "each rule needs a `name` of its own; to replace an inherited rule, `disable` it".into(),
                    if rule.name.is_empty() { "[[rule]]".into() } else { rule.name.clone() },
                ));
            }
            if rule.decision.is_none() && rule.max_rows.is_none() && !rule.operator {
                return Err((
                    format!(
                        "rule `{}` needs a `decision`: allow, ask or deny",
                        rule.name
                    ),
                    rule.name.clone(),
                ));
            }
            self.rules.push(self.compile(rule, vocabulary)?);
        }
        self.untrusted = file
            .untrusted
            .iter()
            .map(|source| self.compile(source, vocabulary))
            .collect::<Result<_, _>>()?;
        Ok(self)
    }

    fn check_settings(&self) -> Result<(), Flaw> {
        let flaw = |message: String, word: &str| Err((message, word.to_owned()));
        if self.limits.output_bytes < 200 {
            return flaw("`output_bytes` must be at least 200".into(), "output_bytes");
        }
        let is_web = |url: url::Url| ["http", "https"].contains(&url.scheme());
        if self
            .notify
            .webhook
            .as_ref()
            .is_some_and(|url| !url.parse().is_ok_and(is_web))
        {
            return flaw(
                "`webhook` must be a URL that starts with https:// or http://".into(),
                "webhook",
            );
        }
        if !self.outer_targets.is_empty() {
            for name in self.targets() {
                require(
                    "target of the server's policy",
                    name,
                    self.outer_targets.iter().map(String::as_str),
                )?;
            }
            return Ok(());
        }
        if self.sandbox.engine != super::file::Engine::Bubblewrap && self.sandbox.image.is_none() {
            return flaw(
                "[sandbox] needs an `image` for podman or docker".into(),
                "engine",
            );
        }
        for name in self.targets() {
            if self.targets().filter(|other| *other == name).count() > 1 {
                return flaw(format!("two targets are named `{name}`; rename one"), name);
            }
        }
        if let Some((name, _)) = self.ssh.iter().find(|(_, target)| {
            !(1..=100).contains(&target.host.as_slice().len())
                || target
                    .host
                    .as_slice()
                    .iter()
                    .any(|host| host.is_empty() || host.starts_with('-'))
        }) {
            return flaw(
                format!(
                    "[ssh.{name}] needs a `host`: an alias or a host name, or a list of up to 100"
                ),
                &format!("ssh.{name}"),
            );
        }
        if let Some((name, _)) = self
            .postgres
            .iter()
            .find(|(_, target)| target.url.is_some() == target.url_env.is_some())
        {
            return flaw(
                format!("[postgres.{name}] needs either `url` or `url_env`"),
                &format!("postgres.{name}"),
            );
        }
        for (name, target) in &self.postgres {
            let is_odd = |column: &&String| {
                !(2..=3).contains(&column.split('.').count())
                    || column.split('.').any(str::is_empty)
            };
            if let Some(column) = target.mask.iter().chain(&target.unmask).find(is_odd) {
                return flaw(
                    format!(
                        "[postgres.{name}] masks columns as `table.column` or `schema.table.column`, and `{column}` is neither"
                    ),
                    &format!("postgres.{name}"),
                );
            }
        }
        if let Some((name, _)) = self
            .kubernetes
            .iter()
            .find(|(_, target)| target.context.is_some() == target.in_cluster)
        {
            return flaw(
                format!("[kubernetes.{name}] needs either a `context` or `in_cluster = true`"),
                &format!("kubernetes.{name}"),
            );
        }
        match self.programs.iter().find(|program| {
            program.name.trim().is_empty()
                || program.flags.iter().any(|flag| !flag.starts_with('-'))
        }) {
            Some(_) => flaw(
                "a [[program]] needs a `name`, and each of its `flags` starts with `-`".into(),
                "[[program]]",
            ),
            None => Ok(()),
        }
    }

    fn compile(&self, file: &RuleFile, vocabulary: &Vocabulary) -> Result<Rule, Flaw> {
        let rule = Rule::compile(file, vocabulary.plural).map_err(|message| {
            let word = message.split('`').nth(1).unwrap_or_default().to_owned();
            (message, word)
        })?;
        for tool in rule.tools.iter() {
            require("tool", tool, vocabulary.tools.iter().copied())?;
        }
        for target in rule.targets.iter() {
            require(
                "target",
                target,
                self.targets()
                    .chain(self.outer_targets.iter().map(String::as_str)),
            )?;
        }
        let examples = file
            .matches
            .iter()
            .map(|text| (text, true))
            .chain(file.does_not_match.iter().map(|text| (text, false)));
        for (example, expected) in examples {
            let (tool, effects) = (vocabulary.example)(file, example);
            let tool = rule.tools.first().map_or(tool, String::as_str);
            let target = rule.targets.first().map(String::as_str);
            let covered = |effect: &Effect| {
                rule.matches(&Subject::new(tool, target, effect)) == Overlap::Certain
            };
            // An `allow` is only of use if it lifts all that the example would be asked about.
            let matched = effects.iter().any(covered)
                && (rule.decision != Some(Decision::Allow)
                    || effects
                        .iter()
                        .filter(|effect| effect.changes())
                        .all(covered));
            if matched != expected {
                let verb = if expected {
                    "does not match"
                } else {
                    "matches"
                };
                return Err((
                    format!(
                        "rule `{}` {verb} its example `{example}`; correct one of them",
                        rule.name
                    ),
                    example.clone(),
                ));
            }
        }
        Ok(rule)
    }

    /// A path from the policy: `~` is the home folder, and a relative path starts at the policy file.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.path
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new("."))
            .join(expand_home(path))
    }
}

pub fn expand_home(path: &str) -> PathBuf {
    let rest = path
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator));
    match rest.and_then(|rest| Some((rest, std::env::home_dir()?))) {
        Some((rest, home)) => home.join(rest.trim_start_matches(std::path::is_separator)),
        None => path.into(),
    }
}

fn require<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Result<(), Flaw> {
    let known: Vec<_> = known.collect();
    if known.contains(&name) {
        return Ok(());
    }
    let hint = match suggestion(name, &known) {
        hint if !hint.is_empty() => hint,
        _ if known.is_empty() => "; define it first".into(),
        _ => format!("; there are: {}", known.join(", ")),
    };
    Err((
        format!("no {what} is named `{name}`{hint}"),
        name.to_owned(),
    ))
}

/// serde lists the expected names between backticks, after the one that it found.
fn with_suggestion(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    match names
        .next()
        .filter(|_| message.starts_with("unknown"))
        .map(|found| (found, suggestion(found, names)))
    {
        Some((found, hint)) if !hint.is_empty() => {
            format!(
                "unknown {} `{found}`{hint}",
                if message.contains("field") {
                    "key"
                } else {
                    "value"
                }
            )
        }
        _ => message.to_owned(),
    }
}

/// The line itself is not quoted, as it may hold a password.
fn locate(text: &str, span: Option<Range<usize>>, message: &str) -> String {
    match span.and_then(|span| text.get(..span.start)) {
        Some(before) => format!("line {}: {message}", before.matches('\n').count() + 1),
        None => message.to_owned(),
    }
}
