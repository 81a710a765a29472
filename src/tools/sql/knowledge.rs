//! Remembering what the catalog said, and checking in the same trip as a statement that it still holds.

use std::sync::Arc;

use super::catalog;
use super::facts::{Facts, Question};
use super::pool::{Isolation, Lease, Pool};
use super::trip::{Answers, Ticket, Trip};
use crate::gate::Fault;

const MOST_REMEMBERED: usize = 500;

/// The steps of a trip that abort its transaction if the facts are out of date.
pub struct Checks(Vec<(Ticket, Arc<Facts>)>);

impl Checks {
    pub fn add(trip: &mut Trip, all: &[Arc<Facts>], lease: &Lease) -> Self {
        let (checked, mut tickets) = (lease.checked().lock(), Vec::new());
        for facts in all {
            if !facts.settings.is_empty() {
                trip.own("SAVEPOINT halfhalt_settings");
            }
            for setting in &facts.settings {
                trip.derived(setting);
            }
            // Planning the check costs more than most reads do. As text for `query_to_xml`, it is planned only if
            // something has been committed since it last passed. It returns no row, so this needs no XML support.
            let snapshot = if checked.digests.contains(&facts.digest) {
                checked.snapshot.as_str()
            } else {
                ""
            };
            let check = format!(
                "SELECT now, CASE WHEN now::text <> '{snapshot}' THEN pg_catalog.query_to_xml({}, false, true, '') IS NULL END FROM pg_catalog.txid_current_snapshot() now",
                facts.check
            );
            tickets.push((trip.own(check), facts.clone()));
            if !facts.settings.is_empty() {
                trip.own("ROLLBACK TO halfhalt_settings; RELEASE halfhalt_settings");
            }
        }
        Self(tickets)
    }

    pub fn confirm(&self, answers: &mut Answers, lease: &Lease) -> Result<(), Fault> {
        for (ticket, facts) in &self.0 {
            let failure = match answers.take(*ticket) {
                Ok(answer) => {
                    let mut checked = lease.checked().lock();
                    if checked.snapshot != answer.value() || checked.digests.len() > MOST_REMEMBERED
                    {
                        checked.snapshot = answer.value().into();
                        checked.digests.clear();
                    }
                    checked.digests.insert(facts.digest.clone());
                    continue;
                }
                Err(failure) => failure,
            };
            lease
                .pool
                .known
                .lock()
                .retain(|_, known| known.digest != facts.digest);
            return Err(match failure.is_assertion(*ticket) {
                true => Fault::Outdated(
                    "the definition of a table, view or function has changed meanwhile".into(),
                ),
                false => failure.into(),
            });
        }
        Ok(())
    }
}

/// What was last found, unchecked.
pub fn remembered(pool: &Pool, questions: &[Question]) -> Option<Vec<Arc<Facts>>> {
    let known = pool.known.lock();
    questions
        .iter()
        .map(|question| known.get(question).cloned())
        .collect()
}

/// What holds now.
pub async fn current(lease: &Lease, questions: &[Question]) -> Result<Vec<Arc<Facts>>, Fault> {
    if let Some(all) = remembered(&lease.pool, questions) {
        let mut trip = Trip::default();
        trip.own(lease.begin_reading(Isolation::Latest));
        let checks = Checks::add(&mut trip, &all, lease);
        trip.own("ROLLBACK");
        match checks.confirm(&mut lease.send(trip).await?, lease) {
            Err(Fault::Outdated(_)) => {}
            other => return other.map(|()| all),
        }
    }
    let mut all = Vec::new();
    for question in questions {
        let facts = Arc::new(Box::pin(catalog::look_up(lease, question)).await?);
        let mut known = lease.pool.known.lock();
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.insert(question.clone(), facts.clone());
        all.push(facts);
    }
    Ok(all)
}
