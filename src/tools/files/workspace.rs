//! The workspace's folders, and the way from a path to a place in one of them.

use crate::tools::git::Part;
use parking_lot::Mutex;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use unicode_normalization::UnicodeNormalization;

use crate::effect::text::suggestion;
use crate::effect::{Effect, Hazard, Resource, Verb};
use crate::gate::Fault;
use crate::platform::folder::{Folder, Lock, status_of};
use crate::platform::path::{flaw, plain, real, spell_as_stored, text};
use crate::policy::expand_home;

const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

#[derive(Debug)]
pub struct Root {
    pub path: PathBuf,
    pub read_only: bool,
    /// Relative paths start in the first folder.
    pub is_first: bool,
    /// It is itself a git folder, as that of a repository above the workspace is.
    pub is_git_folder: bool,
    /// The open folder, and its identity.
    handle: Mutex<(Arc<Folder>, u64)>,
}

#[derive(Debug, Default)]
pub struct Workspace {
    pub roots: Vec<Arc<Root>>,
}

/// A path below a root, with no link on the way.
#[derive(Clone, Debug)]
pub struct Place {
    pub root: Arc<Root>,
    pub path: PathBuf,
}

/// What the last part of a path names.
#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    /// What it leads to, if it is a link.
    Followed,
    /// The entry itself.
    Entry,
    /// A name that is to be given, spelled just so.
    NewName,
}

/// Where a path led.
pub struct Located {
    place: Result<Place, String>,
    /// The links on the way, under the names that they gave it. Rules hold for these too.
    aliases: Vec<Place>,
}

impl Root {
    pub fn open(path: &Path, read_only: bool, is_first: bool) -> io::Result<Arc<Self>> {
        let path = real(path)?;
        path.to_str()
            .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        Ok(Arc::new(Self {
            handle: Mutex::new(open_handle(&path)?),
            is_git_folder: path.join("HEAD").is_file()
                && path.join("objects").is_dir()
                && path.join("refs").is_dir(),
            path,
            read_only,
            is_first,
        }))
    }

    /// Keeps other changes out, from this process and others, until the lock is dropped.
    pub fn lock(&self) -> io::Result<Lock> {
        self.handle()?.lock()
    }

    /// The folder that has the path now. Rules go by the path, so a folder that was moved away no longer counts.
    pub fn handle(&self) -> io::Result<Arc<Folder>> {
        let gone = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!(
                "the workspace folder {} is gone ({cause}); put a folder there, or restart the server",
                self.path.display()
            ))
        };
        let found = status_of(&self.path).map_err(|error| gone(&error))?;
        let mut handle = self.handle.lock();
        if handle.1 != found.identity {
            if real(&self.path)? != self.path {
                return Err(gone(&"a link is in its place"));
            }
            *handle = open_handle(&self.path).map_err(|error| gone(&error))?;
        }
        Ok(handle.0.clone())
    }

    pub fn at(self: &Arc<Self>, path: impl Into<PathBuf>) -> Place {
        Place {
            root: self.clone(),
            path: path.into(),
        }
    }
}

fn open_handle(path: &Path) -> io::Result<(Arc<Folder>, u64)> {
    // In this order, a swap between the two is noticed at the next use.
    let identity = status_of(path)?.identity;
    Ok((Arc::new(Folder::open(path)?), identity))
}

/// A name as it looks: with one kind of space, and one way to write an accent.
fn as_it_looks(name: &str) -> String {
    name.nfc()
        .map(|letter| if letter.is_whitespace() { ' ' } else { letter })
        .collect()
}

/// Locks the folders of these places, in an order that cannot deadlock.
pub fn lock<'a>(places: impl IntoIterator<Item = &'a Place>) -> io::Result<Vec<Lock>> {
    let roots: std::collections::BTreeMap<_, _> = places
        .into_iter()
        .map(|place| (&place.root.path, &place.root))
        .collect();
    roots.values().map(|root| root.lock()).collect()
}

impl Workspace {
    pub fn open(folders: &[(PathBuf, bool)]) -> Result<Self, String> {
        let open = |(index, (path, read_only)): (usize, &(PathBuf, bool))| {
            Root::open(&expand_home(&path.to_string_lossy()), *read_only, index == 0).map_err(|error| {
                format!(
                    "cannot use {} as a workspace: {error}. Name an existing folder with --workspace",
                    path.display()
                )
            })
        };
        Ok(Self {
            roots: folders
                .iter()
                .enumerate()
                .map(open)
                .collect::<Result<_, _>>()?,
        })
    }

