//! Apache Kafka, as one broker that is its own controller.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::process::run;
use crate::{Process, free_port, install, tools};

/// The jars of the broker and of Kafka Connect.
pub(crate) fn libraries() -> Result<PathBuf> {
    tools::maven_package(
        "kafka-4.4.0",
        &[
            "org.apache.kafka:kafka_2.13:4.4.0",
            "org.apache.kafka:kafka-tools:4.4.0",
            "org.apache.kafka:connect-runtime:4.4.0",
            "org.apache.kafka:connect-json:4.4.0",
            "org.apache.kafka:connect-transforms:4.4.0",
            "org.slf4j:slf4j-simple:1.7.36",
        ],
    )
}

pub struct Kafka {
    process: Process,
    address: String,
    directory: TempDir,
}

impl Kafka {
    pub fn start() -> Result<Self> {
        let directory = install::scratch()?;
        let (address, controller) = (format!("127.0.0.1:{}", free_port()?), format!("127.0.0.1:{}", free_port()?));
        let settings = format!(
            "process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{address},CONTROLLER://{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{controller}
log.dirs=data
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
group.initial.rebalance.delay.ms=0
log.segment.delete.delay.ms=1000
"
        );
        fs::write(directory.path().join("server.properties"), settings)?;
        let format = ["kafka.tools.StorageTool", "format", "-t", "dGlkZXdpcmUtdGVzdGJlZA", "-c", "server.properties"];
        run(tools::java(&libraries()?)?.args(format).current_dir(&directory))?;
        Ok(Self { process: launch(&directory, &address)?, address, directory })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it again after [`Self::kill`], with the same data and address.
    pub fn revive(&mut self) -> Result<()> {
        self.process = launch(&self.directory, &self.address)?;
        Ok(())
    }
}

fn launch(directory: &TempDir, address: &str) -> Result<Process> {
    let log = directory.path().join("kafka.log");
    fs::write(&log, "")?;
    let mut command = tools::java(&libraries()?)?;
    command.args(["-Xmx1g", "kafka.Kafka", "server.properties"]).current_dir(directory);
    let mut process = Process::start("Kafka", &mut command, &log)?;
    process.wait_until_ready(|| {
        ensure!(fs::read_to_string(&log)?.contains("Kafka Server started"), "it has not logged its start");
        Ok(TcpStream::connect(address).map(drop)?)
    })?;
    Ok(process)
}
