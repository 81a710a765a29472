//! What a call's statements touch, with what views, foreign keys and triggers add.

use super::fate::Fate;
use super::script::{Part, Script, fates, table_resource};
use crate::classify::sql::unknown_effect;
use crate::effect::{Class, Effect, Hazard, Resource, Verb};
use crate::gate::Fault;

pub fn effects(script: &Script) -> Result<Vec<Effect>, Fault> {
    let (target, mut effects) = (script.pool.name.as_str(), Vec::new());
    let is_dry_run = script.parts.iter().any(|part| part.statement.is_dry_run);
    for part in &script.parts {
        effects.extend(
            part.statement
                .effects(Some(target), |name| script.resource(part, name)),
        );
        if !is_dry_run {
            follow_changes(script, part, &mut effects)?;
        }
        if let Some(column) = &part.cover.computes_on {
            // Named as a table of its own, so that a refusal holds no other read.
            let resource = Resource::Table {
                target: Some(target.into()),
                schema: None,
                name: Some(column.clone()),
            };
            effects.push(Effect {
                hazard: Some(Hazard::MayRevealSecret),
                ..Effect::read(resource).noting("it filters, computes on or copies masked values")
            });
        }
    }
    for facts in &script.facts {
        effects.extend(
            facts
                .behind
                .iter()
                .map(|name| Effect::read(table_resource(target, name))),
        );
        // A preview evaluates nothing while there is a concern.
        effects.extend(
            facts
                .concerns
                .iter()
                .take(if is_dry_run { 0 } else { 5 })
                .map(|concern| unknown_effect(Some(target), concern)),
        );
    }
    Ok(effects)
}

fn follow_changes(script: &Script, part: &Part, effects: &mut Vec<Effect>) -> Result<(), Fault> {
    let (facts, resource) = (&part.facts, |name: &_| {
        table_resource(&script.pool.name, name)
    });
    for (name, fate) in fates(&part.statement) {
        let Some(relation) = facts.relation(&name) else {
            continue;
        };
        let own = part
            .statement
            .changes
            .iter()
            .filter(|change| change.table.as_ref() == Some(&name));
        let class = own
            .clone()
            .map(|change| change.class)
            .max()
            .unwrap_or(Class::WorldAffecting);
        let is_listed = own.clone().any(|change| change.verb == fate.verb());
        for (node, (oid, fate)) in facts
            .schema
            .reach(relation.oid, fate.clone())?
            .iter()
            .enumerate()
        {
            let table = facts.schema.table(*oid)?;
            let reached = resource(&table.shape.name());
            let class = if fate.verb() == Verb::Delete {
                Class::WorldAffecting
            } else {
                class
            };
            if node > 0 {
                effects.push(Effect::new(fate.verb(), class, reached.clone()).noting("by cascade"));
            } else if !is_listed {
                effects.push(Effect::new(fate.verb(), class, reached.clone()));
            }
            let trigger = table
                .triggers_for(fate)
                .first()
                .map(|trigger| format!("it fires the trigger {}", trigger.name));
            let oddity = table
                .oddity
                .filter(|oddity| oddity.reaches_beyond_its_rows())
                .map(|oddity| oddity.to_string());
            effects.extend(
                trigger
                    .or(oddity)
                    .map(|note| Effect::world(fate.verb(), reached).noting(note)),
            );
        }
        // A change to a view or a parent lands in the tables behind it.
        let has_rules = facts
            .schema
            .table(relation.oid)?
            .oddity
            .is_some_and(|oddity| oddity.reaches_beyond_its_rows());
        let behind = facts
            .behind
            .iter()
            .filter(|_| has_rules && fate != Fate::Emptied);
        effects.extend(
            behind
                .chain(&relation.kin)
                .map(|name| Effect::new(fate.verb(), class, resource(name))),
        );
    }
    Ok(())
}