    /// The innermost folder that holds the path. Of two equal ones, the read-only one counts.
    pub fn place(&self, absolute: &Path) -> Option<Place> {
        let inside = self
            .roots
            .iter()
            .filter_map(|root| Some(root.at(absolute.strip_prefix(&root.path).ok()?)));
        inside.max_by_key(|place| (place.root.path.as_os_str().len(), place.root.read_only))
    }

    /// The one entry of the workspace that looks like a missing `path`. A model cannot type the narrow space in the
    /// name of a screenshot, or tell the two ways to write `é` apart.
    fn look_alike(&self, path: &Path) -> Option<PathBuf> {
        let name = path.file_name()?.to_str()?;
        if name.bytes().all(|byte| byte.is_ascii_graphic()) || path.symlink_metadata().is_ok() {
            return None;
        }
        let (wanted, mut found) = (as_it_looks(name), Vec::new());
        let parent = self.place(path)?.parent()?.open_folder().ok()?;
        let listed = parent.each_entry(|name, _| {
            if name
                .to_str()
                .is_some_and(|name| as_it_looks(name) == wanted)
            {
                found.push(path.with_file_name(name));
            }
        });
        found.pop().filter(|_| listed.is_ok() && found.is_empty())
    }

    /// Follows links on the way. Parts that do not exist are taken as written.
    pub fn locate(&self, given: &str, last: Last) -> Result<Located, Fault> {
        if given.len() > LONGEST_PATH || given.contains('\0') {
            return Err(Fault::Invalid(format!(
                "a path has at most {LONGEST_PATH} bytes, and no NUL among them"
            )));
        }
        let first = self
            .roots
            .first()
            .ok_or_else(|| Fault::Invalid("there is no workspace".into()))?;
        let parts = |path: &Path| {
            plain(path)
                .components()
                .rev()
                .map(|part| part.as_os_str().to_owned())
                .collect::<Vec<OsString>>()
        };
        let (mut reached, mut ahead, mut aliases, mut links) = (
            first.path.clone(),
            parts(&expand_home(given)),
            Vec::new(),
            0,
        );
        while let Some(name) = ahead.pop() {
            match Path::new(&name).components().next() {
                Some(Component::ParentDir) => {
                    reached.pop();
                }
                Some(Component::Normal(_)) => {
                    if let Some(flaw) = name.to_str().and_then(flaw) {
                        return Err(Fault::Invalid(format!(
                            "`{given}` is no usable path: {flaw}"
                        )));
                    }
                    reached.push(&name);
                    if (last != Last::NewName || !ahead.is_empty())
                        && let Some(stored) = self.look_alike(&reached)
                    {
                        reached = stored;
                    }
                    if let Err(error) = spell_as_stored(&mut reached)
                        && let Some(place) = self.place(&reached)
                    {
                        return Err(place.explain(&error));
                    }
                    let Some(target) = (last == Last::Followed || !ahead.is_empty())
                        .then(|| reached.read_link().ok())
                        .flatten()
                    else {
                        continue;
                    };
                    links += 1;
                    if links > MOST_LINKS {
                        return Err(Fault::Invalid(format!(
                            "`{given}` leads through a loop of links"
                        )));
                    }
                    if !ahead.iter().any(|name| name == "..") {
                        aliases.extend(
                            self.place(
                                &reached
                                    .iter()
                                    .chain(ahead.iter().rev().map(OsString::as_os_str))
                                    .collect::<PathBuf>(),
                            ),
                        );
                    }
                    reached.pop();
                    ahead.extend(parts(&target));
                }
                // Even a look at another drive or a network share could reach another machine.
                Some(Component::Prefix(_)) => {
                    let is_named = |own: &Component<'_>| {
                        text(own.as_ref()).eq_ignore_ascii_case(&text(name.as_ref()))
                    };
                    match self
                        .roots
                        .iter()
                        .filter_map(|root| root.path.components().next())
                        .find(is_named)
                    {
                        Some(own) => reached = own.as_os_str().into(),
                        None => {
                            return Ok(Located {
                                place: Err(given.to_owned()),
                                aliases,
                            });
                        }
                    }
                }
                Some(Component::RootDir) => reached.push(&name),
                _ => {}
            }
        }
        // The path as given is all that the agent learns about the outside.
        Ok(Located {
            place: self.place(&reached).ok_or_else(|| given.to_owned()),
            aliases,
        })
    }
}

impl Located {
    pub fn effects(&self, effect: impl Fn(&Place) -> Effect) -> Vec<Effect> {
        match &self.place {
            Ok(place) => [place]
                .into_iter()
                .chain(&self.aliases)
                .map(effect)
                .collect(),
            Err(_) => Vec::new(),
        }
    }

