//! What a call would do, found in read-only transactions. No statement that changes anything is run.

use super::dependence::Standing;
use super::pool::{Isolation, Lease};
use super::preview_definition as definitions;
use super::preview_rows as rows;
use super::script::{Part, Script};
use super::sessions;
use super::shown::{Amount, Shown};
use super::trip::{Answers, Failure, Room, Ticket, Trip};
use crate::classify::sql::definition::Definition;
use crate::classify::sql::lex::{self, quote_name, quote_text};
use crate::effect::text::shorten;
use crate::effect::{ALL, Verb};
use crate::gate::{Context, Fault, Preview, TargetError};

/// The queries for one statement.
enum Asked {
    Nothing,
    Rows(Vec<rows::Asked>),
    DefinitionFirst(Definition, Vec<Ticket>),
    Definition(definitions::Asked),
    Sessions(Ticket, bool),
    /// Only the planner's estimate can be had.
    Estimate(Ticket),
    Unmeasured(String),
    Failed(Fault),
}

/// Each statement gets a transaction of its own, so that one failure spoils no other preview.
fn begin(trip: &mut Trip, part: &Part, lease: &Lease) {
    trip.own(lease.begin_reading(Isolation::OneSnapshot));
    for setting in &part.facts.settings {
        trip.derived(setting);
    }
}

/// Adds steps that fail where the statement itself would, as far as that can be told without running it.
fn probe(trip: &mut Trip, part: &Part, may_evaluate: bool) -> Vec<Ticket> {
    let (statement, room) = (
        &part.statement,
        Room {
            rows: 12,
            ..Room::ALL
        },
    );
    let can_be_planned = statement.has_plan() || statement.explained.is_some();
    if part.standing == Standing::Redefined {
        // The server finds a syntax error before it looks at the transaction, which this aborts.
        trip.own("SELECT 1 / 0");
        return vec![trip.parse(&statement.text)];
    } else if can_be_planned && may_evaluate {
        // Planning checks the account's rights too, and evaluates functions that claim to be stable.
        return vec![trip.statement("EXPLAIN ", statement.inner_text(), "", room)];
    } else if can_be_planned {
        return vec![trip.statement(
            "PREPARE halfhalt AS ",
            statement.inner_text(),
            "; DEALLOCATE halfhalt",
            room,
        )];
    }
    let mut tickets = vec![trip.parse(&statement.text)];
    let Some(definition) =
        Definition::of(&statement.text).filter(|definition| !definition.is_conditional)
    else {
        return tickets;
    };
    let existing = statement
        .changes
        .iter()
        .filter(|change| change.verb != Verb::Create)
        .filter_map(|change| change.table.as_ref());
    for name in existing
        .chain(&definition.table)
        .filter(|name| name.name != ALL)
    {
        tickets.push(trip.own(format!("SELECT {}::regclass", quote_text(&name.sql()))));
        let known = part.facts.relation(name).map(|table| &table.columns);
        let is_missing = |column: &&String| {
            known.is_some_and(|known| known.iter().all(|own| own.name != **column))
                && !adds(&statement.text, column)
        };
        for column in definition.columns.iter().filter(is_missing) {
            tickets.push(trip.own(format!(
                "SELECT {} FROM {} LIMIT 0",
                quote_name(column),
                name.sql()
            )));
        }
    }
    tickets
}

/// Whether an ALTER TABLE itself adds this column.
fn adds(sql: &str, column: &str) -> bool {
    let Ok(tokens) = lex::tokens(sql) else {
        return true;
    };
    tokens.split(|token| token.is("add")).skip(1).any(|rest| {
        lex::skip_words(rest, "column if not exists")
            .first()
            .is_some_and(|name| name.value == column)
    })
}

