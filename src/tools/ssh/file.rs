//! Files on a host, through its `sh`. Paths travel as quoted arguments and content as input, never as code.

use serde::{Deserialize, Serialize};

use super::{Ending, Job, Remote};
use crate::effect::text::{quoted, size};
use crate::gate::{Context, Fault};
use crate::store::sha256;

const LARGEST: u64 = 16_000_000;
const MARK: &[u8] = b"halfhalt:";
const ABSENT: u32 = 44;
const NOT_A_FILE: u32 = 45;
const CHANGED: u32 = 46;

const LOCATE: &str = r#"case $1 in "~"/*) f=$HOME/${1#??};; /*) f=$1;; *) f=$PWD/$1;; esac; rest= missing=-1
while [ ! -e "$f" ] && [ ! -L "$f" ] && [ -n "$f" ]; do rest=/${f##*/}$rest; f=${f%/*}; missing=$((missing + 1)); done
real=$(readlink -f -- "${f:-/}") && printf 'halfhalt:%s:%s' "$missing" "${real%/}$rest""#;

/// Prints the number of each pattern that passes through a link, and where it leads. Only a link costs a process.
const LINKS: &str = r#"IFS= n=0; printf 'halfhalt:'
for p do
  deep=${p%%:*} p=${p#*:}; case $p in "~"*) p=.${p#?}; cd;; esac
  for f in $p; do
    a=$f; while [ ! -L "$a" ] && [ "$a" != "${a%/*}" ]; do a=${a%/*}; done
    if [ -L "$a" ]; then printf '\n:%s\n' $n; readlink -f -- "$f"; fi
    if [ -n "$deep" ]; then printf '\n:%s\n' $n; find -L "$f" -xtype l -exec readlink -f {} +; fi
  done 2>/dev/null
  n=$((n + 1))
done"#;

const LOAD: &str = r#"[ -e "$1" ] || exit 44; [ -f "$1" ] && [ "$(readlink -f -- "$1")" = "$1" ] || exit 45; printf 'halfhalt:' && exec head -c "$2" -- "$1""#;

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

async fn script<R: Remote + ?Sized>(
    remote: &R,
    text: &str,
    arguments: &[&str],
    job: Job,
    context: &Context,
) -> Result<(u32, Vec<u8>), Fault> {
    if !remote.account(context).await?.is_posix {
        return Err(Fault::Invalid("files on this host need an account with a POSIX login shell; use ssh_exec".into()));
    }
    let words: Vec<_> = ["sh", "-c", text, "sh"].iter().chain(arguments).map(|word| quoted(word)).collect();
    let job = Job { command: words.join(" "), seconds: 120, keeps_all: !job.changes, ..job };
    let ran = remote.run(&job, context).await?;
    match ran.ending {
        Ending::Status(status @ (0 | ABSENT | NOT_A_FILE | CHANGED)) => Ok((status, printed(ran.all))),
        Ending::Status(_) => Err(Fault::Failed(format!(
            "cannot use {}: {}",
            arguments.first().unwrap_or(&""),
            String::from_utf8_lossy(&ran.stderr.head).trim()
        ))),
        _ if job.changes => Err(Fault::Unknown("the host did not confirm the write".into())),
        _ => context.check_stop().and(Err(Fault::Failed("the host did not answer; repeat the call".into()))),
    }
}

/// What the script printed, without any chatter of the account's start-up files.
fn printed(mut all: Vec<u8>) -> Vec<u8> {
    let start = memchr::memmem::find(&all, MARK).map_or(all.len(), |at| at + MARK.len());
    all.drain(..start);
    all
}

pub async fn locate<R: Remote + ?Sized>(remote: &R, path: &str, context: &Context) -> Result<Location, Fault> {
    let printed = String::from_utf8(script(remote, LOCATE, &[path], Job::default(), context).await?.1);
    let found = printed
        .as_ref()
        .ok()
        .and_then(|text| text.split_once(':'))
        .filter(|(_, real)| real.starts_with('/') && !real.split('/').any(|name| name == ".."));
    let (missing, real) = found.ok_or_else(|| Fault::Invalid(format!("`{path}` does not lead to a file")))?;
    Ok(Location { path: real.into(), missing_folders: missing.parse().unwrap_or(0) })
}

pub async fn links<R: Remote + ?Sized>(
    remote: &R,
    patterns: &[(&str, bool)],
    context: &Context,
) -> Result<Vec<(usize, String)>, Fault> {
    let words: Vec<_> =
        patterns.iter().map(|(pattern, deep)| format!("{}:{pattern}", if *deep { "deep" } else { "" })).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let (_, printed) = script(remote, LINKS, &words, Job::default(), context).await?;
    let (mut links, mut number) = (Vec::new(), 0);
    for line in String::from_utf8_lossy(&printed).split('\n') {
        number = line.strip_prefix(':').and_then(|digits| digits.parse().ok()).unwrap_or(number);
        links.extend(line.starts_with('/').then(|| (number, line.to_owned())));
    }
    Ok(links)
}

pub async fn load<R: Remote + ?Sized>(remote: &R, path: &str, context: &Context) -> Result<Option<Vec<u8>>, Fault> {
    match script(remote, LOAD, &[path, &(LARGEST + 1).to_string()], Job::default(), context).await? {
        (ABSENT, _) => Ok(None),
        (0, printed) if printed.len() as u64 > LARGEST => Err(Fault::Invalid(format!(
            "`{path}` is larger than {}; use ssh_exec with tail, sed -n or grep",
            size(LARGEST)
        ))),
        (0, printed) => Ok(Some(printed)),
        _ => Err(Fault::Invalid(format!("`{path}` is not a regular file; for a folder, use ssh_exec with ls"))),
    }
}

pub async fn store<R: Remote + ?Sized>(
    remote: &R,
    at: &Location,
    expected: &str,
    bytes: Option<&[u8]>,
    context: &Context,
) -> Result<(), Fault> {
    let job = Job { input: bytes.map(Vec::from), changes: true, ..Job::default() };
    match script(
        remote,
        STORE,
        &[&at.path, expected, &bytes.map_or("absent".into(), sha256), &at.missing_folders.to_string()],
        job,
        context,
    )
    .await?
    {
        (0, _) => Ok(()),
        _ => Err(Fault::Stale(format!("{} has changed since it was looked at", at.path))),
    }
}
