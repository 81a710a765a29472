//! Dropping from each object what a template cannot reach, so that a long list takes little memory.

use serde_json::Value;

use super::jsonpath::{Operand, Path, Piece, Step, Template};

#[derive(Clone, Copy)]
enum Turn<'a> {
    Field(&'a str),
    Any,
    AnyDepth,
}

/// The ways from a list to all that a template prints, compares or counts.
pub struct Reach<'a>(Vec<Vec<Turn<'a>>>);

impl<'a> Reach<'a> {
    pub fn of(template: &'a Template) -> Self {
        let mut reach = Self(Vec::new());
        reach.add_pieces(&[], &template.0);
        reach
    }

    fn add_pieces(&mut self, start: &[Turn<'a>], pieces: &'a [Piece]) {
        for piece in pieces {
            match piece {
                Piece::Text(_) => {}
                Piece::Path(path) => self.add_path(start, path),
                Piece::Range(path, body) => {
                    let way = self.follow(start, path);
                    self.add_pieces(&way, body);
                    // Each item counts, even if nothing in it is printed.
                    self.0.push([&way[..], &[Turn::Field("")]].concat());
                }
            }
        }
    }

    fn add_path(&mut self, start: &[Turn<'a>], path: &'a Path) {
        let way = self.follow(start, path);
        self.0.push(way);
    }

    fn follow(&mut self, start: &[Turn<'a>], path: &'a Path) -> Vec<Turn<'a>> {
        let mut way = start.to_vec();
        for step in &path.steps {
            way.push(match step {
                Step::Field(name) => Turn::Field(name),
                Step::Descend => Turn::AnyDepth,
                _ => Turn::Any,
            });
            self.add_tests(&way, step);
        }
        way
    }

    fn add_tests(&mut self, way: &[Turn<'a>], step: &'a Step) {
        match step {
            Step::Union(steps) => steps.iter().for_each(|step| self.add_tests(way, step)),
            Step::Filter(left, comparison) => {
                self.add_path(way, left);
                if let Some((_, Operand::Path(right))) = comparison {
                    self.add_path(way, right);
                }
            }
            _ => {}
        }
    }

    pub fn slim_item(&self, item: &mut Value) {
        let top: Vec<&[Turn<'_>]> = self.0.iter().map(Vec::as_slice).collect();
        slim(item, &enter(&enter(&top, Some("items")), None));
    }
}

/// What is left of each way inside a field, or without a name inside a list's entry. An empty way keeps all below it.
fn enter<'w, 'a>(ways: &[&'w [Turn<'a>]], name: Option<&str>) -> Vec<&'w [Turn<'a>]> {
    let mut inner = Vec::new();
    for mut way in ways.iter().copied() {
        while let [Turn::AnyDepth, rest @ ..] = way {
            inner.push(way);
            way = rest;
        }
        match way {
            [] => inner.push(way),
            [Turn::Field(wanted), ..] if Some(*wanted) != name => {}
            [_, rest @ ..] => inner.push(rest),
        }
    }
    // Ways of any depth would otherwise multiply at each level.
    inner.sort_by_key(|way| (way.as_ptr(), way.len()));
    inner.dedup_by_key(|way| (way.as_ptr(), way.len()));
    inner
}

/// Returns whether any of it matters.
fn slim(value: &mut Value, ways: &[&[Turn<'_>]]) -> bool {
    if ways.is_empty() || ways.iter().any(|way| way.is_empty()) {
        *value = if ways.is_empty() { Value::Null } else { value.take() };
        return !ways.is_empty();
    }
    let is_searched = |way: &&[Turn<'_>]| matches!(way, [Turn::AnyDepth, Turn::Field(name), ..] if !name.is_empty());
    let holds_more = match value {
        Value::Object(fields) => {
            // A fresh map gives the room of the dropped fields back.
            let kept = |(name, mut inner): (String, Value)| {
                slim(&mut inner, &enter(ways, Some(&name))).then_some((name, inner))
            };
            *fields = std::mem::take(fields).into_iter().filter_map(kept).collect();
            !fields.is_empty()
        }
        Value::Array(items) => {
            let inner = enter(ways, None);
            items.iter_mut().map(|item| slim(item, &inner)).filter(|matters| *matters).count() > 0
        }
        _ => false,
    };
    holds_more || !ways.iter().all(is_searched)
}
