//! Apache Kafka, as one broker that is its own controller.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::process::run;
use crate::{Certificates, Process, free_port, install, tools};

/// The jars of the broker and of Kafka Connect.
pub(crate) fn libraries() -> Result<PathBuf> {
    let parts = ["kafka_2.13", "kafka-tools", "connect-runtime", "connect-json", "connect-transforms"];
    install_parts("kafka", "4.4.0", &parts)
}

fn install_parts(package: &str, release: &str, parts: &[&str]) -> Result<PathBuf> {
    let parts = Vec::from_iter(parts.iter().map(|part| format!("org.apache.kafka:{part}:{release}")));
    let artifacts = Vec::from_iter(parts.iter().map(String::as_str).chain(["org.slf4j:slf4j-simple:1.7.36"]));
    tools::maven_package(&format!("{package}-{release}"), &artifacts)
}

pub struct Kafka {
    process: Process,
    address: String,
    directory: TempDir,
    libraries: PathBuf,
}

impl Kafka {
    /// The release for a broker that is to be killed. Those from 4.3.0 to 4.4.0 can lose the end of a transaction as they
    /// start again (KAFKA-20734).
    pub const CRASH_SAFE: &str = "4.2.2";

    pub fn start() -> Result<Self> {
        Self::start_with(libraries()?, "", "", &[])
    }

    pub fn start_release(release: &str) -> Result<Self> {
        Self::start_with(install_parts("broker", release, &["kafka_2.13"])?, "", "", &[])
    }

    /// It listens by SASL_SSL and by mutual TLS too, at the addresses that are returned. The users `plain` and `scram` have
    /// the certificates' password. Only its plain listener needs no ACLs.
    pub fn start_secure(certificates: &Certificates) -> Result<(Self, [String; 2])> {
        let [sasl, tls] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        let (password, [key, trust]) =
            (Certificates::PASSWORD, ["server.p12", "trust.p12"].map(|name| certificates.path(name)));
        let settings = format!(
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
ssl.keystore.location={key}
ssl.keystore.password={password}
ssl.truststore.location={trust}
ssl.truststore.password={password}
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_plain=\"{password}\";
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:CN=client;User:plain
"
        );
        let scram = format!("SCRAM-SHA-512=[name=scram,password={password}]");
        Ok((
            Self::start_with(
                libraries()?,
                &format!(",SASL_SSL://{sasl},SSL://{tls}"),
                &settings,
                &["--add-scram", &scram],
            )?,
            [sasl, tls],
        ))
    }

    /// Allows the user `scram` what `arguments` of `kafka-acls` say, on resources with those prefixes.
    pub fn grant(&self, arguments: &str) -> Result<()> {
        let mut command = tools::java(&self.libraries)?;
        command.args(["org.apache.kafka.tools.AclCommand", "--bootstrap-server", &self.address, "--add"]);
        run(command
            .args(["--allow-principal", "User:scram", "--resource-pattern-type", "prefixed"])
            .args(arguments.split(' ')))
        .map(drop)
    }

    fn start_with(libraries: PathBuf, listeners: &str, more: &str, formatting: &[&str]) -> Result<Self> {
        let directory = install::scratch()?;
        let (address, controller) = (format!("127.0.0.1:{}", free_port()?), format!("127.0.0.1:{}", free_port()?));
        let settings = format!(
            "process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{address},CONTROLLER://{controller}{listeners}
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
{more}"
        );
        fs::write(directory.path().join("server.properties"), settings)?;
        let format = ["kafka.tools.StorageTool", "format", "-t", "dGlkZXdpcmUtdGVzdGJlZA", "-c", "server.properties"];
        run(tools::java(&libraries)?.args(format).args(formatting).current_dir(&directory))?;
        Ok(Self { process: launch(&libraries, &directory, &address)?, address, directory, libraries })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its log and its topics then outlive it, in the directory that is returned.
    pub fn keep_data(&mut self) -> &Path {
        self.directory.disable_cleanup(true);
        self.directory.path()
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it again after [`Self::kill`], with the same data and address.
    pub fn revive(&mut self) -> Result<()> {
        self.process = launch(&self.libraries, &self.directory, &self.address)?;
        Ok(())
    }
}

fn launch(libraries: &Path, directory: &TempDir, address: &str) -> Result<Process> {
    let log = directory.path().join("kafka.log");
    let earlier = fs::read_to_string(&log).unwrap_or_default().len();
    let mut command = tools::java(libraries)?;
    command.args(["-Xmx1g", "kafka.Kafka", "server.properties"]).current_dir(directory);
    let mut process = Process::start("Kafka", &mut command, &log)?;
    process.wait_until_ready(|| {
        ensure!(fs::read_to_string(&log)?[earlier..].contains("Kafka Server started"), "it has not logged its start");
        Ok(TcpStream::connect(address).map(drop)?)
    })?;
    Ok(process)
}
