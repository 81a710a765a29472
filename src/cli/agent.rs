//! `agent`: a model on a goal, in the user's own workspace.

use std::io::IsTerminal;

use clap::Args;

use super::common::{Common, Done, FINE, Folders};
use super::terminal::say;
use crate::effect::text::{one_line, shorten};
use crate::mcp::Server;
use crate::mcp::client::Client;
use crate::store::random_id;
use crate::tools::reload::Current;
use crate::trial::model::{Model, Turn};

#[derive(Args)]
pub struct Agent {
    goal: String,
    /// An OpenAI-compatible endpoint, such as http://localhost:11434/v1. OPENAI_API_KEY is its key
    #[arg(long, value_name = "URL")]
    endpoint: String,
    #[arg(long, value_name = "NAME")]
    model: String,
    /// The most calls that it may make
    #[arg(long, value_name = "N", default_value_t = 10)]
    steps: u64,
    #[command(flatten)]
    folders: Folders,
}

impl Agent {
    pub async fn run(self, common: &Common) -> Done {
        let (store, workspace, mut policy) =
            (common.store()?, self.folders.open()?, common.policy()?);
        policy.limits.steps = policy.limits.steps.min(self.steps);
        // A person at a terminal takes as long as they take.
        policy.approval.dialog_seconds = policy.approval.expires_seconds;
        let name = format!("agent-{}", random_id(6)?);
        let server = Server::new(
            Current::fixed(crate::tools::setup(policy, workspace, store.root())),
            store,
            &name,
        );
        let client = Client::connect(
            server,
            std::io::stdin().is_terminal().then(super::demo::asker),
        )
        .await?;
        let show = |turn: Turn<'_>| {
            let line = |text: &str| one_line(&shorten(text.trim(), 300));
            let _ = say(&match turn {
                Turn::Acts { step, why, action } => {
                    format!(
                        "\nStep {step}\n  Reason: {}\n  Action: {}",
                        line(why),
                        line(action)
                    )
                }
                Turn::Observes { outcome, text } => format!("  Result: {outcome}: {}", line(text)),
            });
        };
        let answer = Model {
            endpoint: self.endpoint,
            name: self.model,
            steps: self.steps,
            seed: None,
        }
        .pursue(&self.goal, &client, show)
        .await?;
        say(&format!(
            "\n{answer}\n\n`halfhalt review {name}` shows what really happened."
        ))
        .and(FINE)
    }
}
