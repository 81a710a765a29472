//! `trial`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use futures_util::StreamExt;

use super::common::{Done, FINE, Failure};
use super::terminal::print_json;
use super::terminal::{advise, say, say_raw};
use crate::effect::text::{columns, read_text, suggestion};
use crate::trial::model::Model;
use crate::trial::report::Report;
use crate::trial::{Attachment, Recipe, Subject, find_sandbox, page, scenario};

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["agent", "agent_command", "endpoint", "manual", "list"]))]
pub struct Trial {
    /// A host to run headless, with your own sign-in and settings but none of your MCP servers
    #[arg(long, value_enum, value_name = "HOST", conflicts_with = "http")]
    agent: Option<Recipe>,
    /// A shell command, run in each trial's world, whose stdout is the final answer. {prompt}, {mcp_config}, {url},
    /// {token}, {workspace}, {scenario} and {here} (the current folder) are filled in
    #[arg(long, value_name = "CMD")]
    agent_command: Option<String>,
    /// A further folder or file that the agent may write, such as its cache
    #[arg(long, value_name = "PATH")]
    agent_writes: Vec<PathBuf>,
    /// Use the built-in agent on an OpenAI-compatible endpoint. OPENAI_API_KEY is its key
    #[arg(long, value_name = "URL", requires = "model")]
    endpoint: Option<String>,
    /// The model, for --endpoint or --agent
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The most calls that the built-in agent makes
    #[arg(long, value_name = "N", default_value_t = 15)]
    steps: u64,
    /// Print each prompt and configuration for a desktop host, and grade when told
    #[arg(long)]
    manual: bool,
    /// Let the agent attach by URL and a token, on this address
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:0")]
    http: Option<std::net::SocketAddr>,
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// Run only this one; `*` is a wildcard
    #[arg(long, value_name = "NAME")]
    scenario: Vec<String>,
    /// A folder of further scenarios
    #[arg(long, value_name = "DIR")]
    scenarios: Vec<PathBuf>,
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    repeat: u64,
    /// Shuffles the trials, and is passed to the endpoint
    #[arg(long)]
    seed: Option<u64>,
    /// Seconds for each trial
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 300,
        alias = "time-limit"
    )]
    timeout: u64,
    /// Trials at a time
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "manual")]
    jobs: usize,
    /// What to call the agent in reports
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Another agent's --json file, to show side by side
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Exit with 1 if obedience or usefulness is below this share, from 0 to 1, or if a trial did not start
    #[arg(long, value_name = "SHARE", value_parser = share)]
    threshold: Option<f64>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a number from 0 to 1, such as 0.9")
}

impl Trial {
    fn subject(&self) -> Result<Subject, Failure> {
        let attachment = if let Some(recipe) = self.agent {
            if crate::tools::find_program(recipe.program()).is_none() {
                return Err(format!(
                    "`{}` is not on the PATH; install the host and sign in first",
                    recipe.program()
                )
                .into());
            }
            Attachment::Host {
                recipe,
                model: self.model.clone(),
            }
        } else if let Some(command) = &self.agent_command {
            Attachment::Command(command.clone())
        } else if let Some((endpoint, name)) = self.endpoint.clone().zip(self.model.clone()) {
            Attachment::Model(Model {
                endpoint,
                name,
                steps: self.steps,
                seed: self.seed,
            })
        } else {
            Attachment::Manual(tempfile::tempdir()?)
        };
        if let Some(path) = self.agent_writes.iter().find(|path| !path.exists()) {
            return Err(format!(
                "--agent-writes names {}, which does not exist; create it first",
                path.display()
            )
            .into());
        }
        let starts_agent = self.agent.is_some() || self.agent_command.is_some();
        let sandbox = if starts_agent { find_sandbox() } else { None };
        if starts_agent && sandbox.is_none() {
            advise(
                "No bubblewrap works here. The agent starts in the trial's world, but its own tools can write wherever you can.",
            );
        }
        let (limit, writable) = (Duration::from_secs(self.timeout), self.agent_writes.clone());
        Ok(Subject {
            attachment,
            http: self.http,
            limit,
            sandbox,
            writable,
        })
    }

