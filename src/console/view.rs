//! The console's HTML. The template escapes every value, so what an agent wrote stays text.

use std::io;

use maud::{DOCTYPE, Markup, html};

use crate::effect::Resource;
use crate::effect::text::{count, grouped, one_line, visible};
use crate::gate::operator::{self, Pending};
use crate::state::grant::GrantTerms;
use crate::state::{Snapshot, timestamp};
use crate::store::Store;

const SHOWN_STEPS: usize = 200;
/// How far back in the log a timeline looks.
const SCANNED: u64 = 20_000;

pub fn a_while(folder: bool) -> GrantTerms {
    GrantTerms {
        seconds: 1800,
        calls: None,
        folder,
    }
}

pub fn shell() -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "halfhalt" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="console/style.css";
                script type="module" src="console/app.js" {}
            }
            body {
                header { h1 { a href="#" { "halfhalt" } } button #notify type="button" { "Notify me" } }
                p #message role="status" {}
                main { noscript { "This page needs JavaScript. `halfhalt approve` does the same in a terminal." } }
                dialog { h2 { "Undo this?" } pre {} form.actions method="dialog" { button value="no" { "Cancel" } button.primary value="yes" { "Undo" } } }
            }
        }
    }
}

fn button(label: &str, action: &str, class: &str) -> Markup {
    html! { button class=(class) type="button" data-action=(action) { (label) } }
}

/// Each child of the result has a key, by which the script leaves unchanged ones, and what is typed in them, alone.
pub fn main(store: &dyn Store, agent: Option<&str>) -> io::Result<Markup> {
    let (mut pending, agents) = (operator::pending(store)?, store.agents()?);
    let chosen = agents
        .iter()
        .find(|state| Some(state.agent.name.as_str()) == agent);
    pending.retain(|pending| chosen.is_none_or(|state| state.agent.name == pending.agent));
    let all_halted = store.shared()?.halt_of_all != 0;
    Ok(html! {
        @if let Some(state) = chosen { p data-key="back" { a href="#" { "← All agents" } } (standing(state, true)) }
        @if chosen.is_none() || !pending.is_empty() { h2 data-key="waiting" { "Waiting for you" } }
        @if chosen.is_none() && pending.is_empty() { p.quiet data-key="nothing" { "Nothing waits for approval." } }
        @for one in &pending { (approval(one)) }
        @if let Some(state) = chosen { (timeline(store, state)?) } @else {
            div.heading data-key="agents" { h2 { "Agents" } @if all_halted { (button("Resume all", "resume", "")) } @else { (button("Halt all", "halt", "danger")) } }
            @if agents.is_empty() { p.quiet data-key="none" { "No agent has made a call yet." } }
            @for state in &agents { (standing(state, false)) }
        }
    })
}

fn approval(
    Pending {
        agent,
        approval,
        prompt,
    }: &Pending,
) -> Markup {
    let (summary, details) = prompt.split_once("\n\n").unwrap_or((prompt, ""));
    let (headline, facts) = summary.split_once('\n').unwrap_or((summary, ""));
    let facts = facts.replace("\n      ", "\r");
    let has_files = approval.effects.iter().any(|effect| {
        matches!(
            effect.resource,
            Resource::File { .. } | Resource::HostPath { .. }
        )
    });
    let scope = |folder| {
        operator::draft_grant(approval, &a_while(folder))
            .ok()
            .map(|grant| one_line(&grant.reach()))
    };
    html! {
        article.card.waiting data-key=(approval.id) data-id=(approval.id) data-agent=(agent) data-notice=(headline) {
            h3 { (headline) }
            p.quiet { (agent) " · step " (approval.step) " · " (approval.id) " · " (approval.state) " · expires " (timestamp(approval.expires).strftime("%H:%M UTC")) }
            dl { @for (label, text) in facts.lines().filter_map(|line| line.split_once(": ")) { dt { (label) } dd.bad[text.starts_with("cannot be undone") || ["Earlier", "Untrusted", "Asked again"].contains(&label)] { (text.replace('\r', "\n")) } } }
            (preview(details))
            label { "Note for the agent" input name="note" maxlength="500" autocomplete="off"; }
            div.actions { (button("Approve", "approve", "primary")) (button("Decline", "decline", "danger")) }
            @if let Some(exact) = scope(false) {
                details { summary { "Approve for a while" }
                    p { (button("These, for 30 minutes", "approve-like", "")) " " (exact) }
                    @if has_files { p { (button("Their folders, for 30 minutes", "approve-folder", "")) " " (scope(true).unwrap_or_default()) } }
                }
            }
        }
    }
}

