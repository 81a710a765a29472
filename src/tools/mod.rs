//! The back ends, and putting them together under a policy.

pub mod capture;
mod excerpts;
pub mod files;
pub mod git;
pub mod isolation;
pub mod kube;
mod programs;
pub mod reload;
#[cfg(unix)]
pub mod sandbox;
pub mod sql;
pub mod ssh;
pub mod undo;
pub mod web;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::classify::kubectl::{self, kinds};
use crate::classify::shell;
use crate::effect::{Class, Effect, Resource, Verb};
use crate::gate::{Backend, Setup};
use crate::policy::file::RuleFile;
use crate::policy::{Policy, Vocabulary};
use files::workspace::Workspace;
pub use programs::find_program;

pub const VOCABULARY: Vocabulary = Vocabulary {
    tools: &[
        "list_files",
        "read_file",
        "search_files",
        "write_file",
        "edit_file",
        "move_file",
        "delete_file",
        "run_command",
        "ssh_exec",
        "sql_query",
        "sql_describe",
        "kubectl",
        "run_approved",
        "status",
    ],
    plural: |kind| {
        if kind.contains('*') {
            kind.into()
        } else {
            kinds::guess(kind).plural
        }
    },
    example,
};

/// What stands behind each target.
#[derive(Default)]
pub struct Engines {
    pub hosts: BTreeMap<String, Arc<ssh::Host>>,
    pub databases: BTreeMap<String, Arc<dyn sql::Database>>,
    pub clusters: BTreeMap<String, Arc<dyn kube::Cluster>>,
}

impl Engines {
    /// The real ones. None connects before its first call.
    pub fn of(policy: &Policy) -> Self {
        let mut engines = Self::default();
        for (name, target) in &policy.ssh {
            let config = target.config.as_ref().map(|path| policy.resolve(path));
            let member = |host: &String| ssh::Member {
                label: host.clone(),
                remote: Box::new(ssh::Live::new(host, config.clone())),
            };
            engines.hosts.insert(
                name.clone(),
                Arc::new(ssh::Host {
                    name: name.clone(),
                    judge_sudo: target.judge_sudo,
                    members: target.host.as_slice().iter().map(member).collect(),
                }),
            );
        }
        engines.databases.extend(
            policy
                .postgres
                .iter()
                .map(|(name, target)| (name.clone(), sql::Pool::new(name, target) as _)),
        );
        engines.clusters.extend(
            policy
                .kubernetes
                .iter()
                .map(|(name, target)| (name.clone(), kube::Api::new(name, target, policy) as _)),
        );
        engines
    }

    pub fn assemble(
        self,
        policy: Policy,
        workspace: Arc<Workspace>,
        state_dir: &Path,
    ) -> Arc<Setup> {
        let policy = Arc::new(policy);
        #[cfg(unix)]
        let sandbox = Arc::new(sandbox::Sandbox::new(workspace.clone(), policy.clone()));
        #[cfg(not(unix))]
        let sandbox = Arc::new(isolation::Unavailable);
        let backends: Vec<Arc<dyn Backend>> = vec![
            Arc::new(files::Files {
                workspace: workspace.clone(),
                hosts: self.hosts.clone(),
            }),
            #[cfg(unix)]
            sandbox.clone(),
            Arc::new(ssh::Ssh::new(self.hosts, &policy)),
            Arc::new(sql::Sql {
                databases: self.databases,
                workspace: workspace.clone(),
                policy: policy.clone(),
            }),
            Arc::new(kube::Kube {
                clusters: self.clusters,
                workspace,
                sandbox,
                policy: policy.clone(),
            }),
        ];
        Setup::new(policy, backends, state_dir)
    }
}

pub fn setup(policy: Policy, workspace: Arc<Workspace>, state_dir: &Path) -> Arc<Setup> {
    Engines::of(&policy).assemble(policy, workspace, state_dir)
}

/// A rule's example is a command, SQL, a kubectl line or a path, by what the rule is about.
fn example(rule: &RuleFile, text: &str) -> (&'static str, Vec<Effect>) {
    let (tool, target) = (
        rule.tool.as_slice().first().map(String::as_str),
        rule.target.as_slice().first().map(String::as_str),
    );
    let is_about = |name: &str, keys: &[&crate::effect::OneOrMany<String>]| {
        tool.map_or(keys.iter().any(|key| !key.as_slice().is_empty()), |tool| {
            tool == name
        })
    };
    let name = target.unwrap_or("example");
    if is_about("sql_query", &[&rule.table]) {
        let sql = if text.contains(' ') {
            text.into()
        } else {
            format!("table {text}")
        };
        return (
            "sql_query",
            crate::classify::sql::parse(&sql, &[], true)
                .unwrap_or_default()
                .iter()
                .flat_map(|statement| statement.assumed_effects(Some(name)))
                .collect(),
        );
    }
    if is_about("kubectl", &[&rule.kind, &rule.namespace]) {
        return (
            "kubectl",
            kubectl::split(text)
                .and_then(|words| kubectl::Request::parse(&words, None))
                .map(|request| request.assumed_effects(Some(name), Some("default")))
                .unwrap_or_default(),
        );
    }
    let on_host = target.is_some() || rule.on == Some(crate::policy::file::Side::Host);
    if rule.path.as_slice().is_empty()
        || (text.contains(' ') && (on_host || tool == Some("ssh_exec")))
    {
        return (
            "ssh_exec",
            shell::classify(
                text,
                shell::Options {
                    target: name,
                    ..shell::Options::default()
                },
            )
            .effects,
        );
    }
    let resource = match text.starts_with(['/', '~']) || on_host {
        true if rule.on != Some(crate::policy::file::Side::Workspace) => Resource::HostPath {
            target: name.into(),
            path: shell::normal_path("~", text),
        },
        _ => Resource::File {
            path: crate::platform::path::text(&Path::new("/workspace").join(text)).into_owned(),
            root: if Path::new(text).has_root() {
                0
            } else {
                "/workspace".len()
            },
        },
    };
    let verb = rule
        .verb
        .as_slice()
        .first()
        .and_then(|verb| verb.parse().ok())
        .unwrap_or(Verb::Read);
    let class = rule
        .class
        .as_slice()
        .first()
        .and_then(|class| class.parse().ok())
        .unwrap_or(if verb == Verb::Read {
            Class::ReadOnly
        } else {
            Class::Modifying
        });
    ("read_file", vec![Effect::new(verb, class, resource)])
}

/// An error with all its causes.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<String> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .filter(|text| text != "db error")
        .collect();
    causes.dedup_by(|inner, outer| outer.contains(inner.as_str()));
    causes.join(": ")
}
