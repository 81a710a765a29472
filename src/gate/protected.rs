//! The files that no rule can open to a tool: policies, the state folder and credentials.

use std::path::{Path, PathBuf};

use crate::effect::{Effect, PathPattern, Resource, Verb};
use crate::platform::path::{real, text};
use crate::policy::Decision;

const MOST_LINKS: usize = 40;

pub(super) struct Protected {
    pub path: PathBuf,
    text: String,
    /// As a shell on this same machine could spell it.
    spellings: Vec<PathPattern>,
}

/// The path as it reads at each link on its way, and at the end, since replacing any of them would do.
fn aliases(path: &Path) -> Vec<PathBuf> {
    let (mut found, mut path) = (
        Vec::new(),
        std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
    );
    while found.len() < MOST_LINKS {
        let link = path.ancestors().filter(|above| above.is_symlink()).last();
        let here = link.unwrap_or(&path);
        let Some((folder, name)) = here
            .parent()
            .and_then(|folder| real(folder).ok())
            .zip(here.file_name())
        else {
            break;
        };
        let with_rest = |start: PathBuf| {
            start
                .iter()
                .chain(path.iter().skip(here.iter().count()))
                .collect::<PathBuf>()
        };
        found.push(with_rest(folder.join(name)));
        let Ok(target) = here.read_link() else { break };
        path = with_rest(folder.join(target));
    }
    found.extend(real(&path).ok().filter(|end| !found.contains(end)));
    found
}

/// A file system may ignore case, as a Windows drive does under Linux.
fn lies_in(path: &str, folder: &str) -> bool {
    let folder = folder.trim_end_matches('/');
    path.split_at_checked(folder.len())
        .is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(folder) && (rest.is_empty() || rest.starts_with('/'))
        })
}

impl Protected {
    /// `own` is for halfhalt's own files.
    pub fn all(path: &Path, own: bool) -> impl Iterator<Item = Self> + use<> {
        aliases(path)
            .into_iter()
            .map(move |path| Self::new(path, own))
    }

    fn new(path: PathBuf, own: bool) -> Self {
        let in_home = std::env::home_dir()
            .filter(|_| own)
            .and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
        let spellings = in_home
            .iter()
            .chain([&path])
            .map(|path| PathPattern::literal(&text(path)).with_children())
            .collect();
        Self {
            text: text(&path).into_owned(),
            path,
            spellings,
        }
    }

    pub fn decision(&self, effect: &Effect) -> Option<Decision> {
        match &effect.resource {
            Resource::File { path, .. } => {
                let takes_along =
                    matches!(effect.verb, Verb::Change | Verb::Delete) && lies_in(&self.text, path);
                (lies_in(path, &self.text) || takes_along).then_some(Decision::Deny)
            }
            // A host may be this very machine.
            Resource::HostPath { path, .. } => {
                let pattern = PathPattern::parse(path);
                if self
                    .spellings
                    .iter()
                    .any(|spelling| spelling.covers(&pattern, false))
                {
                    return Some(Decision::Deny);
                }
                (!path.contains("**")
                    && self
                        .spellings
                        .iter()
                        .any(|spelling| spelling.intersects(&pattern)))
                .then_some(Decision::Ask)
            }
            _ => None,
        }
    }
}
