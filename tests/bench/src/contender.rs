//! The two workers, and the same connector in each one's terms: Debezium JSON without schemas, and lz4.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidewire_testbed::{Database, Endpoints, Sql, Worker, debezium_source, start_connect_with_debezium, wait_for};

use crate::Job;

/// From a topic prefix and a database.
type Configure = dyn Fn(&str, &str, Job) -> Value;

pub struct Contender {
    pub name: &'static str,
    pub worker: Worker,
    mysql: Database,
    config: Box<Configure>,
}

impl Contender {
    /// With its defaults, transactions among them.
    pub fn tidewire(servers: &Endpoints, race: &str) -> Result<Self> {
        Self::of_ours("Tidewire", "debezium-json", "", servers, race)
    }

    /// The same, with the same format's code in a process of its own.
    pub fn with_executable_format(servers: &Endpoints, race: &str) -> Result<Self> {
        let plugins = format!("plugin.path={}", std::env::current_exe()?.with_file_name("").display());
        Self::of_ours("Executable", "served-debezium-json", &plugins, servers, race)
    }

    fn of_ours(
        name: &'static str,
        format: &'static str,
        properties: &str,
        servers: &Endpoints,
        race: &str,
    ) -> Result<Self> {
        let binary = std::env::current_exe()?.with_file_name("tidewire");
        let worker = Worker::start_tidewire(&binary, &servers.kafka, &format!("{race}-{name}"), properties)?;
        let mysql = servers.mysql.clone();
        let config = move |prefix: &str, database: &str, job| {
            let mut config = mysql.tidewire_source(database);
            config["topic.prefix"] = json!(prefix);
            config["value.converter"] = json!(format);
            config["scan.startup.mode"] = json!(if job == Job::Snapshot { "initial" } else { "latest-offset" });
            config
        };
        Ok(Self { name, worker, mysql: servers.mysql.clone(), config: Box::new(config) })
    }

    /// Tuned for throughput, and with no transactions.
    pub fn debezium(servers: &Endpoints, race: &str) -> Result<Self> {
        let worker = start_connect_with_debezium(&servers.kafka, &format!("{race}-connect"))?;
        let endpoints = servers.clone();
        let config = move |prefix: &str, database: &str, job| {
            let mut config = debezium_source(&endpoints, prefix, database);
            for (key, value) in [
                ("snapshot.mode", if job == Job::Snapshot { "initial" } else { "no_data" }),
                ("max.batch.size", "8192"),
                ("max.queue.size", "32768"),
                ("poll.interval.ms", "5"),
                // Or a long pause makes it reconnect, and repeat part of a transaction.
                ("connect.keep.alive", "false"),
                ("decimal.handling.mode", "string"),
                ("extended.headers.enabled", "false"),
                ("producer.override.batch.size", "1000000"),
                ("producer.override.linger.ms", "5"),
                ("producer.override.compression.type", "lz4"),
            ] {
                config[key] = json!(value);
            }
            config
        };
        Ok(Self { name: "Debezium", worker, mysql: servers.mysql.clone(), config: Box::new(config) })
    }

    fn prefix(&self, connector: &str) -> String {
        format!("{}-{connector}", self.name)
    }

    pub fn topic(&self, connector: &str, database: &str) -> String {
        format!("{}.{database}.orders", self.prefix(connector))
    }

    pub fn create(&self, connector: &str, database: &str, job: Job) -> Result<()> {
        self.worker.rest.create(connector, &(self.config)(&self.prefix(connector), database, job)).map(drop)
    }

    /// A snapshot that sends every table to one topic, so that the broker's time to create thousands is not counted.
    pub fn create_routed(&self, database: &str, topic: &str) -> Result<()> {
        let mut config = (self.config)(&self.prefix(database), database, Job::Snapshot);
        if config["connector.class"] == "oceanbase-cdc" {
            config["topic"] = json!(topic);
        } else {
            config["transforms"] = json!("route");
            config["transforms.route.type"] = json!("org.apache.kafka.connect.transforms.RegexRouter");
            config["transforms.route.regex"] = json!(format!(r".*\.{database}\..*"));
            config["transforms.route.replacement"] = json!(topic);
        }
        self.worker.rest.create(database, &config).map(drop)
    }

    /// Pauses it only once it is following the log.
    pub fn create_paused_stream(&self, sql: &mut Sql, name: &str) -> Result<()> {
        let dumps = "SELECT IFNULL(MAX(id), 0) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
        let latest: u64 = sql.value(dumps)?;
        self.create(name, name, Job::Stream)?;
        wait_for(&format!("{} to ask {} for its log", self.name, self.mysql), || {
            ensure!(sql.value::<u64>(dumps)? > latest, "it has not");
            Ok(())
        })?;
        self.worker.rest.pause(name)
    }
}
