//! Asking the host's git about a repository's objects and index.
//!
//! A repository's configuration can name programs for git to run, and an agent can edit those programs. So git never
//! sees it: it runs in an empty git folder of ours, which only borrows the objects.

use crate::platform::path::from_bytes;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::repository::Repository;
use crate::store::sha256;
use crate::tools::programs::find_program;

pub struct Git {
    pub repository: Repository,
    program: PathBuf,
    folder: tempfile::TempDir,
    objects: PathBuf,
    uses_sha256: bool,
}

#[derive(Clone, PartialEq)]
pub struct IndexEntry {
    pub id: String,
    /// From the top of the working tree.
    pub path: PathBuf,
    /// Whether git does not look for it in the working tree.
    pub is_skipped: bool,
    pub is_unmerged: bool,
    /// Its id is of a commit in another repository.
    pub is_submodule: bool,
}

pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    /// Who wrote it and when, which an amend, a rebase and a cherry-pick all keep.
    pub author: String,
    pub written: u64,
    pub subject: String,
}

/// One path that differs between two trees. A side that lacks it has no id.
pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
}

fn lines(words: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.extend(word.as_ref().bytes().chain([b'\n']));
    }
    text
}

/// Reads the output of `--raw -z`. A merge has one more mode and id for each further parent.
fn changes(raw: &[u8]) -> Vec<Change> {
    let (mut fields, mut found) = (raw.split(|byte| *byte == 0), Vec::new());
    while let Some(field) = fields.next() {
        let field = String::from_utf8_lossy(field);
        let words: Vec<&str> = field.trim_start().split(' ').collect();
        if let [first, .., old, new, _] = words.as_slice()
            && first.starts_with(':')
            && let Some(path) = fields.next()
        {
            let id = |id: &str| id.bytes().any(|byte| byte != b'0').then(|| id.to_owned());
            found.push(Change {
                path: from_bytes(path),
                old: id(old),
                new: id(new),
            });
        }
    }
    found
}

