//! What a connector's config is read against.

use tidewire_sdk::{Plugins, Settings};

use crate::connector::clients::Clients;
use crate::providers::Providers;

/// The plugins, and what the worker's properties add or forbid.
#[derive(Clone, Default)]
pub struct Site {
    pub plugins: Plugins,
    pub(crate) providers: Providers,
    /// The worker's `key.converter*` and `value.converter*`.
    pub(crate) converters: Settings,
    pub(crate) clients: Clients,
    /// `None` for every key.
    pub(crate) overridable: Option<Vec<String>>,
    pub(crate) lacks_transactions: bool,
    /// It has config providers, or users.
    pub(crate) is_guarded: bool,
    /// Of configs, offsets, statuses and state.
    pub(crate) topics: [String; 4],
}

impl Site {
    /// Whether the whole of a value stands for something that a provider has, and so is no secret.
    pub fn has_provider_of(&self, value: &str) -> bool {
        self.providers.has_provider_of(value)
    }
}

impl From<Plugins> for Site {
    fn from(plugins: Plugins) -> Self {
        Self { plugins, ..Self::default() }
    }
}
