//! A table that is written to, with all about it that decides how.

use tidewire_oceanbase_sql::{Dialect, Session, Table, is_same_name, sql};
use tidewire_sdk::{Fault, Result, Type};

use crate::options::{Mode, Options};

#[derive(Debug, PartialEq)]
pub struct Target {
    /// Its key is the one that `primary-key` names, if it names one.
    pub table: Table,
    pub dialect: Dialect,
    pub quoted: String,
    /// For each column.
    pub traits: Vec<Traits>,
    /// The columns without which no row can be inserted.
    pub required: Vec<usize>,
    /// The column that marks a soft delete.
    pub mark: Option<usize>,
    /// An upsert could meet a row that has another key.
    pub can_clash: bool,
    /// A foreign key ties its rows to others, so the order of writes matters across keys and tables.
    pub is_tied: bool,
    /// As far as the login may see.
    pub has_trigger: bool,
    /// Only if rows are to be grouped by it.
    pub partitioning: Option<Partitioning>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traits {
    pub quoted: String,
    /// As in `float(7,2) unsigned`.
    pub full_type: String,
    pub default: Option<String>,
    /// As in `auto_increment`, in lower case.
    pub extra: String,
    pub comment: String,
    /// Those after the point, to which a FLOAT or a DOUBLE is rounded.
    pub places: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Partitioning {
    pub column: usize,
    /// The number of partitions, if a row's is the remainder of that column.
    pub modulus: Option<u64>,
}

impl Target {
    pub async fn describe(session: &mut Session, table: Table, options: &Options) -> Result<Result<Self, Fault>> {
        let mut target = Self::new(table, session.dialect);
        match session.dialect {
            Dialect::MySql => target.read_details(session, options).await?,
            Dialect::Oracle => target.read_oracle_details(session).await?,
        }
        Ok(target.fit(options).map(|()| target))
    }

    pub fn new(table: Table, dialect: Dialect) -> Self {
        let traits =
            table.columns.iter().map(|column| Traits { quoted: dialect.name(&column.name), ..Traits::default() });
        let (quoted, traits) = (dialect.table(&table.name), traits.collect());
        let (required, mark, can_clash, is_tied, has_trigger, partitioning) = Default::default();
        Self { table, dialect, quoted, traits, required, mark, can_clash, is_tied, has_trigger, partitioning }
    }

    async fn read_details(&mut self, session: &mut Session, options: &Options) -> Result<()> {
        let (name, filter) = (self.table.name.clone(), self.table.name.filter());
        let query = format!(
            "SELECT column_name, column_type, column_default IS NULL, column_default, extra, column_comment \
             FROM information_schema.columns WHERE {filter}"
        );
        for [column, full_type, has_none, default, extra, comment] in session.records(&query).await? {
            let Some(index) = self.table.position(&column) else { continue };
            let is_float = matches!(self.table.columns[index].ty, Type::Float | Type::Double);
            let places = full_type.split([',', ')']).nth(1).and_then(|places| places.parse().ok()).filter(|_| is_float);
            let (default, extra) = (Some(default).filter(|_| has_none == "0"), extra.to_lowercase());
            self.traits[index] = Traits { quoted: sql::name(&column), full_type, default, extra, comment, places };
        }
        let (database, table) = (sql::string(&name.database), sql::string(&name.table));
        let prefixes =
            format!("SELECT 1 FROM information_schema.statistics WHERE {filter} AND non_unique = 0 AND sub_part > 0");
        self.can_clash = !session.rows(&prefixes).await?.is_empty();
        let ties = format!(
            "SELECT 1 FROM information_schema.referential_constraints WHERE constraint_schema = {database} \
             AND table_name = {table} OR unique_constraint_schema = {database} AND referenced_table_name = {table} LIMIT 1"
        );
        self.is_tied = !session.rows(&ties).await?.is_empty();
        let triggers = format!(
            "SELECT 1 FROM information_schema.triggers WHERE event_object_schema = {database} AND event_object_table = {table}"
        );
        self.has_trigger = !session.rows(&triggers).await?.is_empty();
        if options.offsets.is_some() {
            crate::offsets::ensure_transactional(session, &name).await?;
        }
        if options.groups_by_partition {
            let query = format!(
                "SELECT partition_method, partition_expression, COUNT(DISTINCT partition_name) \
                 FROM information_schema.partitions WHERE {filter} GROUP BY 1, 2"
            );
            self.partitioning = session.records(&query).await?.first().and_then(|[method, expression, count]| {
                let column = self.table.position(expression.split(',').next()?.trim_matches([' ', '`']))?;
                Some(Partitioning {
                    column,
                    modulus: count.parse().ok().filter(|&count| count > 0 && method == "HASH"),
                })
            });
        }
        Ok(())
    }

    async fn read_oracle_details(&mut self, session: &mut Session) -> Result<()> {
        let [owner, table] = [&self.table.name.database, &self.table.name.table].map(|name| self.dialect.string(name));
        let filter = format!("owner = {owner} AND table_name = {table}");
        for [column, default] in
            session.records(&format!("SELECT column_name, data_default FROM all_tab_cols WHERE {filter}")).await?
        {
            if let Some(index) = self.table.position(&column) {
                self.traits[index].default = Some(default).filter(|default| !default.is_empty());
            }
        }
        let ties = format!(
            "SELECT 1 FROM all_constraints WHERE constraint_type = 'R' AND ({filter} \
             OR (r_owner, r_constraint_name) IN (SELECT owner, constraint_name FROM all_constraints WHERE {filter}))"
        );
        self.is_tied = !session.rows(&ties).await?.is_empty();
        Ok(())
    }

    fn fit(&mut self, options: &Options) -> Result<(), Fault> {
        let table = &mut self.table;
        if table.is_tidewires() {
            return Err(Fault::new(format!("{} is a sink's own table", table.name), "Correct table-name"));
        }
        if !options.key.is_empty() && options.mode != Mode::Insert {
            let is_listed = |name: &String| options.key.iter().any(|listed| is_same_name(listed, name));
            let mut unique = table.indexes.iter().filter(|index| index.is_unique);
            let index =
                unique.find(|index| index.columns.len() == options.key.len() && index.columns.iter().all(is_listed));
            let index = index.ok_or_else(|| {
                let cause = format!("{} has no unique key on just ({})", table.name, options.key.join(", "));
                Fault::new(cause, "Give it one, or correct primary-key")
            })?;
            table.key = index.columns.iter().filter_map(|name| table.position(name)).collect();
        }
        self.can_clash |=
            table.indexes.iter().filter(|index| index.is_unique).count() > usize::from(!table.key.is_empty());
        if let Mode::SoftDelete(name) = &options.mode {
            let can_mark = |&index: &usize| match table.columns[index].ty {
                Type::Int { .. } | Type::Bit { .. } | Type::Decimal { .. } => true,
                Type::DateTime { .. } | Type::Timestamp { .. } => table.columns[index].nullable,
                _ => false,
            };
            self.mark = Some(table.position(name).filter(can_mark).ok_or_else(|| {
                let cause = format!("{} has no column {name} that can mark a delete", table.name);
                Fault::new(cause, "Add it as a TINYINT or a DATETIME that allows NULL, or set soft-delete.column")
            })?);
        }
        let is_required = |&index: &usize| {
            let (column, traits) = (&table.columns[index], &self.traits[index]);
            !column.nullable
                && !column.generated
                && traits.default.is_none()
                && !traits.extra.contains("auto_increment")
        };
        self.required = (0..table.columns.len()).filter(is_required).collect();
        Ok(())
    }
}