    /// The place, or else the effect for which the gate will deny the call.
    pub fn place(&self, verb: Verb) -> Result<Place, Box<Effect>> {
        self.place.clone().map_err(|path| {
            let resource = Resource::Outside { path };
            let effect = if verb == Verb::Read {
                Effect::read(resource)
            } else {
                Effect::world(verb, resource)
            };
            Box::new(effect.noting("outside the workspace"))
        })
    }
}

impl Place {
    pub fn absolute(&self) -> PathBuf {
        if self.is_root() {
            self.root.path.clone()
        } else {
            self.root.path.join(&self.path)
        }
    }

    pub fn is_root(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    #[must_use]
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        if name.as_ref().as_os_str().is_empty() {
            self.clone()
        } else {
            self.root.at(self.path.join(name))
        }
    }

    /// For something in a git folder: that folder's absolute path, and what it is there.
    pub fn git_part(&self) -> Option<(PathBuf, Part)> {
        let (folder, part) = Part::of(&self.path, self.root.is_git_folder)?;
        Some((self.root.at(folder).absolute(), part))
    }

    pub fn resource(&self) -> Resource {
        Resource::File {
            path: text(&self.absolute()).into_owned(),
            root: self.root.path.as_os_str().len(),
        }
    }

    pub fn read(&self) -> Effect {
        Effect::read(self.resource())
    }

    /// Until more is known, a removal counts as a loss.
    pub fn effect(&self, verb: Verb) -> Effect {
        self.change(verb, verb == Verb::Delete)
    }

    pub fn change(&self, verb: Verb, loses_work: bool) -> Effect {
        let effect = if loses_work {
            Effect::world(verb, self.resource())
        } else {
            Effect::modifying(verb, self.resource())
        };
        effect.risking(self.root.read_only.then_some(Hazard::ReadOnlyFolder))
    }

    /// Goes there from the root's handle, refusing any link that has been swapped in since it was located.
    fn reach<T>(&self, open: fn(&Folder, &OsStr) -> io::Result<T>) -> io::Result<T> {
        let (root, mut folder) = (self.root.handle()?, None::<Folder>);
        for name in self.path.parent().into_iter().flatten() {
            folder = Some(folder.as_ref().unwrap_or(&root).folder(name)?);
        }
        open(
            folder.as_ref().unwrap_or(&root),
            self.path.file_name().unwrap_or(".".as_ref()),
        )
    }

    /// For reading.
    pub fn open(&self) -> io::Result<File> {
        self.reach(Folder::file)
    }

    pub fn open_folder(&self) -> io::Result<Folder> {
        self.reach(Folder::folder)
    }

    pub fn parent(&self) -> Option<Self> {
        self.path.parent().map(|parent| self.root.at(parent))
    }

    /// The folder that holds it, and its name there.
    pub fn open_parent(&self) -> io::Result<(Folder, &OsStr)> {
        let (parent, name) = self
            .parent()
            .zip(self.path.file_name())
            .ok_or_else(|| io::Error::other("it is the workspace folder itself"))?;
        Ok((parent.open_folder()?, name))
    }

    pub fn exists(&self) -> bool {
        self.absolute().symlink_metadata().is_ok()
    }

    /// What went wrong, and what to do about it.
    pub fn explain(&self, error: &io::Error) -> Fault {
        Fault::Invalid(match error.kind() {
            io::ErrorKind::NotFound => format!(
                "no file `{self}`{}",
                self.similar()
                    .unwrap_or_else(|| "; list_files shows what there is".into())
            ),
            io::ErrorKind::NotADirectory => {
                format!("`{self}`: a part of this path is a file or a link, not a folder")
            }
            io::ErrorKind::InvalidInput => format!("`{self}`: {error}"),
            _ => return Fault::Failed(format!("cannot use `{self}`: {error}")),
        })
    }

    fn similar(&self) -> Option<String> {
        let parent = self.parent()?;
        let Ok(entries) = std::fs::read_dir(parent.absolute()) else {
            return parent.similar();
        };
        let names = entries
            .flatten()
            .take(5000)
            .map(|entry| entry.file_name().to_string_lossy().into_owned());
        let hint = suggestion(&self.path.file_name()?.to_string_lossy(), names);
        Some(format!(
            "; did you mean `{}`?",
            parent.join(hint.split('`').nth(1)?)
        ))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.root.is_first, self.is_root()) {
            (true, true) => f.write_str("."),
            (true, false) => f.write_str(&text(&self.path)),
            (false, _) => f.write_str(&text(&self.absolute())),
        }
    }
}
