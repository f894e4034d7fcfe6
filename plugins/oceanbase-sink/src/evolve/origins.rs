//! Which source tables have rows in each target. One that is shared is never emptied for the sake of one of them.

use std::collections::HashSet;

use tidewire_oceanbase_sql::{OWN_TABLE_MARK, Session, TableName};
use tidewire_sdk::{Result, Schema};

use crate::offsets::{ensure_own_table, name_type, unknown_version};
use crate::target::Target;

const VERSION: u32 = 1;
/// The origin of rows that a target had before its first record.
const UNKNOWN: &str = "unknown";

pub struct Origins {
    pub name: TableName,
    /// Targets and origins that are known to have a row.
    recorded: HashSet<(String, String)>,
}

fn origin_of(schema: &Schema) -> String {
    format!("{:.200} in {}", schema.to_string(), schema.presentation().topic.as_deref().unwrap_or_default())
}

impl Origins {
    pub async fn open(session: &mut Session, offsets: &TableName) -> Result<Self> {
        let [target, origin] = [260, 500].map(|characters| name_type(session.dialect, characters));
        let columns = format!("target {target}, origin {origin}, PRIMARY KEY (target, origin)");
        let name = TableName::new(&offsets.database, format!("{}_origins", offsets.table));
        Ok(Self { name: ensure_own_table(session, &name, &columns).await?, recorded: HashSet::new() })
    }

    /// Before any row of the schema is written.
    pub async fn record(&mut self, session: &mut Session, target: &Target, schema: &Schema) -> Result<()> {
        let pair = (target.table.name.to_string(), origin_of(schema));
        if self.recorded.contains(&pair) {
            return Ok(());
        }
        let (dialect, known) = (session.dialect, self.of(session, &pair.0).await?);
        if !known.contains(&pair.1) {
            let has_others = known.is_empty() && !session.has_no_rows(&target.quoted).await?;
            let row = |origin: &str| format!("({VERSION},{},{})", dialect.string(&pair.0), dialect.string(origin));
            let rows = [Some(row(&pair.1)), has_others.then(|| row(UNKNOWN))].into_iter().flatten().collect::<Vec<_>>();
            let table = dialect.table(&self.name);
            session
                .run(&format!("INSERT INTO {table} ({OWN_TABLE_MARK}, target, origin) VALUES {}", rows.join(",")))
                .await?;
        }
        self.recorded.insert(pair);
        Ok(())
    }

    /// Another origin of the target than this schema's table.
    pub async fn other(&mut self, session: &mut Session, target: &Target, schema: &Schema) -> Result<Option<String>> {
        self.record(session, target, schema).await?;
        let known = self.of(session, &target.table.name.to_string()).await?;
        Ok(known.into_iter().find(|origin| *origin != origin_of(schema)))
    }

    /// Of a target that had one origin, and was renamed with it.
    pub async fn rename(
        &mut self,
        session: &mut Session,
        from: &TableName,
        to: &TableName,
        schema: &Schema,
    ) -> Result<()> {
        let dialect = session.dialect;
        self.forget(session, to).await?;
        self.recorded.clear();
        let [from, to, origin] =
            [from.to_string(), to.to_string(), origin_of(schema)].map(|text| dialect.string(&text));
        session
            .run(&format!(
                "UPDATE {} SET target = {to}, origin = {origin} WHERE target = {from}",
                dialect.table(&self.name)
            ))
            .await
    }

    /// Once a target is gone.
    pub async fn forget(&mut self, session: &mut Session, target: &TableName) -> Result<()> {
        let (dialect, name) = (session.dialect, target.to_string());
        self.recorded.retain(|(known, _)| *known != name);
        session
            .run(&format!("DELETE FROM {} WHERE target = {}", dialect.table(&self.name), dialect.string(&name)))
            .await
    }

    async fn of(&self, session: &mut Session, target: &str) -> Result<Vec<String>> {
        let (table, target) = (session.dialect.table(&self.name), session.dialect.string(target));
        let rows =
            session.records(&format!("SELECT {OWN_TABLE_MARK}, origin FROM {table} WHERE target = {target}")).await?;
        let origin = |[version, origin]: [String; 2]| match version.parse() {
            Ok(VERSION) => Ok(origin),
            _ => Err(unknown_version(&self.name, &version, VERSION)),
        };
        rows.into_iter().map(origin).collect()
    }
}
