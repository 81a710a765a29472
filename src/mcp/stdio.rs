//! Newline-delimited JSON-RPC on a pair of streams. Unlike rmcp's own transport, it answers malformed input, bounds a
//! line, and knows whether a call was sent before a signal.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use rmcp::model::{JsonRpcMessage, ServerResult};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::direct::{self, Direct, Settled};
use super::skim::{Skimmer, unmarked};
use super::{Informed, Server};
use crate::platform::Duplex;
use crate::store::now;

pub const LONGEST_MESSAGE: usize = 40_000_000;
/// A longer line is freed before its call runs.
const LONG_LINE: usize = 1_000_000;
pub(super) const PARSE_ERROR: i32 = -32700;
const PATIENCE: std::time::Duration = std::time::Duration::from_millis(50);

type Writer = Arc<tokio::sync::Mutex<Box<dyn AsyncWrite + Unpin + Send>>>;

struct Lines {
    server: Server,
    is_initialized: bool,
    /// The latest call, while it is neither answered nor handed on.
    direct: Option<Direct>,
    reader: Box<dyn AsyncRead + Unpin + Send>,
    writer: Writer,
    waiting: Option<Box<dyn Fn() -> u64 + Send + Sync>>,
    buffer: Vec<u8>,
    /// How much of `buffer` is used up, and how much is known to hold no line end.
    start: usize,
    searched: usize,
    /// Of the first line in `buffer`.
    skimmer: Skimmer,
    is_overlong: bool,
    received: u64,
    /// For each signal sent: how much input had arrived by then, and the time.
    signals: VecDeque<(u64, u64)>,
    informed: u64,
    /// Fires when the client has gone.
    gone: CancellationToken,
}

fn parse(line: &[u8]) -> Result<RxJsonRpcMessage<RoleServer>, Option<Value>> {
    serde_json::from_slice(line).map_err(|_| match serde_json::from_slice::<Value>(line) {
        Err(error) => Some(complaint(
            &Value::Null,
            PARSE_ERROR,
            &format!("the line is not valid JSON ({error}); send one JSON-RPC message a line"),
        )),
        // Notifications and responses get no answer.
        Ok(value) if value.get("method").is_some() != value.get("id").is_some() && value.get("jsonrpc").is_some() => {
            None
        }
        Ok(value) => Some(complaint(
            value.get("id").unwrap_or(&Value::Null),
            -32600,
            "this is no valid MCP request; send one object with jsonrpc, id, method and params",
        )),
    })
}

