//! Trying a config against the server, before the host stores it.

use tidewire_oceanbase_sql::{Dialect, Session, TableName, URL, sql};
use tidewire_sdk::{Config, Finding, Opt, Pattern};

use crate::options::{Mode, Options, SCHEMA_NAME, SQL_MODE, TABLE_NAME};
use crate::target::Target;

/// The host's own.
const TOPICS: Opt<Vec<String>> = Opt::new("topics", "");
const TOPICS_REGEX: Opt<Pattern> = Opt::new("topics.regex", "");
const TABLES_LOOKED_AT: usize = 500;

async fn connect(config: &Config) -> Result<(Options, Session), Finding> {
    let options = Options::read(config)?;
    let session = options.login.connect_to_check(SQL_MODE, URL.name()).await?;
    Ok((options, session))
}

/// Tries the login, and as much of the target's name as has no placeholder.
pub async fn config(config: &Config) -> Result<(), Finding> {
    let (options, mut session) = connect(config).await?;
    let (target, of_server) = (&options.target, |error| Finding::new(URL.name(), error));
    if target.database.contains('{') {
        return Ok(());
    }
    if session.dialect == Dialect::MySql {
        let entered = session.run(&format!("USE {}", sql::name(&target.database))).await;
        entered.map_err(|error| Finding::new(SCHEMA_NAME.name(), error))?;
    }
    if !target.table.contains('{') {
        let fitting = match session.describe_one(target).await.map_err(of_server)? {
            Ok(_) if options.evolves && matches!(options.mode, Mode::SoftDelete(_)) => Ok(()),
            Ok(table) => Target::describe(&mut session, table, &options).await.map_err(of_server)?.map(drop),
            Err(_) if options.creates => Ok(()),
            Err(fault) => Err(fault),
        };
        fitting.map_err(|fault| Finding::new(TABLE_NAME.name(), fault))?;
    }
    Ok(())
}

/// Of the tables that the topics are likely to go to.
pub async fn warnings(config: &Config) -> Option<Vec<Finding>> {
    let (options, mut session) = connect(config).await.ok()?;
    let topics = config.optional(&TOPICS).ok()?.unwrap_or_default();
    let is_open = config.as_typed(&TOPICS_REGEX).is_some() || options.has_transforms;
    let target = &options.target;
    let mut names =
        if target.to_string().contains('{') { session.table_names().await.ok()? } else { vec![target.clone()] };
    let is_likely = |TableName { database, table }: &TableName| {
        let is_named = || topics.iter().any(|topic| topic.to_lowercase().ends_with(&table.to_lowercase()));
        let is_inside = database.eq_ignore_ascii_case(&target.database);
        if target.database.contains('{') {
            is_named()
        } else {
            is_inside && (is_open || is_named() || *table == target.table)
        }
    };
    names.retain(is_likely);
    names.truncate(TABLES_LOOKED_AT);
    let tables = session.describe(&names).await.ok()?;
    let clashing = tables.iter().filter(|table| table.has_other_unique_keys && !table.key.is_empty());
    let warn = |name: &TableName| {
        let replay = if options.offsets.is_some() {
            ""
        } else {
            ", and here set delivery.guarantee=exactly-once, as a replay can clash too"
        };
        let message = format!(
            "{name} has a second unique key. A value that passes from one row to another can arrive out of order across \
             partitions, and stop the task. Set partition.by=table at the source{replay}"
        );
        Finding::new(TABLE_NAME.name(), message)
    };
    Some(clashing.map(|table| warn(&table.name)).collect())
}
