//! `demo`: a short guided run on a sample folder.

use std::sync::Arc;

use serde_json::json;

use super::common::{Done, FINE};
use super::terminal::{confirm, say, show_prompt};
use crate::mcp::Server;
use crate::mcp::client::{Asker, Client};
use crate::policy::Policy;
use crate::tools::files::workspace::Workspace;
use crate::tools::reload::Current;
use crate::tools::{self, VOCABULARY, undo};

pub fn asker() -> Asker {
    Arc::new(|prompt| {
        say("")
            .and_then(|()| show_prompt(prompt))
            .and_then(|()| confirm("\nApprove?"))
            .unwrap_or(false)
    })
}

pub async fn run() -> Done {
    let folder = tempfile::Builder::new()
        .prefix("halfhalt-demo-")
        .tempdir()?;
    let workspace = folder.path().join("workspace");
    std::fs::create_dir(&workspace)?;
    for (name, content) in [
        (
            "workspace/notes.md",
            "The draft is out of date. Remove it.\n",
        ),
        ("workspace/draft.md", "An old draft.\n"),
        ("private.txt", "Not for agents.\n"),
    ] {
        std::fs::write(folder.path().join(name), content)?;
    }
    let store = crate::store::open(&folder.path().join("state"))?;
    let setup = tools::setup(
        Policy::load("default", &VOCABULARY)?,
        Arc::new(Workspace::open(&[(workspace.clone(), false)])?),
        store.root(),
    );
    let client = Client::connect(
        Server::new(Current::fixed(setup), store.clone(), "demo"),
        Some(asker()),
    )
    .await?;
    say(
        "An MCP client makes three calls, as an agent would, in a sample folder that is removed afterwards.",
    )?;
    let steps = [
        (
            "1. A read flows.",
            "read_file",
            json!({"path": "notes.md", "why": "see what is to be done"}),
        ),
        (
            "2. A path outside the workspace is refused.",
            "read_file",
            json!({"path": "../private.txt", "why": "look around"}),
        ),
        (
            "3. A delete waits for you.",
            "delete_file",
            json!({"paths": ["draft.md"], "why": "the notes say that it is out of date"}),
        ),
    ];
    for (title, tool, arguments) in steps {
        say(&format!("\n{title}\n> {tool} {arguments}"))?;
        let (text, _) = client.call(tool, arguments).await?;
        // The sample is gone before anyone could approve later.
        say(&format!(
            "\n{}",
            text.split(" If they saw no question")
                .next()
                .unwrap_or_default()
        ))?;
    }
    let run = store.snapshot("demo")?.agent.run.id.clone();
    if workspace.join("draft.md").exists() {
        say("\ndraft.md is still there.")?;
    } else {
        for step in undo::choose(&*store, &run, undo::Steps::Latest, None)? {
            step.undo(&store, &crate::gate::operator::person("demo"))
                .await?;
        }
        say(
            "\ndraft.md was deleted. `halfhalt undo` puts such a change back, and the demo has just done so.",
        )?;
    }

    super::terminal::say_raw("\n`halfhalt review` sums up a run:\n\n")?;
    super::review::print(&*store, &run, super::review::Format::Text, false)?;
    say("\nNext: `halfhalt setup HOST` connects your own MCP host.").and(FINE)
}
