//! The files of the binlog.

use tidewire_oceanbase_sql::Flavor;
use tidewire_sdk::{Error, Result};

use crate::db::Database;
use crate::log::binlog::decode::gtid_encoding::decode_set;
use crate::position::GtidSet;

/// The binlog's files with their sizes, the oldest first.
pub async fn files(db: &mut Database) -> Result<Vec<(String, u64)>> {
    let rows = db.session().await?.rows("SHOW BINARY LOGS").await?;
    let files = rows
        .iter()
        .map(|row| Some((row.first()?.clone(), row.get(1)?.parse().ok()?)));
    let files = files.collect::<Option<Vec<_>>>().filter(|files| !files.is_empty());
    files.ok_or_else(|| Error::stop("SHOW BINARY LOGS lists no file", "Start from a set of GTIDs instead"))
}

/// Reads the body of the event in which a file lists the transactions of all earlier files.
pub fn previous_gtids(body: &[u8]) -> Result<GtidSet> {
    decode_set(body).ok_or_else(|| {
        Error::stop(
            "a binlog file's earlier GTIDs cannot be read",
            "Check the file on the server with mysqlbinlog",
        )
    })
}

/// Returns the name of the oldest file if the log comes from OceanBase's Binlog Service, and `None` if it is MySQL's.
pub async fn oldest_file_of_service(db: &mut Database) -> Result<Option<String>> {
    let rows = db.session().await?.rows("SHOW BINARY LOGS").await?;
    // MySQL 8 has a third column, which says whether the file is encrypted.
    let oldest = rows
        .into_iter()
        .next()
        .filter(|row| db.flavor == Flavor::OceanBase || row.len() == 2);
    Ok(oldest.and_then(|row| row.into_iter().next()))
}
