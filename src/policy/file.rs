//! The policy file's syntax. Doc comments here become the help text in the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::verdict::Decision;
use crate::effect::{Class, Hazard, OneOrMany, Verb};

/// A halfhalt policy: targets and rules.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyFile {
    /// The preset to build on: "default", "read-only" or "strict".
    pub extends: Option<String>,
    /// Inherited rules to drop.
    pub disable: Vec<String>,
    /// Publish only these tools.
    pub tools: Option<Vec<String>>,
    /// Refuse calls that give no `why`.
    pub require_why: Option<bool>,
    pub limits: LimitsFile,
    pub approval: ApprovalFile,
    pub retention: RetentionFile,
    pub notify: Notify,
    pub sandbox: Sandbox,
    /// The decision for each class where no rule or target says otherwise.
    pub classes: Classes,
    /// The decision for each class in the workspace.
    pub workspace: Classes,
    pub ssh: BTreeMap<String, SshTarget>,
    pub postgres: BTreeMap<String, PostgresTarget>,
    pub kubernetes: BTreeMap<String, KubernetesTarget>,
    pub rule: Vec<RuleFile>,
    /// Sources that others can write. Once a run has read one, each of its changes asks.
    pub untrusted: Vec<RuleFile>,
    /// A site's own programs that only read.
    pub program: Vec<ProgramFile>,
}

/// Defines settings twice over: with values, and as the optional keys that a file lays over them.
macro_rules! settings {
    ($name:ident, $file:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr),+ $(,)? }) => {
        #[derive(Clone, Debug)]
        pub struct $name { $(pub $field: $type),+ }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default),+ }
            }
        }

        #[derive(Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $file { $($(#[$doc])* pub $field: Option<$type>),+ }

        impl $name {
            pub(super) fn overlay(&mut self, file: $file) {
                $(if let Some(value) = file.$field { self.$field = value; })+
            }
        }
    };
}

settings!(
    Limits,
    LimitsFile {
        /// Calls in one run.
        steps: u64 = 0,
        calls_per_minute: u64 = 0,
        /// Identical calls in a row.
        repeats: u64 = 0,
        /// Bytes of text in one result.
        output_bytes: usize = 0,
        /// A run ends after this long without a call, unless it is halted.
        idle_seconds: u64 = 1800,
        /// How long a refusal holds its resources.
        hold_seconds: u64 = 86_400,
    }
);

settings!(
    Approvals,
    ApprovalFile {
        expires_seconds: u64 = 900,
        /// How long a call waits for the host's dialog before it returns `held`.
        dialog_seconds: u64 = 50,
        /// Accept the host's dialog as proof over HTTP too.
        trust_http_dialog: bool = false,
        /// Pause the whole run while an approval waits.
        pause_run: bool = false,
        /// Halt the run at any denial or decline.
        halt_on_refusal: bool = false,
    }
);

settings!(
    Retention,
    RetentionFile {
        /// Audit records and undo images older than this are pruned.
        days: u64 = 90,
        audit_megabytes: u64 = 1000,
        journal_megabytes: u64 = 5000,
    }
);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// Show a desktop notification when a call waits unanswered. The default is true.
    pub desktop: Option<bool>,
    /// A Slack-compatible URL that is told of waiting approvals and halts.
    pub webhook: Option<String>,
    /// The console's address, for the link in each message.
    pub console_url: Option<String>,
}

/// Where `run_command` runs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    pub engine: Engine,
    /// The engine's program, if it is not on the PATH.
    pub program: Option<String>,
    /// The image, for podman and docker.
    pub image: Option<String>,
    /// The container runtime, such as "runsc" for gVisor.
    pub runtime: Option<String>,
    /// Further flags for podman or docker, before `run`.
    pub engine_flags: Vec<String>,
    /// Folders that commands can read, such as toolchains.
    pub read_only: Vec<String>,
    /// Variables to set.
    pub env: BTreeMap<String, String>,
    /// Hosts that commands can reach through the proxy: "name", "*.name" or "name:port".
    pub network: Vec<String>,
    /// The longest that a command may run.
    pub seconds: u64,
    pub memory_megabytes: u64,
    pub processes: u64,
    pub disk_megabytes: u64,
    pub output_megabytes: u64,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            engine: Engine::Bubblewrap,
            program: None,
            image: None,
            runtime: None,
            engine_flags: Vec::new(),
            read_only: Vec::new(),
            env: BTreeMap::new(),
            network: Vec::new(),
            seconds: 600,
            memory_megabytes: 4000,
            processes: 512,
            disk_megabytes: 4000,
            output_megabytes: 20,
        }
    }
}

