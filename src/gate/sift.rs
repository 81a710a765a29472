//! Judging each file of a large tree without holding an effect for each.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::context::Context;
use super::holds;
use super::setup::Judge;
use crate::effect::{Class, Effect, Gathering, Overlap, Verb};
use crate::policy::Decision;

/// After so many, effects that are judged alike become one.
const NAMED: usize = 100;

/// All that the policy makes of one effect. Of those that agree in it, one can stand for the rest.
#[derive(PartialEq, Eq, Hash)]
struct Bearing {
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
pub struct Sifter<'a> {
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
    crowds: HashMap<Bearing, (Effect, Gathering)>,
    /// Of what the top of its tree stands for, by how near it comes to each hold.
    samples: HashMap<(Bearing, Vec<Overlap>), Effect>,
}

impl Kept {
    fn note_top(&mut self, tree: usize, effect: &Effect, decision: Decision) {
        self.tops.extend(holds::takes_along(effect).then_some(((tree, effect.verb), decision)));
    }

    fn add(&mut self, bearing: Bearing, effect: Effect) {
        match effect.resource.file().filter(|_| self.named.len() >= NAMED).map(str::to_owned) {
            Some(path) => self.crowds.entry(bearing).or_insert_with(|| (effect, Gathering::default())).1.add(path),
            None => self.named.push(effect),
        }
    }
}

impl<'a> Sifter<'a> {
    pub fn new(context: &'a Context) -> Self {
        let holds = context.agent.live_holds().map(|hold| Box::new(holds::closeness(hold)) as _).collect();
        Self { context, judge: context.setup.judge_many(), holds, kept: Mutex::default() }
    }

    fn bearing(&self, effect: &Effect) -> Bearing {
        let Context { tool, setup, .. } = self.context;
        let verdict = self.judge.verdict(tool, None, std::slice::from_ref(effect));
        Bearing {
            verb: effect.verb,
            class: effect.class,
            deep: effect.deep,
            root: effect.resource.root_length(),
            decision: verdict.decision,
            rule: verdict.rule,
            operator: verdict.operator,
            is_untrusted: setup.policy.is_untrusted(tool, None, effect),
        }
    }

    /// Takes an effect on the top of a tree that the call names, before any on what lies in it.
    pub fn enter(&self, tree: usize, effect: Effect) {
        let decision = self.bearing(&effect).decision;
        let mut kept = self.kept.lock();
        kept.note_top(tree, &effect, decision);
        kept.named.push(effect);
    }

    /// Like [`Self::enter`], for one of any number of tops. A file is no tree.
    pub fn gather(&self, tree: Option<usize>, effect: Effect) {
        let bearing = self.bearing(&effect);
        let mut kept = self.kept.lock();
        tree.into_iter().for_each(|tree| kept.note_top(tree, &effect, bearing.decision));
        kept.add(bearing, effect);
    }

    pub fn offer(&self, tree: usize, effect: Effect) {
        let bearing = self.bearing(&effect);
        let top = self.kept.lock().tops.get(&(tree, effect.verb)).copied();
        // A sample will do where a refusal of this would hold the whole tree.
        if top.is_none_or(|top| top == Decision::Allow && bearing.decision > top) {
            return self.kept.lock().add(bearing, effect);
        }
        let key = (bearing, self.holds.iter().map(|closeness| closeness(&effect)).collect());
        let mut kept = self.kept.lock();
        if kept.samples.get(&key).is_none_or(|sample| effect.resource.file() < sample.resource.file()) {
            // The least path, so that a message names the same file each time.
            kept.samples.insert(key, effect);
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Effect> + use<> {
        let Kept { named, crowds, samples, .. } = self.kept.into_inner();
        let crowds = crowds.into_values().filter_map(|(effect, paths)| effect.on_all(paths.finish()));
        named.into_iter().chain(crowds).chain(samples.into_values())
    }
}
