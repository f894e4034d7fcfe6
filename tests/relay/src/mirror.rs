//! Writing to OceanBase's engine, which has no binlog, and to a MySQL mirror that logs it at the engine's commit times.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tidewire_testbed::{Database, Sql, wait_for};

/// It and its [twins](Self::twin) must be their database's only writers. Their statements must do the same on both
/// servers, and the same again if whole transactions are run one by one, in the order of their commits.
pub struct Mirror {
    engine: Sql,
    mysql: Sql,
    shared: Arc<Shared>,
    /// Of its row in the clock.
    id: u32,
    ticks: u64,
}

struct Shared {
    engine: Database,
    mysql: Database,
    database: String,
    /// A database with a row for each writer, which its transactions write to learn their commit SCN.
    clock: String,
    writers: AtomicU32,
    /// Held from a commit until it is logged, so that the log is in their order.
    turn: Mutex<()>,
}

impl Mirror {
    pub fn new(engine: &Database, mysql: &Database, database: &str) -> Result<Self> {
        let (clock, (writers, turn)) = (format!("clock_of_{database}"), Default::default());
        engine
            .connect()?
            .run(&format!("CREATE DATABASE {clock}; CREATE TABLE {clock}.ticks (id INT PRIMARY KEY, n INT)"))?;
        let (engine, mysql, database) = (engine.clone(), mysql.clone(), database.to_owned());
        Self::join(Arc::new(Shared { engine, mysql, database, clock, writers, turn }))
    }

    /// Another writer, for another thread.
    pub fn twin(&self) -> Result<Self> {
        Self::join(self.shared.clone())
    }

    fn join(shared: Arc<Shared>) -> Result<Self> {
        let (mut engine, mysql) = (shared.enter(&shared.engine)?, shared.enter(&shared.mysql)?);
        let id = shared.writers.fetch_add(1, Ordering::SeqCst);
        engine.run(&format!("INSERT INTO {}.ticks VALUES ({id}, 0)", shared.clock))?;
        Ok(Self { engine, mysql, shared, id, ticks: 0 })
    }

    /// Runs the statements as one transaction. Even if the engine restarts meanwhile, both servers have it, or neither.
    pub fn write(&mut self, statements: &str) -> Result<()> {
        let (shared, id) = (self.shared.clone(), self.id);
        let tick = format!("UPDATE {}.ticks SET n = n + 1 WHERE id = {id}", shared.clock);
        if let Err(error) = self.engine.run(&format!("BEGIN; {statements}; {tick}")) {
            return self.reconnect().and(Err(error));
        }
        let _turn = shared.turn.lock().expect("no holder panics");
        let committed = self.engine.run("COMMIT");
        let query = format!("SELECT IF(n > {}, ORA_ROWSCN, 0) FROM {}.ticks WHERE id = {id}", self.ticks, shared.clock);
        let scn = wait_for("a commit's outcome", || {
            self.engine.value(&query).or_else(|error| self.reconnect().and(Err(error)))
        })?;
        if scn == 0 {
            return committed;
        }
        self.ticks += 1;
        self.log_at(scn, &format!("BEGIN; {statements}; COMMIT"))
    }

    /// Waits for the engine, if it is down.
    pub fn reconnect(&mut self) -> Result<()> {
        self.engine = wait_for("the engine", || self.shared.enter(&self.shared.engine))?;
        Ok(())
    }

    /// No twin may be writing.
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

impl Shared {
    fn enter(&self, server: &Database) -> Result<Sql> {
        let mut sql = server.connect()?;
        sql.run(&format!("USE {}", self.database)).map(|()| sql)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.engine.connect().map(|mut engine| engine.run(&format!("DROP DATABASE {}", self.clock)));
    }
}
