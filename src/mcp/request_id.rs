//! Finding the `id` of a message that is too long to keep, so that its error reaches the call that sent it.
//!
//! Clients put the id before or after the arguments, so the whole line is scanned as it passes.

use serde_json::Value;

/// Far more than the top level of any request.
const KEPT_BYTES: usize = 4096;

/// Keeps the message's top level, with each nested object or list left empty.
#[derive(Default)]
pub struct RequestId {
    top_level: Vec<u8>,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl RequestId {
    pub fn scan(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.top_level.len() < KEPT_BYTES {
                self.top_level.push(byte);
            }
        }
    }

    /// Null if there is none.
    pub fn value(&self) -> Value {
        let message = serde_json::from_slice::<Value>(&self.top_level).ok();
        message
            .and_then(|message| message.get("id").cloned())
            .unwrap_or(Value::Null)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_found_after_arguments_that_imitate_one() {
        let line = br#"{"params":{"id":1,"content":"\"}},\"id\":2 \\","list":[{}]},"id":"real"}"#;
        for cut in 0..line.len() {
            let mut id = RequestId::default();
            id.scan(&line[..cut]);
            id.scan(&line[cut..]);
            assert_eq!(id.value(), "real");
        }
    }
}
