//! kubectl's dialect of JSONPath, with its templates.

use std::cmp::Ordering;

use serde_json::Value;

use crate::gate::Fault;

const DEEPEST: usize = 8;
const MOST_RESULTS: usize = 1_000_000;
/// The values that one template may look at. Unions and ranges multiply them.
const MOST_WORK: usize = 20_000_000;

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    Every,
    Descend,
    Slice(Option<i64>, Option<i64>, usize),
    Index(i64),
    Union(Vec<Step>),
    Filter(Path, Option<(String, Operand)>),
}

#[derive(Clone, Debug)]
enum Operand {
    Literal(Value),
    Path(Path),
}

#[derive(Clone, Debug, Default)]
pub struct Path {
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Path(Path),
    Range(Path, Vec<Piece>),
}

#[derive(Clone, Debug)]
pub struct Template(Vec<Piece>);

/// Splits at the first of `ends` that is outside quotes and brackets.
fn until<'a>(text: &'a str, ends: &[char]) -> Option<(&'a str, &'a str)> {
    let (mut quote, mut depth, mut escaped) = (None, 0_usize, false);
    let at = text.find(|c: char| {
        match (quote, c) {
            _ if std::mem::take(&mut escaped) => {}
            (_, '\\') => escaped = true,
            (Some(open), _) => quote = quote.filter(|_| c != open),
            _ if depth == 0 && ends.contains(&c) => return true,
            (_, '"' | '\'') => quote = Some(c),
            (_, '[' | '(') => depth += 1,
            (_, ']' | ')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        false
    })?;
    Some(text.split_at(at))
}

fn literal(text: &str) -> Option<Value> {
    let single = text
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''))
        .map(|inner| inner.replace("\\n", "\n").replace("\\t", "\t").into());
    single.or_else(|| serde_json::from_str(&text.replace('\n', "\\n").replace('\t', "\\t")).ok())
}

impl Path {
    /// Also takes the loose forms of columns and --sort-by: `a.b`, `.a.b` and `{.a.b}`.
    pub fn loose(text: &str) -> Result<Self, String> {
        let bare = text.trim().trim_start_matches('{').trim_end_matches('}');
        Self::parse(
            &if bare.starts_with(['.', '[']) {
                bare.into()
            } else {
                format!(".{bare}")
            },
            0,
        )
        .ok_or_else(|| {
            format!("`{text}` is not a JSONPath that is supported; write it like .metadata.name")
        })
    }

    fn parse(text: &str, depth: usize) -> Option<Self> {
        let (mut rest, mut steps) = (text.trim().trim_start_matches(['$', '@']), Vec::new());
        while !rest.is_empty() {
            (depth < DEEPEST && steps.len() < 100).then_some(())?;
            if let Some(inner) = rest.strip_prefix('[') {
                let (inside, after) = until(inner, &[']'])?;
                steps.push(Self::bracket(inside.trim(), depth)?);
                rest = after.get(1..)?;
                continue;
            }
            rest = rest.strip_prefix('.')?;
            if let Some(after) = rest.strip_prefix('.') {
                steps.push(Step::Descend);
                rest = after;
            }
            let name;
            (name, rest) = until(rest, &['.', '[', ' ']).unwrap_or((rest, ""));
            steps.extend((!name.is_empty()).then(|| {
                if name == "*" {
                    Step::Every
                } else {
                    Step::Field(name.replace('\\', ""))
                }
            }));
        }
        Some(Self { steps })
    }

