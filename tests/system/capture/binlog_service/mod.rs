//! Capture where OceanBase's proxy and Binlog Service differ from MySQL.

mod dumps;
mod history;
mod lag;
mod logged_ddl;

use super::*;

/// Starts a source, and waits until it has taken its snapshot.
fn streaming(fixture: &Fixture, options: Value) -> Result<Worker> {
    let worker = fixture.capture(options)?;
    wait_until_streaming(&worker, "source")?;
    Ok(worker)
}

/// Waits until the table's topic has a change that is summarized as `last`, and returns all its changes. A task that
/// fails ends the wait.
fn changes_until(fixture: &Fixture, worker: &Worker, table: &str, last: &str) -> Result<Vec<String>> {
    let outcome = wait_for(last, || {
        let task = worker.rest.task("source")?;
        if task["state"] == "FAILED" {
            return Ok(Err(anyhow::anyhow!("the task failed: {}", task["trace"])));
        }
        let records = fixture.kafka.read(&fixture.topic(table), Isolation::Committed)?;
        let values = records.into_iter().map(|record| record.value);
        let lines = summary(&values.filter(|value| !value.is_null()).collect::<Vec<_>>());
        ensure!(lines.iter().any(|line| line == last), "it has {lines:?}, and {task}");
        Ok(Ok(lines))
    });
    outcome.flatten()
}

/// Runs `test` with the options for a login that may not read the engine's database `oceanbase`.
fn with_plain_login(fixture: &mut Fixture, test: impl FnOnce(&mut Fixture, Value) -> Result<()>) -> Result<()> {
    let user = fixture.name.clone();
    fixture.target.run(&format!(
        "CREATE USER {user} IDENTIFIED BY 'pw'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};
         GRANT SELECT ON {user}.* TO {user}"
    ))?;
    let outcome = test(
        fixture,
        json!({"username": format!("{user}@tenant#cluster"), "password": "pw", "scan.ddl-from": "binlog"}),
    );
    fixture.target.run(&format!("DROP USER {user}")).and(outcome)
}
