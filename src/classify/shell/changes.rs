//! Programs that are known to change things. They ask in any case; their paths matter to rules and holds.

use super::Shell;
use super::value::{Stream, Value, normal_path};
use crate::effect::{Effect, Hazard, Verb, name_matches};

const SYSTEM_FOLDERS: &str = "/ ~ /bin /boot /dev /etc /home /lib /lib32 /lib64 /opt /proc /root /run /sbin /srv /sys /usr /usr/bin /usr/sbin /usr/lib /usr/local /usr/share /var /var/lib /Users /System /Library";
const DISKS: &str = "/dev/sd* /dev/hd* /dev/vd* /dev/xvd* /dev/nvme* /dev/mmcblk* /dev/md* /dev/dm-* /dev/mapper/* /dev/disk* /dev/rdisk* /dev/root /dev/vg*";
const HARMLESS_SINKS: [&str; 7] = [
    "/dev/null",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd/1",
    "/dev/fd/2",
    "/dev/fd/63",
    "/dev/tty",
];

#[derive(Clone, Copy, PartialEq)]
enum Does {
    Delete,
    Create,
    Change,
    /// The first operand is a mode or an owner.
    Permit,
    Copy,
    Move,
    Link,
    Format,
}

/// Each with the short flags that take a value.
const CHANGERS: &[(&str, Does, &str)] = &[
    ("rm", Does::Delete, ""),
    ("rmdir", Does::Delete, ""),
    ("unlink", Does::Delete, ""),
    ("shred", Does::Change, "ns"),
    ("mkdir", Does::Create, "m"),
    ("mkfifo", Does::Create, "m"),
    ("touch", Does::Change, "dtr"),
    ("truncate", Does::Change, "sr"),
    ("tee", Does::Change, ""),
    ("chmod", Does::Permit, ""),
    ("chown", Does::Permit, ""),
    ("chgrp", Does::Permit, ""),
    ("cp", Does::Copy, "tS"),
    ("install", Does::Copy, "tmogS"),
    ("rsync", Does::Copy, "e"),
    ("scp", Does::Copy, "PiFoJlc"),
    ("mv", Does::Move, "tS"),
    ("ln", Does::Link, "tS"),
    ("mkfs", Does::Format, "tL"),
    ("mke2fs", Does::Format, "tL"),
    ("mkswap", Does::Format, "L"),
    ("wipefs", Does::Format, "o"),
    ("blkdiscard", Does::Format, "ol"),
    ("sgdisk", Does::Format, ""),
    ("pvcreate", Does::Format, ""),
];

pub fn is_disk(path: &str) -> bool {
    path.starts_with("/dev/") && DISKS.split(' ').any(|disk| name_matches(disk, path))
}

/// Whether the path is a system or home folder, or all that is in one.
fn is_vital(path: &str) -> bool {
    let mut folder = path;
    while let Some(parent) = ["/*", "/**", "/.*"]
        .iter()
        .find_map(|all| folder.strip_suffix(all))
    {
        folder = parent;
    }
    let is_home = ["/home/", "/Users/"].iter().any(|homes| {
        folder
            .strip_prefix(homes)
            .is_some_and(|name| !name.contains('/'))
    });
    folder.is_empty() || is_home || SYSTEM_FOLDERS.split(' ').any(|system| system == folder)
}

