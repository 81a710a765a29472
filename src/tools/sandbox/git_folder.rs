//! Weighing what a command changes in git's own folder.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::commits::{Fate, Inquiry};
use super::item::Item;
use crate::effect::Verb;
use crate::tools::files::ignores::repository_of;
use crate::tools::files::node::Node;
use crate::tools::files::own::Own;
use crate::tools::files::spare::Spare;
use crate::tools::files::workspace::Workspace;
use crate::tools::git::{Git, Opened, Part, Repository, Staging};

/// `git gc` itself leaves younger objects alone, a day aside.
const PRUNED_AFTER: Duration = Duration::from_secs(13 * 86_400);

/// The folder with the objects and refs that each git folder among the changes uses.
fn common_folders(items: &[Item]) -> HashMap<PathBuf, PathBuf> {
    let folders: HashSet<&PathBuf> = items
        .iter()
        .filter_map(|item| Some(&item.git.as_ref()?.0))
        .collect();
    folders
        .into_iter()
        .map(|own| (own.clone(), Repository::of_git_folder(own, own).common))
        .collect()
}

/// The new objects and the changes to refs, by the common folder of their repository.
pub fn stagings(items: &[Item]) -> HashMap<PathBuf, Staging> {
    let (commons, mut stagings) = (common_folders(items), HashMap::<PathBuf, Staging>::new());
    for item in items.iter().filter(|item| !item.staged.after.is_folder()) {
        let Some((common, part)) = item
            .git
            .as_ref()
            .and_then(|(own, part)| Some((commons.get(own)?, part)))
        else {
            continue;
        };
        let (staging, path) = (
            stagings.entry(common.clone()).or_default(),
            item.place.absolute(),
        );
        match (part, path.strip_prefix(common.join("objects"))) {
            (Part::Object, Ok(name)) if item.staged.after.sha256().is_some() => {
                staging.objects.insert(name.into(), item.source.clone());
            }
            (Part::Ref | Part::Operation, _) => {
                let text = item
                    .staged
                    .after
                    .sha256()
                    .and_then(|_| fs::read(&item.source).ok());
                staging.refs.insert(
                    path,
                    text.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
                );
            }
            _ => {}
        }
    }
    stagings
}

/// Each line of a configuration with its section, but for those that say which branch follows which.
fn without_branches(config: &str) -> Option<Vec<(&str, &str)>> {
    let (mut rest, mut section) = (Vec::new(), "");
    let is_plain = |text: &str| {
        text.chars()
            .all(|letter| letter.is_alphanumeric() || "._-/+@#".contains(letter))
    };
    for line in config
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        // Such a line goes on in the next.
        if line.ends_with('\\') {
            return None;
        }
        if line.starts_with('[') {
            section = line;
        }
        let is_branch = section
            .strip_prefix("[branch \"")
            .and_then(|name| name.strip_suffix("\"]"))
            .is_some_and(is_plain);
        let is_harmless = match line.split_once(" = ") {
            // With a slash it would be a path or a URL.
            Some(("remote" | "pushRemote", name)) => is_plain(name) && !name.contains('/'),
            Some(("merge" | "rebase" | "vscode-merge-base" | "gh-merge-base", value)) => {
                is_plain(value)
            }
            Some(_) | None => line == section,
        };
        if !is_branch {
            rest.push((section, line));
        } else if !is_harmless {
            rest.push(("branch", line));
        }
    }
    Some(rest)
}

fn is_branch_setting(item: &Item) -> bool {
    let text = |bytes: Option<Vec<u8>>| String::from_utf8(bytes?).ok();
    text(item.old_content())
        .zip(text(item.new_content()))
        .is_some_and(|(old, new)| {
            without_branches(&old).is_some_and(|old| Some(old) == without_branches(&new))
        })
}

