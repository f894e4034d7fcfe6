//! The settings of a connector's Kafka clients: the worker's, and over those what its policy lets a connector set.

use std::collections::BTreeSet;

use tidewire_sdk::{Config, Finding, Opt, Settings};

use crate::kafka::Overrides;
use crate::kafka::settings::translate;
use crate::prefixes::{prefixed, take_prefixed};
use crate::site::Site;

pub const POLICY: Opt<String> = Opt::new(
    "connector.client.config.override.policy",
    "What a connector may set on its Kafka clients: `All`, `None`, `Principal` for its SASL login, or `Allowlist`.",
)
.default("All");
pub const ALLOWLIST: Opt<Vec<String>> =
    Opt::new("connector.client.config.override.allowlist", "For `Allowlist`: the keys, with commas between.");
const MOST_MESSAGES: Opt<u64> = Opt::new("max.poll.records", "").range(1, i32::MAX as u64);

/// The keys that may be overridden, or `None` for all.
pub fn read_policy(config: &Config) -> Result<Option<Vec<String>>, Finding> {
    let name = config.needed(&POLICY)?.to_lowercase();
    match name.rsplit('.').next().map(|class| class.trim_end_matches("connectorclientconfigoverridepolicy")) {
        Some("all") => Ok(None),
        Some("none") => Ok(Some(Vec::new())),
        Some("principal") => {
            Ok(Some(["security.protocol", "sasl.jaas.config", "sasl.mechanism"].map(String::from).into()))
        }
        Some("allowlist") => Ok(Some(config.checked(&ALLOWLIST)?.unwrap_or_default())),
        _ => Err(Finding::new(POLICY.name(), "expected All, None, Principal or Allowlist")),
    }
}

#[derive(Clone, Default)]
pub struct Clients {
    pub producer: Overrides,
    pub consumer: Overrides,
    pub admin: Overrides,
    /// In place of `connect-<name>`.
    pub group: Option<String>,
    pub most_messages: Option<usize>,
}

impl Clients {
    /// Takes `producer.*` and the like out of the worker's properties.
    pub fn of_worker(settings: &mut Settings, common: &Overrides) -> Result<Self, Vec<Finding>> {
        let mut clients = Self::default();
        // A worker has one Kafka cluster. Templates repeat its address for each client.
        let set_of = |servers: &str| {
            servers.split(',').map(|server| server.trim().replace("localhost", "127.0.0.1")).collect::<BTreeSet<_>>()
        };
        let own = set_of(settings.get("bootstrap.servers").map_or("localhost:9092", String::as_str));
        settings.retain(|key, value| !key.ends_with(".bootstrap.servers") || set_of(value).is_disjoint(&own));
        settings.retain(|key, _| !key.starts_with("admin.listeners"));
        clients.add(settings, "", |key| {
            (key == "group.id").then_some("all sinks would share it. Set it on a connector")
        })?;
        // Then no task needs an admin client of its own.
        clients.admin.retain(|setting| !common.contains(setting));
        Ok(clients)
    }

    /// Takes `producer.override.*` and the like out of a connector's config.
    pub fn of_connector(settings: &mut Settings, site: &Site) -> Result<Self, Vec<Finding>> {
        let mut clients = site.clients.clone();
        let forbids = |key: &str| {
            let is_forbidden = site.overridable.as_ref().is_some_and(|allowed| allowed.iter().all(|own| own != key));
            is_forbidden.then_some("the worker's connector.client.config.override.policy does not allow it")
        };
        clients.add(settings, "override.", forbids).map(|()| clients)
    }

    fn add(
        &mut self,
        settings: &mut Settings,
        infix: &str,
        forbids: impl Fn(&str) -> Option<&'static str>,
    ) -> Result<(), Vec<Finding>> {
        let Self { producer, consumer, admin, group, most_messages } = self;
        let mut all = Vec::new();
        for (role, overrides) in [("producer", producer), ("consumer", consumer), ("admin", admin)] {
            let prefix = format!("{role}.{infix}");
            let (mut own, mut findings) = (take_prefixed(settings, &prefix), Vec::new());
            own.retain(|key, _| forbids(key).map(|why| findings.push(Finding::new(key, why))).is_none());
            if role == "consumer" {
                *group = own.remove("group.id").map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
                match Config::new(own.remove_entry(MOST_MESSAGES.name()).into_iter().collect()).checked(&MOST_MESSAGES)
                {
                    Ok(most) => *most_messages = most.map(|most| most as usize).or(*most_messages),
                    Err(finding) => findings.push(finding),
                }
            }
            overrides.extend(translate(&own).map_err(|refused| findings.extend(refused)).unwrap_or_default());
            all.extend(prefixed(&prefix, "", findings));
        }
        if all.is_empty() { Ok(()) } else { Err(all) }
    }
}