crate::words! {
    Engine { Bubblewrap = "bubblewrap", Podman = "podman", Docker = "docker" }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Classes {
    pub read_only: Option<Decision>,
    pub modifying: Option<Decision>,
    pub world_affecting: Option<Decision>,
}

impl Classes {
    pub fn get(&self, class: Class) -> Option<Decision> {
        match class {
            Class::ReadOnly => self.read_only,
            Class::Modifying => self.modifying,
            Class::WorldAffecting => self.world_affecting,
        }
    }

    pub(super) fn or(self, base: Self) -> Self {
        Self {
            read_only: self.read_only.or(base.read_only),
            modifying: self.modifying.or(base.modifying),
            world_affecting: self.world_affecting.or(base.world_affecting),
        }
    }
}

/// Adds the keys that all targets share. `serde(flatten)` would let unknown keys through.
macro_rules! target {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),+ $(,)? }) => {
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)+
            /// Only the operator can approve calls to this target, not the host's dialog.
            pub operator: bool,
            #[serde(rename = "read-only")]
            pub read_only: Option<Decision>,
            pub modifying: Option<Decision>,
            #[serde(rename = "world-affecting")]
            pub world_affecting: Option<Decision>,
        }

        impl $name {
            pub(super) fn terms(&self) -> (Classes, bool) {
                (Classes { read_only: self.read_only, modifying: self.modifying, world_affecting: self.world_affecting }, self.operator)
            }
        }
    };
}

target!(SshTarget {
    /// An alias or host name, resolved as ssh would. With a list, each call runs on all of them together.
    host: OneOrMany<String>,
    /// The ssh config file to use instead of the usual ones.
    config: Option<String>,
    /// Judge `sudo COMMAND` by the command alone, and a file with `sudo` like any other.
    judge_sudo: bool,
});

target!(PostgresTarget {
    /// A libpq URL or keyword string.
    url: Option<String>,
    /// The environment variable that holds it.
    url_env: Option<String>,
    statement_seconds: Option<u64>,
    lock_seconds: Option<u64>,
    /// Rows in one result.
    rows: Option<u32>,
    /// The database's own functions that only read, as `schema.name`; `*` is a wildcard.
    read_functions: Vec<String>,
    /// Columns whose values never reach the agent, as `table.column` or `schema.table.column`; `*` is a wildcard.
    mask: Vec<String>,
    /// Columns that are shown although their names say that they hold credentials.
    unmask: Vec<String>,
});

target!(KubernetesTarget {
    kubeconfig: Option<String>,
    context: Option<String>,
    /// Use the service account of the pod that halfhalt runs in.
    in_cluster: bool,
    /// The only namespaces that calls may touch.
    namespaces: Vec<String>,
    /// Judge `exec POD -- COMMAND` by the command alone.
    judge_exec: bool,
    request_seconds: Option<u64>,
});

impl PostgresTarget {
    pub fn statement_limit(&self) -> u64 {
        self.statement_seconds.unwrap_or(30).clamp(1, 86_400)
    }

    pub fn lock_limit(&self) -> u64 {
        self.lock_seconds.unwrap_or(5).clamp(1, 86_400)
    }

    pub fn most_rows(&self) -> u32 {
        self.rows.unwrap_or(1000).max(1)
    }
}

impl KubernetesTarget {
    pub fn request_limit(&self) -> u64 {
        self.request_seconds.unwrap_or(20).clamp(1, 3600)
    }
}

/// Applies to an effect that meets every condition given. A list means any of its values.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuleFile {
    pub name: String,
    pub decision: Option<Decision>,
    /// Shown to the agent and the approver.
    pub reason: Option<String>,
    /// Only the operator can approve what this rule matches.
    pub operator: bool,
    /// The most rows that one SQL statement may change.
    pub max_rows: Option<u64>,
    pub tool: OneOrMany<String>,
    pub target: OneOrMany<String>,
    pub on: Option<Side>,
    #[schemars(with = "OneOrMany<Verb>")]
    pub verb: OneOrMany<String>,
    #[schemars(with = "OneOrMany<Class>")]
    pub class: OneOrMany<String>,
    #[schemars(with = "OneOrMany<Hazard>")]
    pub hazard: OneOrMany<String>,
    /// Patterns with `*`, `?` and `**`. A relative one starts at a workspace folder.
    pub path: OneOrMany<String>,
    /// Paths that `path` does not cover.
    pub except: OneOrMany<String>,
    /// One whole simple command. `*` stands for part of a word, a last `**` for all further words.
    pub command: OneOrMany<String>,
    /// `table` or `schema.table`; `*` is a wildcard.
    pub table: OneOrMany<String>,
    pub kind: OneOrMany<String>,
    pub namespace: OneOrMany<String>,
    /// Examples that the rule must match, checked at load.
    pub matches: Vec<String>,
    /// Examples that it must not.
    pub does_not_match: Vec<String>,
}

crate::words! {
    Side { Workspace = "workspace", Host = "host" }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProgramFile {
    /// The program, with its subcommand if it has one: "appctl status".
    pub name: String,
    /// Its harmless flags. One that takes a value ends in `=`.
    pub flags: Vec<String>,
    pub operands: Operands,
}

crate::words! {
    #[derive(Default)]
    Operands { #[default] None = "none", Words = "words", Files = "files" }
}
