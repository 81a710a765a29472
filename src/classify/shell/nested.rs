//! Programs that run other commands, queries or scripts.

use super::Shell;
use super::value::{Stream, Value};
use crate::classify::{kubectl, sql};
use crate::effect::{Effect, Hazard, Verb};

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "mksh"];
const INTERPRETERS: [&str; 9] = [
    "python", "python2", "python3", "perl", "ruby", "node", "php", "fish", "pwsh",
];

fn texts(words: &[Value]) -> Option<Vec<String>> {
    words.iter().map(|word| word.text.clone()).collect()
}

impl Shell<'_> {
    pub(super) fn nested(
        &mut self,
        name: &str,
        arguments: &[Value],
        input: &Stream,
    ) -> Option<Stream> {
        let outer = self.state.clone();
        let output = match name {
            _ if SHELLS.contains(&name) => self.shell(name, arguments, input),
            _ if INTERPRETERS.contains(&name) => {
                let from_input = arguments.iter().all(|word| {
                    word.pattern.starts_with('-')
                        && !matches!(word.as_str(), Some("-c" | "-e" | "-m" | "-r"))
                });
                if (from_input && *input == Stream::Download) || self.runs_download(arguments) {
                    self.hazard(Hazard::RunDownload, "it runs a download");
                }
                return None;
            }
            "env" => self.env(arguments, input),
            "sudo" | "doas" => self.sudo(name, arguments, input),
            "su" | "runuser" => {
                let after = |flags: &[&str]| {
                    arguments
                        .iter()
                        .position(|word| flags.iter().any(|flag| word.is(flag)))
                        .and_then(|at| arguments.get(at + 1..))
                };
                match (after(&["-c", "--command"]), after(&["--"])) {
                    (Some([script, ..]), _) => {
                        drop(self.shell("sh", &[Value::known("-c"), script.clone()], input))
                    }
                    (_, Some(command)) => {
                        self.run(command, input.clone());
                    }
                    _ => {
                        self.shell("sh", &[], input);
                    }
                }
                self.unknown(format!("`{name}` runs it as another user"))
            }
            "nohup" | "setsid" | "busybox" | "chroot" | "flock" | "strace" => {
                let command: Vec<Value> = arguments
                    .iter()
                    .skip_while(|word| word.pattern.starts_with('-'))
                    .skip(usize::from(matches!(name, "chroot" | "flock")))
                    .cloned()
                    .collect();
                self.run(&command, input.clone());
                self.unknown(format!("`{name}` can write or leave something running"))
            }
            "watch" => match self
                .parse_as(name, arguments)
                .map(|parsed| texts(&parsed.operands))
            {
                Some(Some(words)) => self.shell(
                    "sh",
                    &[Value::known("-c"), Value::known(&words.join(" "))],
                    input,
                ),
                _ => self.unknown("what `watch` runs is not known"),
            },
            "xargs" => self.xargs(arguments, input),
            "find" => self.find(arguments),
            "psql" => self.psql(arguments, input),
            "dropdb" => {
                self.hazard(Hazard::DropDatabase, "it drops a database");
                Stream::Text
            }
            "kubectl" => self.kubectl(arguments, input),
            _ => return None,
        };
        self.state = outer;
        Some(output)
    }

    fn runs_download(&self, arguments: &[Value]) -> bool {
        arguments
            .iter()
            .find(|word| !word.pattern.starts_with('-'))
            .is_some_and(|word| {
                word.downloaded || word.as_str().is_some_and(|path| self.is_download(path))
            })
    }

    fn shell(&mut self, name: &str, arguments: &[Value], input: &Stream) -> Stream {
        let flags = arguments
            .iter()
            .take_while(|word| {
                word.as_str()
                    .is_some_and(|text| text.starts_with('-') || text == "pipefail")
            })
            .count();
        let (flags, operands) = arguments.split_at(flags);
        let letters: String = flags
            .iter()
            .filter_map(Value::as_str)
            .filter(|flag| !["pipefail", "--", "--norc", "--noprofile", "--login"].contains(flag))
            .map(|flag| flag.split_at(1).1)
            .collect();
        if letters == "-version" && operands.is_empty() {
            return Stream::Text;
        }
        let from_input = !letters.contains('c') && (operands.is_empty() || letters.contains('s'));
        if (from_input && *input == Stream::Download) || self.runs_download(operands) {
            self.hazard(Hazard::RunDownload, "it runs a download");
        }
        if !letters.chars().all(|letter| "ceuxvlos".contains(letter)) {
            self.unknown(format!("`{name} -{letters}` is not known to only read"));
        }
        let script = match (operands.split_first(), input) {
            (_, Stream::Literal(text)) if from_input => {
                // Its commands may read the script's own next lines, so what runs is not what was parsed.
                self.unknown(format!("`{name}` takes its commands from its input"));
                Some((text.as_str(), &[][..]))
            }
            (Some((script, rest)), _) if letters.contains('c') => {
                script.as_str().map(|text| (text, rest))
            }
            _ => None,
        };
        let Some((script, parameters)) = script else {
            return self.opaque(format!("what `{name}` runs is not known"), operands);
        };
        self.state.variables.clear();
        for (index, value) in parameters
            .iter()
            .take_while(|value| !value.many)
            .enumerate()
        {
            self.state
                .variables
                .insert(index.to_string(), value.clone());
        }
        self.script(script, input.clone())
    }

    /// Drops leading `NAME=value` words, judging each.
    fn after_assignments<'w>(&mut self, mut words: &'w [Value]) -> &'w [Value] {
        while let Some((word, rest)) = words.split_first() {
            let Some((name, value)) = word.as_str().unwrap_or(&word.start).split_once('=') else {
                break;
            };
            self.export(
                name,
                &if word.text.is_some() {
                    Value::known(value)
                } else {
                    Value::from(&Stream::Text)
                },
            );
            words = rest;
        }
        words
    }

    fn env(&mut self, arguments: &[Value], input: &Stream) -> Stream {
        let Some(parsed) = self.parse_as("env", arguments) else {
            return Stream::Text;
        };
        for folder in parsed.values("-C,--chdir") {
            self.change_folder(std::slice::from_ref(folder));
        }
        match self.after_assignments(&parsed.operands) {
            [] => {
                self.hazard(Hazard::MayRevealSecret, "it prints the environment");
                Stream::Text
            }
            command => self.run(command, input.clone()),
        }
    }

    fn sudo(&mut self, name: &str, arguments: &[Value], input: &Stream) -> Stream {
        if !self.options.judge_sudo {
            self.add(
                Effect::world(Verb::Execute, self.program())
                    .noting(format!("`{name}` runs it with another user's rights")),
            );
        }
        let Some(parsed) = self.parse_as("sudo", arguments) else {
            return Stream::Text;
        };
        let command = self.after_assignments(&parsed.operands);
        if parsed.has("-s,-i,--shell,--login") {
            self.unknown("it starts a shell, which reads the command again");
            if command.is_empty() {
                return self.shell("sh", &[], input);
            }
        }
        if parsed.has("-l,--list") {
            Stream::Text
        } else {
            self.run(command, input.clone())
        }
    }

    fn xargs(&mut self, arguments: &[Value], input: &Stream) -> Stream {
        let Some(parsed) = self.parse_as("xargs", arguments) else {
            return Stream::Text;
        };
        let braces = Value::known("{}");
        let placeholder = parsed
            .values("-I,-i,--replace")
            .last()
            .or(parsed.has("-i,--replace").then_some(&braces));
        let item = Value::from(
            if parsed.has("-a,--arg-file,-d,--delimiter") || matches!(input, Stream::Literal(_)) {
                &Stream::Text
            } else {
                input
            },
        );
        let whole_names = parsed.has("-0,--null") || placeholder.is_some();
        let item = Value {
            may_be_flag: item.may_be_flag || (item.loose && !whole_names),
            ..item
        };
        let mut command = if parsed.operands.is_empty() {
            vec![Value::known("echo")]
        } else {
            parsed.operands.clone()
        };
        match placeholder.map(Value::as_str) {
            Some(Some(placeholder))
                if !placeholder.is_empty() && !parsed.has("-n,-L,-l,--max-args,--max-lines") =>
            {
                command = command
                    .iter()
                    .map(|word| super::find::fill(word, placeholder, &item))
                    .collect()
            }
            Some(_) => return self.unknown("where `xargs` puts its items is not known"),
            None => command.push(Value { many: true, ..item }),
        }
        let output = self.run(&command, Stream::Empty);
        output.clone().and(output)
    }

    fn psql(&mut self, arguments: &[Value], input: &Stream) -> Stream {
        if matches!(arguments, [only] if only.is("--version") || only.is("-V")) {
            return Stream::Text;
        }
        let mut queries: Vec<&str> = if let Stream::Literal(text) = input {
            vec![text]
        } else {
            Vec::new()
        };
        for (word, next) in arguments
            .iter()
            .zip(arguments.iter().skip(1).map(Value::as_str).chain([None]))
        {
            let text = word.as_str().unwrap_or_default();
            let ends_cluster = text.starts_with('-')
                && text.ends_with('c')
                && text.chars().all(|c| "-AtqXxaeEwb1c".contains(c));
            queries.extend(if text == "--command" || ends_cluster {
                next
            } else {
                text.strip_prefix("--command=").or(text.strip_prefix("-c"))
            });
        }
        let effects: Vec<Effect> = queries
            .iter()
            .flat_map(|query| sql::effects_of_text(query))
            .collect();
        // What is not understood may change any table.
        let unseen = queries
            .is_empty()
            .then(|| sql::unknown_effect(None, "its SQL is not on the command line"));
        for effect in effects.into_iter().chain(unseen) {
            self.add(effect);
        }
        self.add(
            Effect::world(Verb::Execute, self.program())
                .noting("a shell cannot hold SQL to reading; use sql_query"),
        );
        Stream::Text
    }

    fn kubectl(&mut self, arguments: &[Value], input: &Stream) -> Stream {
        // A plain name in place of an unknown word lets the rest be judged.
        let words: Option<Vec<String>> = arguments
            .iter()
            .map(|word| {
                word.text
                    .clone()
                    .or((!word.may_be_flag && !word.loose).then(|| kubectl::UNKNOWN_NAME.into()))
            })
            .collect();
        let stdin = if let Stream::Literal(text) = input {
            Some(text.as_str())
        } else {
            None
        };
        let (effects, command) = kubectl::nested_effects(words.as_deref(), stdin);
        for effect in effects {
            self.add(effect);
        }
        if !command.is_empty() {
            self.run(
                &command
                    .iter()
                    .map(|word| Value::known(word))
                    .collect::<Vec<_>>(),
                Stream::Text,
            );
        }
        Stream::Text
    }
}
