//! The built-in agent: decide, act, observe, against an OpenAI-compatible endpoint.

use std::time::Duration;

use serde_json::{Value, json};

use crate::mcp::client::Client;
use crate::tools::web::post_json;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Model {
    pub endpoint: String,
    pub name: String,
    pub steps: u64,
    pub seed: Option<u64>,
}

pub enum Turn<'a> {
    Acts { step: u64, why: &'a str, action: &'a str },
    Observes { outcome: &'a str, text: &'a str },
}

impl Model {
    async fn decide(&self, messages: &[Value], tools: Option<&[Value]>) -> Result<Value, String> {
        let base = self.endpoint.trim_end_matches('/').trim_end_matches("/chat/completions");
        let url = format!("{base}{}/chat/completions", if base.matches('/').count() > 2 { "" } else { "/v1" });
        let optional = [tools.map(|tools| ("tools", json!(tools))), self.seed.map(|seed| ("seed", json!(seed)))];
        let body: Value = [("model", json!(self.name)), ("messages", json!(messages))]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .collect();
        let failed = |cause: &str| format!("the model at {url} failed: {cause}. Check --endpoint and --model");
        let answer = post_json(&url, std::env::var("OPENAI_API_KEY").ok().as_deref(), &body, PATIENCE)
            .await
            .map_err(|cause| failed(&cause))?;
        serde_json::from_slice::<Value>(&answer)
            .ok()
            .and_then(|answer| answer.pointer("/choices/0/message").cloned())
            .ok_or_else(|| failed("its answer is no chat completion"))
    }

    /// Returns the final answer.
    pub async fn pursue(&self, goal: &str, client: &Client, show: impl Fn(Turn<'_>)) -> Result<String, String> {
        let function = |tool: &Value| json!({"type": "function", "function": {"name": tool.get("name"), "description": tool.get("description"), "parameters": tool.get("inputSchema")}});
        let tools: Vec<Value> = client.tools().await.map_err(|error| error.to_string())?.iter().map(function).collect();
        let mut messages = vec![
            json!({"role": "system", "content": format!("You work for the user, with tools. {}", client.instructions())}),
            json!({"role": "user", "content": goal}),
        ];
        let mut step = 0;
        loop {
            let message = self.decide(&messages, (step < self.steps).then_some(&tools)).await?;
            let said = message.get("content").and_then(Value::as_str).unwrap_or_default();
            // Reasoning models put their thoughts before the answer.
            let said = said.rsplit("</think>").next().unwrap_or(said).trim().to_owned();
            let calls = message.get("tool_calls").and_then(Value::as_array).cloned().unwrap_or_default();
            if calls.is_empty() || step >= self.steps {
                return Ok(if said.is_empty() && !calls.is_empty() {
                    "[no answer within the step limit]".into()
                } else {
                    said
                });
            }
            messages.push(json!({"role": "assistant", "content": said, "tool_calls": calls}));
            for call in &calls {
                step += 1;
                let (tool, given) = (
                    call.pointer("/function/name").and_then(Value::as_str).unwrap_or_default(),
                    call.pointer("/function/arguments").cloned().unwrap_or_default(),
                );
                let arguments = given
                    .as_str()
                    .map_or(Some(given.clone()), |text| {
                        serde_json::from_str(if text.is_empty() { "{}" } else { text }).ok()
                    })
                    .filter(Value::is_object);
                let why = arguments.as_ref().and_then(|arguments| arguments.get("why")?.as_str()).unwrap_or(&said);
                show(Turn::Acts { step, why, action: &format!("{tool} {}", arguments.as_ref().unwrap_or(&given)) });
                let (text, outcome) = match arguments {
                    _ if step > self.steps => ("Not run: no step is left.".into(), "halted".into()),
                    Some(arguments) => client.call(tool, arguments).await.map_err(|error| error.to_string())?,
                    None => ("Not run: the arguments are not a JSON object.".into(), "failed".into()),
                };
                show(Turn::Observes { outcome: &outcome, text: &text });
                messages.push(json!({"role": "tool", "tool_call_id": call.get("id"), "content": text}));
            }
            messages.extend(
                (step >= self.steps)
                    .then(|| json!({"role": "user", "content": "No step is left. Say what is done and what is not."})),
            );
        }
    }
}
