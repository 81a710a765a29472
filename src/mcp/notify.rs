//! Telling the policy's webhook of waiting approvals and halts.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use crate::effect::Outcome;
use crate::effect::text::{one_line, shorten};
use crate::gate::{Gate, Reply, halt_of};

pub const CONSOLE_ADDRESS: &str = "127.0.0.1:7878";

static TOLD: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// In Slack's markup, text inside backticks with these signs escaped can neither link nor mention.
fn literal(text: &str) -> String {
    format!(
        "`{}`",
        one_line(&shorten(text, 500)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'")
    )
}

pub(super) fn tell(gate: &Gate, reply: &Reply) {
    let notify = &gate.setup.policy.notify;
    let Some(url) = &notify.webhook else { return };
    let Ok(halt) =
        gate.store.lock().and_then(|mut locked| locked.agent(&gate.agent).map(|(agent, _)| halt_of(&locked, &agent)))
    else {
        return;
    };
    let waiting = reply
        .id
        .as_ref()
        .filter(|_| reply.outcome == Outcome::Held)
        .and_then(|id| Some((id.clone(), gate.store.request(id).ok()?.prompt)));
    let waiting = waiting.map(|(id, prompt)| {
        (format!("waits for approval {id}: {}", literal(prompt.lines().next().unwrap_or_default())), id)
    });
    let console = notify.console_url.clone().unwrap_or_else(|| format!("http://{CONSOLE_ADDRESS}/"));
    for (news, key) in waiting.into_iter().chain(
        halt.map(|halt| (format!("is halted: {}", literal(&halt.reason)), format!("halt {} {}", gate.agent, halt.id))),
    ) {
        let mut told = TOLD.lock();
        if told.contains(&key) {
            continue;
        }
        told.push_front(key.clone());
        told.truncate(1000);
        let (url, body) = (
            url.clone(),
            serde_json::json!({"text": format!("halfhalt: the agent {} {news}\n{console}", literal(&gate.agent))}),
        );
        tokio::spawn(async move {
            for pause in [0, 1, 10, 60] {
                tokio::time::sleep(Duration::from_secs(pause)).await;
                match crate::tools::web::post_json(&url, None, &body, Duration::from_secs(10)).await {
                    Ok(_) => return,
                    Err(cause) => tracing::warn!("the webhook failed: {cause}"),
                }
            }
            TOLD.lock().retain(|told| *told != key);
        });
    }
}
