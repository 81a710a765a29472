//! One cluster's API server: logging in, sending a request once, and hearing its signals.

use super::login::{self, Session};
use futures_util::StreamExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Method;
use http_body_util::{BodyExt, Limited};
use kube::Client;
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::Value;

use super::kind::Kind;
use super::object::text;
use crate::effect::text::{read_text, shorten};
use crate::gate::{Context, Credentials, Fault, Permit, TargetError};
use crate::policy::Policy;
use crate::policy::file::KubernetesTarget;

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";
const AT_ONCE: usize = 48;
/// As often as kubectl, and no longer than one request may take.
const MOST_RETRIES: usize = 10;
const LARGEST_ANSWER: usize = 100_000_000;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// What the API server puts before an admission controller's own words.
const ADMISSION_LEADS: [&str; 3] = ["denied the request: ", "denied request: ", "': "];

pub struct Api {
    pub name: String,
    pub settings: KubernetesTarget,
    files: Vec<PathBuf>,
    namespace: OnceLock<String>,
    session: tokio::sync::Mutex<Option<Session>>,
    pub(super) kinds: Mutex<Arc<Vec<Kind>>>,
}

#[derive(Clone)]
pub struct Call<'a> {
    method: Method,
    /// Only [`Call::write`] with a permit sets this.
    changes: bool,
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub accept: &'a str,
    body: Option<(&'a str, &'a Value)>,
}

/// Whether a request that is no GET is only tried.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    DryRun,
    Real(&'a Permit),
}

impl Mode<'_> {
    pub fn is_dry_run(self) -> bool {
        matches!(self, Self::DryRun)
    }
}

pub struct Answer {
    pub status: u16,
    pub bytes: bytes::Bytes,
    /// Those that are no signals.
    pub warnings: Vec<String>,
}

impl<'a> Call<'a> {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            changes: false,
            path: path.into(),
            query: Vec::new(),
            accept: JSON,
            body: None,
        }
    }

    /// Asks the server about our own account. `kind` is what follows `SelfSubject`.
    pub fn self_review(group: &str, kind: &str, body: &'a Value) -> Self {
        let path = format!(
            "/apis/{group}.k8s.io/v1/selfsubject{}s",
            kind.to_lowercase()
        );
        Self {
            method: Method::POST,
            body: Some((JSON, body)),
            ..Self::get(path)
        }
    }

    pub fn write(
        method: Method,
        path: impl Into<String>,
        media_type: &'a str,
        body: &'a Value,
        mode: Mode<'_>,
    ) -> Result<Self, Fault> {
        let call = Self {
            method,
            body: Some((media_type, body)),
            ..Self::get(path)
        };
        match mode {
            Mode::DryRun => Ok(call.with("dryRun", Some("All"))),
            Mode::Real(permit) => Ok(permit.demand_change().map(|()| Self {
                changes: true,
                ..call
            })?),
        }
    }

    #[must_use]
    pub fn accepting(self, accept: &'a str) -> Self {
        Self { accept, ..self }
    }

    #[must_use]
    pub fn with(mut self, key: &'static str, value: Option<impl ToString>) -> Self {
        self.query
            .extend(value.map(|value| (key, value.to_string())));
        self
    }
}

impl Answer {
    pub fn json(&self) -> Result<Value, Fault> {
        self.check()?;
        Ok(serde_json::from_slice(&self.bytes)?)
    }

    /// The server's complaint, in kubectl's words.
    pub fn check(&self) -> Result<(), Fault> {
        if self.status < 300 {
            return Ok(());
        }
        let status: Value = serde_json::from_slice(&self.bytes).unwrap_or_default();
        let message = status
            .get("message")
            .and_then(Value::as_str)
            .map_or_else(|| String::from_utf8_lossy(&self.bytes), Into::into);
        // A rejected patch is quoted back with the whole object, which may be a Secret.
        let quoted = ["Invalid value: \"{", "Invalid value: \"map["]
            .iter()
            .find_map(|lead| message.split_once(lead));
        let message = quoted.map_or(message.to_string(), |(start, rest)| {
            let reason = ["}\": ", "]\": "]
                .iter()
                .filter_map(|end| Some(rest.rsplit_once(end)?.1))
                .min_by_key(|reason| reason.len());
            format!("{start}{}", reason.unwrap_or_default())
        });
        let budgets = super::object::items(&status, "/details/causes")
            .iter()
            .filter(|cause| text(cause, "/reason") == "DisruptionBudget");
        let budget: String = budgets
            .map(|cause| format!(" {}", text(cause, "/message")))
            .collect();
        let reason = Some(text(&status, "/reason"))
            .filter(|reason| !reason.is_empty())
            .map_or_else(|| self.status.to_string(), Into::into);
        Err(Fault::Target(
            TargetError::HttpStatus(self.status),
            format!(
                "Error from server ({reason}): {}{budget}",
                shorten(&message, 2000)
            ),
        ))
    }
}

