//! Files on a host, through its `sh`. Paths travel as quoted arguments and content as input, never as code.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::job::{Job, Lookup, through_sh};
use super::remote::{Ending, Remote};
use crate::effect::text::size;
use crate::gate::{Context, Fault, Permit};
use crate::store::sha256;

const LARGEST: u64 = 16_000_000;
const MARK: &[u8] = b"halfhalt:";
const ABSENT: u32 = 44;
const NOT_A_FILE: u32 = 45;
const CHANGED: u32 = 46;

/// The copy that takes the new content has the owner and mode of the old. Where it cannot, the file is written in place.
const STORE: &str = r#"f=$1 d=${1%/*}/
sum() { if [ -e "$1" ]; then { sha256sum 2>/dev/null || shasum -a 256; } <"$1" | cut -c1-64; else echo absent; fi; }
owner() { ls -ldn -- "$1" | awk '{ print $1, $3, $4 }'; }
same() { [ ! -L "$f" ] && [ "$(sum "$f")" = "$1" ]; }
same "$2" || exit 46
if [ "$3" = absent ]; then
  rm -- "$f" || exit; n=$4
  while [ "$n" -gt 0 ]; do f=${f%/*}; rmdir -- "$f" 2>/dev/null; n=$((n - 1)); done; exit 0
fi
mkdir -p -- "$d" || exit
[ "$(readlink -f -- "$d")/" = "$d" ] || [ "$d" = / ] || exit 46
t=$(mktemp "$d.halfhalt-XXXXXX" 2>/dev/null) && near=1 || { near=; t=$(mktemp); } || exit
trap 'rm -f -- "$t"' EXIT
cat >"$t" && [ "$(sum "$t")" = "$3" ] || exit
if [ -e "$f" ]; then
  { chown --reference="$f" "$t"; chmod --reference="$f" "$t"; } 2>/dev/null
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
}

pub struct Host {
    pub name: String,
    pub judge_sudo: bool,
    pub remote: Box<dyn RemoteFiles>,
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
        Ending::Status(_) => Err(Fault::Failed(format!(
            "cannot use {}: {}",
            path,
            String::from_utf8_lossy(&ran.stderr.head).trim()
        ))),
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
    async fn locate(&self, path: &str, context: &Context) -> Result<Location, Fault> {
        let printed = String::from_utf8(
            run_script(self, Job::lookup(Lookup::Locate, &[path]), path, context)
                .await?
                .1,
        );
        let found = printed
            .as_ref()
            .ok()
            .and_then(|text| text.split_once(':'))
            .filter(|(_, real)| real.starts_with('/') && !real.split('/').any(|name| name == ".."));
        let (missing, real) =
            found.ok_or_else(|| Fault::Invalid(format!("`{path}` does not lead to a file")))?;
        Ok(Location {
            path: real.into(),
            missing_folders: missing.parse().unwrap_or(0),
        })
    }

    /// Where the paths that fit each pattern lead through links, by the pattern's place. With `true`, those under it too.
    async fn links(
        &self,
        patterns: &[(&str, bool)],
        context: &Context,
    ) -> Result<Vec<(usize, String)>, Fault> {
        let words: Vec<_> = patterns
            .iter()
            .map(|(pattern, deep)| format!("{}:{pattern}", if *deep { "deep" } else { "" }))
            .collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let (_, printed) = run_script(
            self,
            Job::lookup(Lookup::Links, &words),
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
            links.extend(line.starts_with('/').then(|| (number, line.to_owned())));
        }
        Ok(links)
    }

    async fn load(&self, path: &str, context: &Context) -> Result<Option<Vec<u8>>, Fault> {
        match run_script(
            self,
            Job::lookup(Lookup::Load, &[path, &(LARGEST + 1).to_string()]),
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
        let mut job = Job::permitted(command, 120, true, permit)?;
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
