//! The bank workload: the source's tables, and the tellers, which are threads that write to them.
//!
//! Accounts with even ids always exist, and all tellers move money between them. Each odd id belongs to one teller,
//! which opens, closes and renumbers it. So every conflict is on a locked row, and a mirror can repeat the transactions
//! one by one. Each teller also has its own desks, whose keys change only in letter case, and whose table gets the DDL
//! that loses data.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::environment::{Environment, Log};
use crate::writer::Writer;

pub const ACCOUNTS: u64 = 10_000;
const TELLERS: u64 = 4;
const TELLER_PAUSE: Duration = Duration::from_millis(40);
/// A teller's writes can fail many times while the engine restarts.
const MAX_CONSECUTIVE_FAILURES: u32 = 100;

const TABLES: [&str; 3] = [
    "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance DECIMAL(18,2) NOT NULL, owner VARCHAR(40))",
    "CREATE TABLE ledger (transfer BIGINT NOT NULL, account BIGINT NOT NULL, amount DECIMAL(18,2) NOT NULL)",
    "CREATE TABLE desks (code VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, visits INT NOT NULL)",
];

pub struct Bank {
    pub name: String,
    log: Log,
    manager: Mutex<Writer>,
    /// The tellers hold this lock for reading, and the manager holds it for writing, so that DDL meets no open
    /// transaction.
    ddl_lock: RwLock<()>,
    is_open: AtomicBool,
    last_transfer: AtomicU64,
    pub transactions: AtomicU64,
    pub alterations: AtomicU64,
}

/// Returns the value that existing rows get in a column that DDL has added.
pub fn default_of(column: &str) -> Option<&str> {
    column.strip_prefix("extra")
}

