//! Judging each file of a large tree without holding an effect for each.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::context::Context;
use super::holds;
use super::setup::Judge;
use crate::effect::{Class, Effect, Overlap, Verb};
use crate::policy::Decision;

/// All that the gate makes of one effect. Of those that agree in it, one can stand for the rest.
#[derive(PartialEq, Eq, Hash)]
struct Bearing {
    tree: usize,
    verb: Verb,
    class: Class,
    decision: Decision,
    rule: String,
    operator: bool,
    is_untrusted: bool,
    holds: Vec<Overlap>,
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
    /// Where a refusal would hold the whole tree.
    contested: HashSet<(usize, Verb)>,
    each: Vec<Effect>,
    samples: HashMap<Bearing, Effect>,
}

impl<'a> Sifter<'a> {
    pub fn new(context: &'a Context) -> Self {
        let holds = context.agent.live_holds().map(|hold| Box::new(holds::closeness(hold)) as _).collect();
        Self { context, judge: context.setup.judge_many(), holds, kept: Mutex::default() }
    }

    fn bearing(&self, tree: usize, effect: &Effect) -> Bearing {
        let Context { tool, setup, .. } = self.context;
        let verdict = self.judge.verdict(tool, None, std::slice::from_ref(effect));
        Bearing {
            tree,
            verb: effect.verb,
            class: effect.class,
            decision: verdict.decision,
            rule: verdict.rule,
            operator: verdict.operator,
            is_untrusted: setup.policy.is_untrusted(tool, None, effect),
            holds: self.holds.iter().map(|closeness| closeness(effect)).collect(),
        }
    }

    /// Takes an effect on the top of a tree, before any on what lies in it.
    pub fn enter(&self, tree: usize, effect: Effect) {
        let is_contested = self.bearing(tree, &effect).decision > Decision::Allow;
        let mut kept = self.kept.lock();
        kept.contested.extend(is_contested.then_some((tree, effect.verb)));
        kept.each.push(effect);
    }

    pub fn offer(&self, tree: usize, effect: Effect) {
        let bearing = self.bearing(tree, &effect);
        let mut kept = self.kept.lock();
        if bearing.decision > Decision::Allow && !kept.contested.contains(&(tree, effect.verb)) {
            kept.each.push(effect);
        } else if kept
            .samples
            .get(&bearing)
            .is_none_or(|sample| effect.resource.relative() < sample.resource.relative())
        {
            // The least path, so that a message names the same file each time.
            kept.samples.insert(bearing, effect);
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Effect> + use<> {
        let Kept { each, samples, .. } = self.kept.into_inner();
        each.into_iter().chain(samples.into_values())
    }
}
