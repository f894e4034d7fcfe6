//! Trying a config against the server, before the host stores it.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::{Dialect, Session, TableName, URL, USERNAME, server_code, sql};
use tidewire_sdk::{Batch, ChangeView, Config, Fault, Finding, Op, Opt, Pattern, Schema, Type};

use crate::fitter::Fitter;
use crate::options::{Mode, Options, SCHEMA_NAME, SQL_MODE, TABLE_NAME};
use crate::plan::Plan;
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

/// For each target, the first reason why a row of `sample` could not be written to it.
pub async fn sample(config: &Config, sample: &Batch) -> Result<Vec<Finding>, Finding> {
    let (options, mut session) = connect(config).await?;
    let (mut fitter, of_server) = (Fitter::new(options.clone()), |error| Finding::new(URL.name(), error));
    let (mut findings, mut targets, mut is_there) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for change in sample.changes().filter(|change| change.op != Op::Tombstone) {
        let name = options.target_of(change.schema).unwrap_or_default();
        if !is_there.contains_key(&name) {
            is_there.insert(name.clone(), session.describe_one(&name).await.map_err(of_server)?.is_ok());
        }
        let fitted = match is_there[&name] {
            false if options.creates => ensure_creatable(&name, change.schema),
            // It makes the target fit.
            true if options.evolves => Ok(()),
            _ => fitter.plan(&mut session, change.schema, None).await.map_err(of_server)?.and_then(|plan| {
                targets.insert(name, plan.target.clone());
                fitter.ensure_writable(&change, &plan).and_then(|()| ensure_whole(&change, &plan))
            }),
        };
        if let Err(fault) = fitted {
            let topic = change.schema.presentation().topic.clone().unwrap_or_default();
            let place = format!("a message of {topic}");
            findings.entry(topic).or_insert_with(|| Finding::new(TABLE_NAME.name(), fault.at(place)));
        }
    }
    let mut findings: Vec<_> = findings.into_values().collect();
    if session.dialect == Dialect::MySql {
        for target in targets.values() {
            findings.extend(missing_privilege(&mut session, target).await);
        }
    }
    Ok(findings)
}

fn ensure_creatable(name: &TableName, schema: &Schema) -> Result<(), Fault> {
    let Some(untyped) = schema.columns().iter().find(|column| column.ty == Type::Unknown) else { return Ok(()) };
    Err(Fault::new(
        format!("{name} does not exist, and the message does not give the type of {}", untyped.name),
        "Create the table, or set value.converter.schemas.enable=true at the source, unless DDL in the topics creates it",
    ))
}

/// With some formats, what looks like an insert may only change a row that is there.
fn ensure_whole(change: &ChangeView<'_>, plan: &Plan) -> Result<(), Fault> {
    let is_new = matches!(change.op, Op::Read | Op::Insert) && !change.schema.conventions().inserts_are_upserts;
    let lacking =
        plan.target.required.iter().find(|&&column| is_new && plan.links.iter().all(|link| link.target != column));
    let Some(&column) = lacking else { return Ok(()) };
    let table = &plan.target.table;
    Err(Fault::new(
        format!("it has no value for {} of {}, which a new row needs", table.columns[column].name, table.name),
        "Give the column a default",
    ))
}

/// The server checks privileges to explain a statement, and runs nothing.
async fn missing_privilege(session: &mut Session, target: &Target) -> Option<Finding> {
    const DENIED: [u16; 2] = [1142, 1143];
    let (table, column) = (&target.quoted, &target.traits.first()?.quoted);
    let refusal = session
        .attempt(format!("EXPLAIN INSERT INTO {table} ({column}) SELECT {column} FROM {table} WHERE 0").as_bytes())
        .await
        .ok()?
        .err()?;
    let message = format!(
        "the login may not write {}. Run GRANT SELECT, INSERT, UPDATE, DELETE ON {table} for it",
        target.table.name
    );
    DENIED.contains(&server_code(&refusal)?).then(|| Finding::new(USERNAME.name(), message))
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
