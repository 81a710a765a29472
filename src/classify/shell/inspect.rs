//! Programs whose reading cannot be told from their flags alone.

use super::Shell;
use super::sed::Access;
use super::table::Parsed;
use super::value::{Stream, Value};
use super::words::names_a_secret;
use crate::effect::{Hazard, Verb};

/// The last part of a local URL that by convention only reports.
const REPORTS: &str = " health healthy healthz healthcheck health-check ready readyz readiness live livez liveness status metrics ping version info nginx_status server-status stub_status basic_status index.html";

impl Shell<'_> {
    pub(super) fn inspect(
        &mut self,
        name: &str,
        arguments: &[Value],
        input: &Stream,
    ) -> Option<Stream> {
        match name {
            "sed" => self.sed(arguments),
            "awk" | "gawk" | "mawk" | "nawk" => self.awk(arguments),
            "jq" => self.jq(arguments),
            "tar" => self.tar(arguments),
            "curl" | "wget" | "fetch" => return Some(self.download(name, arguments)),
            "ps" => self.ps(arguments),
            "kill" => {
                return matches!(arguments, [flag, rest @ ..] if ["-0", "-l", "-L"].iter().any(|only| flag.is(only)) && rest.iter().all(Value::is_number)).then_some(Stream::Text);
            }
            "openssl" if arguments.first().is_some_and(|first| first.is("s_client")) => {
                let is_silent = matches!(input, Stream::Literal(text) if ["", "q", "quit"].contains(&text.trim().to_lowercase().as_str()));
                if !is_silent && *input != Stream::Empty {
                    self.unknown("`openssl s_client` sends its input to the server");
                }
                return None;
            }
            "stat"
                if matches!(arguments, [flag, format, ..] if flag.is("-c") && ["%Y", "%X", "%Z", "%s", "%u", "%g", "%i"].iter().any(|number| format.is(number)))
                    && arguments
                        .iter()
                        .skip(2)
                        .all(|file| !file.may_be_flag && !file.pattern.starts_with('-')) =>
            {
                return Some(Stream::Numbers);
            }
            "tr" if matches!(arguments, [flag, set] if (flag.is("-dc") || flag.is("-cd")) && (set.is("0-9") || set.is("[:digit:]"))) =>
            {
                return Some(Stream::Numbers);
            }
            "printenv"
                if arguments.is_empty()
                    || arguments.iter().any(|word| {
                        word.as_str()
                            .is_none_or(|name| name.starts_with('-') || names_a_secret(name))
                    }) =>
            {
                self.hazard(Hazard::MayRevealSecret, "it prints the environment")
            }
            "printenv" => {}
            "getent"
                if arguments
                    .iter()
                    .any(|word| word.is("shadow") || word.is("gshadow")) =>
            {
                self.hazard(Hazard::RevealSecret, "it prints password hashes")
            }
            "echo" if arguments.iter().any(|word| word.downloaded) => {
                return Some(Stream::Download);
            }
            "echo" => {
                let words: Option<Vec<&str>> = arguments
                    .iter()
                    .map(|word| {
                        word.as_str()
                            .filter(|text| !text.starts_with('-') && !text.contains('\\'))
                    })
                    .collect();
                return Some(words.map_or(Stream::Text, |words| {
                    Stream::Literal(words.join(" ") + "\n")
                }));
            }
            "service" if matches!(arguments, [unit, action] if unit.as_str().is_some_and(|unit| !unit.contains('/') && !unit.starts_with('-')) && action.is("status")) =>
                {}
            "cat" if arguments.is_empty() => return Some(input.clone()),
            "date" => {
                let format = self
                    .parse_as(name, arguments)
                    .and_then(|parsed| parsed.operands.first()?.text.clone())
                    .unwrap_or_default();
                let is_name = format.starts_with("+%")
                    && format.split('%').skip(1).all(|part| {
                        part.starts_with(|c| "YymdHMSFTjsb".contains(c))
                            && part
                                .chars()
                                .skip(1)
                                .all(|c| "-_:.T".contains(c) || c.is_ascii_digit())
                    });
                return Some(if format == "+%s" {
                    Stream::Numbers
                } else if is_name {
                    Stream::Names
                } else {
                    Stream::Text
                });
            }
            "ls" => {
                // With a wildcard, and no flag that adds columns, it prints the paths that it was given.
                let parsed = self.parse_as(name, arguments).filter(|parsed| {
                    parsed
                        .flags
                        .iter()
                        .all(|(flag, _)| ["-1", "-t", "-r", "-S", "-d"].contains(&flag.as_str()))
                });
                if let Some([only]) = parsed.as_ref().map(|parsed| parsed.operands.as_slice())
                    && only.text.is_none()
                    && only
                        .pattern
                        .rsplit('/')
                        .next()
                        .is_some_and(|name| name.contains('.'))
                {
                    return Some(Stream::Paths(only.pattern.clone()));
                }
            }
            "git" => {
                let mut rest = arguments;
                while let [flag, folder, more @ ..] = rest
                    && flag.is("-C")
                    && !folder.many
                {
                    rest = more;
                    let outer = self.state.clone();
                    self.change_folder(std::slice::from_ref(folder));
                    if !more.first().is_some_and(|next| next.is("-C")) {
                        let output =
                            self.run(&[&[Value::known("git")], more].concat(), input.clone());
                        self.state = outer;
                        return Some(output);
                    }
                }
                return None;
            }
            _ => return None,
        }
        Some(Stream::Text)
    }

    /// The script, from flags or else the first operand, and the operands that are files.
    fn script_of<'p>(
        &mut self,
        parsed: &'p Parsed,
        flags: &'static str,
    ) -> (Option<String>, &'p [Value]) {
        let mut parts: Vec<&Value> = parsed.values(flags).collect();
        let (first, files) = parsed
            .operands
            .split_at(usize::from(parts.is_empty()).min(parsed.operands.len()));
        parts.extend(first);
        let script = parts
            .iter()
            .map(|part| part.as_str())
            .collect::<Option<Vec<_>>>()
            .map(|parts| parts.join("\n"));
        if script.is_none() {
            self.unknown(format!(
                "the script for `{}` comes from an expansion",
                parsed.program.name
            ));
        }
        (script, files)
    }

    /// In BSD syntax `e` shows the environment, and ps falls back on that syntax when dashed flags clash.
    fn ps(&mut self, arguments: &[Value]) {
        const VALUED: [char; 7] = ['o', 'O', 'k', 'p', 'U', 't', 'q'];
        let Some(parsed) = self.parse_as("ps", arguments) else {
            return;
        };
        let (mut is_value, mut shows) = (false, false);
        for word in &parsed.operands {
            let text = word
                .as_str()
                .unwrap_or(if word.number || !word.loose { "" } else { "e" });
            let letters = text.split(VALUED).next().unwrap_or_default();
            shows |= !is_value && letters.contains('e');
            is_value = !is_value && letters.len() + 1 == text.len();
        }
        let is_bsd_with_e = |letters: &str| {
            letters.contains('e') && letters.chars().all(|c| "aeuxwfjlvcmh".contains(c))
        };
        let has_e = parsed.has("-e")
            || arguments
                .iter()
                .filter_map(|word| word.as_str()?.strip_prefix('-'))
                .any(is_bsd_with_e);
        let clashes = parsed.has("-x,-u,-g,-s") || (parsed.has("-f,-l,-j") && parsed.has("-o,-O"));
        if shows
            || parsed
                .values("-o,-O,--format")
                .chain(&parsed.operands)
                .any(|format| format.pattern.contains("environ"))
        {
            self.hazard(
                Hazard::RevealSecret,
                "it prints the environment of processes",
            );
        } else if has_e && clashes {
            self.hazard(
                Hazard::MayRevealSecret,
                "with these flags, `e` can print the environment; use -A in its place",
            );
        }
    }

    fn sed(&mut self, arguments: &[Value]) {
        let Some(parsed) = self.parse_as("sed", arguments) else {
            return;
        };
        let (script, files) = self.script_of(&parsed, "-e,--expression");
        for file in files {
            if parsed.has("-i,--in-place") {
                self.writes(Verb::Change, file, false);
            }
            self.reads(file);
        }
        if parsed.has("-i,--in-place") && files.is_empty() {
            self.unknown("`sed -i` changes files");
        }
        let Some(accesses) = super::sed::accesses(&script.unwrap_or_default()) else {
            self.unknown("the sed script is not understood");
            return;
        };
        for access in accesses {
            match access {
                Access::Read(file) => self.reads(&Value::known(&file)),
                Access::Write(file) => self.writes(Verb::Change, &Value::known(&file), false),
                Access::Execute => {
                    self.unknown("the sed script runs a command");
                }
            }
        }
    }

    fn awk(&mut self, arguments: &[Value]) {
        let Some(parsed) = self.parse_as("awk", arguments) else {
            return;
        };
        let (script, files) = self.script_of(&parsed, "--source");
        if let Some(Err(cause)) = script.as_deref().map(super::awk::only_prints) {
            self.unknown(format!("the awk program {cause}"));
        }
        for file in files.iter() {
            self.reads(file);
        }
    }

    fn jq(&mut self, arguments: &[Value]) {
        let (mut plain, mut words) = (Vec::new(), arguments.iter());
        while let Some(word) = words.next() {
            match word.as_str() {
                Some("--arg" | "--argjson") if words.clone().take(2).all(|word| !word.many) => {
                    words.nth(1);
                }
                Some("--slurpfile" | "--rawfile") => {
                    if let Some(file) = words.nth(1) {
                        self.reads(file);
                    }
                }
                _ => plain.push(word.clone()),
            }
        }
        let Some(parsed) = self.parse_as("jq", &plain) else {
            return;
        };
        let (filter, files) = self.script_of(&parsed, "");
        let filter = filter.unwrap_or_default();
        let mut names = filter
            .split(|c: char| !c.is_ascii_alphanumeric() && !"_.$\"".contains(c))
            .map(|name| name.split('.').next().unwrap_or(name));
        if names.any(|name| {
            ["env", "$ENV", "ENV", "import", "include"].contains(&name)
                || name.starts_with("import\"")
                || name.starts_with("include\"")
        }) {
            self.hazard(
                Hazard::MayRevealSecret,
                "the filter can read the environment or other files",
            );
        }
        for file in files.iter() {
            self.reads(file);
        }
    }

    fn tar(&mut self, arguments: &[Value]) {
        let mut words = arguments.to_vec();
        // In the old form the first word is flags, and `f` takes the next word wherever it stands.
        if let Some(first) = words.first_mut()
            && let Some(letters) = first.as_str().filter(|text| !text.starts_with('-'))
        {
            *first = Value::known(&format!(
                "-{}{}",
                letters.replace('f', ""),
                if letters.contains('f') { "f" } else { "" }
            ));
        }
        let Some(parsed) = self.parse_as("tar", &words) else {
            let creates = words.first().and_then(Value::as_str).is_some_and(|flags| {
                flags == "--create" || (!flags.starts_with("--") && flags.contains('c'))
            });
            for file in words.iter().skip(2) {
                if creates && !file.pattern.starts_with('-') {
                    self.reads(file);
                }
            }
            return;
        };
        if parsed.values("-f,--file").any(|archive| {
            archive.pattern.contains(':')
                || (archive.text.is_none() && !archive.pattern.starts_with(['/', '~', '.']))
                || archive.is_anything()
        }) {
            self.unknown("an archive with a colon in its name is fetched from another host");
        }
    }

    /// A request is a read only if it asks this same host for a report.
    fn download(&mut self, name: &str, arguments: &[Value]) -> Stream {
        for (flag, value) in arguments.iter().zip(arguments.iter().skip(1)) {
            let text = flag.as_str().unwrap_or_default();
            if (["--output", "--output-document"].contains(&text)
                || (text.starts_with('-')
                    && !text.starts_with("--")
                    && text.ends_with(if name == "curl" { 'o' } else { 'O' })))
                && !value.is("-")
            {
                self.writes(Verb::Change, value, false);
                self.downloads.extend(value.text.clone());
            }
        }
        for text in arguments.iter().filter_map(Value::as_str) {
            self.downloads.extend(
                text.contains("://")
                    .then(|| text.rsplit('/').next().unwrap_or_default().to_owned()),
            );
            if let Some((_, file)) = text
                .split_once('@')
                .filter(|(start, _)| start.is_empty() || start.ends_with('='))
            {
                self.reads(&Value::known(file));
            }
        }
        let is_local_report = |url: &Value| {
            let address = url.as_str().unwrap_or_default();
            let address = address
                .strip_prefix("http://")
                .or(address.strip_prefix("https://"))
                .unwrap_or(address);
            let address = ["?pretty", "?pretty=true", "?verbose", "?auto"]
                .iter()
                .find_map(|query| address.strip_suffix(query))
                .unwrap_or(address);
            let (authority, path) = address.split_once('/').unwrap_or((address, ""));
            let port = ["localhost", "127.0.0.1", "[::1]"]
                .iter()
                .find_map(|host| authority.strip_prefix(host));
            let last = path
                .trim_end_matches('/')
                .rsplit('/')
                .next()
                .unwrap_or_default();
            port.is_some_and(|port| {
                port.is_empty()
                    || port
                        .strip_prefix(':')
                        .is_some_and(|digits| digits.parse::<u16>().is_ok())
            }) && path
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "/_-.".contains(c))
                && REPORTS.split(' ').any(|report| report == last)
        };
        match (name == "curl").then(|| self.parse_as(name, arguments)) {
            Some(None) => {}
            Some(Some(parsed))
                if parsed.operands.iter().all(is_local_report)
                    && !parsed.values("-w,--write-out").any(|format| {
                        format
                            .as_str()
                            .is_none_or(|text| text.starts_with('@') || text.contains("%output"))
                    }) => {}
            None if name == "wget"
                && arguments.split_last().is_some_and(|(url, flags)| {
                    let flags = flags
                        .iter()
                        .map(|flag| flag.as_str().unwrap_or("?"))
                        .collect::<Vec<_>>()
                        .join(" ");
                    is_local_report(url)
                        && ["-qO-", "-qO -", "-q -O -", "-q -O-", "-O-", "-O -"]
                            .contains(&flags.as_str())
                }) => {}
            None if matches!(arguments, [only] if only.is("--version")) => {}
            _ => {
                self.unknown(format!(
                    "`{name}` sends a request, which can change things or carry data away"
                ));
            }
        }
        Stream::Download
    }
}
