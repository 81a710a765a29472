//! A policy, together with what no policy can lift: the protected files and the masking of secrets.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::protected::Protected;
use super::redact::Redactor;
use crate::effect::{Effect, Resource};
use crate::policy::{Decision, Policy, Verdict};

/// What a back end logs in with. No tool may open the files or print the values.
#[derive(Default)]
pub struct Credentials {
    pub files: Vec<PathBuf>,
    pub values: Vec<String>,
}

pub struct Guard {
    pub policy: Arc<Policy>,
    pub state_dir: PathBuf,
    redactor: Redactor,
    /// It reads files and runs `ssh -G`, so it waits for the first call.
    find_credentials: Box<dyn Fn() -> Credentials + Send + Sync>,
    protected: OnceLock<Vec<Protected>>,
}

/// For the verdicts of one moment: tokens come and go while the server runs.
pub struct Judge<'a> {
    guard: &'a Guard,
    of_tokens: OnceLock<io::Result<Vec<Protected>>>,
}

impl Judge<'_> {
    /// The policy's verdict, and on top of it the denials that no policy can lift.
    pub fn verdict(&self, tool: &str, target: Option<&str>, effects: &[Effect]) -> Verdict {
        let mut verdict = self.guard.policy.judge(tool, target, effects);
        for effect in effects {
            let changes_file = effect.changes()
                && matches!(
                    effect.resource,
                    Resource::File { .. } | Resource::HostPath { .. }
                );
            let of_tokens = match changes_file
                .then(|| self.of_tokens.get_or_init(|| self.guard.token_policies()))
            {
                Some(Ok(policies)) => policies.as_slice(),
                Some(Err(error)) => {
                    verdict.raise(Decision::Ask, "protected", effect, || {
                        format!("{effect} may touch a token's policy, since the tokens cannot be read: {error}")
                    });
                    &[]
                }
                None => &[],
            };
            let all = self.guard.protected().iter().chain(of_tokens);
            if let Some(decision) = all.filter_map(|protected| protected.decision(effect)).max() {
                verdict.raise(decision, "protected", effect, || {
                    format!("{effect}: halfhalt's policy, state and credentials are closed to every tool")
                });
            }
        }
        verdict
    }
}

impl Guard {
    pub(super) fn new(
        policy: Arc<Policy>,
        state_dir: &Path,
        find_credentials: impl Fn() -> Credentials + Send + Sync + 'static,
    ) -> Self {
        Self {
            policy,
            state_dir: state_dir.to_owned(),
            redactor: Redactor::default(),
            find_credentials: Box::new(find_credentials),
            protected: OnceLock::new(),
        }
    }

    pub fn redactor(&self) -> &Redactor {
        self.protected();
        &self.redactor
    }

    pub fn protected_paths(&self) -> impl Iterator<Item = &Path> {
        self.protected()
            .iter()
            .map(|protected| protected.path.as_path())
    }

    pub fn judge(&self, tool: &str, target: Option<&str>, effects: &[Effect]) -> Verdict {
        self.judge_many().verdict(tool, target, effects)
    }

    pub fn judge_many(&self) -> Judge<'_> {
        Judge {
            guard: self,
            of_tokens: OnceLock::new(),
        }
    }

    fn token_policies(&self) -> io::Result<Vec<Protected>> {
        let tokens = crate::store::tokens_in(&self.state_dir)?;
        let files: std::collections::BTreeSet<PathBuf> = tokens
            .into_iter()
            .filter_map(|token| Some(token.policy?.into()))
            .collect();
        Ok(files
            .iter()
            .filter(|file| file.is_absolute())
            .flat_map(|file| Protected::all(file, true))
            .collect())
    }

    fn protected(&self) -> &[Protected] {
        self.protected.get_or_init(|| {
            let found = (self.find_credentials)();
            for secret in found.values.iter().chain(&self.policy.notify.webhook) {
                self.redactor.hold(secret);
            }
            let own = self
                .policy
                .own_files
                .iter()
                .chain([&self.state_dir])
                .flat_map(|path| Protected::all(path, true));
            own.chain(
                found
                    .files
                    .iter()
                    .flat_map(|path| Protected::all(path, false)),
            )
            .collect()
        })
    }
}
