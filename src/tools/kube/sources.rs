//! The manifests that `-f` and `-k` name in the workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::classify::kubectl::{Command, Subject, manifests, yaml_options};
use crate::effect::text::{quoted, shorten};
use crate::gate::{Context, Fault};
use crate::tools::files::input::{Inputs, Unread};
use crate::tools::files::workspace::Place;
use crate::tools::isolation::{Isolation, Task};

pub const MOST_BYTES: u64 = 16_000_000;
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The keys of a kustomization under which text can be a path.
const PATH_KEYS: &str = "resources bases components crds configurations generators transformers validators patchesStrategicMerge path paths files envs env";
/// Under these, a key is a label or a field of an object, whatever it is called.
const DATA_KEYS: &str = "commonLabels commonAnnotations labels annotations metadata fieldSpecs generatorOptions options";
/// These name settings, which can name files in turn.
const PLUGIN_KEYS: [&str; 3] = ["generators", "transformers", "validators"];

fn find(inputs: &mut Inputs<'_>, path: &Path) -> Result<Place, Unread> {
    inputs.find(&path.to_string_lossy())
}

/// The objects in the files and folders of `-f`.
pub fn from_files(command: &Command, inputs: &mut Inputs<'_>) -> Result<Vec<Subject>, Unread> {
    let mut subjects = Vec::new();
    for path in command.values("filename").filter(|path| *path != "-") {
        if path.contains("://") {
            return Err(Fault::Invalid(
                "`-f` fetches no URL; save the manifest in the workspace first".into(),
            )
            .into());
        }
        let mut places = vec![inputs.find(path)?];
        while let Some(place) = places.pop() {
            if !place.absolute().is_dir() {
                subjects.extend(
                    manifests(&place.to_string(), &inputs.text(&place)?).map_err(Fault::Invalid)?,
                );
                continue;
            }
            let entries = std::fs::read_dir(place.absolute())
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .map_err(|error| place.explain(&error))?;
            let is_wanted = |entry: &&std::fs::DirEntry| match entry
                .file_type()
                .is_ok_and(|kind| kind.is_dir())
            {
                true => command.is_on("recursive"),
                false => {
                    entry.path().extension().is_some_and(|ending| {
                        ["yaml", "yml", "json"].iter().any(|known| ending == *known)
                    }) && !entry.path().is_dir()
                }
            };
            let mut paths: Vec<PathBuf> = entries
                .iter()
                .filter(is_wanted)
                .map(std::fs::DirEntry::path)
                .collect();
            paths.sort();
            for path in paths.iter().rev() {
                places.push(find(inputs, path)?);
            }
        }
    }
    Ok(subjects)
}

/// A kustomization's folder, and all files that it leads to, by their absolute paths.
#[derive(Clone)]
pub struct Kustomization {
    folder: PathBuf,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

/// Each text that may be a path, with its key.
fn named_paths<'a>(value: &'a Value, key: &'a str, found: &mut Vec<(&'a str, &'a str)>) {
    match value {
        // A generator's file may be given as `name=path`.
        Value::String(text)
            if PATH_KEYS.split(' ').any(|known| known == key) && !text.contains('\n') =>
        {
            found.push((
                key,
                text.split_once('=')
                    .filter(|_| key == "files")
                    .map_or(text, |(_, path)| path),
            ));
        }
        Value::Array(items) => {
            for item in items {
                named_paths(item, key, found);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields
                .iter()
                .filter(|(key, _)| !DATA_KEYS.split(' ').any(|known| known == *key))
            {
                named_paths(field, key, found);
            }
        }
        _ => {}
    }
}

/// Without `.` and `..`, and with links as they are, as kustomize will ask for it.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

impl Kustomization {
    pub fn read(folder: &str, inputs: &mut Inputs<'_>) -> Result<Self, Unread> {
        let mut found = Self {
            folder: inputs.find(folder)?.absolute(),
            files: BTreeMap::new(),
        };
        let mut paths = vec![(found.folder.clone(), false)];
        while let Some((mut path, is_plugin)) = paths.pop() {
            let mut place = find(inputs, &path)?;
            let is_folder = place.absolute().is_dir() || found.files.is_empty();
            if is_folder {
                let own = KUSTOMIZATIONS
                    .iter()
                    .map(|name| path.join(name))
                    .find(|file| file.exists());
                path = own.ok_or_else(|| {
                    Fault::Invalid(format!("`{place}` is no folder with a kustomization.yaml"))
                })?;
                place = find(inputs, &path)?;
            }
            if found.files.contains_key(&path) {
                continue;
            }
            let bytes = inputs.bytes(&place)?;
            if is_folder || is_plugin {
                let parsed = serde_saphyr::from_multiple_with_options(
                    &encoding_rs::UTF_8.decode(&bytes).0,
                    yaml_options(),
                );
                let (documents, mut named) = (
                    Value::Array(
                        parsed
                            .map_err(|_| Fault::Invalid(format!("`{place}` is not valid YAML")))?,
                    ),
                    Vec::new(),
                );
                named_paths(&documents, "", &mut named);
                for (key, name) in named {
                    if name.contains("://")
                        || name.starts_with("github.com/")
                        || name.starts_with("git@")
                    {
                        return Err(Fault::Invalid(format!("`{place}` names {}, and nothing is fetched; save it in the workspace first", shorten(name, 200))).into());
                    }
                    // What is missing is for kustomize to report.
                    let next = plain(&path.with_file_name("").join(name));
                    paths.extend(
                        (Path::new(name).is_relative() && next.exists())
                            .then(|| (next, PLUGIN_KEYS.contains(&key))),
                    );
                }
            }
            found.files.insert(path, bytes);
        }
        Ok(found)
    }

    pub async fn build(
        self,
        sandbox: &dyn Isolation,
        context: &Arc<Context>,
    ) -> Result<Vec<Subject>, Fault> {
        let inside = |path: &Path| {
            Path::new(".").join(
                path.components()
                    .filter(|part| matches!(part, std::path::Component::Normal(_)))
                    .collect::<PathBuf>(),
            )
        };
        let folder = quoted(&inside(&self.folder).to_string_lossy()).into_owned();
        let task = Task {
            script: format!(
                "cd {folder} && if command -v kustomize >/dev/null; then kustomize build .; else kubectl kustomize .; fi"
            ),
            programs: vec!["kustomize".into(), "kubectl".into()],
            files: self
                .files
                .into_iter()
                .map(|(path, bytes)| (inside(&path), bytes))
                .collect(),
            room: MOST_BYTES as usize,
        };
        let printed = sandbox.run(task, context).await?;
        match printed.status {
            0 if printed.stdout.total <= MOST_BYTES => manifests("the kustomization", &String::from_utf8_lossy(&printed.stdout.head)).map_err(Fault::Invalid),
            0 => Err(Fault::Invalid("the kustomization gives more than 16 MB; split it up".into())),
            127 => Err(Fault::Failed("`-k` needs kustomize or kubectl on the server's PATH, and the user must install one".into())),
            _ => Err(Fault::Invalid(format!("kustomize failed: {}", shorten(String::from_utf8_lossy(&printed.stderr.head).trim(), 2000)))),
        }
    }
}
