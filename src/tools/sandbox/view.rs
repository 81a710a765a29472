//! What a command gets to see: its folders, and what stands in for the files that are hidden in them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::environment;
use super::hidden::{self, Finding, Hidden};
use super::outer::Above;
use super::scratch::Scratch;
use super::stand_in::NOTICE;
use crate::gate::{Context, Fault};
use crate::platform::folder::{status_of, status_of_file};
use crate::tools::files::workspace::{Place, Root, Workspace};
use crate::tools::git::Repositories;

const MOST_HIDDEN: usize = 2000;

#[derive(Default)]
pub struct View {
    pub roots: Vec<Arc<Root>>,
    /// Toolchains, and the files above the workspace that git needs.
    pub read_only: Vec<PathBuf>,
    /// Each a stand-in, and the path that it covers.
    pub covers: Vec<(PathBuf, PathBuf)>,
    pub environment: BTreeMap<String, String>,
    pub hidden: Vec<Hidden>,
    /// For each of those, the file that a command opens.
    pub stand_ins: Vec<PathBuf>,
    /// Each repository's index as it was at the start, with its stamp. git never writes an index in place.
    pub indexes: HashMap<PathBuf, (File, String)>,
    /// Each with the index that was staged for it, and that file's stamp.
    pub(super) above: Vec<(Above, PathBuf, String)>,
}

/// What a view is made for.
pub struct Scene<'a> {
    pub workspace: &'a Workspace,
    pub scratch: &'a Scratch,
    pub has_overlay: bool,
    /// The files with secrets that a person has let this command see.
    pub revealed: &'a [Place],
}

impl Scene<'_> {
    /// Where a file lies that the command finds as if it had written it. Unlike a cover, it can be replaced.
    fn stage(&self, place: &Place) -> io::Result<Option<PathBuf>> {
        let index = self
            .workspace
            .roots
            .iter()
            .position(|root| Arc::ptr_eq(root, &place.root));
        let Some(index) = index.filter(|_| self.has_overlay && !place.root.read_only) else {
            return Ok(None);
        };
        let (mut staged, mut real) = (self.scratch.upper(index), place.root.path.clone());
        for name in place.path.parent().into_iter().flatten() {
            staged.push(name);
            real.push(name);
            fs::create_dir_all(&staged)?;
            fs::set_permissions(&staged, real.symlink_metadata()?.permissions())?;
        }
        Ok(Some(self.scratch.upper(index).join(&place.path)))
    }
}

impl View {
    pub fn prepare(scene: &Scene<'_>, context: &Context) -> Result<Self, Fault> {
        let (policy, own) = (&context.guard.policy, scene.scratch.path.join("own"));
        let mut toolchains = Vec::new();
        for path in &policy.sandbox.read_only {
            toolchains.push(Root::open(&policy.resolve(path), true, false).map_err(|error| {
                Fault::Failed(format!("cannot use the sandbox's read_only folder {path}: {error}. The user must correct the policy"))
            })?);
        }
        let read_only: Vec<PathBuf> = toolchains.iter().map(|root| root.path.clone()).collect();
        let environment = environment::variables(&policy.sandbox, &read_only);
        let mut view = Self {
            roots: scene.workspace.roots.clone(),
            read_only,
            environment,
            ..Self::default()
        };
        let [notice, folder] = ["notice", "folder"].map(|name| own.join(name));
        fs::create_dir_all(&folder)?;
        fs::write(&notice, NOTICE)?;
        let blank = |is_folder: bool| {
            if is_folder {
                folder.clone()
            } else {
                notice.clone()
            }
        };

        let mut findings = Vec::new();
        for root in &scene.workspace.roots {
            // What lies in an inner workspace folder is found from there.
            let is_own = |place: &Place| {
                scene
                    .workspace
                    .place(&place.absolute())
                    .is_some_and(|own| Arc::ptr_eq(&own.root, root))
            };
            findings.extend(
                hidden::find(root, usize::MAX, context)?
                    .into_iter()
                    .filter(|finding| is_own(finding.place())),
            );
        }
        // A toolchain is large, and keeps its credentials near the top.
        for root in &toolchains {
            findings.extend(hidden::find(root, 1, context)?);
        }
        let (mut repositories, mut closed) =
            (Repositories::new(&context.guard.state_dir), Vec::new());
        for finding in findings {
            match finding {
                Finding::Closed(place, kind) => {
                    view.covers.push((blank(kind.is_dir()), place.absolute()));
                    closed.push(place.path);
                }
                Finding::File(place, _)
                    if scene
                        .revealed
                        .iter()
                        .any(|shown| shown.absolute() == place.absolute()) =>
                {
                    closed.push(place.path);
                }
                Finding::File(place, veil) => {
                    view.hidden
                        .extend(Hidden::of(place, veil, &mut repositories))
                }
                Finding::Index(place) => {
                    let file = place
                        .open()
                        .and_then(|file| Ok((status_of_file(&file)?.stamp(), file)));
                    view.indexes.extend(
                        file.ok()
                            .map(|(stamp, file)| (place.absolute(), (file, stamp))),
                    );
                }
            }
            if view.covers.len() + view.hidden.len() > MOST_HIDDEN {
                return Err(Fault::Failed(format!(
                    "the policy guards more than {MOST_HIDDEN} files in the workspace, too many to hide one by one; it should guard their folder"
                )));
            }
        }
        view.write_stand_ins(scene, &own)?;
        for path in context.guard.protected_paths() {
            let is_mounted = path.starts_with("/usr")
                || view.read_only.iter().any(|root| path.starts_with(root));
            if is_mounted
                && path.exists()
                && !path.is_symlink()
                && view
                    .covers
                    .iter()
                    .all(|(_, covered)| !path.starts_with(covered))
            {
                view.covers.push((blank(path.is_dir()), path.to_owned()));
            }
        }
        view.add_repositories_above(scene, &own, context)?;
        environment::write_git_files(&own, &view.hidden, &closed)?;
        Ok(view)
    }

