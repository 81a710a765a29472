//! Finding what a command must not see in a folder, in one walk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::stand_in::{StandIn, Veil};
use crate::effect::text::read_text;
use crate::gate::{Context, Fault, settings};
use crate::platform::Kind;
use crate::tools::files::walk::Walk;
use crate::tools::files::workspace::{Place, Root};
use crate::tools::git::{Part, Repositories, Repository};

const LARGEST_STAND_IN: u64 = 1_000_000;

pub enum Finding {
    /// A folder, socket or pipe.
    Closed(Place, Kind),
    File(Place, Veil),
    /// The index of a repository.
    Index(Place),
}

/// A file of which a command sees a stand-in.
pub struct Hidden {
    pub place: Place,
    pub veil: Veil,
    pub stand_in: StandIn,
    /// Its path from the top of its repository.
    pub name_in_git: PathBuf,
    pub is_tracked: bool,
}

impl Finding {
    pub fn place(&self) -> &Place {
        match self {
            Self::Closed(place, _) | Self::File(place, _) | Self::Index(place) => place,
        }
    }
}

pub fn find(root: &Arc<Root>, depth: usize, context: &Context) -> Result<Vec<Finding>, Fault> {
    let name_filter = context.name_filter(None);
    let walk = Walk {
        depth,
        name_filter: Some(&name_filter),
        ..Walk::whole(&context.stop)
    };
    let found = walk.run(&root.at(""), Vec::new, |found, entry| {
        let (place, name) = (|| root.at(entry.path), || entry.path.to_string_lossy());
        let is_guarded = entry.suspect && entry.kind != Kind::Link && {
            context.saw(None, &place().read());
            !context.may_read(&place().read())
        };
        let part = || Part::of(entry.path, root.is_git_folder).map(|(_, part)| part);
        found.extend(match entry.kind {
            Kind::File if is_guarded => {
                let shows_settings =
                    settings::is_dotenv(&name()) && context.hides_only_secrets(&place().read());
                Some(Finding::File(
                    place(),
                    if shows_settings {
                        Veil::Variables
                    } else {
                        Veil::Whole
                    },
                ))
            }
            Kind::File if entry.name == "index" && part() == Some(Part::Index) => {
                Some(Finding::Index(place()))
            }
            Kind::File if settings::is_mixed(&name()) => {
                Some(Finding::File(place(), Veil::Secrets))
            }
            kind => (is_guarded || kind == Kind::Channel).then(|| Finding::Closed(place(), kind)),
        });
        // Objects are many, and their names are hashes.
        !is_guarded && (entry.name != "objects" || part() != Some(Part::Object))
    });
    context.check_stop()?;
    Ok(found?.into_iter().flatten().collect())
}

/// Asks git only if the index has the name, or is of a form in which a name need not stand whole.
fn is_tracked(
    path: &Path,
    name: &Path,
    repository: &Repository,
    repositories: &mut Repositories,
) -> bool {
    let index = fs::read(repository.index()).unwrap_or_default();
    let has = |bytes: &[u8]| memchr::memmem::find(&index, bytes).is_some();
    (has(&[name.as_os_str().as_encoded_bytes(), b"\0"].concat())
        || index.get(7) == Some(&4)
        || has(b"link\0\0"))
        && repositories
            .holding(path)
            .is_some_and(|opened| opened.tracks(path) == Some(true))
}

impl Hidden {
    /// `None` for a file of settings without secrets.
    pub fn of(place: Place, mut veil: Veil, repositories: &mut Repositories) -> Option<Self> {
        let path = place.absolute();
        let size = path
            .symlink_metadata()
            .map_or(u64::MAX, |status| status.len());
        let mut text = String::new();
        if veil != Veil::Whole {
            match (size < LARGEST_STAND_IN).then(|| read_text(&path)) {
                Some(Ok(read)) => text = read,
                Some(Err(_)) | None => veil = Veil::Whole,
            }
        }
        let mut stand_in = StandIn::of(veil, &text)?;
        let repository = Repository::around(path.parent()?);
        let name = repository
            .as_ref()
            .and_then(|repository| path.strip_prefix(&repository.top).ok())
            .unwrap_or(&place.path);
        let is_tracked = size < LARGEST_STAND_IN
            && repository
                .is_some_and(|repository| is_tracked(&path, name, &repository, repositories));
        if is_tracked {
            stand_in = stand_in.with_size(size as usize, veil, &text);
        }
        Some(Self {
            name_in_git: name.into(),
            place,
            veil,
            stand_in,
            is_tracked,
        })
    }
}
