//! Guarded files that a command reaches without naming them, through a link.

use super::file::{Depth, Host, Member, Sight};
use crate::classify::shell::normal_path;
use crate::effect::{Effect, Hazard, Resource, UNKNOWN_PATH, Verb, Words, escape_glob};
use crate::gate::{Context, Fault};

pub fn read(host: &str, name: &str) -> Effect {
    Effect::read(Resource::HostPath {
        target: host.into(),
        path: normal_path("/.", &escape_glob(name)),
    })
}

/// The reads that `effects` make through links.
pub async fn behind_links(
    host: &Host,
    member: &Member,
    effects: &[Effect],
    depth: Depth,
    context: &Context,
) -> Result<Vec<Effect>, Fault> {
    let reads: Vec<_> = effects
        .iter()
        .filter_map(|effect| match &effect.resource {
            Resource::HostPath { path, .. }
                if effect.verb == Verb::Read && path != UNKNOWN_PATH =>
            {
                Some((effect, path))
            }
            _ => None,
        })
        .collect();
    if reads.is_empty() {
        return Ok(Vec::new());
    }
    let patterns: Vec<_> = reads
        .iter()
        .map(|(effect, path)| (path.as_str(), if effect.deep { depth } else { Depth::Own }))
        .collect();
    let linked = |(number, real): (usize, Option<String>)| {
        let (through, pattern) = reads.get(number)?;
        let Some(real) = real else {
            return Some(
                (*through)
                    .clone()
                    .risking(Some(Hazard::MayRevealSecret))
                    .noting("the host cannot tell where a link in it leads"),
            );
        };
        let found = read(&host.name, &real);
        let found = Effect {
            commands: through.commands.clone(),
            deep: through.deep,
            ..found
        };
        if !through.deep && !pattern.contains(['*', '?', '[']) {
            return Some(found.noting("through a link"));
        }
        context.saw(Some(&host.name), &found);
        (!context.may_read(&found)).then(|| {
            (*through)
                .clone()
                .risking(Some(Hazard::MayRevealSecret))
                .noting(format!("a link leads to {real}"))
        })
    };
    let is_sudo = |words: &Words| {
        words
            .first()
            .and_then(Option::as_deref)
            .is_some_and(|name| name.rsplit('/').next() == Some("sudo"))
    };
    let links = match reads
        .iter()
        .any(|(effect, _)| effect.commands.iter().any(is_sudo))
    {
        false => member.remote.links(&patterns, Sight::Same, context).await,
        true if !host.judge_sudo => member.remote.links(&patterns, Sight::Less, context).await,
        // sudoers may allow the command, and no shell.
        true => match member.remote.links(&patterns, Sight::Root, context).await {
            Err(Fault::Failed(_)) => member.remote.links(&patterns, Sight::Less, context).await,
            found => found,
        },
    };
    Ok(links?.into_iter().filter_map(linked).collect())
}
