//! One connection's share of a snapshot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use tidewire_oceanbase_sql::{Session, classify};
use tidewire_sdk::{Batch, Change, Error, Op, Origin, Position, Result, Timestamp};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::key_range::{Key, KeyPart, KeyRange};
use super::values::push_row;
use crate::captured::{Captured, origin};
use crate::options::Options;

/// The longest wait for one batch of rows.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Chunk {
    /// Of its table, in the snapshot's list.
    pub index: usize,
    pub captured: Arc<Captured>,
    pub range: KeyRange,
}

pub enum Report {
    /// The table's open-ended range is now two.
    Cut { index: usize, at: Key },
    /// Rows of the range that ends at `upto`. With no `resume_after`, they are its last.
    Rows { index: usize, upto: Option<Key>, resume_after: Option<Key>, batch: Batch },
}

type Queue = Mutex<VecDeque<Chunk>>;
type Reports = mpsc::Sender<Result<Report>>;

pub async fn run(options: Arc<Options>, queue: Arc<Queue>, reports: Reports) {
    let work = async {
        let mut reader = Reader { session: options.connect().await?, options: &options, reports: &reports };
        while let Some(chunk) = reader.next_chunk(&queue).await? {
            let place = || format!("reading {}", chunk.captured.table.name);
            reader.read(&chunk).await.map_err(|error| error.at(place()))?;
        }
        Ok(())
    };
    if let Err(error) = work.await {
        // If nobody is listening, the snapshot has been dropped.
        let _ = reports.send(Err(error)).await;
    }
}

struct Reader<'a> {
    session: Session,
    options: &'a Options,
    reports: &'a Reports,
}

impl Reader<'_> {
    async fn report(reports: &Reports, report: Report) -> Result<()> {
        reports.send(Ok(report)).await.map_err(|_| Error::retry("the snapshot was dropped", "Nothing"))
    }

    /// The lock is held while cutting, so that cuts are reported in the order that they were made.
    async fn next_chunk(&mut self, queue: &Queue) -> Result<Option<Chunk>> {
        let mut queue = queue.lock().await;
        let Some(mut chunk) = queue.pop_front() else { return Ok(None) };
        let place = || format!("reading {}", chunk.captured.table.name);
        if chunk.range.upto.is_none()
            && let Some(at) = self.end_of_first_chunk(&chunk).await.map_err(|error| error.at(place()))?
        {
            Self::report(self.reports, Report::Cut { index: chunk.index, at: at.clone() }).await?;
            let rest = KeyRange { after: Some(at.clone()), upto: None };
            queue.push_front(Chunk { index: chunk.index, captured: chunk.captured.clone(), range: rest });
            chunk.range.upto = Some(at);
        }
        Ok(Some(chunk))
    }

    async fn end_of_first_chunk(&mut self, chunk: &Chunk) -> Result<Option<Key>> {
        let table = &chunk.captured.table;
        let keys = chunk.range.query(table, table.key.iter().copied())?;
        let query = format!("{keys} LIMIT 1 OFFSET {}", self.options.chunk_size - 1);
        let answer = timeout(PATIENCE, self.session.connection.exec_first(query, ())).await;
        let row = answer.map_err(|_| self.session.silence(PATIENCE))?.map_err(|error| self.session.classify(&error))?;
        let Some(row) = row else { return Ok(None) };
        let mut batch = Batch::default();
        let key = push_row(&row, table.key.iter().map(|&column| &table.columns[column]), &mut batch)?;
        Ok(Some(batch.row(key).values().map(KeyPart::of).collect::<Result<_, _>>()?))
    }

    /// By the binary protocol, because the text protocol rounds a FLOAT to six digits.
    async fn read(&mut self, chunk: &Chunk) -> Result<()> {
        let Captured { table, schema } = &*chunk.captured;
        let origin = Origin { time: Timestamp::now(), ..origin(self.options, self.session.flavor) };
        let (address, silence) = (self.session.address.clone(), self.session.silence(PATIENCE));
        let failed = |error| classify(&address, &error);
        let connection = &mut self.session.connection;

        let query = chunk.range.query(table, 0..table.columns.len())?;
        let statement =
            timeout(PATIENCE, connection.prep(query)).await.map_err(|_| silence.clone())?.map_err(failed)?;
        let started = timeout(PATIENCE, connection.exec_iter(&statement, ())).await;
        let mut rows = started.map_err(|_| silence.clone())?.map_err(failed)?;
        loop {
            let mut batch = Batch::default();
            let fill = async {
                let (schema, origin) = (batch.add_schema(schema), batch.add_origin(origin));
                while let Some(row) = rows.next().await.map_err(failed)? {
                    let row = push_row(&row, table.columns.iter(), &mut batch)?;
                    batch.push(Change::new(Op::Read, schema, None, Some(row)).at(origin, Position::default()));
                    if batch.is_full() {
                        let key = table.key.iter().map(|&column| KeyPart::of(batch.row(row).get(column)));
                        return Ok(Some(key.collect::<Result<Key, _>>()?));
                    }
                }
                Ok::<_, Error>(None)
            };
            let resume_after = timeout(PATIENCE, fill).await.map_err(|_| silence.clone())??;
            let is_last = resume_after.is_none();
            let upto = chunk.range.upto.clone();
            Self::report(self.reports, Report::Rows { index: chunk.index, upto, resume_after, batch }).await?;
            if is_last {
                return connection.close(statement).await.map_err(failed);
            }
        }
    }
}
