//! What a command gets to see: its folders, the files that are hidden in them, and its environment.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};

use super::scratch::Scratch;
use crate::gate::{Context, Fault, MASK};
use crate::platform::Kind;
use crate::tools::files::walk::Walk;
use crate::tools::files::workspace::{Root, Workspace};

/// Where halfhalt's own files appear in a sandbox.
pub const OWN: &str = "/.halfhalt";
const MOST_HIDDEN: usize = 2000;
/// What stands in for a hidden file. In most formats it is a comment.
const NOTICE: &str = "# halfhalt hides this file from the sandbox.\n";
const LARGEST_STAND_IN: u64 = 1_000_000;
/// A shorter line would turn up in other text too.
const SHORTEST_SECRET: usize = 8;

fn stand_in(size: u64) -> Vec<u8> {
    NOTICE
        .bytes()
        .chain(std::iter::repeat(b'\n'))
        .take(size as usize)
        .collect()
}

pub struct View {
    pub roots: Vec<Arc<Root>>,
    pub toolchains: Vec<PathBuf>,
    /// Each a stand-in, and the path that it covers.
    pub covers: Vec<(PathBuf, PathBuf)>,
    pub environment: BTreeMap<String, String>,
    /// The sizes of the stand-ins.
    sizes: Vec<u64>,
    /// The guarded files that git tracks.
    tracked: Vec<PathBuf>,
}

/// The user's name for commits. The rest of their git configuration may hold credentials.
static IDENTITY: LazyLock<String> = LazyLock::new(|| {
    let listed = std::process::Command::new("git")
        .args([
            "config",
            "--global",
            "--includes",
            "--get-regexp",
            r"^user\.(name|email)$",
        ])
        .stdin(std::process::Stdio::null())
        .output();
    let setting = |line: &str| {
        line.strip_prefix("user.")?
            .split_once(' ')
            .map(|(key, value)| {
                format!(
                    "{key} = \"{}\"\n",
                    value.replace('\\', "\\\\").replace('"', "\\\"")
                )
            })
    };
    listed
        .map(|output| {
            String::from_utf8_lossy(&output.stdout)
                .lines()
                .filter_map(setting)
                .collect()
        })
        .unwrap_or_default()
});

