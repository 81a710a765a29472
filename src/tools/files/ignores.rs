//! What git ignores.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};

use super::workspace::{Place, Root};
use crate::tools::git::Repository;

/// The user's own ignore file, which holds in every repository.
pub static GLOBAL_IGNORE_FILE: LazyLock<Option<PathBuf>> = LazyLock::new(gitconfig_excludes_path);

/// The ignore files from a folder up to the top of its repository.
#[derive(Clone, Default)]
pub struct Ignores(Option<Arc<Layer>>);

struct Layer {
    rules: Gitignore,
    /// For a file above the workspace: the way from its folder to the workspace.
    prefix: PathBuf,
    outer: Ignores,
}

/// A pipe of that name would never open.
fn open_regular(path: &Path) -> io::Result<File> {
    if path.is_file() {
        File::open(path)
    } else {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// The repository of a workspace folder, with the rules that reach into the folder from outside. A repository further
/// up that ignores the folder has nothing to do with it.
pub fn repository_of(root: &Root) -> Option<(Repository, Ignores)> {
    let repository = Repository::around(&root.path)?;
    let way = root.path.strip_prefix(&repository.top).ok()?;
    let mut files: Vec<(PathBuf, &Path)> = Vec::new();
    files.extend(GLOBAL_IGNORE_FILE.clone().map(|path| (path, way)));
    files.push((repository.common.join("info/exclude"), way));
    let mut above: Vec<&Path> = way.ancestors().skip(1).collect();
    while let Some(folder) = above.pop() {
        files.push((
            repository.top.join(folder).join(".gitignore"),
            way.strip_prefix(folder).ok()?,
        ));
    }
    let mut ignores = Ignores::default();
    for (file, prefix) in files {
        ignores = ignores.layer(Path::new(""), prefix, open_regular(&file));
    }
    (!ignores.hide_the_workspace()).then_some((repository, ignores))
}

impl Ignores {
    /// The rules that hold inside `folder`, its own file aside.
    pub fn above(folder: &Place) -> Self {
        let mut ignores = repository_of(&folder.root)
            .map(|(_, ignores)| ignores)
            .unwrap_or_default();
        let mut above: Vec<&Path> = folder.path.ancestors().skip(1).collect();
        while let Some(path) = above.pop() {
            ignores = ignores.with(path, folder.root.at(path.join(".gitignore")).open());
        }
        ignores
    }

    #[must_use]
    pub fn with(self, folder: &Path, file: io::Result<File>) -> Self {
        self.layer(folder, Path::new(""), file)
    }

    fn layer(self, folder: &Path, prefix: &Path, file: io::Result<File>) -> Self {
        let mut bytes = Vec::new();
        if file
            .and_then(|file| file.take(1_000_000).read_to_end(&mut bytes))
            .is_err()
        {
            return self;
        }
        let mut builder = GitignoreBuilder::new(if folder.as_os_str().is_empty() {
            Path::new(".")
        } else {
            folder
        });
        // Like git, it skips a line that makes no sense.
        for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
            drop(builder.add_line(None, line));
        }
        match builder.build() {
            Ok(rules) if !rules.is_empty() => Self(Some(Arc::new(Layer {
                rules,
                prefix: prefix.into(),
                outer: self,
            }))),
            _ => self,
        }
    }

    fn hide_the_workspace(&self) -> bool {
        self.0.as_deref().is_some_and(
            |Layer {
                 rules,
                 prefix,
                 outer,
             }| {
                if prefix.as_os_str().is_empty() {
                    return false;
                }
                match rules.matched_path_or_any_parents(prefix, true) {
                    ignore::Match::None => outer.hide_the_workspace(),
                    found => found.is_ignore(),
                }
            },
        )
    }

    /// The outermost of a place and the folders above it that is ignored.
    pub fn hiding(place: &Place, is_folder: bool) -> Option<PathBuf> {
        let ancestors: Vec<&Path> = place
            .path
            .ancestors()
            .filter(|path| !path.as_os_str().is_empty())
            .collect();
        ancestors
            .into_iter()
            .rev()
            .find(|path| {
                Self::above(&place.root.at(path)).hides(path, is_folder || *path != place.path)
            })
            .map(Into::into)
    }

    pub fn hides(&self, path: &Path, is_folder: bool) -> bool {
        self.0.as_deref().is_some_and(
            |Layer {
                 rules,
                 prefix,
                 outer,
             }| {
                let found = match prefix.as_os_str().is_empty() {
                    true => rules.matched(path, is_folder),
                    false => rules.matched(prefix.join(path), is_folder),
                };
                match found {
                    ignore::Match::None => outer.hides(path, is_folder),
                    found => found.is_ignore(),
                }
            },
        )
    }
}
