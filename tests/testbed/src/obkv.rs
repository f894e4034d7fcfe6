//! OceanBase's own Java client and HBase's own `Bytes`, as judges of the RPC sinks.

use std::fs;

use anyhow::Result;

use crate::process::run;
use crate::{install, tools};

/// Runs a command of `obkv/Judge.java` on these lines, and returns its own.
pub fn judge_obkv(arguments: &[&str], lines: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
    let client = tools::maven_package("obkv-table-client-2.3.0", &["com.oceanbase:obkv-table-client:2.3.0"])?;
    // All that they depend on would be most of Hadoop.
    let hbase = install::once("hbase-common-2.5.10", |directory| {
        tools::maven_file("org.apache.hbase:hbase-common:2.5.10", directory)?;
        tools::maven_file("org.apache.hadoop:hadoop-common:2.10.2", directory)?;
        tools::maven_file("org.apache.hbase.thirdparty:hbase-unsafe:4.1.7", directory)
    })?;
    let directory = install::scratch()?;
    fs::write(directory.path().join("Judge.java"), include_str!("../obkv/Judge.java"))?;
    fs::write(directory.path().join("input.txt"), String::from_iter(lines.into_iter().map(|line| line + "\n")))?;
    let mut command = tools::java(&client)?;
    command.arg("-cp").arg(std::env::join_paths([client, hbase].map(|jars| jars.join("*")))?);
    // The client writes logs under the home directory.
    command.args(["-Duser.home=.", "-Duser.timezone=UTC", "-XX:TieredStopAtLevel=1", "Judge.java"]);
    run(command.args(arguments).current_dir(&directory))?;
    Ok(fs::read_to_string(directory.path().join("output.txt"))?.lines().map(str::to_owned).collect())
}
