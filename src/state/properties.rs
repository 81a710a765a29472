//! Seeded random interleavings of calls, answers, grants, halts and jumps of the clock.
//!
//! The calls are as unruly as can be: each tries to begin on any authority that it has ever heard of. A separate
//! account of what the people did then says whether that was right.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::admit::RunLimits;
use super::agent::Agent;
use super::begin::Authority;
use super::control::{Control, Resume};
use super::grant::{self, GrantTerms};
use super::record::{Answer, Event};
use super::samples::{LIMITS, World};
use super::time::SECOND;

const BUDGET: u64 = 12;
/// Each call's digest and the file that it deletes.
const CALLS: [(&str, &str); 5] = [
    ("a1", "/w/tmp/a"),
    ("a2", "/w/tmp/b"),
    ("a3", "/w/tmp/deep/c"),
    ("a4", "/w/tmp-2/a"),
    ("a5", "/w/src/a"),
];

struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % sides
    }

    /// One of the last few, as old ones are soon of no use.
    fn recent<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        items.iter().rev().nth(self.roll(4)).cloned()
    }
}

#[derive(Clone)]
struct Question {
    id: String,
    call: usize,
    fingerprint: &'static str,
}

struct Shown {
    /// The file, or its folder with a slash.
    place: String,
    calls_left: u64,
    until: u64,
}

/// What the people did, kept without the machine's help.
#[derive(Default)]
struct Account {
    questions: Vec<Question>,
    approved: HashSet<String>,
    grant_ids: Vec<String>,
    grants: HashMap<String, Shown>,
    is_halted: bool,
    extra_steps: u64,
    steps: HashSet<u64>,
    /// Admitted calls, each with the state that it saw.
    under_way: Vec<(usize, Arc<Agent>)>,
    begun_on: [usize; 3],
}

fn try_to_begin(world: &mut World, account: &mut Account, dice: &mut Dice) {
    let Some((mut call, seen)) = dice.recent(&account.under_way) else {
        return;
    };
    let question = dice.recent(&account.questions);
    let authority = match (dice.roll(3), &question, dice.recent(&account.grant_ids)) {
        (0, Some(question), _) => {
            call = if dice.roll(4) > 0 {
                question.call
            } else {
                call
            };
            Authority::Approval {
                id: question.id.clone(),
                fingerprint: ["old", "new"][dice.roll(2)].into(),
            }
        }
        (1, _, Some(id)) => Authority::Grant(id),
        _ => Authority::Policy,
    };
    let ((digest, path), records) = (CALLS[call], world.log.len());
    let seen = if dice.roll(2) == 0 {
        seen
    } else {
        world.agent.clone()
    };
    if world
        .begin_as_judged(&seen, &authority, digest, path)
        .is_err()
    {
        return assert_eq!(world.log.len(), records, "an intent was logged for nothing");
    }
    assert!(!account.is_halted, "a change began after a halt");
    assert_eq!(
        world.log.last().map(|record| record.event),
        Some(Event::Intent)
    );
    match authority {
        Authority::Approval { id, fingerprint } => {
            let question = question.unwrap();
            assert!(
                account.approved.remove(&id),
                "an approval ran twice, or was never given"
            );
            assert_eq!(
                (question.call, question.fingerprint),
                (call, fingerprint.as_str()),
                "something else was approved"
            );
            account.begun_on[0] += 1;
        }
        Authority::Grant(id) => {
            let shown = account
                .grants
                .get_mut(&id)
                .expect("a revoked grant was used");
            let is_in_folder = shown.place.ends_with('/') && path.starts_with(&shown.place);
            assert!(
                path == shown.place || is_in_folder,
                "a grant on {} covered {path}",
                shown.place
            );
            assert!(
                shown.calls_left > 0 && world.now < shown.until,
                "a grant outlasted its terms"
            );
            shown.calls_left -= 1;
            account.begun_on[1] += 1;
        }
        Authority::Policy | Authority::Operator => account.begun_on[2] += 1,
    }
}

