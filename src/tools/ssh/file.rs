//! Files on a host, through its `sh`. Paths travel as quoted arguments and content as input, never as code.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::job::{Job, Lookup, through_sh};
use super::remote::{Ending, Remote};
use crate::effect::text::size;
use crate::gate::{Context, Fault, Output, Permit};
use crate::store::sha256;

const LARGEST: u64 = 16_000_000;
const MARK: &[u8] = b"halfhalt:";
const ABSENT: u32 = 44;
const NOT_A_FILE: u32 = 45;
const CHANGED: u32 = 46;

/// The copy that takes the new content has the owner, mode and attributes of the old. Where it cannot, or the file has
/// other names, it is written in place.
const STORE: &str = r#"f=$1 d=${1%/*}/
sum() { if [ -e "$1" ]; then { sha256sum 2>/dev/null || shasum -a 256; } <"$1" | cut -c1-64; else echo absent; fi; }
owner() { ls -ldn -- "$1" | awk '{ print $1, $2, $3, $4 }'; }
same() { [ ! -L "$f" ] && [ "$(sum "$f")" = "$1" ]; }
same "$2" || exit 46
if [ "$3" = absent ]; then
  rm -- "$f" || exit; n=$4
  while [ "$n" -gt 0 ]; do f=${f%/*}; rmdir -- "$f" 2>/dev/null; n=$((n - 1)); done; exit 0
fi
mkdir -p -- "$d" || exit
[ "$(readlink -f "$d")/" = "$d" ] || [ "$d" = / ] || exit 46
t=$(mktemp "$d.halfhalt-XXXXXX" 2>/dev/null) && near=1 || { near=; t=$(mktemp); } || exit
trap 'rm -f -- "$t"' EXIT
cat >"$t" && [ "$(sum "$t")" = "$3" ] || exit
if [ -e "$f" ]; then
  { cp --attributes-only --preserve=all -- "$f" "$t"; touch -- "$t"; } 2>/dev/null
  [ "$(owner "$t")" = "$(owner "$f")" ] || near=
else chmod "$(printf %o $((0666 & ~0$(umask))))" "$t"; fi
same "$2" || exit 46
if [ -n "$near" ]; then mv -f -- "$t" "$f"; else cat -- "$t" >"$f"; fi"#;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Location {
    /// Absolute, with links resolved.
    pub path: String,
    /// How many of the folders above it do not exist yet.
    pub missing_folders: usize,
    /// It is reached through `sudo -n`.
    #[serde(default)]
    pub sudo: bool,
}

/// What a look-up saw of a file: its bytes, or that there is none.
pub type Content = Option<Vec<u8>>;

/// How far below a path the links matter.
#[derive(Clone, Copy)]
pub enum Depth {
    Own,
    /// It is searched by a program that may follow them on some hosts.
    Searched,
    All,
}

/// What a look-up can see, beside the command that it is made for.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    Same,
    /// Both run under sudo.
    Root,
    /// Only the command does.
    Less,
}

/// An SSH target.
pub struct Host {
    pub name: String,
    pub judge_sudo: bool,
    /// One, or a list that each call runs on together.
    pub members: Vec<Member>,
}

pub struct Member {
    /// As the policy names it.
    pub label: String,
    pub remote: Box<dyn RemoteFiles>,
}

impl Host {
    pub fn address(&self) -> Result<Option<String>, Fault> {
        let addresses: Vec<Option<String>> = self
            .members
            .iter()
            .map(|member| member.remote.address())
            .collect::<Result<_, _>>()?;
        Ok(addresses
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .map(|all| all.join(", ")))
    }

    /// The name, and for a list also the hosts.
    pub fn in_words(&self) -> String {
        let labels: Vec<&str> = self
            .members
            .iter()
            .map(|member| member.label.as_str())
            .collect();
        if labels.len() > 1 {
            format!(
                "the {} hosts of {} ({})",
                labels.len(),
                self.name,
                labels.join(", ")
            )
        } else {
            self.name.clone()
        }
    }

    /// One result from each host's own. It has failed if any host has, and is unknown if any is.
    pub fn gather(
        &self,
        mut results: Vec<Result<Output, Fault>>,
        changes: bool,
    ) -> Result<Output, Fault> {
        if let Some(only) = results.pop_if(|_| self.members.len() == 1) {
            return only;
        }
        let (mut output, mut is_unknown, mut has_run) = (Output::default(), false, false);
        for (member, result) in self.members.iter().zip(results) {
            let text = match result {
                Ok(own) => {
                    (output.failed, has_run) = (output.failed || own.failed, true);
                    own.text
                }
                Err(fault @ (Fault::Upstream(_) | Fault::Stopped(_))) if !changes => {
                    return Err(fault);
                }
                Err(fault) => {
                    (output.failed, is_unknown) =
                        (true, is_unknown || matches!(fault, Fault::Unknown(_)));
                    fault.to_string()
                }
            };
            output.text += &format!("[{}]\n{}\n\n", member.label, text.trim_end());
        }
        output.text.truncate(output.text.trim_end().len());
        match () {
            () if is_unknown => Err(Fault::Unknown(output.text)),
            () if !has_run => Err(Fault::Failed(output.text)),
            () => Ok(output),
        }
    }
}

async fn run_script(
    remote: &(impl Remote + ?Sized),
    job: Job,
    path: &str,
    context: &Context,
) -> Result<(u32, Vec<u8>), Fault> {
    if !remote.account(context).await?.is_posix {
        return Err(Fault::Invalid(
            "files on this host need an account with a POSIX login shell; use ssh_exec".into(),
        ));
    }
    let ran = remote.run(&job, context).await?;
    match ran.ending {
        Ending::Status(status @ (0 | ABSENT | NOT_A_FILE | CHANGED)) => {
            Ok((status, printed(ran.all)))
        }
        Ending::Status(_) => {
            let (complaint, is_sudo) = (
                String::from_utf8_lossy(&ran.stderr.head),
                job.command().starts_with("sudo "),
            );
            let hint = if is_sudo {
                ". halfhalt never enters a password, so `sudo -n sh` must work for this account"
            } else {
                ""
            };
            Err(Fault::Failed(format!(
                "cannot use {path}: {}{hint}",
                complaint.trim()
            )))
        }
        _ if job.changes() => Err(Fault::Unknown("the host did not confirm the write".into())),
        _ => context.check_stop().and(Err(Fault::Failed(
            "the host did not answer; repeat the call".into(),
        ))),
    }
}

/// What the script printed, without any chatter of the account's start-up files.
fn printed(mut all: Vec<u8>) -> Vec<u8> {
    let start = memchr::memmem::find(&all, MARK).map_or(all.len(), |at| at + MARK.len());
    all.drain(..start);
    all
}

#[async_trait]
pub trait RemoteFiles: Remote {
    /// With `load`, the same trip also brings the content where it can.
    async fn locate(
        &self,
        given: &Location,
        load: bool,
        context: &Context,
    ) -> Result<(Location, Option<Content>), Fault> {
        let (mut path, size) = (
            given.path.clone(),
            if load {
                (LARGEST + 1).to_string()
            } else {
                String::new()
            },
        );
        // Under sudo, the script's own home would be root's.
        if let (true, Some(rest)) = (given.sudo, given.path.strip_prefix("~/")) {
            path = format!(
                "{}/{rest}",
                self.account(context)
                    .await?
                    .homes
                    .first()
                    .map_or("", String::as_str)
            );
        }
        let (_, printed) = run_script(
            self,
            Job::lookup(Lookup::Locate, &[&path, &size]).with_sudo(given.sudo),
            &path,
            context,
        )
        .await?;
        let (head, rest) = printed.split_at(memchr::memchr(0, &printed).unwrap_or(0));
        let found = str::from_utf8(head)
            .ok()
            .and_then(|text| text.split_once(':'));
        let found = found
            .filter(|(_, real)| real.starts_with('/') && !real.split('/').any(|name| name == ".."));
        let (missing, real) =
            found.ok_or_else(|| Fault::Invalid(format!("`{path}` does not lead to a file")))?;
        let content = match rest {
            [_, b'-'] => Some(None),
            [_, b'+', bytes @ ..] if bytes.len() as u64 <= LARGEST => Some(Some(bytes.into())),
            _ => None,
        };
        Ok((
            Location {
                path: real.into(),
                missing_folders: missing.parse().unwrap_or(0),
                sudo: given.sudo,
            },
            content,
        ))
    }

    /// Where the paths that fit each pattern lead through links, by the pattern's place. `None` where the host cannot tell.
    async fn links(
        &self,
        patterns: &[(&str, Depth)],
        sight: Sight,
        context: &Context,
    ) -> Result<Vec<(usize, Option<String>)>, Fault> {
        // The login shell expands `~` before sudo runs.
        let home = self
            .account(context)
            .await?
            .homes
            .first()
            .filter(|_| sight == Sight::Root)
            .map_or("~".into(), |home| crate::effect::escape_glob(home));
        let patterns: Vec<(String, Depth)> = patterns
            .iter()
            .map(|(pattern, depth)| {
                (
                    pattern
                        .strip_prefix('~')
                        .map_or((*pattern).into(), |rest| format!("{home}{rest}")),
                    *depth,
                )
            })
            .collect();
        let word = |(pattern, depth): &(String, Depth)| match depth {
            Depth::Own => format!(":{pattern}"),
            Depth::Searched => format!("search:{pattern}"),
            Depth::All => format!("deep:{pattern}"),
        };
        let first = if sight == Sight::Less { "blind" } else { "" };
        let words: Vec<String> = [first.into()]
            .into_iter()
            .chain(patterns.iter().map(word))
            .collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let (_, printed) = run_script(
            self,
            Job::lookup(Lookup::Links, &words).with_sudo(sight == Sight::Root),
            "the command's paths",
            context,
        )
        .await?;
        let (mut links, mut number) = (Vec::new(), 0);
        for line in String::from_utf8_lossy(&printed).split('\n') {
            number = line
                .strip_prefix(':')
                .and_then(|digits| digits.parse().ok())
                .unwrap_or(number);
            links.extend(
                line.starts_with(['/', '?'])
                    .then(|| (number, line.starts_with('/').then(|| line.to_owned()))),
            );
        }
        Ok(links)
    }

    async fn load(&self, at: &Location, context: &Context) -> Result<Content, Fault> {
        let path = at.path.as_str();
        match run_script(
            self,
            Job::lookup(Lookup::Load, &[path, &(LARGEST + 1).to_string()]).with_sudo(at.sudo),
            path,
            context,
        )
        .await?
        {
            (ABSENT, _) => Ok(None),
            (0, printed) if printed.len() as u64 > LARGEST => Err(Fault::Invalid(format!(
                "`{path}` is larger than {}; use ssh_exec with tail, sed -n or grep",
                size(LARGEST)
            ))),
            (0, printed) => Ok(Some(printed)),
            _ => Err(Fault::Invalid(format!(
                "`{path}` is not a regular file; for a folder, use ssh_exec with ls"
            ))),
        }
    }

    /// Replaces or removes a file, if it still is the `expected` version.
    async fn store(
        &self,
        at: &Location,
        expected: &str,
        bytes: Option<&[u8]>,
        permit: &Permit,
    ) -> Result<(), Fault> {
        let wanted = bytes.map_or("absent".into(), sha256);
        let command = through_sh(
            STORE,
            &[&at.path, expected, &wanted, &at.missing_folders.to_string()],
        );
        let mut job = Job::permitted(command, 120, true, permit)?.with_sudo(at.sudo);
        job.input = bytes.map(Vec::from);
        match run_script(self, job, &at.path, &permit.context).await? {
            (0, _) => Ok(()),
            _ => Err(Fault::Stale(format!(
                "{} has changed since it was looked at",
                at.path
            ))),
        }
    }
}