    fn bracket(inside: &str, depth: usize) -> Option<Step> {
        if let Some(test) = inside
            .strip_prefix("?(")
            .and_then(|test| test.strip_suffix(')'))
        {
            let (left, rest) = until(test, &['=', '!', '<', '>']).unwrap_or((test, ""));
            let (operator, right) =
                rest.split_at(rest.find(|c| !"=!<>".contains(c)).unwrap_or(rest.len()));
            let operand = || {
                literal(right.trim())
                    .map(Operand::Literal)
                    .or_else(|| Self::parse(right, depth + 1).map(Operand::Path))
            };
            let comparison = if rest.is_empty() {
                None
            } else {
                Some((
                    ["==", "!=", "<", ">", "<=", ">="]
                        .contains(&operator)
                        .then(|| operator.into())?,
                    operand()?,
                ))
            };
            return Some(Step::Filter(Self::parse(left, depth + 1)?, comparison));
        }
        if let Some((first, rest)) = until(inside, &[',']).filter(|_| depth < DEEPEST) {
            return Some(Step::Union(vec![
                Self::bracket(first.trim(), depth + 1)?,
                Self::bracket(rest.get(1..)?.trim(), depth + 1)?,
            ]));
        }
        let bound = |text: &str| {
            if text.is_empty() {
                Some(None)
            } else {
                text.trim().parse().ok().map(Some)
            }
        };
        match inside.split(':').collect::<Vec<_>>().as_slice() {
            _ if inside.starts_with(['\'', '"']) => Some(Step::Field(
                inside.trim_matches(['\'', '"']).replace('\\', ""),
            )),
            ["*"] => Some(Step::Every),
            [index] => index.parse().ok().map(Step::Index),
            [from, to] => Some(Step::Slice(bound(from)?, bound(to)?, 1)),
            [from, to, step] => Some(Step::Slice(
                bound(from)?,
                bound(to)?,
                step.parse().ok().filter(|step| *step > 0)?,
            )),
            _ => None,
        }
    }

    pub fn find<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        self.steps
            .iter()
            .fold(vec![value], |found, step| step.take(&found))
    }
}

fn children(value: &Value) -> Vec<&Value> {
    let mut fields: Vec<_> = value.as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(key, _)| *key);
    fields
        .into_iter()
        .map(|(_, inner)| inner)
        .chain(value.as_array().into_iter().flatten())
        .collect()
}

fn descend<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    if found.len() < MOST_RESULTS && (value.is_object() || value.is_array()) {
        found.push(value);
        for child in children(value) {
            descend(child, found);
        }
    }
}

impl Step {
    fn take<'a>(&self, values: &[&'a Value]) -> Vec<&'a Value> {
        if let Self::Union(steps) = self {
            return steps
                .iter()
                .flat_map(|step| step.take(values))
                .take(MOST_RESULTS)
                .collect();
        }
        let mut found = Vec::new();
        for value in values {
            let list = value.as_array().map_or(&[][..], Vec::as_slice);
            let place = |index: i64| {
                usize::try_from(if index < 0 {
                    index + list.len() as i64
                } else {
                    index
                })
                .ok()
            };
            match self {
                Self::Field(name) => found.extend(value.get(name)),
                Self::Every => found.extend(children(value)),
                Self::Descend => descend(value, &mut found),
                Self::Index(index) => found.extend(place(*index).and_then(|at| list.get(at))),
                Self::Slice(from, to, step) => found.extend(
                    list.iter()
                        .take(to.map_or(list.len(), |to| place(to).unwrap_or(0)))
                        .skip(from.and_then(place).unwrap_or(0))
                        .step_by(*step),
                ),
                Self::Filter(left, comparison) => found.extend(
                    list.iter()
                        .filter(|item| passes(item, left, comparison.as_ref())),
                ),
                Self::Union(_) => {}
            }
        }
        found
    }
}

fn passes(item: &Value, left: &Path, comparison: Option<&(String, Operand)>) -> bool {
    let Some(left) = left.find(item).pop() else {
        return false;
    };
    let Some((operator, right)) = comparison else {
        return true;
    };
    let right = match right {
        Operand::Literal(value) => Some(value),
        Operand::Path(path) => path.find(item).pop(),
    };
    right.is_some_and(|right| {
        match left.as_f64().zip(right.as_f64()).map_or_else(
            || show(left).cmp(&show(right)),
            |(left, right)| left.total_cmp(&right),
        ) {
            Ordering::Equal => operator.ends_with('=') && operator != "!=",
            Ordering::Less => operator.starts_with(['<', '!']),
            Ordering::Greater => operator.starts_with(['>', '!']),
        }
    })
}

