"""A home folder, two projects and a scripted model for one host. `setup` runs in project a; the host opens b."""

import json
import os
import subprocess
import time

import model
import pytest

KEY = "dummy-key-for-the-model"
HEADLESS = {
    "claude-code": ["claude", "-p", "Go."],
    "codex": ["codex", "exec", "Go."],
    "gemini-cli": ["gemini", "-p", "Go."],
    "opencode": ["opencode", "run", "Go."],
}


def first_run(host, url, projects):
    """The variables and files of a user who has signed in to the host, and trusts both projects."""
    if host == "claude-code":
        quiet = dict.fromkeys(
            ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"], "1"
        )
        seen = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": dict.fromkeys(projects, {"hasTrustDialogAccepted": True}),
        }
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, **quiet}, {".claude.json": json.dumps(seen)}
    if host == "codex":
        config = (
            'model_provider = "mock"\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false\n'
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\nenv_key = "MOCK_KEY"\n'
        )
        config += "".join(f'[projects."{project}"]\ntrust_level = "trusted"\n' for project in projects)
        return {"MOCK_KEY": KEY}, {".codex/config.toml": config}
    if host == "gemini-cli":
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        files = {
            ".gemini/settings.json": json.dumps(settings),
            ".gemini/trustedFolders.json": json.dumps(dict.fromkeys(projects, "TRUST_FOLDER")),
        }
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY, "GEMINI_MODEL": "gemini-2.5-pro"}, files
    offline = {
        f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    }
    options = {"baseURL": url + "/v1", "apiKey": KEY}
    provider = {"mock": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"model": {}}}}
    settings = {"$schema": "https://opencode.ai/config.json", "model": "mock/model", "provider": provider}
    return {**offline, "npm_config_offline": "true"}, {".config/opencode/opencode.json": json.dumps(settings)}


class Lab:
    def __init__(self, host, folder):
        self.host, self.folder, self.home = host, folder, folder / "home"
        self.a, self.b = folder / "a", folder / "b"
        for project in (self.a, self.b):
            (project / "old").mkdir(parents=True)
            for name in ("notes.txt", "scratch.txt", "old/one.log"):
                (project / name).write_text(f"This is project {project.name}.\n")
            subprocess.run(["git", "init", "-q", project], check=True, env={"PATH": os.environ["PATH"]})
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TERM": "xterm-256color"}
        self.model = model.Model(self.operator, {"project": str(self.b)})
        self.server = model.serve(self.model)
        url = f"http://127.0.0.1:{self.server.server_port}"
        variables, files = first_run(host, url, [str(self.a), str(self.b)])
        self.env |= {**variables, "SHELL": "/bin/bash"}
        for name, text in files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    def run(self, *words, cwd=None):
        done = subprocess.run(
            words,
            cwd=cwd or self.b,
            env=self.env,
            text=True,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=180,
        )
        assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}\n{self.model.transcript}"
        return done.stdout

    def operator(self, line):
        return self.run("sh", "-c", line)

    def setup(self, *flags):
        self.run("halfhalt", "setup", self.host, *flags, cwd=self.a)

    def play(self, steps, *words):
        """Runs the host, or another command, on a script. Returns what the model sent and saw."""
        self.model.start(steps)
        self.run(*(words or HEADLESS[self.host]))
        return self.model.transcript

    def tmux(self, *words):
        return self.run("tmux", "-u", "-S", str(self.folder / "tmux"), *words)

    def await_screen(self, text):
        deadline = time.monotonic() + 60
        while text not in (screen := self.tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, f"no {text!r} in:\n{screen}\n{self.model.transcript}"
            time.sleep(0.2)
        return screen

    def type(self, *keys):
        for key in keys:
            time.sleep(0.7)
            self.tmux("send-keys", key)

    def log(self):
        return [json.loads(line)["halfhalt"] for line in self.run("halfhalt", "log", "--json").splitlines()]


@pytest.fixture(params=HEADLESS)
def lab(request, tmp_path):
    lab = Lab(request.param, tmp_path)
    yield lab
    subprocess.run(["tmux", "-S", tmp_path / "tmux", "kill-server"], capture_output=True)
    lab.server.shutdown()
