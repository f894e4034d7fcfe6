//! The connector's SQL session for metadata queries, and what the server can do. The session is open only while it is
//! in use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{Flavor, Session, charset_of};
use tidewire_sdk::{Error, Origin, Result};
use tokio::time::sleep;

use super::charset::Charset;
use super::gtids::executed_gtids;
use super::sys_tenant::{enter_tenant, tenant_id_of};
use super::xa;
use crate::config::{LogKind, Metadata, Options};
use crate::position::Watermark;

/// A session that has been idle for this long is closed, because a proxy or firewall could cut it with no notice.
pub const IDLE_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the database may take to show a transaction that its log has already delivered.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(10);
const VISIBILITY_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The queries that give the current SCN. Releases of OceanBase differ in which of them they have.
const SCN_QUERIES: [&str; 2] = [
    "SELECT current_scn()",
    "SELECT ts_value FROM oceanbase.V$OB_TIMESTAMP_SERVICE",
];

pub struct Database {
    pub options: Arc<Options>,
    pub flavor: Flavor,
    /// The log that the connector reads, once that has been chosen.
    pub log: Option<LogKind>,
    /// The worker does not use Kafka transactions, so changes can be sent without the state that goes with them being
    /// committed.
    pub is_at_least_once: bool,
    /// The task writes checkpoints, which carry its table events to sinks.
    pub has_checkpoints: bool,
    /// The server's `lower_case_table_names`.
    name_case: u8,
    /// The query that gives the current SCN, if this login can run one.
    scn_query: Option<&'static str>,
    /// The tables of the database `oceanbase` can be read through [`Self::catalogue`].
    pub can_read_schema_versions: bool,
    /// The server can have an XA commit in its binlog before queries show its rows. See the `xa` module.
    pub logs_xa_commits_early: bool,
    session: Option<Session>,
    /// The session of `sys.username`, which has changed to the source's tenant.
    sys_session: Option<Session>,
    last_used: Instant,
    sys_last_used: Instant,
    /// The values that `tenant_id` can have in the catalogue, once they are known. seekdb has no such column.
    catalogue_tenant_ids: Option<String>,
    charsets: HashMap<String, Charset>,
}

impl Database {
    pub async fn new(options: Arc<Options>, mut session: Session) -> Result<Self> {
        let mut scn_query = None;
        let mut can_read_schema_versions = false;
        if session.flavor == Flavor::OceanBase {
            for query in SCN_QUERIES {
                if scn_query.is_none() && can_run(&mut session, query).await? {
                    scn_query = Some(query);
                }
            }
            can_read_schema_versions = options.sys_login.is_some()
                || can_run(&mut session, "SELECT 1 FROM oceanbase.__all_table LIMIT 1").await?;
        }
        let mut logs_xa_commits_early = false;
        if session.flavor == Flavor::MySql {
            logs_xa_commits_early = xa::logs_xa_commits_early(&session.variable("version").await?);
        }
        Ok(Self {
            options,
            flavor: session.flavor,
            log: None,
            is_at_least_once: false,
            has_checkpoints: false,
            name_case: session.variable("lower_case_table_names").await?.parse().unwrap_or(0),
            scn_query,
            can_read_schema_versions,
            logs_xa_commits_early,
            session: Some(session),
            sys_session: None,
            last_used: Instant::now(),
            sys_last_used: Instant::now(),
            catalogue_tenant_ids: None,
            charsets: HashMap::new(),
        })
    }

    /// The open session, or else a new one.
    pub async fn session(&mut self) -> Result<&mut Session> {
        self.last_used = Instant::now();
        let session = match self.session.take() {
            Some(session) => session,
            None => self.options.connect().await?,
        };
        Ok(self.session.insert(session))
    }

    /// The session for queries on the tenant's database `oceanbase`. It must not be used to read users' rows or grants,
    /// because it may have the rights of the sys tenant.
    pub async fn catalogue(&mut self) -> Result<&mut Session> {
        let options = self.options.clone();
        let Some(login) = &options.sys_login else {
            return self.session().await;
        };
        self.sys_last_used = Instant::now();
        let session = match self.sys_session.take() {
            Some(session) => session,
            None => {
                let entered = enter_tenant(login, self.session().await?).await;
                entered.map_err(|error| error.at("sys.username"))?
            }
        };
        Ok(self.sys_session.insert(session))
    }

    /// A condition on the catalogue's table `alias` that all of its rows pass. Without it, full OceanBase cannot use the
    /// table's key, which begins with `tenant_id`.
    pub async fn tenant_condition(&mut self, alias: &str) -> Result<String> {
        if self.catalogue_tenant_ids.is_none() {
            let session = self.catalogue().await?;
            let mut ids = String::new();
            if can_run(session, "SELECT tenant_id FROM oceanbase.__all_table LIMIT 1").await? {
                ids = format!("0, {}", tenant_id_of(session).await?);
            }
            self.catalogue_tenant_ids = Some(ids);
        }
        Ok(match self.catalogue_tenant_ids.as_deref() {
            None | Some("") => "TRUE".to_owned(),
            Some(ids) => format!("{alias}.tenant_id IN ({ids})"),
        })
    }

    /// Closes the sessions. The next query opens a new one.
    pub fn disconnect(&mut self) {
        self.session = None;
        self.sys_session = None;
    }

    pub fn close_if_idle(&mut self) {
        if self.last_used.elapsed() > IDLE_SESSION_TIMEOUT {
            self.session = None;
        }
        if self.sys_last_used.elapsed() > IDLE_SESSION_TIMEOUT {
            self.sys_session = None;
        }
    }

    /// Whether the login can get an SCN, and so can query `AS OF SNAPSHOT`.
    pub fn can_query_as_of(&self) -> bool {
        self.scn_query.is_some()
    }

