//! `setup`: a host's entry, printed or merged into its file.

use std::path::{Path, PathBuf};

use clap::Args;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Map, Value, json};

use super::hosts::Host;
use super::terminal::{advise, say_raw};
use super::{Common, Done, FINE, Failure, Folders};
use crate::store::content::Content;

const NAME: &str = "halfhalt";
/// Hosts start servers without these.
const PASSED_ON: [&str; 4] = ["PATH", "SSH_AUTH_SOCK", "KUBECONFIG", "XDG_STATE_HOME"];
/// An entry for a server over HTTP has these, and a host may prefer them to the command.
const REMOTE_KEYS: [&str; 8] =
    ["type", "url", "uri", "httpUrl", "serverUrl", "headers", "http_headers", "bearer_token_env_var"];

#[derive(Args)]
pub struct Setup {
    #[arg(value_enum)]
    host: Host,
    /// Merge the entry into the host's file, keeping a backup
    #[arg(long)]
    write: bool,
    /// The host's file, if it is not the usual one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    folders: Folders,
}

fn stale(entry: &Map<String, Value>) -> impl Iterator<Item = &'static str> {
    REMOTE_KEYS.into_iter().filter(|name| !entry.contains_key(*name))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, inner)| (key.clone(), input(inner))).collect())
        }
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        other => CstInputValue::Number(other.to_string()),
    }
}

/// Comments and layout stay as they are, and so do the entry's own further keys.
fn merge_json(text: &str, key: &str, entry: &Map<String, Value>) -> Result<String, Failure> {
    let root = CstRootNode::parse(text, &jsonc_parser::ParseOptions::default())?;
    let ours = root
        .object_value_or_create()
        .and_then(|top| top.object_value_or_create(key)?.object_value_or_create(NAME))
        .ok_or_else(|| format!("`{key}` in it is not an object"))?;
    stale(entry).filter_map(|name| ours.get(name)).for_each(|field| field.remove());
    for (name, value) in entry {
        let (holder, fields) = match value.as_object().zip(ours.object_value(name)) {
            Some((inner, known)) => (known, inner.iter().collect()),
            None => (ours.clone(), vec![(name, value)]),
        };
        fields.into_iter().for_each(|(name, value)| {
            holder
                .get(name)
                .map_or_else(|| drop(holder.append(name, input(value))), |known| known.set_value(input(value)))
        });
    }
    Ok(root.to_string())
}

fn merge_toml(text: &str, key: &str, entry: &Map<String, Value>) -> Result<String, Failure> {
    let (mut document, fresh): (toml_edit::DocumentMut, toml_edit::DocumentMut) =
        (text.parse()?, toml::to_string(entry)?.parse()?);
    let mut implicit = toml_edit::Table::new();
    implicit.set_implicit(true);
    let servers = document
        .entry(key)
        .or_insert(implicit.into())
        .as_table_like_mut()
        .ok_or_else(|| format!("`{key}` in it is not a table"))?;
    let ours =
        servers.entry(NAME).or_insert(toml_edit::table()).as_table_like_mut().ok_or("its entry is not a table")?;
    stale(entry).for_each(|name| drop(ours.remove(name)));
    for (name, item) in fresh.iter() {
        match ours.get_mut(name).and_then(toml_edit::Item::as_table_like_mut).zip(item.as_table()) {
            Some((known, inner)) => inner.iter().for_each(|(name, item)| drop(known.insert(name, item.clone()))),
            None => drop(ours.insert(name, item.clone())),
        }
    }
    Ok(document.to_string())
}

/// No library edits YAML and keeps its comments, so the entry goes in as one line, and the result is read back.
fn merge_yaml(text: &str, key: &str, entry: &Map<String, Value>) -> Result<String, Failure> {
    let mut wanted: Value = serde_saphyr::from_str(text).unwrap_or_default();
    json_patch::merge(
        &mut wanted,
        &json!({key: {NAME: stale(entry).map(|name| (name, Value::Null)).collect::<Value>()}}),
    );
    json_patch::merge(&mut wanted, &json!({key: {NAME: entry}}));
    let entry = wanted.get(key).and_then(|all| all.get(NAME));
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    let heading = lines
        .iter()
        .position(|line| {
            line.split('#')
                .next()
                .is_some_and(|line| [format!("{key}:"), format!("{key}: {{}}")].contains(&line.trim_end().to_owned()))
        })
        .unwrap_or(lines.len());
    let depth = |line: &str| line.len() - line.trim_start().len();
    let members =
        lines.iter().skip(heading + 1).take_while(|line| line.is_empty() || line.starts_with([' ', '#'])).count();
    let indent = lines
        .iter()
        .skip(heading + 1)
        .take(members)
        .find(|line| !line.trim_start().starts_with('#') && !line.trim().is_empty())
        .map_or(2, |line| depth(line));
    if let Some(old) = lines
        .iter()
        .enumerate()
        .skip(heading + 1)
        .take(members)
        .find(|(_, line)| depth(line) == indent && line.trim_start().starts_with("halfhalt:"))
        .map(|(at, _)| at)
    {
        let is_aside = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
        let below = lines.iter().skip(old + 1).take_while(|line| is_aside(line) || depth(line) > indent);
        let length = below.enumerate().filter(|(_, line)| !is_aside(line)).last().map_or(0, |(at, _)| at + 1);
        lines.drain(old..=old + length);
    }
    let title = lines.get(heading).map_or(format!("{key}:"), |line| line.replace(" {}", ""));
    lines.splice(
        heading..(heading + 1).min(lines.len()),
        [title, format!("{}{NAME}: {}", " ".repeat(indent), json!(entry))],
    );
    let merged = lines.join("\n") + "\n";
    if serde_saphyr::from_str::<Value>(&merged)? == wanted {
        Ok(merged)
    } else {
        Err("its layout is not understood".into())
    }
}

