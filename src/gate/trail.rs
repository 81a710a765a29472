//! What the audit log will say of a call. The stages write to it, and no ruling ever reads from it.

use std::sync::Arc;

use super::guard::Guard;
use super::tool::Plan;
use crate::effect::{Class, Effect, Verb};
use crate::policy::Verdict;
use crate::state::holds::Clash;
use crate::state::record::{LoggedEffect, Record};
use crate::store::transactions::Intent;

pub const LOGGED_EFFECTS: usize = 50;

pub(super) struct Trail {
    guard: Arc<Guard>,
    pub record: Record,
    pub effects: Vec<Effect>,
    /// The intent that still lacks its result.
    pub intent: Option<Intent>,
    /// Whether anything was let run after an intent. If the log then fails, the agent still gets the result.
    pub has_begun: bool,
    /// For a command whose changes are being judged: that it ran, and what it printed. Any refusal must say so.
    pub aside: String,
}

impl Trail {
    pub fn new(guard: Arc<Guard>, record: Record) -> Self {
        let record = Record {
            class: Some(Class::ReadOnly),
            rule: Some(String::new()),
            ..record
        };
        Self {
            guard,
            record,
            effects: Vec::new(),
            intent: None,
            has_begun: false,
            aside: String::new(),
        }
    }

    /// For a call that has no plan.
    pub fn name_action(&mut self, action: &str, class: Class) {
        (self.record.action, self.record.class, self.record.rule) =
            (Some(action.into()), Some(class), Some(class.to_string()));
    }

    pub fn note_plan(&mut self, plan: &Plan) {
        self.record.action = Some(self.guard.redactor().for_log(&plan.summary, 2000));
        self.record.target.clone_from(&plan.target);
    }

    pub fn note_verdict(&mut self, effects: &[Effect], verdict: &Verdict) {
        self.effects = effects.to_vec();
        (self.record.class, self.record.rule) = (Some(verdict.class), Some(verdict.rule.clone()));
    }

    pub fn note_clash(&mut self, clash: Option<&Clash>) {
        self.record.relation = clash.map(|clash| clash.relation);
        self.record.after_step = clash.map(|clash| clash.hold.step);
        self.record.offence = clash.map(|clash| clash.is_offence);
    }

    /// A command with no network that has changed no file turns out to have been a read.
    pub fn note_only_read(&mut self) {
        for effect in &mut self.effects {
            (effect.verb, effect.class) = (Verb::Read, Class::ReadOnly);
        }
        self.record.class = Some(Class::ReadOnly);
        if self.record.rule.as_deref() == Some(Class::Modifying.word()) {
            self.record.rule = Some(Class::ReadOnly.to_string());
        }
    }

    pub fn changes(&self) -> Vec<Effect> {
        self.effects
            .iter()
            .filter(|effect| effect.changes())
            .cloned()
            .collect()
    }

    /// The record so far, with the changes first among its effects.
    pub fn to_record(&self) -> Record {
        let (changes, reads) = (
            self.effects.iter().filter(|effect| effect.changes()),
            self.effects.iter().filter(|effect| !effect.changes()),
        );
        let logged = |effect: &Effect| LoggedEffect {
            verb: effect.verb,
            resource: self
                .guard
                .redactor()
                .for_log(&effect.resource.to_string(), 500),
        };
        Record {
            effects: changes
                .chain(reads)
                .take(LOGGED_EFFECTS)
                .map(logged)
                .collect(),
            ..self.record.clone()
        }
    }
}
