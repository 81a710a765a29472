//! Parts of guarded files in a command's output.

use crate::effect::Effect;
use crate::effect::text::cut;
use crate::gate::{Context, MASK};

/// Hides a guarded file's part of a diff, and with `searches` the lines that start with its name. `read` makes the
/// effect of reading a name.
pub fn mask(
    text: &str,
    host: Option<&str>,
    searches: bool,
    read: impl Fn(&str) -> Effect,
    context: &Context,
) -> String {
    if !searches && !text.contains("diff ") {
        return text.into();
    }
    let name_filter = context.name_filter(host);
    let is_guarded = |name: &str| {
        let name = name.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit());
        name_filter.passes_path(name.as_ref()) && {
            context.saw(host, &read(name));
            !context.may_read(&read(name))
        }
    };
    let mut in_guarded_diff = false;
    let mask_line = |line: &str| {
        let start = cut(line, 1000);
        if ["diff ", "commit ", "Only in "]
            .iter()
            .any(|head| line.starts_with(head))
        {
            in_guarded_diff = line.starts_with("diff ")
                && start.split([' ', '"', '\'', '\n']).skip(1).any(is_guarded);
            if in_guarded_diff {
                return format!("{line}{MASK} up to the next diff or commit\n");
            }
        }
        if in_guarded_diff {
            return String::new();
        }
        // A context line has a dash after the name, which may hold dashes itself.
        let first_colon = start.find([':', '\0']).unwrap_or(start.len());
        let mut ends = start
            .match_indices(['-', ':', '\0'])
            .map(|(at, _)| at)
            .filter(|at| *at <= first_colon || !start.split_at(*at).0.contains(' '))
            .take(if searches { 30 } else { 0 });
        ends.find(|end| is_guarded(line.split_at(*end).0))
            .map_or_else(
                || line.to_owned(),
                |end| format!("{}:{MASK}\n", line.split_at(end).0),
            )
    };
    text.split_inclusive('\n').map(mask_line).collect()
}
