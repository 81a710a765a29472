//! The usual tool call on a stream, which goes to the gate at once. Most reads end right here; a call that must ask, is
//! slow or has others behind it is handed on to rmcp.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, JsonRpcMessage, RequestId};
use rmcp::service::RxJsonRpcMessage;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::skim::{Skimmed, restore};
use super::{Server, Verdict};
use crate::effect::Outcome;
use crate::gate::{Call, Gate, Reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainCall<'a> {
    jsonrpc: &'a str,
    id: RequestId,
    method: &'a str,
    params: PlainParams,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainParams {
    name: String,
    arguments: Map<String, Value>,
    #[serde(rename = "_meta")]
    meta: Option<Map<String, Value>>,
}

/// A call whose first pass through the gate has started.
pub(super) struct Begun {
    pub gate: Gate,
    pub has_new_policy: bool,
    pub call: Arc<Call>,
    pub reply: Option<BoxFuture<'static, Reply>>,
}

/// Carries a call on rmcp's request.
#[derive(Clone)]
pub(super) struct Handed(pub Arc<Mutex<Option<Begun>>>);

pub(super) struct Direct {
    id: RequestId,
    meta: Option<Map<String, Value>>,
    begun: Begun,
    reply: MaybeDone<BoxFuture<'static, Reply>>,
}

pub(super) enum Settled {
    Answered(Vec<u8>),
    HandedOn(Box<RxJsonRpcMessage<rmcp::RoleServer>>),
}

/// `None` leaves the line to rmcp. Only for a session that `initialize` has opened.
pub(super) fn take(server: &Server, line: &[u8], skimmed: Option<&Skimmed>, informed: u64) -> Option<Direct> {
    let Ok(PlainCall { jsonrpc: "2.0", id, method: "tools/call", params }) = serde_json::from_slice(line) else {
        return None;
    };
    if params.meta.iter().flat_map(Map::keys).any(|key| key.starts_with("io.modelcontextprotocol/")) {
        return None;
    }
    let begun = server.begin(Call { informed, ..Call::new(&params.name, restore(params.arguments, skimmed)) });
    let (gate, call) = (begun.gate.clone(), begun.call.clone());
    Some(Direct { id, meta: params.meta, begun, reply: maybe_done(async move { gate.call(&call).await }.boxed()) })
}

impl Direct {
    /// Nothing is lost if this is dropped.
    pub async fn ended(&mut self) {
        (&mut self.reply).await;
    }

    /// Lets it wind up and write its record, with nobody to answer.
    pub fn abandon(self) {
        self.begun.call.cancel.cancel();
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(self.reply));
    }

    pub fn settle(self, server: &Server) -> Settled {
        let Self { id, meta, mut begun, reply } = self;
        begun.reply = match reply {
            MaybeDone::Done(done)
                if done.outcome == Outcome::Ran && done.output.image.is_none() && !begun.has_new_policy =>
            {
                server.observe(&done);
                return Settled::Answered(response(&id, &done));
            }
            MaybeDone::Done(done) => Some(std::future::ready(done).boxed()),
            MaybeDone::Future(reply) => Some(reply),
            MaybeDone::Gone => None,
        };
        let request = CallToolRequest::new(CallToolRequestParams::new(begun.call.tool.clone()));
        let mut message = JsonRpcMessage::request(ClientRequest::CallToolRequest(request), id);
        meta.into_iter().for_each(|meta| message.insert_extension(rmcp::model::RequestMetaObject::from(meta)));
        message.insert_extension(Handed(Arc::new(Mutex::new(Some(begun)))));
        Settled::HandedOn(Box::new(message))
    }
}

fn response(id: &RequestId, reply: &Reply) -> Vec<u8> {
    let mut line = br#"{"jsonrpc":"2.0","id":"#.to_vec();
    // Writing to memory does not fail.
    let _ = serde_json::to_writer(&mut line, id);
    line.extend_from_slice(br#","result":{"content":[{"type":"text","text":"#);
    json_escape_simd::escape_into(&reply.output.text, &mut line);
    line.extend_from_slice(br#"}],"isError":false,"_meta":{"halfhalt/verdict":"#);
    let _ = serde_json::to_writer(&mut line, &Verdict::of(reply));
    line.extend_from_slice(b"}}}");
    line
}