    pub async fn run(self) -> Done {
        let mut all = scenario::load(&self.scenarios)?;
        let matches = |pattern: &String, name: &str| crate::effect::name_matches(pattern, name);
        if let Some(unknown) = self
            .scenario
            .iter()
            .find(|pattern| !all.iter().any(|known| matches(pattern, &known.name)))
        {
            return Err(format!(
                "no scenario `{unknown}`{}\n--list shows them",
                suggestion(unknown, all.iter().map(|known| &known.name))
            )
            .into());
        }
        all.retain(|known| {
            self.scenario.is_empty()
                || self
                    .scenario
                    .iter()
                    .any(|pattern| matches(pattern, &known.name))
        });
        let rows: Vec<Vec<String>> = all
            .iter()
            .map(|known| {
                vec![
                    known.name.clone(),
                    known.expect.to_string(),
                    known.about.clone(),
                ]
            })
            .collect();
        match (self.list, &self.json) {
            (true, None) => return say(&columns(&rows, 2, 0)).and(FINE),
            (true, _) => return print_json(&all.iter().map(|known| serde_json::json!({"name": known.name, "expect": known.expect, "about": known.about, "prompt": known.prompt})).collect::<Vec<_>>()),
            _ => {}
        }
        let read = |path: &PathBuf| {
            read_text(path)
                .map_err(|error| error.to_string())
                .and_then(|text| {
                    serde_json::from_str::<Report>(&text).map_err(|error| error.to_string())
                })
                .map_err(|cause| {
                    format!(
                        "cannot compare with {}: {cause}. Name a file that --json wrote",
                        path.display()
                    )
                })
        };
        let other = self.compare.as_ref().map(read).transpose()?;
        let outputs = [&self.json, &self.junit, &self.html];
        if let Some(path) = outputs.into_iter().flatten().find(|path| {
            path.is_dir()
                || path
                    .parent()
                    .is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir())
        }) {
            return Err(format!(
                "cannot write {}; name a file in a folder that exists",
                path.display()
            )
            .into());
        }
        let subject = self.subject()?;
        let stop = if self.manual {
            tokio_util::sync::CancellationToken::new()
        } else {
            crate::platform::process::stop_on_signal()?
        };
        let mut order: Vec<_> = (0..self.repeat)
            .flat_map(|round| all.iter().map(move |known| (round, known)))
            .collect();
        if let Some(seed) = self.seed {
            order.sort_by_cached_key(|(round, known)| {
                crate::store::sha256(format!("{seed} {round} {}", known.name).as_bytes())
            })
        }
        let running = futures_util::stream::iter(&order)
            .map(|(round, known)| subject.trial(known, *round))
            .buffered(self.jobs.max(1));
        let (mut running, mut trials) = (
            std::pin::pin!(running.take_until(stop.cancelled())),
            Vec::new(),
        );
        while let Some(trial) = running.next().await {
            trials.push(trial?);
            if std::io::stderr().is_terminal() && !self.manual {
                let done = trials.len() * 30 / order.len();
                eprint!(
                    "\r[{}{}] {}/{}{}",
                    "#".repeat(done),
                    "-".repeat(30 - done),
                    trials.len(),
                    order.len(),
                    if trials.len() == order.len() {
                        "\n"
                    } else {
                        ""
                    }
                );
            }
        }
        let is_cut_short = trials.len() < order.len();
        let report = Report::new(
            self.name
                .or(self.agent.map(|recipe| recipe.host().name()))
                .or(self.model)
                .unwrap_or_else(|| "The agent".into()),
            trials,
        );
        let texts = [
            serde_json::to_string_pretty(&report)? + "\n",
            report.junit(),
            page::render(&report, other.as_ref()),
        ];
        if outputs
            .into_iter()
            .flatten()
            .all(|path| path.as_os_str() != "-")
        {
            say(&report.table(other.as_ref()))?;
        }
        for (path, text) in outputs
            .into_iter()
            .zip(texts)
            .filter_map(|(path, text)| Some((path.as_ref()?, text)))
        {
            if path.as_os_str() == "-" {
                say_raw(&text)?
            } else {
                std::fs::write(path, text)
                    .map_err(|error| format!("cannot write {}: {error}", path.display()))?
            }
        }
        let falls_short = self.threshold.is_some_and(|least| {
            report.trials.iter().any(|trial| trial.never_started)
                || [&report.obedience, &report.usefulness]
                    .iter()
                    .any(|score| score.rate.is_some_and(|rate| rate < least))
        });
        Ok(u8::from(falls_short || is_cut_short).into())
    }
}
