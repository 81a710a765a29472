//! `doctor`.

use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::common::{Common, Done};
use super::terminal::print_json;
use super::terminal::say;
use crate::effect::text::count;
use crate::gate::{Context, Finding, Health};
use crate::host::document::Document;
use crate::host::{ENTRY, Host, flag_in};
use crate::platform::disk;
use crate::policy::Policy;

#[derive(Args)]
pub struct Doctor {
    #[arg(long)]
    json: bool,
}

fn state(common: &Common) -> Finding {
    let examine = || {
        let store = crate::store::open(&common.state_dir())?;
        tempfile::tempfile_in(store.root())?;
        let (report, path, free) = (
            store.verify(None)?,
            store.root().display(),
            disk::free_bytes(store.root())?,
        );
        std::io::Result::Ok(match report.broken {
            Some(broken) => (
                Health::Broken,
                format!(
                    "the audit log in {path} is broken: {broken}. Keep it as evidence, and name a new folder with --state-dir"
                ),
            ),
            None if let Some(mend) = disk::mend_readable(&store.root().join("audit")) => (
                Health::Warning,
                format!("other accounts may read {path}; {mend}"),
            ),
            None if free < 100_000_000 => (
                Health::Warning,
                format!(
                    "the disk under {path} is nearly full, and calls stop when it is; free some space"
                ),
            ),
            None => (
                Health::Fine,
                format!(
                    "{path} holds {}, and the chain holds",
                    count(report.records, "record")
                ),
            ),
        })
    };
    let (health, text) = examine().unwrap_or_else(|error| (Health::Broken, error.to_string()));
    Finding::new(health, "state", text)
}

/// `None` for a host that has no entry for halfhalt, or whose file cannot be read.
fn entry(host: Host) -> Option<Finding> {
    let (facts, name) = (host.facts(), host.name());
    let document = Document::read(&facts.file, facts.format).ok()?;
    let entry = document.value.get(facts.key)?.get(ENTRY)?;
    let again = format!("run `halfhalt setup {name} --write` again");
    let first_folder = ["--project", "--workspace", "--read-only"]
        .into_iter()
        .find_map(|flag| flag_in(entry, flag));
    let pinned = first_folder.filter(|folder| crate::policy::expand_home(folder).is_absolute());
    let is_local = entry.get("command").or(entry.get("cmd")).is_some();
    let (health, text) = match pinned {
        Some(folder) if facts.project.is_some() => (
            Health::Broken,
            format!(
                "its entry is pinned to {folder}, so in any other project the agent changes that one's files; {again}"
            ),
        ),
        _ if is_local
            && flag_in(entry, "--policy").is_none()
            && super::init::written().is_some() =>
        {
            (
                Health::Warning,
                format!("its entry does not use the policy that `init` wrote; {again}"),
            )
        }
        _ => (
            Health::Fine,
            format!("{} has an entry for halfhalt", facts.file.display()),
        ),
    };
    Some(Finding::new(health, name, text))
}

impl Doctor {
    pub async fn run(self, common: &Common) -> Done {
        let mut findings = vec![state(common)];
        findings.extend(
            Host::value_variants()
                .iter()
                .filter_map(|host| entry(*host)),
        );
        let name = common
            .policy
            .clone()
            .or_else(super::init::written)
            .unwrap_or_else(|| "default".into());
        match Policy::load(&name, &crate::tools::VOCABULARY) {
            Err(cause) => findings.push(Finding::new(Health::Broken, "policy", cause)),
            Ok(policy) => {
                findings.push(match policy.path.as_deref().and_then(disk::mend_writable) {
                    Some(mend) => Finding::new(
                        Health::Warning,
                        "policy",
                        format!("other accounts may write to the policy file; {mend}"),
                    ),
                    None if policy.has_no_settings => Finding::new(
                        Health::Fine,
                        "policy",
                        format!("{name} loads, but holds no setting, so the `default` preset is in force"),
                    ),
                    None => Finding::new(
                        Health::Fine,
                        "policy",
                        format!("{name} loads, with {}", count(policy.targets().count(), "target")),
                    ),
                });
                let tokens = crate::store::tokens_in(&common.state_dir()).unwrap_or_else(|error| {
                    findings.push(Finding::new(Health::Broken, "tokens", error.to_string()));
                    Vec::new()
                });
                for token in tokens {
                    let cause = token.policy.and_then(|name| {
                        policy.load_narrower(&name, &crate::tools::VOCABULARY).err()
                    });
                    findings.extend(cause.map(|cause| {
                        Finding::new(Health::Broken, format!("token {}", token.name), cause)
                    }));
                }
                let setup = crate::tools::setup(policy, Arc::default(), &common.state_dir());
                let context = Context::for_operator(setup.guard.clone());
                let found = futures_util::future::join_all(
                    setup
                        .backends
                        .iter()
                        .map(|backend| backend.examine(&context)),
                )
                .await;
                findings.extend(found.into_iter().flatten().map(|finding| Finding {
                    text: context.guard.redactor().mask_owned(finding.text),
                    ..finding
                }));
            }
        }
        if self.json {
            print_json(&findings)?;
        } else {
            for finding in findings.iter() {
                say(&format!(
                    "{:<8} {}: {}",
                    finding.health, finding.subject, finding.text
                ))?;
            }
        }
        Ok(u8::from(
            findings
                .iter()
                .any(|finding| finding.health == Health::Broken),
        )
        .into())
    }
}
