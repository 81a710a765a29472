//! An MCP client, for the demo and the built-in agent.

use std::io;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult,
    Implementation,
};
use rmcp::service::{RequestContext, RunningService};
use rmcp::{ClientHandler, ErrorData, RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Server;

/// Shows a question to a person, and returns whether they approve.
pub type Asker = Arc<dyn Fn(&str) -> bool + Send + Sync>;

struct Host(Option<Asker>);

pub struct Client(RunningService<RoleClient, Host>);

impl ClientHandler for Host {
    fn get_info(&self) -> ClientConfig {
        let capabilities = if self.0.is_some() {
            ClientCapabilities::builder().enable_elicitation().build()
        } else {
            ClientCapabilities::default()
        };
        ClientConfig::new(
            capabilities,
            Implementation::new("the terminal", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let message = json!(request)
            .get("message")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .lines()
            .filter(|line| !line.starts_with("```"))
            .collect::<Vec<_>>()
            .join("\n");
        let asker = self.0.clone();
        let approved = tokio::task::spawn_blocking(move || asker.is_some_and(|ask| ask(&message)))
            .await
            .unwrap_or(false);
        serde_json::from_value(
            json!({"action": "accept", "content": {"decision": if approved { "approve" } else { "decline" }}}),
        )
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}

impl Client {
    /// Starts a server in this process, and talks to it as a host would.
    pub async fn connect(server: Server, asker: Option<Asker>) -> io::Result<Self> {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(super::stdio::serve(
            server,
            crate::platform::Duplex::of(theirs),
            CancellationToken::new(),
        ));
        Host(asker)
            .serve(ours)
            .await
            .map(Self)
            .map_err(io::Error::other)
    }

    pub fn instructions(&self) -> String {
        self.0
            .peer_info()
            .and_then(|server| server.instructions.clone())
            .unwrap_or_default()
    }

    pub async fn tools(&self) -> io::Result<Vec<Value>> {
        Ok(self
            .0
            .list_all_tools()
            .await
            .map_err(io::Error::other)?
            .iter()
            .map(|tool| json!(tool))
            .collect())
    }

    /// The result's text, and the call's outcome.
    pub async fn call(&self, tool: &str, arguments: Value) -> io::Result<(String, String)> {
        let request = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(arguments.as_object().cloned().unwrap_or_default());
        let result = json!(self.0.call_tool(request).await.map_err(io::Error::other)?);
        let text = |path: &str| {
            result
                .pointer(path)
                .and_then(Value::as_str)
                .map(str::to_owned)
        };
        Ok((
            text("/content/0/text").unwrap_or_else(|| "[an image]".into()),
            text("/_meta/halfhalt~1verdict/outcome").unwrap_or_default(),
        ))
    }
}
