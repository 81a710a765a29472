//! Keeping stand-ins out of the workspace, and guarded files' past versions out of readable ones.

use super::discards::come_from_git;
use super::harvest::Harvest;
use super::item::Item;
use super::masks::Masks;
use super::view::View;
use crate::gate::{Context, Fault, MASK, settings};
use crate::tools::files::spare::Spare;

fn refusal(cause: &str) -> Fault {
    Fault::Failed(format!("Nothing was changed: {cause}"))
}

/// Takes the copies of past versions out of `items`, and fails for a change that would damage a hidden file.
pub fn check(
    items: &mut Vec<Item>,
    harvest: &mut Harvest<'_>,
    (view, masks): (&View, &Masks),
    has_opened_hidden: bool,
    spare: &mut Spare<'_>,
    context: &Context,
) -> Result<(), Fault> {
    for item in items.iter_mut().filter(|item| item.is_work()) {
        let place = item.place.clone();
        if view.hidden_at(&place).is_none() {
            let has_mask = |content: Option<Vec<u8>>| {
                content.is_some_and(|bytes| memchr::memmem::find(&bytes, MASK.as_bytes()).is_some())
            };
            if has_opened_hidden && has_mask(item.new_content()) && !has_mask(item.old_content()) {
                return Err(refusal(&format!(
                    "`{place}` would hold `{MASK}` in place of a hidden value. Write such output to /tmp."
                )));
            }
        } else if item.staged.is_removal() {
            if let Some(copy) = harvest.left_out.first() {
                return Err(refusal(&format!(
                    "the command saw only a stand-in for `{place}`, so it cannot move that to `{copy}`. The user must do that."
                )));
            }
        } else {
            // Only git can replace it with something that is not made from the stand-in.
            let opened = spare.repositories.holding(&place.absolute());
            if !opened.is_some_and(|opened| {
                come_from_git(&opened, &[item]).is_ok_and(|answers| answers == [true])
            }) {
                return Err(refusal(&format!(
                    "the command changed `{place}`, but saw only a stand-in for it. Use edit_file, or ask the user."
                )));
            }
        }
    }
    // A checkout may bring a file that merely has the same content, such as an example.
    if harvest.indexes_written.is_empty() {
        let is_copy = |item: &mut Item| {
            item.staged
                .after
                .sha256()
                .is_some_and(|sha256| masks.past_versions.contains(sha256))
                && context.may_read(&item.place.read())
                && !settings::is_mixed(&item.place.to_string())
        };
        harvest.left_out.extend(
            items
                .extract_if(.., is_copy)
                .map(|item| item.place.to_string()),
        );
    }
    Ok(())
}