/// Whether the objects that stay and the new ones are all that the repository needs, and none that goes is recent.
fn keeps_objects(
    opened: &Opened,
    items: &[&mut Item],
    own: &Own,
    state_dir: &Path,
) -> io::Result<bool> {
    let (repository, store) = (
        &opened.git.repository,
        opened.git.repository.common.join("objects"),
    );
    let removed: HashSet<PathBuf> = items
        .iter()
        .filter(|item| item.staged.is_removal())
        .map(|item| item.place.absolute())
        .collect();
    let mut files = opened.new_objects().clone();
    for folder in fs::read_dir(&store)?.flatten() {
        for path in fs::read_dir(folder.path())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            if let Some(name) = path
                .strip_prefix(&store)
                .ok()
                .filter(|_| !removed.contains(&path))
            {
                files.entry(name.into()).or_insert_with(|| path.clone());
            }
        }
    }
    files.retain(|name, _| !name.starts_with("info") || name.ends_with("alternates"));
    files.remove(Path::new("pack/multi-pack-index"));
    let mut git = Git::open(repository, state_dir)?;
    git.see_objects(&files, false)?;
    let index = items
        .iter()
        .find(|item| item.place.absolute() == repository.index());
    git.check_whole(
        &opened.after().tips(),
        &index.map_or(repository.index(), |item| item.source.clone()),
    )?;

    let is_recent = |path: &Path| {
        path.metadata()
            .and_then(|status| status.modified())
            .is_ok_and(|time| time.elapsed().unwrap_or_default() < PRUNED_AFTER)
    };
    let mut recent = Vec::new();
    for path in removed
        .iter()
        .filter(|path| path.is_file() && is_recent(path) && !own.has_made(path))
    {
        let id = path
            .strip_prefix(&store)
            .map(|name| name.to_string_lossy().replace('/', ""))
            .unwrap_or_default();
        recent.extend(
            (id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id),
        );
    }
    Ok(git.look_up(&recent)?.len() == recent.len())
}

/// Marks what git removes in its ordinary work as spare, and all that loses something as a risk. Returns the files that
/// are left as the only home of a person's work.
pub fn weigh(
    items: &mut [Item],
    workspace: &Workspace,
    spare: &mut Spare<'_>,
    state_dir: &Path,
) -> Vec<PathBuf> {
    let afterwards: HashMap<PathBuf, (Node, PathBuf)> = items
        .iter()
        .filter(|item| item.is_work())
        .map(|item| {
            (
                item.place.absolute(),
                (item.staged.after.clone(), item.source.clone()),
            )
        })
        .collect();
    let content_afterwards = |path: &Path| {
        let path = match afterwards.get(path) {
            Some((Node::Absent, _)) => return None,
            Some((_, source)) => source,
            None => path,
        };
        let kind = path.symlink_metadata().ok()?.file_type();
        let target = || Some(path.read_link().ok()?.into_os_string().into_encoded_bytes());
        if kind.is_file() {
            fs::read(path).ok()
        } else {
            target()
        }
    };
    let (commons, mut by_common) = (
        common_folders(items),
        BTreeMap::<&PathBuf, Vec<&mut Item>>::new(),
    );
    for item in items.iter_mut() {
        if let Some(common) = item.git.as_ref().and_then(|(own, _)| commons.get(own)) {
            by_common.entry(common).or_default().push(item);
        }
    }
    let mut carriers = Vec::new();
    for (common, mut items) in by_common {
        let is_removed = items
            .iter()
            .any(|item| item.staged.is_removal() && item.place.absolute() == common.join("HEAD"));
        if is_removed || !common.join("HEAD").exists() {
            continue;
        }
        let mut near = workspace
            .roots
            .iter()
            .filter_map(|root| Some(repository_of(root)?.0));
        let repository = near
            .find(|near| near.common == *common)
            .unwrap_or_else(|| Repository::owning(common));
        let opened = spare.repositories.open(&repository);
        let moves_refs = items
            .iter()
            .any(|item| matches!(item.part(), Some(Part::Ref | Part::Operation)));
        let fate = match &opened {
            _ if !moves_refs => Ok(Fate::Kept(Vec::new())),
            Some(opened) => Inquiry {
                opened,
                spare,
                content_afterwards: &content_afterwards,
            }
            .fate(),
            None => Err(io::Error::other("git is not installed")),
        };
        let lost = match fate {
            Ok(Fate::Kept(files)) => {
                carriers.extend(files);
                None
            }
            Ok(Fate::Lost(what)) => Some(what),
            // Without git on the host, a commit must still work.
            Err(_)
                if opened.is_none()
                    && !items
                        .iter()
                        .any(|item| item.staged.is_removal() && item.part() == Some(Part::Ref)) =>
            {
                None
            }
            Err(error) => Some(format!("it could drop commits ({error})")),
        };
        let index = items.iter_mut().find(|item| {
            item.staged.facts.meanings.is_some() && item.place.absolute() == repository.index()
        });
        if let Some((index, opened)) = index.zip(opened.as_ref()) {
            index.staged.facts.risk = match (Inquiry {
                opened,
                spare,
                content_afterwards: &content_afterwards,
            })
            .unstaged_loss(&index.source)
            {
                Ok(path) => path.map(|path| {
                    format!(
                        "it discards what a person has staged for {}",
                        opened.name(&path)
                    )
                }),
                Err(error) => Some(format!("it could discard staged work ({error})")),
            };
        }
        let removes_objects = items
            .iter()
            .any(|item| item.staged.is_removal() && item.part() == Some(Part::Object));
        let keeps_objects = removes_objects
            && opened.is_some_and(|opened| {
                keeps_objects(&opened, &items, spare.own(), state_dir).unwrap_or(false)
            });
        for item in &mut items {
            weigh_one(item, common, lost.as_ref(), keeps_objects);
        }
    }
    carriers
}

