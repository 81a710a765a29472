//! Random work by an agent and a person in one repository, beside the same steps run bare in a twin.
//!
//! `GIT_SEEDS=1..200` tries more.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::*;

const STEPS: usize = 40;
const FILES: &[&str] = &["a.txt", "src/b.txt", "c.txt", "src/d.txt"];
const BRANCHES: &[&str] = &["main", "x", "fix/y"];
/// `F` and `G` stand for files, `B` for a branch, and `N` for the step's number.
const COMMANDS: &[&str] = &[
    "mkdir -p src; echo agent-N >>F",
    "mkdir -p src; echo agent-N >>F",
    "sed -i s/agent/edited/ F",
    "rm F",
    "rm -r src",
    "mv -n F G",
    "git mv F G && echo agent-N >>G",
    "git add -A",
    "git add -A; git commit -qm cN",
    "git add -A; git commit -qm cN",
    "git commit -qa --amend -m aN",
    "git switch -c B",
    "git switch B",
    "git switch B",
    "git merge B",
    "git merge --abort",
    "git rebase B",
    "git rebase --abort",
    "git add -A; git rebase --continue",
    "git stash",
    "git stash -u",
    "git stash pop",
    "git stash drop",
    "git checkout -- .",
    "git reset --hard",
    "git reset --hard HEAD~1",
    "git reset HEAD~1",
    "git clean -fd",
    "git branch -d B",
    "git branch -D B",
    "git branch -m B",
    "git gc -q",
];
const PERSONS: &[&str] = &[
    "mkdir -p src; echo person-N. >>F",
    "mkdir -p src; echo person-N. >>F",
    "mkdir -p src; echo person-N. >>F",
    "git status",
    "git add -A; git commit -qm pN",
    "git stash -u",
    "git switch B",
];

struct Game {
    site: Site,
    twin: PathBuf,
    client: Client,
    dice: Dice,
    story: Vec<String>,
    /// The state before the last step, if that was the agent's and changed something.
    undoable: Option<String>,
}

fn copy(from: &Path, to: &Path) {
    sh(
        from,
        &format!(
            "rm -rf {0}; cp -a . {0}; cd {0}; git update-index -q --unmerged --refresh || true",
            to.display()
        ),
    );
}

fn run_bare(folder: &Path, command: &str) {
    sh(
        folder,
        &format!(
            "export HOME=/nonexistent GIT_EDITOR=true; bash -c '{command}' >/dev/null 2>&1 || true"
        ),
    );
}

/// The person's lines that are in a file, or in a commit or stash that a ref leads to.
fn persons_lines(folder: &Path) -> BTreeSet<String> {
    let script = "grep -rh --exclude-dir=.git person . || true
        git rev-list --objects --all HEAD $(git stash list --format=%H) | cut -d' ' -f1 | git cat-file --batch | grep -a ^person || true";
    sh(folder, script).lines().map(Into::into).collect()
}

impl Game {
    fn start(site: &Site, name: usize) -> Client {
        Client::start(
            &mut site.command(&["serve", "--agent", &format!("a{name}")]),
            false,
        )
    }

    /// With fixed dates, a commit has the same id in the twin.
    fn fill(&mut self, forms: &[&str]) -> String {
        let number = self.story.len();
        let command = self.dice.pick(forms).replace('N', &number.to_string());
        let command = command
            .replace('F', self.dice.pick::<&str>(FILES))
            .replace('G', self.dice.pick::<&str>(FILES))
            .replace('B', self.dice.pick::<&str>(BRANCHES));
        let date = format!("\"{} +0000\"", 1_700_000_000 + number * 60);
        format!("export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date}; {command}")
    }

    /// Returns whether a person approved something.
    fn command(&mut self) -> bool {
        let command = self.fill(COMMANDS);
        let mut reply = self.client.run(&command);
        let is_approved = reply.outcome == "held" && self.dice.roll(2) == 0;
        if is_approved {
            reply = self.site.approve(&mut self.client, &reply);
        }
        self.story.push(format!(
            "agent, {}, approved: {is_approved}: {}",
            reply.outcome,
            command.split_once("; ").unwrap().1
        ));
        match reply.outcome.as_str() {
            "ran" => run_bare(&self.twin, &command),
            // A new run, in which nothing is held.
            "held" => self.client = Self::start(&self.site, self.story.len()),
            _ => panic!("{}\n{}", reply.text, self.story.join("\n")),
        }
        is_approved
    }

