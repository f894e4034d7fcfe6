//! The databases, topics and workers that one test owns on the shared servers.

use std::net::TcpListener;
use std::process::Command;
use std::sync::Mutex;

use tidewire_relay::{ClusterPlan, Mirror, RedoCluster, Relay};
use tidewire_testbed::{Database, Endpoints, Proxy, Sql, example_connector, free_port};

use super::*;

/// How a source gets its changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The source reads MySQL's binlog.
    Direct,
    /// The source reads MySQL's binlog through the relay, in the dialect of OceanBase's Binlog Service.
    Relayed,
    /// The source reads the redo log of OceanBase's engine.
    Redo,
}

/// One test's databases, which are dropped with it, and its connections to the shared servers.
pub struct Fixture {
    /// The name of the test's database on both servers, and of its worker group. Its topics begin with this name.
    pub name: String,
    /// The database that sinks write to. Its name differs from the source's only if both are on one server.
    pub target_database: String,
    pub servers: Endpoints,
    pub source: Sql,
    pub target: Sql,
    pub kafka: Broker,
    source_server: Database,
    relay: Option<Relay>,
    /// The options that make sources choose the right log.
    log_options: Value,
    /// The REST ports that this test's workers have used.
    ports: Mutex<Vec<u16>>,
}

impl Fixture {
    /// Creates the same tables on the binlog server and on OceanBase.
    pub fn new(tables: &str) -> Result<Self> {
        Self::on(Endpoints::find()?, tables)
    }

    /// Creates the same tables on the MySQL and on the OceanBase of `servers`.
    pub fn on(servers: Endpoints, tables: &str) -> Result<Self> {
        Self::between(servers.mysql.clone(), "", servers, tables)
    }

    /// Creates the same tables in two databases of the engine. Sources read its redo log.
    pub fn on_redo(servers: Endpoints, tables: &str) -> Result<Self> {
        Self::between(servers.oceanbase.clone(), "_copy", servers, tables)
    }

    fn between(source_server: Database, target_suffix: &str, servers: Endpoints, tables: &str) -> Result<Self> {
        let name = format!("t{:x}", fastrand::u64(..));
        let target_database = format!("{name}{target_suffix}");
        let mut source = source_server.connect()?;
        let mut target = servers.oceanbase.connect()?;
        // The engine's default timeout of ten seconds is too short for DDL on a busy machine.
        let set_query_timeout = "SET ob_query_timeout = 300000000";
        target.run(set_query_timeout)?;
        if source_server.rpc_port.is_some() {
            source.run(set_query_timeout)?;
        }
        for (sql, database) in [(&mut source, &name), (&mut target, &target_database)] {
            sql.run(&format!(
                "CREATE DATABASE {database} CHARACTER SET utf8mb4; USE {database}; {tables}"
            ))?;
        }
        Ok(Self {
            name,
            target_database,
            kafka: Broker::new(&servers.kafka),
            servers,
            source,
            target,
            source_server,
            relay: None,
            log_options: json!({}),
            ports: Mutex::default(),
        })
    }

    /// Creates the same tables for the source and for the target.
    pub fn of_both(route: Route, tables: &str) -> Result<Self> {
        if route == Route::Redo {
            Self::on_redo(Endpoints::find()?, tables)
        } else {
            Self::new(tables)?.with_route(route)
        }
    }

    /// Creates the tables on the source's server alone.
    pub fn of_source(route: Route, tables: &str) -> Result<Self> {
        let mut fixture = if route == Route::Redo {
            Self::on_redo(Endpoints::find()?, "DO 0")?
        } else {
            Self::new("DO 0")?
        };
        fixture.source.run(tables)?;
        fixture.with_route(route)
    }

    /// Creates the same tables in two databases of the engine. Sources read its redo log from a simulated cluster.
    pub fn on_cluster(plan: ClusterPlan, tables: &str) -> Result<(Self, RedoCluster)> {
        let servers = Endpoints::find()?;
        let mut fixture = Self::on_redo(servers, tables)?;
        let cluster = RedoCluster::start(&fixture.servers.oceanbase, plan)?;
        fixture.source_server = cluster.database.clone();
        Ok((fixture, cluster))
    }

    /// Returns the server that sources connect to.
    pub fn source_server(&self) -> &Database {
        self.relay.as_ref().map_or(&self.source_server, |relay| &relay.database)
    }

    /// Makes sources connect through a relay, if `route` is the relayed one.
    pub fn with_route(mut self, route: Route) -> Result<Self> {
        if route == Route::Relayed {
            self.relay = Some(Relay::start(&self.servers.mysql, &self.servers.mysql, &self.name)?);
        }
        Ok(self)
    }

    /// Creates a fixture whose sources query OceanBase's engine, which is `target` here. They read the relay's log of
    /// what the returned mirror writes.
    pub fn mirrored(tables: &str) -> Result<(Self, Mirror)> {
        let mut fixture = Self::new(tables)?;
        let Endpoints { mysql, oceanbase, .. } = &fixture.servers;
        fixture.relay = Some(Relay::start(oceanbase, mysql, &fixture.name)?);
        let mirror = Mirror::new(oceanbase, mysql, &fixture.name)?;
        Ok((fixture, mirror))
    }

