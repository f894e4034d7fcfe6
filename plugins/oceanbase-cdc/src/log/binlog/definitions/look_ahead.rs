//! A look ahead in the log, for what happens to some tables between two points.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::statement::{Ddl, Statement};
use tidewire_oceanbase_sql::{TableName, is_same_name};
use tidewire_sdk::Result;

use crate::db::Database;
use crate::log::binlog::connection::scan::{LogScan, Scanned};
use crate::position::{GtidSet, TransactionInfo};

/// What the log ahead does to one table.
#[derive(Default)]
pub struct UpcomingEvents {
    has_rows: bool,
    /// The table is known not to exist. Only then does `CREATE TABLE IF NOT EXISTS` give the table's real definition.
    is_known_absent: bool,
    /// The table is created, or gets its name, before it has any rows.
    pub is_created: bool,
    /// The transactions up to the last DDL that changes how the table's rows are decoded.
    pub reshaped_by: GtidSet,
    /// The first DDL of any kind that names the table, or creates or drops its database.
    pub first_ddl: Option<TransactionInfo>,
}

/// Scans the transactions that are in `to` and not in `from`, for what they do to these tables.
pub async fn look_ahead(
    names: &[TableName],
    from: &GtidSet,
    to: &GtidSet,
    db: &mut Database,
) -> Result<BTreeMap<TableName, UpcomingEvents>> {
    let mut upcoming_by_table: BTreeMap<_, _> = names
        .iter()
        .map(|name| (name.clone(), UpcomingEvents::default()))
        .collect();
    let mut scan = LogScan::new(from, to, db).await?;
    while let Some(scanned) = scan.next(db).await? {
        match scanned {
            Scanned::Rows(name) => {
                if let Some(upcoming) = upcoming_by_table.get_mut(&name) {
                    upcoming.has_rows = true;
                }
            }
            Scanned::Statement(info, Statement::Ddl { steps, .. }) => {
                for step in &steps {
                    for (name, upcoming) in concerned(step, &mut upcoming_by_table, db.ignores_name_case(), info) {
                        let may_have_existed =
                            matches!(step, Ddl::Create { if_absent: true, .. }) && !upcoming.is_known_absent;
                        upcoming.is_created |= !upcoming.has_rows && step.creates(&name) && !may_have_existed;
                        upcoming.is_known_absent =
                            matches!(step, Ddl::Drop(_) | Ddl::DropDatabase(_) | Ddl::Database { .. });
                        upcoming.first_ddl.get_or_insert(info);
                        if step.changes_columns() {
                            upcoming.reshaped_by.clone_from(&scan.seen);
                        }
                    }
                }
            }
            Scanned::Statement(..) => {}
        }
    }
    Ok(upcoming_by_table)
}

/// The tables that a step concerns, each with its name as the statement has it.
fn concerned<'a>(
    step: &Ddl,
    upcoming_by_table: &'a mut BTreeMap<TableName, UpcomingEvents>,
    ignores_case: bool,
    info: TransactionInfo,
) -> Vec<(TableName, &'a mut UpcomingEvents)> {
    let is_same = |a: &str, b: &str| a == b || ignores_case && is_same_name(a, b);
    // The Binlog Service puts a table's name in lower case unless it is quoted.
    let is_same_table =
        |logged: &str, own: &str| is_same(logged, own) || info.is_oceanbase && own.to_lowercase() == logged;
    let named = step.tables();
    let name_in_step = |own: &TableName| match step {
        Ddl::DropDatabase(database)
        | Ddl::Database {
            name: database,
            is_new: true,
            if_absent: false,
            ..
        } => {
            if is_same(&own.database, database) {
                Some(own.clone())
            } else {
                None
            }
        }
        _ => named
            .iter()
            .find(|name| is_same_table(&name.table, &own.table) && is_same(&name.database, &own.database))
            .map(|&name| name.clone()),
    };
    upcoming_by_table
        .iter_mut()
        .filter_map(|(own, upcoming)| Some((name_in_step(own)?, upcoming)))
        .collect()
}