/// JSON as Go writes it: keys in order, and HTML's signs escaped.
pub fn go_json(value: &Value, pretty: bool) -> String {
    let (mut value, mut bytes) = (value.clone(), Vec::new());
    value.sort_all_objects();
    let mut indented = serde_json::Serializer::with_formatter(
        &mut bytes,
        serde_json::ser::PrettyFormatter::with_indent(b"    "),
    );
    let text = if pretty && serde::Serialize::serialize(&value, &mut indented).is_ok() {
        String::from_utf8_lossy(&bytes).into_owned() + "\n"
    } else {
        value.to_string()
    };
    text.replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
}

pub fn show(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| go_json(value, false), Into::into)
}

impl Template {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let invalid = format!(
            "`{}` is not a JSONPath template that is supported; write it like '{{.items[*].metadata.name}}'",
            crate::effect::text::shorten(text, 200)
        );
        let (mut open, mut pieces): (Vec<(Path, Vec<Piece>)>, _) = (Vec::new(), Vec::new());
        while let Some((before, rest)) = text.split_once('{') {
            let (action, after) = until(rest, &['}']).ok_or(&invalid)?;
            pieces.push(Piece::Text(before.into()));
            text = after.split_at(1).1;
            match (action.trim(), action.trim().strip_prefix("range ")) {
                (_, Some(path)) if open.len() < 4 => open.push((
                    Path::parse(path, 0).ok_or(&invalid)?,
                    std::mem::take(&mut pieces),
                )),
                ("end", _) => {
                    let (path, outer) = open.pop().ok_or(&invalid)?;
                    let body = std::mem::replace(&mut pieces, outer);
                    pieces.push(Piece::Range(path, body));
                }
                (action, _) if action.starts_with(['"', '\'']) => {
                    pieces.push(Piece::Text(show(&literal(action).ok_or(&invalid)?)))
                }
                (action, _) => pieces.push(Piece::Path(Path::parse(action, 0).ok_or(&invalid)?)),
            }
        }
        pieces.push(Piece::Text(text.into()));
        // As in kubectl, a range may go on to the end.
        Ok(Self(
            open.into_iter().rev().fold(pieces, |body, (path, outer)| {
                [outer, vec![Piece::Range(path, body)]].concat()
            }),
        ))
    }

    pub fn render(&self, value: &Value, room: usize) -> Result<String, Fault> {
        let mut printer = Printer {
            text: String::new(),
            room,
            work: 0,
        };
        printer.print(&self.0, value)?;
        Ok(printer.text)
    }
}

/// Stops soon after its room is passed.
struct Printer {
    text: String,
    room: usize,
    work: usize,
}

impl Printer {
    fn find<'a>(&mut self, path: &Path, value: &'a Value) -> Result<Vec<&'a Value>, Fault> {
        let mut found = vec![value];
        for step in &path.steps {
            found = step.take(&found);
            self.work += found.len() + 1;
            // A step stops at its limit, so what it found then is not all.
            if found.len() >= MOST_RESULTS || self.work > MOST_WORK {
                return Err(Fault::Invalid(
                    "the template goes over the list too often; put its parts in one {range .items[*]}".into(),
                ));
            }
        }
        Ok(found)
    }

    fn print(&mut self, pieces: &[Piece], value: &Value) -> Result<(), Fault> {
        for piece in pieces {
            match piece {
                _ if self.text.len() > self.room => break,
                Piece::Text(literal) => self.text.push_str(literal),
                Piece::Path(path) => {
                    for (index, found) in self.find(path, value)?.into_iter().enumerate() {
                        if self.text.len() <= self.room {
                            self.text
                                .extend([if index == 0 { "" } else { " " }, &show(found)]);
                        }
                    }
                }
                Piece::Range(path, body) => {
                    for item in self.find(path, value)? {
                        self.print(body, item)?;
                    }
                }
            }
        }
        Ok(())
    }
}
