//! One simple command: finding its program, and the files that it reads.

use super::Shell;
use super::table::{Parsed, Program, Takes};
use super::value::{Stream, Value, normal_path};
use crate::effect::{Effect, Hazard, Resource, UNKNOWN_PATH, Verb};

/// Programs in these folders are the installed ones.
const SYSTEM_FOLDERS: [&str; 7] = [
    "/bin/",
    "/sbin/",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/local/bin/",
    "/usr/local/sbin/",
    "/snap/bin/",
];
/// Folders in which nobody keeps a `.env` or a key, so their files may be printed without their names.
const PLAIN_FOLDERS: [&str; 14] = [
    "/var/log",
    "/usr/share",
    "/usr/include",
    "/sys",
    "/proc/sys",
    "/etc/apt",
    "/etc/cron",
    "/etc/systemd",
    "/lib/systemd",
    "/usr/lib/systemd",
    "/etc/logrotate.d",
    "/etc/nginx/sites-",
    "/etc/nginx/conf.d",
    "/etc/apache2/sites-",
];

impl Shell<'_> {
    pub(super) fn run(&mut self, words: &[Value], input: Stream) -> Stream {
        let Some((program, arguments)) = words.split_first() else {
            return Stream::Empty;
        };
        if !self.spend() || self.chain.len() > 12 {
            return self.unseen("it is nested too deeply to judge");
        }
        self.chain
            .push(words.iter().map(|word| word.text.clone()).collect());
        let before = self.effects.len();
        let output = self.dispatch(program, arguments, &input);
        if self.effects.len() == before {
            self.add(Effect::read(self.program()));
        }
        if !matches!(output, Stream::Found(_) | Stream::Numbers) {
            self.lose_names(&input);
        }
        self.chain.pop();
        // Unpacking or filtering a download leaves it one.
        if input == Stream::Download {
            input
        } else {
            output
        }
    }

    fn dispatch(&mut self, program: &Value, arguments: &[Value], input: &Stream) -> Stream {
        if program.downloaded
            || program
                .as_str()
                .is_some_and(|path| path.contains('/') && self.is_download(path))
        {
            self.hazard(Hazard::RunDownload, "it runs a download");
        }
        let Some(path) = program.as_str() else {
            return self.opaque(
                "the program's name comes from an expansion".into(),
                arguments,
            );
        };
        if self.functions.iter().any(|function| function == path) {
            self.hazard(Hazard::ForkBomb, "a function calls itself");
        }
        let name = path.rsplit('/').next().unwrap_or(path);
        if name == "halfhalt" {
            self.hazard(Hazard::Operator, "it runs halfhalt");
        }
        if let Some(own) = Program::find(path, self.options.programs).filter(|_| path.contains('/'))
        {
            return self.listed(own, arguments, input);
        }
        let installed = SYSTEM_FOLDERS
            .iter()
            .any(|folder| path.strip_prefix(folder) == Some(name));
        if path != name && !installed {
            self.unknown(format!("`{path}` is not in a system folder"));
        }
        let special = (if path == name {
            self.builtin(name, arguments, input)
        } else {
            None
        })
        .or_else(|| self.nested(name, arguments, input))
        .or_else(|| self.inspect(name, arguments, input))
        .or_else(|| self.change(name, arguments));
        special.unwrap_or_else(|| {
            match Program::find(name, self.options.programs).filter(|_| !name.contains(' ')) {
                Some(program) => self.listed(program, arguments, input),
                None => self.opaque(format!("`{name}` is not a known program"), arguments),
            }
        })
    }

    /// A command that is not understood may do anything to the paths that it names.
    pub(super) fn opaque(&mut self, note: String, arguments: &[Value]) -> Stream {
        for path in arguments
            .iter()
            .filter(|word| {
                word.pattern.starts_with(['/', '~'])
                    && !word.is_anything()
                    && !word.pattern.contains([' ', '\n'])
            })
            .take(50)
        {
            self.add(Effect::world(
                Verb::Unknown,
                self.path(&self.state.folder, &path.pattern),
            ));
        }
        self.unknown(note)
    }

    /// Sorts a command's words by the table, and notes the files that its flags read.
    pub(super) fn parse(&mut self, program: Program, arguments: &[Value]) -> Option<Parsed> {
        let prints_files = matches!(program.takes, Takes::Files | Takes::Search | Takes::Script);
        match program.parse(arguments, self.options.programs) {
            Ok(parsed) => {
                for file in parsed.files.iter() {
                    self.reads(file);
                }
                Some(parsed)
            }
            Err(note) => {
                // An odd flag must not turn a denied read into a question.
                for file in arguments.iter().filter(|word| {
                    prints_files && word.pattern.starts_with(['/', '~', '.']) && !word.is_anything()
                }) {
                    self.reads(file);
                }
                self.opaque(note, arguments);
                None
            }
        }
    }

    pub(super) fn parse_as(&mut self, name: &str, arguments: &[Value]) -> Option<Parsed> {
        self.parse(Program::find(name, &[])?, arguments)
    }

    fn listed(&mut self, program: Program, arguments: &[Value], input: &Stream) -> Stream {
        let Some(parsed) = self.parse(program, arguments) else {
            return Stream::Text;
        };
        if parsed.uses("secret") {
            self.hazard(Hazard::MayRevealSecret, "its output can hold credentials");
        }
        let operands = parsed.operands.as_slice();
        match parsed.program.takes {
            Takes::Command => {
                let skipped = parsed
                    .program
                    .setting("skip")
                    .and_then(|number| number.parse().ok())
                    .unwrap_or(0);
                let (own, command) = operands.split_at(skipped.min(operands.len()));
                return if own.iter().any(|word| word.many) {
                    self.unknown("one of its words may be several")
                } else {
                    self.run(command, input.clone())
                };
            }
            Takes::Search => return self.search(&parsed, input),
            Takes::Files if parsed.uses("quiet") => {}
            Takes::Files if parsed.uses("deep") => {
                for folder in operands.iter() {
                    self.reads_all_in(folder, true);
                }
            }
            Takes::Files | Takes::Script => {
                for file in operands.iter() {
                    self.reads(file);
                }
            }
            Takes::Revisions if !parsed.uses("quiet") => {
                let in_tree = |word: &Value| {
                    word.as_str()
                        .and_then(|text| text.rsplit_once(':'))
                        .map(|(_, path)| Value::known(path))
                };
                for operand in operands.iter().filter(|word| {
                    !word.is_anything() || !word.start.is_empty() || word.may_be_flag
                }) {
                    self.reads(&in_tree(operand).unwrap_or_else(|| operand.clone()));
                }
            }
            _ => {}
        }
        output_of(&parsed, input)
    }

    /// grep and its kin.
    fn search(&mut self, parsed: &Parsed, input: &Stream) -> Stream {
        let (pattern, files) = parsed.operands.split_at(
            usize::from(!parsed.has("-e,--regexp,-f,--file,--files")).min(parsed.operands.len()),
        );
        let here = [Value::known(".")];
        let deep = parsed.uses("deep")
            && !(files.is_empty()
                && *input != Stream::Empty
                && parsed.program.setting("deep") == Some("always"));
        let files = if deep && files.is_empty() {
            &here
        } else {
            files
        };
        if parsed.uses("quiet") {
            return if parsed.has("-c,--count") && files.len() < 2 && !deep {
                Stream::Numbers
            } else {
                Stream::Text
            };
        }
        // A pattern that may be several words may also name files.
        for word in pattern.iter().filter(|word| word.many && !word.number) {
            self.reads(word);
        }
        if files.is_empty() {
            return output_of(parsed, input);
        }
        let colours = parsed
            .values("--color,--colour")
            .any(|when| !when.is("never") && !when.is("auto"));
        let named = !parsed.uses("nameless") && !colours;
        let globs: Vec<&Value> = parsed.values("--include,-g,--glob").collect();
        let narrowed = !globs.is_empty()
            && !parsed.has("--exclude")
            && globs.iter().all(|glob| {
                glob.as_str()
                    .is_some_and(|text| !text.contains(['/', '!', '{']) && text != "*")
            });
        let mut folders = Vec::new();
        for file in files {
            let found = file
                .pattern
                .strip_suffix("/**")
                .filter(|_| !file.is_anything() && parsed.has("-H,--with-filename"));
            let folder = found.map_or_else(|| file.clone(), Value::fitting);
            if deep && narrowed {
                self.reads(file);
                for glob in globs.iter().filter_map(|glob| glob.as_str()) {
                    self.reads(&Value::fitting(&format!(
                        "{}/**/{}",
                        file.pattern,
                        super::find::any_name(glob)
                    )))
                }
            } else if deep || found.is_some() {
                self.reads_all_in(&folder, !named);
                folders.push(normal_path(&self.state.folder, &folder.pattern));
            } else {
                self.reads(file);
            }
        }
        self.follows_links |= parsed.has("-R,--dereference-recursive,-L,--follow");
        self.prints_found_lines |= deep || files.iter().any(|file| file.text.is_none());
        if folders.is_empty() || !named {
            Stream::Text
        } else {
            Stream::Found(folders)
        }
    }

    pub(super) fn path(&self, folder: &str, pattern: &str) -> Resource {
        Resource::HostPath {
            target: self.options.target.to_owned(),
            path: normal_path(folder, pattern),
        }
    }

    /// The command prints, or may print, this file.
    pub(super) fn reads(&mut self, file: &Value) {
        if file.is("-") {
            return;
        }
        if let Some(folder) = file
            .pattern
            .strip_suffix("/**")
            .filter(|_| !file.is_anything())
        {
            return self.reads_all_in(&Value::fitting(folder), true);
        }
        let others = if file.pattern.starts_with(['/', '~']) {
            Vec::new()
        } else {
            self.state.other_folders.clone()
        };
        for folder in [self.state.folder.clone()].into_iter().chain(others) {
            let path = normal_path(&folder, &file.pattern);
            if ["/dev/tcp/", "/dev/udp/", "/inet"]
                .iter()
                .any(|start| path.starts_with(start))
            {
                self.unknown(format!("`{path}` opens a network connection"));
            } else if super::changes::is_disk(&path)
                || (path.starts_with("/proc/") && path.contains("/fd/"))
            {
                self.hazard(
                    Hazard::MayRevealSecret,
                    "it reads files without their names",
                );
            }
            let effect = Effect::read(self.path(&folder, &file.pattern));
            self.add(if path == UNKNOWN_PATH {
                effect
                    .noting("the path is known only when it runs")
                    .risking(Some(Hazard::MayRevealSecret))
            } else {
                effect
            });
        }
    }

    /// A recursive read. Where the output does not name the files, secret ones among them cannot be masked.
    pub(super) fn reads_all_in(&mut self, folder: &Value, nameless: bool) {
        let path = normal_path(&self.state.folder, &folder.pattern);
        self.add(Effect::read(self.path("/", &path)).deep(true));
        for other in self
            .state
            .other_folders
            .clone()
            .iter()
            .filter(|other| *other != "~")
        {
            self.add(Effect::read(self.path(other, &folder.pattern)).deep(true));
        }
        if nameless {
            self.lose_names(&Stream::Found(vec![path]));
        }
    }

    /// The lines of a recursive search go where their file names may be cut off.
    pub(super) fn lose_names(&mut self, stream: &Stream) {
        let Stream::Found(folders) = stream else {
            return;
        };
        let is_plain = |folder: &str| {
            PLAIN_FOLDERS.iter().any(|plain| folder.starts_with(plain))
                || folder
                    .split('/')
                    .any(|name| name == "log" || name == "logs")
                || folder.ends_with(".log")
        };
        for folder in folders.iter().filter(|folder| !is_plain(folder)) {
            let effect = Effect::read(self.path("/", folder))
                .deep(true)
                .risking(Some(Hazard::MayRevealSecret));
            self.add(
                effect.noting(
                    "lines from any file in it would lose their file's name, so secret ones could not be masked",
                ),
            );
        }
    }

    pub(super) fn is_download(&self, path: &str) -> bool {
        self.downloads
            .iter()
            .any(|download| download.trim_start_matches("./") == path.trim_start_matches("./"))
    }
}

