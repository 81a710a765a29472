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

use super::request_id::RequestId;
use super::{Informed, Server};
use crate::platform::Duplex;
use crate::store::now;

pub const LONGEST_MESSAGE: usize = 40_000_000;
/// A longer line is freed before its call runs.
const LONG_LINE: usize = 1_000_000;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;

type Writer = Arc<tokio::sync::Mutex<Box<dyn AsyncWrite + Unpin + Send>>>;

struct Lines {
    reader: Box<dyn AsyncRead + Unpin + Send>,
    writer: Writer,
    waiting: Option<Box<dyn Fn() -> u64 + Send + Sync>>,
    buffer: Vec<u8>,
    /// How much of `buffer` is used up, and how much is known to hold no line end.
    start: usize,
    searched: usize,
    /// Set while a line past the limit is being skipped.
    overlong: Option<RequestId>,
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
        Ok(value)
            if value.get("method").is_some() != value.get("id").is_some()
                && value.get("jsonrpc").is_some() =>
        {
            None
        }
        Ok(value) => Some(complaint(
            value.get("id").unwrap_or(&Value::Null),
            INVALID_REQUEST,
            "this is no valid MCP request; send one object with jsonrpc, id, method and params",
        )),
    })
}

fn complaint(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

async fn write(writer: Writer, line: serde_json::Result<Vec<u8>>) -> io::Result<()> {
    let (mut line, mut writer) = (line?, writer.lock().await);
    line.push(b'\n');
    writer.write_all(&line).await?;
    writer.flush().await
}

/// Some clients start a stream with a byte-order mark.
fn trimmed(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii();
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

impl Lines {
    fn complain(&self, complaint: &Value) {
        tokio::spawn(write(self.writer.clone(), serde_json::to_vec(complaint)));
    }

    /// The next message among the whole lines that have arrived.
    fn next_buffered(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        while let Some(end) = memchr::memchr(b'\n', self.buffer.split_at(self.searched).1)
            .map(|at| self.searched + at)
        {
            let offset = self.received - (self.buffer.len() - self.start) as u64;
            let line = trimmed(self.buffer.get(self.start..end).unwrap_or_default());
            (self.start, self.searched) = (end + 1, end + 1);
            while let Some((_, time)) = self.signals.pop_front_if(|(arrived, _)| *arrived <= offset)
            {
                self.informed = time;
            }
            if self.overlong.is_some() || line.len() > LONGEST_MESSAGE {
                let mut id = self.overlong.take().unwrap_or_default();
                id.scan(line);
                let text = "the message is longer than 40 MB; split the work into smaller calls";
                self.complain(&complaint(&id.value(), INVALID_REQUEST, text));
                continue;
            }
            if line.is_empty() {
                continue;
            }
            let (parsed, is_long) = (parse(line), line.len() > LONG_LINE);
            if is_long {
                (self.buffer, self.start, self.searched) =
                    (self.buffer.split_off(self.start), 0, 0);
            }
            match parsed {
                Ok(mut message) => {
                    message.insert_extension(Informed(self.informed));
                    return Some(message);
                }
                Err(Some(complaint)) => self.complain(&complaint),
                Err(None) => {}
            }
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.overlong.is_some() || self.buffer.len() > LONGEST_MESSAGE {
            self.overlong.get_or_insert_default().scan(&self.buffer);
            self.buffer.clear();
        }
        self.searched = self.buffer.len();
        self.buffer.shrink_to(2 * self.searched + 65_536);
        None
    }
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let result = if let JsonRpcMessage::Response(response) = &item {
            Some(&response.result)
        } else {
            None
        };
        if matches!(result, Some(ServerResult::CallToolResult(result)) if result.is_error == Some(true))
        {
            let waiting = self.waiting.as_ref().map_or(0, |waiting| waiting());
            self.signals.push_back((self.received + waiting, now()));
        }
        write(self.writer.clone(), serde_json::to_vec(&item))
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            if let Some(message) = self.next_buffered() {
                return Some(message);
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
    Duplex {
        reader,
        writer,
        waiting,
    }: Duplex,
    stop: CancellationToken,
) -> io::Result<()> {
    let (gone, stop) = (CancellationToken::new(), stop.child_token());
    let lines = Lines {
        reader,
        writer: Arc::new(writer.into()),
        waiting,
        buffer: Vec::new(),
        start: 0,
        searched: 0,
        overlong: None,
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
        Err(error) => Err(io::Error::other(format!(
            "the client did not start an MCP session: {error}"
        ))),
    }
}
