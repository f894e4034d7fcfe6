//! What one test owns on the shared servers.

use std::path::Path;

use tidewire_testbed::{Database, Endpoints, Sql};

use super::*;

pub struct Scene {
    /// Of its database on both servers, and of its worker group. Its topics begin with it.
    pub name: String,
    pub servers: Endpoints,
    pub source: Sql,
    pub target: Sql,
    pub kafka: Broker,
}

impl Scene {
    /// Creates the same tables on the binlog server and on OceanBase.
    pub fn new(tables: &str) -> Result<Self> {
        Self::on(Endpoints::find()?, tables)
    }

    pub fn on(servers: Endpoints, tables: &str) -> Result<Self> {
        let name = format!("t{:x}", fastrand::u64(..));
        let (mut source, mut target) = (servers.mysql.connect()?, servers.oceanbase.connect()?);
        for sql in [&mut source, &mut target] {
            sql.run(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4; USE {name}; {tables}"))?;
        }
        Ok(Self { name, kafka: Broker::new(&servers.kafka), servers, source, target })
    }

    pub fn worker(&self) -> Result<Worker> {
        self.worker_with("")
    }

    pub fn worker_with(&self, properties: &str) -> Result<Worker> {
        Worker::start_tidewire(Path::new(BINARY), &self.servers.kafka, &self.name, properties)
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{0}.{0}.{table}", self.name)
    }

    /// A sink's consumer group is named after it, so its name must be this test's own.
    pub fn sink_name(&self) -> String {
        format!("{}-sink", self.name)
    }

    pub fn sink_group(&self) -> String {
        format!("connect-{}", self.sink_name())
    }

    pub fn source_config(&self, more: Value) -> Value {
        with(with(self.servers.mysql.tidewire_source(&self.name), json!({"topic.prefix": self.name})), more)
    }

    pub fn sink_config(&self, more: Value) -> Value {
        self.sink_config_for(&self.servers.oceanbase, more)
    }

    pub fn sink_config_for(&self, server: &Database, more: Value) -> Value {
        let config = json!({
            "connector.class": "oceanbase",
            "topics.regex": format!(r"{}\..*", self.name),
            "url": server.jdbc_url(&self.name),
            "username": server.user,
            "password": server.password,
        });
        with(config, more)
    }

    /// Waits until `query` gives the same rows on both servers, and returns how many.
    pub fn converge(&mut self, worker: &Worker, query: &str) -> Result<usize> {
        let outcome = wait_for("the target to equal the source", || {
            let statuses = worker.rest.get("/connectors?expand=status")?.to_string();
            if statuses.contains("FAILED") {
                return Ok(Err(anyhow::anyhow!("a task failed: {statuses}")));
            }
            self.source.same_rows(&mut self.target, query).map(Ok)
        });
        outcome.flatten()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for sql in [&mut self.source, &mut self.target] {
            let _ = sql.run(&format!("DROP DATABASE {}", self.name));
        }
    }
}
