//! Just enough HTTP, as a client and as a mock.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use super::{REPOSITORY, Reply, Running, Site, Value, json};

pub struct Web {
    pub process: Running,
    pub address: String,
}

/// The status and the body.
pub fn request(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let usual = [
        ("Host", address),
        ("Content-Length", &body.len().to_string()),
        ("Content-Type", "application/json"),
        ("Accept", "application/json, text/event-stream"),
    ];
    let all: String = usual
        .iter()
        .filter(|(name, _)| headers.iter().all(|(own, _)| own != name))
        .chain(headers)
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream
        .write_all(format!("{line} HTTP/1.0\r\n{all}\r\n{body}").as_bytes())
        .unwrap();
    let _ = stream.read_to_string(&mut answer);
    (
        answer[9..12].parse().unwrap(),
        answer.split_once("\r\n\r\n").unwrap().1.into(),
    )
}

/// The `_meta` of a request under the revision that has no sessions.
pub fn stateless(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientInfo": {"name": "tests", "version": "1"}, "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    });
    params
}

pub fn call(address: &str, token: &str, tool: &str, arguments: Value) -> Reply {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": stateless(json!({"name": tool, "arguments": arguments}))});
    let headers = [
        ("Authorization", &*format!("Bearer {token}")),
        ("MCP-Protocol-Version", "2026-07-28"),
        ("Mcp-Method", "tools/call"),
        ("Mcp-Name", tool),
    ];
    let (status, text) = request(address, "POST /mcp", &headers, &body.to_string());
    assert_eq!(status, 200, "{text}");
    Reply::of(
        &serde_json::from_str(
            text.lines()
                .rfind(|line| line.contains("jsonrpc"))
                .unwrap()
                .trim_start_matches("data:"),
        )
        .unwrap(),
    )
}

impl Site {
    pub fn web(&self, more: &[&str]) -> Web {
        let mut child = self
            .command(&[&["serve", "--http", "127.0.0.1:0"], more].concat())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let address = lines
            .next()
            .unwrap()
            .unwrap()
            .split('/')
            .nth(2)
            .unwrap()
            .to_owned();
        std::thread::spawn(move || lines.count());
        Web {
            process: Running(child),
            address,
        }
    }

    pub fn token(&self, name: &str) -> String {
        self.cli(&["token", "create", name]).ok().trim().into()
    }
}

/// A proxy that adds a token, and stands in for the kubelet.
pub fn front(upstream: &str, token: &str) -> Web {
    let mut child = Command::new("python")
        .arg(format!("{REPOSITORY}/tests/helpers/front.py"))
        .args([upstream, token])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let port = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    Web {
        process: Running(child),
        address: format!("127.0.0.1:{port}"),
    }
}

/// Answers each request with the next of `bodies`, and hands over what it was sent.
pub fn mock(bodies: Vec<String>) -> (String, Receiver<String>) {
    mock_with_heads(bodies.into_iter().map(|body| ("200 OK", body)).collect())
}

/// Each answer is a status with any headers, and a body.
pub fn mock_with_heads(answers: Vec<(&'static str, String)>) -> (String, Receiver<String>) {
    let (listener, (sender, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (stream, (status, answer)) in listener.incoming().flatten().zip(answers.iter().cycle())
        {
            let mut reader = BufReader::new(&stream);
            let head: Vec<String> = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let mut body = vec![
                0;
                head.iter()
                    .find_map(|line| line
                        .to_lowercase()
                        .strip_prefix("content-length: ")?
                        .parse()
                        .ok())
                    .unwrap_or(0)
            ];
            reader.read_exact(&mut body).unwrap();
            let _ = sender.send(head.join("\n") + "\n\n" + &String::from_utf8(body).unwrap());
            let _ = write!(
                &stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{answer}",
                answer.len()
            );
        }
    });
    (address, received)
}
