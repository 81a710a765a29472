//! What a sed script does besides printing.

#[derive(Debug, PartialEq)]
pub enum Access {
    Read(String),
    Write(String),
    Execute,
}

/// `None` if the script is not understood.
pub fn accesses(script: &str) -> Option<Vec<Access>> {
    // Versions of sed differ on a delimiter between brackets, so both readings count.
    let mut found = Script {
        rest: script,
        brackets: true,
    }
    .commands()?;
    found.extend(
        Script {
            rest: script,
            brackets: false,
        }
        .commands()
        .into_iter()
        .flatten(),
    );
    Some(found)
}

struct Script<'a> {
    rest: &'a str,
    brackets: bool,
}

impl<'a> Script<'a> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self
            .rest
            .split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn line(&mut self) -> String {
        self.take(|c| c != '\n').trim_start().to_owned()
    }

    fn until(&mut self, delimiter: char, is_regex: bool) -> Option<()> {
        loop {
            match self.next()? {
                c if c == delimiter => return Some(()),
                '\\' => {
                    self.next()?;
                }
                '\n' if is_regex => return None,
                '[' if is_regex && self.brackets => self.set()?,
                _ => {}
            }
        }
    }

    fn set(&mut self) -> Option<()> {
        self.rest = self.rest.strip_prefix('^').unwrap_or(self.rest);
        self.rest = self.rest.strip_prefix(']').unwrap_or(self.rest);
        loop {
            match (self.next()?, self.rest.chars().next()) {
                (']', _) => return Some(()),
                ('[', Some(kind @ (':' | '.' | '='))) => {
                    self.rest = self.rest.split_at(1).1.split_once(&format!("{kind}]"))?.1
                }
                _ => {}
            }
        }
    }

    fn commands(mut self) -> Option<Vec<Access>> {
        let mut found = Vec::new();
        loop {
            self.take(|c| c.is_ascii_digit() || " \t\n;$,~+!{}".contains(c));
            let Some(command) = self.next() else {
                return Some(found);
            };
            match command {
                '/' | '\\' => {
                    let delimiter = if command == '/' {
                        command
                    } else {
                        self.next()?
                    };
                    self.until(delimiter, true)?;
                    self.take(|c| c == 'I' || c == 'M');
                }
                'p' | 'd' | 'q' | 'Q' | 'n' | 'N' | 'g' | 'G' | 'h' | 'H' | 'x' | 'l' | '='
                | 'D' | 'P' | 'z' | 'F' => {}
                ':' | 'b' | 't' | 'T' => {
                    self.take(|c| c == ' ');
                    self.take(|c| c.is_ascii_alphanumeric() || c == '_');
                    self.rest
                        .chars()
                        .next()
                        .is_none_or(|c| " \n;}".contains(c))
                        .then_some(())?;
                }
                '#' => {
                    self.line();
                }
                // Text that goes on to the next line could be taken for commands, or they for it.
                'a' | 'i' | 'c' => {
                    self.rest = self.rest.strip_prefix("\\\n").unwrap_or(self.rest);
                    (!self.line().ends_with('\\')).then_some(())?;
                }
                'r' | 'R' => found.push(Access::Read(self.line())),
                'w' | 'W' => found.push(Access::Write(self.line())),
                'e' => {
                    self.line();
                    found.push(Access::Execute);
                }
                's' | 'y' => {
                    let delimiter = self.next().filter(|c| !"\\\n[".contains(*c))?;
                    self.until(delimiter, command == 's')?;
                    self.until(delimiter, false)?;
                    found.extend(
                        self.take(|c| c.is_ascii_digit() || "gpiImMe \t".contains(c))
                            .contains('e')
                            .then_some(Access::Execute),
                    );
                    self.rest
                        .chars()
                        .next()
                        .is_none_or(|c| "w\n;}#".contains(c))
                        .then_some(())?;
                }
                _ => return None,
            }
        }
    }
}
