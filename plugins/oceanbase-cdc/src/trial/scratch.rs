//! Writing to the scratch table, and selecting what each write has done.

use tidewire_oceanbase_sql::{Flavor, Session, TableName, is_access_denied, sql};
use tidewire_sdk::{DdlKind, Error, Result};

use super::columns::{COMMON, OPTIONAL, is_collection, name_of, value_of};
use super::entry::{Entry, Image, collection_text};
use super::steps::Statement;
use super::time_limit::limited;

const PARTITIONS: usize = 8;

pub struct ScratchTable {
    session: Session,
    pub name: TableName,
    /// The name of each column, and its type as the server prints it.
    columns: Vec<(String, String)>,
}

impl ScratchTable {
    /// Fails unless the login could drop the table, so that none is created which would have to stay.
    pub async fn prepare(session: Session, name: TableName) -> Result<Self> {
        let columns = Vec::new();
        let mut table = Self { session, name, columns };
        table.run(&format!("USE {}", sql::name(&table.name.database))).await?;
        table.run_on_table("DROP TABLE IF EXISTS {}").await?;
        Ok(table)
    }

    pub fn is_on_oceanbase(&self) -> bool {
        self.session.flavor == Flavor::OceanBase
    }

    async fn run(&mut self, statement: &str) -> Result<Vec<Vec<String>>> {
        limited("the answer to a statement", self.session.rows(statement)).await
    }

    /// Runs a statement whose first `{}` stands for the table.
    async fn run_on_table(&mut self, template: &str) -> Result<Vec<Vec<String>>> {
        self.run(&template.replacen("{}", &self.name.quoted(), 1)).await
    }

    pub async fn create(&mut self) -> Result<()> {
        let columns: String = COMMON
            .iter()
            .map(|(ty, _)| format!(", {} {ty} NULL", name_of(ty)))
            .collect();
        let mut statement = format!("CREATE TABLE {{}} (id INT PRIMARY KEY{columns}) DEFAULT CHARSET = utf8mb4");
        if self.is_on_oceanbase() {
            statement += &format!(" PARTITION BY HASH (id) PARTITIONS {PARTITIONS}");
        }
        self.run_on_table(&statement).await.map(drop)
    }