impl Setup {
    fn merge(&self, text: &str, entry: &Map<String, Value>) -> Result<String, Failure> {
        let key = self.host.facts().key;
        let merged = match self.host {
            Host::Codex => merge_toml(text, key, entry)?,
            Host::Goose => merge_yaml(text, key, entry)?,
            _ if text.trim().is_empty() => serde_json::to_string_pretty(&json!({key: {NAME: entry}}))? + "\n",
            _ => merge_json(text, key, entry)?,
        };
        Ok(merged)
    }

    fn write(&self, path: &Path, entry: &Map<String, Value>) -> Result<(), Failure> {
        // A link, as dotfile managers make, stays a link.
        let path = crate::platform::path::real(path).unwrap_or_else(|_| path.to_owned());
        let before = std::fs::read(&path)
            .map(Some)
            .or_else(|error| if error.kind() == std::io::ErrorKind::NotFound { Ok(None) } else { Err(error) })?;
        let text = encoding_rs::UTF_8.decode(before.as_deref().unwrap_or_default()).0.replace("\r\n", "\n");
        let merged = self.merge(&text, entry)?;
        if merged.matches("--policy").count() < text.matches("--policy").count() {
            return Err("its entry names a policy, which would be lost; add --policy FILE, or --policy default".into());
        }
        let rewrite = crate::tools::files::text::Rewrite::Whole(Content::of(merged.as_bytes()));
        let (before, redactor) = (before.as_deref().map(Content::of), crate::gate::Redactor::default());
        let (after, _) = rewrite.apply(&path.to_string_lossy(), before.as_ref(), &redactor, &std::env::temp_dir())?;
        if Content::version(before.as_ref())? == after.sha256()? {
            advise(&format!("{} has this entry already.", path.display()));
            return Ok(());
        }
        let folder = path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        if before.is_some() {
            let backup = (1..)
                .map(|number| {
                    PathBuf::from(format!(
                        "{}.bak{}",
                        path.display(),
                        if number == 1 { String::new() } else { number.to_string() }
                    ))
                })
                .find(|backup| !backup.exists())
                .unwrap_or_default();
            std::fs::copy(&path, &backup)?;
            file.as_file().set_permissions(path.metadata()?.permissions())?;
            advise(&format!("Kept the old file as {}.", backup.display()));
        }
        std::io::copy(&mut after.reader(), &mut file)?;
        file.persist(&path)?;
        advise(&format!("Wrote {}. Restart the host.", path.display()));
        Ok(())
    }

    pub fn run(self, common: &Common) -> Done {
        let (facts, policy, text) =
            (self.host.facts(), common.policy()?, |path: &Path| path.to_string_lossy().into_owned());
        let mut arguments = vec!["serve".to_owned()];
        arguments.extend(
            self.folders
                .open()?
                .roots
                .iter()
                .flat_map(|root| [if root.read_only { "--read-only" } else { "--workspace" }.into(), text(&root.path)]),
        );
        arguments.extend(
            common
                .policy
                .iter()
                .flat_map(|name| ["--policy".into(), policy.path.as_deref().map_or(name.clone(), text)]),
        );
        arguments.extend(
            common
                .state_dir
                .as_ref()
                .map(|_| std::path::absolute(common.state_dir()))
                .transpose()?
                .iter()
                .flat_map(|path| ["--state-dir".into(), text(path)]),
        );
        let environment: Map<String, Value> =
            PASSED_ON.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?.into()))).collect();
        let entry = self
            .host
            .entry(&text(&std::env::current_exe()?), &arguments, &environment.into())
            .as_object()
            .cloned()
            .unwrap_or_default();
        let path = std::path::absolute(self.config.clone().unwrap_or_else(|| facts.file.clone()))?;
        if self.write {
            self.write(&path, &entry).map_err(|Failure(cause)| {
                format!("{} is unchanged: {cause}. Otherwise leave out --write, and paste the entry in", path.display())
            })?;
            advise(&format!("The host has one entry for halfhalt, which now starts: halfhalt {}", arguments.join(" ")));
        } else {
            say_raw(&self.merge("", &entry)?)?;
            advise(&format!("\nThis goes into {}; --write merges it in.", path.display()));
        }
        policy.postgres.values().filter_map(|target| target.url_env.as_ref()).for_each(|name| {
            advise(&format!("Add {name} to the entry's environment yourself, as it may hold a password."))
        });
        advise(&format!(
            "To be asked only once, by halfhalt: {}.\nTo keep the agent from going around it: {}.",
            facts.one_prompt, facts.own_shell
        ));
        advise("If the host shows no question for a held call, answer with `halfhalt approve` or `halfhalt console`.");
        FINE
    }
}
