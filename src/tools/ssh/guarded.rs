//! Guarded files that a command reaches without naming them: through a link, a search or a diff.

use super::Host;
use crate::classify::shell::normal_path;
use crate::effect::text::cut;
use crate::effect::{Effect, Hazard, Resource, UNKNOWN_PATH, Verb, escape_glob};
use crate::gate::{Context, Fault, MASK};

fn read(host: &str, name: &str) -> Effect {
    Effect::read(Resource::HostPath { target: host.into(), path: normal_path("/.", &escape_glob(name)) })
}

/// The reads that `effects` make through links.
pub async fn behind_links(
    host: &Host,
    effects: &[Effect],
    deep: bool,
    context: &Context,
) -> Result<Vec<Effect>, Fault> {
    let reads: Vec<_> = effects
        .iter()
        .filter_map(|effect| match &effect.resource {
            Resource::HostPath { path, .. } if effect.verb == Verb::Read && path != UNKNOWN_PATH => {
                Some((effect, path))
            }
            _ => None,
        })
        .collect();
    if reads.is_empty() {
        return Ok(Vec::new());
    }
    let patterns: Vec<_> = reads.iter().map(|(effect, path)| (path.as_str(), deep && effect.deep)).collect();
    let linked = |(number, real): (usize, String)| {
        let ((through, pattern), found) = (reads.get(number)?, read(&host.name, &real));
        let found = Effect { commands: through.commands.clone(), deep: through.deep, ..found };
        if !through.deep && !pattern.contains(['*', '?', '[']) {
            return Some(found.noting("through a link"));
        }
        context.saw(Some(&host.name), &found);
        (!context.may_read(&found)).then(|| {
            (*through).clone().risking(Some(Hazard::MayRevealSecret)).noting(format!("a link leads to {real}"))
        })
    };
    Ok(host.remote.links(&patterns, context).await?.into_iter().filter_map(linked).collect())
}

/// Hides a guarded file's part of a diff, and with `searches` the lines that start with its name.
pub fn mask(text: &str, host: &str, searches: bool, context: &Context) -> String {
    if !searches && !text.contains("diff ") {
        return text.into();
    }
    let sieve = context.sieve(Some(host));
    let is_guarded = |name: &str| {
        let name = name.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit());
        sieve.passes_path(name.as_ref()) && {
            context.saw(Some(host), &read(host, name));
            !context.may_read(&read(host, name))
        }
    };
    let mut in_guarded_diff = false;
    let mask_line = |line: &str| {
        let start = cut(line, 1000);
        if ["diff ", "commit ", "Only in "].iter().any(|head| line.starts_with(head)) {
            in_guarded_diff = line.starts_with("diff ") && start.split([' ', '"', '\'', '\n']).skip(1).any(is_guarded);
            if in_guarded_diff {
                return format!("{line}{MASK}\n");
            }
        }
        if in_guarded_diff {
            return String::new();
        }
        // A context line has a dash after the name, which may hold dashes itself.
        let first_colon = start.find([':', '\0']).unwrap_or(start.len());
        let mut ends = start
            .match_indices(['-', ':', '\0'])
            .map(|(at, _)| at)
            .filter(|at| *at <= first_colon || !start.split_at(*at).0.contains(' '))
            .take(if searches { 30 } else { 0 });
        ends.find(|end| is_guarded(line.split_at(*end).0))
            .map_or_else(|| line.to_owned(), |end| format!("{}:{MASK}\n", line.split_at(end).0))
    };
    text.split_inclusive('\n').map(mask_line).collect()
}
