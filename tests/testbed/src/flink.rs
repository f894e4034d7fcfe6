//! A consumer: Flink SQL, in one JVM, with its readers for Kafka and its writer for JDBC.

use std::fs;

use anyhow::{Result, ensure};

use crate::process::last_lines;
use crate::{Process, install, tools};

/// Runs statements that end at semicolons, and returns when the last job has.
pub fn run_flink_sql(statements: &str) -> Result<()> {
    let libraries = tools::maven_package(
        "flink-1.20.3",
        &[
            "org.apache.flink:flink-clients:1.20.3",
            "org.apache.flink:flink-table-api-java-bridge:1.20.3",
            "org.apache.flink:flink-table-planner-loader:1.20.3",
            "org.apache.flink:flink-table-runtime:1.20.3",
            "org.apache.flink:flink-json:1.20.3",
            "org.apache.flink:flink-connector-base:1.20.3",
            "org.apache.flink:flink-connector-files:1.20.3",
            "org.apache.flink:flink-connector-kafka:3.4.0-1.20",
            "com.mysql:mysql-connector-j:26.10.0",
        ],
    )?;
    // These hold all that they need.
    let bundles = install::once("flink-1.20.3-bundles", |directory| {
        tools::maven_file("org.apache.flink:flink-sql-avro-confluent-registry:1.20.0", directory)?;
        tools::maven_file("org.apache.flink:flink-connector-jdbc:3.3.0-1.20", directory)
    })?;
    let directory = install::scratch()?;
    fs::write(directory.path().join("RunSql.java"), include_str!("../flink/RunSql.java"))?;
    fs::write(directory.path().join("job.sql"), statements)?;
    let mut command = tools::java(&libraries)?;
    command.arg("-cp").arg(std::env::join_paths([libraries.join("*"), bundles.join("*")])?);
    command.args([
        "-Xmx1g",
        "-XX:TieredStopAtLevel=1",
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        "RunSql.java",
        "job.sql",
    ]);
    let mut process = Process::start("Flink", command.current_dir(&directory), &directory.path().join("flink.log"))?;
    let (status, log) = (process.wait_for_exit()?, process.log());
    let causes: Vec<_> = log.lines().filter(|line| !line.starts_with('\t')).collect();
    ensure!(status.success(), "Flink failed:\n{}", last_lines(&causes.join("\n")));
    Ok(())
}
