//! kubectl commands: which objects they name, and what they do to them.

mod command;
pub mod kinds;

use serde_json::Value;

use crate::effect::{ALL, Class, Effect, Hazard, Resource, Verb};
pub use command::{Command, pipeline, split};

/// Stands for a word that only a shell knows.
pub const UNKNOWN_NAME: &str = "x-unknown-x";
const SYSTEM_NAMESPACES: [&str; 4] = ["kube-system", "kube-public", "kube-node-lease", "default"];
const MOST_OBJECTS: usize = 500;

/// Objects as a command names them.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// As typed, or `Kind.version.group` from a manifest.
    pub kind: String,
    /// `None` for all that the selectors match.
    pub name: Option<String>,
    pub manifest: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub command: Command,
    pub subjects: Vec<Subject>,
    /// The `key=value` operands of label, annotate, set and taint.
    pub settings: Vec<String>,
}

impl Subject {
    fn new(kind: &str, name: Option<&str>) -> Self {
        Self {
            kind: kind.into(),
            name: name.map(Into::into),
            manifest: None,
        }
    }

    /// `kind/name`, or a bare name of the usual kind.
    fn one(word: &str, usual: &str) -> Self {
        word.split_once('/').map_or_else(
            || Self::new(usual, Some(word)),
            |(kind, name)| Self::new(kind, Some(name)),
        )
    }

    pub fn own_namespace(&self) -> Option<&str> {
        self.manifest
            .as_ref()?
            .pointer("/metadata/namespace")?
            .as_str()
            .filter(|namespace| !namespace.is_empty())
    }
}

/// A name becomes part of a URL, so it must not be able to reach another one.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-._:@".contains(c))
        && (1..=253).contains(&name.len())
        && !name.starts_with(['.', '-']);
    if is_plain {
        Ok(())
    } else {
        Err(format!(
            "`{}` is not a valid name; wildcards do not work, but -l does",
            crate::effect::text::shorten(name, 80)
        ))
    }
}

/// As for kubectl, `0644` is octal, and the last of two equal keys counts.
pub fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::options::DuplicateKeyPolicy::LastWins,

    }
}

/// `source` names the text in errors.
pub fn manifests(source: &str, text: &str) -> Result<Vec<Subject>, String> {
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(
        text.trim_start_matches('\u{feff}'),
        yaml_options(),
    )
    .map_err(|error| {
        format!(
            "`{source}` is not valid YAML or JSON: {}",
            error.to_string().lines().next().unwrap_or_default()
        )
    })?;
    let items = |document: Value| match (
        document.get("kind").and_then(Value::as_str),
        document.get("items").and_then(Value::as_array),
    ) {
        (Some(kind), Some(items)) if kind.ends_with("List") => items.clone(),
        _ => vec![document],
    };
    let subject = |manifest: Value| {
        let text = |path: &str| {
            manifest
                .pointer(path)
                .and_then(Value::as_str)
                .ok_or_else(|| {
                    format!(
                        "an object in `{source}` has no `{}`",
                        path.trim_start_matches('/').replace('/', ".")
                    )
                })
        };
        let (group, version) =
            text("/apiVersion").map(|both| both.split_once('/').unwrap_or(("", both)))?;
        Ok(Subject {
            kind: format!("{}.{version}.{group}", text("/kind")?),
            name: Some(text("/metadata/name")?.into()),
            manifest: Some(manifest.clone()),
        })
    };
    documents
        .into_iter()
        .filter(|document| !document.is_null())
        .flat_map(items)
        .map(subject)
        .collect()
}

impl Request {
    pub fn parse(words: &[String], stdin: Option<&str>) -> Result<Self, String> {
        let command = Command::parse(words)?;
        if command.value("kustomize").is_some()
            || command.values("filename").any(|file| file != "-")
        {
            return Err("its objects are in files".into());
        }
        let given = Self::from_stdin(&command, stdin)?;
        Self::new(command, given)
    }

    /// The objects of `-f -`.
    pub fn from_stdin(command: &Command, stdin: Option<&str>) -> Result<Vec<Subject>, String> {
        match (command.values("filename").any(|file| file == "-"), stdin) {
            (true, Some(text)) => manifests("stdin", text),
            (true, None) => Err("`-f -` needs the manifest as `stdin`".into()),
            (false, None | Some("")) => Ok(Vec::new()),
            (false, Some(_)) => Err("`stdin` is only for `-f -`".into()),
        }
    }

