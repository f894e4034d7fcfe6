//! Exactly-once: Kafka's offsets in a table of the target, written in the same transaction as the rows.
//!
//! Each partition has a row, with the next offset and an epoch. A task that takes a partition on raises the epoch, and
//! only then reads the offset. That waits for the row's lock, so any commit that was under way has landed or failed.
//! Each transaction ends by moving the offsets where the epoch is still its own, and commits only if it found every row.
//! So a task that has been replaced commits nothing more, and the offset that was read is just where the rows end. A task
//! that cannot tell whether it committed starts over, and so is its own successor.
//!
//! A first epoch is the time, so a row that someone deletes does not come back with one that an old task holds.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::{Dialect, Flavor, OWN_TABLE_MARK, Session, TableName};
use tidewire_sdk::{Error, Offsets, Partition, Result, Timestamp};

use crate::statement::GUARD;
use crate::transaction::Connection;

const VERSION: u32 = 1;
const PARTITIONS_IN_STATEMENT: usize = 100;

pub struct Ledger {
    pub name: TableName,
    dialect: Dialect,
    /// Quoted, as are the next.
    table: String,
    connector: String,
    epochs: BTreeMap<Partition, i64>,
}

/// The type of a name that is compared exactly.
pub fn name_type(dialect: Dialect, characters: usize) -> String {
    match dialect {
        Dialect::MySql => format!("VARCHAR({characters}) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL"),
        Dialect::Oracle => format!("VARCHAR2({characters} CHAR) NOT NULL"),
    }
}

/// Returns its name as the server spells it. Another task may be creating it too.
pub async fn ensure_own_table(session: &mut Session, name: &TableName, columns: &str) -> Result<TableName> {
    let mut found = session.describe_one(name).await?;
    if found.is_err() {
        let spelled = TableName::new(session.spelled(&name.database), session.spelled(&name.table));
        let create =
            format!("CREATE TABLE {} ({OWN_TABLE_MARK} INT NOT NULL, {columns})", session.dialect.table(&spelled));
        let created = session.run(&create).await;
        found = session.describe_one(name).await?;
        if found.is_err() {
            created.map_err(|error| error.at(format_args!("creating {name}")))?;
        }
    }
    let table = found?;
    if !table.is_tidewires() {
        return Err(Error::stop(format!("{name} exists, and is not a sink's own"), "Choose another offsets.table"));
    }
    ensure_transactional(session, &table.name).await.map(|()| table.name)
}

pub fn unknown_version(table: &TableName, found: &str, known: u32) -> Error {
    Error::stop(format!("{table} has a row of version {found}, and this program reads {known}"), "Upgrade Tidewire")
}

pub async fn ensure_transactional(session: &mut Session, name: &TableName) -> Result<()> {
    if session.flavor == Flavor::OceanBase {
        return Ok(());
    }
    let query = format!(
        "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) \
         WHERE {} AND transactions <> 'YES'",
        name.filter()
    );
    session.records(&query).await?.first().map_or(Ok(()), |[engine]| {
        Err(Error::stop(
            format!("{name} is in {engine}, which has no transactions for exactly-once"),
            "Move it to InnoDB",
        ))
    })
}

impl Ledger {
    pub async fn open(session: &mut Session, name: &TableName, connector: &str) -> Result<Self> {
        let (dialect, text) = (session.dialect, name_type(session.dialect, 255));
        let columns = format!(
            "connector {text}, topic {text}, partition_number INT NOT NULL, next_offset DECIMAL(19), \
             epoch DECIMAL(19) NOT NULL, PRIMARY KEY (connector, topic, partition_number)"
        );
        let name = ensure_own_table(session, name, &columns).await?;
        Ok(Self {
            table: dialect.table(&name),
            name,
            dialect,
            connector: dialect.string(connector),
            epochs: BTreeMap::new(),
        })
    }

