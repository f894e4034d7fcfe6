//! Writing to OceanBase's engine, which has no binlog, and to a MySQL mirror that logs it at the engine's commit times.

use anyhow::Result;
use tidewire_testbed::{Database, Sql};

/// It must be its database's only writer, and its statements must do the same on both servers.
pub struct Mirror {
    engine: Sql,
    mysql: Sql,
    /// A database whose one row each transaction writes, to learn its commit SCN.
    clock: String,
}

impl Mirror {
    pub fn new(engine: &Database, mysql: &Database, database: &str) -> Result<Self> {
        let (mut engine, mut mysql, clock) = (engine.connect()?, mysql.connect()?, format!("clock_of_{database}"));
        engine.run(&format!(
            "CREATE DATABASE {clock}; CREATE TABLE {clock}.ticks (id INT PRIMARY KEY, n INT);
             INSERT INTO {clock}.ticks VALUES (1, 0); USE {database}"
        ))?;
        mysql.run(&format!("USE {database}"))?;
        Ok(Self { engine, mysql, clock })
    }

    /// Runs the statements as one transaction.
    pub fn write(&mut self, statements: &str) -> Result<()> {
        let clock = &self.clock;
        self.engine.run(&format!("BEGIN; {statements}; UPDATE {clock}.ticks SET n = n + 1; COMMIT"))?;
        let scn = self.engine.value(&format!("SELECT ORA_ROWSCN FROM {clock}.ticks"))?;
        self.log_at(scn, &format!("BEGIN; {statements}; COMMIT"))
    }

    pub fn ddl(&mut self, statement: &str) -> Result<()> {
        self.engine.run(statement)?;
        let scn = self.scn()?;
        self.log_at(scn, statement)
    }

    /// The two servers have different names for this.
    pub fn log_partial_json(&mut self) -> Result<()> {
        self.mysql.run("SET binlog_row_value_options = PARTIAL_JSON")
    }

    pub fn scn(&mut self) -> Result<u64> {
        self.engine.value("SELECT current_scn()")
    }

    fn log_at(&mut self, scn: u64, statements: &str) -> Result<()> {
        self.mysql.run(&format!("SET original_commit_timestamp = {}; {statements}", scn / 1000))
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.engine.run(&format!("DROP DATABASE {}", self.clock));
    }
}
