//! Whether something can be removed or discarded with no loss: the run made it, or git can give it back.
//!
//! Whatever cannot be found out counts as a person's only copy.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::node::{self, Node};
use super::own::{Base, Own};
use super::workspace::Place;
use crate::gate::Context;
use crate::platform::Kind;
use crate::tools::git::{Git, Opened, Repositories, Version};

/// Up to this size, a file with CRLF is also sought with LF, as git may store it.
const CONVERTED_BYTES: u64 = 4_000_000;

pub struct Spare<'a> {
    context: &'a Context,
    own: OnceCell<Own>,
    pub repositories: Repositories,
}

/// The ids under which git could have stored this content.
pub fn ids_of(git: &Git, length: u64, mut content: impl Read) -> io::Result<Vec<String>> {
    if length > CONVERTED_BYTES {
        return Ok(vec![git.id_of(length, &mut content)?]);
    }
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes)?;
    let mut ids = vec![git.id_of(bytes.len() as u64, &mut bytes.as_slice())?];
    if let Some(text) = std::str::from_utf8(&bytes)
        .ok()
        .filter(|text| text.contains("\r\n"))
    {
        let text = super::text::without_crlf(text);
        ids.push(git.id_of(text.len() as u64, &mut text.as_bytes())?);
    }
    Ok(ids)
}

impl<'a> Spare<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            own: OnceCell::new(),
            repositories: Repositories::new(&context.guard.state_dir),
        }
    }

    pub fn own(&self) -> &Own {
        self.own.get_or_init(|| {
            self.context
                .run_journal()
                .and_then(|journal| Own::of(&journal))
                .unwrap_or_default()
        })
    }

    /// For each of these files and links, whether its present content is spare.
    pub fn sift(&mut self, places: &[&Place]) -> Vec<bool> {
        let mut spare = vec![false; places.len()];
        let mut questions = BTreeMap::<PathBuf, (Rc<Opened>, Vec<usize>, Vec<Version>)>::new();
        for (index, (place, is_spare)) in places.iter().zip(&mut spare).enumerate() {
            if self.context.stop.is_cancelled() {
                break;
            }
            let base = self.base(place);
            *is_spare = matches!(base, Some(Base::Nothing));
            let path = place.absolute();
            let opened = (!*is_spare && place.git_part().is_none())
                .then(|| self.repositories.holding(&path));
            let Some(opened) = opened.flatten() else {
                continue;
            };
            let Ok(ids) = Self::candidates(place, base, &opened) else {
                continue;
            };
            if !ids.is_empty() {
                let top = opened.git.repository.top.clone();
                let (_, indexes, versions) = questions
                    .entry(top)
                    .or_insert_with(|| (opened, Vec::new(), Vec::new()));
                indexes.push(index);
                versions.push(Version { path, ids });
            }
        }
        for (opened, indexes, versions) in questions.into_values() {
            for (index, is_kept) in indexes
                .into_iter()
                .zip(opened.can_give_back(&versions).unwrap_or_default())
            {
                if let Some(is_spare) = spare.get_mut(index) {
                    *is_spare = is_kept;
                }
            }
        }
        spare
    }

    /// What the run began with at this place, if what is there now is what the run left.
    fn base(&self, place: &Place) -> Option<Base> {
        let trace = self.own().trace(&place.absolute())?;
        let now = Node::at(place, node::status(place).ok()?.as_ref(), |_| Ok(())).ok()?;
        trace.now.has_content_of(&now).then(|| trace.base.clone())
    }

    /// If git has one of these ids for the place, nothing of a person's is lost.
    fn candidates(place: &Place, base: Option<Base>, opened: &Opened) -> io::Result<Vec<String>> {
        let mut ids = Vec::new();
        if let Some(Base::File(blobs, blob)) = base {
            ids.extend(ids_of(&opened.git, blob.length, blobs.read(blob)?)?);
        }
        // Hashing takes time, and git has an untracked file only if this very call commits or stashes it.
        if !opened.moves_refs() && opened.tracks(&place.absolute()) != Some(true) {
            return Ok(ids);
        }
        match node::status(place)?.map(|status| (status.kind, status.size)) {
            Some((Kind::File, size)) => ids.extend(ids_of(&opened.git, size, place.open()?)?),
            Some((Kind::Link, _)) => {
                let target = place
                    .absolute()
                    .read_link()?
                    .into_os_string()
                    .into_encoded_bytes();
                ids.extend(ids_of(&opened.git, target.len() as u64, target.as_slice())?);
            }
            Some((Kind::Folder | Kind::Channel | Kind::Device, _)) | None => {}
        }
        Ok(ids)
    }

    /// An empty folder holds no text, but a person may have a use for it, unless the run made it or emptied it.
    pub fn is_spare_when_empty(&self, folder: &Path) -> bool {
        self.own().has_made(folder) || self.own().has_worked_in(folder)
    }
}

/// Carries the fate of removed entries up to their folders. Each must come after all that it held.
#[derive(Default)]
pub struct Folders(HashMap<PathBuf, bool>);

impl Folders {
    /// Whether all that the folder held is spare. `None` if it held nothing.
    pub fn held_only_spare(&mut self, folder: &Path) -> Option<bool> {
        self.0.remove(folder)
    }

    pub fn note(&mut self, path: &Path, is_spare: bool) {
        *self
            .0
            .entry(path.parent().unwrap_or(path).into())
            .or_insert(true) &= is_spare;
    }
}
