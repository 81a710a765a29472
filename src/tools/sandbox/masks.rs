//! What is masked in one command's output, beyond the secrets of a known shape.

use std::collections::{BTreeSet, HashSet};
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::past;
use super::view::View;
use crate::gate::{Context, MASK, settings};
use crate::store::sha256;
use crate::tools::files::workspace::{Place, Workspace};
use crate::tools::git::Repository;

/// Shorter text would turn up elsewhere too.
const SHORTEST_LINE: usize = 8;
const SHORTEST_SECRET: usize = 6;
const SHORTEST_VALUE: usize = 12;

#[derive(Default)]
pub struct Masks {
    texts: BTreeSet<String>,
    finder: OnceLock<Option<AhoCorasick>>,
    /// The hashes of the past versions of guarded files.
    pub past_versions: HashSet<String>,
}

impl Masks {
    /// For the guarded files in git's history, and those that the command may see.
    pub fn gather(view: &View, revealed: &[Place], context: &Context) -> Self {
        let (mut masks, workspace) = (
            Self::default(),
            Workspace {
                roots: view.roots.clone(),
            },
        );
        let mut git_folders: BTreeSet<_> = view
            .indexes
            .keys()
            .filter_map(|index| Some(index.parent()?.to_owned()))
            .collect();
        let around: Vec<Repository> = view
            .roots
            .iter()
            .filter_map(|root| Repository::around(&root.path))
            .collect();
        // Linked worktrees share their history.
        git_folders.retain(|own| {
            !around
                .iter()
                .any(|near| Repository::owning(own).common == near.common)
        });
        let inner = git_folders.iter().map(|own| Repository::owning(own));
        for repository in around
            .iter()
            .cloned()
            .chain(inner)
            .filter(|repository| workspace.place(&repository.common).is_some())
        {
            match past::versions(&repository, &workspace, context) {
                Ok(versions) => {
                    for (name, bytes) in versions {
                        if masks.add(&name, &bytes) {
                            masks.past_versions.insert(sha256(&bytes));
                        }
                    }
                }
                Err(error) => tracing::warn!(
                    "cannot search the history of {}: {error}",
                    repository.top.display()
                ),
            }
        }
        for place in view
            .hidden
            .iter()
            .filter(|hidden| hidden.is_tracked)
            .map(|hidden| &hidden.place)
        {
            masks.add(
                &place.to_string(),
                &std::fs::read(place.absolute()).unwrap_or_default(),
            );
        }
        for place in revealed {
            masks.add_revealed(place, context);
        }
        masks
    }

    /// Returns whether the content has anything to mask.
    fn add(&mut self, name: &str, bytes: &[u8]) -> bool {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let mut found = settings::secret_values(&text);
        found.retain(|value| value.len() >= SHORTEST_SECRET);
        if !settings::is_mixed(name) {
            for line in text
                .lines()
                .map(str::trim)
                .filter(|line| !line.starts_with('#'))
            {
                let variable = settings::variables(line)
                    .pop()
                    .filter(|_| settings::is_dotenv(name));
                if variable
                    .as_ref()
                    .map_or(line.len() >= SHORTEST_LINE, |variable| {
                        !variable.is_harmless
                    })
                {
                    found.push(line);
                    found.extend(
                        variable
                            .map(|variable| variable.value)
                            .filter(|value| value.len() >= SHORTEST_VALUE),
                    );
                }
            }
        }
        self.texts
            .extend(found.iter().map(|text| (*text).to_owned()));
        !found.is_empty()
    }

    fn add_revealed(&mut self, place: &Place, context: &Context) {
        let (name, text) = (
            place.to_string(),
            crate::effect::text::read_text(&place.absolute()).unwrap_or_default(),
        );
        self.add(&name, text.as_bytes());
        let mut values = settings::secret_values(&text);
        // The command may write them into files, which other tools then read.
        for value in values
            .iter()
            .filter(|value| value.len() >= SHORTEST_LINE && !value.contains(' '))
        {
            context.guard.redactor().hold(value);
        }
        let variables = settings::variables(&text)
            .into_iter()
            .filter(|_| !settings::is_mixed(&name));
        values.extend(
            variables
                .filter(|variable| !variable.is_harmless)
                .flat_map(|variable| variable.value.lines()),
        );
        self.texts.extend(
            values
                .into_iter()
                .filter(|value| value.len() >= 4)
                .map(Into::into),
        );
    }

    pub fn apply(&self, text: &str, view: &View, context: &Context) -> String {
        let Some(root) = view.roots.first() else {
            return text.into();
        };
        let read = |name: &str| {
            root.at(name
                .strip_prefix("a/")
                .or(name.strip_prefix("b/"))
                .unwrap_or(name))
                .read()
        };
        let mut text = crate::tools::excerpts::mask(text, None, false, read, context);
        if !self.texts.is_empty() && !text.is_empty() {
            let build = || {
                AhoCorasick::builder()
                    .match_kind(MatchKind::LeftmostLongest)
                    .build(&self.texts)
                    .ok()
            };
            text = match self.finder.get_or_init(build) {
                Some(finder) => finder.replace_all(&text, &vec![MASK; finder.patterns_len()]),
                None => MASK.into(),
            };
        }
        context.guard.redactor().mask_owned(text)
    }
}
