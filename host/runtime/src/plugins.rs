//! The plugins and formats that a program offers.

use std::sync::Arc;

use serde::Serialize;
use tidewire_sdk::{Format, Plugin, Sink, Source, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Source,
    Sink,
}

#[derive(Clone)]
pub(crate) enum Class {
    Source(Arc<dyn Plugin<dyn Source>>),
    Sink(Arc<dyn Plugin<dyn Sink>>),
}

impl Class {
    pub(crate) fn describe(&self) -> (Direction, Spec) {
        match self {
            Self::Source(plugin) => (Direction::Source, plugin.spec()),
            Self::Sink(plugin) => (Direction::Sink, plugin.spec()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Plugins {
    classes: Vec<Class>,
    formats: Vec<Arc<dyn Format>>,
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

    pub fn connectors(&self) -> impl Iterator<Item = (Direction, Spec)> {
        self.classes.iter().map(Class::describe)
    }

    pub fn formats(&self) -> impl Iterator<Item = Spec> {
        self.formats.iter().map(|format| format.spec())
    }

    pub(crate) fn class(&self, name: &str) -> Option<Class> {
        self.classes.iter().find(|class| class.describe().1.is_named(name)).cloned()
    }

    pub(crate) fn format(&self, name: &str) -> Option<Arc<dyn Format>> {
        self.formats.iter().find(|format| format.spec().is_named(name)).cloned()
    }
}
