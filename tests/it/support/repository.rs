//! A site whose workspace is a git repository.

use std::path::Path;

use super::{Has, Site, sh};

const IDENTITY: &str = "git config user.name Ann; git config user.email ann@example.com";

/// All that git knows of a working tree, and the files in it.
pub fn git_state(folder: &Path) -> String {
    sh(
        folder,
        "export GIT_OPTIONAL_LOCKS=0; git for-each-ref; cat .git/HEAD; git stash list --format=%H; git ls-files --stage; git status --porcelain
        ls .git | grep -E 'MERGE_HEAD|rebase|sequencer' || true
        find . -name .git -prune -o -type f -exec sha1sum {} + | sort",
    )
}

impl Site {
    /// On `main`, with `a.txt` and `src/b.txt` committed.
    pub fn with_repository(policy: &str) -> Self {
        let site = Self::new(policy);
        site.write("a.txt", "one\ntwo\nthree\n")
            .write("src/b.txt", "alpha\nbeta\ngamma\n");
        site.sh(&format!(
            "git init -qb main; {IDENTITY}; git add .; git commit -qm first"
        ));
        site
    }

    #[track_caller]
    pub fn check_git(&self) {
        self.sh("git fsck --full --no-dangling 2>&1")
            .lacks("error")
            .lacks("missing");
    }
}