    fn write(&mut self) {
        let (file, number) = (*self.dice.pick(FILES), self.story.len());
        let read = self.client.read(file);
        let old = if read.outcome == "ran" {
            read.text.replace("[the file is empty]", "")
        } else {
            String::new()
        };
        let is_raced = read.outcome == "ran" && self.dice.roll(3) == 0;
        if is_raced {
            for folder in [&self.site.workspace, &self.twin] {
                run_bare(folder, &format!("echo person-{number}. >>{file}"));
            }
        }
        self.story
            .push(format!("agent writes {file}, raced: {is_raced}"));
        self.client
            .write(file, &format!("{old}agent-{number}\n"))
            .is(if is_raced { "failed" } else { "ran" });
        if !is_raced {
            run_bare(
                &self.twin,
                &format!("mkdir -p src; echo agent-{number} >>{file}"),
            );
        }
    }

    fn kill(&mut self) {
        let command = self.fill(COMMANDS);
        self.client
            .begin("run_command", json!({"command": command}));
        std::thread::sleep(Duration::from_millis(20 + self.dice.roll(200) as u64));
        self.story.push(format!("killed: {command}"));
        self.client.process.0.kill().unwrap();
        self.client.process.0.wait().unwrap();
        self.client = Self::start(&self.site, self.story.len());
        // git's own lock outlasts a kill only until its `update-index` has ended.
        eventually(|| !self.site.exists(".git/index.lock"));
        if git_state(&self.site.workspace) != git_state(&self.twin) {
            run_bare(&self.twin, &command);
        }
    }

    fn undo(&mut self, before: Option<String>) {
        let (state, ended) = (git_state(&self.site.workspace), self.site.undo());
        self.story.push(format!("undo: {}", ended.code));
        match (ended.code, before) {
            (_, Some(before)) => assert_eq!(
                git_state(&self.site.workspace),
                before,
                "{}",
                self.story.join("\n")
            ),
            (0, None) => {}
            (_, None) => assert_eq!(
                git_state(&self.site.workspace),
                state,
                "{}",
                self.story.join("\n")
            ),
        }
        copy(&self.site.workspace, &self.twin);
    }

    fn step(&mut self) {
        let workspace = self.site.workspace.clone();
        let (lines, state, undoable) = (
            persons_lines(&workspace),
            git_state(&workspace),
            self.undoable.take(),
        );
        let (roll, mut may_lose) = (self.dice.roll(20), false);
        match roll {
            0..10 => may_lose = self.command(),
            10..12 => self.write(),
            12..17 => {
                let command = self.fill(PERSONS);
                self.story
                    .push(format!("person: {}", command.split_once("; ").unwrap().1));
                run_bare(&workspace, &command);
                run_bare(&self.twin, &command);
                may_lose = true;
            }
            17 => self.kill(),
            _ => self.undo(undoable),
        }
        let (story, now) = (self.story.join("\n"), git_state(&workspace));
        self.site.check_git();
        assert_eq!(now, git_state(&self.twin), "{story}");
        assert!(
            may_lose || lines.is_subset(&persons_lines(&workspace)),
            "a person's line is gone:\n{story}"
        );
        self.undoable = (roll < 10 && now != state).then_some(state);
    }
}

#[test]
fn git_is_as_if_run_bare_and_no_persons_text_goes_unapproved() {
    let range = std::env::var("GIT_SEEDS").unwrap_or("1..5".into());
    let (first, end) = range.split_once("..").unwrap();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let site = Site::with_repository(UNLIMITED);
        let (twin, client) = (site.top.join("twin"), Game::start(&site, 0));
        copy(&site.workspace, &twin);
        let mut game = Game {
            site,
            twin,
            client,
            dice: Dice(seed),
            story: vec![format!("seed {seed}")],
            undoable: None,
        };
        for _ in 0..STEPS {
            game.step();
        }
    }
}
