//! Putting our entry and settings into a host's files, and taking exactly those out again.
//!
//! A receipt lists what was added, so that a setting which the user had already is not removed with ours.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::document::{Document, DocumentError};
use super::{ENTRY, Facts, Setting};
use crate::policy::expand_home;
use crate::store::{read_json, write_json};

const RECEIPTS: &str = "~/.config/halfhalt/setup.json";
const FORMAT: u32 = 1;
/// An entry for a server over HTTP has these, and a host may prefer them to the command.
const REMOTE_KEYS: [&str; 8] = [
    "type",
    "url",
    "uri",
    "httpUrl",
    "serverUrl",
    "headers",
    "http_headers",
    "bearer_token_env_var",
];

type Keys = Vec<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Added {
    File,
    /// A value, or an empty table or list to put one in.
    Value {
        keys: Keys,
        value: Value,
        before: Option<Value>,
    },
    Item {
        keys: Keys,
        item: Value,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct Receipts {
    v: u32,
    files: BTreeMap<PathBuf, Vec<Added>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is unchanged: {cause}", path.display())]
pub struct InstallError {
    path: PathBuf,
    cause: DocumentError,
}

fn about<E: Into<DocumentError>>(path: &Path) -> impl Fn(E) -> InstallError {
    move |cause| InstallError {
        path: path.into(),
        cause: cause.into(),
    }
}

pub enum Saved {
    Unchanged,
    Written { backup: Option<PathBuf> },
    Removed,
}

/// One of a host's files, with what `setup` has added to it.
struct Tracked {
    document: Document,
    added: Vec<Added>,
}

/// A host's files, as they are to be.
pub struct Installation<'a> {
    facts: &'a Facts,
    servers: Tracked,
    /// Where the host keeps its settings apart from its servers.
    settings: Option<Tracked>,
}

fn owned(keys: &[&str]) -> Keys {
    keys.iter().map(|key| (*key).to_owned()).collect()
}

/// The table that holds the last of `keys`, and that key.
fn holder<'a, 'k>(
    top: &'a mut Map<String, Value>,
    keys: &'k [String],
) -> Option<(&'a mut Map<String, Value>, &'k str)> {
    let (last, above) = keys.split_last()?;
    let mut table = top;
    for key in above {
        table = table.get_mut(key)?.as_object_mut()?;
    }
    Some((table, last))
}

impl Tracked {
    fn get(&mut self, keys: &[String]) -> Option<&mut Value> {
        let (table, key) = holder(&mut self.document.value, keys)?;
        table.get_mut(key)
    }

    fn set(&mut self, keys: &[String], value: Value) -> Result<(), DocumentError> {
        if let Some((_, above @ [_, ..])) = keys.split_last() {
            self.make_table(above)?;
        }
        let (table, key) = holder(&mut self.document.value, keys).ok_or(DocumentError::Layout)?;
        let before = table.insert(key.into(), value.clone());
        if before.as_ref() != Some(&value) {
            self.added.push(Added::Value {
                keys: keys.into(),
                value,
                before,
            });
        }
        Ok(())
    }

    fn make_table(&mut self, keys: &[String]) -> Result<(), DocumentError> {
        match self.get(keys).cloned() {
            Some(Value::Object(_)) => Ok(()),
            None | Some(Value::Null) => self.set(keys, json!({})),
            // opencode's short form of one decision for all tools.
            Some(all @ Value::String(_)) if keys == ["permission"] => {
                self.set(keys, json!({"*": all}))
            }
            Some(_) => Err(DocumentError::Shape(keys.join("."))),
        }
    }

    fn apply(&mut self, setting: &Setting) -> Result<(), DocumentError> {
        let (keys, items) = match setting {
            Setting::Value(keys, value) => return self.set(&owned(keys), value.clone()),
            Setting::Items(keys, items) => (owned(keys), items),
        };
        if self.get(&keys).is_none() {
            self.set(&keys, json!([]))?;
        }
        for item in items.iter().map(|item| json!(item)) {
            let Some(Value::Array(list)) = self.get(&keys) else {
                return Err(DocumentError::Shape(keys.join(".")));
            };
            if !list.contains(&item) {
                list.push(item.clone());
                self.added.push(Added::Item {
                    keys: keys.clone(),
                    item,
                });
            }
        }
        Ok(())
    }

    /// Takes back each addition, the latest first, unless the user has changed it since.
    fn take_back(&mut self) {
        for added in self.added.clone().into_iter().rev() {
            match added {
                Added::File => {}
                Added::Item { keys, item } => {
                    if let Some(Value::Array(list)) = self.get(&keys) {
                        list.retain(|other| *other != item);
                    }
                }
                Added::Value {
                    keys,
                    value,
                    before,
                } => {
                    let Some((table, key)) = holder(&mut self.document.value, &keys) else {
                        continue;
                    };
                    match before {
                        _ if table.get(key) != Some(&value) => None,
                        Some(before) => table.insert(key.into(), before),
                        None => table.shift_remove(key),
                    };
                }
            }
        }
    }
}

fn receipts() -> Result<Receipts, InstallError> {
    let path = expand_home(RECEIPTS);
    match read_json::<Receipts>(&path).map_err(about(&path))? {
        Some(receipts) if receipts.v > FORMAT => {
            Err(about(&path)(io::Error::other("a newer halfhalt wrote it")))
        }
        Some(receipts) => Ok(receipts),
        None => Ok(Receipts::default()),
    }
}

impl<'a> Installation<'a> {
    pub fn read(facts: &'a Facts) -> Result<Self, InstallError> {
        let mut receipts = receipts()?;
        let mut track = |path: &Path| {
            let document = Document::read(path, facts.format).map_err(about(path))?;
            let known = receipts.files.remove(path).unwrap_or_default();
            Ok(Tracked {
                added: if document.exists {
                    known
                } else {
                    vec![Added::File]
                },
                document,
            })
        };
        let servers = track(&facts.file)?;
        Ok(Self {
            facts,
            servers,
            settings: facts.settings_file.as_deref().map(track).transpose()?,
        })
    }

    /// As if the host had no files yet.
    pub fn blank(facts: &'a Facts) -> Self {
        let track = |path: &Path| Tracked {
            document: Document::empty(path, facts.format),
            added: Vec::new(),
        };
        Self {
            facts,
            servers: track(&facts.file),
            settings: facts.settings_file.as_deref().map(track),
        }
    }

    pub fn entry(&self) -> Option<&Value> {
        self.servers.document.value.get(self.facts.key)?.get(ENTRY)
    }

    /// The entry's further keys and variables, which the user added, stay.
    pub fn put_entry(&mut self, entry: &Value) -> Result<(), InstallError> {
        let mut merged = self
            .entry()
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        merged.retain(|key, _| entry.get(key).is_some() || !REMOTE_KEYS.contains(&key.as_str()));
        let mut merged = Value::Object(merged);
        json_patch::merge(&mut merged, entry);
        let keys = owned(&[self.facts.key]);
        self.servers
            .make_table(&keys)
            .map_err(about(&self.facts.file))?;
        if let Some(Value::Object(servers)) = self.servers.get(&keys) {
            servers.insert(ENTRY.into(), merged);
        }
        Ok(())
    }

    pub fn put_settings(&mut self, settings: &[Setting]) -> Result<(), InstallError> {
        let file = self.settings.as_mut().unwrap_or(&mut self.servers);
        for setting in settings {
            file.apply(setting)
                .map_err(about(&file.document.path.clone()))?;
        }
        Ok(())
    }

    pub fn remove(&mut self) {
        if let Some(Value::Object(servers)) = self.servers.get(&owned(&[self.facts.key])) {
            servers.shift_remove(ENTRY);
        }
        for file in [&mut self.servers].into_iter().chain(&mut self.settings) {
            file.take_back();
        }
    }

    fn files(&self) -> impl Iterator<Item = (&Path, &Tracked)> {
        let settings = self
            .facts
            .settings_file
            .as_deref()
            .zip(self.settings.as_ref());
        [(self.facts.file.as_path(), &self.servers)]
            .into_iter()
            .chain(settings)
    }

    /// Each file's new text, or `None` where it needs no change.
    pub fn texts(&self) -> Result<Vec<(&Path, Option<String>)>, InstallError> {
        self.files()
            .map(|(path, file)| {
                Ok((
                    path,
                    file.document.render(self.facts.key).map_err(about(path))?,
                ))
            })
            .collect()
    }

    /// No file is written unless all can be rendered.
    pub fn save(&self) -> Result<Vec<(&Path, Saved)>, InstallError> {
        let (texts, is_installed) = (self.texts()?, self.entry().is_some());
        // A receipt for what never came about does no harm, and a change without one could not be taken back.
        if is_installed {
            self.save_receipts(true)?;
        }
        let mut saved = Vec::new();
        for ((path, file), (_, text)) in self.files().zip(texts) {
            let is_ours_alone = file.added.contains(&Added::File) && file.document.value.is_empty();
            let outcome = match text {
                None => Ok(Saved::Unchanged),
                Some(text) if is_ours_alone && !text.contains(['#', '/']) => {
                    std::fs::remove_file(&file.document.path).map(|()| Saved::Removed)
                }
                Some(text) => file
                    .document
                    .save(&text)
                    .map(|backup| Saved::Written { backup }),
            };
            saved.push((path, outcome.map_err(about(path))?));
        }
        if !is_installed {
            self.save_receipts(false)?;
        }
        Ok(saved)
    }

    fn save_receipts(&self, is_installed: bool) -> Result<(), InstallError> {
        let (path, mut receipts) = (
            expand_home(RECEIPTS),
            Receipts {
                v: FORMAT,
                ..receipts()?
            },
        );
        for (name, file) in self.files() {
            receipts.files.remove(name);
            if is_installed && !file.added.is_empty() {
                receipts.files.insert(name.into(), file.added.clone());
            }
        }
        let written = match (receipts.files.is_empty(), path.parent()) {
            (true, _) if path.exists() => std::fs::remove_file(&path),
            (false, Some(folder)) => {
                std::fs::create_dir_all(folder).and_then(|()| write_json(&path, &receipts))
            }
            _ => Ok(()),
        };
        written.map_err(about(&path))
    }
}