impl Bank {
    /// Creates the bank's tables on the source with their first rows, and on the target with none.
    pub fn create(environment: &Environment, name: &str) -> Result<Self> {
        let mysql = environment.binlog.as_ref().map(|binlog| &binlog.mysql.database);
        for server in [&environment.source.database, &environment.target.database]
            .into_iter()
            .chain(mysql)
        {
            server
                .connect()?
                .run(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4"))?;
        }
        environment
            .target
            .database
            .connect()?
            .run(&format!("USE {name}; {}", TABLES.join(";")))?;
        let mut manager = Writer::new(environment, name)?;
        for (table, key) in TABLES.iter().zip(["id", "account", "code"]) {
            if environment.log() == Log::Cluster {
                manager.ddl(&format!("{table} PARTITION BY KEY ({key}) PARTITIONS 3"))?;
            } else {
                manager.ddl(table)?;
            }
        }
        let values = |row: fn(u64) -> String| Vec::from_iter((0..ACCOUNTS).map(row)).join(",");
        manager.write(&format!(
            "INSERT INTO accounts VALUES {}",
            values(|n| format!("({}, 1000, '客户 {n}')", 2 * n))
        ))?;
        manager.write(&format!(
            "INSERT INTO ledger VALUES {}",
            values(|n| format!("(0, {}, 1000)", 2 * n))
        ))?;
        Ok(Self {
            name: name.into(),
            log: environment.log(),
            manager: manager.into(),
            ddl_lock: RwLock::default(),
            is_open: AtomicBool::new(false),
            last_transfer: AtomicU64::new(0),
            transactions: AtomicU64::new(0),
            alterations: AtomicU64::new(0),
        })
    }

    /// Does `work` while the tellers write.
    pub fn while_open(&self, mut random: Rng, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.is_open.store(true, Ordering::SeqCst);
        std::thread::scope(|scope| {
            let tellers = Vec::from_iter((0..TELLERS).map(|teller| {
                let random = random.fork();
                scope.spawn(move || self.run_teller(teller, random))
            }));
            let outcome = work(self);
            self.is_open.store(false, Ordering::SeqCst);
            tellers
                .into_iter()
                .try_for_each(|teller| teller.join().expect("a teller panicked"))
                .and(outcome)
        })
    }

    fn run_teller(&self, teller: u64, mut random: Rng) -> Result<()> {
        let mut writer = self
            .manager
            .lock()
            .expect("a thread panicked with this lock")
            .another_writer()?;
        let mut failures = 0;
        while self.is_open.load(Ordering::SeqCst) {
            let ddl_guard = self.ddl_lock.read();
            let outcome = writer.write(&self.random_transaction(teller, &mut random));
            drop(ddl_guard);
            self.transactions.fetch_add(outcome.is_ok().into(), Ordering::SeqCst);
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            ensure!(
                failures < MAX_CONSECUTIVE_FAILURES,
                "a teller cannot write: {outcome:?}"
            );
            std::thread::sleep(TELLER_PAUSE);
        }
        Ok(())
    }

    fn random_transaction(&self, teller: u64, random: &mut Rng) -> String {
        // A teller has few enough accounts that it comes back to them, and they are spread over all snapshot chunks.
        let mut own = || 2 * (random.u64(..50) * (ACCOUNTS / 50) + teller) + 1;
        let id = own();
        let other = own();
        match random.u8(..20) {
            0 | 1 => format!("INSERT IGNORE INTO accounts (id, balance) VALUES ({id}, 0)"),
            2 => format!("DELETE FROM accounts WHERE id = {id}"),
            3 if id != other => {
                format!("DELETE FROM accounts WHERE id = {other}; UPDATE accounts SET id = {other} WHERE id = {id}")
            }
            // These two rows are equal, so only a count shows whether both arrive.
            4 => format!("INSERT INTO ledger (transfer, account, amount) VALUES (-1, {id}, 0), (-1, {id}, 0)"),
            5 if self.log != Log::Binlog && random.u8(..4) == 0 => self.rolled_back_rows(random),
            6..=9 => {
                let desk = format!("t{teller}d{}", random.u8(..10));
                let case = if random.bool() { "UPPER" } else { "LOWER" };
                format!(
                    "INSERT INTO desks (code, visits) VALUES ('{desk}', 1) ON DUPLICATE KEY UPDATE visits = visits + 1;
                     UPDATE desks SET code = {case}(code) WHERE code = '{desk}'"
                )
            }
            _ => self.transfer(random),
        }
    }

    /// Returns statements that write enough rows for the engine to log them before the transaction ends, and then roll
    /// them back. A binlog never has such rows.
    fn rolled_back_rows(&self, random: &mut Rng) -> String {
        let rows = "INSERT INTO ledger (transfer, account, amount) SELECT -4, id, balance FROM accounts LIMIT 500";
        if random.bool() {
            format!("{rows}; ROLLBACK")
        } else {
            format!("SAVEPOINT sound; {rows}; ROLLBACK TO sound; {}", self.transfer(random))
        }
    }

    fn transfer(&self, random: &mut Rng) -> String {
        let number = self.last_transfer.fetch_add(1, Ordering::SeqCst) + 1;
        let cents = random.u32(1..100_000);
        // Half of the transfers are among a few busy accounts. Locking in the order of ids avoids deadlocks.
        let stride = if random.bool() { ACCOUNTS / 20 } else { 1 };
        let mut ids = [(); 2].map(|()| 2 * stride * random.u64(..ACCOUNTS / stride));
        ids.sort_unstable();
        let leg = |id, sign| {
            format!(
                "UPDATE accounts SET balance = balance {sign} {cents} / 100 WHERE id = {id};
                 INSERT INTO ledger (transfer, account, amount) VALUES ({number}, {id}, {sign}{cents} / 100)"
            )
        };
        format!("{}; {}", leg(ids[0], '-'), leg(ids[1], '+'))
    }

    /// Updates this many accounts in one transaction, which is too large for one batch.
    pub fn pay_interest(&self, accounts: u64) -> Result<()> {
        self.manage(|manager| {
            manager.write(&format!(
                "UPDATE accounts SET balance = balance + 0.01 WHERE id < {}",
                2 * accounts
            ))
        })
    }

    /// Runs one random DDL statement. A table that is altered during its snapshot loses the exact handover, so until
    /// the snapshot has ended this only creates new tables.
    pub fn alter(&self, is_past_snapshot: bool, random: &mut Rng) -> Result<()> {
        let n = self.alterations.fetch_add(1, Ordering::SeqCst) + 1;
        let kind = random.u8(..7);
        let table = if random.bool() { "accounts" } else { "ledger" };
        self.manage(|manager| match kind {
            0 | 1 if is_past_snapshot => {
                manager.ddl(&format!("ALTER TABLE {table} ADD extra{n} INT NOT NULL DEFAULT {n}"))?;
                // The new column gets another value than its default. Otherwise a reader that ignored the column would
                // pass.
                manager.write(&match table {
                    "accounts" => format!("UPDATE accounts SET extra{n} = -1 WHERE id = 0"),
                    _ => format!("INSERT INTO ledger (transfer, account, amount, extra{n}) VALUES (-3, 0, 0, -1)"),
                })
            }
            2 if is_past_snapshot => {
                manager.ddl(&format!("ALTER TABLE accounts MODIFY owner VARCHAR({})", 40 + n))?;
                manager.write(&format!(
                    "UPDATE accounts SET owner = REPEAT('名', {}) WHERE id = {}",
                    40 + n,
                    2 * n
                ))
            }
            3 if is_past_snapshot => manager.ddl("TRUNCATE TABLE desks"),
            4 | 5 if is_past_snapshot => {
                manager.ddl(&format!("ALTER TABLE desks ADD note{n} VARCHAR(9) DEFAULT 'n{n}'"))?;
                manager.write(&format!("UPDATE desks SET note{n} = NULL WHERE visits % 2 = 0"))?;
                manager.ddl(&match kind {
                    4 => format!("ALTER TABLE desks RENAME COLUMN note{n} TO remark{n}"),
                    _ => format!("ALTER TABLE desks DROP COLUMN note{n}"),
                })
            }
            _ => {
                manager.ddl(&format!(
                    "CREATE TABLE branch{n} (id INT PRIMARY KEY, city VARCHAR(20))"
                ))?;
                manager.write(&format!("INSERT INTO branch{n} VALUES (1, '杭州'), (2, NULL)"))
            }
        })?;
        self.pay_interest(ACCOUNTS / 3)
    }

    fn manage(&self, work: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let _closed = self.ddl_lock.write();
        let mut manager = self.manager.lock().expect("a thread panicked with this lock");
        manager.reconnect()?;
        work(&mut manager)
    }

    /// Writes the round's last transaction, and returns a query that finds a row once that transaction has arrived.
    pub fn write_last_transaction(&self) -> Result<&'static str> {
        self.manage(|manager| {
            manager.write(
                "INSERT INTO accounts (id, balance) VALUES (-1, 0); INSERT INTO ledger (transfer, account, amount) VALUES (-2, -1, 0)",
            )
        })?;
        Ok("SELECT 1 FROM accounts, ledger WHERE id = -1 AND transfer = -2")
    }
}