    /// Shuts out any earlier owner of the partitions, and returns the offsets of those that have one.
    pub async fn take_on(&mut self, connection: &mut Connection, partitions: &[Partition]) -> Result<Offsets> {
        let (Self { table, connector, .. }, mut offsets, mut epochs) = (&*self, Offsets::new(), BTreeMap::new());
        connection.begin().await?;
        for partitions in partitions.chunks(PARTITIONS_IN_STATEMENT) {
            let listed: Vec<_> = partitions.iter().map(|partition| self.row_of(partition)).collect();
            let filter = format!("connector = {connector} AND ({})", listed.join(" OR "));
            connection.run(&format!("UPDATE {table} SET epoch = epoch + 1 WHERE {filter}")).await?;
            let query = format!(
                "SELECT {OWN_TABLE_MARK}, topic, partition_number, next_offset, epoch FROM {table} WHERE {filter} FOR UPDATE"
            );
            for [version, topic, number, offset, epoch] in connection.records(&query).await? {
                let (Ok(VERSION), Ok(number), Ok(epoch)) = (version.parse(), number.parse(), epoch.parse()) else {
                    return Err(unknown_version(&self.name, &version, VERSION));
                };
                let partition = Partition { topic, number };
                offsets.extend(offset.parse().map(|offset| (partition.clone(), offset)));
                epochs.insert(partition, epoch);
            }
            let (epoch, new) =
                (Timestamp::now().0, partitions.iter().filter(|partition| !epochs.contains_key(*partition)));
            let new: Vec<_> = new.cloned().collect();
            let row = |Partition { topic, number }: &Partition| {
                format!("({VERSION},{connector},{},{number},{epoch})", self.dialect.string(topic))
            };
            if !new.is_empty() {
                let rows = new.iter().map(row).collect::<Vec<_>>().join(",");
                let insert = format!(
                    "INSERT INTO {table} ({OWN_TABLE_MARK}, connector, topic, partition_number, epoch) VALUES {rows}"
                );
                connection.execute(insert.as_bytes()).await?.map_err(|error| {
                    if tidewire_oceanbase_sql::is_bad_row(&error) {
                        self.replaced()
                    } else {
                        connection.classify(&error)
                    }
                })?;
            }
            epochs.extend(new.into_iter().map(|partition| (partition, epoch)));
        }
        connection.end("COMMIT").await?;
        self.epochs.extend(epochs);
        Ok(offsets)
    }

    /// Must succeed before the open transaction commits.
    pub async fn advance(&self, session: &mut Session, offsets: &Offsets) -> Result<()> {
        for offsets in Vec::from_iter(offsets).chunks(PARTITIONS_IN_STATEMENT) {
            let cases =
                offsets.iter().map(|(partition, offset)| format!(" WHEN {} THEN {offset}", self.row_of(partition)));
            let owned = self.owned(offsets.iter().map(|&(partition, _)| partition));
            let update =
                format!("UPDATE {} SET next_offset = CASE{} END WHERE {owned}", self.table, cases.collect::<String>());
            let found = session.execute(update.as_bytes()).await?.map_err(|error| session.classify(&error))?;
            if found != offsets.len() as u64 {
                return Err(self.replaced());
            }
        }
        Ok(())
    }

    /// DDL commits by itself. So it is sent in one packet with a check of the epoch, and no pause of this process can come
    /// between the two. An Oracle-mode tenant gets them one after the other.
    pub async fn run_as_owner(&self, session: &mut Session, partition: &Partition, ddl: &str) -> Result<()> {
        let owned = format!("SELECT 1 FROM {} WHERE {}", self.table, self.owned([partition].into_iter()));
        if self.dialect == Dialect::Oracle {
            return if session.rows(&owned).await?.is_empty() { Err(self.replaced()) } else { session.run(ddl).await };
        }
        let guarded = format!("SELECT {GUARD} + (NOT EXISTS ({owned})); {ddl}");
        session.execute(guarded.as_bytes()).await?.map(drop).map_err(|error| match session.classify(&error) {
            Error::Stop(fault) if fault.cause.contains(&GUARD.to_string()) => self.replaced(),
            other => other,
        })
    }

    fn row_of(&self, partition: &Partition) -> String {
        format!("topic = {} AND partition_number = {}", self.dialect.string(&partition.topic), partition.number)
    }

    fn owned<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) -> String {
        let row =
            |partition| format!("{} AND epoch = {}", self.row_of(partition), self.epochs.get(partition).unwrap_or(&-1));
        format!("connector = {} AND ({})", self.connector, partitions.map(row).collect::<Vec<_>>().join(" OR "))
    }

    fn replaced(&self) -> Error {
        Error::retry(
            format!("another task has taken over a partition in {}, so nothing was committed", self.name),
            "If this lasts, two workers are running a connector of this name into this table",
        )
    }
}
