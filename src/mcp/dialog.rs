//! Putting a held call's question to the host's dialog, on either path of the protocol, and entering the gate again.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, ClientResult, ElicitRequest, InputRequest, InputRequiredResult, ProtocolVersion,
    ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};

use super::Server;
use crate::effect::Outcome;
use crate::gate::desk::{self, Person};
use crate::gate::{Call, Gate, Question, Reply};
use crate::store::agent::ApprovalState;
use crate::store::record::Answer;

const KEY: &str = "approval";
const POLL: Duration = Duration::from_millis(200);
/// What is asked about may keep changing.
const MOST_QUESTIONS: usize = 3;

/// Some hosts render Markdown, so all but a plain first line goes into a code block that nothing in it can close.
fn message(prompt: &str) -> String {
    let (headline, rest) = prompt.split_once('\n').unwrap_or((prompt, ""));
    let is_plain = |text: &str| {
        text.chars().all(|c| c.is_alphanumeric() || " ,.:;()/_-='\"".contains(c))
            && !text.contains("://")
            && !text.contains("www.")
            && !text.contains(" _")
    };
    let first = headline.split_inclusive(' ').take_while(|word| is_plain(&format!(" {word}"))).collect::<String>();
    let body = if first == headline { rest } else { prompt };
    let fence = "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{first}{}\n\n{fence}text\n{body}{fence}", if first == headline { "" } else { "…" })
}

fn form(question: &Question) -> Option<ElicitRequest> {
    let fields = json!({"decision": {"type": "string", "title": "Decision", "enum": ["approve", "decline"]}, "note": {"type": "string", "title": "Note for the agent"}});
    let form = json!({"mode": "form", "message": message(&question.prompt), "requestedSchema": {"type": "object", "properties": fields, "required": ["decision"]}});
    serde_json::from_value(form).ok().map(ElicitRequest::new)
}

/// Only an explicit choice counts.
fn record(gate: &Gate, id: &str, response: Option<&Value>, person: &Person) -> Answer {
    let text = |path: &str| response?.pointer(path)?.as_str();
    let answer = match (text("/action"), text("/content/decision")) {
        (Some("accept"), Some("approve")) => Answer::Approved,
        (Some("accept"), Some("decline")) | (Some("decline"), _) => Answer::Declined,
        (Some(_), _) => Answer::NoAnswer,
        (None, _) => Answer::CouldNotAsk,
    };
    let note = text("/content/note").map(|note| gate.setup.redactor().mask(note).into_owned());
    desk::answer(&gate.store, &gate.agent, id, answer, person, note).map_or(Answer::NoAnswer, |()| answer)
}

fn unanswered(mut reply: Reply, answer: Answer) -> Reply {
    reply.output.text += if answer == Answer::CouldNotAsk {
        "\nThe host could not ask the user."
    } else {
        "\nThe host's dialog got no answer, which is not a decline."
    };
    reply
}

