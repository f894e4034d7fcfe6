//! A load by `LOAD DATA LOCAL`, whose file is the rows as they come.
//!
//! The server commits when the file ends, and the driver ends it even after an error. So the file has no end but an explicit
//! one, and a load is aborted by closing its connection.

use futures_util::StreamExt;
use futures_util::stream::unfold;
use mysql_async::prelude::Queryable;
use tidewire_obkv_client::{Duplicates, LoadRequest, Method, Version};
use tidewire_oceanbase_sink::{SQL_MODE, Target};
use tidewire_oceanbase_sql::Login;
use tidewire_sdk::{Error, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

pub struct LoadData {
    /// `None` ends the file.
    pieces: mpsc::Sender<Option<Vec<u8>>>,
    statement: JoinHandle<Result<()>>,
}

impl Drop for LoadData {
    fn drop(&mut self) {
        self.statement.abort();
    }
}

impl LoadData {
    /// Returns once the server asks for the file, which it does when it has the table's lock.
    pub async fn begin(login: &Login, target: &Target, request: &LoadRequest) -> Result<Self> {
        let mut session = login.connect(SQL_MODE).await?;
        // An older server would pass over the hint, and keep the first of two rows.
        let version = session.variable("version").await?;
        let numbers = version.split_once("OceanBase").map(|(_, rest)| rest.trim_start_matches("_CE"));
        let numbers = numbers.and_then(|rest| Version::find(rest.strip_prefix("-v")?));
        request.method.ensure_in(numbers.unwrap_or_default())?;
        session.run(&format!("SET ob_query_timeout = {0}, ob_trx_timeout = {0}", request.timeout.as_micros())).await?;
        let ((pieces, receiver), (asked, has_lock)) = (mpsc::channel::<Option<Vec<u8>>>(2), oneshot::channel());
        session.connection.set_infile_handler(async move {
            let _ = asked.send(());
            let file = unfold(receiver, async |mut receiver| match receiver.recv().await {
                Some(piece) => Some((Ok(piece?.into()), receiver)),
                None => std::future::pending().await,
            });
            Ok(file.boxed())
        });
        let text = statement(target, request);
        let statement =
            tokio::spawn(
                async move { session.connection.query_drop(text).await.map_err(|error| session.classify(&error)) },
            );
        let mut load = Self { pieces, statement };
        if has_lock.await.is_ok() { Ok(load) } else { Err(load.failure().await) }
    }

    pub async fn send(&mut self, lines: Vec<u8>) -> Result<()> {
        if self.pieces.send(Some(lines)).await.is_ok() { Ok(()) } else { Err(self.failure().await) }
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.pieces.send(None).await.is_ok() { self.outcome().await } else { Err(self.failure().await) }
    }

    async fn outcome(&mut self) -> Result<()> {
        (&mut self.statement)
            .await
            .unwrap_or_else(|error| Err(Error::stop(format!("LOAD DATA ended: {error}"), "Report this")))
    }

    async fn failure(&mut self) -> Error {
        self.outcome()
            .await
            .err()
            .unwrap_or_else(|| Error::retry("LOAD DATA ended before its rows did", "Look at the server's log"))
    }
}

fn statement(target: &Target, request: &LoadRequest) -> String {
    let (method, _) = request.method.spelled();
    let (mode, keyword) = match request.method {
        Method::Full(Duplicates::Replace) => (String::new(), "REPLACE"),
        Method::Full(_) => (String::new(), ""),
        Method::Incremental(_) => (format!(", '{method}'"), ""),
    };
    let columns: Vec<_> = target.traits.iter().map(|traits| &*traits.quoted).collect();
    format!(
        "LOAD DATA /*+ direct(true, {}{mode}) parallel({}) */ LOCAL INFILE 'tidewire' {keyword} INTO TABLE {} CHARACTER SET utf8mb4 ({})",
        request.max_error_rows,
        request.parallel,
        target.quoted,
        columns.join(",")
    )
}
