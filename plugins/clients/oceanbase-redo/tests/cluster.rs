//! The reader against a simulated cluster, which deals the real engine's log out to several log streams.
//!
//! Each row of the test's table names its transaction, and the table gives each row's commit version.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tidewire_oceanbase_redo::{
    Address, Event, RedoReader, Scn, Settings, Stream, Transaction, TypeNumbers, read_cells,
};
use tidewire_relay::{ClusterPlan, Disturbance, RedoCluster, Release, TENANT_ID};
use tidewire_testbed::{Database, Endpoints, Sql};
use tokio::time::timeout;

const WRITERS: u64 = 3;
const TRANSACTIONS_PER_WRITER: u64 = 150;
const SEEDS: u64 = 12;
/// A reader that releases nothing for this long has stalled. The simulated faults last for a few seconds at most.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Each transaction's version, and the ids of its rows in the order in which it wrote them.
type History = Vec<(Scn, Vec<u64>)>;

struct Table {
    database: String,
    sql: Sql,
    tablets: Vec<u64>,
}

impl Table {
    fn create(engine: &Database) -> Result<Self> {
        let database = format!("cluster_{:x}", fastrand::u64(..));
        let mut sql = engine.connect()?;
        sql.run(&format!(
            "SET ob_query_timeout = 300000000; CREATE DATABASE {database}; USE {database};
             CREATE TABLE t (id BIGINT PRIMARY KEY, filler VARCHAR(9000)) PARTITION BY HASH (id) PARTITIONS 8"
        ))?;
        let query = format!(
            "SELECT p.tablet_id FROM oceanbase.__all_part p JOIN oceanbase.__all_table t ON t.table_id = p.table_id
             JOIN oceanbase.__all_database d ON d.database_id = t.database_id
             WHERE d.database_name = '{database}' AND t.table_name = 't'"
        );
        let tablets = sql.rows(&query)?.concat().into_iter().flatten().map(|id| id.parse());
        let tablets = tablets.collect::<Result<_, _>>()?;
        Ok(Self { database, sql, tablets })
    }

    /// Writes transactions that are small, large, rolled back, or partly rolled back. A row's id is 1,000 times the number
    /// of its transaction, plus more for a later row.
    fn write(database: &str, engine: &Database, writer: u64) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(writer);
        let mut sql = engine.connect()?;
        sql.run(&format!("USE {database}"))?;
        for number in (0..TRANSACTIONS_PER_WRITER).map(|index| index * WRITERS + writer) {
            let (rows, bytes) = random
                .choice([(1, 9), (1, 9), (2, 9), (2, 9), (4, 9), (4, 9), (40, 5000)])
                .unwrap();
            let mut id = number * 1000;
            sql.run("BEGIN")?;
            for _ in 0..rows {
                id += random.u64(1..=8);
                let insert = format!("INSERT INTO t VALUES ({id}, REPEAT('x', {bytes}))");
                match random.u8(..12) {
                    0 => sql.run(&format!("SAVEPOINT s; {insert}; ROLLBACK TO s"))?,
                    _ => sql.run(&insert)?,
                }
            }
            sql.run(if random.u8(..12) == 0 { "ROLLBACK" } else { "COMMIT" })?;
        }
        Ok(())
    }

    fn history(&mut self) -> Result<History> {
        let mut history: BTreeMap<Scn, Vec<u64>> = BTreeMap::new();
        for row in self.sql.rows("SELECT ORA_ROWSCN, id FROM t ORDER BY id")? {
            let [Some(version), Some(id)] = &row[..] else {
                bail!("a row is {row:?}")
            };
            history.entry(version.parse()?).or_default().push(id.parse()?);
        }
        Ok(history.into_iter().collect())
    }

    fn ids_in(&self, transaction: &Transaction) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        let mut rows = transaction.rows();
        while let Some(row) = rows.next()? {
            if self.tablets.contains(&row.tablet) {
                let mut cells = Vec::new();
                read_cells(&row.new, |cell| cells.push(cell))?;
                ids.push(u64::from_le_bytes(cells[0].bytes().context("no key")?.try_into()?));
            }
        }
        Ok(ids)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let _ = self.sql.run(&format!("DROP DATABASE {}", self.database));
    }
}

fn streams(cluster: &RedoCluster, at: Option<Scn>) -> Vec<Stream> {
    let address = |port| Address {
        host: "127.0.0.1".into(),
        port,
    };
    let stream = |(id, ports): (i64, Vec<u16>)| Stream {
        id,
        replicas: ports.into_iter().map(address).collect(),
    };
    cluster.streams_at(at).into_iter().map(stream).collect()
}

