//! Reads the configs of a source and a sink, and finds the target table of each source table.
//!
//! Topic routing and transforms can send a table's rows anywhere. So a sample of each table's rows is passed through both
//! connectors, without Kafka, to see where they arrive and which columns they have there.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tidewire_oceanbase_cdc::{DEBEZIUM_CLASS, DebeziumMySql, Selection};
use tidewire_oceanbase_sql::{Relation, Session, TableColumn, TableName};
use tidewire_runtime::{Connector, Submission};
use tidewire_sdk::{Batch, Change, ChangeView, Column, Fault, Op, Schema, Scratch, Type, Value};
use tidewire_sql_writer::WriteMode;

use super::arguments::Arguments;
use super::pairing::{PairingRules, TablePair};
use super::side::TableSide;
use crate::dry_run::dry_run;

/// The number of rows in a sample. It is large enough that some rows usually pass a filter.
const SAMPLE_ROWS: u64 = 100;

enum SourceOptions {
    Cdc(Box<Selection>),
    Query(Box<tidewire_oceanbase_query::Options>),
}

/// A source and the sink that reads its topics.
pub struct Pipeline {
    source: Connector,
    sink: Connector,
    source_options: SourceOptions,
    sink_options: tidewire_sql_writer::WriteOptions,
    pub has_transforms: bool,
}

/// One connection to the source's server, and one to the target's.
pub struct Sessions {
    pub source: Session,
    pub target: Session,
}

#[derive(Default)]
pub struct PairedTables {
    pub pairs: Vec<TablePair>,
    /// The name of each source table that cannot be compared, with the reason.
    pub skipped: Vec<String>,
}

impl Pipeline {
    pub fn new(source: (Submission, Connector), sink: Connector) -> Result<Self> {
        let (source_submission, source) = source;
        let class_name = |connector: &Connector| connector.class.describe().1.name;
        let source_options = match (class_name(&source), class_name(&sink)) {
            ("oceanbase-cdc", "oceanbase") => SourceOptions::Cdc(Selection::read(&source.config)?.into()),
            (DEBEZIUM_CLASS, "oceanbase") => {
                SourceOptions::Cdc(Selection::read(&DebeziumMySql::translate(&source.config))?.into())
            }
            ("oceanbase-query", "oceanbase") => {
                let options =
                    tidewire_oceanbase_query::Options::read(&source.config).map_err(tidewire_sdk::Error::from)?;
                SourceOptions::Query(options.into())
            }
            _ => bail!("give an oceanbase-cdc or oceanbase-query source first, and then an oceanbase sink"),
        };
        let sink_options = tidewire_sql_writer::WriteOptions::read(&sink.config).map_err(tidewire_sdk::Error::from)?;
        let has_transforms =
            sink.config.connector().has_transforms() || source_submission.settings.contains_key("transforms");
        Ok(Self {
            source,
            sink,
            source_options,
            sink_options,
            has_transforms,
        })
    }

    pub fn hide_secrets(&self, text: &str) -> String {
        self.sink.hide_secrets(&self.source.hide_secrets(text))
    }

    pub async fn connect(&self) -> Result<Sessions> {
        let source = match &self.source_options {
            SourceOptions::Cdc(selection) => selection.login().connect("").await?,
            SourceOptions::Query(options) => {
                let mut session = options.login.connect("").await?;
                options.enter(&mut session).await?;
                session
            }
        };
        Ok(Sessions {
            source,
            target: self.sink_options.login.connect("").await?,
        })
    }

    /// Pairs each source table that the sink reads with its target. Shards that have the same target form one pair.
    pub async fn pair_tables(&self, arguments: &Arguments) -> Result<PairedTables> {
        let Sessions { mut source, mut target } = self.connect().await?;
        let relations = match &self.source_options {
            SourceOptions::Cdc(selection) => selection.relations(&mut source).await?,
            SourceOptions::Query(options) => options.relations(&mut source).await?,
        };
        let rules = self.pairing_rules(&arguments.ignore_columns);
        let is_wanted = |table: &TableName| {
            arguments.tables.is_empty() || arguments.tables.iter().any(|typed| is_named(table, typed))
        };
        let mut read_by_sink = Vec::new();
        let mut unpaired = Vec::new();
        let mut tables = PairedTables::default();
        for relation in relations {
            let mut sample = self.sample(&relation, &mut source).await?;
            let reaches_sink = dry_run(&self.source, &self.sink, &mut sample).await?;
            if !reaches_sink {
                continue;
            }
            let name = relation.table.name.clone();
            read_by_sink.push(name.clone());
            let route = self.route(&sample);
            let target_name = route.as_ref().ok().map(|(name, _)| name.clone());
            let pair = match route {
                Ok((target_name, change)) => target.describe_one(&target_name).await?.and_then(|table| {
                    rules.pair(TableSide::new(relation, source.dialect), table, target.dialect, &change)
                }),
                Err(fault) => Err(fault),
            };
            match pair {
                Ok(pair) => tables.add(pair),
                Err(fault) => unpaired.push((name, target_name, fault)),
            }
        }
        for typed in &arguments.tables {
            ensure!(
                read_by_sink.iter().any(|table| is_named(table, typed)),
                "--tables has {typed}, and the sink reads no such table of the source. Give its name as the source spells it"
            );
        }
        // A target that merges shards can be compared only with all of them.
        tables
            .pairs
            .retain(|pair| pair.sources.iter().any(|side| is_wanted(&side.name)));
        for (name, target_name, fault) in unpaired {
            let shares_target = |pair: &TablePair| Some(&pair.target.name) == target_name.as_ref();
            if is_wanted(&name) || tables.pairs.iter().any(shares_target) {
                tables.skipped.push(format!("{name}: {fault}"));
            }
        }
        if let SourceOptions::Cdc(selection) = &self.source_options {
            tables.skip_filtered(selection);
        }
        for pair in &mut tables.pairs {
            pair.keep_common_columns();
        }
        Ok(tables)
    }