    /// `given` are the objects of its manifests.
    pub fn new(command: Command, given: Vec<Subject>) -> Result<Self, String> {
        let sets = ["label", "annotate", "set image", "set env", "taint"].contains(&command.name);
        let is_setting = |word: &String| {
            sets && (word.contains('=')
                || word.ends_with('-')
                || (command.name == "taint" && word.contains(':')))
        };
        let (settings, names): (Vec<String>, Vec<String>) =
            command.operands.iter().cloned().partition(is_setting);
        let selects = command
            .value("selector")
            .is_some_and(|selector| !selector.is_empty() && command.name != "expose")
            || command
                .value("field-selector")
                .is_some_and(|selector| !selector.is_empty())
            || command.is_on("all");
        let subjects = match (command.name, names.as_slice()) {
            (_, []) if command.takes_manifests() => given,
            (name, _)
                if command.takes_manifests()
                    || ["apply", "create", "diff", "replace"].contains(&name) =>
            {
                return Err(format!(
                    "`{name}` takes its objects from `-f FILE`, `-k FOLDER`, or `-f -` and `stdin`, and from nothing else"
                ));
            }
            (
                "explain"
                | "api-resources"
                | "api-versions"
                | "cluster-info"
                | "version"
                | "config current-context"
                | "auth can-i"
                | "auth whoami",
                _,
            ) => {
                if !names.is_empty() && !["explain", "auth can-i"].contains(&command.name) {
                    return Err(format!(
                        "`{} {}` is not supported",
                        command.name,
                        names.join(" ")
                    ));
                }
                return Ok(Self {
                    command,
                    subjects: Vec::new(),
                    settings,
                });
            }
            ("events", []) => vec![Subject::new("events", None)],
            ("logs", []) if selects => vec![Subject::new("pods", None)],
            ("logs", [pod] | [pod, _]) | ("exec", [pod]) => vec![Subject::one(pod, "pods")],
            ("cordon" | "uncordon", []) if selects => vec![Subject::new("nodes", None)],
            ("cordon" | "uncordon" | "drain", nodes) => nodes
                .iter()
                .map(|node| Subject::one(node, "nodes"))
                .collect(),
            (name, [only]) if name.starts_with("create ") => {
                vec![Subject::new(
                    name.split(' ').nth(1).unwrap_or_default(),
                    Some(only),
                )]
            }
            (name, _)
                if name.starts_with("create ") || ["events", "logs", "exec"].contains(&name) =>
            {
                return Err(format!(
                    "`{name}` does not take these operands; a command to run goes after `--`"
                ));
            }
            (_, all) if all.iter().all(|word| word.contains('/')) => {
                all.iter().map(|word| Subject::one(word, "")).collect()
            }
            (_, [kinds]) => kinds
                .split(',')
                .map(|kind| Subject::new(kind, None))
                .collect(),
            (_, [kinds, names @ ..]) => kinds
                .split(',')
                .flat_map(|kind| names.iter().map(move |name| Subject::new(kind, Some(name))))
                .take(MOST_OBJECTS + 1)
                .collect(),
            (_, []) => Vec::new(),
        };
        let unnamed = subjects.iter().any(|subject| subject.name.is_none());
        if !(1..=MOST_OBJECTS).contains(&subjects.len()) {
            return Err(format!(
                "name 1 to {MOST_OBJECTS} objects, as in `{} deployment/api`",
                command.name
            ));
        }
        if unnamed
            && !selects
            && ![
                "get",
                "describe",
                "events",
                "top",
                "rollout restart",
                "rollout status",
            ]
            .contains(&command.name)
        {
            return Err(format!(
                "`{}` needs a name, a selector (-l) or --all",
                command.name
            ));
        }
        if !unnamed && selects {
            return Err("give either names, or a selector or --all".into());
        }
        if !unnamed && command.is_on("all-namespaces") {
            return Err("an object cannot be found by name across all namespaces; use -n".into());
        }
        for subject in &subjects {
            check_name(subject.kind.trim_end_matches('.'))?;
            for name in [subject.name.as_deref(), subject.own_namespace()]
                .into_iter()
                .flatten()
            {
                check_name(name)?;
            }
            if subject
                .own_namespace()
                .zip(command.value("namespace"))
                .is_some_and(|(own, flag)| own != flag)
            {
                return Err(
                    "the namespace in the manifest is not the one that -n names; drop one of them"
                        .into(),
                );
            }
        }
        command.value("namespace").map(check_name).transpose()?;
        Ok(Self {
            command,
            subjects,
            settings,
        })
    }

    /// The namespace that a subject lives in, if the command says.
    pub fn namespace<'a>(&'a self, subject: &'a Subject) -> Option<&'a str> {
        if self.command.is_on("all-namespaces") {
            Some(ALL)
        } else {
            subject.own_namespace().or(self.command.value("namespace"))
        }
    }