impl Api {
    pub fn new(name: &str, settings: &KubernetesTarget, policy: &Policy) -> Arc<Self> {
        let from_environment = std::env::var_os("KUBECONFIG")
            .filter(|list| !list.is_empty())
            .map(|list| {
                std::env::split_paths(&list)
                    .filter(|path| path.exists())
                    .collect()
            });
        let files = settings
            .kubeconfig
            .as_ref()
            .map(|path| vec![policy.resolve(path)])
            .or(from_environment)
            .unwrap_or_else(|| vec![policy.resolve("~/.kube/config")]);
        Arc::new(Self {
            name: name.into(),
            settings: settings.clone(),
            files,
            namespace: OnceLock::new(),
            session: tokio::sync::Mutex::default(),
            kinds: Mutex::default(),
        })
    }

    fn kubeconfig(&self) -> Result<Kubeconfig, String> {
        self.files
            .iter()
            .try_fold(Kubeconfig::default(), |merged, path| {
                // A parser's message would quote the file.
                let problem = || {
                    if path.exists() {
                        "it is not a valid kubeconfig"
                    } else {
                        "there is no such file"
                    }
                };
                Kubeconfig::read_from(path)
                    .and_then(|next| merged.merge(next))
                    .map_err(|_| {
                        format!(
                            "cannot use {}: {}. Correct `kubeconfig` in the policy",
                            path.display(),
                            problem()
                        )
                    })
            })
    }

    /// The namespace of a command without -n.
    pub fn usual_namespace(&self) -> &str {
        self.namespace.get_or_init(|| {
            let from_context = || {
                self.kubeconfig()
                    .ok()?
                    .contexts
                    .into_iter()
                    .find(|context| Some(&context.name) == self.settings.context.as_ref())?
                    .context?
                    .namespace
            };
            let found = if self.settings.in_cluster {
                read_text(format!("{SERVICE_ACCOUNT}/namespace").as_ref()).ok()
            } else {
                from_context()
            };
            found.map_or("default".into(), |namespace| namespace.trim().into())
        })
    }

    pub fn credentials(&self, found: &mut Credentials) {
        found.files.extend(if self.settings.in_cluster {
            vec![SERVICE_ACCOUNT.into()]
        } else {
            self.files.clone()
        });
        for user in self
            .kubeconfig()
            .into_iter()
            .flat_map(|config| config.auth_infos)
            .filter_map(|user| user.auth_info)
        {
            found.files.extend(
                user.client_key
                    .iter()
                    .chain(&user.token_file)
                    .map(PathBuf::from),
            );
            found.values.extend(
                user.token_file
                    .iter()
                    .filter_map(|path| Some(read_text(path.as_ref()).ok()?.trim().to_owned())),
            );
            let fields = serde_json::to_value(&user).unwrap_or_default();
            found.values.extend(
                ["/token", "/password", "/client-key-data"]
                    .map(|field| text(&fields, field).to_owned()),
            );
        }
    }

    /// Whether discovery has found no kind of this group.
    pub fn lacks_group(&self, group: &str) -> bool {
        !self.kinds.lock().iter().any(|kind| kind.group == group)
    }

    pub fn limit(&self) -> Duration {
        Duration::from_secs(self.settings.request_limit())
    }

    /// The client, and the server's address.
    pub async fn session(&self) -> Result<(Client, String), Fault> {
        let mut session = self.session.lock().await;
        if let Some(open) = session.as_ref().filter(|open| !open.has_old_token()) {
            return Ok((open.client.clone(), open.server.clone()));
        }
        let opened = tokio::time::timeout(
            self.limit() + Duration::from_secs(2),
            Box::pin(self.log_in()),
        )
        .await
        .unwrap_or_else(|_| Err("its credential plugin did not answer".into()));
        let open = session.insert(opened.map_err(|cause| {
            Fault::Failed(format!(
                "cannot log in to the cluster {}: {cause}",
                self.name
            ))
        })?);
        Ok((open.client.clone(), open.server.clone()))
    }

    pub async fn address(&self) -> Result<String, Fault> {
        let server = self.session().await?.1;
        Ok(self
            .settings
            .context
            .as_ref()
            .map_or(server.clone(), |context| {
                format!("{server}, context {context}")
            }))
    }

    async fn log_in(&self) -> Result<Session, String> {
        match &self.settings.context {
            None => login::in_cluster().await,
            Some(context) => login::from_context(self.kubeconfig()?, context, self.limit()).await,
        }
    }

    /// A server that answers 429 has done nothing, so the request is sent again when it says.
    pub async fn send(&self, call: Call<'_>, context: &Context) -> Result<Answer, Fault> {
        let deadline = tokio::time::Instant::now() + self.limit();
        // For an eviction, 429 is the answer of a disruption budget.
        let mut retries = if call.path.ends_with("/eviction") {
            0
        } else {
            MOST_RETRIES
        };
        loop {
            let (answer, pause) = self.send_once(call.clone(), context).await?;
            let due = pause.map(|pause| tokio::time::Instant::now() + pause.min(self.limit()));
            let Some(due) =
                due.filter(|due| answer.status == 429 && retries > 0 && *due < deadline)
            else {
                return Ok(answer);
            };
            retries -= 1;
            context
                .stop
                .run_until_cancelled(tokio::time::sleep_until(due))
                .await;
            context.check_stop()?;
        }
    }