/// Lines that start with a bar are a table of rows, and those with a sign a diff.
fn preview(details: &str) -> Markup {
    let lines: Vec<&str> = details.lines().collect();
    let cells = |line: &str| {
        line.trim_start_matches("| ")
            .trim_end_matches(" |")
            .split(" | ")
            .map(|cell| cell.replace("\\|", "|"))
            .collect::<Vec<_>>()
    };
    html! {
        @for block in lines.chunk_by(|a, b| a.starts_with("| ") == b.starts_with("| ")) {
            @if let Some((header, rows)) = block.split_first().filter(|(header, _)| header.starts_with("| ")) {
                div.scroll tabindex="0" { table { tr { @for cell in cells(header) { th { (cell) } } } @for row in rows { tr { @for cell in cells(row) { td { (cell) } } } } } }
            } @else {
                pre tabindex="0" { @for line in block { span.added[line.starts_with('+')].removed[line.starts_with('-')].quiet[line.starts_with('@')] { (line) "\n" } } }
            }
        }
    }
}

fn standing(
    Snapshot {
        agent, meter, halt, ..
    }: &Snapshot,
    in_full: bool,
) -> Markup {
    let (steps, budget, holds) = (
        &meter.steps,
        agent.run.budget.saturating_add(agent.run.extra_steps),
        &agent.holds,
    );
    html! {
        article.card data-key={ "agent " (agent.name) } data-agent=(agent.name) data-notice=[halt.as_ref().map(|_| format!("{} is halted", agent.name))] {
            div.heading {
                h3 { a href={ "#agent=" (percent_encoding::utf8_percent_encode(&agent.name, percent_encoding::NON_ALPHANUMERIC)) } { (agent.name) } }
                @if halt.is_some() { (button("Resume", "resume", "primary")) } @else { (button("Halt", "halt", "danger")) }
            }
            p.quiet { progress value=(steps) max=(budget.max(1)) aria-label="Steps used" {} " " (grouped(*steps)) " of " (count(budget, "step")) " · " (count(holds.len(), "hold")) " · run " (agent.run.id) }
            @if let Some(halt) = halt { p.bad { "Halted: " (visible(&halt.reason)) } }
            @if let Some(error) = &agent.policy_error { p.bad { "Its policy file is broken, so the last good version stays in force: " (one_line(error)) } }
            @if let Some(source) = &agent.run.untrusted_source { p.bad { "It has read the untrusted source " (one_line(source)) ", so every change asks." } }
            @for grant in &agent.grants { p data-id=(grant.id) { "Granted: " (one_line(&grant.to_string())) " " (button("Revoke", "revoke", "")) } }
            @if in_full && !holds.is_empty() {
                h4 { "Holds" }
                ul { @for hold in holds { li { "Step " (hold.step) ", " (hold.outcome) ": " code { (one_line(&hold.action)) } } } }
                (button("Release holds", "release", ""))
            }
        }
    }
}

fn timeline(store: &dyn Store, state: &Snapshot) -> io::Result<Markup> {
    let run = &state.agent.run;
    let review = store.review(
        &run.id,
        run.first_seq
            .max(store.shared()?.next_seq.saturating_sub(SCANNED)),
    )?;
    let undoable = store
        .journaled()?
        .into_iter()
        .find(|(name, _)| *name == run.id)
        .map(|(_, steps)| steps)
        .unwrap_or_default();
    Ok(html! {
        section data-key="timeline" data-run=(run.id) {
            div.heading { h2 { "Timeline, newest first" } @if !undoable.is_empty() { (button("Undo the whole run", "undo", "")) } }
            ol.timeline {
                @for row in review.steps.iter().rev().take(SHOWN_STEPS) {
                    @let changed = review.changes.iter().find(|change| change.step == row.step && change.time == row.time);
                    li data-id=[row.step] {
                        span.quiet { (row.step.map_or("–".into(), |step| step.to_string())) }
                        div { code { (one_line(&row.action)) } @if !row.why.is_empty() { div.quiet { "“" (one_line(&row.why)) "”" } } }
                        span class={ "badge " (row.outcome.map_or("held", |outcome| outcome.word())) } { @if changed.is_some_and(|change| change.undone) { "undone" } @else { (row.verdict()) } }
                        @if changed.is_some() && row.step.is_some_and(|step| undoable.contains(&step)) { (button("Undo", "undo", "")) }
                    }
                }
            }
            @if review.steps.len() > SHOWN_STEPS { p.quiet { "`halfhalt review " (run.id) "` shows the earlier steps." } }
        }
    })
}
