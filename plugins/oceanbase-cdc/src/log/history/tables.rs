//! The captured tables at one schema version, by the ids of the tables and of their tablets.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tidewire_oceanbase_redo::TypeNumbers;
use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::Result;

use super::catalog::{Catalog, Header, TableFilter, TableVersion, Visibility, headers, latest_schema_version};
use super::grants::Grants;
use super::release::Release;
use crate::db::Database;
use crate::schema::{IfNoTables, StoredTables, TableRegistry, no_table_matches};

pub struct TablesAtVersion {
    pub catalog: Catalog,
    by_id: HashMap<u64, Arc<TableVersion>>,
    /// The id of the captured table that has each tablet, for its rows or for its large values.
    owners: HashMap<u64, u64>,
    /// The ids of the selected tables that the login may not read.
    pub(super) denied: BTreeSet<u64>,
}

impl TablesAtVersion {
    /// The selected tables at the schema version `at`. The `registry` has the tables that have been captured so far.
    pub async fn load(numbers: TypeNumbers, at: i64, registry: &mut TableRegistry, db: &mut Database) -> Result<Self> {
        let mut tables = Self {
            catalog: Catalog::new(numbers),
            by_id: HashMap::new(),
            owners: HashMap::new(),
            denied: BTreeSet::new(),
        };
        let headers = headers(TableFilter::All, at, db).await?;
        for version in tables.load_capturable(&headers, at, registry, db).await? {
            tables.insert(Arc::new(version));
        }
        Ok(tables)
    }

    /// Returns those tables in `headers` that the config selects and the login may read, at the schema version `at`.
    pub(super) async fn load_capturable(
        &mut self,
        headers: &HashMap<u64, Header>,
        at: i64,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Vec<TableVersion>> {
        let mut selected: Vec<_> = headers.values().filter(|header| is_selected(header, db)).collect();
        if selected.is_empty() {
            return Ok(Vec::new());
        }
        selected.sort_by_key(|header| &header.name);
        let grants = Grants::read(db).await?;
        let mut capturable = Vec::new();
        for version in self.catalog.tables(&selected, at, db).await? {
            if version.table.is_sink_metadata() {
                continue;
            }
            let id = version.id;
            let name = version.table.name.clone();
            let column_count = version.table.columns.len();
            let sent = registry.entries().get(&name).filter(|entry| entry.exists());
            let Some(version) = grants
                .restrict(version, sent.map(|entry| &entry.definition.table), db)
                .await?
            else {
                if self.denied.insert(id) {
                    registry.add_notice(format!("{name} is not captured, because the login may not select it"));
                }
                continue;
            };
            if version.table.columns.len() < column_count {
                registry.add_notice(format!(
                    "only the columns of {name} that the login may select are captured"
                ));
            }
            self.denied.remove(&id);
            capturable.push(version);
        }
        Ok(capturable)
    }

    /// Fails if the login may no longer select all that is captured.
    pub(super) async fn ensure_still_granted(&self, db: &mut Database) -> Result<()> {
        // A new session is used, because a session keeps the rights that its login had when it connected.
        db.disconnect();
        let grants = Grants::read(db).await?;
        for version in self.versions() {
            grants
                .restrict(TableVersion::clone(version), Some(&version.table), db)
                .await?;
        }
        Ok(())
    }

    /// Whether the header is that of a captured table, just as it is tracked.
    pub(super) fn is_unchanged(&self, header: &Header) -> bool {
        let is_same = |own: &Arc<TableVersion>| own.version == header.version && own.table.name == header.name;
        header.visibility == Visibility::Visible && self.get(header.id).is_some_and(is_same)
    }

    pub fn get(&self, id: u64) -> Option<&Arc<TableVersion>> {
        self.by_id.get(&id)
    }

    pub fn versions(&self) -> impl Iterator<Item = &Arc<TableVersion>> {
        self.by_id.values()
    }

    /// The names of the captured tables, in order.
    pub fn names(&self) -> Vec<TableName> {
        let mut names: Vec<_> = self.versions().map(|version| version.table.name.clone()).collect();
        names.sort();
        names
    }

    /// The captured table that has this tablet.
    pub fn owner(&self, tablet: u64) -> Option<&Arc<TableVersion>> {
        self.get(*self.owners.get(&tablet)?)
    }

    pub(super) fn insert(&mut self, version: Arc<TableVersion>) {
        self.owners.extend(
            version
                .tablets
                .keys()
                .chain(&version.lob_tablets)
                .map(|&tablet| (tablet, version.id)),
        );
        self.by_id.insert(version.id, version);
    }

    pub(super) fn remove(&mut self, id: u64) {
        if let Some(version) = self.by_id.remove(&id) {
            for tablet in version.tablets.keys().chain(&version.lob_tablets) {
                self.owners.remove(tablet);
            }
        }
    }
}

pub fn is_selected(header: &Header, db: &Database) -> bool {
    header.visibility == Visibility::Visible && db.options.selects(&header.name)
}

/// The tables that a connector would capture if it began now, each with the columns that the login may read.
pub async fn present_tables(db: &mut Database, if_none: IfNoTables) -> Result<Vec<Table>> {
    let numbers = Release::of(db).await?.type_numbers();
    let now = latest_schema_version(db).await?;
    let tables = TablesAtVersion::load(numbers, now, &mut TableRegistry::new(StoredTables::default()), db).await?;
    let mut all: Vec<_> = tables.versions().map(|version| version.table.clone()).collect();
    if all.is_empty() && if_none == IfNoTables::Fail {
        let mut visible = db.session().await?.table_names().await?;
        if let Some(name) = visible
            .iter()
            .find(|name| db.options.selects(name) && !tables.denied.is_empty())
        {
            return Err(tidewire_sdk::Error::stop(
                format!("the login may not select {name}"),
                "Grant it SELECT there",
            ));
        }
        visible.retain(|name| !db.options.selects(name));
        return Err(no_table_matches(&visible, &db.options));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}
