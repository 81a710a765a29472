//! What a command finds in place of a file with secrets.

use crate::gate::{MASK, settings};

/// In most formats it is a comment.
pub const NOTICE: &str = "# halfhalt hides this file from the sandbox.\n";
const PART_NOTICE: &str = "# halfhalt hides this file's secret values from the sandbox.\n";

/// How much of a file a command may see.
#[derive(Clone, Copy, PartialEq)]
pub enum Veil {
    Whole,
    /// Of a file such as `.env`, the names and the harmless values show.
    Variables,
    /// Of a file of settings, all but the secret values shows.
    Secrets,
}

pub struct StandIn {
    pub content: String,
    /// False if the command misses nothing that a program would use.
    pub hides_values: bool,
}

fn variables(text: &str, mask: &str) -> String {
    let mut lines = String::new();
    for variable in settings::variables(text) {
        let value = if variable.is_harmless {
            variable.value
        } else {
            mask
        };
        lines += &format!("{}={value}\n", variable.lead);
    }
    lines
}

fn without_secrets(text: &str, mask: impl Fn(&str) -> String) -> String {
    let mut values = settings::secret_values(text);
    // A short value could be part of a longer one.
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    let mut masked = text.to_owned();
    for value in values.into_iter().filter(|value| value.len() >= 4) {
        masked = masked.replace(value, &mask(value));
    }
    masked
}

impl StandIn {
    /// `None` if there is nothing to hide.
    pub fn of(veil: Veil, text: &str) -> Option<Self> {
        let content = match veil {
            Veil::Whole => NOTICE.into(),
            Veil::Variables => format!("{PART_NOTICE}{}", variables(text, MASK)),
            Veil::Secrets => {
                Some(without_secrets(text, |_| MASK.into())).filter(|masked| masked != text)?
            }
        };
        let hides_values =
            veil != Veil::Variables || content.contains(MASK) || content == PART_NOTICE;
        Some(Self {
            content,
            hides_values,
        })
    }

    /// git takes a tracked file for changed if its size is, before it looks at the content.
    pub fn with_size(mut self, size: usize, veil: Veil, text: &str) -> Self {
        if self.content.len() > size {
            self.content = match veil {
                Veil::Whole => NOTICE.into(),
                Veil::Variables => variables(text, ""),
                Veil::Secrets => without_secrets(text, |value| "*".repeat(value.len())),
            };
        }
        self.content
            .truncate(self.content.floor_char_boundary(size));
        self.content += &"\n".repeat(size - self.content.len());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_keeps_what_is_harmless_at_any_size() {
        let text = "PORT=80\nKEY=hunter22";
        let stand_in = || StandIn::of(Veil::Variables, text).unwrap();
        assert!(
            stand_in()
                .content
                .ends_with("\nPORT=80\nKEY=[halfhalt:masked]\n")
                && stand_in().hides_values
        );
        assert_eq!(
            stand_in()
                .with_size(text.len(), Veil::Variables, text)
                .content
                .trim_end(),
            "PORT=80\nKEY="
        );
        assert!(
            !StandIn::of(Veil::Variables, "PORT=80")
                .unwrap()
                .hides_values
        );
        assert!(StandIn::of(Veil::Secrets, "save-exact=true").is_none());
    }
}