    /// Does the same as [`Self::mirrored`], except on the redo route. There, sources read the engine's own log, and
    /// only their SQL goes through the relay.
    pub fn mirrored_for(route: Route, tables: &str) -> Result<(Self, Mirror)> {
        let (mut fixture, mirror) = Self::mirrored(tables)?;
        if route == Route::Redo {
            fixture.log_options = json!({"scan.log": "redo", "rpc-port": fixture.servers.oceanbase.rpc_port()?});
        }
        Ok((fixture, mirror))
    }

    /// Starts a proxy for the port on which the engine serves its redo log.
    pub fn rpc_proxy(&self) -> Result<Proxy> {
        Proxy::start(&Database {
            port: self.source_server.rpc_port()?,
            ..self.source_server.clone()
        })
    }

    /// Returns a Unix time in milliseconds that is after all earlier statements on the source's server, and before all
    /// later ones.
    pub fn time_boundary(&mut self) -> Result<i64> {
        self.source.run("DO SLEEP(0.003)")?;
        let millis = self.source.value("SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)")?;
        self.source.run("DO SLEEP(0.003)").map(|()| millis)
    }

    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().expect("a relayed fixture")
    }

    pub fn worker(&self) -> Result<Worker> {
        self.worker_with("")
    }

    pub fn worker_with(&self, properties: &str) -> Result<Worker> {
        self.worker_by(Command::new(BINARY).arg("run"), properties)
    }

    /// Starts a worker with `command`. It reuses the address of a worker that has ended, as a restart would, so it need
    /// not wait for that worker's session to time out.
    pub fn worker_by(&self, command: &mut Command, properties: &str) -> Result<Worker> {
        let mut ports = self.ports.lock().unwrap();
        let vacant = ports
            .iter()
            .copied()
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let port = match vacant {
            Some(port) => port,
            None => {
                let port = free_port()?;
                ports.push(port);
                port
            }
        };
        Worker::start("Tidewire", command, (&self.servers.kafka, &self.name, port), properties)
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{0}.{0}.{table}", self.name)
    }

    /// Returns a sink name that no other test uses. That matters because a sink's consumer group is named after the
    /// sink.
    pub fn sink_name(&self) -> String {
        format!("{}-sink", self.name)
    }

    pub fn sink_group(&self) -> String {
        format!("connect-{}", self.sink_name())
    }

    pub fn source_config(&self, more: Value) -> Value {
        let config = with(
            self.source_server().tidewire_source(&self.name),
            json!({"topic.prefix": self.name}),
        );
        with(with(config, self.log_options.clone()), more)
    }

    pub fn sink_config(&self, more: Value) -> Value {
        self.sink_config_for(&self.servers.oceanbase, more)
    }

    pub fn sink_config_for(&self, server: &Database, more: Value) -> Value {
        let config = json!({
            "connector.class": "oceanbase",
            "topics.regex": format!(r"{}\..*", self.name),
            "url": server.jdbc_url(&self.target_database),
            "username": server.user,
            "password": server.password,
        });
        with(config, more)
    }

    /// Returns the options for Avro with the shared registry.
    pub fn avro(&self) -> Value {
        json!({"value.converter": "avro", "value.converter.schema.registry.url": self.servers.registry})
    }

    /// Starts a worker with a source named `source`, whose config also has the options in `more`.
    pub fn capture(&self, more: Value) -> Result<Worker> {
        let worker = self.worker()?;
        worker.rest.create("source", &self.source_config(more))?;
        Ok(worker)
    }

    /// Creates one of the connectors in `config-examples/`, with this test's own database and topics.
    pub fn create_example(&self, worker: &Worker, name: &str) -> Result<()> {
        let mut config = example_connector(name, &self.servers.oceanbase)?["config"].clone();
        for (key, value) in config
            .as_object_mut()
            .unwrap()
            .iter_mut()
            .filter(|(_, value)| value.is_string())
        {
            let text = value.as_str().unwrap();
            *value = json!(if key.starts_with("topic") {
                self.topic(text)
            } else {
                text.replace("sales", &self.name)
            });
        }
        worker.rest.create(&format!("{}-{name}", self.name), &config).map(drop)
    }

    pub fn tail(&self, more: Value) -> Result<Tail> {
        Tail::start(&self.source_config(more))
    }

    /// Waits until a table's topic has at least `count` records, and returns its committed changes without the
    /// tombstones.
    pub fn changes(&self, table: &str, count: usize) -> Result<Vec<Value>> {
        let records = self.kafka.wait_for_records(&self.topic(table), count)?.into_iter();
        Ok(records
            .map(|record| record.value)
            .filter(|value| !value.is_null())
            .collect())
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

impl Drop for Fixture {
    fn drop(&mut self) {
        for (sql, database) in [
            (&mut self.source, &self.name),
            (&mut self.target, &self.target_database),
        ] {
            let _ = sql.run(&format!("DROP DATABASE {database}"));
        }
    }
}
