//! `find`, whose operands are a language of their own.

use super::Shell;
use super::value::{Stream, Value};
use crate::effect::{UNKNOWN_PATH, Verb};

const SWITCHES: &str = "-depth -d -xdev -mount -daystart -follow -noleaf -nowarn -warn -ignore_readdir_race -noignore_readdir_race -empty -executable -readable -writable -false -true -nouser -nogroup -print -print0 -prune -quit -ls -a -and -o -or -not ! ( ) , --help --version -help -version";
const WITH_VALUE: &str = "-maxdepth -mindepth -regextype -amin -anewer -atime -cmin -cnewer -ctime -mmin -mtime -newer -fstype -gid -group -uid -user -ilname -iname -inum -ipath -iregex -iwholename -links -lname -name -path -perm -regex -samefile -size -type -xtype -used -wholename -context -printf";

/// A glob that, unlike the shell's, also matches dot files.
pub fn any_name(glob: &str) -> String {
    match glob.trim_start_matches(['*', '?']) {
        rest if rest.starts_with('[') => "**".into(),
        rest if rest.len() < glob.len() => format!("**{rest}"),
        rest => rest.into(),
    }
}

/// A word with an item in place of each placeholder.
pub fn fill(word: &Value, placeholder: &str, item: &Value) -> Value {
    match word.as_str() {
        Some(text) => {
            let mut parts = text.split(placeholder).map(Value::known);
            let first = parts.next().unwrap_or_default();
            parts.fold(first, |filled, part| filled.then(item).then(&part))
        }
        None if word.pattern.contains(placeholder) || word.is_anything() => {
            Value::from(&Stream::Text)
        }
        None => word.clone(),
    }
}

impl Shell<'_> {
    pub(super) fn find(&mut self, arguments: &[Value]) -> Stream {
        let options = arguments
            .iter()
            .take_while(|word| {
                matches!(
                    word.as_str(),
                    Some("-H" | "-L" | "-P" | "-O1" | "-O2" | "-O3")
                )
            })
            .count();
        let arguments = arguments.split_at(options).1;
        let is_root = |word: &&Value| {
            word.as_str().map_or(!word.may_be_flag, |text| {
                !text.starts_with('-') && text != "!" && text != "("
            })
        };
        let (roots, expression) = arguments.split_at(arguments.iter().take_while(is_root).count());
        let here = [Value::known(".")];
        let roots = if roots.is_empty() { &here } else { roots };
        // A name narrows what is found only where nothing can get around it.
        let branches = expression
            .iter()
            .any(|word| matches!(word.as_str(), Some("-o" | "-or" | ",")));
        let (mut name, mut narrowed, mut negated, mut printed): (Option<&str>, _, _, _) =
            (None, false, false, None);
        let found = |name: Option<&str>| {
            roots
                .iter()
                .map(|root| {
                    if root.is_anything() {
                        UNKNOWN_PATH.into()
                    } else {
                        name.map_or_else(
                            || format!("{}/**", root.pattern),
                            |name| format!("{}/**/{}", root.pattern, any_name(name)),
                        )
                    }
                })
                .collect::<Vec<String>>()
        };
        let listed = |name: Option<&str>| match found(name).as_slice() {
            [only] => Stream::Paths(only.clone()),
            _ => Stream::Paths(UNKNOWN_PATH.into()),
        };
        let mut words = expression.iter();
        while let Some(word) = words.next() {
            let Some(text) = word.as_str() else {
                return self.opaque(
                    "a word for `find` comes from a wildcard or an expansion, and could be an action; quote it".into(),
                    roots,
                );
            };
            let output = match text {
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let mut command: Vec<Value> = Vec::new();
                    let end = words.find(|word| {
                        let ends = word.is(";")
                            || (word.is("+") && command.last().is_some_and(|last| last.is("{}")));
                        command.extend((!ends).then(|| (*word).clone()));
                        ends
                    });
                    if command
                        .iter()
                        .any(|word| word.text.is_none() && (word.may_be_flag || word.loose))
                    {
                        self.unknown("an expansion in `-exec` could end it early");
                    }
                    let outer = self.state.clone();
                    let output = found(name).iter().fold(Stream::Empty, |output, pattern| {
                        let item = Value {
                            many: end.is_some_and(|end| end.is("+")),
                            loose: false,
                            ..Value::fitting(&super::normal_path(
                                &outer.folder,
                                if pattern == "//**" { "/*/**" } else { pattern },
                            ))
                        };
                        if text.ends_with("dir") {
                            self.state.folder = UNKNOWN_PATH.into();
                        }
                        let mut filled: Vec<Value> =
                            command.iter().map(|word| fill(word, "{}", &item)).collect();
                        // A shell that is handed a found name may split it.
                        for word in filled
                            .iter_mut()
                            .filter(|word| word.text.is_none() && !word.many)
                        {
                            word.loose = true;
                        }
                        let before = self.effects.len();
                        let ran = self.run(&filled, Stream::Empty);
                        for effect in self
                            .effects
                            .iter_mut()
                            .skip(before)
                            .filter(|effect| narrowed && effect.verb == Verb::Delete)
                        {
                            effect.hazard = None;
                        }
                        output.and(ran.clone()).and(ran)
                    });
                    self.state = outer;
                    Some(output)
                }
                "-delete" => {
                    match narrowed {
                        true => {
                            for pattern in found(name.or(Some("?"))).iter() {
                                self.writes(Verb::Delete, &Value::fitting(pattern), false);
                            }
                        }
                        false => {
                            for root in roots.iter() {
                                self.writes(Verb::Delete, root, true);
                            }
                        }
                    }
                    Some(Stream::Empty)
                }
                "-fprint" | "-fprint0" | "-fls" | "-fprintf" => {
                    if let Some(file) = words.next() {
                        self.writes(Verb::Change, file, false);
                    }
                    if text == "-fprintf" {
                        words.next();
                    }
                    Some(Stream::Empty)
                }
                _ if WITH_VALUE.split(' ').any(|test| test == text)
                    || (text.starts_with("-newer") && text.len() == 8) =>
                {
                    let value = words.next();
                    if value.is_some_and(|value| value.many && value.may_be_flag) {
                        return self.opaque(
                            format!("the value of `find {text}` may be several words; quote it"),
                            roots,
                        );
                    }
                    narrowed |= !["-type", "-mindepth", "-printf"].contains(&text)
                        && !value.is_some_and(|value| value.is("*"));
                    if matches!(text, "-name" | "-iname") && !branches && !negated && name.is_none()
                    {
                        name = value
                            .and_then(Value::as_str)
                            .filter(|glob| any_name(glob) != "**" && !glob.contains('/'));
                    }
                    (text == "-printf").then_some(Stream::Text)
                }
                "-print" | "-print0" => Some(listed(name)),
                "-ls" => Some(Stream::Text),
                _ if SWITCHES.split(' ').any(|switch| switch == text) => {
                    narrowed |= text == "-empty";
                    None
                }
                _ => return self.opaque(format!("`find {text}` is not known to only read"), roots),
            };
            // A negated group stays in doubt to the end.
            negated = matches!(text, "!" | "-not")
                || (negated && expression.iter().any(|word| word.is("(")));
            printed = output
                .map(|output| printed.clone().unwrap_or(Stream::Empty).and(output))
                .or(printed);
        }
        printed.unwrap_or_else(|| listed(name))
    }
}
