//! `search_files`.

use super::text::is_binary;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use parking_lot::Mutex;

use super::list::left_out;
use super::walk::{Filter, Walk};
use super::workspace::Place;
use crate::effect::text::{count, cut, one_line};
use crate::gate::{Action, Committed, Context, Fault, MASK, Output, Permit, Preview, blocking};

/// Larger files are searched as a stream.
const IN_MEMORY: usize = 2_000_000;
const LINE_BYTES: usize = 400;

pub struct Search {
    start: Place,
    filter: Option<Filter>,
    matcher: RegexMatcher,
    /// Whether the pattern names a letter that other encodings write with other bytes.
    needs_utf8: bool,
}

/// The matches of the first files in order, so that the result does not depend on the walk's.
#[derive(Default)]
struct Found {
    files: BTreeMap<PathBuf, String>,
    bytes: usize,
}

struct Worker {
    searcher: Searcher,
    matcher: RegexMatcher,
    needs_utf8: bool,
    /// Whether the last file could hold a match that its encoding hides.
    is_in_doubt: bool,
    buffer: Vec<u8>,
}

impl Search {
    pub fn new(start: Place, filter: Option<Filter>, pattern: &str) -> Result<Self, Fault> {
        let built = match pattern.len() {
            0..10_000 => RegexMatcherBuilder::new()
                .multi_line(true)
                .crlf(true)
                .line_terminator(Some(b'\n'))
                .size_limit(4_000_000)
                .build(pattern)
                .map_err(|error| error.to_string()),
            _ => Err("it is longer than 10,000 bytes".into()),
        };
        let matcher = built.map_err(|cause| Fault::Invalid(format!("the pattern is not a valid regex: {cause}\nPut a backslash before ( [ {{ . * + ? to match them as text.")))?;
        Ok(Self {
            start,
            filter,
            matcher,
            needs_utf8: !pattern.is_ascii()
                || [r"\x", r"\u", r"\U", r"\p"]
                    .iter()
                    .any(|escape| pattern.contains(escape)),
        })
    }

    fn worker(&self) -> Worker {
        Worker {
            searcher: SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(64_000_000))
                .build(),
            matcher: self.matcher.clone(),
            needs_utf8: self.needs_utf8,
            is_in_doubt: false,
            buffer: vec![0; 65_536],
        }
    }

    fn run(&self, context: &Context) -> Result<Output, Fault> {
        let (found, guarded, name_filter) = (
            Mutex::new(Found::default()),
            AtomicUsize::new(0),
            context.name_filter(None),
        );
        let walk = Walk {
            skip_ignored: true,
            name_filter: Some(&name_filter),
            ..Walk::whole(&context.stop)
        };
        let in_doubt = Mutex::new(BTreeSet::new());
        let lines_of = |worker: &mut Worker, path: &Path, file: io::Result<File>| {
            let lines = worker.search(path, &file?, context)?;
            if worker.is_in_doubt {
                in_doubt
                    .lock()
                    .insert(one_line(&self.start.root.at(path).to_string()));
            }
            io::Result::Ok(lines)
        };
        let search = |worker: &mut Worker, path: &Path, file: io::Result<File>| match lines_of(
            worker, path, file,
        ) {
            Ok(lines) if lines.is_empty() => {}
            Ok(lines) => {
                let place = self.start.root.at(path);
                let name = one_line(&place.to_string());
                context.saw(None, &place.read());
                found.lock().add(
                    path,
                    lines
                        .iter()
                        .map(|line| format!("{name}:{line}\n"))
                        .collect(),
                    context.room(),
                );
            }
            Err(_) => {
                walk.unreadable.fetch_add(1, Relaxed);
            }
        };
        let opened = self
            .start
            .open()
            .map_err(|error| self.start.explain(&error))?;
        match opened.metadata()?.file_type() {
            kind if kind.is_file() => search(&mut self.worker(), &self.start.path, Ok(opened)),
            kind if !kind.is_dir() => {
                return Err(Fault::Invalid(format!(
                    "`{}` is a pipe or device, not a file",
                    self.start
                )));
            }
            _ => {
                walk.run(
                    &self.start,
                    || self.worker(),
                    |worker, entry| {
                        if !entry.kind.is_file()
                            || !self
                                .filter
                                .as_ref()
                                .is_none_or(|filter| filter.accepts(entry))
                            || found.lock().is_past(entry.path, context.room())
                        {
                            return true;
                        }
                        // Asked before the search, so that the count tells nothing of the content.
                        if entry.suspect
                            && !context.may_read(&self.start.root.at(entry.path).read())
                        {
                            guarded.fetch_add(1, Relaxed);
                        } else {
                            search(worker, entry.path, entry.open());
                        }
                        true
                    },
                )?;
            }
        }
        context.check_stop()?;
        let mut text: String = found.into_inner().files.into_values().collect();
        if text.is_empty() {
            text.push_str("No match.\n");
        } else if text.len() > context.room() {
            text.truncate(
                cut(&text, context.room())
                    .rfind('\n')
                    .map_or(0, |end| end + 1),
            );
            text.push_str("[more matches were cut; narrow the pattern, path or glob]\n");
        }
        let in_doubt = in_doubt.into_inner();
        if !in_doubt.is_empty() {
            let first: Vec<&str> = in_doubt.iter().take(5).map(String::as_str).collect();
            text.push_str(&format!(
                "[cannot tell for {} whose text is not UTF-8, such as {}; search for the ASCII part of the word]\n",
                count(in_doubt.len(), "file"),
                first.join(", ")
            ));
        }
        Ok((text + &left_out(walk, guarded.into_inner())).into())
    }
}

