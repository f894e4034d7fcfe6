//! Writes to OceanBase's engine, which has no binlog, and to a MySQL mirror that logs the same changes with the
//! engine's commit times.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tidewire_testbed::{Database, Sql, wait_for};

use crate::binlog::convert::TYPED_AS;

/// A writer to both servers. It and those from [`Self::another_writer`] must be their database's only writers. Their
/// statements must have the same effect on both servers, also when whole transactions run one by one in commit order.
pub struct Mirror {
    engine: Sql,
    mysql: Sql,
    shared: Arc<MirrorShared>,
    /// The id of this writer's row in the clock database.
    id: u32,
    ticks: u64,
}

struct MirrorShared {
    engine: Database,
    mysql: Database,
    database: String,
    /// The name of a database with one row for each writer. Each transaction updates its writer's row, to learn its
    /// commit SCN.
    clock: String,
    writers: AtomicU32,
    /// This lock is held from a commit until MySQL has logged it, so that the log is in commit order.
    commit_lock: Mutex<()>,
}

impl Mirror {
    pub fn new(engine: &Database, mysql: &Database, database: &str) -> Result<Self> {
        let clock = format!("clock_of_{database}");

        engine.connect()?.run(&format!(
            "CREATE DATABASE {clock}; CREATE TABLE {clock}.ticks (id INT PRIMARY KEY, n INT)"
        ))?;
        Self::join(Arc::new(MirrorShared {
            engine: engine.clone(),
            mysql: mysql.clone(),
            database: database.to_owned(),
            clock,
            writers: AtomicU32::new(0),
            commit_lock: Mutex::new(()),
        }))
    }

    /// Returns another writer to the same database, for another thread.
    pub fn another_writer(&self) -> Result<Self> {
        Self::join(self.shared.clone())
    }

    fn join(shared: Arc<MirrorShared>) -> Result<Self> {
        let mut engine = shared.connect(&shared.engine)?;
        let mysql = shared.connect(&shared.mysql)?;
        let id = shared.writers.fetch_add(1, Ordering::SeqCst);
        engine.run(&format!("INSERT INTO {}.ticks VALUES ({id}, 0)", shared.clock))?;
        Ok(Self {
            engine,
            mysql,
            shared,
            id,
            ticks: 0,
        })
    }

    /// Runs the statements as one transaction. Even if the engine restarts meanwhile, both servers have it, or neither.
    pub fn write(&mut self, statements: &str) -> Result<()> {
        let shared = self.shared.clone();
        let id = self.id;
        let tick = format!("UPDATE {}.ticks SET n = n + 1 WHERE id = {id}", shared.clock);
        if let Err(error) = self.engine.run(&format!("BEGIN; {statements}; {tick}")) {
            return self.reconnect().and(Err(error));
        }
        let _commit_guard = shared.commit_lock.lock().expect("a thread panicked with this lock");
        let committed = self.engine.run("COMMIT");
        let query = format!(
            "SELECT IF(n > {}, ORA_ROWSCN, 0) FROM {}.ticks WHERE id = {id}",
            self.ticks, shared.clock
        );
        let scn = wait_for("a commit's outcome", || {
            self.engine
                .value(&query)
                .or_else(|error| self.reconnect().and(Err(error)))
        })?;
        if scn == 0 {
            return committed;
        }
        self.ticks += 1;
        self.log_at(scn, &format!("BEGIN; {statements}; COMMIT"))
    }

    /// Connects again, and waits for the engine if it is down.
    pub fn reconnect(&mut self) -> Result<()> {
        self.engine = wait_for("the engine", || self.shared.connect(&self.shared.engine))?;
        Ok(())
    }

    /// Runs a DDL statement on both servers. No other writer may be writing meanwhile.
    pub fn ddl(&mut self, statement: &str) -> Result<()> {
        // On OceanBase, `utf8` has four bytes.
        let for_mysql = statement.replace("utf8mb4", "utf8").replace("utf8", "utf8mb4");
        self.ddl_as(statement, &for_mysql)
    }

    /// Runs `statement` on the engine, and `for_mysql`, which must have the same effect, on MySQL. The relay logs what
    /// the service would make of `statement`.
    pub fn ddl_as(&mut self, statement: &str, for_mysql: &str) -> Result<()> {
        self.engine.run(statement)?;
        let scn = self
            .engine
            .value("SELECT ORA_ROWSCN FROM oceanbase.__all_ddl_operation ORDER BY schema_version DESC LIMIT 1")?;
        let hex: String = statement.bytes().map(|byte| format!("{byte:02x}")).collect();
        self.log_at(scn, &format!("{for_mysql}{TYPED_AS}{hex} */"))
    }

    /// Makes the mirror log partial JSON updates. The engine has another name for this setting, so a test cannot send
    /// it to both.
    pub fn log_partial_json(&mut self) -> Result<()> {
        self.mysql.run("SET binlog_row_value_options = PARTIAL_JSON")
    }

    pub fn scn(&mut self) -> Result<u64> {
        self.engine.value("SELECT current_scn()")
    }

    fn log_at(&mut self, scn: u64, statements: &str) -> Result<()> {
        self.mysql
            .run(&format!("SET original_commit_timestamp = {}; {statements}", scn / 1000))
    }
}

impl MirrorShared {
    fn connect(&self, server: &Database) -> Result<Sql> {
        let mut sql = server.connect()?;
        sql.run(&format!("USE {}", self.database)).map(|()| sql)
    }
}

impl Drop for MirrorShared {
    fn drop(&mut self) {
        let _ = self
            .engine
            .connect()
            .map(|mut engine| engine.run(&format!("DROP DATABASE {}", self.clock)));
    }
}
