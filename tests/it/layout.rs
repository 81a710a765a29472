//! Imports point down the layers, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::REPOSITORY;

/// From the bottom up. Modules of one layer do not import each other.
const LAYERS: [&[&str]; 9] = [
    &["platform"],
    &["effect"],
    &["state"],
    &["policy", "classify", "store"],
    &["gate"],
    &["tools"],
    &["mcp", "host"],
    &["console", "trial"],
    &["cli"],
];

/// Each file under `folder`, without its comments and unit tests.
fn sources(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            found.insert(
                path,
                lines
                    .filter(|line| !line.trim_start().starts_with("//"))
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
        }
    }
    found
}

#[test]
fn imports_point_down_the_layers() {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let import = Regex::new(r"crate::(\w+)").unwrap();
    for module in LAYERS.concat() {
        for (path, text) in sources(&Path::new(REPOSITORY).join("src").join(module)) {
            for found in import.captures_iter(&text) {
                assert!(
                    &found[1] == module || layer(&found[1]) < layer(module),
                    "{} imports {}",
                    path.display(),
                    &found[1]
                );
            }
        }
    }
}

#[test]
fn no_files_in_a_folder_import_each_other_in_a_circle() {
    let files = sources(&Path::new(REPOSITORY).join("src"));
    let (from_sibling, from_child) = (
        Regex::new(r"\bsuper::(\w+|\{[^}]*)").unwrap(),
        Regex::new(r"[^:\w](\w+)::").unwrap(),
    );
    let mut imports = BTreeMap::<PathBuf, BTreeSet<PathBuf>>::new();
    for (path, text) in &files {
        let sibling = |name: &str| {
            Some(path.with_file_name(format!("{name}.rs"))).filter(|file| files.contains_key(file))
        };
        let mut targets: BTreeSet<PathBuf> = match path.ends_with("mod.rs") {
            true => from_child
                .captures_iter(text)
                .filter_map(|found| sibling(&found[1]))
                .collect(),
            // What is not a sibling's name comes from the folder's own file.
            false => from_sibling
                .captures_iter(text)
                .flat_map(|found| found.get(1).unwrap().as_str().split(['{', ',', ' ', '\n']))
                .filter(|name| !name.is_empty())
                .filter_map(|name| sibling(name).or_else(|| sibling("mod")))
                .collect(),
        };
        targets.remove(path);
        imports.insert(path.clone(), targets);
    }
    assert!(
        imports.values().flatten().count() > 200,
        "the imports were not found"
    );
    // Whatever remains, after the files that import none of the rest are taken away again and again, leads to a circle.
    while let Some(leaf) = imports
        .iter()
        .find(|(_, targets)| !targets.iter().any(|file| imports.contains_key(file)))
    {
        imports.remove(&leaf.0.clone());
    }
    assert!(
        imports.is_empty(),
        "these lie on a circle, or import one that does: {:#?}",
        imports.keys()
    );
}
