//! Finding where to read the binlog from, and the tables' definitions at that position.

use tidewire_oceanbase_sql::Flavor;
use tidewire_sdk::Stored;

use super::checks::preconditions::ensure_readable;
use super::definitions::load::{load_definitions, move_definitions, record_databases};
use super::definitions::load_history::{commit_micros_of, load_history, schema_version_of, uses_history};
use super::offsets::debezium_offset;
use super::offsets::offset::{BinlogOffset, OFFSET_MOVE, OffsetMove};
use super::offsets::resumable::{check_resumable, ensure_service_has_caught_up};
use super::offsets::start::locate;
use super::reader::Binlog;
use crate::db::{Database, ensure_no_cascades};
use crate::error::CaptureError;
use crate::log::history::StoredDefinitions;
use crate::position::{Skip, Start, Watermark};
use crate::schema::{IfNoTables, Scope, SnapshotRequests, TableRegistry, selected_table_names};
use crate::state;

/// Brings the `registry`, which holds what was stored, in line with the config, the catalogue and the `requests`.
/// `start` is where a new connector begins.
pub async fn open(
    start: &Start,
    stored: &Stored,
    topic_prefix: &str,
    requests: &SnapshotRequests,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<Binlog, CaptureError> {
    let options = db.options.clone();
    let stored_offset = BinlogOffset::read(stored)?;
    let mut offset = stored_offset.clone();
    let mut moved: Option<OffsetMove> = state::read(stored, OFFSET_MOVE)?;
    if offset.is_none()
        && let Some(inherited) = state::offset_of(stored, &debezium_offset::partition(topic_prefix))
    {
        offset = debezium_offset::locate(inherited, db).await?;
        moved = Some(OffsetMove::default());
    }

    ensure_readable(db).await?;
    let starts_over = match &offset {
        Some(offset) => starts_over(offset, requests, db).await?,
        None => false,
    };
    if starts_over {
        offset = None;
    }
    let had_tables = !registry.entries().is_empty();
    let is_first_run = offset.is_none();
    if is_first_run {
        // The stored tables are forgotten, because rows that were read with no position in the log cannot be lined up
        // with the log's changes. The history of definitions is dropped too, because the log may have been renumbered.
        registry.retain(|_, _| false);
        registry.clear_history();
        registry.save(state::removal(OFFSET_MOVE));
    }
    registry.forget_unselected(&options);

    let if_none = if is_first_run {
        IfNoTables::Fail
    } else {
        IfNoTables::Continue
    };
    let selected = selected_table_names(db, if_none).await?;
    let mut scope = Scope::of_new_table(&options);
    if is_first_run && !starts_over && *start != Start::Latest {
        let chosen = locate(start, db).await?;
        let outcome = check_resumable(db.session().await?, &chosen).await;
        outcome.map_err(|error| error.with_remedy("Choose a later start, or scan.startup.mode=initial"))?;
        offset = Some(chosen);
    } else if is_first_run {
        scope = Scope::at_start(starts_over, had_tables, &options);
    }

    if uses_history(db) {
        let mut offset = match offset {
            Some(offset) => offset,
            None => offset_after(db.watermark(&Watermark::default()).await?, db.flavor),
        };
        let version = schema_version_of(&offset, db).await?;
        let definitions = match offset.schema_version.replace(version) {
            _ if moved.is_some() && !is_first_run => StoredDefinitions::Moved { had_tables },
            Some(_) => StoredDefinitions::Exact,
            None => StoredDefinitions::FromText,
        };
        if moved.is_some() {
            registry.save(state::removal(OFFSET_MOVE));
        }
        let history = load_history(version, &offset, definitions, scope, requests, registry, db).await?;
        return Binlog::open(offset, stored_offset, Some(history), db).await;
    }

    if !is_first_run && let (Some(moved), Some(offset)) = (moved, &offset) {
        move_definitions(&offset.gtids, moved, &selected, registry, db).await?;
    }
    let added: Vec<_> = selected
        .iter()
        .filter(|name| !registry.entries().contains_key(name))
        .cloned()
        .collect();
    let mut offset = match offset {
        Some(offset) if added.is_empty() => {
            ensure_no_cascades(db).await?;
            offset
        }
        Some(offset) => {
            load_definitions(&added, Some(&offset.gtids), scope, registry, db).await?;
            offset
        }
        None => offset_after(load_definitions(&added, None, scope, registry, db).await?, db.flavor),
    };
    offset.schema_version = None;
    record_databases(is_first_run, registry, db).await?;
    registry.ensure_capturable(&added, db).await?;

    if let Some(name) = requests.failed_table(&options) {
        load_definitions(
            std::slice::from_ref(name),
            Some(&offset.gtids),
            Scope::SecondSnapshot,
            registry,
            db,
        )
        .await?;
    }
    requests.start(&selected, &added, registry, db).await?;
    Binlog::open(offset, stored_offset, None, db).await
}

/// Returns whether the user has asked to give up the `offset`. Fails if it is to be read on from, and cannot be.
async fn starts_over(
    offset: &BinlogOffset,
    requests: &SnapshotRequests,
    db: &mut Database,
) -> Result<bool, CaptureError> {
    let mut resumable = check_resumable(db.session().await?, offset).await;
    if resumable.is_ok()
        && uses_history(db)
        && let Some(version) = offset.schema_version
    {
        resumable = commit_micros_of(version, db).await.map(drop);
    }
    let outcome = requests.starts_over(resumable);
    if let Err(CaptureError::Log(_)) = outcome {
        ensure_service_has_caught_up(offset, db).await?;
    }
    outcome
}

fn offset_after(watermark: Watermark, flavor: Flavor) -> BinlogOffset {
    let mut skip = Skip::default();
    // Transactions up to the watermark's time are skipped. OceanBase's binlog is behind the database, so it may still
    // deliver them.
    if flavor == Flavor::OceanBase && watermark.micros > 0 {
        skip.not_before = watermark.micros + 1;
    }
    BinlogOffset {
        gtids: watermark.gtids,
        skip,
        ..BinlogOffset::default()
    }
}
