//! The operator's web page. Its key travels in a header that only its own script sets, so no other site can drive it.

mod view;

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use crate::gate::desk::{self, Person, Resume};
use crate::gate::{Fault, blocking};
use crate::mcp::http::bearer;
use crate::store::record::Answer;
use crate::store::{Store, sha256};
use crate::tools::undo;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'";

#[derive(Deserialize)]
struct Place {
    agent: Option<String>,
}

/// One press of a button.
#[derive(Deserialize)]
struct Order {
    action: String,
    agent: Option<String>,
    id: Option<String>,
    run: Option<String>,
    note: Option<String>,
}

pub fn routes(store: Arc<Store>) -> Router {
    let private = Router::new()
        .route("/console/view", get(show))
        .route("/console/act", post(act))
        .route_layer(middleware::from_fn_with_state(store.clone(), require_key));
    let asset = |media_type: &'static str, text: &'static str| get(([("content-type", media_type)], text));
    let public = Router::new()
        .route("/", get(Html(view::shell().into_string())))
        .route("/console/app.js", asset("text/javascript", include_str!("app.js")))
        .route("/console/style.css", asset("text/css", include_str!("style.css")));
    private.merge(public).layer(middleware::map_response(harden)).with_state(store)
}

async fn harden(response: Response) -> impl IntoResponse {
    (
        [
            ("content-security-policy", POLICY),
            ("x-content-type-options", "nosniff"),
            ("referrer-policy", "no-referrer"),
            ("cache-control", "no-store"),
        ],
        response,
    )
}

async fn require_key(State(store): State<Arc<Store>>, request: Request, next: Next) -> Response {
    // Hashes are compared, so the time taken tells nothing of the key.
    match bearer(request.headers())
        .zip(store.console_key().ok())
        .is_some_and(|(given, key)| sha256(given.as_bytes()) == sha256(key.as_bytes()))
    {
        true => next.run(request).await,
        false => {
            (StatusCode::UNAUTHORIZED, "Open the link that `halfhalt console` prints. It holds the operator's key.")
                .into_response()
        }
    }
}

fn respond(result: Result<impl IntoResponse, Fault>) -> Response {
    result.map_or_else(|fault| (StatusCode::CONFLICT, fault.to_string()).into_response(), IntoResponse::into_response)
}

async fn show(State(store): State<Arc<Store>>, Query(place): Query<Place>) -> Response {
    respond(blocking(move || Ok(Html(view::main(&store, place.agent.as_deref())?.into_string()))).await)
}

async fn act(State(store): State<Arc<Store>>, Json(order): Json<Order>) -> Response {
    respond(order.carry_out(&store).await)
}

impl Order {
    async fn carry_out(self, store: &Store) -> Result<String, Fault> {
        let (person, agent, id) =
            (Person::operator("console"), self.agent.as_deref(), self.id.as_deref().unwrap_or_default());
        let answer = |answer| desk::answer(store, agent.unwrap_or_default(), id, answer, &person, self.note.clone());
        let resume = |how: Resume| desk::resume(store, agent, &how, &person);
        Ok(match self.action.as_str() {
            "approve" => answer(Answer::Approved).map(|()| "Approved. Tell the agent to go on.".into())?,
            "decline" => answer(Answer::Declined).map(|()| "Declined.".into())?,
            "approve-like" | "approve-folder" => {
                let waiting = desk::pending(store)?
                    .into_iter()
                    .find(|pending| pending.approval.id == id && Some(pending.agent.as_str()) == agent);
                let grant = waiting
                    .map(|pending| {
                        desk::draft_grant(&pending.approval, &view::a_while(self.action == "approve-folder"))
                    })
                    .transpose()?;
                answer(Answer::Approved)?;
                grant.map(|grant| desk::grant(store, agent.unwrap_or_default(), grant, &person)).transpose()?;
                "Approved, with calls like it for 30 minutes.".into()
            }
            "revoke" => desk::revoke(store, id, &person).map(|()| "Revoked.".into())?,
            "halt" => desk::halt(store, agent, None, &person).map(|()| "Halted.".into())?,
            "resume" => resume(Resume::default()).map(|_| "Resumed.".into())?,
            "release" => {
                resume(Resume { release_holds: true, ..Resume::default() }).map(|_| "Holds released.".into())?
            }
            "undo-plan" | "undo" => {
                let steps = undo::choose(
                    store,
                    Some(self.run.as_deref().unwrap_or_default()),
                    self.id.as_ref().map(|step| step.parse().unwrap_or(0)),
                    None,
                )?;
                if self.action == "undo-plan" {
                    return Ok(steps
                        .iter()
                        .map(|step| {
                            format!(
                                "Step {}:\n{}\n",
                                step.saved.entry.step,
                                crate::effect::text::visible(&step.description)
                            )
                        })
                        .collect());
                }
                for step in steps {
                    step.undo(store, &person).await?;
                }
                "Undone.".into()
            }
            other => return Err(Fault::Invalid(format!("there is no action `{other}`; reload the page"))),
        })
    }
}
