//! One effect on very many files.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{Effect, PathPattern, Paths, Resource};

impl Effect {
    /// This effect on each of `paths`, which lie in the same workspace folder. `None` if there are none.
    pub fn on_all(&self, paths: Paths) -> Option<Self> {
        let first = self.on(paths.iter().next()?.into());
        Some(Self {
            all_files: Some(paths),
            ..first
        })
    }

    fn on(&self, path: String) -> Self {
        let root = self.resource.root_length();
        let Self {
            verb,
            class,
            deep,
            hazard,
            ..
        } = *self;
        Self {
            deep,
            hazard,
            note: self.note.clone(),
            ..Self::new(verb, class, Resource::File { path, root })
        }
    }

    fn members<'a>(
        &'a self,
        paths: Option<impl Iterator<Item = String>>,
    ) -> impl Iterator<Item = Cow<'a, Self>> {
        let alone = paths.is_none().then_some(Cow::Borrowed(self));
        alone.into_iter().chain(
            paths
                .into_iter()
                .flatten()
                .map(|path| Cow::Owned(self.on(path))),
        )
    }

    pub fn count(&self) -> usize {
        self.all_files.as_ref().map_or(1, Paths::count)
    }

    /// A path at or under which all that it touches lies.
    pub fn extent(&self) -> Option<PathPattern> {
        self.all_files
            .as_ref()
            .map(|paths| PathPattern::literal(paths.common_folder()))
            .or_else(|| self.resource.path())
    }

    /// The effects on one resource each that this stands for.
    pub fn singly(&self) -> impl Iterator<Item = Cow<'_, Self>> {
        self.members(
            self.all_files
                .as_ref()
                .map(|paths| paths.iter().map(Into::into)),
        )
    }

    /// Those of [`Self::singly`] that `resource` is or lies in, and one of those that lie in it.
    pub fn near<'a>(
        &'a self,
        resource: &Resource,
    ) -> impl Iterator<Item = Cow<'a, Self>> + use<'a> {
        self.members(self.all_files.as_ref().map(|paths| {
            let on_host = || resource.path()?.as_literal();
            let Some(path) = resource.file().map(Into::into).or_else(on_host) else {
                return Vec::new().into_iter();
            };
            Vec::from_iter(
                paths
                    .at_or_above(&path)
                    .chain(paths.first_below(&path))
                    .map(String::from),
            )
            .into_iter()
        }))
    }

    /// This effect on only the resources that pass.
    pub fn only(&self, passes: impl Fn(&Self) -> bool) -> Option<Self> {
        if self.all_files.is_none() {
            return passes(self).then(|| self.clone());
        }
        let mut kept = BTreeSet::new();
        for member in self.singly().filter(|member| passes(member)) {
            kept.extend(member.resource.file().map(String::from));
        }
        self.on_all(kept.into())
    }
}
