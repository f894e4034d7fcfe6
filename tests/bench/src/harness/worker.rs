//! Tidewire's and Debezium's workers, and an equivalent source config for each: Debezium JSON without schemas, and lz4.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidewire_testbed::{Database, Endpoints, Sql, Worker, debezium_source, start_connect_with_debezium, wait_for};

use crate::options::Job;

pub const TIDEWIRE: &str = "Tidewire";
pub const DEBEZIUM: &str = "Debezium";

pub struct BenchWorker {
    pub name: &'static str,
    pub worker: Worker,
    /// Options that override each source's config.
    pub options: Value,
    /// The server whose log Tidewire reads. Debezium always reads MySQL's.
    source: Database,
    servers: Endpoints,
}

impl BenchWorker {
    /// Starts Tidewire with its defaults, which include Kafka transactions.
    pub fn tidewire(servers: &Endpoints, job_name: &str) -> Result<Self> {
        Self::tidewire_with(TIDEWIRE, "", servers, job_name)
    }

    /// Starts Tidewire with its defaults, for sources that read the engine's redo log.
    pub fn tidewire_on_redo(servers: &Endpoints, job_name: &str) -> Result<Self> {
        Self::tidewire_on(TIDEWIRE, &servers.oceanbase, servers, job_name)
    }

    /// Starts Tidewire with its defaults under another name, for sources that read the redo log of `source`.
    pub fn tidewire_on(name: &'static str, source: &Database, servers: &Endpoints, job_name: &str) -> Result<Self> {
        Ok(Self {
            source: source.clone(),
            ..Self::tidewire_with(name, "", servers, job_name)?
        })
    }

    pub fn tidewire_with(name: &'static str, properties: &str, servers: &Endpoints, job_name: &str) -> Result<Self> {
        let binary = std::env::current_exe()?.with_file_name("tidewire");
        let worker = Worker::start_tidewire(&binary, &servers.kafka, &prefix(name, job_name), properties)?;
        Ok(Self {
            name,
            worker,
            options: json!({}),
            source: servers.mysql.clone(),
            servers: servers.clone(),
        })
    }

    /// Starts Debezium, tuned for throughput and without Kafka transactions.
    pub fn debezium(servers: &Endpoints, job_name: &str) -> Result<Self> {
        let worker = start_connect_with_debezium(&servers.kafka, &prefix(DEBEZIUM, job_name))?;
        let options = json!({
            "max.batch.size": 8192,
            "max.queue.size": 32768,
            "poll.interval.ms": 5,
            // With keep-alive, a long pause makes Debezium reconnect and repeat part of a transaction.
            "connect.keep.alive": false,
            "decimal.handling.mode": "string",
            "extended.headers.enabled": false,
            "producer.override.batch.size": 1_000_000,
            "producer.override.linger.ms": 5,
            "producer.override.compression.type": "lz4",
        });
        Ok(Self {
            name: DEBEZIUM,
            worker,
            options,
            source: servers.mysql.clone(),
            servers: servers.clone(),
        })
    }

    /// Starts Tidewire, and also Debezium unless `is_alone` is set.
    pub fn both(servers: &Endpoints, job_name: &str, is_alone: bool) -> Result<Vec<Self>> {
        let mut workers = vec![Self::tidewire(servers, job_name)?];
        if !is_alone {
            workers.push(Self::debezium(servers, job_name)?);
        }
        Ok(workers)
    }

    pub fn topic(&self, connector: &str, database: &str) -> String {
        topic_of(self.name, connector, database)
    }

    /// Creates a source. In jobs with many tables, all tables go to one topic, so that the broker's time to create
    /// thousands of topics is not counted.
    pub fn create(&self, connector: &str, database: &str, job: Job) -> Result<()> {
        let prefix = prefix(self.name, connector);
        let topic = self.topic(connector, database);
        let is_snapshot = matches!(job, Job::Snapshot | Job::ManyTables);
        let (mut config, start, routing) = if self.name == DEBEZIUM {
            (
                debezium_source(&self.servers, &prefix, database),
                json!({"snapshot.mode": if is_snapshot { "initial" } else { "no_data" }}),
                json!({
                    "transforms": "route",
                    "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
                    "transforms.route.regex": format!(r".*\.{database}\..*"),
                    "transforms.route.replacement": topic,
                }),
            )
        } else {
            (
                self.source.tidewire_source(database),
                json!({
                    "topic.prefix": prefix,
                    "scan.startup.mode": if is_snapshot { "initial" } else { "latest-offset" },
                    // Debezium has no TLS either.
                    "database.ssl.mode": "disabled",
                }),
                json!({"topic": topic}),
            )
        };
        let mut overrides = vec![&start, &self.options];
        if matches!(job, Job::ManyTables | Job::ThousandTables) {
            overrides.push(&routing);
        }
        for (key, value) in overrides.into_iter().filter_map(Value::as_object).flatten() {
            config[key] = value.clone();
        }
        self.worker.rest.create(connector, &config).map(drop)
    }

    /// Creates a source, and waits until it is following the log.
    pub fn create_stream(&self, sql: &mut Sql, (connector, database): (&str, &str), job: Job) -> Result<()> {
        let dumps = "SELECT IFNULL(MAX(id), 0) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
        let latest: u64 = sql.value(dumps)?;
        self.create(connector, database, job)?;
        wait_for(&format!("{} to follow the log", self.name), || {
            let task = self.worker.rest.task(connector)?;
            let is_following = match self.name {
                DEBEZIUM => sql.value::<u64>(dumps)? > latest,
                _ => task["progress"]["phase"] == "streaming",
            };
            ensure!(is_following, "it is {task}");
            Ok(())
        })
    }
}

pub fn topic_of(product: &str, connector: &str, database: &str) -> String {
    format!("{}.{database}.orders", prefix(product, connector))
}

fn prefix(product: &str, name: &str) -> String {
    format!(
        "{}-{name}",
        product.replace(|character: char| !character.is_alphanumeric(), "")
    )
}
