//! The usual tool call on a stream, which goes to the gate at once. Most reads end right here; a call that must wait or
//! ask is handed on to rmcp.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, JsonRpcMessage, RequestId};
use rmcp::service::RxJsonRpcMessage;
use serde::Deserialize;
use serde_json::{Map, Value};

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

pub(super) enum Taken {
    Answered(Vec<u8>),
    HandedOn(Box<RxJsonRpcMessage<rmcp::RoleServer>>),
}

/// `None` leaves the line to rmcp. Only for a session that `initialize` has opened.
pub(super) fn take(server: &Server, line: &[u8], informed: u64) -> Option<Taken> {
    let Ok(PlainCall { jsonrpc: "2.0", id, method: "tools/call", params }) = serde_json::from_slice(line) else {
        return None;
    };
    if params.meta.iter().flat_map(Map::keys).any(|key| key.starts_with("io.modelcontextprotocol/")) {
        return None;
    }
    let mut begun = server.begin(Call { informed, ..Call::new(&params.name, params.arguments) });
    let (gate, call) = (begun.gate.clone(), begun.call.clone());
    let mut reply = async move { gate.call(&call).await }.boxed();
    begun.reply = Some(match (&mut reply).now_or_never() {
        Some(done) if done.outcome == Outcome::Ran && done.output.image.is_none() && !begun.has_new_policy => {
            server.observe(&done);
            return Some(Taken::Answered(response(&id, &done)));
        }
        Some(done) => std::future::ready(done).boxed(),
        None => reply,
    });
    let request = CallToolRequest::new(CallToolRequestParams::new(params.name));
    let mut message = JsonRpcMessage::request(ClientRequest::CallToolRequest(request), id);
    params.meta.into_iter().for_each(|meta| message.insert_extension(rmcp::model::RequestMetaObject::from(meta)));
    message.insert_extension(Handed(Arc::new(Mutex::new(Some(begun)))));
    Some(Taken::HandedOn(Box::new(message)))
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
