//! The shell's own commands, and which variables may be set.

use super::Shell;
use super::value::{Stream, Value, normal_path};
use super::words::is_name;
use crate::effect::{Hazard, UNKNOWN_PATH, name_matches};

/// These only change how output looks.
const COSMETIC: &str = "LC_* LANG LANGUAGE TZ COLUMNS LINES TERM NO_COLOR CLICOLOR SYSTEMD_COLORS S_TIME_FORMAT S_COLORS TIME_STYLE BLOCK_SIZE BLOCKSIZE GREP_COLORS LS_COLORS GIT_OPTIONAL_LOCKS MANWIDTH";
/// The shell acts on these, or a login commonly exports them, so that even a plain assignment reaches programs.
const POTENT: &str = "PATH path CDPATH cdpath FPATH fpath MANPATH CLASSPATH GOPATH NODE_* IFS HOME ENV BASH* SHELL* ZSH* ZDOTDIR LD_* DYLD_* GLOBIGNORE EXECIGNORE PS? PROMPT* *PAGER EDITOR VISUAL LESS* GIT_* XDG_* TMPDIR TMP TMPPREFIX PWD OLDPWD KUBE* DOCKER* SSH_* *PROXY *proxy PG* PYTHON* PERL* RUBY* JAVA* RANDOM SRANDOM SECONDS LINENO OPTIND HIST* MAIL* *NULLCMD POSIXLY_CORRECT *_OPTIONS *OPTS *_OPT *_CONFIG *_CONF SYSTEMD_* DBUS_* USER LOGNAME HOSTNAME UID EUID PPID GZIP TAPE AWK* _";

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|pattern| name_matches(pattern, name))
}