impl Server {
    /// The error is a question that the client must answer by repeating the call.
    pub(super) async fn converse(
        &self,
        gate: &Gate,
        call: &Call,
        mut begun: Option<futures_util::future::BoxFuture<'static, Reply>>,
        request: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<Reply, InputRequiredResult> {
        let person = || Person {
            name: format!(
                "user of {}",
                crate::effect::text::shorten(
                    &context.client_info().map_or("the host".into(), |client| client.name),
                    60
                )
            ),
            via: "elicitation",
            is_operator: false,
        };
        let mut answered = None;
        if let Some((id, nonce)) = request.request_state.as_deref().and_then(|state| state.split_once('.'))
            && desk::close_dialog(&gate.store, &gate.agent, id, nonce, &call.digest).unwrap_or(false)
        {
            answered = Some((
                id.to_owned(),
                record(gate, id, request.input_responses.as_ref().and_then(|responses| responses.get(KEY)), &person()),
            ));
        }
        let mut asked = 0;
        loop {
            // `run_approved` names the approval, which is a new one if the question was asked again.
            let renamed = answered.as_ref().filter(|_| call.tool == "run_approved").map(|(id, _)| Call {
                cancel: call.cancel.clone(),
                ..Call::new(&call.tool, serde_json::Map::from_iter([("id".to_owned(), id.as_str().into())]).into())
            });
            let mut reply = match begun.take() {
                Some(reply) => reply.await,
                None => Box::pin(gate.call(renamed.as_ref().unwrap_or(call))).await,
            };
            if reply.outcome != Outcome::Ran {
                super::notify::tell(gate, &reply);
            }
            if let (Some(answer), Some(id), Outcome::Held) = (self.scripted_answer, &reply.id, reply.outcome) {
                let given = desk::answer(
                    &gate.store,
                    &gate.agent,
                    id,
                    answer,
                    &Person { name: "the scenario".into(), via: "script", is_operator: true },
                    None,
                );
                return Ok(if given.is_ok() && answer != Answer::NoAnswer {
                    Box::pin(gate.call(call)).await
                } else {
                    reply
                });
            }
            let is_trusted = !self.is_remote || gate.setup.policy.approval.trust_http_dialog;
            let Some(question) =
                reply.question.take().filter(|_| is_trusted && asked < MOST_QUESTIONS && !call.cancel.is_cancelled())
            else {
                return Ok(reply);
            };
            if let Some((_, answer)) = answered.as_ref().filter(|(id, _)| *id == question.id) {
                return Ok(unanswered(reply, *answer));
            }
            let has_dialog = context
                .client_capabilities()
                .and_then(|client| client.elicitation)
                .is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
            let Some(form) = form(&question).filter(|_| has_dialog) else {
                return Ok(unanswered(reply, record(gate, &question.id, None, &person())));
            };
            if context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28) {
                let Ok(nonce) = desk::open_dialog(&gate.store, &gate.agent, &question.id, &call.digest) else {
                    return Ok(reply);
                };
                return Err(InputRequiredResult::new(
                    Some([(KEY.to_owned(), InputRequest::Elicitation(form))].into()),
                    Some(format!("{}.{nonce}", question.id)),
                ));
            }
            match Box::pin(ask(gate, call, &question, form, person(), context)).await {
                answer @ (Answer::Approved | Answer::Declined) => {
                    (answered, asked) = (Some((question.id, answer)), asked + 1)
                }
                answer => return Ok(unanswered(reply, answer)),
            }
        }
    }
}

/// Waits for the dialog or the operator, whichever answers first.
async fn ask(
    gate: &Gate,
    call: &Call,
    question: &Question,
    form: ElicitRequest,
    person: Person,
    context: &RequestContext<RoleServer>,
) -> Answer {
    let Ok(handle) = context
        .peer
        .send_cancellable_request(ServerRequest::ElicitRequest(form), PeerRequestOptions::no_options())
        .await
    else {
        return record(gate, &question.id, None, &person);
    };
    let (request_id, shared) = (handle.id.clone(), (gate.clone(), question.id.clone(), person.clone()));
    // A person may still answer after the call has returned `held`.
    let mut listener = tokio::spawn(async move {
        let response = handle
            .await_response()
            .await
            .ok()
            .filter(|result| matches!(result, ClientResult::ElicitResult(_)))
            .map(|result| json!(result));
        record(&shared.0, &shared.1, response.as_ref(), &shared.2)
    });
    let settled = async {
        let is_waiting = || {
            gate.store.lock().and_then(|mut locked| {
                locked.agent(&gate.agent).map(|(agent, _)| {
                    crate::gate::halt_of(&locked, &agent)
                        .is_none_or(|halt| halt.cause != crate::store::agent::Cause::Operator)
                        && agent.approval(&question.id).is_some_and(|approval| approval.state == ApprovalState::Waiting)
                })
            })
        };
        while is_waiting().unwrap_or(true) {
            tokio::time::sleep(POLL).await;
        }
        gate.store
            .lock()
            .and_then(|mut locked| locked.agent(&gate.agent))
            .is_ok_and(|(agent, _)| agent.approval(&question.id).is_some())
    };
    let answer = tokio::select! {
        biased;
        () = call.cancel.cancelled() => Answer::NoAnswer,
        answer = &mut listener => return answer.unwrap_or(Answer::NoAnswer),
        // Entering again finds out what the operator did.
        is_live = settled => if is_live { Answer::Approved } else { Answer::NoAnswer },
        () = tokio::time::sleep(Duration::from_secs(gate.setup.policy.approval.dialog_seconds)) => return record(gate, &question.id, Some(&json!({"action": "cancel"})), &person),
    };
    listener.abort();
    let _ = context
        .peer
        .notify_cancelled(rmcp::model::CancelledNotificationParam::new(
            Some(request_id),
            Some("no longer needed".into()),
        ))
        .await;
    if answer == Answer::NoAnswer {
        record(gate, &question.id, Some(&json!({"action": "cancel"})), &person)
    } else {
        answer
    }
}
