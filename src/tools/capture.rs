//! Keeping the start and the end of a command's output, in constant memory.

use crate::effect::text::{cut, size};
use crate::gate::Redactor;

/// Kept beyond what is shown, so that a secret across a cut is still recognised.
const MARGIN: usize = 16_384;

#[derive(Clone, Debug, Default)]
pub struct Capture {
    pub head: Vec<u8>,
    tail: Vec<u8>,
    room: usize,
    pub total: u64,
}

impl Capture {
    pub fn new(room: usize) -> Self {
        Self {
            room: room + MARGIN,
            ..Self::default()
        }
    }

    pub fn of(text: &str) -> Self {
        let mut capture = Self::new(text.len());
        capture.push(text.as_bytes());
        capture
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (start, rest) =
            bytes.split_at(bytes.len().min(self.room.saturating_sub(self.head.len())));
        self.total += bytes.len() as u64;
        self.head.extend_from_slice(start);
        self.tail.extend_from_slice(rest);
        if self.tail.len() > 2 * self.room {
            self.tail.drain(..self.tail.len() - self.room);
        }
    }

    /// At most about `room` bytes, after `mask` has seen the text around them.
    pub fn show(&self, room: usize, mask: &dyn Fn(&str) -> String) -> String {
        let text = |bytes: &[u8]| mask(&String::from_utf8_lossy(bytes));
        let is_whole = self.total == (self.head.len() + self.tail.len()) as u64;
        let start = if is_whole {
            text(&[self.head.as_slice(), &self.tail].concat())
        } else {
            text(&self.head)
        };
        if is_whole && start.len() <= room {
            return start;
        }
        let end = if is_whole {
            start.clone()
        } else {
            text(&self.tail)
        };
        let (first, last) = (
            cut(&start, room / 2),
            end.split_at(end.ceil_char_boundary(end.len().saturating_sub(room / 2)))
                .1,
        );
        let (first, last) = (
            first.rsplit_once('\n').map_or(first, |(lines, _)| lines),
            last.split_once('\n')
                .filter(|(_, lines)| !lines.is_empty())
                .map_or(last, |(_, lines)| lines),
        );
        format!(
            "{first}\n[the middle of {} is cut; narrow it with grep, head or tail]\n{last}",
            size(self.total)
        )
    }
}

/// A command's two streams, and how it ended.
pub fn report(
    stdout: &Capture,
    stderr: &Capture,
    ending: &str,
    room: usize,
    mask: &dyn Fn(&str) -> String,
) -> String {
    let errors = stderr.show(if stdout.total == 0 { room } else { room / 3 }, mask);
    let mut text = stdout.show(room.saturating_sub(errors.len()), mask);
    for part in [
        (!errors.is_empty()).then(|| format!("[stderr]\n{errors}")),
        Some(format!("[{ending}]")),
    ]
    .into_iter()
    .flatten()
    {
        text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
        text.push_str(&part);
    }
    text
}

/// Masks known secrets, and the values of variables whose names say that they are secret.
pub fn mask_output(text: &str, redactor: &Redactor) -> String {
    static ASSIGNED: std::sync::LazyLock<Option<regex::Regex>> = std::sync::LazyLock::new(|| {
        regex::Regex::new(
            r#"(?-u:((?:PASSWORD|PASSWD|SECRET|TOKEN|_KEY)=["']?))[^\s"'$\[\x00][^\s"'\x00]{3,}"#,
        )
        .ok()
    });
    let masked = redactor.mask(text);
    let suspect = ["PASSWORD=", "PASSWD=", "SECRET=", "TOKEN=", "_KEY="]
        .iter()
        .any(|name| masked.contains(name));
    match suspect.then(|| ASSIGNED.as_ref()).flatten() {
        Some(assigned) => assigned
            .replace_all(&masked, format!("${{1}}{}", crate::gate::MASK))
            .into_owned(),
        None => masked.into_owned(),
    }
}
