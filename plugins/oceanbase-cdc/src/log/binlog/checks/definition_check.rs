//! Checking a tracked definition against the catalogue, before rows are read by it.
//!
//! A table map has only types and sizes. So it cannot show that two columns of one type have changed places, or that a
//! name, a sign, a character set or a label has changed. That happens if DDL was kept out of the log, or did something
//! that its text does not say.
//!
//! MySQL gives a table a new id after any DDL, logged or not, and each new id is checked once. The catalogue must show
//! the tracked definition, or what the DDL that lies ahead in the log makes of it. There is no check if that DDL drops
//! or renames the table, or has a result that is not certain.
//!
//! OceanBase's tables are checked only if their DDL does not come from the catalogue's history. They keep their ids, and
//! the Binlog Service drops DDL. So a check holds only for the rows that had committed when it began, and later rows need
//! another. That takes two short queries if the table is as it was. The binlog is behind the catalogue there, so the caller
//! gives it time to explain a difference.

use std::time::Duration;

use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::Result;
use tokio::time::sleep;

use crate::db::{Database, signatures};
use crate::error::CaptureError;
use crate::log::binlog::decode::row::ImageLayout;
use crate::log::binlog::decode::table_map;
use crate::log::binlog::definitions::catalogue::{describe, describe_and_look_ahead};
use crate::log::binlog::definitions::ddl::HISTORY_ADVICE;
use crate::log::binlog::definitions::upcoming_ddl::UpcomingDdl;
use crate::position::{GtidSet, TransactionInfo, micros_of};
use crate::schema::has_same_rows;

/// What a check of a definition holds for.
#[derive(Clone)]
pub struct LastCheck {
    /// It holds for the rows that committed up to this microsecond.
    pub through: i64,
    /// The table's signature just before the check.
    signature: Option<String>,
}

impl LastCheck {
    /// Notes the present, before a check for the rows that the transaction `info` has in a table.
    pub async fn begin(name: &TableName, info: TransactionInfo, db: &mut Database) -> Result<Self> {
        if !info.is_oceanbase {
            return Ok(Self {
                through: i64::MAX,
                signature: None,
            });
        }
        let now = if db.can_query_as_of() {
            micros_of(db.current_scn().await?)
        } else {
            let query = "SELECT FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000000)";
            db.session()
                .await?
                .rows(query)
                .await?
                .concat()
                .concat()
                .parse()
                .unwrap_or(0)
        };
        // A commit time in whole seconds does not show whether a row of this second came before a check or after it.
        if !info.is_exact {
            sleep(Duration::from_micros((info.latest() - now).clamp(0, 1_000_000) as u64)).await;
        }
        Ok(Self {
            through: now.max(info.latest()),
            signature: signatures(std::slice::from_ref(name), db).await?.remove(name),
        })
    }

    /// Whether the table is as it was at the `earlier` check, whose outcome then still holds.
    pub fn repeats(&self, earlier: Option<&Self>) -> bool {
        self.signature.is_some() && earlier.is_some_and(|earlier| earlier.signature == self.signature)
    }

    /// Keeps the outcome from being used again, because it depends on the DDL that lies ahead in the log.
    pub fn forget_signature(&mut self) {
        self.signature = None;
    }
}

/// Whether the catalogue shows the tracked definition. This quick check is enough unless the table has been altered
/// since the log's position.
pub async fn matches_catalogue(
    layout: &ImageLayout,
    is_oceanbase: bool,
    db: &mut Database,
) -> Result<bool, CaptureError> {
    let tracked = &layout.captured.table;
    let Some(present) = describe(&tracked.name, db).await? else {
        return Ok(false);
    };
    if layout.has_hidden_column && hides_inner_column(&present, db).await? {
        return Err(hidden_column(tracked));
    }
    Ok(is_read_alike(&present, tracked, is_oceanbase))
}