fn weigh_one(item: &mut Item, common: &Path, lost: Option<&String>, keeps_objects: bool) {
    let (path, is_removal) = (item.place.absolute(), item.staged.is_removal());
    let is_file = !item.staged.was_folder() && !item.staged.after.is_folder();
    // Without one of these, git no longer knows the folder for its own.
    let is_vital = ["objects", "refs"]
        .iter()
        .any(|name| path == common.join(name))
        || item
            .git
            .as_ref()
            .is_some_and(|(own, _)| path == own.join("HEAD"));
    let is_branch_setting = path == common.join("config") && is_branch_setting(item);
    let (part, facts) = (item.part(), &mut item.staged.facts);
    match part {
        Some(Part::Ref | Part::Operation) if lost.is_some() && is_file => {
            facts.risk = lost.cloned()
        }
        Some(Part::Ref | Part::Operation | Part::Note) => facts.is_spare = is_removal && !is_vital,
        Some(Part::Object) if is_removal => {
            facts.is_spare = keeps_objects && !is_vital && path.starts_with(common.join("objects"))
        }
        Some(Part::Object) if is_file && item.staged.verb == Verb::Change => {
            facts.risk = Some("it overwrites one of git's objects".into())
        }
        Some(Part::Other) if is_branch_setting => facts.is_branch_setting = true,
        // The policy's rules go by the name `.git`, which such a folder need not have.
        Some(Part::Other) if item.place.root.is_git_folder && is_file => {
            facts.risk = Some("git obeys it, and it lies outside the workspace".into())
        }
        Some(Part::Object | Part::Index | Part::Other) | None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plain_settings_of_branches_are_passed_over() {
        let core = "[core]\n\tbare = false\n";
        let with = |more: &str| without_branches(&format!("{core}{more}")).map(|lines| lines.len());
        assert_eq!(
            with("[branch \"fix/a\"]\n\tremote = origin\n\tmerge = refs/heads/fix/a\n"),
            Some(2)
        );
        assert_eq!(with("[branch \"a\"]\n\tremote = ext::sh\n"), Some(3));
        assert_eq!(with("[branch \"a\"]\n\tmergeOptions = -s x\n"), Some(3));
        assert_eq!(with("[branch \"a\"] [core] pager = x\n"), Some(3));
        assert_eq!(with("[branch \"a\"]\n\tmerge = a\\\n"), None);
    }
}
