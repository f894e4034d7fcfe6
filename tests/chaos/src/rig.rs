//! The servers, the proxies in front of them, and three workers.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tidewire_relay::Relay;
use tidewire_testbed::{DatabaseServer, Engine, Kafka, KafkaProxy, Proxy, Rest, Worker, free_port, start_mysql};

use crate::Sabotage;

const WORKERS: usize = 3;

pub struct Rig {
    pub workers: Vec<Worker>,
    pub kafka: Kafka,
    pub to_kafka: KafkaProxy,
    pub source: Engine,
    /// Only to make the source's log.
    pub mysql: DatabaseServer,
    pub relay: Relay,
    pub to_source: Proxy,
    pub target: Engine,
    pub to_target: Proxy,
    settings: &'static str,
    /// Of the workers that have been replaced.
    logs: TempDir,
}

impl Rig {
    pub fn start(kafka: &str, sabotage: Option<Sabotage>) -> Result<Self> {
        eprintln!("Starting Kafka {kafka}, two of OceanBase's engines, a log for the first, and {WORKERS} workers");
        let (kafka, source, mysql, target) =
            (Kafka::start_release(kafka)?, Engine::start()?, start_mysql()?, Engine::start()?);
        let relay = Relay::start(&source.database, &mysql.database, "bank")?;
        let mut rig = Self {
            workers: Vec::new(),
            to_kafka: KafkaProxy::start(kafka.address())?,
            to_source: Proxy::start(&relay.database)?,
            to_target: Proxy::start(&target.database)?,
            settings: if sabotage == Some(Sabotage::Source) { "exactly.once.source.support=disabled" } else { "" },
            logs: tempfile::Builder::new().prefix("tidewire-chaos").tempdir()?,
            kafka,
            source,
            mysql,
            relay,
            target,
        };
        rig.workers = (0..WORKERS).map(|_| rig.start_worker(free_port()?)).collect::<Result<_>>()?;
        Ok(rig)
    }

    fn start_worker(&self, port: u16) -> Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("tidewire"));
        Worker::start("Tidewire", command.arg("run"), (&self.to_kafka.address, "bank", port), self.settings)
    }

    /// At a new address, the others must wait for the old worker's session to end.
    pub fn replace_worker(&mut self, index: usize, keeps_address: bool) -> Result<()> {
        let old_port = self.workers[index].id().rsplit(':').next().context("no port")?.parse()?;
        let new = self.start_worker(if keeps_address { old_port } else { free_port()? })?;
        ensure_no_panic(&self.workers[index])?;
        self.save_log(index)?;
        self.workers[index] = new;
        Ok(())
    }

    /// The others would take over from one that had crashed, and hide that.
    pub fn ensure_workers_are_sound(&self) -> Result<()> {
        self.workers.iter().try_for_each(|worker| {
            ensure_no_panic(worker)?;
            worker.rest.get("/").map(drop).with_context(|| format!("the worker {} has died", worker.id()))
        })
    }

    pub fn rest(&self) -> &Rest {
        &self.workers[0].rest
    }

    fn save_log(&self, index: usize) -> Result<()> {
        let mut file = File::options().create(true).append(true).open(self.logs.path().join(format!("{index}.log")))?;
        Ok(writeln!(file, "The worker {}:\n{}", self.workers[index].id(), self.workers[index].process.log())?)
    }

    pub fn keep_logs(&mut self) -> PathBuf {
        (0..self.workers.len()).for_each(|index| drop(self.save_log(index)));
        self.logs.disable_cleanup(true);
        Path::to_owned(self.logs.path())
    }
}

fn ensure_no_panic(worker: &Worker) -> Result<()> {
    ensure!(!worker.process.log().contains("panicked"), "the worker {} has panicked", worker.id());
    Ok(())
}
