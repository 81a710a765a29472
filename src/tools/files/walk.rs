//! Walking a tree by directory handles, so that no link leads out of it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

use super::ignores::Ignores;
use super::workspace::Place;
use crate::effect::NameFilter;
use crate::platform::Kind;
use crate::platform::folder::Folder;

pub struct Entry<'a> {
    pub folder: &'a Folder,
    pub name: &'a OsStr,
    /// From the workspace folder.
    pub path: &'a Path,
    pub kind: Kind,
    /// Whether it passed the name_filter, or a folder above it did.
    pub suspect: bool,
}

pub struct Walk<'a> {
    pub depth: usize,
    pub skip_ignored: bool,
    pub name_filter: Option<&'a NameFilter>,
    pub stop: &'a CancellationToken,
    pub ignored: AtomicUsize,
    pub unreadable: AtomicUsize,
}

struct Job {
    parent: Option<Arc<Folder>>,
    path: PathBuf,
    depth: usize,
    ignores: Ignores,
    suspect: bool,
}

impl Entry<'_> {
    pub fn open(&self) -> io::Result<File> {
        self.folder.file(self.name)
    }
}

impl<'a> Walk<'a> {
    /// A walk that leaves nothing out.
    pub fn whole(stop: &'a CancellationToken) -> Self {
        Self {
            depth: usize::MAX,
            skip_ignored: false,
            name_filter: None,
            stop,
            ignored: 0.into(),
            unreadable: 0.into(),
        }
    }

    /// Visits all below `start`, in no order. Each thread has a state of its own; `visit` says whether to go into a folder.
    pub fn run<S: Send>(
        &self,
        start: &Place,
        state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, &Entry<'_>) -> bool + Sync,
    ) -> io::Result<Vec<S>> {
        let ignores = if self.skip_ignored {
            Ignores::above(start)
        } else {
            Ignores::default()
        };
        let suspect = self
            .name_filter
            .is_some_and(|name_filter| name_filter.passes_path(&start.absolute()));
        let (mut first, mut jobs) = (state(), Vec::new());
        let top = Job {
            parent: None,
            path: start.path.clone(),
            depth: 1,
            ignores,
            suspect,
        };
        self.read_folder(start.open_folder()?, top, &mut jobs, &mut |entry| {
            visit(&mut first, entry)
        })?;
        let run_job = |job: Job, found: &mut Vec<Job>, state: &mut S| {
            let folder = job
                .parent
                .as_deref()
                .zip(job.path.file_name())
                .map(|(parent, name)| parent.folder(name));
            if !matches!(
                folder.map(|folder| self
                    .read_folder(folder?, job, found, &mut |entry| visit(state, entry))),
                Some(Ok(()))
            ) {
                self.unreadable.fetch_add(1, Relaxed);
            }
        };
        // Threads cost more than they gain on a small tree.
        for _ in 0..8 {
            let Some(job) = jobs.pop() else {
                return Ok(vec![first]);
            };
            run_job(job, &mut jobs, &mut first);
        }
        let (queue, wake) = (Mutex::new((jobs, 0_usize)), Condvar::new());
        let work = |mut state: S| {
            let mut shared = queue.lock();
            loop {
                match shared.0.pop().filter(|_| !self.stop.is_cancelled()) {
                    Some(job) => {
                        shared.1 += 1;
                        let mut found = Vec::new();
                        parking_lot::MutexGuard::unlocked(&mut shared, || {
                            run_job(job, &mut found, &mut state)
                        });
                        shared.0.append(&mut found);
                        shared.1 -= 1;
                        wake.notify_all();
                    }
                    None if shared.1 == 0 => return state,
                    None => wake.wait(&mut shared),
                }
            }
        };
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(8);
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads)
                .map(|_| scope.spawn(|| work(state())))
                .collect();
            let own = work(first);
            helpers
                .into_iter()
                .map(|helper| {
                    helper
                        .join()
                        .map_err(|_| io::Error::other("a walk ended unexpectedly"))
                })
                .chain([Ok(own)])
                .collect()
        })
    }

    fn read_folder(
        &self,
        folder: Folder,
        job: Job,
        found: &mut Vec<Job>,
        visit: &mut dyn FnMut(&Entry<'_>) -> bool,
    ) -> io::Result<()> {
        let folder = Arc::new(folder);
        let ignores = if self.skip_ignored {
            job.ignores
                .with(&job.path, folder.file(".gitignore".as_ref()))
        } else {
            job.ignores
        };
        let (mut base, mut path) = (job.path.into_os_string(), OsString::new());
        base.push(if base.is_empty() {
            ""
        } else {
            std::path::MAIN_SEPARATOR_STR
        });
        folder.each_entry(|name, kind| {
            path.clone_from(&base);
            path.push(name);
            let path = Path::new(&path);
            if self.skip_ignored && (name == ".git" || ignores.hides(path, kind.is_dir())) {
                self.ignored.fetch_add(1, Relaxed);
                return;
            }
            let suspect = job.suspect
                || self
                    .name_filter
                    .is_some_and(|name_filter| name_filter.passes(name.as_encoded_bytes()));
            if visit(&Entry {
                folder: &folder,
                name,
                path,
                kind,
                suspect,
            }) && kind.is_dir()
                && job.depth < self.depth
            {
                found.push(Job {
                    parent: Some(folder.clone()),
                    path: path.to_owned(),
                    depth: job.depth + 1,
                    ignores: ignores.clone(),
                    suspect,
                });
            }
        })
    }
}