pub(super) fn complaint(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

async fn write(writer: Writer, line: serde_json::Result<Vec<u8>>) -> io::Result<()> {
    let (mut line, mut writer) = (line?, writer.lock().await);
    line.push(b'\n');
    writer.write_all(&line).await?;
    writer.flush().await
}

impl Lines {
    fn answer(&self, line: serde_json::Result<Vec<u8>>) {
        let mut writing = write(self.writer.clone(), line).boxed();
        if (&mut writing).now_or_never().is_none() {
            tokio::spawn(writing);
        }
    }

    fn complain(&self, complaint: Option<Value>) {
        complaint.into_iter().for_each(|complaint| self.answer(serde_json::to_vec(&complaint)));
    }

    /// Waits for the direct call, but only briefly, and not once there is more input.
    async fn settle_direct(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let (direct, is_alone) = (self.direct.as_mut()?, self.start == self.buffer.len());
        let impatience = async {
            if is_alone {
                self.buffer.reserve(4096);
                let more = tokio::time::timeout(PATIENCE, self.reader.read_buf(&mut self.buffer)).await;
                self.received += more.ok().and_then(Result::ok).unwrap_or(0) as u64;
            }
        };
        tokio::select! {
            biased;
            () = direct.ended() => {}
            () = impatience => {}
        }
        match self.direct.take()?.settle(&self.server) {
            Settled::Answered(line) => self.answer(Ok(line)),
            Settled::HandedOn(message) => return Some(*message),
        }
        None
    }

    /// The next message among the whole lines that have arrived. It stops at a direct call too.
    fn next_buffered(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        while let Some(end) = memchr::memchr(b'\n', self.buffer.split_at(self.searched).1).map(|at| self.searched + at)
        {
            let offset = self.received - self.skimmer.sent(self.buffer.len() - self.start) as u64;
            let line = unmarked(self.buffer.get(self.start..end).unwrap_or_default()).trim_ascii_end();
            let skimmed = std::mem::take(&mut self.skimmer).finish(line);
            (self.start, self.searched) = (end + 1, end + 1);
            while let Some((_, time)) = self.signals.pop_front_if(|(arrived, _)| *arrived <= offset) {
                self.informed = time;
            }
            if std::mem::take(&mut self.is_overlong) || line.is_empty() {
                continue;
            }
            let skimmed = match skimmed {
                Ok(skimmed) => skimmed,
                Err(cause) => {
                    self.complain(Some(complaint(&Value::Null, PARSE_ERROR, &cause)));
                    continue;
                }
            };
            self.direct = self
                .is_initialized
                .then(|| direct::take(&self.server, line, skimmed.as_ref(), self.informed))
                .flatten();
            let (parsed, is_long) = (self.direct.is_none().then(|| parse(line)), line.len() > LONG_LINE);
            if is_long {
                (self.buffer, self.start, self.searched) = (self.buffer.split_off(self.start), 0, 0);
            }
            match parsed? {
                Ok(mut message) => {
                    message.insert_extension(Informed(self.informed));
                    skimmed.into_iter().for_each(|skimmed| message.insert_extension(skimmed));
                    return Some(message);
                }
                Err(complaint) => self.complain(complaint),
            }
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.skimmer.sent(self.buffer.len()) > LONGEST_MESSAGE {
            self.complain((!self.is_overlong).then(|| {
                complaint(&Value::Null, -32600, "the message is longer than 40 MB; split the work into smaller calls")
            }));
            (self.skimmer, self.is_overlong) = (Skimmer::default(), true);
        }
        if self.is_overlong {
            self.buffer.clear();
        }
        self.skimmer.skim(&mut self.buffer, self.server.store.root());
        self.searched = self.buffer.len();
        self.buffer.shrink_to(2 * self.searched + 65_536);
        None
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.direct.take().into_iter().for_each(Direct::abandon);
    }
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(&mut self, item: TxJsonRpcMessage<RoleServer>) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let result = if let JsonRpcMessage::Response(response) = &item { Some(&response.result) } else { None };
        self.is_initialized |= matches!(result, Some(ServerResult::InitializeResult(opened)) if opened.protocol_version < rmcp::model::ProtocolVersion::V_2026_07_28);
        if matches!(result, Some(ServerResult::CallToolResult(result)) if result.is_error == Some(true)) {
            let waiting = self.waiting.as_ref().map_or(0, |waiting| waiting());
            self.signals.push_back((self.received + waiting, now()));
        }
        write(self.writer.clone(), serde_json::to_vec(&item))
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            if let Some(message) = self.settle_direct().await.or_else(|| self.next_buffered()) {
                return Some(message);
            }
            if self.direct.is_some() {
                continue;
            }
            self.buffer.reserve(32_768);
            match self.reader.read_buf(&mut self.buffer).await {
                Ok(length @ 1..) => self.received += length as u64,
                _ if self.buffer.trim_ascii().is_empty() => {
                    self.gone.cancel();
                    return None;
                }
                // The last line need not end.
                _ => {
                    self.buffer.push(b'\n');
                    self.received += 1;
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.lock().await.flush().await
    }
}

pub async fn serve(
    server: Server,
    Duplex { reader, writer, waiting }: Duplex,
    stop: CancellationToken,
) -> io::Result<()> {
    let (gone, stop) = (CancellationToken::new(), stop.child_token());
    let lines = Lines {
        server: server.clone(),
        is_initialized: false,
        direct: None,
        reader,
        writer: Arc::new(writer.into()),
        waiting,
        buffer: Vec::new(),
        start: 0,
        searched: 0,
        skimmer: Skimmer::default(),
        is_overlong: false,
        received: 0,
        signals: VecDeque::new(),
        informed: now(),
        gone: gone.clone(),
    };
    // Calls that a client sent just before it closed its end get a moment to finish. The rest are cancelled.
    let (grace, late) = (gone.clone(), stop.clone());
    tokio::spawn(async move {
        grace.cancelled().await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        late.cancel();
    });
    match server.serve_with_ct(lines, stop.clone()).await {
        Ok(running) => tokio::select! {
            ended = running.waiting() => ended.map(drop).map_err(io::Error::other),
            // A client that reads no more must not keep the server alive.
            () = stop.cancelled().then(|()| tokio::time::sleep(std::time::Duration::from_secs(3))) => Ok(()),
        },
        Err(_) if gone.is_cancelled() || stop.is_cancelled() => Ok(()),
        Err(error) => Err(io::Error::other(format!("the client did not start an MCP session: {error}"))),
    }
}