    /// Tries to add a column of each optional type, and returns the types that the server refuses.
    pub async fn add_optional_columns(&mut self) -> Result<Vec<&'static str>> {
        let mut lacking = Vec::new();
        for (ty, _) in OPTIONAL {
            let statement = format!("ALTER TABLE {{}} ADD COLUMN {} {ty}", name_of(ty));
            match self.run_on_table(&statement).await {
                Err(error @ Error::Stop(_)) if !is_access_denied(&error) => lacking.push(*ty),
                outcome => drop(outcome?),
            }
        }
        self.read_columns().await.map(|()| lacking)
    }

    async fn read_columns(&mut self) -> Result<()> {
        let rows = self.run_on_table("SHOW COLUMNS FROM {}").await?;
        self.columns = rows.iter().map(|row| (row[0].clone(), row[1].to_lowercase())).collect();
        Ok(())
    }

    /// Says how many partitions the table has, and on how many log streams they are.
    pub async fn describe_partitions(&mut self) -> Result<String> {
        if !self.is_on_oceanbase() {
            return Ok("none, because MySQL allows no spatial column in a partitioned table".into());
        }
        let query = format!(
            "SELECT COUNT(DISTINCT ls_id) FROM oceanbase.DBA_OB_TABLE_LOCATIONS WHERE table_name = {}",
            sql::string(&self.name.table)
        );
        match self.run(&query).await.map(|rows| rows.concat().concat()) {
            Ok(count) if count != "0" => Ok(format!("{PARTITIONS}, on {count} log stream(s)")),
            Ok(_) | Err(Error::Stop(_)) => Ok(format!("{PARTITIONS}, on log streams that the server does not show")),
            Err(transient) => Err(transient),
        }
    }

    /// Runs DDL, and returns the entry that a log must give for it.
    pub async fn run_ddl(&mut self, kind: DdlKind, template: &str) -> Result<Vec<Entry>> {
        self.run_on_table(template).await?;
        self.read_columns().await?;
        let columns = self.columns.iter().map(|(name, _)| (name.clone(), None)).collect();
        Ok(vec![Entry::new(format!("{kind:?} DDL"), Image::new(), columns)])
    }

    pub async fn insert_marker(&mut self, key: u32) -> Result<()> {
        let statement = format!("INSERT INTO {{}} (id) VALUES ({key})");
        self.run_on_table(&statement).await.map(drop)
    }

    /// Runs transactions, and returns the entries that a log must give for them.
    pub async fn run_transactions(&mut self, transactions: &[&[Statement]]) -> Result<Vec<Entry>> {
        let mut all = Vec::new();
        for statements in transactions {
            self.run("BEGIN").await?;
            let mut changes = Vec::new();
            let mut savepoint = 0;
            for statement in *statements {
                let (old_key, new_key, text) = self.plan(*statement);
                let before = self.row(old_key).await?;
                self.run_on_table(&text).await?;
                let after = self.row(new_key).await?;
                match statement {
                    Statement::Savepoint => savepoint = changes.len(),
                    Statement::RollBackToSavepoint => changes.truncate(savepoint),
                    Statement::RollBack => changes.clear(),
                    Statement::Insert(_) => changes.push(Entry::new("Insert", before, after)),
                    Statement::Delete(_) => changes.push(Entry::new("Delete", before, after)),
                    Statement::Update(..) | Statement::UpdateAll(_) => {
                        changes.push(Entry::new("Update", before, after))
                    }
                    Statement::ChangeKey(..) => {
                        changes.push(Entry::new("Delete", before, Image::new()));
                        changes.push(Entry::new("Insert", Image::new(), after));
                    }
                }
            }
            self.run("COMMIT").await?;
            if !changes.is_empty() {
                all.push(Entry::boundary("BEGIN"));
                all.extend(changes);
                all.push(Entry::boundary("COMMIT"));
            }
        }
        Ok(all)
    }

    /// Returns the key of the statement's row before it and after it, and the statement's text.
    fn plan(&self, statement: Statement) -> (Option<u32>, Option<u32>, String) {
        let update = |old, new, set: &str| (Some(old), Some(new), format!("UPDATE {{}} SET {set} WHERE id = {old}"));
        match statement {
            Statement::Insert(key) => {
                let text = format!("INSERT INTO {{}} SET id = {key}, {}", self.edge_values(key));
                (None, Some(key), text)
            }
            Statement::UpdateAll(key) => update(key, key, &self.edge_values(key + 1)),
            Statement::Update(key, assignments) => update(key, key, assignments),
            Statement::ChangeKey(old, new) => update(old, new, &format!("id = {new}")),
            Statement::Delete(key) => (Some(key), None, format!("DELETE FROM {{}} WHERE id = {key}")),
            Statement::Savepoint => (None, None, "SAVEPOINT trial".into()),
            Statement::RollBackToSavepoint => (None, None, "ROLLBACK TO SAVEPOINT trial".into()),
            Statement::RollBack => (None, None, "ROLLBACK".into()),
        }
    }

    fn edge_values(&self, number: u32) -> String {
        let assignment = |(name, ty): &(String, String)| match value_of(name, number)? {
            value if is_collection(ty) && !self.is_on_oceanbase() => {
                Some(format!("{name} = STRING_TO_VECTOR({value})"))
            }
            value => Some(format!("{name} = {value}")),
        };
        self.columns
            .iter()
            .filter_map(assignment)
            .collect::<Vec<_>>()
            .join(", ")
    }

    async fn row(&mut self, key: Option<u32>) -> Result<Image> {
        let Some(key) = key else { return Ok(Image::new()) };
        Ok(self.select(&format!("WHERE id = {key}")).await?.concat())
    }

    /// Returns the entries that a snapshot must give, in the order of their keys.
    pub async fn all_rows(&mut self) -> Result<Vec<Entry>> {
        let rows = self.select("ORDER BY id").await?.into_iter();
        Ok(rows.map(|row| Entry::new("Read", Image::new(), row)).collect())
    }

    async fn select(&mut self, clause: &str) -> Result<Vec<Image>> {
        let expression = |(name, ty): &(String, String)| match ty.split('(').next().unwrap_or_default() {
            // A FLOAT is widened, because the server prints only six of its digits.
            "float" => format!("{name} * 1e0"),
            "bit" | "year" => format!("CAST({name} AS UNSIGNED)"),
            "vector" if !self.is_on_oceanbase() => format!("VECTOR_TO_STRING({name})"),
            "binary" | "varbinary" | "point" | "geometry" | "roaringbitmap" => format!("HEX({name})"),
            other if other.ends_with("blob") => format!("HEX({name})"),
            _ => name.clone(),
        };
        let list = self.columns.iter().map(expression).collect::<Vec<_>>().join(", ");
        let query = format!("SELECT {list} FROM {} {clause}", self.name.quoted());
        let answer = limited("the answer to a query", self.session.attempt(query.as_bytes())).await?;
        let cell = |((name, ty), value): (&(String, String), mysql_async::Value)| {
            let mysql_async::Value::Bytes(bytes) = value else {
                return (name.clone(), None);
            };
            let text = String::from_utf8_lossy(&bytes).into_owned();
            let text = match text.parse::<f64>() {
                Ok(number) if ty == "float" || ty == "double" => format!("{number:?}"),
                _ if is_collection(ty) => collection_text(&text),
                _ => text,
            };
            (name.clone(), Some(text))
        };
        let rows = answer.map_err(|error| self.session.classify(&error))?.into_iter();
        Ok(rows
            .map(|row| self.columns.iter().zip(row.unwrap()).map(cell).collect())
            .collect())
    }
}