impl View {
    /// git prints a guarded file from its history as readily as any other.
    pub fn mask_history(&self, text: &str, context: &Context) -> String {
        let Some(root) = self.roots.first() else {
            return text.into();
        };
        let read = |name: &str| {
            root.at(name
                .strip_prefix("a/")
                .or(name.strip_prefix("b/"))
                .unwrap_or(name))
                .read()
        };
        let mut text = crate::tools::excerpts::mask(text, None, false, read, context);
        for content in self
            .tracked
            .iter()
            .filter_map(|path| crate::effect::text::read_text(path).ok())
        {
            let lines = content
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= SHORTEST_SECRET && !line.starts_with('#'));
            let finder = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(lines);
            text = finder.map_or(MASK.into(), |finder| {
                finder.replace_all(&text, &vec![MASK; finder.patterns_len()])
            });
        }
        text
    }

    /// Walks each workspace folder once.
    pub fn prepare(
        workspace: &Workspace,
        scratch: &Scratch,
        context: &Context,
    ) -> Result<Self, Fault> {
        for root in &workspace.roots {
            // The engine goes by the path, and would follow a link that has taken the folder's place.
            root.handle()?;
        }
        let (policy, name_filter) = (&context.guard.policy, context.name_filter(None));
        let open = |path: &String| {
            Root::open(&policy.resolve(path), true, false).map_err(|error| {
                Fault::Failed(format!(
                    "cannot use the sandbox's read_only folder {path}: {error}. The user must correct the policy"
                ))
            })
        };
        let toolchains = policy
            .sandbox
            .read_only
            .iter()
            .map(open)
            .collect::<Result<Vec<_>, _>>()?;
        let own = scratch.path.join("own");
        let [notice, folder] = ["notice", "folder"].map(|name| own.join(name));
        fs::create_dir_all(&folder)?;
        let (mut covers, mut excluded, mut attributes) = (Vec::new(), String::new(), String::new());
        let (mut sizes, mut tracked) = (vec![NOTICE.len() as u64], Vec::new());
        // A toolchain is large, and keeps its credentials near the top.
        for (root, depth) in workspace
            .roots
            .iter()
            .map(|root| (root, usize::MAX))
            .chain(toolchains.iter().map(|root| (root, 1)))
        {
            let walk = Walk {
                depth,
                name_filter: Some(&name_filter),
                ..Walk::whole(&context.stop)
            };
            let found = walk.run(&root.at(""), Vec::new, |hidden, entry| {
                let is_guarded = entry.suspect && entry.kind != Kind::Link && {
                    let read = root.at(entry.path).read();
                    context.saw(None, &read);
                    !context.may_read(&read)
                };
                let hides = is_guarded || entry.kind == Kind::Channel;
                hidden.extend(hides.then(|| (root.at(entry.path), entry.kind.is_dir())));
                !hides
            });
            context.check_stop()?;
            let index =
                LazyCell::new(|| fs::read(root.path.join(".git/index")).unwrap_or_default());
            let is_tracked = |path: &Path| {
                memchr::memmem::find(&index, path.as_os_str().as_encoded_bytes()).is_some()
            };
            for (place, is_folder) in found?.into_iter().flatten() {
                let pattern = format!(
                    "/{}",
                    crate::effect::escape_glob(&place.path.to_string_lossy())
                );
                let cover = match place.absolute().symlink_metadata() {
                    _ if is_folder => folder.clone(),
                    // git takes a tracked file for unchanged if its size, mode and filtered content are.
                    Ok(real)
                        if real.is_file()
                            && real.len() < LARGEST_STAND_IN
                            && is_tracked(&place.path) =>
                    {
                        let cover = own.join(format!("tracked-{}", covers.len()));
                        fs::write(&cover, stand_in(real.len()))?;
                        fs::set_permissions(&cover, real.permissions())?;
                        sizes.push(real.len());
                        tracked.push(place.absolute());
                        attributes +=
                            &format!("{} filter=hidden\n", pattern.replace(' ', "[[:space:]]"));
                        cover
                    }
                    _ => notice.clone(),
                };
                covers.push((cover, place.absolute()));
                excluded += &format!("{pattern}\n");
            }
        }
        let is_mounted = |path: &Path| {
            path.starts_with("/usr") || toolchains.iter().any(|root| path.starts_with(&root.path))
        };
        let protected: Vec<_> = context
            .guard
            .protected_paths()
            .filter(|path| {
                is_mounted(path)
                    && path.exists()
                    && !path.is_symlink()
                    && covers.iter().all(|(_, covered)| !path.starts_with(covered))
            })
            .collect();
        covers.extend(protected.into_iter().map(|path| {
            (
                if path.is_dir() { &folder } else { &notice }.clone(),
                path.to_owned(),
            )
        }));
        if covers.len() > MOST_HIDDEN {
            return Err(Fault::Failed(format!(
                "the policy guards more than {MOST_HIDDEN} files in the workspace, too many to hide one by one; it should guard their folder"
            )));
        }
        let git = format!(
            "[user]\n{}[safe]\ndirectory = *\n[gc]\nauto = 0\n[maintenance]\nauto = false\n[diff]\nautoRefreshIndex = false\n[add]\nignoreErrors = true\n[core]\nexcludesFile = {OWN}/exclude\nattributesFile = {OWN}/attributes\n[filter \"hidden\"]\nclean = \"if test -w %f; then cat; else git cat-file blob :%f; fi\"\n",
            *IDENTITY
        );
        for (path, content) in [
            (own.join("gitconfig"), git.as_str()),
            (own.join("exclude"), &excluded),
            (own.join("attributes"), &attributes),
            (notice, NOTICE),
        ] {
            fs::write(path, content)?;
        }
        let mut programs: Vec<String> = toolchains
            .iter()
            .map(|root| root.path.join("bin"))
            .filter(|path| path.is_dir())
            .map(|path| path.to_string_lossy().into_owned())
            .collect();
        programs.push("/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into());
        let homes = toolchains.iter().filter_map(|root| {
            Some((
                ["RUSTUP_HOME", "CARGO_HOME"]
                    .into_iter()
                    .zip([".rustup", ".cargo"])
                    .find(|(_, name)| root.path.ends_with(name))?
                    .0,
                root.path.to_str()?,
            ))
        });
        let (path, gitconfig) = (programs.join(":"), format!("{OWN}/gitconfig"));
        let usual = [
            ("HOME", "/tmp"),
            ("TMPDIR", "/tmp"),
            ("LANG", "C.UTF-8"),
            ("TERM", "dumb"),
            ("GIT_CONFIG_GLOBAL", &gitconfig),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
            ("CARGO_INCREMENTAL", "0"),
        ];
        // An image knows its own PATH.
        let path = (policy.sandbox.image.is_none() || programs.len() > 1)
            .then_some(("PATH", path.as_str()));
        let environment = usual
            .into_iter()
            .chain(path)
            .chain(homes)
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(policy.sandbox.env.clone())
            .collect();
        Ok(Self {
            roots: workspace.roots.clone(),
            toolchains: toolchains.iter().map(|root| root.path.clone()).collect(),
            covers,
            environment,
            tracked,
            sizes,
        })
    }

    /// Whether a command made this file by copying a hidden one, so that it lacks what its name promises.
    pub fn is_stand_in(&self, path: &Path, size: u64) -> bool {
        size > 2
            && self.sizes.contains(&size)
            && fs::read(path).is_ok_and(|content| content == stand_in(size))
    }
}
