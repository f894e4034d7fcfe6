//! The set of servers that the tests, the demo and the benchmark share.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Database, Engine, Kafka, Process, Registry, install, start_mysql};

const KAFKA: &str = "TIDEWIRE_TEST_KAFKA";
const MYSQL: &str = "TIDEWIRE_TEST_MYSQL";
const OCEANBASE: &str = "TIDEWIRE_TEST_OCEANBASE";
const REGISTRY: &str = "TIDEWIRE_TEST_REGISTRY";

#[derive(Clone)]
pub struct Endpoints {
    pub kafka: String,
    /// The server whose binlog is read.
    pub mysql: Database,
    /// The server that sinks write to.
    pub oceanbase: Database,
    /// The URL of a schema registry's Confluent API.
    pub registry: String,
}

impl Endpoints {
    /// The servers that the environment names, or else those of `cargo xtask up`.
    pub fn find() -> Result<Self> {
        let listing = fs::read_to_string(Self::listing()?).unwrap_or_default();
        let listed = |name: &str| listing.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        let address = |name: &str| {
            external(name).or(listed(name).map(str::to_owned)).with_context(|| {
                format!("no test server: run `cargo xtask test`, or `cargo xtask up` first, or set {name}")
            })
        };
        Ok(Self {
            kafka: address(KAFKA)?,
            mysql: address(MYSQL)?.parse()?,
            oceanbase: address(OCEANBASE)?.parse()?,
            registry: address(REGISTRY)?,
        })
    }

    /// The file in which `cargo xtask up` lists its [`Self::variables`], one `NAME=value` a line.
    pub fn listing() -> Result<PathBuf> {
        Ok(install::cache()?.join("up.env"))
    }

    /// The environment variables that point at these servers, less those that are set already.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let all = [
            (KAFKA, self.kafka.clone()),
            (MYSQL, self.mysql.to_string()),
            (OCEANBASE, self.oceanbase.to_string()),
            (REGISTRY, self.registry.clone()),
        ];
        all.into_iter().filter(|(name, _)| external(name).is_none()).collect()
    }
}

fn external(name: &str) -> Option<String> {
    env::var(name).ok().filter(|address| !address.trim().is_empty())
}

/// A database that is stopped and erased when dropped.
pub struct DatabaseServer {
    pub database: Database,
    pub(crate) _process: Process,
    pub(crate) _directory: TempDir,
}

/// Running servers, stopped and erased when dropped.
pub struct Servers {
    pub endpoints: Endpoints,
    _kafka: Option<Kafka>,
    _registry: Option<Registry>,
    _mysql: Option<DatabaseServer>,
    _engine: Option<Engine>,
}

impl Servers {
    /// Installs and starts each server for which the environment names no other.
    pub fn start() -> Result<Self> {
        let (address, kafka) = match external(KAFKA) {
            Some(address) => (address, None),
            None => Kafka::start().map(|kafka| (kafka.address().to_owned(), Some(kafka)))?,
        };
        let (url, registry) = match external(REGISTRY) {
            Some(url) => (url, None),
            None => Registry::start().map(|registry| (registry.url.clone(), Some(registry)))?,
        };
        let named = |name: &str| external(name).map(|url| url.parse().with_context(|| format!("cannot read {name}")));
        let (mysql, mysql_server) = match named(MYSQL) {
            Some(database) => (database?, None),
            None => start_mysql().map(|server| (server.database.clone(), Some(server)))?,
        };
        let (oceanbase, engine) = match named(OCEANBASE) {
            Some(database) => (database?, None),
            None => Engine::start().map(|engine| (engine.database.clone(), Some(engine)))?,
        };
        Ok(Self {
            endpoints: Endpoints { kafka: address, mysql, oceanbase, registry: url },
            _registry: registry,
            _kafka: kafka,
            _mysql: mysql_server,
            _engine: engine,
        })
    }
}
