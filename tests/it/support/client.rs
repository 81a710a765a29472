//! An MCP client on stdio that can also misbehave.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::{Running, Value, json};

pub struct Client {
    pub process: Running,
    pub input: Option<ChildStdin>,
    messages: Receiver<Value>,
    early: Vec<Value>,
    last_id: u64,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub text: String,
    pub outcome: String,
    pub id: String,
    pub verdict: Value,
    pub raw: Value,
}

impl AsRef<str> for Reply {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Reply {
    #[track_caller]
    pub fn of(message: &Value) -> Self {
        let (raw, text) = (message["result"].clone(), |value: &Value| {
            value.as_str().unwrap_or_default().to_owned()
        });
        let verdict = raw["_meta"]["halfhalt/verdict"].clone();
        assert_eq!(raw["isError"], verdict["outcome"] != "ran", "{message}");
        Self {
            text: text(&raw["content"][0]["text"]),
            outcome: text(&verdict["outcome"]),
            id: text(&verdict["id"]),
            verdict,
            raw,
        }
    }

    #[track_caller]
    pub fn is(self, outcome: &str) -> Self {
        assert_eq!(self.outcome, outcome, "{:.3000}", self.text);
        self
    }
}

pub fn choice(decision: &str) -> Value {
    json!({"action": "accept", "content": {"decision": decision}})
}

impl Client {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ((sender, messages), output) =
            (channel(), BufReader::new(child.stdout.take().unwrap()));
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .map_while(|line| serde_json::from_str(&line).ok())
                .try_for_each(|message| sender.send(message))
        });
        Self {
            input: child.stdin.take(),
            process: Running(child),
            messages,
            early: Vec::new(),
            last_id: 0,
        }
    }

    pub fn start(command: &mut Command, has_dialog: bool) -> Self {
        let mut client = Self::spawn(command);
        client.initialize("2025-11-25", has_dialog);
        client
    }

    pub fn initialize(&mut self, version: &str, has_dialog: bool) -> Value {
        let capabilities = if has_dialog {
            json!({"elicitation": {}})
        } else {
            json!({})
        };
        let answer = self.request("initialize", json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": {"name": "tests", "version": "1"}}));
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        answer
    }

    pub fn send(&mut self, line: &impl ToString) {
        self.input
            .as_mut()
            .unwrap()
            .write_all((line.to_string() + "\n").as_bytes())
            .unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.early.iter().position(&wanted) {
                return self.early.remove(at);
            }
            self.early.push(
                self.messages
                    .recv_timeout(Duration::from_secs(100))
                    .expect("the server gave no answer"),
            );
        }
    }

    pub fn message(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let message = self.message(method, params);
        self.send(&message);
        self.receive(|answer| answer["id"] == message["id"] && answer.get("method").is_none())
    }

    /// Sends a call without waiting for its result.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        let message = self.message("tools/call", json!({"name": tool, "arguments": arguments}));
        self.send(&message);
        self.last_id
    }

    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Reply {
        Reply::of(&self.receive(|answer| answer["id"] == id && answer.get("method").is_none()))
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    pub fn cancel(&mut self, id: u64) {
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
    }

    #[track_caller]
    pub fn question(&mut self) -> Value {
        self.receive(|message| message["method"] == "elicitation/create")
    }

    pub fn answer(&mut self, question: &Value, result: Value) {
        self.send(&json!({"jsonrpc": "2.0", "id": question["id"], "result": result}));
    }

    /// Makes a call that must ask. Returns the dialog's text and the result.
    #[track_caller]
    pub fn ask(&mut self, tool: &str, arguments: Value, answer: Value) -> (String, Reply) {
        let id = self.begin(tool, arguments);
        let question = self.receive(|message| {
            message["method"] == "elicitation/create"
                || (message["id"] == id && message.get("method").is_none())
        });
        assert_eq!(
            question["method"], "elicitation/create",
            "it did not ask: {question}"
        );
        self.answer(&question, answer);
        (
            question["params"]["message"].as_str().unwrap().into(),
            self.finish(id),
        )
    }

    pub fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["result"]["tools"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn tool_names(&mut self) -> Vec<String> {
        self.tools()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    pub fn read(&mut self, path: &str) -> Reply {
        self.call("read_file", json!({"path": path}))
    }

    #[track_caller]
    pub fn write(&mut self, path: &str, content: &str) -> Reply {
        self.call("write_file", json!({"path": path, "content": content}))
    }

    #[track_caller]
    pub fn edit(&mut self, path: &str, old: &str, new: &str) -> Reply {
        self.call("edit_file", json!({"path": path, "old": old, "new": new}))
    }

    #[track_caller]
    pub fn rename(&mut self, from: &str, to: &str) -> Reply {
        self.call("move_file", json!({"from": from, "to": to}))
    }

    #[track_caller]
    pub fn delete(&mut self, path: &str) -> Reply {
        self.call("delete_file", json!({"paths": [path]}))
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> Reply {
        self.call("sql_query", json!({"sql": sql}))
    }

    #[track_caller]
    pub fn ssh(&mut self, command: &str) -> Reply {
        self.call("ssh_exec", json!({"command": command}))
    }

    #[track_caller]
    pub fn kubectl(&mut self, command: &str) -> Reply {
        self.call("kubectl", json!({"command": command}))
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Reply {
        self.call("run_command", json!({"command": command}))
    }
}
