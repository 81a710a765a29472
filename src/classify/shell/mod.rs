//! Shell command lines. Only known syntax, programs and flags count as reads.

mod awk;
mod bounds;
mod builtins;
mod changes;
mod find;
mod inspect;
mod nested;
mod run;
mod sed;
mod syntax;
mod table;
mod value;
mod words;

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::effect::{Effect, Resource, Words};
pub use table::{Program, Takes};
pub use value::normal_path;
use value::{Stream, Value};

pub const LONGEST_COMMAND: usize = 100_000;
/// Simple commands judged for one line, with loops unrolled.
const FUEL: usize = 3000;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub target: &'a str,
    pub judge_sudo: bool,
    /// A site's own programs.
    pub programs: &'a [Program],
}

pub struct Analysis {
    pub effects: Vec<Effect>,
    /// It prints lines after the names of the files that they come from, and some of those may be secret.
    pub prints_found_lines: bool,
    /// A recursive read of it goes through links.
    pub follows_links: bool,
}

/// What the shell remembers between commands.
#[derive(Clone, PartialEq)]
struct State {
    /// As a pattern.
    folder: String,
    /// Where it would be if a `cd` had failed.
    other_folders: Vec<String>,
    variables: BTreeMap<String, Value>,
}

struct Shell<'a> {
    options: Options<'a>,
    state: State,
    effects: Vec<Effect>,
    /// The commands being judged, from the outermost wrapper inwards.
    chain: Vec<Words>,
    functions: Vec<String>,
    downloads: Vec<String>,
    depth: usize,
    fuel: usize,
    prints_found_lines: bool,
    follows_links: bool,
}

pub fn classify(command: &str, options: Options<'_>) -> Analysis {
    analyse(options, |shell| shell.script(command, Stream::Empty))
}

/// For a program that is started without a shell.
pub fn classify_words(words: &[String], options: Options<'_>) -> Analysis {
    analyse(options, |shell| {
        shell.run(
            &words
                .iter()
                .map(|word| Value::known(word))
                .collect::<Vec<_>>(),
            Stream::Empty,
        )
    })
}

fn analyse(options: Options<'_>, judge: impl FnOnce(&mut Shell<'_>) -> Stream) -> Analysis {
    let state = State {
        folder: "~".into(),
        other_folders: Vec::new(),
        variables: BTreeMap::new(),
    };
    let mut shell = Shell {
        options,
        state,
        effects: Vec::new(),
        chain: Vec::new(),
        functions: Vec::new(),
        downloads: Vec::new(),
        depth: 0,
        fuel: FUEL,
        prints_found_lines: false,
        follows_links: false,
    };
    judge(&mut shell);
    if shell.effects.is_empty() {
        shell.effects.push(Effect::read(shell.program()));
    }
    Analysis {
        effects: distinct(shell.effects),
        prints_found_lines: shell.prints_found_lines,
        follows_links: shell.follows_links,
    }
}

fn distinct(mut effects: Vec<Effect>) -> Vec<Effect> {
    // A command with many operands has as many effects, so its words are hashed only once.
    let (mut by_address, mut by_words, mut seen) = (HashMap::new(), HashMap::new(), HashSet::new());
    effects.retain(|effect| {
        let number = |words: &Words| {
            let next = by_words.len();
            *by_address
                .entry(words.as_ptr())
                .or_insert_with(|| *by_words.entry(words.clone()).or_insert(next))
        };
        let commands: Vec<usize> = effect.commands.iter().map(number).collect();
        seen.insert((
            effect.verb,
            effect.deep,
            effect.hazard,
            effect.to_string(),
            commands,
        ))
    });
    effects
}

impl Shell<'_> {
    /// The command being judged, as a resource.
    fn program(&self) -> Resource {
        let shown = |word: &Option<String>| {
            word.as_deref().map_or("…".into(), |word| {
                crate::effect::text::shorten(word, 200).into_owned()
            })
        };
        let words = self.chain.last().map_or_else(
            || vec!["sh".into()],
            |words| words.iter().take(40).map(shown).collect(),
        );
        Resource::Program {
            target: self.options.target.to_owned(),
            words,
        }
    }

    fn add(&mut self, effect: Effect) {
        self.effects.push(Effect {
            commands: self.chain.clone(),
            ..effect
        });
    }

    fn unknown(&mut self, note: impl Into<String>) -> Stream {
        self.add(Effect::unknown(
            self.program(),
            crate::effect::text::shorten(&note.into(), 300),
        ));
        Stream::Text
    }

    /// For text that was not followed. Any command may be in it, so no rule on commands can pass it over.
    fn unseen(&mut self, note: impl Into<String>) -> Stream {
        let output = self.unknown(note);
        if let Some(effect) = self.effects.last_mut() {
            effect.commands.push([None].into());
        }
        output
    }

    /// Counts work, so that no input can take long.
    fn spend(&mut self) -> bool {
        if self.fuel == 1 {
            self.chain.clear();
            self.unseen("it is too long to judge");
        }
        self.fuel = self.fuel.saturating_sub(1);
        self.fuel > 0
    }
}

impl State {
    /// What is still known when either this or `other` may hold.
    fn merge(&mut self, other: &Self) {
        for folder in other.other_folders.iter().chain([&other.folder]) {
            if *folder != self.folder && !self.other_folders.contains(folder) {
                self.other_folders.push(folder.clone());
            }
        }
        if self.other_folders.len() > 8 {
            self.other_folders = vec![crate::effect::UNKNOWN_PATH.into()];
        }
        for name in other.variables.keys().chain(self.variables.clone().keys()) {
            let merged = match (self.variables.get(name), other.variables.get(name)) {
                (Some(ours), Some(theirs)) if ours == theirs => continue,
                (Some(ours), Some(theirs)) if ours.is_number() && theirs.is_number() => {
                    Value::from(&Stream::Numbers)
                }
                _ => Value::from(&Stream::Text),
            };
            self.variables.insert(name.clone(), merged);
        }
    }
}