/// Fails unless DDL that lies ahead in the log explains how the catalogue differs from the tracked definition. It may
/// scan the log up to the present. `columns` is the table map after the table's name, and `read` has the transactions
/// up to and including the map's.
pub async fn ensure_difference_is_logged(
    layout: &ImageLayout,
    columns: &[u8],
    info: TransactionInfo,
    read: &GtidSet,
    upcoming: &mut UpcomingDdl,
    db: &mut Database,
) -> Result<(), CaptureError> {
    let tracked = &layout.captured.table;
    let present = describe_and_look_ahead(&tracked.name, read, upcoming, db).await?;
    let Some(expected) = upcoming.later_definitions(tracked) else {
        return Ok(());
    };
    let Some(present) = present else {
        return if layout.has_hidden_column {
            Err(hidden_column(tracked))
        } else {
            Ok(())
        };
    };
    if expected
        .iter()
        .any(|table| is_read_alike(table, &present, info.is_oceanbase))
    {
        return Ok(());
    }
    // The table map fits the tracked definition and not the present one. So these rows are from before the change that
    // was not logged, and are accepted. The first rows from after that change will not fit, and will stop the task.
    // That does not hold on OceanBase, whose Binlog Service can have dropped any number of statements in between.
    if !info.is_oceanbase && expected.len() == 1 && !layout.has_hidden_column && !table_map::fits(&present, columns) {
        return Ok(());
    }
    let explanation = if info.is_oceanbase {
        format!(
            "The Binlog Service drops some DDL, and leaves parts of other DDL out. {HISTORY_ADVICE}. If the service is \
             only behind, restart the task once it has caught up"
        )
    } else {
        "It may have been altered with sql_log_bin=0, or from a default database that the server does not log"
            .to_owned()
    };
    let cause = format!(
        "{} is not as the log's DDL leaves it, so its rows could be misread: {}. {explanation}",
        tracked.name,
        difference(expected.last().unwrap_or(tracked), &present)
    );
    Err(CaptureError::Table(tracked.name.clone(), cause))
}

/// Whether rows are read the same by both definitions. In OceanBase's binlog, a virtual column's NULL is not trusted.
fn is_read_alike(a: &Table, b: &Table, is_oceanbase: bool) -> bool {
    let mut pairs = a.columns.iter().zip(&b.columns);
    has_same_rows(a, b) && (!is_oceanbase || pairs.all(|(a, b)| a.is_virtual == b.is_virtual))
}

/// Whether the catalogue leaves out a column that comes before one that it shows.
async fn hides_inner_column(table: &Table, db: &mut Database) -> Result<bool> {
    let query = format!(
        "SELECT MAX(ordinal_position) = COUNT(*) FROM information_schema.columns WHERE {}",
        table.name.filter()
    );
    Ok(db.session().await?.rows(&query).await?.concat() != ["1"])
}

fn hidden_column(table: &Table) -> CaptureError {
    let cause = format!(
        "the log has a column of {} that the catalogue does not show. The login needs SELECT on the whole table, and a \
         generated primary key needs show_gipk_in_create_table_and_information_schema=ON",
        table.name
    );
    CaptureError::Table(table.name.clone(), cause)
}

/// Describes the first difference between two definitions, for an error message.
fn difference(expected: &Table, present: &Table) -> String {
    let describe_column = |table: &Table, index: usize| match table.columns.get(index) {
        Some(column) => match &column.charset {
            Some(charset) => format!("{} {} in {charset}", column.name, column.ty),
            None => format!("{} {}", column.name, column.ty),
        },
        None => "missing".to_owned(),
    };
    let only = |table: &Table, index: usize| Table {
        columns: table.columns.get(index).into_iter().cloned().collect(),
        ..Table::default()
    };
    for index in 0..expected.columns.len().max(present.columns.len()) {
        if !has_same_rows(&only(expected, index), &only(present, index)) {
            let old = describe_column(expected, index);
            let new = describe_column(present, index);
            return format!("column {} should be {old}, and is {new}", index + 1);
        }
    }
    "it has another key, or other virtual columns".to_owned()
}
