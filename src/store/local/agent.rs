//! An agent's two files, and the requests behind its approvals.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lock::{Locked, OpenAgent};
use super::slot;
use crate::platform::disk::{length_if_linked, private_file};
use crate::state::agent::{Agent, CONTENT, FORMAT, Meter, Request, long_content};
use crate::store::file::{check_format_up_to, read_json, write_file, write_json};
use crate::store::hash::{random_number, sha256};

/// Each takes a file descriptor.
const MOST_OPEN_AGENTS: usize = 128;
const METER_REMEDY: &str = "Remove that file; the agent then gets a new step budget";

fn agent_path(root: &Path, name: &str, ending: &str) -> PathBuf {
    root.join(format!(
        "agents/{}.{ending}",
        sha256(name.as_bytes()).split_at(24).0
    ))
}

pub fn request_path(root: &Path, id: &str, ending: &str) -> PathBuf {
    root.join(format!("requests/{id}.{ending}"))
}

pub fn read_agent<T: serde::de::DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    read_json(path).map_err(|error| {
        let remedy = "Restore it from a copy, or remove it, which forgets that agent's halt, holds and approvals";
        io::Error::new(error.kind(), format!("{error}. {remedy}"))
    })
}

/// A long `content` gets a file of its own, so that listing the approvals need not read it.
pub fn save_request(root: &Path, id: &str, mut request: Request) -> io::Result<()> {
    if let Some(content) = long_content(&request.arguments) {
        write_file(&request_path(root, id, "content"), |file| {
            file.write_all(content.as_bytes())
        })?;
        request.arguments.insert(CONTENT.into(), "".into());
        request.has_long_content = true;
    }
    write_json(&request_path(root, id, "json"), &request)
}

impl Locked<'_> {
    fn open_agent(&mut self, name: &str) -> io::Result<&mut OpenAgent> {
        let agents = &mut self.open.agents;
        // A file that was replaced, as a restore does, is opened again.
        let is_open = match agents.get(name) {
            Some(open) => length_if_linked(&open.meter)?.is_some(),
            None => false,
        };
        if !is_open {
            if agents.len() >= MOST_OPEN_AGENTS
                && let Some(any) = agents.keys().next().cloned()
            {
                agents.remove(&any);
            }
            let meter_path = agent_path(self.root, name, "meter");
            agents.insert(
                name.to_owned(),
                OpenAgent {
                    meter: private_file().open(&meter_path)?,
                    meter_path,
                    state: None,
                },
            );
        }
        agents
            .get_mut(name)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn load_agent(&mut self, name: &str) -> io::Result<(Arc<Agent>, Meter)> {
        let root = self.root;
        let open = self.open_agent(name)?;
        let meter: Meter =
            slot::read(&open.meter, &open.meter_path, METER_REMEDY)?.unwrap_or_else(Meter::default);
        if let Some((_, agent)) = open
            .state
            .as_ref()
            .filter(|(generation, _)| *generation == meter.generation)
        {
            return Ok((agent.clone(), meter));
        }
        let agent = Arc::new(
            read_agent(&agent_path(root, name, "json"))?.unwrap_or_else(|| Agent::named(name)),
        );
        check_format_up_to(agent.v, FORMAT)?;
        open.state = Some((meter.generation, agent.clone()));
        Ok((agent, meter))
    }

    pub fn save_meter(&mut self, name: &str, meter: &Meter) -> io::Result<()> {
        let loaded = self.open.agents.get(name).ok_or(io::ErrorKind::NotFound)?;
        slot::write(&loaded.meter, meter)
    }

    /// Replaces the state `before` durably.
    pub fn save_agent(
        &mut self,
        name: &str,
        before: &Agent,
        agent: Arc<Agent>,
        mut meter: Meter,
    ) -> io::Result<()> {
        // A counter could come round again after a restore, and a process would then trust its old copy.
        meter.generation = random_number()?;
        // The generation goes first: after a crash in between, others only reload what they had.
        self.save_meter(name, &meter)?;
        write_json(&agent_path(self.root, name, "json"), &*agent)?;
        for gone in before
            .request_ids()
            .filter(|id| !agent.request_ids().any(|kept| kept == *id))
        {
            for ending in ["json", "content"] {
                // A leftover is unreachable without its approval.
                let _ = fs::remove_file(request_path(self.root, gone, ending));
            }
        }
        if let Some(open) = self.open.agents.get_mut(name) {
            open.state = Some((meter.generation, agent));
        }
        Ok(())
    }
}