/// Reads the table's transactions up to `end`. A reader is replaced at random points, by one that starts at the last SCN
/// that it has released.
async fn read_with_restarts(cluster: &RedoCluster, table: &Table, start: Scn, end: Scn, seed: u64) -> Result<History> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut history = History::new();
    let mut reached = start;
    while reached < end {
        let settings = Settings {
            tenant_id: TENANT_ID,
            streams: streams(cluster, Some(reached)),
            type_numbers: TypeNumbers::Full,
            timeout: Duration::from_secs(60),
            memory_limit: random.choice([20_000, 300_000, 32 << 20]).unwrap(),
        };
        let mut reader = RedoReader::start(settings, reached)?;
        let restart_at = history.len() + random.choice([1, 1, 2, 5, 20, 60]).unwrap();
        let mut advanced_at = Instant::now();
        while reached < end && history.len() < restart_at {
            ensure!(
                advanced_at.elapsed() < STALL_TIMEOUT,
                "the reader has stalled at SCN {reached}"
            );
            if reader.needs_replicas() {
                reader.set_replicas(streams(cluster, None));
                cluster.start_stopped_server();
            }
            let Ok(event) = timeout(Duration::from_millis(50), reader.next()).await else {
                continue;
            };
            let scn = match event? {
                Event::Progress { scn, .. } => scn,
                Event::Transaction(transaction) => {
                    ensure!(
                        transaction.version() > reached,
                        "{transaction:?} came after SCN {reached}"
                    );
                    let ids = table.ids_in(&transaction)?;
                    if !ids.is_empty() {
                        history.push((transaction.version(), ids));
                    }
                    if random.u8(..40) == 0 {
                        cluster.disturb(random.choice(Disturbance::ALL).unwrap());
                    }
                    transaction.version()
                }
            };
            ensure!(scn >= reached, "progress went back from {reached} to {scn}");
            if std::mem::replace(&mut reached, scn) < scn {
                advanced_at = Instant::now();
            }
        }
        cluster.start_stopped_server();
    }
    Ok(history)
}

#[test]
fn each_transaction_comes_once_whole_and_in_commit_order() -> Result<()> {
    let engine = Endpoints::find()?.oceanbase;
    let mut table = Table::create(&engine)?;
    let start: Scn = table.sql.value("SELECT current_scn()")?;
    std::thread::scope(|scope| {
        let (database, engine) = (&table.database, &engine);
        let writers =
            Vec::from_iter((0..WRITERS).map(|writer| scope.spawn(move || Table::write(database, engine, writer))));
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())
    })?;
    let expected = table.history()?;
    let end = expected.last().context("nothing was written")?.0;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let first_seed = std::env::var("TIDEWIRE_TEST_SEED").map_or(Ok(0), |seed| seed.parse())?;
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    for seed in first_seed..first_seed + SEEDS {
        let plan = ClusterPlan {
            seed,
            user_streams: 2 + seed as usize % 4,
            release: [Release::V4_2, Release::V4_3, Release::V4_4][seed as usize % 3],
            is_eventful: true,
        };
        let cluster = RedoCluster::start_at(&engine, plan, start)?;
        let found = runtime.block_on(read_with_restarts(&cluster, &table, start, end, seed));
        let found = found.with_context(|| format!("seed {seed}"))?;
        let first_wrong = expected.iter().zip(&found).find(|(expected, found)| expected != found);
        assert_eq!((first_wrong, found.len()), (None, expected.len()), "seed {seed}");
        for (what, count) in cluster.counts() {
            *counts.entry(what).or_default() += count;
        }
    }
    println!("{counts:?}");
    assert!(
        counts.len() == 9 && counts.values().all(|&count| count >= SEEDS),
        "{counts:?}"
    );
    Ok(())
}

#[test]
fn a_transaction_whose_first_entries_are_recycled_is_named_on_each_release() -> Result<()> {
    let engine = Endpoints::find()?.oceanbase;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for release in [Release::V4_2, Release::V4_3] {
        let mut table = Table::create(&engine)?;
        let plan = ClusterPlan {
            seed: 0,
            user_streams: 0,
            release,
            is_eventful: false,
        };
        let cluster = RedoCluster::start(&engine, plan)?;
        let mut writer = engine.connect()?;
        writer.run(&format!("USE {}; BEGIN", table.database))?;
        // The engine logs the rows of an open transaction once they fill an entry.
        let mut write = |first: u64| {
            let rows = Vec::from_iter((first..first + 400).map(|id| format!("({id}, REPEAT('x', 9000))")));
            writer.run(&format!("INSERT INTO t VALUES {}", rows.join(", ")))
        };
        write(0)?;
        write(1000)?;
        cluster.recycle(1)?;
        write(2000)?;
        write(3000)?;
        let start = table.sql.value("SELECT current_scn()")?;
        writer.run("COMMIT")?;
        let end = table.history()?[0].0;
        let outcome = runtime.block_on(read_with_restarts(&cluster, &table, start, end, 0));
        let error = outcome.err().context("it was read")?.to_string();
        ensure!(error.contains("recycled") && error.contains("began earlier"), "{error}");
    }
    Ok(())
}
