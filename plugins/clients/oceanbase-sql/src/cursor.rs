//! The rows of a query, one at a time as they arrive.

use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Column, QueryResult, Row, TextProtocol, Value};
use tidewire_sdk::{Error, Result};
use tokio::time::timeout;

use crate::session::STATEMENT_TIMEOUT;
use crate::{Dialect, Session, classify, is_missing};

pub struct Cursor<'a> {
    rows: Rows<'a>,
    address: String,
    silence: Error,
}

enum Rows<'a> {
    /// In which a FLOAT keeps all its digits.
    Binary(QueryResult<'a, 'static, BinaryProtocol>),
    /// The driver cannot read an Oracle-mode tenant's description of a prepared statement.
    Text(QueryResult<'a, 'static, TextProtocol>),
}

impl Session {
    /// The query is to name only what has been described, so a name that is gone is a fault that may pass.
    pub async fn cursor(&mut self, query: &str) -> Result<Cursor<'_>> {
        let address = self.address.clone();
        self.try_cursor(query).await?.map_err(|error| match classify(&address, &error) {
            Error::Stop(fault) if is_missing(&error) => {
                Error::retry(fault.cause, "If it was just altered, this passes")
            }
            other => other,
        })
    }

    pub(crate) async fn try_cursor(&mut self, query: &str) -> Result<mysql_async::Result<Cursor<'_>>> {
        let (address, silence) = (self.address.clone(), self.silence(STATEMENT_TIMEOUT));
        let Self { connection, prepared, dialect, .. } = self;
        let started = async {
            if let Some(last) = prepared.take() {
                connection.close(last).await?;
            }
            if *dialect == Dialect::Oracle {
                return connection.query_iter(query.to_owned()).await.map(Rows::Text);
            }
            let statement = prepared.insert(connection.prep(query).await?).clone();
            connection.exec_iter(statement, ()).await.map(Rows::Binary)
        };
        let rows = timeout(STATEMENT_TIMEOUT, started).await.map_err(|_| silence.clone())?;
        Ok(rows.map(|rows| Cursor { rows, address, silence }))
    }

    /// All the rows of a [cursor](Self::cursor).
    pub async fn fetch(&mut self, query: &str) -> Result<Vec<Vec<Value>>> {
        let (mut cursor, mut rows) = (self.cursor(query).await?, Vec::new());
        while let Some(row) = cursor.next().await? {
            rows.push(row);
        }
        Ok(rows)
    }
}

impl Cursor<'_> {
    pub(crate) fn columns(&self) -> &[Column] {
        match &self.rows {
            Rows::Binary(rows) => rows.columns_ref(),
            Rows::Text(rows) => rows.columns_ref(),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Value>>> {
        let next = async {
            match &mut self.rows {
                Rows::Binary(rows) => rows.next().await,
                Rows::Text(rows) => rows.next().await,
            }
        };
        let row = timeout(STATEMENT_TIMEOUT, next).await.map_err(|_| self.silence.clone())?;
        row.map(|row| row.map(Row::unwrap)).map_err(|error| classify(&self.address, &error))
    }
}
