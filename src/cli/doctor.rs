//! `doctor`.

use std::sync::Arc;

use clap::Args;

use super::terminal::say;
use super::{Common, Done, print_json};
use crate::effect::text::count;
use crate::gate::{Context, Finding, Health};
use crate::platform::disk;

#[derive(Args)]
pub struct Doctor {
    #[arg(long)]
    json: bool,
}

fn state(common: &Common) -> Finding {
    let examine = || {
        let store = crate::store::Store::open(&common.state_dir())?;
        tempfile::tempfile_in(store.root())?;
        let (report, path, free) = (store.verify(None)?, store.root().display(), disk::free_bytes(store.root())?);
        std::io::Result::Ok(match report.broken {
            Some(broken) => (
                Health::Broken,
                format!(
                    "the audit log in {path} is broken: {broken}. Keep it as evidence, and name a new folder with --state-dir"
                ),
            ),
            None if let Some(mend) = disk::mend_readable(&store.root().join("audit")) => {
                (Health::Warning, format!("other accounts may read {path}; {mend}"))
            }
            None if free < 100_000_000 => (
                Health::Warning,
                format!("the disk under {path} is nearly full, and calls stop when it is; free some space"),
            ),
            None => (Health::Fine, format!("{path} holds {}, and the chain holds", count(report.records, "record"))),
        })
    };
    let (health, text) = examine().unwrap_or_else(|error| (Health::Broken, error.to_string()));
    Finding::new(health, "state", text)
}

impl Doctor {
    pub async fn run(self, common: &Common) -> Done {
        let mut findings = vec![state(common)];
        match common.policy() {
            Err(cause) => findings.push(Finding::new(Health::Broken, "policy", cause)),
            Ok(policy) => {
                findings.push(match policy.path.as_deref().and_then(disk::mend_writable) {
                    Some(mend) => Finding::new(
                        Health::Warning,
                        "policy",
                        format!("other accounts may write to the policy file; {mend}"),
                    ),
                    None if common.policy.is_none() && crate::policy::expand_home(super::init::USUAL_FILE).exists() => {
                        Finding::new(
                            Health::Warning,
                            "policy",
                            format!(
                                "this checks the default policy; to check yours, add --policy {}",
                                super::init::USUAL_FILE
                            ),
                        )
                    }
                    None => Finding::new(
                        Health::Fine,
                        "policy",
                        format!("{} loads, with {}", policy.name, count(policy.targets().count(), "target")),
                    ),
                });
                for token in crate::store::token::tokens_in(&common.state_dir()).unwrap_or_default() {
                    let cause =
                        token.policy.and_then(|name| policy.load_narrower(&name, &crate::tools::VOCABULARY).err());
                    findings.extend(
                        cause.map(|cause| Finding::new(Health::Broken, format!("token {}", token.name), cause)),
                    );
                }
                let context = Context::for_operator(crate::tools::setup(policy, Arc::default(), &common.state_dir()));
                let found = futures_util::future::join_all(
                    context.setup.backends.iter().map(|backend| backend.examine(&context)),
                )
                .await;
                findings.extend(
                    found
                        .into_iter()
                        .flatten()
                        .map(|finding| Finding { text: context.setup.redactor().mask_owned(finding.text), ..finding }),
                );
            }
        }
        if self.json {
            print_json(&findings)?;
        } else {
            findings
                .iter()
                .try_for_each(|finding| say(&format!("{:<8} {}: {}", finding.health, finding.subject, finding.text)))?;
        }
        Ok(u8::from(findings.iter().any(|finding| finding.health == Health::Broken)).into())
    }
}
