//! Recording the intent, which alone gives a [`Permit`], and running the action with it.

use super::fault::Fault;
use super::judge::{Cleared, Judged};
use super::permit::Permit;
use super::resolve::{Pass, Resolved};
use super::step::{Caller, Step};
use super::tool::{Committed, Confinement, Output, blocking};
use super::trail::Trail;
use crate::effect::{Class, Outcome};
use crate::state::agent::Halt;
use crate::state::begin::{Authority, Begin, NotBegun};
use crate::state::finish::Finish;
use crate::state::record::{Event, Orphan, Record};
use crate::state::refuse::NotAsked;
use crate::store::journal::Entry;
use crate::store::random_id;

/// A call whose intent is on disk, or a plain read, which needs none.
pub(super) struct Permitted {
    judged: Judged,
    authority: Authority,
    permit: Permit,
}

#[must_use]
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and never stored"
)]
pub(super) enum Intent {
    Recorded(Permitted),
    /// The run's state moved on after the call was judged.
    Outdated(Resolved),
    Halted(Halt),
}

#[must_use]
pub(super) enum Progress {
    Done(Output),
    /// There is something new to judge: a command's changes, or an approved call that has gone stale.
    Again(Box<Resolved>),
}

impl Step<'_> {
    /// Uses up the approval or grant and writes the intent, as one transaction.
    pub async fn record_intent(
        &self,
        trail: &mut Trail,
        cleared: Cleared,
    ) -> Result<Intent, Fault> {
        self.context.check_stop()?;
        let (judged, authority) = cleared.into_parts();
        let (verdict, is_sandboxed) = (
            &judged.assessment.verdict,
            judged.call.plan.action.confinement() != Confinement::None,
        );
        let own_approval = judged
            .call
            .approval
            .as_ref()
            .map(|approval| approval.id.as_str());
        // Changes deep in build output have no effects to judge, but applying them writes files all the same.
        let is_read = verdict.class == Class::ReadOnly && judged.call.pass != Pass::Staged;
        if is_read && !is_sandboxed && authority == Authority::Policy && own_approval.is_none() {
            let permit = Permit::for_read(self.context.clone());
            return Ok(Intent::Recorded(Permitted {
                judged,
                authority,
                permit,
            }));
        }

        let before = trail.record.clone();
        note_authority(trail, &authority, own_approval);
        trail.record.sandboxed = is_sandboxed.then_some(true);
        let (intent, orphan) = self.intent_and_orphan(trail, &judged)?;
        let begin = Begin {
            authority: &authority,
            call: self.candidate(&judged),
            judged_against: &judged.call.state.agent,
            own_approval,
            is_sandboxed,
            is_contained: judged.is_contained(),
            intent,
            orphan,
        };
        let intent = match self.gate.store.begin(&self.gate.agent, begin)? {
            Ok(intent) => intent,
            Err(reason) => {
                trail.record = before;
                return self.not_begun(reason, judged.call);
            }
        };
        trail.intent = Some(intent.clone());
        blocking(move || Ok(intent.sync()?)).await?;
        // The sync takes long enough for a halt to come in between.
        if self.stopping_halt()?.is_some() {
            self.context.stop.cancel();
        }
        self.context.check_stop()?;
        trail.has_begun = true;

        let permit = match is_read {
            true => Permit::for_read(self.context.clone()),
            false => Permit::for_change(
                self.context.clone(),
                verdict.max_rows,
                self.gate.store.clone(),
                self.journal_entry(trail),
            ),
        };
        Ok(Intent::Recorded(Permitted {
            judged,
            authority,
            permit,
        }))
    }

    fn not_begun(&self, reason: NotBegun, call: Resolved) -> Result<Intent, Fault> {
        match reason {
            NotBegun::Halted(halt) => Ok(Intent::Halted(halt)),
            NotBegun::Outdated => Ok(Intent::Outdated(self.refresh(call)?)),
            NotBegun::ApprovalGone => Err(Fault::Failed(NotAsked::ApprovalGone.to_string())),
        }
    }

    /// The intent, and what stands in for its result if this process dies.
    fn intent_and_orphan(&self, trail: &Trail, judged: &Judged) -> Result<(Record, Orphan), Fault> {
        let (intent_event, result_event) = match self.caller {
            Caller::Agent => (Event::Intent, Event::Result),
            Caller::Operator => (Event::Undo, Event::Undo),
        };
        let intent = Record {
            event: intent_event,
            ..trail.to_record()
        };
        let result = Some("the server ended before it recorded a result".into());
        let record = Record {
            event: result_event,
            outcome: Some(Outcome::Unknown),
            result,
            ..intent.clone()
        };
        let in_doubt = if judged.is_contained() {
            Vec::new()
        } else {
            trail.changes()
        };
        Ok((
            intent,
            Orphan {
                record,
                hold: self.new_hold(trail, &random_id(10)?, Outcome::Unknown, &in_doubt),
            },
        ))
    }

    fn journal_entry(&self, trail: &Trail) -> Entry {
        Entry {
            agent: self.gate.agent.clone(),
            run: self.run.clone(),
            step: self.number,
            action: trail
                .record
                .action
                .clone()
                .unwrap_or_else(|| self.call.tool.clone()),
            policy: self.gate.setup.policy.path.clone(),
            target: trail.record.target.clone(),
            project: self
                .gate
                .setup
                .backends
                .iter()
                .find_map(|backend| backend.project()),
            ..Entry::default()
        }
    }

    pub async fn commit(
        &self,
        trail: &mut Trail,
        Permitted {
            judged,
            authority,
            permit,
        }: Permitted,
    ) -> Result<Progress, Fault> {
        let (
            is_contained,
            Resolved {
                plan, stale, pass, ..
            },
        ) = (judged.is_contained(), judged.call);
        let confinement = plan.action.confinement();
        match self.watch(plan.action.commit(permit)).await {
            None if is_contained => Err(Fault::Stopped("it was stopped".into())),
            None => Err(Fault::Unknown("it was stopped while under way".into())),
            Some(Ok(Committed::Done(output))) => {
                if confinement == Confinement::Sandbox {
                    trail.note_only_read();
                }
                Ok(Progress::Done(output))
            }
            Some(Ok(Committed::Staged(changes))) => {
                self.record_staged(trail)
                    .map_err(|error| Fault::Failed(format!("{error}{}", changes.action.aside())))?;
                Ok(Progress::Again(self.resolve_staged(changes, stale)?.into()))
            }
            // A plain read has used nothing up, so it can simply start over.
            Some(Err(Fault::Outdated(_))) if pass == Pass::First && trail.intent.is_none() => {
                Ok(Progress::Again(
                    Box::pin(self.resolve_again(trail, Pass::Refreshed, None))
                        .await?
                        .into(),
                ))
            }
            Some(Err(Fault::Stale(reason) | Fault::Outdated(reason))) => match (authority, pass) {
                (Authority::Approval { .. }, Pass::First) => Ok(Progress::Again(
                    Box::pin(self.resolve_again(trail, Pass::AfterStale, Some(reason)))
                        .await?
                        .into(),
                )),
                (Authority::Operator, _) => Err(Fault::Stale(reason)),
                (Authority::Approval { .. } | Authority::Policy | Authority::Grant(_), _) => {
                    Err(Fault::Failed(format!(
                        "Nothing was changed: {reason}. Look again, then repeat the call if it still applies."
                    )))
                }
            },
            Some(Err(fault)) => Err(fault),
        }
    }

    /// Closes the intent to run a command. Applying its changes gets an intent of its own.
    fn record_staged(&self, trail: &mut Trail) -> std::io::Result<()> {
        let result = Some("its changes are staged".into());
        let record = Record {
            event: Event::Result,
            outcome: Some(Outcome::Ran),
            staged: Some(true),
            result,
            ..trail.to_record()
        };
        self.gate.store.finish(
            &self.gate.agent,
            Finish {
                record,
                informed: Some(self.call.informed),
                ..Finish::default()
            },
        )?;
        (trail.record.id, trail.record.sandboxed) = (None, None);
        trail.intent.take().map_or(Ok(()), |intent| intent.close())
    }
}

/// What a person has allowed defies no refusal.
fn note_authority(trail: &mut Trail, authority: &Authority, own_approval: Option<&str>) {
    match authority {
        Authority::Approval { id, .. } => trail.record.id = Some(id.clone()),
        Authority::Grant(id) => {
            (trail.record.id, trail.record.rule) = (Some(id.clone()), Some("grant".into()))
        }
        Authority::Policy => trail.record.id = own_approval.map(Into::into),
        Authority::Operator => {}
    }
    if trail.record.id.is_some() {
        trail.note_clash(None);
    }
}
