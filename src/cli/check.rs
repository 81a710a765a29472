//! `check`.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use clap::Args;
use serde_json::{Value, json};

use super::common::{Common, Done, FINE, Folders};
use crate::effect::Class;
use crate::gate::{Fault, Setup};
use crate::tools::files::workspace::Workspace;
use crate::tools::{Engines, VOCABULARY};
use crate::trial::World;

/// The target of a kind that the policy has none of.
const ASSUMED: &str = "target";

#[derive(Args)]
pub struct Check {
    /// [default: read lines of {"tool", "arguments"} from stdin]
    #[arg(requires = "arguments")]
    tool: Option<String>,
    /// The tool's arguments
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    #[command(flatten)]
    folders: Folders,
    #[arg(long, hide = true)]
    json: bool,
}

fn answer(setup: &Setup, request: Result<Value, serde_json::Error>) -> Value {
    let invalid = |reason: String| json!({"decision": "invalid", "class": Class::WorldAffecting, "rule": "invalid", "reason": reason});
    let (tool, mut arguments) = match request
        .as_ref()
        .map(|request| (request.get("tool"), request.get("arguments")))
    {
        Ok((Some(Value::String(tool)), Some(Value::Object(arguments)))) => {
            (tool, arguments.clone())
        }
        Ok((Some(Value::String(tool)), None)) => (tool, serde_json::Map::new()),
        Ok(_) => {
            return invalid(
                r#"give an object like {"tool": "read_file", "arguments": {"path": "a.txt"}}"#
                    .into(),
            );
        }
        Err(error) => return invalid(format!("this is not valid JSON: {error}")),
    };
    let Some(offered) = setup.tools.iter().find(|offered| offered.spec.name == tool) else {
        let class = setup
            .backends
            .iter()
            .flat_map(|backend| backend.specs())
            .find(|spec| spec.name == tool)
            .and_then(|spec| spec.classes.first().copied());
        let refused = json!({"decision": "deny", "class": class.unwrap_or(Class::ReadOnly), "rule": "tools", "reason": format!("this policy does not offer `{tool}`")});
        return if VOCABULARY.tools.contains(&tool.as_str()) {
            refused
        } else {
            invalid(
                setup
                    .parse(tool, &setup.call(tool, arguments).arguments)
                    .err()
                    .map(|fault| fault.to_string())
                    .unwrap_or_default(),
            )
        };
    };
    if ["status", "run_approved"].contains(&tool.as_str()) {
        return json!({"decision": "allow", "class": Class::ReadOnly, "rule": "read-only", "reason": "it runs nothing that has not been approved"});
    }
    if offered.spec.targets.contains(&Some(ASSUMED.into()))
        && let Some(name) = arguments
            .get_mut("target")
            .filter(|name| name.as_str().is_some_and(|name| !name.is_empty()))
    {
        *name = ASSUMED.into();
    }
    let call = setup.call(tool, arguments);
    match setup.parse(tool, &call.arguments).map(|plan| {
        setup
            .guard
            .judge(tool, plan.target.as_deref(), &plan.effects)
    }) {
        Ok(verdict) => {
            json!({"decision": verdict.decision, "class": verdict.class, "rule": verdict.rule, "reason": verdict.reason})
        }
        Err(fault) => invalid(Fault::to_string(&fault)),
    }
}

impl Check {
    pub fn run(self, common: &Common) -> Done {
        let (policy, folders) = (common.policy()?, self.folders.listed()?);
        let workspace = Workspace::open(&if folders.is_empty() {
            vec![(".".into(), false)]
        } else {
            folders
        })?;
        let (mut engines, assumed) = (
            Engines::of(&policy),
            Arc::new(World::default()).engines([ASSUMED; 3]),
        );
        engines.hosts.extend(
            policy
                .ssh
                .is_empty()
                .then_some(assumed.hosts)
                .into_iter()
                .flatten(),
        );
        engines.databases.extend(
            policy
                .postgres
                .is_empty()
                .then_some(assumed.databases)
                .into_iter()
                .flatten(),
        );
        engines.clusters.extend(
            policy
                .kubernetes
                .is_empty()
                .then_some(assumed.clusters)
                .into_iter()
                .flatten(),
        );
        let setup = engines.assemble(policy, Arc::new(workspace), &common.state_dir());
        let mut out = io::stdout().lock();
        if let Some((tool, arguments)) = self.tool.zip(self.arguments) {
            writeln!(
                out,
                "{}",
                answer(
                    &setup,
                    serde_json::from_str(&arguments)
                        .map(|arguments: Value| json!({"tool": tool, "arguments": arguments}))
                )
            )?;
            return FINE;
        }
        for line in io::stdin().lock().split(b'\n') {
            let line = line?;
            let line = encoding_rs::UTF_8.decode_with_bom_removal(&line).0;
            if !line.trim().is_empty() {
                out.write_all(
                    format!("{}\n", answer(&setup, serde_json::from_str(&line))).as_bytes(),
                )?;
            }
        }
        FINE
    }
}