impl Shell<'_> {
    pub(super) fn assign(&mut self, name: &str, value: Value) {
        if is_listed(POTENT, name) || is_listed(COSMETIC, name) {
            self.export(name, &value);
        }
        self.state.variables.insert(name.to_owned(), value);
    }

    /// A variable that a program gets to see.
    pub(super) fn export(&mut self, name: &str, value: &Value) {
        let no_pager = name.ends_with("PAGER") && (value.is("cat") || value.is(""));
        let cosmetic = is_listed(COSMETIC, name)
            && value.as_str().is_some_and(|text| {
                !text.starts_with('/') && !text.contains(['[', '$']) && !text.contains("..")
            });
        if !no_pager && !cosmetic {
            self.unknown(format!("setting {name} can change what runs"));
        }
    }

    pub(super) fn builtin(
        &mut self,
        name: &str,
        arguments: &[Value],
        input: &Stream,
    ) -> Option<Stream> {
        let texts = || arguments.iter().map(Value::as_str);
        match name {
            ":" | "true" | "false" | "exit" | "break" | "continue" | "wait"
                if arguments
                    .iter()
                    .all(|word| word.is_number() || name.len() != 4 || name == "true") => {}
            "cd" | "pushd" => self.change_folder(arguments),
            "popd" => self.state.folder = UNKNOWN_PATH.into(),
            "pwd" if texts().all(|flag| matches!(flag, Some("-P" | "-L"))) => {
                return Some(Stream::Paths(if self.state.other_folders.is_empty() {
                    self.state.folder.clone()
                } else {
                    UNKNOWN_PATH.into()
                }));
            }
            "test" | "[" => {
                let could_ask = |word: &Value| word.is("-v") || word.is("-R") || word.may_be_flag;
                let has_index = |word: &Value| {
                    word.as_str()
                        .map_or(!word.number, |text| text.contains('['))
                };
                if arguments.iter().any(|word| word.many && word.loose)
                    || arguments
                        .windows(2)
                        .any(|pair| matches!(pair, [first, second] if could_ask(first) && has_index(second)))
                {
                    self.unknown("`test -v` can run code in an array index; quote each expansion");
                }
            }
            "printf" => {
                let format = arguments.iter().find(|word| !word.is("--"));
                if format.is_some_and(|format| {
                    format
                        .as_str()
                        .map_or(format.may_be_flag || format.loose, |text| {
                            text.starts_with("-v") || text.contains("%n")
                        })
                }) {
                    self.unknown("this `printf` can set a variable; use a literal format");
                }
                return Some(if arguments.iter().any(|word| word.downloaded) {
                    Stream::Download
                } else {
                    Stream::Text
                });
            }
            "read" => {
                let parsed = self.parse_as("read", arguments);
                let names = parsed
                    .as_ref()
                    .map(|parsed| parsed.operands.as_slice())
                    .unwrap_or_default();
                let whole_line = names.len() == 1
                    && parsed.as_ref().is_some_and(|parsed| {
                        !parsed.has("-n,-N")
                            && parsed.values("-d").all(|delimiter| delimiter.is(""))
                    });
                let value = Value::from(if whole_line && !matches!(input, Stream::Literal(_)) {
                    input
                } else {
                    &Stream::Text
                });
                for name in names
                    .iter()
                    .map(Value::as_str)
                    .chain(names.is_empty().then_some(Some("REPLY")))
                {
                    match name.filter(|name| is_name(name)) {
                        Some("_") => {}
                        Some(name) => self.assign(name, value.clone()),
                        None => {
                            drop(self.unknown("`read` into anything but a plain name can run code"))
                        }
                    }
                }
            }
            "export" | "set" | "declare" | "typeset"
                if texts().all(|flag| matches!(flag, Some("-p" | "-x")))
                    && (name != "set" || arguments.is_empty()) =>
            {
                self.hazard(Hazard::MayRevealSecret, "it prints the environment")
            }
            "export" => {
                for word in arguments {
                    match word.as_str().and_then(|text| text.split_once('=')) {
                        Some((name, value)) => self.export(name, &Value::known(value)),
                        None => {
                            self.unknown("exporting this variable can change what runs");
                        }
                    }
                }
            }
            "set" => {
                let is_harmless = |text: &str| {
                    ["pipefail", "errexit", "nounset", "xtrace"].contains(&text)
                        || text.strip_prefix(['-', '+']).is_some_and(|letters| {
                            !letters.is_empty()
                                && letters.chars().all(|letter| "euxvo".contains(letter))
                        })
                };
                if !texts().all(|text| text.is_some_and(is_harmless)) {
                    self.unknown("this `set` can change how the rest is read");
                }
            }
            "command" if matches!(texts().next(), Some(Some("-v" | "-V"))) => {
                return Some(Stream::Paths("/usr/bin/*".into()));
            }
            "command" | "builtin" | "exec"
                if arguments
                    .first()
                    .is_none_or(|word| !word.pattern.starts_with('-')) =>
            {
                return Some(self.run(arguments, input.clone()));
            }
            "eval" | "source" | "." | "trap" => {
                if arguments.iter().any(|word| {
                    word.downloaded || word.as_str().is_some_and(|path| self.is_download(path))
                }) || (*input == Stream::Download && name != "trap")
                {
                    self.hazard(Hazard::RunDownload, "it runs a download");
                }
                if let Some(words) = texts()
                    .collect::<Option<Vec<_>>>()
                    .filter(|_| name == "eval")
                {
                    self.script(&words.join(" "), input.clone());
                }
                self.opaque(format!("`{name}` runs text as commands"), arguments);
            }
            _ => return None,
        }
        Some(Stream::Empty)
    }

    pub(super) fn change_folder(&mut self, arguments: &[Value]) {
        let home = Value::fitting("~");
        let operands: Vec<&Value> = arguments
            .iter()
            .filter(|word| !matches!(word.as_str(), Some("-P" | "-L" | "--")))
            .collect();
        let to = match operands.as_slice() {
            [] => &home.pattern,
            [only] if !only.pattern.starts_with(['-', '+']) => &only.pattern,
            _ => UNKNOWN_PATH,
        };
        self.state.other_folders = self
            .state
            .other_folders
            .iter()
            .map(|folder| normal_path(folder, to))
            .collect();
        self.state.folder = normal_path(&self.state.folder, to);
        self.state
            .other_folders
            .retain(|folder| *folder != self.state.folder);
    }
}
