//! A repository that reaches beyond the workspace: a linked worktree, a submodule, or one that lies above it.
//!
//! A command gets its git folder, and none of its other files.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::gate::Fault;
use crate::tools::files::ignores::repository_of;
use crate::tools::files::workspace::{Root, Workspace};
use crate::tools::git::{Git, IndexEntry, Repository};

/// The workspace, and after its folders the git folders that lie outside them.
pub fn with_git_folders(workspace: &Workspace) -> io::Result<Workspace> {
    let mut all = Workspace {
        roots: workspace.roots.clone(),
    };
    for root in &workspace.roots {
        // The engine goes by the path, and would follow a link that has taken the folder's place.
        root.handle()?;
        let Some((repository, _)) = repository_of(root) else {
            continue;
        };
        if all.place(&repository.common).is_none() && repository.own.starts_with(&repository.common)
        {
            all.roots.extend(
                Some(Root::open(&repository.common, root.read_only, false)?)
                    .filter(|git| git.is_git_folder),
            );
        }
    }
    Ok(all)
}

/// A repository whose working tree starts above the workspace.
pub struct Above {
    git: Git,
    /// What its index has outside the workspace.
    outside: HashMap<PathBuf, IndexEntry>,
    /// The files up there that git needs.
    pub shared: Vec<PathBuf>,
}

impl Above {
    pub fn find(workspace: &Workspace, state_dir: &Path) -> io::Result<Vec<Self>> {
        let mut found: Vec<Self> = Vec::new();
        for root in workspace.roots.iter().filter(|root| !root.is_git_folder) {
            let Some((repository, _)) = repository_of(root) else {
                continue;
            };
            if workspace.place(&repository.top).is_some() {
                continue;
            }
            let folders = root
                .path
                .ancestors()
                .skip(1)
                .take_while(|folder| folder.starts_with(&repository.top));
            let files = folders.flat_map(|folder| {
                [".git", ".gitignore", ".gitattributes"].map(|name| folder.join(name))
            });
            let shared =
                files.filter(|path| path.symlink_metadata().is_ok_and(|status| status.is_file()));
            if let Some(known) = found
                .iter_mut()
                .find(|known| known.git.repository == repository)
            {
                known.shared.extend(shared);
                continue;
            }
            let (shared, git) = (shared.collect(), Git::open(&repository, state_dir)?);
            let outside = Self::outside(&git, &repository.index(), workspace)?;
            found.push(Self {
                git,
                outside,
                shared,
            });
        }
        Ok(found)
    }

    fn outside(
        git: &Git,
        index: &Path,
        workspace: &Workspace,
    ) -> io::Result<HashMap<PathBuf, IndexEntry>> {
        let mut entries = git.entries(index)?;
        entries.retain(|entry| {
            workspace
                .place(&git.repository.top.join(&entry.path))
                .is_none()
        });
        Ok(entries
            .into_iter()
            .map(|entry| (entry.path.clone(), entry))
            .collect())
    }

    pub fn repository(&self) -> &Repository {
        &self.git.repository
    }

    fn unseen(&self) -> Vec<PathBuf> {
        let entries = self
            .outside
            .values()
            .filter(|entry| !entry.is_skipped && !entry.is_unmerged);
        entries.map(|entry| entry.path.clone()).collect()
    }

    /// Writes an index with which git does not miss the files that a command cannot see. False if none is needed.
    pub fn write_index(&self, to: &Path) -> io::Result<bool> {
        let unseen = self.unseen();
        if unseen.is_empty() {
            return Ok(false);
        }
        let real = self.repository().index();
        fs::copy(&real, to)?;
        // git compares this time with those of the files.
        fs::File::options()
            .write(true)
            .open(to)?
            .set_modified(real.metadata()?.modified()?)?;
        self.git.skip(to, &unseen, true).map(|()| true)
    }

    /// Turns the index that a command left back into one for the whole working tree.
    pub fn take_index(&self, index: &Path, workspace: &Workspace) -> Result<(), Fault> {
        let after = Self::outside(&self.git, index, workspace)?;
        let paths: HashSet<&PathBuf> = after.keys().chain(self.outside.keys()).collect();
        let id = |entries: &HashMap<PathBuf, IndexEntry>, path| {
            entries.get(path).map(|entry| entry.id.clone())
        };
        if let Some(path) = paths
            .into_iter()
            .filter(|path| id(&after, *path) != id(&self.outside, *path))
            .min()
        {
            return Err(Fault::Failed(format!(
                "Nothing was changed: git would have to change {}, which lies outside the workspace. The user must run this command.",
                self.repository().top.join(path).display()
            )));
        }
        Ok(self.git.skip(index, &self.unseen(), false)?)
    }
}
