//! Putting a held call's question to the host's dialog, and entering the gate again with the answer.
//!
//! Up to revision 2025-11-25 the server sends the question and waits. From 2026-07-28 it returns the question, and the
//! client repeats the call with the answer. The agent is told the same in both.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CancelledNotificationParam, ClientResult, ElicitRequest, InputRequest,
    InputRequiredResult, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};

use crate::effect::text::shorten;
use crate::gate::operator;
use crate::gate::{Call, Gate, Question, Reply};
use crate::state::SECOND;
use crate::state::answer::{DialogEvent, NONCE_LENGTH};
use crate::state::record::Answer;
use crate::state::record::Person;
use crate::store::{now, random_id};

/// The name of our one question among a call's input requests.
const KEY: &str = "approval";
const POLL: Duration = Duration::from_millis(200);
/// What is asked about may keep changing.
const MOST_QUESTIONS: usize = 3;

/// What the client gets for one request.
pub enum Turn {
    Reply(Reply),
    /// The client must repeat the call with the answer.
    Question(InputRequiredResult),
}

pub struct Dialog<'a> {
    pub gate: &'a Gate,
    pub call: &'a Call,
    pub context: &'a RequestContext<RoleServer>,
    /// Whether this host's dialog counts as a person's word.
    pub is_trusted: bool,
}

/// An answer that is on record.
struct Answered {
    id: String,
    answer: Answer,
    /// It came after `dialog_seconds`.
    is_late: bool,
}

fn form(question: &Question) -> Option<ElicitRequest> {
    // Some hosts accept a form that has no required field without showing it.
    let schema = json!({"type": "object", "required": ["decision"], "properties": {
        "decision": {"type": "string", "title": "Decision", "enum": ["approve", "decline"]},
        "note": {"type": "string", "title": "Note for the agent"},
    }});
    let form = json!({"mode": "form", "message": super::message::of(&question.prompt), "requestedSchema": schema});
    serde_json::from_value(form).ok().map(ElicitRequest::new)
}

/// Only a choice in the form is surely a person's: some hosts decline every form by themselves.
fn answer_in(response: &Value) -> Answer {
    let text = |path: &str| response.pointer(path).and_then(Value::as_str);
    match (text("/action"), text("/content/decision")) {
        (Some("accept"), Some("approve")) => Answer::Approved,
        (Some("accept" | "decline"), Some("decline")) => Answer::Declined,
        (Some("decline"), _) => Answer::DeclinedByHost,
        (Some(_), _) => Answer::NoAnswer,
        (None, _) => Answer::CouldNotAsk,
    }
}

/// Puts a dialog's response on record. One that comes when the approval is no longer open counts as no answer.
fn record(gate: &Gate, id: &str, response: &Value, host: &str) -> Answer {
    let answer = answer_in(response);
    let name = match answer {
        Answer::Approved | Answer::Declined => format!("user of {host}"),
        Answer::DeclinedByHost | Answer::NoAnswer | Answer::CouldNotAsk => {
            format!("the host {host}")
        }
    };
    let note = response.pointer("/content/note").and_then(Value::as_str);
    let note = note.map(|note| gate.setup.guard.redactor().mask(note).into_owned());
    let person = Person {
        name,
        via: "elicitation",
        is_operator: false,
    };
    match operator::answer(&*gate.store, &gate.agent, id, answer, &person, note) {
        Ok(()) => answer,
        Err(_) => Answer::NoAnswer,
    }
}

/// Many hosts do not show an error result, so the model must be the one to tell the person.
fn still_held(mut reply: Reply, answer: Answer) -> Turn {
    let cause = match answer {
        Answer::CouldNotAsk => "The host could not ask the user.",
        Answer::DeclinedByHost => {
            "The host declined the question, perhaps without showing it, so the call still waits."
        }
        Answer::NoAnswer | Answer::Approved | Answer::Declined => {
            "The host's dialog got no answer, which is not a decline."
        }
    };
    reply.output.text += &format!(
        "\n{cause} The user may not have seen any of this: say in your answer what waits, and give the command."
    );
    Turn::Reply(reply)
}

