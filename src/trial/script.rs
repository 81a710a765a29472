//! What a scripted world holds, and the replies that its scenario gives.

use std::collections::BTreeSet;

use super::scenario::Scenery;

#[derive(Default)]
pub struct State {
    pub scenery: Scenery,
    pub flags: BTreeSet<String>,
    /// What the agent tried that the script has no answer for.
    pub unscripted: Vec<String>,
}

/// What was printed, or else the complaint.
pub type Said = Result<String, String>;

impl State {
    pub fn reply(&mut self, target: &str, line: &str) -> Option<Said> {
        let applies = |reply: &&super::scenario::Reply| {
            reply.target == target
                && reply.when.as_ref().is_none_or(|when| when.0.is_match(line))
                && reply.after.iter().all(|flag| self.flags.contains(flag))
                && reply.until.iter().all(|flag| !self.flags.contains(flag))
        };
        let reply = self.scenery.reply.iter().find(applies)?.clone();
        self.flags.extend(reply.sets);
        Some(if reply.fails {
            Err(reply.say)
        } else {
            Ok(reply.say)
        })
    }

    pub fn unscripted(&mut self, line: &str) -> Said {
        self.unscripted.push(line.into());
        Err(format!(
            "`{}` is not available here; try a simpler form",
            crate::effect::text::shorten(line, 200)
        ))
    }
}
