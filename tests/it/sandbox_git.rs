//! git in the sandbox, wherever its repository lies.

use crate::support::*;

fn serve_in(site: &Site, folder: &str) -> Client {
    Client::start(
        site.command(&["serve"])
            .current_dir(site.workspace.join(folder)),
        false,
    )
}

#[test]
fn a_merge_that_stopped_at_a_conflict_can_be_aborted() {
    for is_in_sandbox in [true, false] {
        let site = Site::with_repository("");
        site.sh("git switch -qc other; sed -i s/two/other/ a.txt; echo c >c.txt; echo d >>src/b.txt; git add .; git commit -qm other
            git switch -q main; sed -i s/two/main/ a.txt; git commit -qam main");
        let (before, mut client) = (git_state(&site.workspace), site.client());
        client
            .run("git merge other; sleep 1.1")
            .is("ran")
            .has("CONFLICT");
        if is_in_sandbox {
            client
                .run("git merge --abort")
                .is("ran")
                .has("exit status 0");
        } else {
            site.sh("git merge --abort");
        }
        assert_eq!(git_state(&site.workspace), before);
    }
}

#[test]
fn git_works_in_a_linked_worktree() {
    let site = Site::with_repository("");
    site.write("private.txt", "main's own")
        .sh("git worktree add -q ../linked -b fix; git worktree add -q ../third -b third");
    let mut client = serve_in(&site, "../linked");
    client.run("echo 1 >>a.txt; git commit -qam fixed && git gc -q && git status --short; ls ../workspace").is("ran").has("exit status 0").lacks("private");
    assert_eq!(
        site.sh(
            "git log -1 --format=%s fix; git -C ../linked status --short; git worktree list | wc -l"
        ),
        "fixed\n3\n"
    );
    site.check_git();
    client
        .run("echo true >$(git rev-parse --git-common-dir)/hooks/post-commit")
        .is("held");
    client
        .write("../workspace/.git/description", "x")
        .is("denied");
    run(
        site.command(&["undo", "--yes"])
            .current_dir(site.top.join("linked")),
        "",
    )
    .ok();
    assert_eq!(
        site.sh("git log -1 --format=%s fix; git -C ../linked status --short"),
        "first\n"
    );

    site.write(
        "../stranger/.git",
        format!("gitdir: {}/.git", site.workspace.display()),
    );
    serve_in(&site, "../stranger").run("git log").lacks("first");
}

#[test]
fn git_works_where_the_repository_lies_above_the_workspace() {
    let site = Site::with_repository("");
    site.write(".gitignore", "*.log\n/src/generated/\nnode_modules\n")
        .write("private.txt", "outside");
    site.sh("git add .gitignore; git commit -qm ignore; git switch -qc other; echo other >>a.txt; git commit -qam other; git switch -q main; echo mine >>a.txt");
    site.write("src/x.log", "needle")
        .write("src/generated/g.txt", "needle")
        .write("src/node_modules/p/i.js", "needle");
    let mut client = serve_in(&site, "src");
    client
        .call("search_files", json!({"pattern": "needle"}))
        .has("No match");
    assert_eq!(
        client
            .run("git status --short; cat ../private.txt ../a.txt 2>/dev/null; true")
            .text,
        "[exit status 0]"
    );
    client
        .run("echo c >c.txt; rm -r node_modules; git add -A && git commit -qam inner")
        .is("ran")
        .has("exit status 0");
    assert_eq!(
        site.sh(
            "git show --format= --name-status; git status --short; git ls-files -v | cut -c1 | uniq"
        ),
        "A\tsrc/c.txt\n M a.txt\n?? private.txt\nH\n"
    );
    let state = git_state(&site.workspace);
    client
        .run("git switch other")
        .is("failed")
        .has("outside the workspace");
    assert_eq!(git_state(&site.workspace), state);
    site.check_git();
}

#[test]
fn the_users_global_ignore_file_holds() {
    for (file, config) in [
        (".config/git/ignore", ""),
        ("my ignores", "[core]\nexcludesFile = \"~/my ignores\"\n"),
    ] {
        let site = Site::with_repository("");
        site.write(&format!("../home/{file}"), "\u{feff}*.private\r\nPLAN.md")
            .write("../home/.gitconfig", config);
        site.write("diary.private", "x")
            .write("PLAN.md", "x")
            .write("c.txt", "x");
        site.client()
            .run("git add -A && git commit -qm all")
            .is("ran");
        assert_eq!(site.sh("git show --format= --name-only"), "c.txt\n");
    }
}

#[test]
fn a_checkout_that_changes_a_guarded_file_is_whole() {
    let site = Site::with_repository("");
    site.sh("echo KEY=hunter22-main >.env; echo hunter22-key >old.key; git add .; git commit -qm main
        git switch -qc other; echo KEY=hunter22-other-one >.env; git rm -q old.key; echo 1 >>a.txt; git commit -qam other; git switch -q main");
    let mut client = site.client();
    client
        .run("git switch other && cat .env")
        .is("ran")
        .has("exit status 0")
        .lacks("hunter22");
    assert_eq!(
        site.sh("git status --short; cat .env; ls"),
        "KEY=hunter22-other-one\na.txt\nsrc\n"
    );
    client.run("git switch main").is("ran");
    assert_eq!(
        site.sh("git status --short; cat .env old.key"),
        "KEY=hunter22-main\nhunter22-key\n"
    );

    for command in [
        "echo MORE=1 >>.env",
        "sed -i s/KEY/NAME/ .env",
        "git mv .env moved",
    ] {
        client
            .run(&format!("touch made; {command}"))
            .is("failed")
            .has("only a stand-in");
    }
    site.write(".env", "KEY=hunter22-mine\n");
    site.prompt(&client.run("git switch other"))
        .has("uncommitted work")
        .lacks("hunter22");
    assert_eq!(site.sh("git status --short"), " M .env\n");
}

#[test]
fn every_past_version_of_a_guarded_file_is_masked() {
    let site = Site::with_repository("");
    site.sh("mkdir conf; printf 'PORT=8080\\nA=hunter22-first\\nP=x9\\n' >conf/.env; echo 'db_password = \"hunter22-vars\"' >a.tfvars; git add .; git commit -qm add; git tag v1
        echo B=hunter22-second-value >conf/.env; git commit -qam change; git tag v2; git rm -qr conf a.tfvars; git commit -qm remove
        echo hunter22-amended >x.key; git add .; git commit -qm oops; git rm -q x.key; git commit -q --allow-empty --amend -m fine; git gc -q");
    let mut client = site.client();
    client
        .run("git show v1:conf/.env v1:a.tfvars")
        .has("PORT=8080")
        .has("db_password")
        .lacks("hunter22")
        .lacks("x9");
    site.sh("echo C=hunter22-stashed >.env; git stash -qu; echo D=hunter22-staged >.env.local; git add .env.local; rm .env.local");
    client.run("git cat-file --batch-all-objects --batch | tr -d '\\0'; git show v2:conf/.env | cut -d= -f2").has("gamma").lacks("hunter22");
    client
        .run("git show v1:conf/.env >copy.txt")
        .has("copy.txt is left out");
    assert!(!site.exists("copy.txt"));
}

#[test]
fn a_command_sees_harmless_settings_and_secrets_only_with_approval() {
    let site = Site::with_repository("");
    site.write(".env", "VITE_API=http://localhost:3000\nDEBUG=true\nPORT=3000\n# OLD=hunter22-old\nAPI_KEY=hunter22-key\nNAME=shop-x\n");
    site.write(
        ".npmrc",
        "save-exact=true\n//r.example/:_authToken=hunter22-npm\n",
    )
    .write("a.key", "hunter22");
    let mut client = site.client();
    client.run("ls -a; cat a.txt").lacks("it opened");
    client
        .run(". ./.env; echo $VITE_API $DEBUG $PORT >bundle.js")
        .is("ran")
        .has("it opened .env")
        .has("secrets=[\".env\"]");
    assert_eq!(site.read("bundle.js"), "http://localhost:3000 true 3000\n");
    client
        .run("cat .env .npmrc")
        .has("save-exact=true")
        .has("API_KEY=")
        .lacks("hunter22")
        .lacks("shop-x");
    client
        .run(". ./.env; echo $API_KEY >config.js")
        .is("failed")
        .has("in place of a hidden value");
    client
        .run("git add -A; git commit -qm all; git show --stat")
        .lacks(".npmrc |");

    client.read(".env").is("denied");
    let command = ". ./.env; test $API_KEY = hunter\"\"22-key && echo \"sent $API_KEY for $NAME to $VITE_API\" | tee sent.txt; cat .npmrc";
    let held = client.call(
        "run_command",
        json!({"command": command, "secrets": [".env"]}),
    );
    assert!(
        !held.text.contains("reroute") && !site.exists("sent.txt"),
        "{}",
        held.text
    );
    site.prompt(&held).has("shows the secrets in .env");
    site.approve(&mut client, &held)
        .is("ran")
        .has("sent [halfhalt:masked] for [halfhalt:masked] to http://localhost:3000")
        .lacks("hunter22-");
    site.read("sent.txt").has("hunter22-key");
    client.read("sent.txt").lacks("hunter22");
    client.run("cat .env").lacks("shop-x");
    client
        .call(
            "run_command",
            json!({"command": "true", "secrets": ["a.key"]}),
        )
        .is("failed")
        .has("cannot be shown");

    site.set_policy("[[rule]]\nname = 'mine'\nverb = 'read'\npath = '.env'\ndecision = 'deny'");
    let mut client = Client::start(&mut site.command(&["serve", "--agent", "strict"]), false);
    client.run("cat .env").lacks("PORT");
    client
        .call(
            "run_command",
            json!({"command": "true", "secrets": [".env"]}),
        )
        .is("failed");
}

#[test]
fn a_folder_that_git_cannot_move_gets_a_remedy() {
    let site = Site::with_repository("");
    let mut client = site.client();
    client.run("git mv src lib").has("use `mv` or move_file");
    client.run("mv src lib && git add -A").is("ran");
    assert_eq!(site.sh("git status --short"), "R  src/b.txt -> lib/b.txt\n");
}
