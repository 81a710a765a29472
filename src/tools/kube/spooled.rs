//! A template over a list whose objects wait on disk, and are read one at a time.

use std::cell::Cell;

use serde_json::Value;

use super::format::list_of;
use super::jsonpath::{Piece, Printer, Step, Template, find};
use crate::gate::{Context, Fault};
use crate::store::spool::{Blob, Shelf};

/// Twenty passes over the longest list.
const MOST_WORK: usize = 200_000;

/// Works on an outline of the list, in which a number stands for each object.
pub struct Spooled<'a> {
    shelf: &'a Shelf,
    objects: &'a [Blob],
    context: &'a Context,
    work: Cell<usize>,
}

enum Found<'a> {
    Outline(&'a Value),
    Plain(&'a Value),
}

/// Returns whether it wants more.
type Take<'a> = &'a mut dyn FnMut(Found<'_>) -> Result<bool, Fault>;

impl<'a> Spooled<'a> {
    pub fn render(
        template: &Template,
        shelf: &'a Shelf,
        objects: &'a [Blob],
        context: &'a Context,
    ) -> Result<String, Fault> {
        let (list, mut printer) = (Self { shelf, objects, context, work: Cell::new(0) }, Printer::new(context.room()));
        list.print(&template.0, &list_of((0..objects.len()).map(Value::from).collect()), &mut printer)?;
        Ok(printer.text)
    }

    fn print(&self, pieces: &[Piece], outline: &Value, printer: &mut Printer) -> Result<(), Fault> {
        for piece in pieces {
            let (Piece::Path(path) | Piece::Range(path, _)) = piece else {
                printer.pieces(std::slice::from_ref(piece), outline);
                continue;
            };
            let mut is_first = true;
            self.follow(&path.steps, outline, &mut |found| {
                match (piece, found) {
                    (Piece::Range(_, body), Found::Outline(outline)) => self.print(body, outline, printer)?,
                    (Piece::Range(_, body), Found::Plain(value)) => printer.pieces(body, value),
                    (_, Found::Outline(outline)) => printer.value(&self.fill(outline, &mut 0)?, is_first),
                    (_, Found::Plain(value)) => printer.value(value, is_first),
                }
                is_first = false;
                Ok(!printer.is_full())
            })?;
            if printer.is_full() {
                break;
            }
        }
        Ok(())
    }

    /// A union gives all results of its first branch before any of the next, so the list is gone over for each.
    fn follow(&self, steps: &[Step], outline: &Value, take: Take<'_>) -> Result<bool, Fault> {
        self.spend()?;
        let last_union = steps.iter().enumerate().rev().find_map(|(at, step)| match step {
            Step::Union(branches) => Some((at, branches)),
            _ => None,
        });
        let Some((at, branches)) = last_union else { return self.visit(steps, outline, take) };
        each(branches, |branch| {
            let chosen = steps.iter().enumerate().map(|(index, step)| if index == at { branch } else { step });
            self.follow(&chosen.cloned().collect::<Vec<_>>(), outline, take)
        })
    }

    fn visit(&self, steps: &[Step], outline: &Value, take: Take<'_>) -> Result<bool, Fault> {
        let mut plain = |steps: &[Step], value: &Value| each(find(steps, value), |value| take(Found::Plain(value)));
        match steps {
            _ if outline.is_number() => plain(steps, &self.load(outline)?),
            [] => take(Found::Outline(outline)),
            [Step::Descend, ..] if outline.is_string() => Ok(true),
            [Step::Descend, rest @ ..] => Ok(self.visit(rest, outline, take)?
                && each(Step::Every.take(&[outline]), |inner| self.visit(steps, inner, take))?),
            [Step::Filter(..), ..] => each(outline.as_array().into_iter().flatten(), |number| {
                plain(steps, &Value::Array(vec![self.load(number)?]))
            }),
            [step, rest @ ..] => each(step.take(&[outline]), |inner| self.visit(rest, inner, take)),
        }
    }

    /// Puts objects in place of their numbers, until what is printed would be cut anyway.
    fn fill(&self, outline: &Value, bytes: &mut usize) -> Result<Value, Fault> {
        Ok(match outline {
            Value::Number(_) if *bytes <= self.context.room() => {
                let object = self.load(outline)?;
                *bytes += object.to_string().len();
                object
            }
            Value::Array(items) => items.iter().map(|item| self.fill(item, bytes)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                fields.iter().map(|(name, inner)| Ok((name, self.fill(inner, bytes)?))).collect::<Result<_, Fault>>()?
            }
            other => other.clone(),
        })
    }

    fn load(&self, number: &Value) -> Result<Value, Fault> {
        self.spend()?;
        let blob = number.as_u64().and_then(|number| self.objects.get(number as usize));
        Ok(serde_json::from_slice(&self.shelf.read(blob.copied().unwrap_or_default())?)?)
    }

    fn spend(&self) -> Result<(), Fault> {
        if self.work.replace(self.work.get() + 1) > MOST_WORK {
            return Err(Fault::Invalid(
                "the template goes over the list too often; put its parts in one {range .items[*]}".into(),
            ));
        }
        self.context.check_stop()
    }
}

/// Goes on for as long as `visit` wants more, and returns whether it still does.
fn each<T>(items: impl IntoIterator<Item = T>, visit: impl FnMut(T) -> Result<bool, Fault>) -> Result<bool, Fault> {
    items.into_iter().map(visit).find(|wants| !matches!(wants, Ok(true))).unwrap_or(Ok(true))
}
