//! A command to send to a host. It is one of halfhalt's own lookups, or it comes with a [`Permit`].

use crate::effect::text::quoted;
use crate::gate::{Fault, Permit};

// BusyBox's `readlink` takes no `--`, and its `find` no `-xtype`. Every path here starts with `/` or `./`.

/// With a size, it also prints so much of a regular file, or a `-` if there is no file.
const LOCATE: &str = r#"case $1 in "~"/*) f=$HOME/${1#??};; /*) f=$1;; *) f=$PWD/$1;; esac; rest= missing=-1
while [ ! -e "$f" ] && [ ! -L "$f" ] && [ -n "$f" ]; do rest=/${f##*/}$rest; f=${f%/*}; missing=$((missing + 1)); done
real=$(readlink -f "${f:-/}") && real=${real%/}$rest && printf 'halfhalt:%s:%s\0' "$missing" "$real" || exit
case $2:$real in :* | *:/proc/* | *:/sys/* | *:/dev/*) exit 0;; esac
if [ ! -e "$real" ]; then printf %s -; elif [ -f "$real" ] && [ -r "$real" ]; then printf + && exec head -c "$2" <"$real"; fi"#;

/// Prints the number of each pattern that passes through a link, and where it leads, or a `?` if it cannot tell. Only a
/// link costs a process. Of the programs called `grep`, only GNU's is known to pass over links when it walks a folder.
/// The first argument is `blind` where the command will see more than this script can.
const LINKS: &str = r#"IFS= n=0 blind=$1; shift; printf 'halfhalt:'
each='for x do if [ -L "$x" ] && [ -e "$x" ]; then readlink -f "$x" || echo "?"; fi; done'
for p do
  deep=${p%%:*} p=${p#*:}; case $p in "~"*) p=.${p#?}; cd;; /*) ;; *) p=./$p;; esac
  if [ "$deep" = search ]; then case $(grep --version 2>&1) in *"(GNU grep)"*) deep=;; esac; fi
  for f in $p; do
    a=$f; while [ ! -L "$a" ] && [ "$a" != "${a%/*}" ]; do a=${a%/*}; done
    if [ -L "$a" ] && [ -e "$f" ]; then printf '\n:%s\n' $n; readlink -f "$f" || echo '?'; fi
    if [ -n "$blind" ]; then
      a=$f; while [ ! -e "$a" ] && [ ! -L "$a" ] && [ "$a" != "${a%/*}" ]; do a=${a%/*}; done; a=${a:-/}
      if [ ! -e "$a" ] || { [ -d "$a" ] && ! { [ -r "$a" ] && [ -x "$a" ]; }; } || { [ -n "$deep" ] && ! find -L "$a" >/dev/null; }; then printf '\n:%s\n?\n' $n; fi
    fi
    if [ -n "$deep" ] && [ -d "$f" ]; then
      printf '\n:%s\n' $n
      if find -L / -prune -exec true {} +; then find -L "$f" -exec sh -c "$each" sh {} +; else echo '?'; fi
    fi
  done 2>/dev/null
  n=$((n + 1))
done"#;

const LOAD: &str = r#"[ -e "$1" ] || exit 44; [ -f "$1" ] && [ "$(readlink -f "$1")" = "$1" ] || exit 45; printf 'halfhalt:' && exec head -c "$2" <"$1""#;

/// The fixed scripts that may run before a call is judged. None changes anything.
#[derive(Clone, Copy)]
pub enum Lookup {
    Locate,
    Links,
    Load,
    LoginShell,
    Identity,
}

pub struct Job {
    command: String,
    pub input: Option<Vec<u8>>,
    pub seconds: u64,
    changes: bool,
    /// Whether all of the output is needed, and not only what a result holds.
    pub keeps_all: bool,
}

/// Arguments travel quoted, never as code.
pub fn through_sh(script: &str, arguments: &[&str]) -> String {
    ["sh", "-c", script, "sh"]
        .iter()
        .chain(arguments)
        .map(|word| quoted(word))
        .collect::<Vec<_>>()
        .join(" ")
}

impl Job {
    pub fn lookup(lookup: Lookup, arguments: &[&str]) -> Self {
        let (command, seconds) = match lookup {
            Lookup::Locate => (through_sh(LOCATE, arguments), 120),
            Lookup::Links => (through_sh(LINKS, arguments), 120),
            Lookup::Load => (through_sh(LOAD, arguments), 120),
            Lookup::LoginShell => (r#"echo "halfhalt:$0:$HOME:$PWD:""#.into(), 15),
            Lookup::Identity => ("id -un; id -Gn".into(), 20),
        };
        Self {
            command,
            input: None,
            seconds,
            changes: false,
            keeps_all: true,
        }
    }

    pub fn permitted(
        command: String,
        seconds: u64,
        changes: bool,
        permit: &Permit,
    ) -> Result<Self, Fault> {
        if changes {
            permit.demand_change()?;
        }
        Ok(Self {
            command,
            input: None,
            seconds,
            changes,
            keeps_all: false,
        })
    }

    /// Runs the same as root, if that takes no password.
    #[must_use]
    pub fn with_sudo(self, sudo: bool) -> Self {
        Self {
            command: if sudo {
                format!("sudo -n {}", self.command)
            } else {
                self.command
            },
            ..self
        }
    }

    pub fn command(&self) -> &str {
        &self.command
    }

    pub fn changes(&self) -> bool {
        self.changes
    }
}
