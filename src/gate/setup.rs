//! A policy together with the back ends that it configures.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::arguments::Arguments;
use super::call::Call;
use super::fault::Fault;
use super::guard::{Credentials, Guard};
use super::redact::MASK;
use super::tool::{Backend, Plan, Spec};
use crate::effect::text::suggestion;
use crate::effect::{Class, Effect};
use crate::policy::{Decision, Policy};

pub struct Setup {
    pub policy: Arc<Policy>,
    /// Changes with the policy's text.
    pub policy_hash: String,
    /// Why the policy's file, which has changed since, cannot be loaded.
    pub reload_error: Mutex<Option<String>>,
    /// For each agent that is out of steps: the id of that halt, and what the run did.
    pub(super) summaries: Mutex<HashMap<String, (String, String)>>,
    pub guard: Arc<Guard>,
    pub backends: Vec<Arc<dyn Backend>>,
    /// The tools that an agent can see and call.
    pub tools: Vec<Offered>,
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

impl Setup {
    pub fn new(
        policy: Arc<Policy>,
        backends: Vec<Arc<dyn Backend>>,
        state_dir: &Path,
    ) -> Arc<Self> {
        let listed = |spec: &Spec| {
            policy
                .tools
                .as_ref()
                .is_none_or(|tools| tools.iter().any(|name| name == spec.name))
        };
        let mut tools = Vec::new();
        for backend in &backends {
            for spec in backend.specs().into_iter().filter(listed) {
                let possible = |class: &Class| {
                    spec.targets.iter().any(|target| {
                        policy.usual_decision(spec.name, target.as_deref(), *class)
                            != Decision::Deny
                    })
                };
                let classes: Vec<Class> = spec.classes.iter().copied().filter(possible).collect();
                if !classes.is_empty() {
                    tools.push(Offered {
                        spec,
                        classes,
                        backend: Some(backend.clone()),
                        schema: OnceLock::new(),
                    });
                }
            }
        }
        let mut all_classes: Vec<Class> = tools
            .iter()
            .flat_map(|tool| tool.classes.clone())
            .chain([Class::ReadOnly])
            .collect();
        all_classes.sort();
        all_classes.dedup();
        let own = super::own_specs::specs()
            .into_iter()
            .zip([all_classes, vec![Class::ReadOnly]]);
        tools.extend(
            own.filter(|(spec, _)| listed(spec))
                .map(|(spec, classes)| Offered {
                    spec,
                    classes,
                    backend: None,
                    schema: OnceLock::new(),
                }),
        );
        let with_credentials = backends.clone();
        let guard = Guard::new(policy.clone(), state_dir, move || {
            let mut found = Credentials::default();
            for backend in &with_credentials {
                backend.credentials(&mut found);
            }
            found
        });
        let policy_hash = crate::store::sha256_of_json(&policy.texts());
        Arc::new(Self {
            policy,
            policy_hash,
            reload_error: Mutex::default(),
            summaries: Mutex::default(),
            guard: Arc::new(guard),
            backends,
            tools,
        })
    }

    /// Where a target's name leads at present. `None` for the workspace.
    pub(super) async fn address(&self, target: Option<&str>) -> Result<Option<String>, Fault> {
        let Some(name) = target else { return Ok(None) };
        for backend in &self.backends {
            if let Some(address) = backend.address(name).await? {
                return Ok(Some(address));
            }
        }
        Ok(None)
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
        Call::new(
            tool,
            Arguments::tidy(sent, offered.map_or(&Value::Null, Offered::schema)),
            why,
        )
    }

    pub fn parse(&self, tool: &str, arguments: &Arguments) -> Result<Plan, Fault> {
        let Some(backend) = self
            .tools
            .iter()
            .find(|offered| offered.spec.name == tool)
            .and_then(|offered| offered.backend.as_ref())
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
}
