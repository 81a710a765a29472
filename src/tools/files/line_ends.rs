//! LF and CRLF.

use std::borrow::Cow;

pub fn without_crlf(text: &str) -> Cow<'_, str> {
    if text.contains('\r') {
        text.replace("\r\n", "\n").into()
    } else {
        text.into()
    }
}

pub fn with_crlf(text: &str) -> String {
    without_crlf(text).replace('\n', "\r\n")
}

pub fn line_ends(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}
