//! Transactions, under the folder's lock.

use std::fs;
use std::io;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::agent::{read_agent, request_path, save_request};
use super::intent::{self, LocalIntent, Marker};
use super::lock::{LocalStore, Locked};
use super::slot;
use crate::state::agent::{CONTENT, Request};
use crate::state::finish::Finish;
use crate::state::record::{Orphan, Record};
use crate::state::{Machine, Shared};
use crate::store::clock::now;
use crate::store::file::{read_json, sorted_entries};
use crate::store::transactions::{Intent, Transactions};

impl Locked<'_> {
    fn shared(&self) -> Shared {
        Shared {
            halt_of_all: self.head.halted,
            next_seq: self.head.seq + 1,
        }
    }

    /// The state is written last. So after a crash, nothing is in force that the log does not show.
    fn apply(
        &mut self,
        name: &str,
        event: impl FnOnce(&mut Machine),
    ) -> io::Result<Option<Intent>> {
        let (before, meter) = self.load_agent(name)?;
        let mut machine = Machine::new(before.clone(), meter.clone(), self.shared(), now());
        event(&mut machine);
        let changes = machine.into_changes();
        if let Some((id, request)) = changes.request {
            save_request(self.root, &id, request)?;
        }
        let marker = changes
            .orphan
            .map(|orphan| Marker::create(self.root, &orphan))
            .transpose()?;
        for record in changes.records {
            if let Err(error) = self.append(record) {
                marker.as_ref().map(Marker::remove).transpose()?;
                return Err(error);
            }
        }
        match changes.agent {
            Some(agent) => self.save_agent(name, &before, agent, changes.meter)?,
            None if changes.meter != meter => self.save_meter(name, &changes.meter)?,
            None => {}
        }
        match marker {
            Some(marker) => Ok(Some(Arc::new(LocalIntent {
                marker,
                log: self.prepare_sync()?,
            }))),
            None => Ok(None),
        }
    }
}

impl Transactions for LocalStore {
    fn apply(
        &self,
        agent: &str,
        event: &mut dyn FnMut(&mut Machine),
    ) -> io::Result<Option<Intent>> {
        self.lock()?.apply(agent, event)
    }

    fn shared(&self) -> io::Result<Shared> {
        Ok(self.lock()?.shared())
    }

    fn set_halt_of_all(&self, is_halted: bool, record: Record) -> io::Result<()> {
        let mut locked = self.lock()?;
        // The halt goes first, so that it works on a full disk too.
        locked.head.halted = if is_halted { now().max(1) } else { 0 };
        slot::write(&locked.open.head, &locked.head)?;
        locked.open.head.sync_data()?;
        locked.append(record)
    }

    fn agent_names(&self) -> io::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let mut names = Vec::new();
        for path in sorted_entries(&self.root.join("agents"))? {
            if path.extension().is_some_and(|ending| ending == "json") {
                names.extend(read_agent::<Named>(&path)?.map(|agent| agent.name));
            }
        }
        names.sort();
        Ok(names)
    }

    fn request(&self, id: &str) -> io::Result<Request> {
        let gone = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("approval {id} has been used or has expired"),
            )
        };
        read_json(&request_path(&self.root, id, "json"))?.ok_or_else(gone)
    }

    fn arguments_of(&self, id: &str, request: &Request) -> io::Result<Map<String, Value>> {
        let mut arguments = request.arguments.clone();
        if request.has_long_content {
            let content =
                fs::read_to_string(request_path(&self.root, id, "content")).map_err(|error| {
                    io::Error::other(format!(
                        "the saved `{CONTENT}` could not be taken in: {error}. Repeat the call"
                    ))
                })?;
            arguments.insert(CONTENT.into(), content.into());
        }
        Ok(arguments)
    }

    fn settle_orphans(&self) -> io::Result<()> {
        // Markers are made under the lock, so none is seen before its process has locked it.
        let mut locked = self.lock()?;
        for path in sorted_entries(&self.root.join(intent::FOLDER))? {
            let Some((marker, orphan)) = Marker::adopt(path) else {
                continue;
            };
            if let Some(Orphan { record, hold }) = orphan
                && let (Some(agent), Some(run)) = (record.agent.clone(), &record.run)
            {
                self.discard_draft(run, hold.step);
                locked.apply(&agent, |machine| {
                    machine.finish(Finish {
                        record,
                        unknown: Some(hold),
                        ..Finish::default()
                    })
                })?;
            }
            marker.remove()?;
        }
        Ok(())
    }
}
