//! Writing each batch in one database transaction. Its offsets are durable once that has committed.

use std::sync::Arc;

use tidewire_oceanbase_sql::{Session, URL, back_off, server_code, sql};
use tidewire_sdk::{
    Batch, ChangeView, Config, Error, Fault, Finding, Flush, Offsets, Reject, Result, SchemaCache, Sink, async_trait,
};

use crate::collapse::Collapser;
use crate::options::{Options, SCHEMA_NAME, TABLE_NAME};
use crate::plan::Plan;

/// The server refuses what it would have to cut, keeps zero dates, and takes a key of 0 as 0.
const SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO";

pub struct Writer {
    options: Options,
    session: Option<Session>,
    plans: SchemaCache<Arc<Plan>>,
    durable: Offsets,
}

#[async_trait]
impl Sink for Writer {
    async fn open(&mut self) -> Result<()> {
        self.write_with_retries(&Batch::default()).await.map(drop)
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let reject = if batch.is_empty() { None } else { self.write_with_retries(batch).await? };
        if reject.is_none() {
            self.durable.clone_from(upto);
        }
        Ok(reject.into_iter().collect())
    }

    async fn flush(&mut self, _: Flush) -> Result<Offsets> {
        Ok(self.durable.clone())
    }
}

/// Why a batch was not written.
enum Failure {
    /// Of the connection or the server, whatever the rows.
    Server(Error),
    /// The server would not take some row.
    Refused(Fault),
    Rejected(Reject),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Server(error)
    }
}

impl Writer {
    pub fn new(options: Options) -> Self {
        Self { options, session: None, plans: SchemaCache::default(), durable: Offsets::new() }
    }

    async fn write_with_retries(&mut self, batch: &Batch) -> Result<Option<Reject>> {
        let mut failures = 0;
        loop {
            match self.write_once(batch).await {
                Err(Error::Retry(fault)) if failures < self.options.max_retries => {
                    back_off(&mut failures, &fault).await
                }
                outcome => return outcome,
            }
        }
    }

    /// The session is kept only after a commit. Dropping it rolls back whatever was left open.
    async fn write_once(&mut self, batch: &Batch) -> Result<Option<Reject>> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.options.login.connect(SQL_MODE).await?,
        };
        session.run("BEGIN").await?;
        let mut outcome = self.apply(&mut session, batch, 0..batch.len()).await;
        if let Err(Failure::Refused(_)) = outcome {
            // The order may have mattered. If not, this finds the row.
            session.run("ROLLBACK").await?;
            session.run("BEGIN").await?;
            outcome = self.apply_one_by_one(&mut session, batch).await;
        }
        match outcome {
            Ok(()) => session.run("COMMIT").await?,
            Err(Failure::Rejected(reject)) => return session.run("ROLLBACK").await.map(|()| Some(reject)),
            Err(Failure::Refused(fault)) => return Err(fault.into()),
            Err(Failure::Server(error)) => return Err(error),
        }
        self.session = Some(session);
        Ok(None)
    }

    async fn apply_one_by_one(&mut self, session: &mut Session, batch: &Batch) -> Result<(), Failure> {
        for input in 0..batch.len() {
            self.apply(session, batch, input..input + 1).await.map_err(|failure| match failure {
                Failure::Refused(fault) => Failure::Rejected(Reject { input, fault }),
                other => other,
            })?;
        }
        Ok(())
    }

    async fn apply(
        &mut self,
        session: &mut Session,
        batch: &Batch,
        inputs: std::ops::Range<usize>,
    ) -> Result<(), Failure> {
        let mut collapser = Collapser::new(self.options.rows_per_statement);
        for input in inputs {
            let (change, rejected) = (batch.change(input), |fault| Failure::Rejected(Reject { input, fault }));
            let plan = match self.plans.get_or_make(change.schema, || Err(())) {
                Ok(plan) => plan,
                Err(()) => {
                    let plan = self.plan(session, &change).await?.map_err(rejected)?;
                    self.plans.get_or_make(change.schema, || Ok::<_, Error>(Arc::new(plan)))?
                }
            };
            collapser.add(plan, &change).map_err(rejected)?;
        }
        for statement in collapser.finish() {
            if let Err(error) = session.attempt(&statement).await? {
                return Err(refusal(session, &error));
            }
        }
        Ok(())
    }

    /// The target is described afresh for each new schema, so a column that was added to both sides is found.
    async fn plan(&self, session: &mut Session, change: &ChangeView<'_>) -> Result<Result<Plan, Fault>> {
        let table = match self.options.target_of(change.schema) {
            Ok(name) => session.describe_one(&name).await?,
            Err(fault) => Err(fault),
        };
        Ok(table.and_then(|table| Plan::new(change.schema, table, self.options.ignores_unknown_columns)))
    }
}

fn refusal(session: &Session, error: &mysql_async::Error) -> Failure {
    /// How the guard in [`Plan::upsert_around`] fires.
    const OVERFLOW: u16 = 1690;
    match session.classify(error) {
        Error::Stop(fault) if server_code(error) == Some(OVERFLOW) && fault.cause.contains(&u64::MAX.to_string()) => {
            Failure::Refused(Fault::new(
                "the row clashes with another on a unique key that is not the table's key",
                "Remove the other row, or drop that unique key from the target",
            ))
        }
        Error::Stop(fault) => Failure::Refused(fault),
        retry => Failure::Server(retry),
    }
}

/// Tries the login, and as much of the target's name as has no placeholder.
pub async fn check(config: &Config) -> Result<(), Finding> {
    let of_server = |error| Finding::new(URL.name(), error);
    let Options { login, target, .. } = Options::read(config).map_err(of_server)?;
    let mut session = login.connect_to_check(SQL_MODE, URL.name()).await?;
    if !target.database.contains('{') {
        let entered = session.run(&format!("USE {}", sql::name(&target.database))).await;
        entered.map_err(|error| Finding::new(SCHEMA_NAME.name(), error))?;
        if !target.table.contains('{') {
            let table = session.describe_one(&target).await.map_err(of_server)?;
            table.map_err(|fault| Finding::new(TABLE_NAME.name(), fault))?;
        }
    }
    Ok(())
}