impl Git {
    pub fn open(repository: &Repository, state_dir: &Path) -> io::Result<Self> {
        let program = find_program(&format!("git{}", std::env::consts::EXE_SUFFIX))
            .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, "git is not installed"))?;
        let folder = tempfile::Builder::new()
            .prefix(".git-")
            .tempdir_in(state_dir)?;
        let config = fs::read(repository.common.join("config"))
            .unwrap_or_default()
            .to_ascii_lowercase();
        let uses_sha256 = memchr::memmem::find(&config, b"objectformat = sha256").is_some();
        fs::create_dir(folder.path().join("refs"))?;
        fs::write(folder.path().join("HEAD"), "ref: refs/heads/none\n")?;
        if uses_sha256 {
            let config =
                "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
            fs::write(folder.path().join("config"), config)?;
        }
        let objects = repository.common.join("objects");
        Ok(Self {
            repository: repository.clone(),
            program,
            folder,
            objects,
            uses_sha256,
        })
    }

    /// From now on it sees these files of an object store, each a name there and where it lies. With `besides`, it
    /// sees the repository's own store too.
    pub fn see_objects(
        &mut self,
        files: &BTreeMap<PathBuf, PathBuf>,
        besides: bool,
    ) -> io::Result<()> {
        let objects = tempfile::tempdir_in(self.folder.path())?.keep();
        for (name, source) in files {
            let link = objects.join(name);
            fs::create_dir_all(link.parent().unwrap_or(&objects))?;
            crate::platform::disk::symlink_file(source, &link)?;
        }
        if besides {
            let own = self.repository.common.join("objects");
            fs::create_dir_all(objects.join("info"))?;
            fs::write(
                objects.join("info/alternates"),
                own.as_os_str().as_encoded_bytes(),
            )?;
        }
        self.objects = objects;
        Ok(())
    }

    fn command(&self, words: &str) -> Command {
        let mut git = Command::new(&self.program);
        git.env_clear()
            .envs(std::env::var_os("SYSTEMROOT").map(|folder| ("SYSTEMROOT", folder)))
            .env("GIT_DIR", self.folder.path())
            .env("GIT_WORK_TREE", &self.repository.top)
            .env("GIT_OBJECT_DIRECTORY", &self.objects)
            .env("GIT_SHALLOW_FILE", self.repository.common.join("shallow"))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_LITERAL_PATHSPECS", "1")
            .current_dir(&self.repository.top)
            .args(words.split(' '));
        git
    }

    fn output(&self, git: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
        if input.is_empty() {
            git.stdin(Stdio::null());
        } else {
            // A file, so that neither side waits on a full pipe.
            let mut file = tempfile::tempfile_in(self.folder.path())?;
            file.write_all(input)?;
            file.rewind()?;
            git.stdin(file);
        }
        let output = git.output()?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(io::Error::other(format!(
                "git failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )))
        }
    }

    fn run(&self, words: &str, input: &[u8]) -> io::Result<Vec<u8>> {
        self.output(&mut self.command(words), input)
    }

    fn on_index(&self, index: &Path, words: &str, input: &[u8]) -> io::Result<Vec<u8>> {
        self.output(self.command(words).env("GIT_INDEX_FILE", index), input)
    }

    fn algorithm(&self) -> &'static digest::Algorithm {
        if self.uses_sha256 {
            &SHA256
        } else {
            &SHA1_FOR_LEGACY_USE_ONLY
        }
    }

    /// The id that git gives to this content.
    pub fn id_of(&self, length: u64, content: &mut dyn Read) -> io::Result<String> {
        let mut hash = digest::Context::new(self.algorithm());
        hash.update(format!("blob {length}\0").as_bytes());
        let mut buffer = vec![0; (length as usize).clamp(1, 1 << 16)];
        loop {
            match content.read(&mut buffer)? {
                0 => return Ok(hex::encode(hash.finish())),
                read => hash.update(buffer.split_at(read).0),
            }
        }
    }

    /// The id and size of each object that exists, by the name that it was asked for: an id, or `commit:path`.
    pub fn look_up(&self, names: &[String]) -> io::Result<HashMap<String, (String, u64)>> {
        let names: Vec<&String> = names
            .iter()
            .filter(|name| !name.contains(['\n', '\r']))
            .collect();
        let mut found = HashMap::new();
        if names.is_empty() {
            return Ok(found);
        }
        let answers = self.run("cat-file --buffer --batch-check", &lines(&names))?;
        for (name, answer) in names
            .into_iter()
            .zip(String::from_utf8_lossy(&answers).lines())
        {
            if let [id, _, size] = answer.split(' ').collect::<Vec<_>>().as_slice()
                && let Ok(size) = size.parse()
            {
                found.insert(name.clone(), ((*id).to_owned(), size));
            }
        }
        Ok(found)
    }

    /// The contents of those objects that exist.
    pub fn contents(&self, ids: &[String]) -> io::Result<HashMap<String, Vec<u8>>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let (output, mut found) = (
            self.run("cat-file --buffer --batch", &lines(ids))?,
            HashMap::new(),
        );
        let mut rest = output.as_slice();
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let header = String::from_utf8_lossy(rest.split_at(end).0);
            rest = rest.split_at(end + 1).1;
            if let [id, _, size] = header.split(' ').collect::<Vec<_>>().as_slice() {
                let size: usize = size.parse().map_err(io::Error::other)?;
                found.insert(
                    (*id).to_owned(),
                    rest.get(..size).unwrap_or_default().to_vec(),
                );
                rest = rest.get(size + 1..).unwrap_or_default();
            }
        }
        Ok(found)
    }

    /// The commits that `from` leads to and `without` does not, newest first. `since` leaves out older ones.
    pub fn commits(
        &self,
        from: &BTreeSet<String>,
        without: &BTreeSet<String>,
        since: u64,
    ) -> io::Result<Vec<Commit>> {
        let mut commits = Vec::new();
        if from.is_empty() {
            return Ok(commits);
        }
        let input = lines(
            from.iter()
                .cloned()
                .chain(without.iter().map(|id| format!("^{id}"))),
        );
        let words = format!("log -z --stdin --max-age={since} --format=%H%n%P%n%at%n%ae%n%s");
        for record in String::from_utf8_lossy(&self.run(&words, &input)?).split('\0') {
            if let [id, parents, time, email, subject] =
                record.split('\n').collect::<Vec<_>>().as_slice()
            {
                commits.push(Commit {
                    id: (*id).into(),
                    parents: parents.split_whitespace().map(Into::into).collect(),
                    author: format!("{email} {time}"),
                    written: time.parse().unwrap_or(0),
                    subject: (*subject).into(),
                });
            }
        }
        Ok(commits)
    }

    /// What differs between two commits. With no `old`, all that `new` holds.
    pub fn difference(&self, old: Option<&str>, new: &str) -> io::Result<Vec<Change>> {
        // git knows the empty tree without having stored it.
        let empty = hex::encode(digest::digest(self.algorithm(), b"tree 0\0"));
        let words = format!(
            "diff-tree -r -z --no-renames {} {new}",
            old.unwrap_or(&empty)
        );
        Ok(changes(&self.run(&words, b"")?))
    }

    /// Each change in the commits that `from` leads to and `without` does not. `paths`, if any, narrows them.
    pub fn history(
        &self,
        from: &BTreeSet<String>,
        without: &BTreeSet<String>,
        paths: &[String],
    ) -> io::Result<Vec<Change>> {
        if from.is_empty() {
            return Ok(Vec::new());
        }
        let revisions = from
            .iter()
            .cloned()
            .chain(without.iter().map(|id| format!("^{id}")));
        let input = lines(
            revisions
                .chain(["--".into()])
                .chain(paths.iter().filter(|path| !path.contains('\n')).cloned()),
        );
        let words = "log --ignore-missing --stdin --max-count=100000 -z --raw -c --root --full-history --no-abbrev --no-renames --format=";
        Ok(changes(&self.run(words, &input)?))
    }

    /// Fails unless every object that the tips and an index need is there.
    pub fn check_whole(&self, tips: &BTreeSet<String>, index: &Path) -> io::Result<()> {
        self.on_index(
            index,
            "rev-list --objects --indexed-objects --quiet --stdin",
            &lines(tips),
        )
        .map(drop)
    }

    fn listing(&self, index: &Path) -> io::Result<Vec<u8>> {
        self.on_index(index, "ls-files -z -v --stage", b"")
    }

    pub fn entries(&self, index: &Path) -> io::Result<Vec<IndexEntry>> {
        let mut entries = Vec::new();
        for line in self.listing(index)?.split(|byte| *byte == 0) {
            let Some(tab) = memchr::memchr(b'\t', line) else {
                continue;
            };
            let facts = String::from_utf8_lossy(line.split_at(tab).0);
            entries.push(IndexEntry {
                id: facts.split(' ').nth(2).unwrap_or_default().into(),
                path: from_bytes(line.split_at(tab + 1).1),
                is_skipped: facts.starts_with(['S', 's']),
                is_unmerged: !facts.ends_with('0'),
                is_submodule: facts.contains(" 160000 "),
            });
        }
        Ok(entries)
    }

    /// A hash of what an index stages. A `git status` rewrites the file, and leaves this the same.
    pub fn meaning(&self, index: &Path) -> io::Result<String> {
        Ok(sha256(&self.listing(index)?))
    }

    /// Lets the repository's index learn the present identity of each file that has the content that it stages.
    pub fn refresh(&self) -> io::Result<()> {
        let words = "update-index -q --unmerged --ignore-missing --ignore-submodules --refresh";
        self.on_index(&self.repository.index(), words, b"")
            .map(drop)
    }

    /// Sets or clears the mark with which git does not look for these paths in the working tree.
    pub fn skip(&self, index: &Path, paths: &[PathBuf], is_skipped: bool) -> io::Result<()> {
        let input: Vec<u8> = paths
            .iter()
            .flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat())
            .collect();
        let words = format!(
            "update-index -z --{}skip-worktree --stdin",
            if is_skipped { "" } else { "no-" }
        );
        self.on_index(index, &words, &input).map(drop)
    }
}
