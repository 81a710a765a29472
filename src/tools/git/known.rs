//! The repositories that one call has come across, each opened once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::plumbing::Git;
use super::refs::{Pending, Refs};
use super::repository::Repository;
use crate::platform::path::text;

/// What a call would change in a git folder.
#[derive(Default)]
pub struct Staging {
    pub refs: Pending,
    /// Each new file of the object store, by its name there, and where it lies.
    pub objects: BTreeMap<PathBuf, PathBuf>,
}

pub struct Opened {
    pub git: Git,
    staging: Rc<Staging>,
    before: OnceCell<Refs>,
    after: OnceCell<Refs>,
    tracked: OnceCell<Option<HashSet<PathBuf>>>,
}

pub struct Repositories {
    state_dir: PathBuf,
    /// By the common folder.
    stagings: HashMap<PathBuf, Rc<Staging>>,
    by_git_folder: HashMap<PathBuf, Option<Rc<Opened>>>,
    by_folder: HashMap<PathBuf, Option<Rc<Opened>>>,
}

/// A content, by the ids that it may have, and the absolute path where it is or was.
pub struct Version {
    pub path: PathBuf,
    pub ids: Vec<String>,
}

impl Opened {
    fn new(repository: &Repository, staging: Rc<Staging>, state_dir: &Path) -> io::Result<Self> {
        let mut git = Git::open(repository, state_dir)?;
        if !staging.objects.is_empty() {
            git.see_objects(&staging.objects, true)?;
        }
        Ok(Self {
            git,
            staging,
            before: OnceCell::new(),
            after: OnceCell::new(),
            tracked: OnceCell::new(),
        })
    }

    pub fn new_objects(&self) -> &BTreeMap<PathBuf, PathBuf> {
        &self.staging.objects
    }

    pub fn is_new_object(&self, id: &str) -> bool {
        id.split_at_checked(2).is_some_and(|(folder, name)| {
            self.staging
                .objects
                .contains_key(&Path::new(folder).join(name))
        })
    }

    pub fn before(&self) -> &Refs {
        self.before
            .get_or_init(|| Refs::of(&self.git.repository, &Pending::new()))
    }

    pub fn after(&self) -> &Refs {
        if self.staging.refs.is_empty() {
            return self.before();
        }
        self.after
            .get_or_init(|| Refs::of(&self.git.repository, &self.staging.refs))
    }

    pub fn moves_refs(&self) -> bool {
        !self.staging.refs.is_empty()
    }

    /// `None` if the index cannot be read.
    pub fn tracks(&self, path: &Path) -> Option<bool> {
        let repository = &self.git.repository;
        let tracked = self.tracked.get_or_init(|| {
            let entries = self.git.entries(&repository.index()).ok()?;
            Some(
                entries
                    .into_iter()
                    .map(|entry| repository.top.join(entry.path))
                    .collect(),
            )
        });
        Some(tracked.as_ref()?.contains(path))
    }

    /// As git writes it in `commit:path`.
    pub fn name(&self, path: &Path) -> String {
        text(path.strip_prefix(&self.git.repository.top).unwrap_or(path)).into_owned()
    }

    /// For each version, whether a commit has it: the one that is checked out, or one that a ref leads to afterwards.
    pub fn can_give_back(&self, versions: &[Version]) -> io::Result<Vec<bool>> {
        let head = self.before().head.as_deref().unwrap_or("none");
        let at_head = |version: &Version| format!("{head}:{}", self.name(&version.path));
        let names: Vec<String> = versions
            .iter()
            .flat_map(|version| [at_head(version)].into_iter().chain(version.ids.clone()))
            .collect();
        let found = self.git.look_up(&names)?;
        let is_at_head = |version: &Version| {
            found
                .get(&at_head(version))
                .is_some_and(|(id, _)| version.ids.contains(id))
        };

        // The walk through all history is slow, and only an object that exists can be in it.
        let mut sought = Vec::new();
        for version in versions {
            if !is_at_head(version) && version.ids.iter().any(|id| found.contains_key(id)) {
                sought.push(self.name(&version.path));
            }
        }
        let in_history = self.versions_afterwards(&sought)?;
        let is_in_history = |version: &Version| {
            version
                .ids
                .iter()
                .any(|id| in_history.contains(&(version.path.clone(), id.clone())))
        };
        Ok(versions
            .iter()
            .map(|version| is_at_head(version) || is_in_history(version))
            .collect())
    }

    /// Every version of these names that a ref leads to afterwards, with its absolute path.
    pub fn versions_afterwards(&self, names: &[String]) -> io::Result<HashSet<(PathBuf, String)>> {
        if names.is_empty() {
            return Ok(HashSet::new());
        }
        let changes = self
            .git
            .history(&self.after().tips(), &BTreeSet::new(), names)?;
        let top = &self.git.repository.top;
        Ok(changes
            .into_iter()
            .filter_map(|change| Some((top.join(change.path), change.new?)))
            .collect())
    }
}

impl Repositories {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.into(),
            stagings: HashMap::new(),
            by_git_folder: HashMap::new(),
            by_folder: HashMap::new(),
        }
    }

    /// Takes what the call would change, by each repository's common folder, before anything is asked.
    pub fn stage(&mut self, stagings: HashMap<PathBuf, Staging>) {
        self.stagings = stagings
            .into_iter()
            .map(|(common, staging)| (common, Rc::new(staging)))
            .collect();
    }

    /// `None` without git.
    pub fn open(&mut self, repository: &Repository) -> Option<Rc<Opened>> {
        let staging = self
            .stagings
            .get(&repository.common)
            .cloned()
            .unwrap_or_default();
        let open = || {
            Opened::new(repository, staging, &self.state_dir)
                .ok()
                .map(Rc::new)
        };
        self.by_git_folder
            .entry(repository.own.clone())
            .or_insert_with(open)
            .clone()
    }

    /// The repository of the file at an absolute path. `None` without one, or without git.
    pub fn holding(&mut self, path: &Path) -> Option<Rc<Opened>> {
        let folder = path.parent()?;
        if let Some(known) = self.by_folder.get(folder) {
            return known.clone();
        }
        let opened = match folder.join(".git").symlink_metadata() {
            Ok(_) => Repository::at(folder).and_then(|repository| self.open(&repository)),
            Err(_) => self.holding(folder),
        };
        self.by_folder.insert(folder.into(), opened.clone());
        opened
    }
}