    /// The command's effect on one object, or on all that `resource` stands for.
    pub fn effect(&self, resource: Resource) -> Effect {
        let (verb, class) = self.command.verb_and_class();
        let wipes = matches!(&resource, Resource::Object { kind: Some(kind), name: Some(name), .. } if verb == Verb::Delete && kind == "namespaces" && (name == ALL || SYSTEM_NAMESPACES.contains(&name.as_str())));
        Effect::new(verb, class, resource).risking(wipes.then_some(Hazard::DeleteSystemNamespace))
    }

    /// Its effects as far as they can be told without the cluster.
    pub fn assumed_effects(
        &self,
        target: Option<&str>,
        usual_namespace: Option<&str>,
    ) -> Vec<Effect> {
        let known = |word: &str| (!word.contains(UNKNOWN_NAME)).then(|| word.to_owned());
        let selects = self
            .command
            .value("selector")
            .or(self.command.value("field-selector"))
            .is_some();
        let effect = |subject: &Subject| {
            let kinds::Guess {
                plural,
                group,
                namespaced,
            } = kinds::guess(&subject.kind);
            let namespace = if namespaced {
                self.namespace(subject).or(usual_namespace).and_then(known)
            } else {
                Some(String::new())
            };
            let name = subject
                .name
                .as_deref()
                .or((!selects).then_some(ALL))
                .and_then(known);
            self.effect(Resource::Object {
                target: target.map(Into::into),
                group,
                kind: known(&plural).map(|plural| {
                    if subject.kind == "all" {
                        ALL.into()
                    } else {
                        plural
                    }
                }),
                namespace,
                name,
            })
        };
        match self.subjects.as_slice() {
            [] => vec![Effect::read(Resource::Program {
                target: target.unwrap_or_default().into(),
                words: vec![self.command.name.into()],
            })],
            subjects => match self.command.made_kind() {
                Some(kind) => {
                    let made = |source: &Subject| {
                        Subject::new(kind, self.command.value("name").or(source.name.as_deref()))
                    };
                    subjects
                        .iter()
                        .flat_map(|source| {
                            [Effect::read(effect(source).resource), effect(&made(source))]
                        })
                        .collect()
                }
                None => subjects.iter().map(effect).collect(),
            },
        }
    }
}

/// The effects of a real kubectl that a shell runs, and the command that it would `exec`.
pub fn nested_effects(words: Option<&[String]>, stdin: Option<&str>) -> (Vec<Effect>, Vec<String>) {
    let anything = Resource::Object {
        target: None,
        group: None,
        kind: None,
        namespace: None,
        name: None,
    };
    // Streaming is harmless there, and another context is still only read.
    let mut after_context = false;
    let passes = |word: &&String| {
        !std::mem::replace(&mut after_context, *word == "--context")
            && *word != "--context"
            && !word.starts_with("--context=")
            && !["-w", "--watch", "--follow"].contains(&word.as_str())
    };
    let words: Option<Vec<String>> = words.map(|words| {
        words
            .iter()
            .filter(passes)
            .filter(|word| *word != "-f" || !words.iter().any(|word| word == "logs"))
            .cloned()
            .collect()
    });
    let stdin = stdin.filter(|_| {
        words
            .iter()
            .flatten()
            .any(|word| word == "-" || word.ends_with("=-") || word == "-f-")
    });
    let (mut effects, inner) = match words
        .as_deref()
        .ok_or_else(|| "a word for kubectl comes from an expansion".into())
        .and_then(|words| Request::parse(words, stdin))
    {
        Ok(request) if request.subjects.is_empty() => (Vec::new(), Vec::new()),
        Ok(request) => (request.assumed_effects(None, None), request.command.inner),
        Err(cause) => (
            vec![Effect::unknown(
                anything,
                cause.lines().next().unwrap_or_default(),
            )],
            Vec::new(),
        ),
    };
    let names_secrets = words.iter().flatten().any(|word| {
        word.split([',', '/'])
            .any(|part| kinds::guess(part).plural == "secrets")
            || word == "--raw"
    });
    for effect in &mut effects {
        let kind = if let Resource::Object { kind, .. } = &effect.resource {
            kind.as_deref()
        } else {
            None
        };
        effect.hazard = effect.hazard.or(match (effect.class, kind) {
            (Class::ReadOnly, Some("secrets")) => Some(Hazard::RevealSecret),
            (Class::ReadOnly, None) => Some(Hazard::MayRevealSecret),
            (_, None)
                if names_secrets
                    && words
                        .iter()
                        .flatten()
                        .any(|word| word == "get" || word == "view") =>
            {
                Some(Hazard::RevealSecret)
            }
            _ => None,
        });
    }
    (effects, inner)
}
