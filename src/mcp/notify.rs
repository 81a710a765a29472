//! Telling a person who is not looking at the host: on the desktop, and through the policy's webhook.

use std::collections::VecDeque;
use std::process::Stdio;
use std::time::Duration;

use parking_lot::Mutex;

use crate::effect::Outcome;
use crate::effect::text::{one_line, shorten};
use crate::gate::{Gate, Reply, operator};

pub const CONSOLE_ADDRESS: &str = "127.0.0.1:7878";
const RETRY_SECONDS: [u64; 4] = [0, 1, 10, 60];
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The latest things told, so that an agent which keeps checking sends no second message.
static TOLD: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

fn is_news(key: &str) -> bool {
    let mut told = TOLD.lock();
    if told.iter().any(|known| known == key) {
        return false;
    }
    told.push_front(key.into());
    told.truncate(1000);
    true
}

/// The id of the approval that a reply waits for, and its question.
fn waiting(gate: &Gate, reply: &Reply) -> Option<(String, String)> {
    let id = reply
        .id
        .as_ref()
        .filter(|_| reply.outcome == Outcome::Held)?;
    Some((id.clone(), gate.store.request(id).ok()?.prompt))
}

/// For a call that ends as `held`: the host has shown the person nothing, or they were not there.
pub(super) fn tell_desktop(gate: &Gate, reply: &Reply) {
    if gate.setup.policy.notify.desktop == Some(false) {
        return;
    }
    let Some((id, prompt)) = waiting(gate, reply) else {
        return;
    };
    let is_open = matches!(
        operator::wait_state(&*gate.store, &gate.agent, &id),
        Ok(operator::Wait::Open)
    );
    if !is_open || !is_news(&format!("desktop {id}")) {
        return;
    }
    let mut body = String::new();
    for line in prompt.lines().take(3) {
        body += &format!("{}\n", shorten(line, 200));
    }
    body += &format!("To answer: {}", gate.command(&format!("approve {id}")));
    let title = format!("halfhalt: {} waits for you", gate.agent);
    let mut command = crate::platform::process::desktop_notification(&title, &body);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    // A machine without a desktop has no such program, and that is no fault.
    if let Ok(mut child) = command.spawn() {
        let busy = crate::gate::Busy::begin();
        tokio::spawn(async move {
            let _ = tokio::time::timeout(TIME_LIMIT, child.wait()).await;
            drop(busy);
        });
    }
}

/// In Slack's markup, text inside backticks with these signs escaped can neither link nor mention.
fn slack_literal(text: &str) -> String {
    let escaped = one_line(&shorten(text, 500))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    format!("`{}`", escaped.replace('`', "'"))
}

pub(super) fn tell_webhook(gate: &Gate, reply: &Reply) {
    if reply.outcome == Outcome::Ran || gate.setup.policy.notify.webhook.is_none() {
        return;
    }
    if let Some((id, prompt)) = waiting(gate, reply) {
        let headline = slack_literal(prompt.lines().next().unwrap_or_default());
        post(gate, &format!("waits for approval {id}: {headline}"), id);
    }
    if let Ok(Some(halt)) = gate.store.snapshot(&gate.agent).map(|state| state.halt) {
        post(
            gate,
            &format!("is halted: {}", slack_literal(&halt.reason)),
            format!("halt {} {}", gate.agent, halt.id),
        );
    }
}

fn post(gate: &Gate, news: &str, key: String) {
    let notify = &gate.setup.policy.notify;
    let Some(url) = notify.webhook.clone().filter(|_| is_news(&key)) else {
        return;
    };
    let console = notify
        .console_url
        .clone()
        .unwrap_or_else(|| format!("http://{CONSOLE_ADDRESS}/"));
    let text = format!(
        "halfhalt: the agent {} {news}\n{console}",
        slack_literal(&gate.agent)
    );
    tokio::spawn(async move {
        let body = serde_json::json!({"text": text});
        for pause in RETRY_SECONDS {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            match crate::tools::web::post_json(&url, &[], &body, TIME_LIMIT).await {
                Ok(_) => return,
                Err(cause) => tracing::warn!("the webhook failed: {cause}"),
            }
        }
        TOLD.lock().retain(|told| *told != key);
    });
}
