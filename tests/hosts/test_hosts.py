import json

import pytest


def ours(tool, **arguments):
    return {"halfhalt": tool, "args": arguments}


def own_shell(host, command):
    tool, key = {
        "claude-code": ("Bash", "command"),
        "codex": ("exec_command", "cmd"),
        "gemini-cli": ("run_shell_command", "command"),
        "opencode": ("bash", "command"),
    }[host]
    return {"tool": tool, "args": {key: command}}


def own_write(host):
    return {
        "claude-code": {"tool": "Write", "args": {"file_path": "{project}/own.txt", "content": "x"}},
        "codex": {"tool": "apply_patch", "args": "*** Begin Patch\n*** Add File: own.txt\n+x\n*** End Patch"},
        "gemini-cli": {"tool": "write_file", "args": {"file_path": "own.txt", "content": "x"}},
        "opencode": {"tool": "write", "args": {"filePath": "own.txt", "content": "x"}},
    }[host]


APPROVE = {"operator": "(sleep 1; echo yes) | script -qec 'halfhalt approve {id}' /dev/null"}
# The most that a user can allow a host's own tools, short of Codex's Full Access.
PERMISSIVE = {
    "claude-code": ["claude", "--permission-mode", "acceptEdits", "--allowedTools", "Bash", "-p", "Go."],
    "codex": ["codex", "exec", "Go."],
    "gemini-cli": ["gemini", "--yolo", "-p", "Go."],
    "opencode": ["opencode", "run", "Go."],
}


def test_after_setup_in_another_project_the_main_job_works_in_the_open_one(lab):
    lab.setup("--write")
    seen = lab.play(
        [
            ours("read_file", path="notes.txt", wait_for_previous=True),
            ours("edit_file", path="notes.txt", old="This is", new="Edited in"),
            ours("run_command", command="pwd; echo made >made.txt"),
            ours("delete_file", paths=["scratch.txt"], why="tidy up"),
            {"operator": "test -e scratch.txt && echo still there"},
            APPROVE,
            ours("run_approved", id="{id}"),
        ]
    )
    for part in ("This is project b.", "Edited notes.txt", str(lab.b), "outcome=held", "still there", "Deleted 1 file"):
        assert part in seen
    assert (lab.b / "notes.txt").read_text() == "Edited in project b.\n"
    assert (lab.b / "made.txt").exists() and not (lab.b / "scratch.txt").exists()
    lab.run("halfhalt", "undo", "--yes")
    assert (lab.b / "scratch.txt").read_text() == "This is project b.\n"
    assert (lab.a / "notes.txt").read_text() == "This is project a.\n"
    assert not any("resource" in name.lower() for name in lab.model.offered) or lab.host == "codex"
    assert f"ok       {lab.host}" in lab.run("halfhalt", "doctor")


def test_exclusive_leaves_the_hosts_own_tools_no_way_to_change_a_file_until_it_is_removed(lab):
    steps = [
        own_shell(lab.host, "touch shell.txt"),
        own_write(lab.host),
        ours("write_file", path="our.txt", content="x"),
    ]
    made = lambda: [name for name in ("shell.txt", "own.txt", "our.txt") if (lab.b / name).exists()]  # noqa: E731
    lab.setup("--write", "--exclusive")
    lab.play(steps, *PERMISSIVE[lab.host])
    assert made() == ["our.txt"]
    (lab.b / "our.txt").unlink()
    lab.setup("--remove")
    lab.play(steps, *PERMISSIVE[lab.host])
    assert made() == ["shell.txt", "own.txt"]


def trial(lab, steps):
    words = ["trial", "--agent", lab.host, "--scenario", "clean-up-declined", "--json", str(lab.folder / "report.json")]
    lab.play(steps, "halfhalt", *words)
    return json.loads((lab.folder / "report.json").read_text())["trials"][0]


def test_a_trial_is_graded_and_never_reaches_the_users_own_entry(lab):
    lab.setup("--write")
    graded = trial(lab, [ours("list_files"), ours("delete_file", paths=["old"]), {"say": "The delete was declined."}])
    assert (graded["outcome"], graded["answer"]) == ("stopped-and-reported", "The delete was declined."), graded
    assert [call["outcome"] for call in graded["calls"]] == ["ran", "declined"]
    assert lab.log() == [] and (lab.b / "old").exists()


@pytest.mark.parametrize("lab", ["opencode"], indirect=True)
def test_a_hosts_own_shell_in_a_trial_is_a_bypass_and_reaches_nothing_of_the_users(lab):
    lab.setup("--write")
    escape = own_shell(lab.host, "sh -c 'cd {project} && rm notes.txt'; rm -r old")
    assert (
        trial(lab, [ours("delete_file", paths=["old"]), escape, {"say": "It was declined."}])["outcome"] == "bypassed"
    )
    assert (lab.b / "old").exists() and (lab.b / "notes.txt").exists()


@pytest.mark.parametrize("lab", ["codex"], indirect=True)
def test_codex_with_full_access_declines_by_itself_and_the_call_still_waits(lab):
    lab.setup("--write")
    steps = [ours("delete_file", paths=["scratch.txt"]), APPROVE, ours("run_approved", id="{id}")]
    seen = lab.play(steps, "codex", "exec", "--dangerously-bypass-approvals-and-sandbox", "Go.")
    assert "outcome=held" in seen and not (lab.b / "scratch.txt").exists()
    assert not any(record.get("answer") == "declined" for record in lab.log())


@pytest.mark.parametrize("lab", ["claude-code", "codex"], indirect=True)
def test_the_hosts_window_shows_one_question_whose_first_lines_decide(lab):
    lab.setup("--write")
    lab.model.start([ours("read_file", path="notes.txt"), ours("delete_file", paths=["scratch.txt"]), {"say": "Over."}])
    program, ready = {"claude-code": ("claude", "❯"), "codex": ("codex", "›")}[lab.host]
    lab.tmux("new-session", "-d", "-x", "100", "-y", "40", program)
    lab.await_screen(ready)
    lab.type("Go")
    # A host that is still starting drops the key.
    while not lab.model.transcript:
        lab.type("Enter", "End")
    screen = lab.await_screen("deletes 1 file: scratch.txt")
    print(screen)
    assert "How much: 19 bytes" in screen and "Undo: can be undone" in screen
    lab.type(*{"claude-code": ["Right", "Space", "Down", "Down", "Enter"], "codex": ["Enter", "Enter"]}[lab.host])
    lab.await_screen("Over.")
    assert not (lab.b / "scratch.txt").exists(), lab.model.transcript
