//! Reading the statements and the changed tables between two points of the log, on a connection of its own.

use tidewire_oceanbase_sql::TableName;
use tidewire_oceanbase_sql::statement::Statement;
use tidewire_sdk::Result;

use super::dump::Dump;
use crate::db::Database;
use crate::log::binlog::decode::events::{self, Event};
use crate::log::binlog::decode::statement::{TransactionBoundary, parse_statement};
use crate::log::binlog::decode::table_map::split_name;
use crate::position::{GtidSet, TransactionInfo};

pub enum Scanned {
    /// The table has rows here. It is not reported again until another table has had rows.
    Rows(TableName),
    Statement(TransactionInfo, Statement),
}

pub struct LogScan {
    /// The connection that receives the events, or `None` if there is no transaction to scan.
    dump: Option<Dump>,
    /// The transactions up to and including the one that is being read.
    pub seen: GtidSet,
    to: GtidSet,
    open: Option<(TransactionInfo, TransactionBoundary)>,
    /// The body of the last table map that was reported.
    last_map: Vec<u8>,
}

impl LogScan {
    /// A scan of the transactions in `to` that are not in `from`.
    pub async fn new(from: &GtidSet, to: &GtidSet, db: &mut Database) -> Result<Self> {
        let dump = if from.includes(to) {
            None
        } else {
            Some(Dump::secondary(db, from).await?)
        };
        Ok(Self {
            dump,
            seen: from.clone(),
            to: to.clone(),
            open: None,
            last_map: Vec::new(),
        })
    }

    pub async fn next(&mut self, db: &mut Database) -> Result<Option<Scanned>> {
        let Some(dump) = &mut self.dump else { return Ok(None) };
        while self.open.is_some() || !self.seen.includes(&self.to) {
            let raw = dump.wait().await?;
            match (events::read(&raw)?, &mut self.open) {
                (Event::Gtid(info), _) => {
                    let is_wanted = self.to.contains(info.gtid) && !self.seen.contains(info.gtid);
                    self.open = if is_wanted {
                        Some((info, TransactionBoundary::default()))
                    } else {
                        None
                    };
                    self.seen.insert(info.gtid);
                }
                (Event::Commit | Event::XaPrepare { .. }, _) => self.open = None,
                (Event::TableMap { body, .. }, Some(_)) if body != self.last_map => {
                    body.clone_into(&mut self.last_map);
                    if let Some((name, _)) = split_name(body) {
                        return Ok(Some(Scanned::Rows(name)));
                    }
                }
                (Event::Query(query), Some((info, boundary))) => {
                    let info = *info;
                    let statement = parse_statement(&query, db).await?;
                    if boundary.is_ended_by(&statement) {
                        self.open = None;
                    }
                    return Ok(Some(Scanned::Statement(info, statement)));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
