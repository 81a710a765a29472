//! Walking the parser's tree: lists, pipelines, loops and redirections.

use brush_parser::ParserOptions;
use brush_parser::ast::{
    self, AndOr, BinaryPredicate, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand,
    CompoundList, ExtendedTestExpr, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect,
    UnaryPredicate,
};

use super::value::{Stream, Value};
use super::{Shell, bounds};
use crate::effect::{Effect, Hazard, Verb};

const DEEPEST_SCRIPT: usize = 6;
/// A longer `for` list is judged as unknown words.
const UNROLLED: usize = 40;

pub fn parser_options() -> ParserOptions {
    // With extended globs, zsh's `*(e:command:)` would pass for a file name.
    ParserOptions {
        enable_extended_globbing: false,
        ..ParserOptions::default()
    }
}

fn parse(text: &str) -> Result<ast::Program, String> {
    bounds::check_text(text)?;
    let options = parser_options();
    // The tokenizer never ends if the text does on the line of a here-document with an empty tag.
    let ended = format!("{text}\n\n\n");
    let tokens = brush_parser::uncached_tokenize_str(&ended, &options.tokenizer_options())
        .map_err(|error| format!("it does not parse: {error}"))?;
    bounds::check_tokens(&tokens)?;
    brush_parser::parse_tokens(&tokens, &options)
        .map_err(|error| format!("it does not parse: {error}"))
}

