//! The servers, the proxies in front of them, and three workers.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;
use tidewire_relay::{ClusterPlan, RedoCluster, Relay, Release};
use tidewire_testbed::{
    Database, DatabaseServer, Engine, Kafka, KafkaProxy, Proxy, Rest, Worker, free_port, keep_redo_log, start_mysql,
};

use crate::sabotage::Sabotage;

const WORKERS: usize = 3;

/// Where the source reads its changes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Log {
    /// The engine's own redo log.
    Redo,
    /// The redo log of a simulated cluster, which deals the engine's log out to several streams and servers.
    Cluster,
    /// A binlog in the dialect of OceanBase's Binlog Service.
    Binlog,
}

/// The substitute for OceanBase's Binlog Service.
pub struct Binlog {
    /// The MySQL server that repeats the engine's transactions, only to produce a binlog.
    pub mysql: DatabaseServer,
    pub relay: Relay,
}

impl Binlog {
    fn start(engine: &Database) -> Result<Self> {
        let mysql = start_mysql()?;
        Ok(Self {
            relay: Relay::start(engine, &mysql.database, "bank")?,
            mysql,
        })
    }
}

pub struct Environment {
    pub workers: Vec<Worker>,
    pub kafka: Kafka,
    pub to_kafka: KafkaProxy,
    pub source: Engine,
    /// The source reads the redo log if this is `None`.
    pub binlog: Option<Binlog>,
    pub cluster: Option<RedoCluster>,
    pub to_source: Proxy,
    pub to_source_rpc: Proxy,
    pub target: Engine,
    pub to_target: Proxy,
    settings: &'static str,
    /// The directory with the logs of workers that have been replaced.
    logs: TempDir,
}

impl Environment {
    pub fn start(kafka: &str, log: Log, seed: u64, sabotage: Option<Sabotage>) -> Result<Self> {
        eprintln!("Starting Kafka {kafka}, two of OceanBase's engines, and {WORKERS} workers");
        let kafka = if kafka == Kafka::RELEASE {
            Kafka::start()?
        } else {
            Kafka::start_release(kafka)?
        };
        let source = Engine::start()?;
        let target = Engine::start()?;
        keep_redo_log(&source.database)?;
        let (mut binlog, mut cluster) = (None, None);
        let sql_port = match log {
            Log::Redo => &source.database,
            Log::Cluster => {
                let plan = ClusterPlan {
                    seed,
                    user_streams: 4,
                    release: [Release::V4_2, Release::V4_3, Release::V4_4][seed as usize % 3],
                    is_eventful: true,
                };
                &cluster.insert(RedoCluster::start(&source.database, plan)?).database
            }
            Log::Binlog => &binlog.insert(Binlog::start(&source.database)?).relay.database,
        };
        let mut environment = Self {
            workers: Vec::new(),
            to_kafka: KafkaProxy::start(kafka.address())?,
            to_source: Proxy::start(sql_port)?,
            to_source_rpc: Proxy::start_for_rpc(&source.database)?,
            to_target: Proxy::start(&target.database)?,
            settings: if sabotage == Some(Sabotage::Source) {
                "exactly.once.source.support=disabled"
            } else {
                ""
            },
            logs: tempfile::Builder::new().prefix("tidewire-chaos").tempdir()?,
            kafka,
            source,
            binlog,
            cluster,
            target,
        };
        environment.workers = (0..WORKERS)
            .map(|_| environment.start_worker(free_port()?))
            .collect::<Result<_>>()?;
        Ok(environment)
    }

    pub fn log(&self) -> Log {
        match (&self.binlog, &self.cluster) {
            (Some(_), _) => Log::Binlog,
            (_, Some(_)) => Log::Cluster,
            _ => Log::Redo,
        }
    }

    pub fn cluster(&self) -> Result<&RedoCluster> {
        self.cluster.as_ref().context("this run has no simulated cluster")
    }

    pub fn relay(&self) -> Result<&Relay> {
        Ok(&self.binlog.as_ref().context("this run has no binlog")?.relay)
    }

    /// Returns the source's login, with the addresses of the proxies for both of its ports.
    pub fn proxied_source(&self) -> Database {
        Database {
            rpc_port: Some(self.to_source_rpc.database.port),
            ..self.to_source.database.clone()
        }
    }

    fn start_worker(&self, port: u16) -> Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("tidewire"));
        Worker::start(
            "Tidewire",
            command.arg("run"),
            (&self.to_kafka.address, "bank", port),
            self.settings,
        )
    }

    /// Starts a worker in place of one that has ended. If it gets a new address, the others must wait for the old
    /// worker's session to time out.
    pub fn replace_worker(&mut self, index: usize, keeps_address: bool) -> Result<()> {
        let old_port = self.workers[index]
            .id()
            .rsplit(':')
            .next()
            .context("no port")?
            .parse()?;
        let new = self.start_worker(if keeps_address { old_port } else { free_port()? })?;
        ensure_no_panic(&self.workers[index])?;
        self.save_log(index)?;
        self.workers[index] = new;
        Ok(())
    }

    /// Fails if a worker has panicked or died. The other workers would take over its tasks and hide that.
    pub fn ensure_workers_are_healthy(&self) -> Result<()> {
        self.workers.iter().try_for_each(|worker| {
            ensure_no_panic(worker)?;
            worker
                .rest
                .get("/")
                .map(drop)
                .with_context(|| format!("the worker {} has died", worker.id()))
        })
    }

    pub fn rest(&self) -> &Rest {
        &self.workers[0].rest
    }

    fn save_log(&self, index: usize) -> Result<()> {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(self.logs.path().join(format!("{index}.log")))?;
        Ok(writeln!(
            file,
            "The worker {}:\n{}",
            self.workers[index].id(),
            self.workers[index].process.log()
        )?)
    }

    pub fn keep_logs(&mut self) -> PathBuf {
        (0..self.workers.len()).for_each(|index| drop(self.save_log(index)));
        self.logs.disable_cleanup(true);
        Path::to_owned(self.logs.path())
    }
}

fn ensure_no_panic(worker: &Worker) -> Result<()> {
    ensure!(
        !worker.process.log().contains("panicked"),
        "the worker {} has panicked",
        worker.id()
    );
    Ok(())
}