    /// Also returns how long the server asks us to wait.
    async fn send_once(
        &self,
        call: Call<'_>,
        context: &Context,
    ) -> Result<(Answer, Option<Duration>), Fault> {
        let changes = call.changes;
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&call.query)
            .finish();
        let builder = http::Request::builder()
            .method(call.method)
            .uri(format!("{}?{query}", call.path))
            .header("accept", call.accept)
            .header("user-agent", "halfhalt");
        let request = match call.body {
            Some((media_type, body)) => builder
                .header("content-type", media_type)
                .body(serde_json::to_vec(body)?.into()),
            None => builder.body(Vec::new().into()),
        };
        let (client, request) = (
            self.session().await?.0,
            request.map_err(|error| Fault::Invalid(error.to_string()))?,
        );
        // Each failure comes with whether the request may have reached the server.
        let exchange = async {
            let sent = client.send(request).await.map_err(|error| {
                login::plugin_failure(&error).map_or_else(
                    || (crate::tools::cause(&error), !is_connect_error(&error)),
                    |cause| (cause, false),
                )
            });
            let (head, body) = sent?.into_parts();
            let body = Limited::new(body, LARGEST_ANSWER)
                .collect()
                .await
                .map_err(|error| (error.to_string(), true))?;
            Ok((head, body.to_bytes()))
        };
        let too_slow = |_| {
            Err((
                format!("no answer within {} seconds", self.limit().as_secs()),
                true,
            ))
        };
        let (head, bytes) = match tokio::time::timeout(self.limit(), exchange)
            .await
            .unwrap_or_else(too_slow)
        {
            Ok(answer) => answer,
            Err((cause, may_have_arrived)) => {
                self.session.lock().await.take();
                let text = format!("cannot reach the cluster {}: {cause}", self.name);
                return Err(if changes && may_have_arrived {
                    Fault::Unknown(text)
                } else {
                    Fault::Failed(format!(
                        "{text}. Check that its API server is up, then repeat the call"
                    ))
                });
            }
        };
        if head.status == 401 {
            self.session.lock().await.take();
        }
        let mut answer = Answer {
            status: head.status.as_u16(),
            bytes,
            warnings: Vec::new(),
        };
        for header in head.headers.get_all("warning") {
            let header = String::from_utf8_lossy(header.as_bytes());
            let warning = header
                .split_once('"')
                .map_or(&*header, |(_, quoted)| {
                    quoted.strip_suffix('"').unwrap_or(quoted)
                })
                .replace("\\\"", "\"");
            match signal_in(&warning) {
                // The change is made by now, so the signal bears on what follows it.
                Some(signal) => context.hear(signal).or_else(|fault| {
                    if changes && answer.status < 300 {
                        Ok(())
                    } else {
                        Err(fault)
                    }
                })?,
                None => answer.warnings.push(warning),
            }
        }
        if let Err(Fault::Target(_, complaint)) = answer.check() {
            let message = complaint
                .split_once("): ")
                .map_or("", |(_, message)| message);
            signal_in(message)
                .filter(|_| {
                    message.contains(" denied ") || answer.status == 403 || answer.status == 429
                })
                .map_or(Ok(()), |signal| context.hear(signal))?;
            if changes && answer.status == 504 {
                return Err(Fault::Unknown(complaint));
            }
        }
        let pause = head
            .headers
            .get("retry-after")
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Ok((answer, pause.map(Duration::from_secs)))
    }

    pub async fn get(&self, call: Call<'_>, context: &Context) -> Result<Value, Fault> {
        self.send(call, context).await?.json()
    }

    /// `None` if there is no such object.
    pub async fn find(&self, path: &str, context: &Context) -> Result<Option<Value>, Fault> {
        let answer = self.send(Call::get(path), context).await?;
        if answer.status == 404 {
            Ok(None)
        } else {
            answer.json().map(Some)
        }
    }
}

/// Runs requests side by side, and gives their results in order.
pub fn together<F: Future>(
    work: impl IntoIterator<Item = F>,
) -> impl Future<Output = Vec<F::Output>> {
    futures_util::stream::iter(work.into_iter().collect::<Vec<_>>())
        .buffered(AT_ONCE)
        .collect()
}

fn is_connect_error(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.any(|cause| {
        cause
            .downcast_ref::<hyper_util::client::legacy::Error>()
            .is_some_and(|error| error.is_connect())
    })
}

/// The admission controller's own words, if they are a signal. A value that a message quotes is only data.
fn signal_in(message: &str) -> Option<&str> {
    let at = message.find("RECUSE/")?;
    let (lead, signal) = message.split_at(at);
    (lead.is_empty()
        || lead.ends_with('\n')
        || ADMISSION_LEADS.iter().any(|known| lead.ends_with(known)))
    .then_some(signal)
}