/// A glob as `.gitignore` and ripgrep read it: without a slash it matches the name, at any depth.
pub struct Filter {
    glob: globset::GlobSet,
    by_name: bool,
    negated: bool,
    start: PathBuf,
}

/// Quotes each `[…]` of a glob. One that is never closed stays as it is, and so stays an error.
fn with_literal_brackets(glob: &str) -> String {
    let end = glob.rfind(']').unwrap_or(0);
    let (closed, rest) = glob.split_at(end);
    closed.replace('[', "[[]") + rest
}

impl Filter {
    pub fn new(glob: &str, start: &Place) -> Result<Self, crate::gate::Fault> {
        let (negated, text) = glob
            .strip_prefix('!')
            .map_or((false, glob), |rest| (true, rest));
        let text = text.trim_start_matches("./");
        let name = text.strip_prefix("**/").unwrap_or(text);
        let by_name = !name.contains('/');
        let invalid = |cause: String| {
            crate::gate::Fault::Invalid(format!(
                "the glob is not valid: {cause}. Write it like `*.rs` or `src/**/*.{{ts,tsx}}`"
            ))
        };
        if glob.len() > 1000 {
            return Err(invalid("it is longer than 1,000 bytes".into()));
        }
        // A name has no slash, and without this option the library needs no regex for `*.rs`.
        let build = |text: &str| {
            globset::GlobBuilder::new(text)
                .literal_separator(!by_name)
                .build()
        };
        let text = if by_name { name } else { text };
        let mut globs = globset::GlobSetBuilder::new();
        // Web frameworks put brackets in names, as in `app/[id]`, so a bracket also stands for itself.
        let literal = text
            .contains('[')
            .then(|| build(&with_literal_brackets(text)).ok())
            .flatten();
        match (build(text), literal) {
            (Ok(glob), None) | (Err(_), Some(glob)) => globs.add(glob),
            (Ok(glob), Some(literal)) => globs.add(glob).add(literal),
            (Err(error), None) => return Err(invalid(error.kind().to_string())),
        };
        let glob = globs
            .build()
            .map_err(|error| invalid(error.kind().to_string()))?;
        Ok(Self {
            glob,
            by_name,
            negated,
            start: start.path.clone(),
        })
    }

    pub fn accepts(&self, entry: &Entry<'_>) -> bool {
        self.negated
            != match self.by_name {
                true => self.glob.is_match(entry.name),
                false => {
                    self.glob.is_match(entry.path)
                        || entry
                            .path
                            .strip_prefix(&self.start)
                            .is_ok_and(|rest| self.glob.is_match(rest))
                }
            }
    }
}