fn give_grant(world: &mut World, account: &mut Account, dice: &mut Dice) {
    let Some(question) = dice.recent(&account.questions) else {
        return;
    };
    let Some(approval) = world.agent.approval(&question.id).cloned() else {
        return;
    };
    let (id, calls_left, folder) = (world.fresh_id(), 1 + dice.roll(3) as u64, dice.roll(2) == 0);
    let terms = GrantTerms {
        seconds: 600,
        calls: Some(calls_left),
        folder,
    };
    world.control(Control::Grant(
        grant::draft(&approval, &terms, id.clone(), world.now)
            .unwrap()
            .into(),
    ));
    let path = CALLS[question.call].1;
    let place = if folder {
        path.trim_end_matches(|c| c != '/')
    } else {
        path
    }
    .to_owned();
    account.grants.insert(
        id.clone(),
        Shown {
            place,
            calls_left,
            until: world.now + 600 * SECOND,
        },
    );
    account.grant_ids.push(id);
}

fn one_event(world: &mut World, account: &mut Account, dice: &mut Dice) {
    let call = dice.roll(CALLS.len());
    let (digest, path) = CALLS[call];
    match dice.roll(40) {
        0..6 => {
            let (steps_before, admission) = (world.meter.steps, world.admit(digest));
            if admission.barrier.is_none() {
                assert!(!account.is_halted, "a call was admitted after a halt");
                assert!(
                    admission.approval.is_some() || world.meter.steps == steps_before + 1,
                    "a new call was free"
                );
                account.steps.extend(admission.step);
                account.under_way.push((call, admission.snapshot.agent));
            }
        }
        6..10 => {
            let fingerprint = ["old", "new"][dice.roll(2)];
            if let Ok(id) = world.try_hold(digest, fingerprint, path) {
                account.questions.push(Question {
                    id,
                    call,
                    fingerprint,
                });
            }
        }
        10..16 => {
            let Some(Question { id, .. }) = dice.recent(&account.questions) else {
                return;
            };
            let answer = [
                Answer::Approved,
                Answer::Approved,
                Answer::Declined,
                Answer::DeclinedByHost,
            ][dice.roll(4)];
            match (world.answer(&id, answer, dice.roll(2) == 0), answer) {
                (Ok(()), Answer::Approved) => {
                    account.approved.insert(id);
                }
                (_, Answer::Declined) => {
                    account.approved.remove(&id);
                }
                _ => {}
            }
        }
        16..18 => give_grant(world, account, dice),
        18 => {
            let Some(id) = dice.recent(&account.grant_ids) else {
                return;
            };
            account.grants.remove(&id);
            world.control(Control::Revoke { id });
        }
        19 => {
            if dice.roll(2) == 0 {
                world.control(Control::Halt {
                    id: "halt".into(),
                    note: None,
                });
            } else {
                // Unique, and as often lower as higher than the one before.
                world.shared.halt_of_all = (dice.roll(1000) * 100_000 + world.log.len()) as u64 + 1;
            }
            account.is_halted = true;
        }
        20..23 => {
            let steps = dice.roll(2) as u64;
            world.control(Control::Resume(Resume {
                steps: Some(steps),
                ..Resume::default()
            }));
            (account.is_halted, account.extra_steps) = (false, account.extra_steps + steps);
        }
        23 => world.now += dice.roll(1000) as u64 * SECOND,
        24 => world.now -= dice.roll(300) as u64 * SECOND,
        _ => try_to_begin(world, account, dice),
    }
}

#[test]
fn approvals_run_once_grants_and_budgets_hold_and_nothing_begins_after_a_halt() {
    let mut begun_on = [0; 3];
    for seed in 0..300 {
        let (mut world, mut account, mut dice) = (
            World::new(RunLimits {
                steps: BUDGET,
                ..LIMITS
            }),
            Account::default(),
            Dice(seed),
        );
        world.admit("a0");
        for _ in 0..400 {
            one_event(&mut world, &mut account, &mut dice);
            let budget = BUDGET + account.extra_steps;
            assert!(
                world.meter.steps <= budget && account.steps.len() as u64 <= budget,
                "seed {seed}: the budget was passed"
            );
        }
        begun_on = std::array::from_fn(|index| begun_on[index] + account.begun_on[index]);
    }
    assert!(
        begun_on.iter().all(|changes| *changes > 100),
        "too few changes began to show anything: {begun_on:?}"
    );
}