impl Found {
    fn is_past(&self, path: &Path, room: usize) -> bool {
        self.bytes > room
            && self
                .files
                .last_key_value()
                .is_some_and(|(last, _)| path > last)
    }

    fn add(&mut self, path: &Path, lines: String, room: usize) {
        self.bytes += lines.len();
        self.files.insert(path.to_owned(), lines);
        while let Some(last) = self
            .files
            .last_entry()
            .filter(|last| self.bytes - last.get().len() > room)
        {
            self.bytes -= last.remove().len();
        }
    }
}

impl Worker {
    /// The matching lines as `number:text`. Secrets are masked before the search, so a pattern cannot probe them.
    fn search(
        &mut self,
        path: &Path,
        mut file: &File,
        context: &Context,
    ) -> io::Result<Vec<String>> {
        let mut length = file.read(&mut self.buffer)?;
        // A short read of a regular file is its end.
        while length == self.buffer.len() && length < IN_MEMORY {
            self.buffer.resize(length * 2, 0);
            length += file.read(self.buffer.split_at_mut(length).1)?;
        }
        let (start, matcher) = (self.buffer.split_at(length).0, &self.matcher);
        let is_whole = length < self.buffer.len();
        // An error with no length is a letter that the end of the buffer cut.
        self.is_in_doubt = self.needs_utf8
            && encoding_rs::Encoding::for_bom(start).is_none()
            && !is_binary(start)
            && std::str::from_utf8(start)
                .is_err_and(|error| is_whole || error.error_len().is_some());
        if is_whole
            && encoding_rs::Encoding::for_bom(start).is_none()
            && !matcher.is_match(start)?
        {
            return Ok(Vec::new());
        }
        let redactor = context
            .guard
            .redactor()
            .for_file(&path.to_string_lossy(), start);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        let sink = sinks::Lossy(|number, line| {
            // In a stream the head of a key is out of sight, so what looks like its body is hidden.
            let is_key_body = !is_whole
                && matches!(line.trim().len(), 64 | 70)
                && line
                    .trim()
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
                && !line.trim().bytes().all(|byte| byte.is_ascii_hexdigit());
            let line = if is_key_body {
                MASK.into()
            } else {
                redactor.mask(line.trim_end_matches(['\r', '\n']))
            };
            if let Some(hit) = matcher.find(line.as_bytes())? {
                let from = if line.len() > LINE_BYTES {
                    line.floor_char_boundary(hit.start().saturating_sub(LINE_BYTES / 4))
                } else {
                    0
                };
                let shown = format!(
                    "{number}:{}{}",
                    if from > 0 { "…" } else { "" },
                    crate::effect::text::shorten(line.split_at(from).1, LINE_BYTES)
                );
                bytes += shown.len();
                lines.push(shown);
            }
            Ok(bytes <= context.room() && !context.stop.is_cancelled())
        });
        match is_whole {
            true => self.searcher.search_slice(
                matcher,
                redactor
                    .mask(&encoding_rs::UTF_8.decode(start).0)
                    .as_bytes(),
                sink,
            )?,
            false => self
                .searcher
                .search_reader(matcher, start.chain(file), sink)?,
        }
        Ok(lines)
    }
}

#[async_trait]
impl Action for Search {
    async fn preview(&mut self, _: &Arc<Context>) -> Result<Preview, Fault> {
        Ok(Preview::of_read())
    }

    async fn commit(self: Box<Self>, permit: Permit) -> Result<Committed, Fault> {
        blocking(move || self.run(&permit.context))
            .await
            .map(Committed::Done)
    }
}
