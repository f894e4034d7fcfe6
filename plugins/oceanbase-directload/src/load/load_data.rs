//! A load by `LOAD DATA LOCAL`, whose file is a stream of the rows as they arrive.
//!
//! The server commits when the file ends, and the driver ends the file even after an error in the stream. So the stream
//! ends only when the sink commits the load, and a load is aborted by closing its connection.

use futures_util::StreamExt;
use futures_util::stream::unfold;
use mysql_async::prelude::Queryable;
use tidewire_obkv_client::{Duplicates, LoadRequest, Method, Version};
use tidewire_oceanbase_sql::{Login, Session};
use tidewire_sdk::{Error, Result};
use tidewire_sql_writer::{SQL_MODE, Target};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

const MAX_QUEUED_CHUNKS: usize = 2;

enum FilePart {
    Lines(Vec<u8>),
    End,
}

/// A running `LOAD DATA` statement. Dropping it aborts the load.
pub struct LoadData {
    file: mpsc::Sender<FilePart>,
    statement: JoinHandle<Result<()>>,
}

impl Drop for LoadData {
    fn drop(&mut self) {
        self.statement.abort();
    }
}

impl LoadData {
    /// Starts the `LOAD DATA` statement, and returns once the server asks for the file. The server asks when it has
    /// locked the table.
    pub async fn begin(login: &Login, target: &Target, request: &LoadRequest) -> Result<Self> {
        let mut session = login.connect(SQL_MODE).await?;
        // Check the server's version first. An older server would ignore the statement's `direct` hint, and keep the
        // first of two rows that have the same key.
        check_supported(request.method, server_version(&mut session).await?)?;
        session
            .run(&format!(
                "SET ob_query_timeout = {0}, ob_trx_timeout = {0}",
                request.timeout.as_micros()
            ))
            .await?;

        let (file, parts) = mpsc::channel(MAX_QUEUED_CHUNKS);
        let (report_file_request, file_requested) = oneshot::channel();
        session.connection.set_infile_handler(async move {
            let _ = report_file_request.send(());
            let stream = unfold(parts, async |mut parts| match parts.recv().await {
                Some(FilePart::Lines(lines)) => Some((Ok(lines.into()), parts)),
                Some(FilePart::End) => None,
                // The `LoadData` has been dropped. Wait for ever, because ending the file now would commit the load.
                None => std::future::pending().await,
            });
            Ok(stream.boxed())
        });
        let sql = load_data_statement(target, request);
        let statement = tokio::spawn(async move {
            let result = session.connection.query_drop(sql).await;
            result.map_err(|error| session.classify(&error))
        });
        let mut load = Self { file, statement };
        if file_requested.await.is_err() {
            return Err(load.early_end().await);
        }
        Ok(load)
    }

    pub async fn send(&mut self, lines: Vec<u8>) -> Result<()> {
        self.send_part(FilePart::Lines(lines)).await
    }

    pub async fn commit(mut self) -> Result<()> {
        self.send_part(FilePart::End).await?;
        self.wait_for_statement().await
    }

    async fn send_part(&mut self, part: FilePart) -> Result<()> {
        if self.file.send(part).await.is_err() {
            return Err(self.early_end().await);
        }
        Ok(())
    }

    async fn wait_for_statement(&mut self) -> Result<()> {
        match (&mut self.statement).await {
            Ok(result) => result,
            Err(panic) => Err(Error::stop(
                format!("LOAD DATA ended: {panic}"),
                "Restart the task, and report this as a bug in Tidewire",
            )),
        }
    }

    /// Returns why the statement has ended before its file did.
    async fn early_end(&mut self) -> Error {
        match self.wait_for_statement().await {
            Err(error) => error,
            Ok(()) => Error::retry("LOAD DATA ended before its rows did", "Look at the server's log"),
        }
    }
}

/// Fails if a server of this version cannot load a client's file by `method`.
fn check_supported(method: Method, version: Version) -> Result<()> {
    const FIRST_WITH_LOCAL_FILES: Version = Version([4, 2, 2, 0]);
    if version != Version::default() && version < FIRST_WITH_LOCAL_FILES {
        return Err(Error::stop(
            format!("OceanBase {version} has no LOAD DATA LOCAL"),
            "Upgrade to 4.2.4 or later, or set host and port to load by RPC",
        ));
    }
    method.check_supported(version)
}

/// Returns the server's OceanBase version, from a text such as `5.7.25-OceanBase_CE-v4.3.5.0`. If the text has none,
/// returns the default version, which [`Method::check_supported`] accepts.
async fn server_version(session: &mut Session) -> Result<Version> {
    let text = session.variable("version").await?;
    let number = text
        .split_once("OceanBase")
        .and_then(|(_, rest)| rest.trim_start_matches("_CE").strip_prefix("-v"));
    Ok(number.and_then(Version::find).unwrap_or_default())
}

fn load_data_statement(target: &Target, request: &LoadRequest) -> String {
    let mut direct_arguments = format!("true, {}", request.max_error_rows);
    if let Method::Incremental(_) = request.method {
        let (method_name, _) = request.method.server_arguments();
        direct_arguments += &format!(", '{method_name}'");
    }
    let replace = if matches!(request.method, Method::Full(Duplicates::Replace)) {
        "REPLACE"
    } else {
        ""
    };
    let columns: Vec<_> = target
        .attributes
        .iter()
        .map(|attributes| &*attributes.quoted_name)
        .collect();
    format!(
        "LOAD DATA /*+ direct({direct_arguments}) parallel({}) */ LOCAL INFILE 'tidewire' {replace} INTO TABLE {} CHARACTER SET utf8mb4 ({})",
        request.parallel,
        target.quoted_name,
        columns.join(",")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_loads_only_by_rpc_is_refused() {
        let check = |version| check_supported(Method::Full(Duplicates::Replace), Version(version));
        assert!(check([4, 2, 1, 7]).unwrap_err().to_string().contains("LOAD DATA LOCAL"));
        assert!(check([4, 2, 4, 0]).is_ok() && check([0; 4]).is_ok());
    }
}