    fn write_stand_ins(&mut self, scene: &Scene<'_>, own: &Path) -> io::Result<()> {
        for (number, hidden) in self.hidden.iter().enumerate() {
            // git must be able to replace a file that it tracks, or a checkout would stop half way.
            let staged = if hidden.is_tracked {
                scene.stage(&hidden.place)?
            } else {
                None
            };
            let file = staged
                .clone()
                .unwrap_or_else(|| own.join(format!("hidden-{number}")));
            fs::write(&file, &hidden.stand_in.content)?;
            if hidden.is_tracked {
                fs::set_permissions(
                    &file,
                    hidden.place.absolute().symlink_metadata()?.permissions(),
                )?;
            }
            self.covers.extend(
                staged
                    .is_none()
                    .then(|| (file.clone(), hidden.place.absolute())),
            );
            self.stand_ins.push(file);
        }
        Ok(())
    }

    fn add_repositories_above(
        &mut self,
        scene: &Scene<'_>,
        own: &Path,
        context: &Context,
    ) -> Result<(), Fault> {
        let found = Above::find(scene.workspace, &context.guard.state_dir).map_err(|error| {
            Fault::Failed(format!(
                "Not run: cannot read the repository above the workspace: {error}"
            ))
        })?;
        for (number, above) in found.into_iter().enumerate() {
            self.read_only.extend(above.shared.iter().cloned());
            let Some(index) = scene.workspace.place(&above.repository().index()) else {
                continue;
            };
            let staged = scene.stage(&index)?;
            let file = staged
                .clone()
                .unwrap_or_else(|| own.join(format!("index-{number}")));
            if !above.write_index(&file)? {
                // The command may still stage something outside.
                self.above.push((above, file, String::new()));
            } else if staged.is_some() {
                self.above
                    .push((above, file.clone(), status_of(&file)?.stamp()));
            } else {
                self.covers.push((file, index.absolute()));
            }
        }
        Ok(())
    }

    /// Takes back what was staged only for the command's sake.
    pub fn clear_away(&self, workspace: &Workspace, scratch: &Scratch) -> Result<(), Fault> {
        for (above, index, stamp) in &self.above {
            // The command could have put a link on the way, and nothing is written through one.
            if !crate::platform::path::real(index).is_ok_and(|real| {
                real == *index && real.starts_with(&scratch.path) && real.is_file()
            }) {
                continue;
            }
            if status_of(index)?.stamp() == *stamp {
                fs::remove_file(index)?;
            } else {
                above.take_index(index, workspace)?;
            }
        }
        Ok(())
    }

    pub fn hidden_at(&self, place: &Place) -> Option<&Hidden> {
        self.hidden.iter().find(|hidden| {
            hidden.place.path == place.path && hidden.place.root.path == place.root.path
        })
    }

    /// Whether a file has the content of a stand-in, and so lacks what its name promises.
    pub fn is_stand_in(&self, path: &Path, size: u64) -> bool {
        let contents = self
            .hidden
            .iter()
            .map(|hidden| hidden.stand_in.content.as_str())
            .chain([NOTICE]);
        let mut alike = contents
            .filter(|content| size > 2 && content.len() as u64 == size)
            .peekable();
        alike.peek().is_some()
            && fs::read(path).is_ok_and(|found| alike.any(|content| content.as_bytes() == found))
    }
}
