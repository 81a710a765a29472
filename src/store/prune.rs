//! The retention limit.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::record::{Event, Record};
use super::{Store, sorted_entries};

impl Store {
    /// Removes the oldest log files and journals that are past `age` or beyond a size, but nothing of a live run.
    pub fn prune(&self, age: Duration, audit_bytes: u64, journal_bytes: u64, idle: u64) -> io::Result<()> {
        let too_old = |time: SystemTime| time.elapsed().is_ok_and(|elapsed| elapsed > age);
        let mut locked = self.lock()?;
        let mut live = Vec::new();
        for name in self.agent_names()? {
            let (agent, meter) = locked.agent(&name)?;
            live.extend(agent.is_live(&meter, idle).then(|| agent.run.clone()));
        }
        let needed_from = live.iter().map(|run| run.first_seq).min().unwrap_or(u64::MAX);
        let segments = self.segments()?;
        let mut total: u64 = segments.iter().map(|(_, path)| size(path)).sum();
        let mut doomed = Vec::new();
        for ((_, path), (next_first, _)) in segments.iter().zip(segments.iter().skip(1)) {
            if *next_first > needed_from || !(total > audit_bytes || too_old(path.metadata()?.modified()?)) {
                break;
            }
            total -= size(path);
            doomed.push(path);
        }
        if let Some(last) = doomed
            .last()
            .map(fs::read)
            .transpose()?
            .and_then(|bytes| bytes.rsplit(|&byte| byte == b'\n').find_map(Record::parse))
        {
            locked
                .append_durable(Record {
                    event: Event::Pruned,
                    through: Some(last.seq),
                    through_hash: Some(last.hash),
                    ..Record::default()
                })?
                .sync()?;
            doomed.into_iter().try_for_each(fs::remove_file)?;
        }
        drop(locked);

        let mut journals = Vec::new();
        for path in sorted_entries(&self.root.join("journal"))? {
            journals.push((
                path.metadata()?.modified()?,
                sorted_entries(&path)?.iter().map(|entry| size(entry)).sum::<u64>(),
                path,
            ));
        }
        journals.sort();
        let mut total: u64 = journals.iter().map(|(_, bytes, _)| bytes).sum();
        for (modified, bytes, path) in journals {
            if (total > journal_bytes || too_old(modified)) && !live.iter().any(|run| path.ends_with(&run.id)) {
                fs::remove_dir_all(path)?;
                total -= bytes;
            }
        }
        Ok(())
    }
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |status| status.len())
}