/// Whether a probe's error is the statement's own, and not one of the moment or of a read-only transaction.
fn cannot_run(part: &Part, failure: &Failure) -> bool {
    match part.standing {
        Standing::Redefined => failure.code() == "42601",
        _ => {
            ["42", "22", "0A", "3F"]
                .iter()
                .any(|class| failure.code().starts_with(class))
                || failure.code() == "55000"
        }
    }
}

fn ask(
    trip: &mut Trip,
    script: &Script,
    part: &Part,
    lease: &Lease,
    context: &Context,
) -> Result<(Vec<Ticket>, Asked), Fault> {
    let (statement, concern) = (&part.statement, part.concern());
    let may_read = statement
        .reads
        .iter()
        .chain(&part.facts.behind)
        .all(|name| script.may_read(part, name, context));
    let signalled = sessions::signalled(script, part, context).filter(|_| may_read);
    let definition = Definition::of(&statement.text);
    let probes = match statement.setting.is_some() && part.facts.settings.contains(&statement.text)
    {
        true => Vec::new(),
        false => probe(trip, part, concern.is_none() && may_read),
    };
    let asked = match (definition, signalled, concern) {
        _ if !part.changes.is_empty() && may_read => {
            Asked::Rows(rows::ask(trip, script, part, context)?)
        }
        _ if part.changes.is_empty() && !part.is_opaque() => Asked::Nothing,
        (Some(definition), ..) => {
            if part.standing == Standing::Redefined {
                trip.own("ROLLBACK");
                begin(trip, part, lease);
            }
            let tickets = definitions::ask_first(trip, part, &definition)?;
            Asked::DefinitionFirst(definition, tickets)
        }
        _ if part.standing == Standing::Redefined => Asked::Unmeasured(
            "What it touches is unknown: that depends on the earlier statements.\n".into(),
        ),
        (_, Some((query, ends)), _) => Asked::Sessions(trip.derived(&query), ends),
        (.., Some(concern)) => Asked::Unmeasured(format!(
            "Nothing was evaluated for this preview, because {concern}.\n"
        )),
        _ if !may_read => Asked::Unmeasured(
            "Nothing was evaluated for this preview, because it reads what the policy guards.\n"
                .into(),
        ),
        _ => match probes
            .first()
            .filter(|_| statement.has_plan() || statement.explained.is_some())
        {
            Some(plan) => Asked::Estimate(*plan),
            None => Asked::Unmeasured(String::new()),
        },
    };
    Ok((probes, asked))
}

fn read(part: &Part, asked: Asked, answers: &mut Answers) -> Result<Shown, Fault> {
    let statement = &part.statement;
    let shown = match asked {
        Asked::Nothing | Asked::DefinitionFirst(..) => Ok(Shown::default()),
        Asked::Rows(asked) => rows::read(part, asked, answers),
        Asked::Definition(asked) => definitions::read(part, asked, answers),
        Asked::Sessions(ticket, ends) => answers.take(ticket).map(|answer| sessions::show(&answer, ends)).map_err(Fault::from),
        Asked::Estimate(ticket) => answers.take(ticket).map_err(Fault::from).map(|plan| {
            let lines: String = plan.rows.iter().map(|line| format!("  {}\n", line.text(0))).collect();
            Shown::unmeasured(statement, format!("How many rows it touches is unknown. The planner's estimate, not a count:\n{lines}"))
        }),
        Asked::Unmeasured(details) => Ok(Shown::unmeasured(statement, details)),
        Asked::Failed(fault) => Err(fault),
    };
    let cause = match shown {
        // The server's message may quote a value.
        Err(Fault::Target(TargetError::SqlState(code), _))
            if code.starts_with("22") || part.cover.reaches =>
        {
            "one of its expressions fails on the data".into()
        }
        Err(Fault::Failed(cause) | Fault::Target(_, cause)) => cause,
        other => return other,
    };
    let details = format!(
        "The preview failed: {}\n",
        cause.lines().next().unwrap_or_default()
    );
    Ok(Shown {
        permanent: Some("without a preview, nothing can be promised".into()),
        ..Shown::unmeasured(statement, details)
    })
}