impl Shell<'_> {
    pub(super) fn writes(&mut self, verb: Verb, file: &Value, deep: bool) {
        self.writes_risking(
            verb,
            file,
            deep,
            (deep && verb == Verb::Delete).then_some(Hazard::WipeSystem),
        );
    }

    /// `if_vital` is the hazard of doing this to a system folder.
    fn writes_risking(&mut self, verb: Verb, file: &Value, deep: bool, if_vital: Option<Hazard>) {
        let path = normal_path(&self.state.folder, &file.pattern);
        if verb == Verb::Change
            && if_vital.is_none()
            && file
                .as_str()
                .is_some_and(|text| HARMLESS_SINKS.contains(&text))
        {
            return;
        }
        let is_known =
            !file.is_anything() && (!path.starts_with("/**") || file.pattern.starts_with('/'));
        let hazard = if is_disk(&path) && verb == Verb::Change && if_vital.is_none() {
            Some(Hazard::OverwriteDisk)
        } else {
            if_vital.filter(|_| is_known && is_vital(&path))
        };
        self.add(
            Effect::world(verb, self.path("/", &path))
                .deep(deep)
                .risking(hazard),
        );
    }

    pub(super) fn change(&mut self, name: &str, arguments: &[Value]) -> Option<Stream> {
        if name == "dd" {
            self.dd(arguments);
            return Some(Stream::Text);
        }
        let (_, does, valued) = CHANGERS
            .iter()
            .find(|(known, ..)| Some(*known) == name.split('.').next())?;
        let (mut flags, mut operands, mut folder, mut words) =
            (Vec::new(), Vec::new(), None, arguments.iter());
        while let Some(word) = words.next() {
            match word
                .as_str()
                .filter(|text| text.starts_with('-') && text.len() > 1)
            {
                Some("--") => operands.extend(words.by_ref().cloned()),
                Some(flag) => {
                    let value = (!flag.starts_with("--")
                        && flag.ends_with(|letter| valued.contains(letter)))
                    .then(|| words.next().cloned())
                    .flatten();
                    folder = folder
                        .or(flag.strip_prefix("--target-directory=").map(Value::known))
                        .or(value.filter(|_| {
                            flag.ends_with('t')
                                && matches!(does, Does::Copy | Does::Move | Does::Link)
                        }));
                    flags.push(flag);
                }
                None => operands.push(word.clone()),
            }
        }
        let has = |letters: &str, long: &str| {
            flags.iter().any(|flag| {
                if flag.starts_with("--") {
                    flag.len() > 2 && long.starts_with(flag)
                } else {
                    flag.contains(|letter| letters.contains(letter))
                }
            })
        };
        let deep = has(
            if *does == Does::Permit { "R" } else { "rRa" },
            "--recursive",
        );
        let before = self.effects.len();
        match does {
            Does::Delete => {
                for file in operands.iter() {
                    self.writes(Verb::Delete, file, deep);
                }
            }
            Does::Create => {
                for file in operands.iter() {
                    self.writes(Verb::Create, file, false);
                }
            }
            Does::Change | Does::Format => {
                for file in operands.iter() {
                    self.writes(Verb::Change, file, false);
                }
            }
            Does::Permit => {
                let (mode, files) = operands.split_at(usize::from(operands.len() > 1));
                let opens = name == "chmod"
                    && mode.iter().filter_map(Value::as_str).any(|mode| {
                        mode.ends_with(['2', '3', '6', '7'])
                            || (mode.contains('w')
                                && mode.contains(['o', 'a'])
                                && !mode.contains('-'))
                    });
                for file in files {
                    let is_root = matches!(
                        normal_path(&self.state.folder, &file.pattern).as_str(),
                        "/" | "/*"
                    );
                    self.writes_risking(
                        Verb::Change,
                        file,
                        deep,
                        ((opens && (deep || is_root)) || (deep && is_root))
                            .then_some(Hazard::OpenPermissions),
                    );
                }
            }
            Does::Copy | Does::Move | Does::Link => {
                let into = folder.or_else(|| operands.pop());
                for source in &operands {
                    // A copy or a link under another name could then be read.
                    self.reads(source);
                    if *does == Does::Move {
                        self.writes(
                            Verb::Delete,
                            source,
                            source.text.is_some()
                                || source.pattern == "/*"
                                || source.pattern == "~",
                        );
                    }
                    let inside = |into: &Value| {
                        Value::fitting(&format!(
                            "{}/{}",
                            into.pattern,
                            source.pattern.rsplit('/').next().unwrap_or_default()
                        ))
                    };
                    for into in into
                        .iter()
                        .filter(|into| into.pattern.ends_with('/') || is_vital(&into.pattern))
                    {
                        self.writes(Verb::Change, &inside(into), deep);
                    }
                }
                let empties = name == "rsync" && flags.iter().any(|flag| flag.starts_with("--del"));
                for into in into.iter().filter(|into| {
                    empties || !(into.pattern.ends_with('/') || is_vital(&into.pattern))
                }) {
                    self.writes(
                        if empties { Verb::Delete } else { Verb::Change },
                        into,
                        deep,
                    );
                }
            }
        }
        let only_passes_on =
            name == "tee" && self.effects.len() == before && flags.iter().all(|flag| *flag == "-a");
        if !only_passes_on && !self.effects.iter().skip(before).any(Effect::changes) {
            self.unknown(format!("`{name}` changes things"));
        }
        Some(Stream::Text)
    }

    fn dd(&mut self, arguments: &[Value]) {
        for (key, value) in arguments
            .iter()
            .filter_map(|word| word.pattern.split_once('='))
        {
            match key {
                "if" => self.reads(&Value::fitting(value)),
                "of" => self.writes(Verb::Change, &Value::fitting(value), false),
                _ => {}
            }
        }
        self.unknown("`dd` can write");
    }
}
