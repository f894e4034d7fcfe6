//! The plugins that a program offers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Format, Plugin, Sink, Source, Spec, Transform};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Source,
    Sink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PluginKind {
    Source,
    Sink,
    Format,
    Transform,
}

/// What `connector.class` can name.
#[doc(hidden)]
#[derive(Clone)]
pub enum Class {
    Source(Arc<dyn Plugin<dyn Source>>),
    Sink(Arc<dyn Plugin<dyn Sink>>),
}

impl Class {
    pub fn describe(&self) -> (Direction, Spec) {
        match self {
            Self::Source(plugin) => (Direction::Source, plugin.spec()),
            Self::Sink(plugin) => (Direction::Sink, plugin.spec()),
        }
    }
}

/// For `tidewire::main`, which has them compiled in, or for [`serve`](crate::serve). Of two with one name, the first
/// is used.
#[derive(Clone, Default)]
pub struct Plugins {
    classes: Vec<Class>,
    formats: Vec<Arc<dyn Format>>,
    transforms: Vec<Arc<dyn Plugin<dyn Transform>>>,
}

impl Plugins {
    #[must_use]
    pub fn with_source(mut self, plugin: impl Plugin<dyn Source> + 'static) -> Self {
        self.classes.push(Class::Source(Arc::new(plugin)));
        self
    }

    #[must_use]
    pub fn with_sink(mut self, plugin: impl Plugin<dyn Sink> + 'static) -> Self {
        self.classes.push(Class::Sink(Arc::new(plugin)));
        self
    }

    #[must_use]
    pub fn with_format(mut self, format: impl Format + 'static) -> Self {
        self.formats.push(Arc::new(format));
        self
    }

    #[must_use]
    pub fn with_transform(mut self, plugin: impl Plugin<dyn Transform> + 'static) -> Self {
        self.transforms.push(Arc::new(plugin));
        self
    }

    pub fn connectors(&self) -> impl Iterator<Item = (Direction, Spec)> {
        self.classes.iter().map(Class::describe)
    }

    pub fn formats(&self) -> impl Iterator<Item = Spec> {
        self.formats.iter().map(|format| format.spec())
    }

    pub fn transforms(&self) -> impl Iterator<Item = Spec> {
        self.transforms.iter().map(|plugin| plugin.spec())
    }

    /// Connectors, then formats, then transforms.
    pub fn all(&self) -> impl Iterator<Item = (PluginKind, Spec)> {
        let kind = |direction| if direction == Direction::Source { PluginKind::Source } else { PluginKind::Sink };
        (self.connectors().map(move |(direction, spec)| (kind(direction), spec)))
            .chain(self.formats().map(|spec| (PluginKind::Format, spec)))
            .chain(self.transforms().map(|spec| (PluginKind::Transform, spec)))
    }

    #[doc(hidden)]
    pub fn class(&self, name: &str) -> Option<Class> {
        self.classes.iter().find(|class| class.describe().1.is_named(name)).cloned()
    }

    pub fn format(&self, name: &str) -> Option<Arc<dyn Format>> {
        self.formats.iter().find(|format| format.spec().is_named(name)).cloned()
    }

    pub fn transform(&self, name: &str) -> Option<Arc<dyn Plugin<dyn Transform>>> {
        self.transforms.iter().find(|plugin| plugin.spec().is_named(name)).cloned()
    }
}