async fn show_each(script: &Script, lease: &Lease, context: &Context) -> Result<Vec<Shown>, Fault> {
    let (mut trip, mut all) = (Trip::default(), Vec::new());
    for part in &script.parts {
        begin(&mut trip, part, lease);
        all.push(ask(&mut trip, script, part, lease, context)?);
        trip.own("ROLLBACK");
    }
    let (mut answers, mut trip, mut pending) =
        (lease.send(trip).await?, Trip::default(), Vec::new());
    for (part, (probes, asked)) in script.parts.iter().zip(all) {
        // Nobody need be asked about a statement that cannot run.
        if let Some(failure) = probes
            .iter()
            .find_map(|probe| answers.failure(*probe))
            .filter(|failure| cannot_run(part, failure))
        {
            return Err(Fault::Invalid(script.explain(part, failure).to_string()));
        }
        pending.push(match asked {
            Asked::DefinitionFirst(definition, tickets) => {
                match definitions::read_first(part, &definition, &tickets, &mut answers) {
                    Ok(subjects) => {
                        begin(&mut trip, part, lease);
                        let asked = definitions::ask(
                            &mut trip, script, part, definition, subjects, context,
                        );
                        trip.own("ROLLBACK");
                        Err(Asked::Definition(asked))
                    }
                    Err(fault) => Ok(read(part, Asked::Failed(fault), &mut answers)?),
                }
            }
            asked => Ok(read(part, asked, &mut answers)?),
        });
    }
    // Only DDL needs a second trip.
    let (mut answers, mut shown) = (lease.send(trip).await?, Vec::new());
    for (part, pending) in script.parts.iter().zip(pending) {
        shown.push(pending.or_else(|asked| read(part, asked, &mut answers))?);
    }
    Ok(shown)
}

/// Leaves each statement its promise.
pub async fn show(script: &mut Script, context: &Context) -> Result<Preview, Fault> {
    let lease = script.lease(context).await?;
    let all = show_each(script, &lease, context).await;
    lease.finish(context)?;
    let (mut all, mut amount, mut preview) = (all?, Amount::default(), Preview::default());
    preview.permanent = all.iter().find_map(|shown| shown.permanent.clone());
    let headlines: Vec<String> = all
        .iter()
        .map(|shown| shown.headline.clone())
        .filter(|line| !line.is_empty())
        .collect();
    // A call is undone wholly or not at all.
    let is_journaled = script
        .parts
        .iter()
        .zip(&all)
        .all(|(part, shown)| part.changes.is_empty() || shown.promise.is_journaled);
    for (part, shown) in script.parts.iter_mut().zip(all.drain(..)) {
        if headlines.len() > 1 && !shown.headline.is_empty() {
            preview.details += &format!("{}\n", shown.headline);
        }
        preview.details += &shown.details;
        preview.fingerprint.extend(
            shown
                .promise
                .bindings
                .iter()
                .map(|binding| format!("{};", binding.value))
                .chain([shown.fingerprint]),
        );
        preview.rows = preview.rows.max(shown.certain_rows);
        amount.add(shown.amount);
        part.promise = Some(super::script::Promise {
            is_journaled,
            is_undoable: preview.permanent.is_none(),
            ..shown.promise
        });
    }
    let settings: Vec<&str> = script
        .parts
        .iter()
        .filter(|part| part.statement.setting.is_some() && !part.statement.changes.is_empty())
        .map(|part| part.statement.text.as_str())
        .collect();
    if headlines.is_empty() {
        preview.permanent = Some("what the agent has read stays read".into());
    } else if !settings.is_empty() {
        preview.details.insert_str(
            0,
            &format!("Under: {}\n", shorten(&settings.join("; "), 300)),
        );
    }
    Ok(Preview {
        headline: headlines.join("; "),
        amount: amount.in_words(),
        ..preview
    })
}