    fn pairing_rules<'a>(&'a self, ignored_columns: &'a [String]) -> PairingRules<'a> {
        let options = &self.sink_options;
        PairingRules {
            configured_key: &options.key,
            written_columns: &options.columns,
            allows_unknown_columns: options.ignores_unknown_columns,
            soft_delete_column: if let WriteMode::SoftDelete(column) = &options.mode {
                Some(column)
            } else {
                None
            },
            ignored_columns,
        }
    }

    /// Reads some of a table's rows as the source would send them. If there is no transform that could depend on their values,
    /// or the table is empty, the sample is one row of NULLs.
    async fn sample(&self, relation: &Relation, session: &mut Session) -> Result<Batch> {
        let table = &relation.table;
        let dialect = session.dialect;
        let constants = match &self.source_options {
            SourceOptions::Cdc(selection) => selection.constants(&table.name),
            SourceOptions::Query(_) => Vec::new(),
        };
        let constant_columns = constants.iter().map(|(name, _)| Column::new(name, Type::Text, false));
        let columns = table
            .columns
            .iter()
            .map(TableColumn::to_column)
            .chain(constant_columns)
            .collect();
        let schema = Arc::new(Schema::new(
            &table.name.database,
            &table.name.table,
            columns,
            table.key.clone(),
        ));

        let mut rows = Vec::new();
        if self.has_transforms {
            let expressions: Vec<_> = table.columns.iter().map(|column| dialect.selected(column)).collect();
            let query = format!(
                "SELECT {} FROM {} {}",
                expressions.join(","),
                relation.from,
                dialect.limit(SAMPLE_ROWS)
            );
            rows = session.fetch(&query).await?;
        }
        if rows.is_empty() {
            rows.push(vec![mysql_async::Value::NULL; table.columns.len()]);
        }

        let mut batch = Batch::default();
        let mut scratch = Scratch::default();
        for row in rows {
            for (value, column) in row.iter().zip(&table.columns) {
                batch.push_value(dialect.value(value, &column.ty, &mut scratch).unwrap_or(Value::Null));
            }
            for (_, value) in &constants {
                batch.push_value(Value::Text(value));
            }
            let row = batch.finish_row();
            let schema = batch.add_schema(&schema);
            batch.push(Change::new(Op::Read, schema, None, Some(row)));
        }
        Ok(batch)
    }

    /// Returns the table to which the sink would write a transformed sample, and one change of the sample that has a row.
    fn route<'b>(&self, sample: &'b Batch) -> Result<(TableName, ChangeView<'b>), Fault> {
        let Some(change) = sample.changes().find(|change| change.after.is_some()) else {
            return Err(Fault::new(
                "the transforms filter out all of its first rows",
                "If that is intended, leave the table out of table-name",
            ));
        };
        let mut names = Vec::new();
        for change in sample.changes() {
            names.push(self.sink_options.target_of(change.schema)?);
        }
        if names.iter().any(|name| *name != names[0]) {
            return Err(Fault::new(
                "its rows go to several tables",
                "Compare each of those tables with a query source",
            ));
        }
        Ok((names.swap_remove(0), change))
    }
}

fn is_named(table: &TableName, typed: &str) -> bool {
    table.table == typed.trim() || table.to_string() == typed.trim()
}

impl PairedTables {
    /// Gives up each target that gets only some rows of a source table. It has the rows that passed the filter when they
    /// were read, and those that have changed since, and no query can select these.
    fn skip_filtered(&mut self, selection: &Selection) {
        let is_filtered = |pair: &mut TablePair| pair.sources.iter().any(|side| selection.is_filtered(&side.name));
        for pair in self.pairs.extract_if(.., is_filtered) {
            self.skipped.push(format!(
                "{pair}: the snapshot is filtered, so the target is not meant to have every row. To compare the rows \
                 that it has, verify with a source config that has no filter, and ignore the missing ones"
            ));
        }
    }

    fn add(&mut self, mut pair: TablePair) {
        match self
            .pairs
            .iter_mut()
            .find(|existing| existing.target.selects_same_rows(&pair.target))
        {
            Some(existing) => existing.sources.append(&mut pair.sources),
            None => self.pairs.push(pair),
        }
    }
}
