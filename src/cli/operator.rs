//! The operator's controls.

use clap::{Args, Subcommand};

use super::common::{Common, Done, FINE, Failure};
use super::terminal::print_json;
use super::terminal::{confirm, require_person, say, show_prompt};
use crate::effect::text::{count, one_line};
use crate::gate::operator::{self, Pending};
use crate::state::grant::GrantTerms;
use crate::state::record::{Answer, Person};
use crate::state::{SECOND, control, timestamp};
use crate::store::{Store, now};
use crate::tools::undo::{self, Steps};

#[derive(Args)]
pub struct Listing {
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Approve {
    /// [default: each that waits, in turn]
    id: Option<String>,
    /// Also approve calls like this one for so long, as in 30m
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<jiff::SignedDuration>,
    /// Also approve so many more calls like this one, within an hour unless --for says otherwise
    #[arg(long, value_name = "N", alias = "count")]
    calls: Option<u64>,
    /// Let "like this" cover the folders that the files lie in
    #[arg(long)]
    folder: bool,
    #[arg(long)]
    note: Option<String>,
}

#[derive(Args)]
pub struct Decline {
    id: String,
    /// What the agent is told
    #[arg(long)]
    note: Option<String>,
}

#[derive(Args)]
pub struct Grants {
    #[command(subcommand)]
    action: Option<GrantAction>,
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum GrantAction {
    Revoke { id: String },
}

#[derive(Args)]
struct Which {
    /// [default: all agents]
    #[arg(value_name = "AGENT")]
    name: Option<String>,
    /// The same as AGENT
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    agent: Option<String>,
    /// All agents, which is also the default
    #[arg(long, conflicts_with_all = ["name", "agent"])]
    all: bool,
}

#[derive(Args)]
pub struct Halt {
    #[command(flatten)]
    which: Which,
    /// Why, for the log
    #[arg(long)]
    note: Option<String>,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    which: Which,
    /// Add so many steps [default: a whole budget, if it is used up]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Also forget the refusals so far
    #[arg(long)]
    release_holds: bool,
    /// Start a new run, with a new budget and no untrusted source read
    #[arg(long)]
    fresh: bool,
}

#[derive(Args)]
pub struct Undo {
    /// A step of the latest run that changed something, or of --run
    step: Option<u64>,
    /// Without STEP, all changes of this run, newest first
    #[arg(long)]
    run: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn person() -> Person {
    operator::person("terminal")
}

fn find(store: &dyn Store, id: &str) -> Result<Pending, Failure> {
    Ok(operator::pending(store)?.into_iter().find(|pending| pending.approval.id == id).ok_or_else(|| {
        format!(
            "no approval `{id}` waits: it was answered, used or has expired. `halfhalt pending` lists those that do"
        )
    })?)
}

fn show(pending: &Pending) -> Result<(), Failure> {
    let Pending {
        agent,
        approval,
        prompt,
    } = pending;
    say(&format!(
        "\n{}  agent {agent}, step {}, {}, expires in {}",
        approval.id,
        approval.step,
        approval.state,
        count(
            approval.expires.saturating_sub(now()).div_ceil(60 * SECOND),
            "minute"
        )
    ))?;
    show_prompt(prompt)
}

impl Listing {
    pub fn pending(self, common: &Common) -> Done {
        let all = operator::pending(&*common.store()?)?;
        if self.json {
            let entry = |Pending {
                             agent,
                             approval: call,
                             prompt,
                         }: &Pending| serde_json::json!({"id": call.id, "agent": agent, "run": call.run, "step": call.step, "tool": call.tool, "action": call.action, "class": call.class, "rule": call.rule, "state": call.state, "expires": timestamp(call.expires), "preview": prompt});
            return print_json(&all.iter().map(entry).collect::<Vec<_>>());
        }
        for pending in &all {
            show(pending)?;
        }
        say(if all.is_empty() {
            "Nothing waits for approval."
        } else {
            "\n`halfhalt approve ID` or `halfhalt decline ID` answers one."
        })
        .and(FINE)
    }
}

impl Approve {
    pub fn run(self, common: &Common) -> Done {
        require_person("approve")?;
        let store = common.store()?;
        let all = self.id.as_ref().map_or_else(
            || Ok(operator::pending(&*store)?),
            |id| find(&*store, id).map(|pending| vec![pending]),
        )?;
        let seconds = self
            .duration
            .map(|duration| duration.as_secs().max(1).unsigned_abs());
        let terms =
            (seconds.is_some() || self.calls.is_some() || self.folder).then(|| GrantTerms {
                seconds: seconds.unwrap_or(3600),
                calls: self.calls,
                folder: self.folder,
            });
        let mut approved = 0;
        for pending in &all {
            show(pending)?;
            let grant = terms
                .as_ref()
                .map(|terms| operator::draft_grant(&pending.approval, terms))
                .transpose()?;
            if let Some(grant) = &grant {
                say(&format!(
                    "\nThis also approves, unasked, {}",
                    one_line(&grant.to_string())
                ))?;
            }
            if !confirm("\nApprove?")? {
                say("Not approved. It still waits.")?;
                continue;
            }
            operator::answer(
                &*store,
                &pending.agent,
                &pending.approval.id,
                Answer::Approved,
                &person(),
                self.note.clone(),
            )?;
            grant
                .map(|grant| operator::grant(&*store, &pending.agent, grant, &person()))
                .transpose()?;
            say("Approved. Tell the agent to go on.")?;
            approved += 1;
        }
        if all.is_empty() {
            say("Nothing waits for approval.").and(FINE)
        } else {
            Ok(u8::from(approved == 0).into())
        }
    }
}

impl Decline {
    pub fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        // One that is approved but not yet used can still be withdrawn.
        let owner = store
            .agents()?
            .into_iter()
            .find(|state| state.agent.approval(&self.id).is_some());
        let owner = owner.map(|state| state.agent.name.clone());
        let agent =
            owner.map_or_else(|| find(&*store, &self.id).map(|pending| pending.agent), Ok)?;
        operator::answer(
            &*store,
            &agent,
            &self.id,
            Answer::Declined,
            &person(),
            self.note,
        )?;
        say(&format!("Declined {}.", self.id)).and(FINE)
    }
}

impl Grants {
    pub fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        if let Some(GrantAction::Revoke { id }) = &self.action {
            operator::revoke(&*store, id, &person())?;
            return say(&format!("Revoked {id}.")).and(FINE);
        }
        let all = operator::grants(&*store)?;
        if self.json {
            return print_json(&all.iter().map(|(agent, grant)| serde_json::json!({"id": grant.id, "agent": agent, "covers": grant.to_string(), "until": timestamp(grant.until), "calls_left": grant.calls_left})).collect::<Vec<_>>());
        }
        let lines: String = all
            .iter()
            .map(|(agent, grant)| {
                format!("{}  {agent}  {}\n", grant.id, one_line(&grant.to_string()))
            })
            .collect();
        say(if all.is_empty() {
            "There is no grant."
        } else {
            &lines
        })
        .and(FINE)
    }
}

impl Which {
    fn agent(&self) -> Option<&str> {
        self.name.as_deref().or(self.agent.as_deref())
    }
}

impl Halt {
    pub fn run(self, common: &Common) -> Done {
        operator::halt(
            &*common.store()?,
            self.which.agent(),
            self.note.as_deref(),
            &person(),
        )?;
        say(&format!(
            "Halted {}. `halfhalt resume` lifts this.",
            self.which.agent().unwrap_or("all agents")
        ))
        .and(FINE)
    }
}

impl Resume {
    pub fn run(self, common: &Common) -> Done {
        require_person("resume")?;
        let (store, agent) = (common.store()?, self.which.agent());
        for state in store
            .agents()?
            .iter()
            .filter(|state| agent.is_none_or(|name| name == state.agent.name))
        {
            if let Some(halt) = &state.halt {
                say(&format!("{}: {}", state.agent.name, halt.reason))?;
            }
        }
        if !confirm(&format!("Resume {}?", agent.unwrap_or("all agents")))? {
            return Err("nothing was resumed".into());
        }
        operator::resume(
            &*store,
            agent,
            &control::Resume {
                steps: self.steps,
                release_holds: self.release_holds,
                fresh_run: self.fresh,
            },
            &person(),
        )?;
        say("Resumed.").and(FINE)
    }
}

impl Undo {
    pub async fn run(self, common: &Common) -> Done {
        let store = common.store()?;
        let (run, steps) = match (self.run.clone(), self.step) {
            (Some(run), step) => (run, step.map_or(Steps::All, Steps::One)),
            (None, step) => {
                let folder = crate::platform::path::real(&std::env::current_dir()?)?;
                (
                    undo::latest_run(&*store, &folder)?,
                    step.map_or(Steps::Latest, Steps::One),
                )
            }
        };
        let steps = undo::choose(&*store, &run, steps, common.policy.as_deref())?;
        if let Some(latest) = steps
            .first()
            .filter(|_| self.run.is_none() && self.step.is_none())
            && let Some(later) = undo::lasting_in_later_run(&*store, latest)?
        {
            return Err(format!(
                "Step {} of run {} cannot be undone: {}\nTo undo the change before it, name its step: undo {} --run {run}",
                later.step.unwrap_or_default(),
                later.run.unwrap_or_default(),
                one_line(&later.action.unwrap_or_default()),
                latest.saved.entry.step
            )
            .into());
        }
        if let Some(first) = steps.last().filter(|_| self.step.is_none()) {
            for change in undo::lasting(&*store, first)? {
                let text = undo::warning(&change);
                if self.run.is_none() {
                    let step = first.saved.entry.step;
                    return Err(format!(
                        "{text}\nTo undo the change before it, name its step: undo {step}"
                    )
                    .into());
                }
                say(&text)?;
            }
        }
        for step in &steps {
            let entry = &step.saved.entry;
            say(&format!(
                "Step {} of run {} ({}): {}\n  {}",
                entry.step,
                entry.run,
                entry.agent,
                one_line(&entry.action),
                step.description.replace('\n', "\n  ")
            ))?;
        }
        if !self.yes {
            require_person("undo")
                .map_err(|_| "nothing was undone; run `undo` in a terminal, or add --yes")?;
            if !confirm("Undo this?")? {
                return Err("nothing was undone".into());
            }
        }
        for step in steps {
            let number = step.saved.entry.step;
            step.undo(&store, &person()).await?;
            say(&format!("Undid step {number}."))?;
        }
        FINE
    }
}
