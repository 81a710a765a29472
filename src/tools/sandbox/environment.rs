//! A command's environment, and its configuration for git.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{fs, io};

use super::hidden::Hidden;
use crate::effect::escape_glob;
use crate::effect::text::read_text;
use crate::policy::file::Sandbox;
use crate::tools::files::ignores::GLOBAL_IGNORE_FILE;

/// Where halfhalt's own files appear in a sandbox.
pub const OWN: &str = "/.halfhalt";
/// What is taken over from the user's configuration of git. The rest may hold credentials, or name programs.
const TAKEN_OVER: &str =
    r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile))$";

/// Those settings, each as its key and value.
static SETTINGS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let words = [
        "config",
        "--global",
        "--includes",
        "--null",
        "--get-regexp",
        TAKEN_OVER,
    ];
    let listed = Command::new("git")
        .args(words)
        .stdin(Stdio::null())
        .output();
    let listed = listed
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let settings = listed
        .split('\0')
        .filter_map(|setting| setting.split_once('\n'));
    settings
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
});

fn pattern(path: &Path) -> String {
    format!("/{}", escape_glob(&path.to_string_lossy()))
}

/// Writes git's configuration into `own`. `closed` are the other paths that a command cannot see.
pub fn write_git_files(own: &Path, hidden: &[Hidden], closed: &[PathBuf]) -> io::Result<()> {
    let (mut config, mut ignore_file) = (String::new(), GLOBAL_IGNORE_FILE.clone());
    for (key, value) in SETTINGS.iter() {
        match key.split_once('.') {
            Some((_, "excludesfile")) => ignore_file = Some(crate::policy::expand_home(value)),
            Some((section, name)) => {
                let value = value
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"")
                    .replace('\n', " ");
                config += &format!("[{section}]\n{name} = \"{value}\"\n");
            }
            None => {}
        }
    }
    // The other worktrees are out of sight, and must not be taken for gone. The filter gives git the staged content
    // in place of a stand-in.
    config += &format!(
        "[safe]\ndirectory = *\n[gc]\nauto = 0\nworktreePruneExpire = never\n[maintenance]\nauto = false\n\
         [diff]\nautoRefreshIndex = false\n[add]\nignoreErrors = true\n\
         [core]\neditor = true\nexcludesFile = {OWN}/exclude\nattributesFile = {OWN}/attributes\n\
         [filter \"hidden\"]\nclean = \"if cmp -s %f {OWN}/tracked/%f; then git cat-file blob :%f; else cat; fi\"\n"
    );
    let mut excluded = ignore_file
        .and_then(|path| read_text(&path).ok())
        .unwrap_or_default()
        + "\n";
    for path in hidden
        .iter()
        .map(|hidden| &hidden.name_in_git)
        .chain(closed)
    {
        excluded += &format!("{}\n", pattern(path));
    }
    let mut attributes = String::new();
    for hidden in hidden.iter().filter(|hidden| hidden.is_tracked) {
        attributes += &format!(
            "{} filter=hidden\n",
            pattern(&hidden.name_in_git).replace(' ', "[[:space:]]")
        );
        let copy = own.join("tracked").join(&hidden.name_in_git);
        fs::create_dir_all(copy.parent().unwrap_or(own))?;
        fs::write(copy, &hidden.stand_in.content)?;
    }
    fs::write(own.join("gitconfig"), config)?;
    fs::write(own.join("exclude"), excluded)?;
    fs::write(own.join("attributes"), attributes)
}

pub fn variables(settings: &Sandbox, toolchains: &[PathBuf]) -> BTreeMap<String, String> {
    let gitconfig = format!("{OWN}/gitconfig");
    let usual = [
        ("HOME", "/tmp"),
        ("TMPDIR", "/tmp"),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
        ("GIT_CONFIG_GLOBAL", &gitconfig),
        ("GIT_OPTIONAL_LOCKS", "0"),
        ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("CARGO_INCREMENTAL", "0"),
    ];
    let mut variables =
        BTreeMap::from(usual.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let mut programs = String::new();
    for toolchain in toolchains {
        if toolchain.join("bin").is_dir() {
            programs += &format!("{}:", toolchain.join("bin").display());
        }
        for (variable, name) in [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")] {
            if toolchain.ends_with(name) {
                variables.insert(variable.into(), toolchain.to_string_lossy().into_owned());
            }
        }
    }
    // An image knows its own PATH.
    if settings.image.is_none() || !programs.is_empty() {
        variables.insert(
            "PATH".into(),
            programs + "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        );
    }
    variables.extend(settings.env.clone());
    variables
}
