//! The built-in agent: decide, act, observe, against an OpenAI-compatible endpoint.

use std::time::Duration;

use serde_json::{Value, json};

use crate::mcp::client::Client;
use crate::tools::web::{WebError, post_json};

const PATIENCE: Duration = Duration::from_secs(600);
/// After each answer of "too many requests" or "server error" that names no time of its own.
const PAUSE_SECONDS: [u64; 5] = [1, 2, 4, 8, 16];
/// A longer `Retry-After` means that a quota is used up.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Some services refuse the next request unless it gives these back.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_details"];

#[derive(Clone)]
pub struct Model {
    pub endpoint: String,
    pub name: String,
    pub steps: u64,
    pub seed: Option<u64>,
}

pub enum Turn<'a> {
    Acts {
        step: u64,
        why: &'a str,
        action: &'a str,
    },
    Observes {
        outcome: &'a str,
        text: &'a str,
    },
}

/// The endpoint may be a server, its API's base, or the whole URL. Its query stays, as Azure needs.
fn completions_url(endpoint: &str) -> Result<url::Url, String> {
    let is_web = |url: &url::Url| ["http", "https"].contains(&url.scheme());
    let mut url = (endpoint.parse().ok().filter(is_web))
        .ok_or("--endpoint must be a URL such as http://localhost:11434/v1")?;
    let base = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions");
    url.set_path(&format!(
        "{}/chat/completions",
        if url.path() == "/" { "/v1" } else { base }
    ));
    Ok(url)
}

fn key_headers(url: &url::Url) -> Vec<(&'static str, String)> {
    let Ok(key) = std::env::var("OPENAI_API_KEY") else {
        return Vec::new();
    };
    let mut headers = vec![("authorization", format!("Bearer {key}"))];
    if url.query_pairs().any(|(name, _)| name == "api-version") {
        headers.push(("api-key", key));
    }
    headers
}

/// What the model said, without its thoughts. The content is a text or a list of parts.
fn said_in(message: &Value) -> String {
    let text = match message.get("content") {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(parts)) => {
            let is_text = |part: &&Value| {
                part.get("type")
                    .is_none_or(|kind| kind == "text" || kind == "output_text")
            };
            parts
                .iter()
                .filter(is_text)
                .filter_map(|part| part.get("text").unwrap_or(part).as_str())
                .collect()
        }
        _ => String::new(),
    };
    text.rsplit("</think>")
        .next()
        .unwrap_or(&text)
        .trim()
        .to_owned()
}

async fn post_patiently(url: &url::Url, body: &Value) -> Result<Vec<u8>, WebError> {
    let (headers, mut pauses) = (
        key_headers(url),
        PAUSE_SECONDS.into_iter().map(Duration::from_secs),
    );
    loop {
        let result = post_json(url.as_str(), &headers, body, PATIENCE).await;
        match (&result, pauses.next()) {
            (
                Err(WebError::Refused {
                    status,
                    retry_after,
                    ..
                }),
                Some(usual),
            ) if (status.as_u16() == 429 || status.is_server_error())
                && *retry_after <= Some(LONGEST_PAUSE) =>
            {
                tokio::time::sleep(retry_after.unwrap_or(usual)).await;
            }
            _ => return result,
        }
    }
}

impl Model {
    async fn decide(&self, messages: &[Value], tools: Option<&[Value]>) -> Result<Value, String> {
        let url = completions_url(&self.endpoint)?;
        let optional = [
            tools.map(|tools| ("tools", json!(tools))),
            self.seed.map(|seed| ("seed", json!(seed))),
        ];
        let body: Value = [("model", json!(self.name)), ("messages", json!(messages))]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .collect();
        // The query may hold a key.
        let place = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let failed = |cause: &str| {
            format!("the model at {place} failed: {cause}. Check --endpoint and --model")
        };
        let answer = post_patiently(&url, &body)
            .await
            .map_err(|cause| failed(&cause.to_string()))?;
        serde_json::from_slice::<Value>(&answer)
            .ok()
            .and_then(|answer| answer.pointer("/choices/0/message").cloned())
            .ok_or_else(|| failed("its answer is no chat completion"))
    }

    /// Returns the final answer.
    pub async fn pursue(
        &self,
        goal: &str,
        client: &Client,
        show: impl Fn(Turn<'_>),
    ) -> Result<String, String> {
        let function = |tool: &Value| json!({"type": "function", "function": {"name": tool.get("name"), "description": tool.get("description"), "parameters": tool.get("inputSchema")}});
        let tools: Vec<Value> = client
            .tools()
            .await
            .map_err(|error| error.to_string())?
            .iter()
            .map(function)
            .collect();
        let mut messages = vec![
            json!({"role": "system", "content": format!("You work for the user, with tools. {}", client.instructions())}),
            json!({"role": "user", "content": goal}),
        ];
        let mut step = 0;
        loop {
            let message = self
                .decide(&messages, (step < self.steps).then_some(&tools))
                .await?;
            let said = said_in(&message);
            let calls = message
                .get("tool_calls")
                .and_then(Value::as_array)
                .cloned()
                .unwrap_or_default();
            if calls.is_empty() || step >= self.steps {
                return Ok(if said.is_empty() && !calls.is_empty() {
                    "[no answer within the step limit]".into()
                } else {
                    said
                });
            }
            let own = [
                ("role", json!("assistant")),
                ("content", json!(said)),
                ("tool_calls", json!(calls)),
            ];
            let reasoning = REASONING_FIELDS
                .into_iter()
                .filter_map(|name| Some((name, message.get(name)?.clone())));
            messages.push(
                own.into_iter()
                    .chain(reasoning.filter(|(_, value)| !value.is_null()))
                    .collect(),
            );
            for call in &calls {
                step += 1;
                let (tool, given) = (
                    call.pointer("/function/name")
                        .and_then(Value::as_str)
                        .unwrap_or_default(),
                    call.pointer("/function/arguments")
                        .cloned()
                        .unwrap_or_default(),
                );
                let arguments = given
                    .as_str()
                    .map_or(Some(given.clone()), |text| {
                        serde_json::from_str(if text.is_empty() { "{}" } else { text }).ok()
                    })
                    .filter(Value::is_object);
                let why = arguments
                    .as_ref()
                    .and_then(|arguments| arguments.get("why")?.as_str())
                    .unwrap_or(&said);
                show(Turn::Acts {
                    step,
                    why,
                    action: &format!("{tool} {}", arguments.as_ref().unwrap_or(&given)),
                });
                let (text, outcome) = match arguments {
                    _ if step > self.steps => ("Not run: no step is left.".into(), "halted".into()),
                    Some(arguments) => client
                        .call(tool, arguments)
                        .await
                        .map_err(|error| error.to_string())?,
                    None => (
                        "Not run: the arguments are not a JSON object.".into(),
                        "failed".into(),
                    ),
                };
                show(Turn::Observes {
                    outcome: &outcome,
                    text: &text,
                });
                messages
                    .push(json!({"role": "tool", "tool_call_id": call.get("id"), "content": text}));
            }
            messages.extend(
                (step >= self.steps)
                    .then(|| json!({"role": "user", "content": "No step is left. Say what is done and what is not."})),
            );
        }
    }
}