    /// Whether the login can query `AS OF SNAPSHOT`, and can also tell whether DDL has changed what an `AS OF SNAPSHOT`
    /// query shows.
    pub fn allows_flashback(&self) -> bool {
        self.can_query_as_of() && self.can_read_schema_versions
    }

    pub fn hands_over_by_flashback(&self) -> bool {
        self.allows_flashback() && self.options.wants_exact_handover
    }

    pub fn hands_over_in_read_views(&self) -> bool {
        self.flavor == Flavor::MySql && self.options.wants_exact_handover
    }

    /// Whether a table is read again after DDL whose result a sink cannot compute. That needs checkpoints, by which a
    /// sink finds the rows that the new snapshot lacks.
    pub fn rereads_after_ddl(&self) -> bool {
        self.has_checkpoints && self.options.rereads_after_ddl
    }

    /// Whether a table is read again even if it has lost rows, or has no key.
    pub fn snapshots_unlogged_changes(&self) -> bool {
        self.options
            .snapshots_unlogged_changes
            .unwrap_or(self.rereads_after_ddl())
    }

    pub fn hands_over_exactly(&self) -> bool {
        self.hands_over_by_flashback() || self.hands_over_in_read_views()
    }

    /// Whether tables with a cascading foreign key are refused. MySQL does not log the rows that a cascade deletes or
    /// changes.
    pub fn refuses_cascades(&self) -> bool {
        self.flavor == Flavor::MySql && self.options.reads_log() && !self.options.ignores_cascades
    }

    /// Whether the rows of a table with no key are sent with OceanBase's hidden key, `__pk_increment`. They are if the
    /// redo log is read, or if `metadata.columns` asks for it. Snapshot rows must look like the log's rows, and the
    /// binlog has no hidden keys.
    pub fn sends_hidden_keys(&self) -> bool {
        self.log == Some(LogKind::Redo) || self.options.metadata.iter().any(|(own, _)| *own == Metadata::HiddenKey)
    }

    pub fn ignores_name_case(&self) -> bool {
        self.name_case != 0
    }

    /// Whether the server stores the names of tables in lower case.
    pub fn lowercases_names(&self) -> bool {
        self.name_case == 1
    }

    /// The fields of an origin that are the same for all changes from the server.
    pub fn origin(options: &Options, flavor: Flavor) -> Origin<'_> {
        let system = if flavor == Flavor::OceanBase {
            "oceanbase"
        } else {
            "mysql"
        };
        Origin {
            system,
            tenant: &options.tenant,
            ..Origin::default()
        }
    }

    /// Returns a watermark for the present. Any later query shows every transaction that the watermark covers.
    ///
    /// It waits until the watermark covers all that has been `consumed`, because MySQL can send a transaction in its
    /// binlog a moment before queries show it.
    pub async fn watermark(&mut self, consumed: &Watermark) -> Result<Watermark> {
        let started = Instant::now();
        loop {
            let mut watermark = Watermark::default();
            if self.log == Some(LogKind::Binlog) {
                watermark.gtids = executed_gtids(self.session().await?).await?;
            }
            if self.can_query_as_of() {
                // More transactions may still commit within the current microsecond, so the one before it is taken.
                watermark.micros = (self.current_scn().await? / 1000) as i64 - 1;
            }
            if self.flavor == Flavor::OceanBase {
                watermark.gtids.extend(&consumed.gtids);
            }
            if watermark.gtids.includes(&consumed.gtids)
                && (self.scn_query.is_none() || watermark.micros >= consumed.micros)
            {
                return Ok(watermark);
            }
            if started.elapsed() > VISIBILITY_TIMEOUT {
                let cause = "the database does not yet show what its log has delivered";
                return Err(Error::retry(
                    cause,
                    "Connect to one server, not to an address that switches between replicas",
                ));
            }
            sleep(VISIBILITY_POLL_INTERVAL).await;
        }
    }

    /// Waits until every transaction with a version up to `scn` has committed. `scn` must not be far in the future,
    /// because the wait has no timeout.
    pub async fn wait_for_scn(&mut self, scn: u64) -> Result<()> {
        loop {
            match scn.saturating_sub(self.current_scn().await?) {
                0 => return Ok(()),
                nanos => sleep(Duration::from_nanos(nanos)).await,
            }
        }
    }

    pub async fn current_scn(&mut self) -> Result<u64> {
        let query = self.scn_query.unwrap_or(SCN_QUERIES[0]);
        let scn = self
            .session()
            .await?
            .records(query)
            .await?
            .first()
            .and_then(|[scn]| scn.parse().ok());
        scn.ok_or_else(|| Error::retry("the database gave no SCN", "If it lasts, look at the server's health"))
    }

    pub async fn charset(&mut self, name: &str) -> Result<Charset> {
        if let Some(known) = self.charsets.get(name) {
            return Ok(known.clone());
        }
        let charset = Charset::load(name, self.session().await?).await?;
        self.charsets.insert(name.to_owned(), charset.clone());
        Ok(charset)
    }

    pub async fn charset_of_collation(&mut self, id: u16) -> Result<Option<String>> {
        let query = format!("SELECT collation_name FROM information_schema.collations WHERE id = {id}");
        Ok(self
            .session()
            .await?
            .records(&query)
            .await?
            .first()
            .map(|[name]| charset_of(name)))
    }
}

/// Returns whether the query gives any rows, and false if the server refuses the query. A transient error is returned
/// as an error.
async fn can_run(session: &mut Session, query: &str) -> Result<bool> {
    match session.rows(query).await {
        Err(Error::Stop(_)) => Ok(false),
        rows => Ok(!rows?.is_empty()),
    }
}