impl Shell<'_> {
    /// Judges text that a shell of its own would run.
    pub(super) fn script(&mut self, text: &str, input: Stream) -> Stream {
        if self.depth >= DEEPEST_SCRIPT || !self.spend() {
            return self.unseen("it is nested too deeply to judge");
        }
        let program = match std::panic::catch_unwind(|| parse(text))
            .unwrap_or_else(|_| Err("it does not parse".into()))
        {
            Ok(program) => program,
            Err(note) => return self.unseen(note),
        };
        let outer = self.state.clone();
        self.depth += 1;
        let output = program
            .complete_commands
            .iter()
            .fold(Stream::Empty, |output, list| {
                output.and(self.list(list, &input))
            });
        self.depth -= 1;
        self.state = outer;
        output
    }

    fn list(&mut self, list: &CompoundList, input: &Stream) -> Stream {
        let mut output = Stream::Empty;
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let before = self.state.clone();
            output = output.and(self.pipeline(&chain.first, input));
            // Any part may be the last to run, and a `cd` may fail.
            let mut endings = self.state.clone();
            endings.merge(&super::State {
                variables: endings.variables.clone(),
                ..before.clone()
            });
            let mut after_or = false;
            for next in &chain.additional {
                let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = next;
                after_or |= matches!(next, AndOr::Or(_));
                if after_or {
                    self.state.merge(&endings);
                }
                output = output.and(self.pipeline(pipeline, input));
                endings.merge(&self.state);
            }
            self.state.merge(&endings);
            if matches!(separator, ast::SeparatorOperator::Async) {
                self.state = before;
                self.unknown("`&` leaves it running in the background");
            }
        }
        output
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline, input: &Stream) -> Stream {
        let (before, mut stream) = (self.state.clone(), input.clone());
        for (index, command) in pipeline.seq.iter().enumerate() {
            if index > 0 {
                self.state = before.clone();
            }
            stream = self.command(command, stream);
        }
        // Some shells run a pipeline's last command in the shell itself, and `!` turns a failed `cd` into a success.
        if pipeline.seq.len() > 1 || pipeline.bang {
            let last = std::mem::replace(&mut self.state, before);
            self.state.merge(&last);
        }
        stream
    }

    fn command(&mut self, command: &Command, mut input: Stream) -> Stream {
        if !self.spend() {
            return Stream::Text;
        }
        let redirections = match command {
            Command::Compound(_, list) | Command::ExtendedTest(_, list) => list.as_ref(),
            Command::Function(function) => function.body.1.as_ref(),
            Command::Simple(_) => None,
        };
        for redirection in redirections.iter().flat_map(|list| &list.0) {
            self.redirect(redirection, &mut input);
        }
        match command {
            Command::Simple(simple) => self.simple(simple, input),
            Command::Compound(compound, _) => self.compound(compound, &input),
            Command::ExtendedTest(test, _) => {
                self.test(&test.expr);
                Stream::Empty
            }
            Command::Function(function) => {
                self.functions.push(function.fname.value.clone());
                self.maybe(|shell| shell.compound(&function.body.0, &Stream::Text));
                self.functions.pop();
                self.unknown(format!(
                    "it defines the function `{}`",
                    function.fname.value
                ))
            }
        }
    }

    /// Judges something that may not run.
    fn maybe(&mut self, judge: impl FnOnce(&mut Self) -> Stream) -> Stream {
        let before = self.state.clone();
        let output = judge(self);
        self.state.merge(&before);
        output
    }

    /// Judges a loop's body until it teaches nothing new, since each round sees what the last one set.
    fn repeat(&mut self, mut round: impl FnMut(&mut Self) -> Stream) -> Stream {
        loop {
            let before = self.state.clone();
            let output = self.maybe(&mut round);
            self.state.folder.clone_from(&before.folder);
            let settled = self.state.variables == before.variables
                && self.state.other_folders.iter().all(|folder| {
                    *folder == before.folder || before.other_folders.contains(folder)
                });
            if settled || !self.spend() {
                return output.clone().and(output);
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, input: &Stream) -> Stream {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list, input),
            CompoundCommand::Subshell(subshell) => self.subshell(&subshell.list, input),
            CompoundCommand::ForClause(clause) => {
                let mut values: Vec<Value> = clause
                    .values
                    .iter()
                    .flatten()
                    .flat_map(|word| self.expand(&word.value))
                    .collect();
                if clause.values.is_none() || values.len() > UNROLLED {
                    values = vec![Value::from(
                        if !values.is_empty() && values.iter().all(Value::is_number) {
                            &Stream::Numbers
                        } else {
                            &Stream::Text
                        },
                    )];
                }
                self.repeat(|shell| {
                    values.iter().fold(Stream::Empty, |output, value| {
                        let found = value.text.is_none() && !value.number && value.pattern != "*";
                        let once = Value {
                            many: false,
                            loose: value.loose || found,
                            ..value.clone()
                        };
                        output.and(shell.maybe(|shell| {
                            shell.assign(&clause.variable_name, once);
                            shell.list(&clause.body.list, input)
                        }))
                    })
                })
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => self
                .repeat(|shell| {
                    shell
                        .list(&clause.0, input)
                        .and(shell.list(&clause.1.list, input))
                }),
            CompoundCommand::IfClause(clause) => {
                let mut output = self
                    .list(&clause.condition, input)
                    .and(self.maybe(|shell| shell.list(&clause.then, input)));
                for branch in clause.elses.iter().flatten() {
                    for list in branch.condition.iter().chain([&branch.body]) {
                        output = output.and(self.maybe(|shell| shell.list(list, input)));
                    }
                }
                output
            }
            CompoundCommand::CaseClause(clause) => {
                for word in clause
                    .cases
                    .iter()
                    .flat_map(|case| &case.patterns)
                    .chain([&clause.value])
                {
                    drop(self.expand_one(&word.value));
                }
                clause
                    .cases
                    .iter()
                    .filter_map(|case| case.cmd.as_ref())
                    .fold(Stream::Empty, |output, list| {
                        output.and(self.maybe(|shell| shell.list(list, input)))
                    })
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                for part in [&clause.initializer, &clause.condition, &clause.updater]
                    .into_iter()
                    .flatten()
                {
                    drop(self.arithmetic(&part.value));
                }
                self.repeat(|shell| {
                    let output = shell.list(&clause.body.list, input);
                    for part in [&clause.condition, &clause.updater].into_iter().flatten() {
                        drop(shell.arithmetic(&part.value));
                    }
                    output
                })
            }
            // To dash these are two subshells.
            CompoundCommand::Arithmetic(_) => {
                self.unknown("shells differ on `(( ))`; use `[ ]` or `$(( ))`")
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.command(&coprocess.body, Stream::Text);
                self.unknown("`coproc` leaves it running in the background")
            }
        }
    }

    fn subshell(&mut self, list: &CompoundList, input: &Stream) -> Stream {
        let outer = self.state.clone();
        let output = self.list(list, input);
        self.state = outer;
        output
    }

    fn test(&mut self, test: &ExtendedTestExpr) {
        use BinaryPredicate as Is;
        match test {
            ExtendedTestExpr::And(left, right) => {
                for side in [left, right] {
                    self.test(side);
                }
            }
            ExtendedTestExpr::Or(left, right) => {
                // A shell without `[[` would run the right side as a command.
                if !matches!(**right, ExtendedTestExpr::UnaryTest(ref predicate, _) if !matches!(predicate, UnaryPredicate::StringHasNonZeroLength))
                {
                    self.unknown("shells differ on `||` inside `[[ ]]`; use `[ ] || [ ]`");
                }
                for side in [left, right] {
                    self.test(side);
                }
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => {
                self.test(inner)
            }
            ExtendedTestExpr::UnaryTest(
                UnaryPredicate::ShellVariableIsSetAndAssigned
                | UnaryPredicate::ShellVariableIsSetAndNameRef,
                _,
            ) => {
                self.unknown("`-v` can run code in an array index");
            }
            ExtendedTestExpr::UnaryTest(_, word) => {
                self.expand_one(&word.value);
            }
            ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                let numbers = [self.expand_one(&left.value), self.expand_one(&right.value)]
                    .iter()
                    .all(Value::is_number);
                match predicate {
                    Is::LeftSortsAfterRight | Is::LeftSortsBeforeRight => {
                        drop(self.unknown("shells differ on `<` and `>` inside `[[ ]]`"))
                    }
                    Is::StringMatchesRegex
                        if !right.value.starts_with(['"', '\''])
                            && right.value.contains(['|', ';', '&', '<', '>']) =>
                    {
                        drop(self.unknown("shells differ on this pattern inside `[[ ]]`"))
                    }
                    Is::ArithmeticEqualTo
                    | Is::ArithmeticNotEqualTo
                    | Is::ArithmeticLessThan
                    | Is::ArithmeticLessThanOrEqualTo
                    | Is::ArithmeticGreaterThan
                    | Is::ArithmeticGreaterThanOrEqualTo
                        if !numbers =>
                    {
                        self.unknown(
                            "`[[ ]]` can run code in what it compares as a number; use `[ ]`",
                        );
                    }
                    _ => {}
                }
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, mut input: Stream) -> Stream {
        let (mut words, mut assignments, mut sinks, mut after_both) =
            (Vec::new(), Vec::new(), Vec::new(), false);
        let name = simple.word_or_name.clone().map(Item::Word);
        let mut silenced = false;
        for item in simple
            .prefix
            .iter()
            .flat_map(|prefix| &prefix.0)
            .chain(&name)
            .chain(simple.suffix.iter().flat_map(|suffix| &suffix.0))
        {
            match item {
                Item::IoRedirect(redirection) => {
                    after_both |= matches!(redirection, IoRedirect::OutputAndError(..));
                    silenced |= matches!(redirection, IoRedirect::File(None | Some(1), IoFileRedirectKind::Write, IoFileRedirectTarget::Filename(word)) if word.value == "/dev/null");
                    self.redirect(redirection, &mut input);
                    sinks.extend(
                        if let IoRedirect::File(
                            None | Some(1),
                            IoFileRedirectKind::Write,
                            IoFileRedirectTarget::Filename(word),
                        ) = redirection
                        {
                            Some(word.value.clone())
                        } else {
                            None
                        },
                    );
                }
                _ if after_both => {
                    self.unknown("some shells run the words after `&>` as a command; put it last");
                }
                Item::AssignmentWord(assignment, _) if words.is_empty() => {
                    match (&assignment.name, &assignment.value) {
                        (
                            ast::AssignmentName::VariableName(name),
                            ast::AssignmentValue::Scalar(word),
                        ) => {
                            let value = self.expand_one(&word.value);
                            let value = if assignment.append {
                                self.variable(name).then(&value)
                            } else {
                                value
                            };
                            if simple.word_or_name.is_none() {
                                self.assign(name, value)
                            } else {
                                assignments.push((name, value))
                            }
                        }
                        _ => {
                            self.unknown("it uses an array");
                        }
                    }
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    words.extend(self.expand(&word.value))
                }
                Item::ProcessSubstitution(kind, subshell) => {
                    words.push(self.process_substitution(kind, &subshell.list))
                }
            }
        }
        for (name, value) in assignments {
            if !(name == "IFS" && words.first().is_some_and(|program| program.is("read"))) {
                self.export(name, &value);
            }
        }
        let output = if words.is_empty() {
            Stream::Text
        } else {
            self.run(&words, input)
        };
        if output == Stream::Download {
            self.downloads.extend(sinks);
        }
        // What reaches the pipe by another descriptor is not known.
        if silenced && !matches!(output, Stream::Found(_)) {
            Stream::Text
        } else {
            output
        }
    }

    fn process_substitution(
        &mut self,
        kind: &ast::ProcessSubstitutionKind,
        list: &CompoundList,
    ) -> Value {
        let output = self.subshell(
            list,
            if matches!(kind, ast::ProcessSubstitutionKind::Read) {
                &Stream::Empty
            } else {
                &Stream::Text
            },
        );
        self.lose_names(&output);
        Value {
            downloaded: output == Stream::Download,
            ..Value::known("/dev/fd/63")
        }
    }

    fn redirect(&mut self, redirection: &IoRedirect, input: &mut Stream) {
        let (descriptor, supplied) = match redirection {
            IoRedirect::HereString(descriptor, word) => {
                (descriptor, stream_of(&self.expand_one(&word.value)))
            }
            IoRedirect::HereDocument(descriptor, document) if document.requires_expansion => (
                descriptor,
                stream_of(&self.expand_document(&document.doc.value)),
            ),
            IoRedirect::HereDocument(descriptor, document) => {
                (descriptor, Stream::Literal(document.doc.value.clone()))
            }
            IoRedirect::OutputAndError(word, _) => {
                for path in self.expand(&word.value).iter() {
                    self.writes(Verb::Change, path, false);
                }
                return;
            }
            IoRedirect::File(descriptor, kind, target) => {
                let reads = matches!(
                    kind,
                    IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput
                );
                let paths = match target {
                    IoFileRedirectTarget::Fd(_) => Vec::new(),
                    IoFileRedirectTarget::Duplicate(word)
                        if word.value == "-"
                            || word.value.bytes().all(|byte| byte.is_ascii_digit()) =>
                    {
                        Vec::new()
                    }
                    IoFileRedirectTarget::Filename(word)
                    | IoFileRedirectTarget::Duplicate(word) => self.expand(&word.value),
                    IoFileRedirectTarget::ProcessSubstitution(kind, subshell) => {
                        vec![self.process_substitution(kind, &subshell.list)]
                    }
                };
                if matches!(
                    kind,
                    IoFileRedirectKind::Read | IoFileRedirectKind::ReadAndWrite
                ) {
                    for path in paths.iter() {
                        self.reads(path);
                    }
                }
                if !reads {
                    for path in paths.iter() {
                        self.writes(Verb::Change, path, false);
                    }
                }
                if !reads && *descriptor != Some(0) {
                    return;
                }
                match paths.as_slice() {
                    [only] if only.is("/dev/null") => (descriptor, Stream::Literal(String::new())),
                    _ if paths.iter().any(|path| path.downloaded) => (descriptor, Stream::Download),
                    _ => (descriptor, Stream::Text),
                }
            }
        };
        if descriptor.is_none_or(|descriptor| descriptor == 0) {
            self.lose_names(input);
            *input = supplied;
        }
    }

    pub(super) fn hazard(&mut self, hazard: Hazard, note: &str) {
        let effect = match hazard {
            Hazard::RevealSecret | Hazard::MayRevealSecret => Effect::read(self.program()),
            _ => Effect::world(Verb::Execute, self.program()),
        };
        self.add(effect.noting(note).risking(Some(hazard)));
    }
}

fn stream_of(value: &Value) -> Stream {
    match &value.text {
        _ if value.downloaded => Stream::Download,
        Some(text) => Stream::Literal(text.clone()),
        None => Stream::Text,
    }
}
