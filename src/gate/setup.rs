//! A policy together with the back ends that it configures.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use super::Call;
use super::arguments::Arguments;
use super::fault::Fault;
use super::protected::Protected;
use super::redact::{MASK, Redactor};
use super::tool::{Backend, Credentials, Plan, Spec};
use crate::effect::text::suggestion;
use crate::effect::{Class, Effect, Resource};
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
    schema: OnceLock<Value>,
}

impl Offered {
    /// The JSON Schema of its arguments.
    pub fn schema(&self) -> &Value {
        self.schema.get_or_init(|| (self.spec.schema)().to_value())
    }
}

/// For the verdicts of one moment: tokens come and go while the server runs.
pub struct Judge<'a> {
    setup: &'a Setup,
    of_tokens: OnceLock<io::Result<Vec<Protected>>>,
}

impl Judge<'_> {
    /// The policy's verdict, and on top of it the denials that no policy can lift.
    pub fn verdict(&self, tool: &str, target: Option<&str>, effects: &[Effect]) -> Verdict {
        let mut verdict = self.setup.policy.judge(tool, target, effects);
        for effect in effects {
            let changes_file =
                effect.changes() && matches!(effect.resource, Resource::File { .. } | Resource::HostPath { .. });
            let of_tokens = match changes_file.then(|| self.of_tokens.get_or_init(|| self.setup.token_policies())) {
                Some(Ok(policies)) => policies.as_slice(),
                Some(Err(error)) => {
                    verdict.raise(Decision::Ask, "protected", effect, || {
                        format!("{effect} may touch a token's policy, since the tokens cannot be read: {error}")
                    });
                    &[]
                }
                None => &[],
            };
            let all = self.setup.protected().iter().chain(of_tokens);
            if let Some(decision) = all.filter_map(|protected| protected.decision(effect)).max() {
                verdict.raise(decision, "protected", effect, || {
                    format!("{effect}: halfhalt's policy, state and credentials are closed to every tool")
                });
            }
        }
        verdict
    }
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
                    tools.push(Offered { spec, classes, backend: Some(backend.clone()), schema: OnceLock::new() });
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
            schema: OnceLock::new(),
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

    /// A call as a host sent it, in its one form.
    pub fn call(&self, tool: &str, mut sent: Map<String, Value>) -> Call {
        let why = match sent.shift_remove("why") {
            None | Some(Value::Null) => None,
            Some(Value::String(text)) => Some(text).filter(|text| !text.trim().is_empty()),
            Some(other) => Some(other.to_string()),
        };
        let offered = self.tools.iter().find(|offered| offered.spec.name == tool);
        Call::new(tool, Arguments::tidy(sent, offered.map_or(&Value::Null, Offered::schema)), why)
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
        arguments.check_limits()?;
        let plan = backend.parse(tool, arguments)?;
        if plan.effects.iter().any(Effect::changes) && arguments.contain_mask() {
            return Err(Fault::Invalid(format!(
                "the call contains `{MASK}`, which stands for a hidden secret and would overwrite it; change only the text around it, with edit_file for a file"
            )));
        }
        Ok(plan)
    }

    pub fn judge(&self, tool: &str, target: Option<&str>, effects: &[Effect]) -> Verdict {
        self.judge_many().verdict(tool, target, effects)
    }

    pub fn judge_many(&self) -> Judge<'_> {
        Judge { setup: self, of_tokens: OnceLock::new() }
    }

    fn token_policies(&self) -> io::Result<Vec<Protected>> {
        let tokens = crate::store::token::tokens_in(&self.state_dir)?;
        let files: std::collections::BTreeSet<PathBuf> =
            tokens.into_iter().filter_map(|token| Some(token.policy?.into())).collect();
        Ok(files.iter().filter(|file| file.is_absolute()).flat_map(|file| Protected::all(file, true)).collect())
    }

    fn protected(&self) -> &[Protected] {
        self.protected.get_or_init(|| {
            let mut found = Credentials::default();
            self.backends.iter().for_each(|backend| backend.credentials(&mut found));
            found.values.iter().chain(&self.policy.notify.webhook).for_each(|secret| self.redactor.hold(secret));
            let own = self.policy.own_files.iter().chain([&self.state_dir]).flat_map(|path| Protected::all(path, true));
            own.chain(found.files.iter().flat_map(|path| Protected::all(path, false))).collect()
        })
    }
}
