//! The past versions of guarded files, which git prints as readily as any other.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::effect::text::cut;
use crate::effect::{Effect, Resource};
use crate::gate::{Context, settings};
use crate::platform::disk::create_private_dir;
use crate::platform::folder::status_of;
use crate::policy::Decision;
use crate::store::{FORMAT, read_json, sha256, write_json};
use crate::tools::files::workspace::Workspace;
use crate::tools::git::{Git, Pending, Refs, Repository};

const LARGEST_VERSION: u64 = 1_000_000;
const MOST_BYTES: u64 = 64_000_000;

/// What has been found in a repository under one policy. Only new commits are searched again.
#[derive(Default, Serialize, Deserialize)]
struct Searched {
    v: u32,
    /// Changes with any ref and with the index.
    state: String,
    commits: BTreeSet<String>,
    /// Each a path and an object.
    versions: BTreeSet<(String, String)>,
}

fn has_secrets(name: &Path, top: &Path, workspace: &Workspace, context: &Context) -> bool {
    let path = top.join(name);
    let outside = || {
        Effect::read(Resource::File {
            path: path.to_string_lossy().into_owned(),
            root: top.as_os_str().len(),
        })
    };
    let read = workspace
        .place(&path)
        .map_or_else(outside, |place| place.read());
    context.guard.judge("run_command", None, &[read]).decision != Decision::Allow
}

impl Searched {
    fn bring_up_to_date(
        &mut self,
        git: &Git,
        mut commits: BTreeSet<String>,
        workspace: &Workspace,
        context: &Context,
    ) -> io::Result<()> {
        let repository = &git.repository;
        commits.extend(Refs::logged(repository));
        let new = commits.difference(&self.commits).cloned().collect();
        let committed = git
            .history(&new, &self.commits, &[])?
            .into_iter()
            .filter_map(|change| Some((change.path, change.new?)));
        let staged = git
            .entries(&repository.index())?
            .into_iter()
            .map(|entry| (entry.path, entry.id));
        let name_filter = context.guard.policy.name_filter(None);
        for (path, id) in committed.chain(staged) {
            let name = path.to_string_lossy();
            if settings::is_mixed(&name)
                || (name_filter.passes_path(&repository.top.join(&path))
                    && has_secrets(&path, &repository.top, workspace, context))
            {
                self.versions.insert((name.into_owned(), id));
            }
        }
        self.commits = commits;
        Ok(())
    }
}

/// Each version with the path that it had.
pub fn versions(
    repository: &Repository,
    workspace: &Workspace,
    context: &Context,
) -> io::Result<Vec<(String, Vec<u8>)>> {
    let (guard, tips) = (&context.guard, Refs::of(repository, &Pending::new()).tips());
    let roots: Vec<_> = workspace.roots.iter().map(|root| &root.path).collect();
    let name = sha256(
        format!(
            "{:?} {roots:?} {} {}",
            repository.own,
            crate::store::sha256_of_json(&guard.policy.texts()),
            env!("CARGO_PKG_VERSION")
        )
        .as_bytes(),
    );
    let folder = guard.state_dir.join("workspaces");
    let file = folder.join(format!("{}.history.json", cut(&name, 24)));
    let stamps = [repository.index(), repository.own.join("logs/HEAD")]
        .map(|path| status_of(&path).ok().map(|status| status.stamp()));
    let state = sha256(format!("{tips:?} {stamps:?}").as_bytes());

    let known = read_json::<Searched>(&file).ok().flatten();
    let mut searched = known.filter(|known| known.v == FORMAT).unwrap_or(Searched {
        v: FORMAT,
        ..Searched::default()
    });
    if searched.state == state && searched.versions.is_empty() {
        return Ok(Vec::new());
    }
    let git = Git::open(repository, &guard.state_dir)?;
    if searched.state != state {
        searched.bring_up_to_date(&git, tips, workspace, context)?;
        searched.state = state;
        // Without it, the next command only waits longer.
        let _ = create_private_dir(&folder).and_then(|()| write_json(&file, &searched));
    }
    let sizes = git.look_up(
        &searched
            .versions
            .iter()
            .map(|(_, id)| id.clone())
            .collect::<Vec<_>>(),
    )?;
    // The small ones first, as those are the files that hold keys.
    let mut wanted: Vec<(u64, String)> = sizes.into_values().map(|(id, size)| (size, id)).collect();
    wanted.sort();
    let (mut ids, mut bytes) = (Vec::new(), 0);
    for (size, id) in wanted {
        bytes += size;
        ids.extend((size <= LARGEST_VERSION && bytes <= MOST_BYTES).then_some(id));
    }
    let contents = git.contents(&ids)?;
    Ok(searched
        .versions
        .into_iter()
        .filter_map(|(path, id)| Some((path, contents.get(&id)?.clone())))
        .collect())
}
