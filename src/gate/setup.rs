//! A policy together with the back ends that it configures.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::redact::{MASK, Redactor};
use super::tool::{Arguments, Backend, Credentials, Fault, Plan, Spec};
use crate::effect::text::{size, suggestion};
use crate::effect::{Class, Effect, PathPattern, Resource, Verb};
use crate::platform::path::{real, text};
use crate::policy::{Decision, Policy, Verdict};

pub struct Setup {
    pub policy: Arc<Policy>,
    pub backends: Vec<Arc<dyn Backend>>,
    /// The tools that an agent can see and call.
    pub tools: Vec<Offered>,
    pub state_dir: PathBuf,
    redactor: Redactor,
    /// Finding these reads files and runs `ssh -G`, so it waits for the first call.
    protected: OnceLock<Vec<Protected>>,
}

pub struct Offered {
    pub spec: Spec,
    /// The classes that the policy does not deny outright.
    pub classes: Vec<Class>,
    backend: Option<Arc<dyn Backend>>,
}

struct Protected {
    path: PathBuf,
    text: String,
    /// As a shell on this same machine could spell it.
    spellings: Vec<PathPattern>,
}

impl Setup {
    pub fn new(policy: Arc<Policy>, backends: Vec<Arc<dyn Backend>>, state_dir: &Path) -> Arc<Self> {
        let listed = |spec: &Spec| policy.tools.as_ref().is_none_or(|tools| tools.iter().any(|name| name == spec.name));
        let mut tools = Vec::new();
        for backend in &backends {
            for spec in backend.specs().into_iter().filter(listed) {
                let possible = |class: &Class| {
                    spec.targets
                        .iter()
                        .any(|target| policy.usual_decision(spec.name, target.as_deref(), *class) != Decision::Deny)
                };
                let classes: Vec<Class> = spec.classes.iter().copied().filter(possible).collect();
                if !classes.is_empty() {
                    tools.push(Offered { spec, classes, backend: Some(backend.clone()) });
                }
            }
        }
        let mut all_classes: Vec<Class> =
            tools.iter().flat_map(|tool| tool.classes.clone()).chain([Class::ReadOnly]).collect();
        all_classes.sort();
        all_classes.dedup();
        let own = super::status::specs().into_iter().zip([all_classes, vec![Class::ReadOnly]]);
        tools.extend(own.filter(|(spec, _)| listed(spec)).map(|(spec, classes)| Offered {
            spec,
            classes,
            backend: None,
        }));
        Arc::new(Self {
            policy,
            backends,
            tools,
            state_dir: state_dir.to_owned(),
            redactor: Redactor::default(),
            protected: OnceLock::new(),
        })
    }

    pub fn redactor(&self) -> &Redactor {
        self.protected();
        &self.redactor
    }

    pub fn protected_paths(&self) -> impl Iterator<Item = &Path> {
        self.protected().iter().map(|protected| protected.path.as_path())
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.tools.iter().any(|offered| offered.spec.name == tool)
    }

    pub fn parse(&self, tool: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        let Some(backend) =
            self.tools.iter().find(|offered| offered.spec.name == tool).and_then(|offered| offered.backend.as_ref())
        else {
            let names: Vec<&str> = self.tools.iter().map(|offered| offered.spec.name).collect();
            return Err(Fault::Invalid(format!(
                "no tool `{tool}` is offered under this policy{}\nThe tools are: {}",
                suggestion(tool, &names),
                names.join(", ")
            )));
        };
        for (name, value) in arguments {
            let limit = if ["content", "old", "new"].contains(&name.as_str()) { 16_000_000 } else { 2_000_000 };
            if value.as_str().is_some_and(|text| text.len() > limit) {
                return Err(Fault::Invalid(format!(
                    "`{name}` is longer than {}; split the work into smaller calls",
                    size(limit as u64)
                )));
            }
        }
        let plan = backend.parse(tool, arguments)?;
        if plan.effects.iter().any(Effect::changes) && arguments.values().any(holds_mask) {
            return Err(Fault::Invalid(format!(
                "the call contains `{MASK}`, which stands for a hidden secret and would overwrite it; change only the text around it, with edit_file for a file"
            )));
        }
        Ok(plan)
    }

    /// The policy's verdict, and on top of it the denials that no policy can lift.
    pub fn judge(&self, tool: &str, target: Option<&str>, effects: &[Effect]) -> Verdict {
        let mut verdict = self.policy.judge(tool, target, effects);
        for effect in effects {
            if let Some(decision) = self.protected().iter().filter_map(|protected| protected.decision(effect)).max() {
                verdict.raise(decision, "protected", effect, || {
                    format!("{effect}: halfhalt's policy, state and credentials are closed to every tool")
                });
            }
        }
        verdict
    }

    fn protected(&self) -> &[Protected] {
        self.protected.get_or_init(|| {
            let mut found = Credentials::default();
            self.backends.iter().for_each(|backend| backend.credentials(&mut found));
            found.values.iter().chain(&self.policy.notify.webhook).for_each(|secret| self.redactor.hold(secret));
            let own = self
                .policy
                .path
                .iter()
                .chain(self.policy.narrower.iter().filter_map(|policy| policy.path.as_ref()))
                .cloned()
                .chain([self.state_dir.clone()])
                .map(|path| (path, true));
            let named = own
                .chain(found.files.into_iter().map(|path| (path, false)))
                .filter(|(path, _)| !path.as_os_str().is_empty());
            // Both a link and what it leads to, since replacing either would do.
            let both = |(path, own): (PathBuf, bool)| {
                let link = path.parent().and_then(|folder| Some(real(folder).ok()?.join(path.file_name()?)));
                let end = real(&path).ok().filter(|end| Some(end) != link.as_ref());
                [link, end].into_iter().flatten().map(move |path| Protected::new(path, own))
            };
            named.flat_map(both).collect()
        })
    }
}

fn holds_mask(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::String(text) => text.contains(MASK),
        serde_json::Value::Array(items) => items.iter().any(holds_mask),
        serde_json::Value::Object(fields) => fields.values().any(holds_mask),
        _ => false,
    }
}

/// A file system may ignore case, as a Windows drive does under Linux.
fn lies_in(path: &str, folder: &str) -> bool {
    let folder = folder.trim_end_matches('/');
    path.split_at_checked(folder.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(folder) && (rest.is_empty() || rest.starts_with('/')))
}

impl Protected {
    fn new(path: PathBuf, own: bool) -> Self {
        let in_home = std::env::home_dir()
            .filter(|_| own)
            .and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
        let spellings =
            in_home.iter().chain([&path]).map(|path| PathPattern::literal(&text(path)).with_children()).collect();
        Self { text: text(&path).into_owned(), path, spellings }
    }

    fn decision(&self, effect: &Effect) -> Option<Decision> {
        match &effect.resource {
            Resource::File { path, .. } => {
                let takes_along = matches!(effect.verb, Verb::Change | Verb::Delete) && lies_in(&self.text, path);
                (lies_in(path, &self.text) || takes_along).then_some(Decision::Deny)
            }
            // A host may be this very machine.
            Resource::HostPath { path, .. } => {
                let pattern = PathPattern::parse(path);
                if self.spellings.iter().any(|spelling| spelling.covers(&pattern, false)) {
                    return Some(Decision::Deny);
                }
                (!path.contains("**") && self.spellings.iter().any(|spelling| spelling.intersects(&pattern)))
                    .then_some(Decision::Ask)
            }
            _ => None,
        }
    }
}
