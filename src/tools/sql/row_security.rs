//! Which rows a table's policies let this account see and write. Conditions are compared as the server prints them.

use serde::Deserialize;

use super::fate::Fate;

const ALL: &str = "true";

/// The policies that apply to the account. `None` where row security does not.
#[derive(Debug, Deserialize)]
pub struct RowSecurity(Option<Vec<RowPolicy>>);

/// The command as in `pg_policy.polcmd`, whether it is permissive, USING and WITH CHECK.
#[derive(Debug, Deserialize)]
struct RowPolicy(char, bool, Option<String>, Option<String>);

/// Whether each row that meets `narrow` is known to meet `wide`.
fn covers(wide: &str, narrow: &str) -> bool {
    wide == ALL || wide == narrow || narrow == "false"
}

impl RowSecurity {
    fn condition(&self, command: char, of_new_rows: bool) -> String {
        let Some(policies) = &self.0 else {
            return ALL.into();
        };
        let (mut any, mut all) = (Vec::new(), Vec::new());
        for RowPolicy(own, is_permissive, using, check) in policies {
            let condition = check.as_ref().filter(|_| of_new_rows).or(using.as_ref());
            if [command, '*'].contains(own) {
                if *is_permissive { &mut any } else { &mut all }
                    .extend(condition.map(String::as_str));
            }
        }
        any.sort_unstable();
        any.dedup();
        all.sort_unstable();
        let permitted = match any.as_slice() {
            [] => return "false".into(),
            any if any.contains(&ALL) => ALL.into(),
            any => format!("({})", any.join(" OR ")),
        };
        all.iter()
            .fold(permitted, |known, more| format!("{known} AND {more}"))
    }

    fn seen(&self) -> String {
        self.condition('r', false)
    }

    fn taken(&self, fate: &Fate) -> String {
        self.condition(if *fate == Fate::Deleted { 'd' } else { 'w' }, false)
    }

    pub fn hides_rows(&self) -> bool {
        self.seen() != ALL
    }

    /// What a visible row must meet besides, for an UPDATE or DELETE to take it.
    pub fn further_condition(&self, fate: &Fate) -> Option<String> {
        Some(self.taken(fate)).filter(|taken| !covers(taken, &self.seen()))
    }

    /// Whether a statement that reads no column can take rows that no query sees.
    pub fn takes_unseen_rows(&self, fate: &Fate) -> bool {
        !covers(&self.seen(), &self.taken(fate))
    }

    /// Whether the rows that a statement leaves can be read, and its change be reversed.
    pub fn lets_undo(&self, fate: &Fate) -> bool {
        let (seen, inserted, changed) = (
            self.seen(),
            self.condition('a', true),
            self.condition('w', true),
        );
        match fate {
            Fate::Inserted => {
                covers(&seen, &inserted) && covers(&self.taken(&Fate::Deleted), &inserted)
            }
            Fate::Changed(_) => covers(&seen, &changed) && changed == self.taken(fate),
            Fate::Deleted | Fate::Emptied => {
                covers(&inserted, &self.taken(fate)) || covers(&inserted, &seen)
            }
        }
    }

    /// The text of all conditions.
    pub fn text(&self) -> String {
        let conditions = self
            .0
            .iter()
            .flatten()
            .flat_map(|RowPolicy(.., using, check)| using.iter().chain(check));
        conditions.map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}