fn output_of(parsed: &Parsed, input: &Stream) -> Stream {
    let from_input = parsed.operands.len() <= usize::from(parsed.program.takes == Takes::Search);
    let is_kernel_value = |file: &Value| {
        [
            "/sys/class/",
            "/sys/fs/cgroup/",
            "/sys/devices/",
            "/sys/block/",
            "/proc/sys/",
        ]
        .iter()
        .any(|start| file.pattern.starts_with(start))
            && !file.pattern.contains("..")
    };
    match parsed.program.setting("out") {
        _ if parsed.uses("reshapes") => Stream::Text,
        Some("numbers") => Stream::Numbers,
        Some("count") if from_input => Stream::Numbers,
        Some("names") if parsed.program.setting("plain").is_none() || parsed.uses("plain") => {
            Stream::Names
        }
        Some("lines")
            if from_input
                && matches!(
                    input,
                    Stream::Numbers | Stream::Names | Stream::Paths(_) | Stream::Found(_)
                ) =>
        {
            input.clone()
        }
        Some("lines")
            if !from_input
                && parsed.program.takes == Takes::Files
                && parsed.operands.iter().all(|file| {
                    is_kernel_value(file)
                        || (file.pattern.ends_with(".pid") && file.pattern.contains("/run/"))
                }) =>
        {
            Stream::Names
        }
        Some("tree") => Stream::Paths("./**".into()),
        Some("programs") => Stream::Paths("/usr/bin/*".into()),
        _ => Stream::Text,
    }
}
