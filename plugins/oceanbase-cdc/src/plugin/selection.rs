//! What a config captures, for tools that compare the source with a copy.

use tidewire_oceanbase_sql::{Login, Relation, Session, TableName};
use tidewire_sdk::{Config, Error, Result, Type};

use crate::config::{Metadata, Options};

/// The tables and columns that a source config captures.
pub struct Selection(Options);

impl Selection {
    /// Reads the selection from a config. Fails for an append-only source, whose target is not a copy of its tables.
    pub fn read(config: &Config) -> Result<Self> {
        let options = Options::read(config)?;
        if options.is_append_only {
            return Err(Error::stop(
                "an append-only source makes a log of changes, and no copy",
                "Compare another pair",
            ));
        }
        Ok(Self(options))
    }

    pub fn login(&self) -> &Login {
        &self.0.login
    }

    /// Whether the table's snapshots read only some of its rows.
    pub fn is_filtered(&self, table: &TableName) -> bool {
        self.0.snapshot_filters.of(table).is_some()
    }

    /// The selected tables, each with only the columns that are sent unchanged.
    pub async fn relations(&self, session: &mut Session) -> Result<Vec<Relation>> {
        let mut names = session.table_names().await?;
        names.retain(|name| self.0.selects(name));
        let mut tables = session.describe(&names).await?;
        tables.retain(|table| !table.is_sink_metadata());
        for table in &mut tables {
            let is_sent_as_text = |ty: &Type| *ty == Type::Bytes && self.0.binary_as.is_some();
            table
                .columns
                .retain(|column| self.0.keeps_column(&table.name, &column.name) && !is_sent_as_text(&column.ty));
            table.choose_key();
        }
        Ok(tables
            .into_iter()
            .map(|table| Relation::of_table(table, session.dialect))
            .collect())
    }

    /// The columns that are added to a table's rows and are the same in all of them, with their values.
    pub fn constants(&self, table: &TableName) -> Vec<(String, String)> {
        let constant = |(metadata, name): &(Metadata, String)| match metadata {
            Metadata::Database => Some((name.clone(), table.database.clone())),
            Metadata::Table => Some((name.clone(), table.table.clone())),
            _ => None,
        };
        self.0.metadata.iter().filter_map(constant).collect()
    }
}