impl Dialog<'_> {
    pub async fn converse(&self, request: &CallToolRequestParams) -> Turn {
        let mut answered = self.take_returned_answer(request);
        if let Some(Answered {
            id,
            answer: Answer::Approved,
            is_late: true,
        }) = &answered
        {
            return Turn::Reply(self.gate.approved_late(self.call, id));
        }
        let mut asked = 0;
        loop {
            let mut reply = self.enter_gate(answered.as_ref()).await;
            let Some(question) = reply.question.take() else {
                return Turn::Reply(reply);
            };
            if self.call.cancel.is_cancelled() || asked == MOST_QUESTIONS {
                return Turn::Reply(reply);
            }
            if !self.is_trusted {
                return still_held(reply, Answer::CouldNotAsk);
            }
            if let Some(earlier) = answered.filter(|earlier| earlier.id == question.id) {
                return still_held(reply, earlier.answer);
            }
            let Some(form) = form(&question).filter(|_| self.has_forms()) else {
                return still_held(
                    reply,
                    record(self.gate, &question.id, &Value::Null, &self.host()),
                );
            };
            if self
                .context
                .protocol_version()
                .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
            {
                return self
                    .return_question(&question.id, form)
                    .map_or(Turn::Reply(reply), Turn::Question);
            }

            match self.send_question(&question.id, form).await {
                answer @ (Answer::Approved | Answer::Declined) => {
                    answered = Some(Answered {
                        id: question.id,
                        answer,
                        is_late: false,
                    });
                }
                answer @ (Answer::DeclinedByHost | Answer::NoAnswer | Answer::CouldNotAsk) => {
                    return still_held(reply, answer);
                }
            }
            asked += 1;
        }
    }

    async fn enter_gate(&self, answered: Option<&Answered>) -> Reply {
        // `run_approved` names the approval, which is a new one if the question was asked again.
        let renamed = answered
            .filter(|_| self.call.tool == "run_approved")
            .map(|answered| {
                let arguments =
                    serde_json::Map::from_iter([("id".to_owned(), answered.id.as_str().into())]);
                Call {
                    cancel: self.call.cancel.clone(),
                    ..self.gate.setup.call(&self.call.tool, arguments)
                }
            });
        let reply = Box::pin(self.gate.call(renamed.as_ref().unwrap_or(self.call))).await;
        super::notify::tell_webhook(self.gate, &reply);
        reply
    }

    fn host(&self) -> String {
        self.context
            .client_info()
            .map_or("(no name)".into(), |client| {
                shorten(&client.name, 60).into_owned()
            })
    }

    fn has_forms(&self) -> bool {
        let modes = self
            .context
            .client_capabilities()
            .and_then(|client| client.elicitation);
        modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
    }

    fn patience(&self) -> u64 {
        self.gate.setup.policy.approval.dialog_seconds
    }

    fn return_question(&self, id: &str, form: ElicitRequest) -> Option<InputRequiredResult> {
        let open = DialogEvent::Open {
            id,
            digest: &self.call.digest,
            fresh_nonce: &random_id(NONCE_LENGTH).ok()?,
        };
        let nonce = self.gate.store.dialog(&self.gate.agent, &open).ok()??;
        // The time needs no seal: it only decides whether an approved call runs now or at `run_approved`.
        let state = format!("{id}.{nonce}.{}", now());
        Some(InputRequiredResult::new(
            Some([(KEY.to_owned(), InputRequest::Elicitation(form))].into()),
            Some(state),
        ))
    }

    /// The answer to a question that [`Self::return_question`] put. Its nonce works once, and for that call only.
    fn take_returned_answer(&self, request: &CallToolRequestParams) -> Option<Answered> {
        let (id, rest) = request.request_state.as_deref()?.split_once('.')?;
        let (nonce, asked_at) = rest.split_once('.')?;
        let waited = now().saturating_sub(asked_at.parse().ok()?);
        self.gate
            .store
            .dialog(
                &self.gate.agent,
                &DialogEvent::Close {
                    id,
                    digest: &self.call.digest,
                    nonce,
                },
            )
            .ok()??;
        let response = request
            .input_responses
            .as_ref()
            .and_then(|responses| responses.get(KEY));
        let answer = record(
            self.gate,
            id,
            response.unwrap_or(&Value::Null),
            &self.host(),
        );
        Some(Answered {
            id: id.into(),
            answer,
            is_late: waited > self.patience().saturating_mul(SECOND),
        })
    }

    /// Waits for the dialog or the operator, whichever answers first.
    async fn send_question(&self, id: &str, form: ElicitRequest) -> Answer {
        let (gate, peer, host) = (self.gate, &self.context.peer, self.host());
        let no_answer = || record(gate, id, &json!({"action": "cancel"}), &host);
        let sent = peer.send_cancellable_request(
            ServerRequest::ElicitRequest(form),
            PeerRequestOptions::no_options(),
        );
        let Ok(handle) = sent.await else {
            return record(gate, id, &Value::Null, &host);
        };
        let request_id = handle.id.clone();
        // A task of its own, as a person may still answer after the call has returned `held`.
        let mut listener = tokio::spawn({
            let (gate, id, host) = (gate.clone(), id.to_owned(), host.clone());
            async move {
                let response = match handle.await_response().await {
                    Ok(ClientResult::ElicitResult(result)) => json!(result),
                    _ => Value::Null,
                };
                record(&gate, &id, &response, &host)
            }
        });
        let is_settled = tokio::select! {
            biased;
            () = self.call.cancel.cancelled() => false,
            answer = &mut listener => return answer.unwrap_or(Answer::NoAnswer),
            is_settled = self.operator_acts(id) => is_settled,
            () = tokio::time::sleep(Duration::from_secs(self.patience())) => return no_answer(),
        };
        listener.abort();
        let withdrawal =
            CancelledNotificationParam::new(Some(request_id), Some("no longer needed".into()));
        let _ = peer.notify_cancelled(withdrawal).await;
        // This approves nothing: it only leads into the gate again, which finds what the operator did.
        if is_settled {
            Answer::Approved
        } else {
            no_answer()
        }
    }

    /// Returns once the approval no longer waits, and whether it still exists.
    async fn operator_acts(&self, id: &str) -> bool {
        loop {
            match operator::wait_state(&*self.gate.store, &self.gate.agent, id) {
                Ok(operator::Wait::Settled) => return true,
                Ok(operator::Wait::Gone) => return false,
                Ok(operator::Wait::Open) | Err(_) => tokio::time::sleep(POLL).await,
            }
        }
    }
}
