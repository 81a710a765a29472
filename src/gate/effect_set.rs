//! Judging each file of a large tree without holding an effect for each.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::context::Context;
use super::guard::Judge;
use crate::effect::{Class, Effect, Overlap, Verb};
use crate::policy::Decision;
use crate::state::holds;

/// After so many, effects that are judged alike become one.
const NAMED: usize = 100;

/// All that the policy makes of one effect. Of those that agree in it, one can stand for the rest.
#[derive(PartialEq, Eq, Hash)]
struct Judgement {
    verb: Verb,
    class: Class,
    deep: bool,
    /// The workspace folder.
    root: usize,
    decision: Decision,
    rule: String,
    operator: bool,
    is_untrusted: bool,
}

type Closeness<'a> = Box<dyn Fn(&Effect) -> Overlap + Sync + 'a>;

/// Keeps enough effects for the call to get the same verdict and holds as it would with all.
pub struct EffectSet<'a> {
    context: &'a Context,
    judge: Judge<'a>,
    holds: Vec<Closeness<'a>>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// The decision on each top that takes along all in its tree.
    tops: HashMap<(usize, Verb), Decision>,
    named: Vec<Effect>,
    groups: HashMap<Judgement, (Effect, BTreeSet<String>)>,
    /// Of what the top of its tree stands for, by how near it comes to each hold.
    samples: HashMap<(Judgement, Vec<Overlap>), Effect>,
}

impl Kept {
    fn note_top(&mut self, tree: usize, effect: &Effect, decision: Decision) {
        if holds::takes_along(effect) {
            self.tops.insert((tree, effect.verb), decision);
        }
    }

    fn add(&mut self, judgement: Judgement, effect: Effect) {
        match effect
            .resource
            .file()
            .filter(|_| self.named.len() >= NAMED)
            .map(str::to_owned)
        {
            Some(path) => self
                .groups
                .entry(judgement)
                .or_insert_with(|| (effect, BTreeSet::new()))
                .1
                .extend([path]),
            None => self.named.push(effect),
        }
    }
}

impl<'a> EffectSet<'a> {
    pub fn new(context: &'a Context) -> Self {
        let holds = context
            .agent
            .holds
            .iter()
            .map(|hold| Box::new(holds::closeness(hold)) as _)
            .collect();
        Self {
            context,
            judge: context.guard.judge_many(),
            holds,
            kept: Mutex::default(),
        }
    }

    fn judgement(&self, effect: &Effect) -> Judgement {
        let Context { tool, guard, .. } = self.context;
        let verdict = self.judge.verdict(tool, None, std::slice::from_ref(effect));
        Judgement {
            verb: effect.verb,
            class: effect.class,
            deep: effect.deep,
            root: effect.resource.root_length(),
            decision: verdict.decision,
            rule: verdict.rule,
            operator: verdict.operator,
            is_untrusted: guard.policy.is_untrusted(tool, None, effect),
        }
    }

    /// Takes an effect on the top of a tree that the call names, before any on what lies in it.
    pub fn add_top(&self, tree: usize, effect: Effect) {
        let decision = self.judgement(&effect).decision;
        let mut kept = self.kept.lock();
        kept.note_top(tree, &effect, decision);
        kept.named.push(effect);
    }

    /// Like [`Self::add_top`], for one of any number of tops. A file is no tree.
    pub fn add_one_of_many(&self, tree: Option<usize>, effect: Effect) {
        let judgement = self.judgement(&effect);
        let mut kept = self.kept.lock();
        if let Some(tree) = tree {
            kept.note_top(tree, &effect, judgement.decision);
        }
        kept.add(judgement, effect);
    }

    /// Takes an effect on something inside a tree.
    pub fn add_inner(&self, tree: usize, effect: Effect) {
        let judgement = self.judgement(&effect);
        let top = self.kept.lock().tops.get(&(tree, effect.verb)).copied();
        // A sample will do where a refusal of this would hold the whole tree.
        if top.is_none_or(|top| top == Decision::Allow && judgement.decision > top) {
            return self.kept.lock().add(judgement, effect);
        }
        let key = (
            judgement,
            self.holds
                .iter()
                .map(|closeness| closeness(&effect))
                .collect(),
        );
        let mut kept = self.kept.lock();
        if kept
            .samples
            .get(&key)
            .is_none_or(|sample| effect.resource.file() < sample.resource.file())
        {
            // The least path, so that a message names the same file each time.
            kept.samples.insert(key, effect);
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Effect> + use<> {
        let Kept {
            named,
            groups,
            samples,
            ..
        } = self.kept.into_inner();
        let groups = groups
            .into_values()
            .filter_map(|(effect, paths)| effect.on_all(paths.into()));
        named.into_iter().chain(groups).chain(samples.into_values())
    }
}
