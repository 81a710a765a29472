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

use crate::gate::operator;
use crate::gate::{Fault, blocking};
use crate::mcp::http::bearer;
use crate::state::control::Resume;
use crate::state::record::Answer;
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
    /// The undo plan that the operator saw.
    plan: Option<String>,
}

pub fn routes(store: Arc<dyn Store>) -> Router {
    let private = Router::new()
        .route("/console/view", get(show))
        .route("/console/act", post(act))
        .route_layer(middleware::from_fn_with_state(store.clone(), require_key));
    let asset =
        |media_type: &'static str, text: &'static str| get(([("content-type", media_type)], text));
    let public = Router::new()
        .route("/", get(Html(view::shell().into_string())))
        .route(
            "/console/app.js",
            asset("text/javascript", include_str!("app.js")),
        )
        .route(
            "/console/style.css",
            asset("text/css", include_str!("style.css")),
        );
    private
        .merge(public)
        .layer(middleware::map_response(harden))
        .with_state(store)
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

async fn require_key(
    State(store): State<Arc<dyn Store>>,
    request: Request,
    next: Next,
) -> Response {
    // Hashes are compared, so the time taken tells nothing of the key.
    match bearer(request.headers())
        .zip(store.console_key().ok())
        .is_some_and(|(given, key)| sha256(given.as_bytes()) == sha256(key.as_bytes()))
    {
        true => next.run(request).await,
        false => (
            StatusCode::UNAUTHORIZED,
            "Open the link that `halfhalt console` prints. It holds the operator's key.",
        )
            .into_response(),
    }
}

fn respond(result: Result<impl IntoResponse, Fault>) -> Response {
    result.map_or_else(
        |fault| (StatusCode::CONFLICT, fault.to_string()).into_response(),
        IntoResponse::into_response,
    )
}

async fn show(State(store): State<Arc<dyn Store>>, Query(place): Query<Place>) -> Response {
    respond(
        blocking(move || {
            Ok(Html(
                view::main(&*store, place.agent.as_deref())?.into_string(),
            ))
        })
        .await,
    )
}

async fn act(State(store): State<Arc<dyn Store>>, Json(order): Json<Order>) -> Response {
    respond(order.carry_out(&store).await)
}

impl Order {
    fn undo_plan(&self, store: &dyn Store) -> Result<(Vec<undo::Undoable>, String), Fault> {
        let step = self.id.as_ref().map(|step| step.parse().unwrap_or(0));
        let steps = undo::choose(
            store,
            self.run.as_deref().unwrap_or_default(),
            step.map_or(undo::Steps::All, undo::Steps::One),
            None,
        )?;
        let lasting = steps
            .last()
            .filter(|_| step.is_none())
            .map(|first| undo::lasting(store, first))
            .transpose()?;
        let warnings = lasting
            .into_iter()
            .flatten()
            .map(|change| undo::warning(&change) + "\n");
        let work = steps
            .iter()
            .map(|step| format!("Step {}:\n{}\n", step.saved.entry.step, step.description));
        let plan =
            crate::effect::text::visible(&warnings.chain(work).collect::<String>()).to_string();
        Ok((steps, plan))
    }

    async fn carry_out(self, shared: &Arc<dyn Store>) -> Result<String, Fault> {
        let store = &**shared;
        let (person, agent, id) = (
            operator::person("console"),
            self.agent.as_deref(),
            self.id.as_deref().unwrap_or_default(),
        );
        let answer = |answer| {
            operator::answer(
                store,
                agent.unwrap_or_default(),
                id,
                answer,
                &person,
                self.note.clone(),
            )
        };
        Ok(match self.action.as_str() {
            "approve" => {
                answer(Answer::Approved).map(|()| "Approved. Tell the agent to go on.".into())?
            }
            "decline" => answer(Answer::Declined).map(|()| "Declined.".into())?,
            "approve-like" | "approve-folder" => {
                let waiting = operator::pending(store)?.into_iter().find(|pending| {
                    pending.approval.id == id && Some(pending.agent.as_str()) == agent
                });
                let grant = waiting
                    .map(|pending| {
                        operator::draft_grant(
                            &pending.approval,
                            &view::a_while(self.action == "approve-folder"),
                        )
                    })
                    .transpose()?;
                answer(Answer::Approved)?;
                grant
                    .map(|grant| operator::grant(store, agent.unwrap_or_default(), grant, &person))
                    .transpose()?;
                "Approved, with calls like it for 30 minutes.".into()
            }
            "revoke" => operator::revoke(store, id, &person).map(|()| "Revoked.".into())?,
            "halt" => operator::halt(store, agent, None, &person).map(|()| "Halted.".into())?,
            "resume" => operator::resume(store, agent, &Resume::default(), &person)
                .map(|_| "Resumed.".into())?,
            "release" => operator::release_holds(store, agent.unwrap_or_default(), &person)
                .map(|()| "Holds released.".into())?,
            "undo-plan" => self.undo_plan(store)?.1,
            "undo" => {
                let (steps, plan) = self.undo_plan(store)?;
                if self.plan != Some(plan) {
                    return Err(Fault::Invalid(
                        "Nothing was undone: the run has changed since. Look again.".into(),
                    ));
                }
                for step in steps {
                    step.undo(shared, &person).await?;
                }
                "Undone.".into()
            }
            other => {
                return Err(Fault::Invalid(format!(
                    "there is no action `{other}`; reload the page"
                )));
            }
        })
    }
}
