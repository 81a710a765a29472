//! Finding, among very many resources, the few that may overlap one.

use std::path::Path;

use super::resource::Resource;

pub struct Nearby<'a, T> {
    /// In order of path.
    files: Vec<(&'a str, T)>,
    others: Vec<T>,
}

impl<'a, T> FromIterator<(&'a Resource, T)> for Nearby<'a, T> {
    fn from_iter<I: IntoIterator<Item = (&'a Resource, T)>>(entries: I) -> Self {
        let (mut files, mut others) = (Vec::new(), Vec::new());
        for (resource, value) in entries {
            match resource.file() {
                Some(path) => files.push((path, value)),
                None => others.push(value),
            }
        }
        files.sort_by_key(|(path, _)| *path);
        Self { files, others }
    }
}

impl<T> Nearby<'_, T> {
    /// Leaves out only files that are neither above nor below `resource`.
    pub fn near(&self, resource: &Resource) -> impl Iterator<Item = &T> {
        let from = |start: &str| {
            self.files
                .split_at(self.files.partition_point(|(path, _)| *path < start))
                .1
                .iter()
        };
        let own = resource.file().unwrap_or_default();
        let above = folders_above(own)
            .flat_map(move |folder| from(folder).take_while(move |(path, _)| *path == folder));
        let below = from(own).take_while(move |(path, _)| path.starts_with(own));
        above
            .chain(below)
            .map(|(_, value)| value)
            .chain(&self.others)
    }
}

pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    Path::new(path).ancestors().skip(1).filter_map(Path::to_str)
}
