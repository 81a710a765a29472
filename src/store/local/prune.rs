//! The retention limit.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::head::segments;
use super::lock::LocalStore;
use crate::state::agent::Run;
use crate::state::record::{Event, Record};
use crate::store::audit::Retention;
use crate::store::file::sorted_entries;
use crate::store::transactions::Transactions;

pub fn prune(store: &LocalStore, retention: &Retention) -> io::Result<()> {
    // Finding the live runs reads every agent's state, and mostly nothing is due.
    let journals = journals(store)?;
    let is_log_closed_in_part = segments(&store.root)?.len() > 1;
    let is_journal_due = journals.iter().map(|journal| journal.bytes).sum::<u64>()
        > retention.journal_bytes
        || journals
            .iter()
            .any(|journal| is_too_old(journal.modified, retention));
    if !is_log_closed_in_part && !is_journal_due {
        return Ok(());
    }

    let agents = store
        .agents()?
        .into_iter()
        .filter(|state| state.has_live_run(retention.idle));
    let live: Vec<Run> = agents.map(|state| state.agent.run.clone()).collect();
    prune_log(store, retention, &live)?;
    prune_journal(store, retention, journals, &live)
}

fn is_too_old(time: SystemTime, retention: &Retention) -> bool {
    time.elapsed().is_ok_and(|elapsed| elapsed > retention.age)
}

/// A file that has just been removed takes no room.
fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |status| status.len())
}

fn prune_log(store: &LocalStore, retention: &Retention, live: &[Run]) -> io::Result<()> {
    let mut locked = store.lock()?;
    let needed_from = live
        .iter()
        .map(|run| run.first_seq)
        .min()
        .unwrap_or(u64::MAX);
    let segments = segments(&store.root)?;
    let mut total: u64 = segments.iter().map(|(_, path)| size(path)).sum();
    let mut doomed = Vec::new();
    for ((_, path), (next_first, _)) in segments.iter().zip(segments.iter().skip(1)) {
        let is_due =
            total > retention.audit_bytes || is_too_old(path.metadata()?.modified()?, retention);
        if *next_first > needed_from || !is_due {
            break;
        }
        total = total.saturating_sub(size(path));
        doomed.push(path);
    }
    let Some(newest) = doomed.last() else {
        return Ok(());
    };
    let Some(last) = fs::read(newest)?
        .rsplit(|&byte| byte == b'\n')
        .find_map(Record::parse)
    else {
        return Ok(());
    };
    locked.append(Record {
        event: Event::Pruned,
        through: Some(last.seq),
        through_hash: Some(last.hash),
        ..Record::default()
    })?;
    locked.prepare_sync()?.sync_data()?;
    for path in doomed {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// The undo history of one run.
struct RunJournal {
    modified: SystemTime,
    bytes: u64,
    steps: usize,
    path: PathBuf,
}

/// The oldest first.
fn journals(store: &LocalStore) -> io::Result<Vec<RunJournal>> {
    let mut journals = Vec::new();
    for path in sorted_entries(&store.root.join("journal"))? {
        let entries = sorted_entries(&path)?;
        journals.push(RunJournal {
            modified: path.metadata()?.modified()?,
            bytes: entries.iter().map(|entry| size(entry)).sum(),
            steps: entries.len(),
            path,
        });
    }
    journals.sort_by_key(|journal| journal.modified);
    Ok(journals)
}

fn prune_journal(
    store: &LocalStore,
    retention: &Retention,
    journals: Vec<RunJournal>,
    live: &[Run],
) -> io::Result<()> {
    let mut total: u64 = journals.iter().map(|journal| journal.bytes).sum();
    for RunJournal {
        modified,
        bytes,
        steps,
        path,
    } in journals
    {
        let setting = match () {
            () if live.iter().any(|run| path.ends_with(&run.id)) => continue,
            () if is_too_old(modified, retention) => "days",
            () if total > retention.journal_bytes => "journal_megabytes",
            () => continue,
        };
        if steps > 0 {
            let run = path
                .file_name()
                .map(|name| name.to_string_lossy().into_owned());
            let steps = crate::effect::text::count(steps, "step");
            let action =
                format!("retention (`{setting}`) removed this run's undo history, of {steps}");
            store.lock()?.append(Record {
                event: Event::Pruned,
                run,
                action: Some(action),
                ..Record::default()
            })?;
        }
        fs::remove_dir_all(path)?;
        total -= bytes;
    }
    Ok(())
}
