//! Where a tenant's redo log is served, and how much of it is left.

use std::collections::BTreeMap;

use tidewire_oceanbase_redo::{self as redo, Address, Scn, Settings, Stream, TypeNumbers};
use tidewire_oceanbase_sql::Flavor;
use tidewire_sdk::{Error, Result, Timestamp, Value};

use crate::db::{Database, tenant_id_of};
use crate::error::CaptureError;
use crate::log::history::Release;
use crate::log::history::catalog::number;
use crate::position::micros_of;

/// The log stream that has the tenant's catalogue.
const SYS_STREAM: i64 = 1;
/// An SCN in the year 2001. A log that has never been recycled begins at a much smaller number, which is not a time.
const MIN_REAL_SCN: Scn = 1_000_000_000_000_000_000;
const GRANT_CATALOGUE: &str = "Run GRANT SELECT ON oceanbase.* for it, or set sys.username and sys.password";

/// The tenant's log streams, and the observers that serve them.
pub struct Cluster {
    tenant_id: u64,
    /// Each log stream that is on some observer now, with its leader first.
    pub replicas: Vec<Stream>,
    /// The server cannot have a second log stream, and has no table that lists them.
    has_one_stream: bool,
    pub type_numbers: TypeNumbers,
    pub retention: Retention,
    /// The SCN of an entry that SQL shows the catalogue's log stream to have. It is used to check that the RPC port
    /// serves the log of the same tenant.
    known_entry: Scn,
}

/// How much log the observers keep.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    /// The earliest SCN from which every log stream can still be read.
    pub first_scn: Scn,
    pub bytes: u64,
}

impl Retention {
    /// The time of the oldest log, or `None` if no log has been recycled yet.
    pub fn since(&self) -> Option<Timestamp> {
        if self.first_scn >= MIN_REAL_SCN {
            Some(Timestamp(micros_of(self.first_scn)))
        } else {
            None
        }
    }
}

impl Cluster {
    pub async fn find(db: &mut Database) -> Result<Self> {
        if db.flavor != Flavor::OceanBase {
            return Err(Error::stop(
                "the server is not OceanBase, so it has no redo log to read",
                "Remove scan.log",
            ));
        }
        if !db.allows_flashback() {
            let cause = "the login cannot read OceanBase's catalogue, without which the redo log cannot be decoded";
            return Err(Error::stop(cause, GRANT_CATALOGUE));
        }
        let release = Release::of(db).await?;
        release.ensure_known()?;
        let options = db.options.clone();
        let session = db.catalogue().await?;
        let extent = "begin_lsn, end_lsn, begin_scn, end_scn FROM oceanbase.GV$OB_LOG_STAT";
        let query = if release.is_seekdb() {
            // seekdb has one log stream on one server, and its view has no columns for either.
            format!("SELECT {SYS_STREAM}, '', '', {extent}")
        } else {
            format!(
                "SELECT ls_id, svr_ip, svr_port, {extent} WHERE tenant_id = effective_tenant_id() \
                 ORDER BY ls_id, role <> 'LEADER', end_lsn DESC"
            )
        };
        let mut by_stream: BTreeMap<i64, (Vec<Address>, Retention)> = BTreeMap::new();
        let mut known_entry = None;
        for [stream, host, port, begin_lsn, end_lsn, begin_scn, end_scn] in session.records(&query).await? {
            let stream = number(&stream)?;
            if stream == SYS_STREAM && known_entry.is_none() {
                known_entry = Some(number(&end_scn)?);
            }
            let advertised = match port.parse() {
                Ok(port) if !host.is_empty() => Address { host, port },
                _ => Address {
                    host: options.login.host.clone(),
                    port: options.rpc_port,
                },
            };
            let [begin_lsn, end_lsn] = [begin_lsn, end_lsn].map(|lsn| lsn.parse::<u64>().unwrap_or(0));
            // A stream that has all of its log since its creation limits no start.
            let is_whole = begin_lsn == 0 && stream != SYS_STREAM;
            let kept = Retention {
                first_scn: if is_whole { 0 } else { begin_scn.parse().unwrap_or(0) },
                bytes: end_lsn.saturating_sub(begin_lsn),
            };
            let (addresses, longest) = by_stream.entry(stream).or_insert((Vec::new(), kept));
            addresses.push(options.rpc_addresses.reachable(advertised));
            if kept.first_scn < longest.first_scn {
                *longest = kept;
            }
        }
        let Some(known_entry) = known_entry else {
            return Err(Error::retry(
                "GV$OB_LOG_STAT shows no replica of the log stream that has the tenant's catalogue",
                "Look at the health of the tenant's observers",
            ));
        };
        let retention = Retention {
            first_scn: by_stream.values().map(|(_, kept)| kept.first_scn).max().unwrap_or(0),
            bytes: by_stream.values().map(|(_, kept)| kept.bytes).sum(),
        };
        Ok(Self {
            tenant_id: tenant_id_of(session).await?,
            replicas: by_stream
                .into_iter()
                .map(|(id, (replicas, _))| Stream { id, replicas })
                .collect(),
            has_one_stream: release.is_seekdb(),
            type_numbers: release.type_numbers(),
            retention,
            known_entry,
        })
    }

    /// The settings for a reader that starts just after the SCN `after`.
    ///
    /// The reader finds the log streams that are created after its start in the log, and must be told of all others. So
    /// they are listed here, and `after` must not be in the future.
    pub async fn settings(&self, after: Scn, memory_limit: usize, db: &mut Database) -> Result<Settings> {
        let mut streams = self.replicas.clone();
        if !self.has_one_stream {
            let query = format!(
                "SELECT ls_id FROM oceanbase.__all_ls WHERE (create_scn <= {after} OR ls_id = {SYS_STREAM}) \
                 AND status NOT IN ('CREATING', 'CREATED', 'CREATE_ABORT') \
                 AND NOT (status = 'DROPPED' AND ora_rowscn <= {after}) ORDER BY ls_id"
            );
            streams.clear();
            for [id] in db.catalogue().await?.records(&query).await? {
                let id = number(&id)?;
                let known = self.replicas.iter().find(|stream| stream.id == id);
                streams.push(known.cloned().unwrap_or(Stream {
                    id,
                    replicas: Vec::new(),
                }));
            }
        }
        Ok(Settings {
            tenant_id: self.tenant_id,
            streams,
            type_numbers: self.type_numbers,
            timeout: db.options.login.timeout,
            memory_limit,
        })
    }

    /// Fails unless the observers serve this tenant's log from just after the SCN `after`.
    pub async fn ensure_serves(&self, after: Scn, db: &mut Database) -> Result<(), CaptureError> {
        let settings = self.settings(after, 0, db).await?;
        if let Err(error) = redo::ensure_has_entry(&settings, self.known_entry).await {
            ensure_plain_rpc_is_allowed(db).await?;
            return Err(error.into());
        }
        let cause = match redo::probe(&settings, after).await {
            Err(redo::Error::Recycled(cause)) => cause,
            outcome => return Ok(outcome?),
        };
        if after < self.retention.first_scn {
            return Err(CaptureError::Log(format!(
                "the redo log has been recycled: the changes from {} to {} are gone",
                describe_scn(after),
                describe_scn(self.retention.first_scn)
            )));
        }
        for Stream { id, .. } in settings.streams.iter().filter(|stream| stream.replicas.is_empty()) {
            let query = format!("SELECT 1 FROM oceanbase.__all_ls WHERE ls_id = {id} AND status = 'DROPPED'");
            if !db.catalogue().await?.rows(&query).await?.is_empty() {
                return Err(CaptureError::Log(format!(
                    "log stream {id} was dropped after {}, and no observer has its log any more. To keep such logs, \
                     raise ls_gc_delay_time or turn on archiving",
                    describe_scn(after)
                )));
            }
        }
        // The catalogue shows that this part of the log still exists, so the error is made transient. It is no reason to
        // start over.
        Err(redo::Error::Unreachable(cause).into())
    }
}

/// Fails if the observers take only RPC with TLS. They close any other connection without giving a reason.
async fn ensure_plain_rpc_is_allowed(db: &mut Database) -> Result<()> {
    let query = "SELECT name, UPPER(value) FROM oceanbase.GV$OB_PARAMETERS \
                 WHERE name IN ('rpc_server_authentication_method', 'enable_rpc_authentication_bypass')";
    let values = db.catalogue().await?.records(query).await?;
    let allows_plain = |[_, value]: &[String; 2]| ["NONE", "ALL", "TRUE"].iter().any(|word| value.contains(word));
    match values
        .iter()
        .find(|[name, _]| name == "rpc_server_authentication_method")
    {
        Some([name, methods]) if !values.iter().any(allows_plain) => Err(Error::stop(
            format!("the observers' RPC port demands TLS ({name} is {methods}), which is not supported"),
            "Set enable_rpc_authentication_bypass=true in the cluster, or give the tenant a Binlog Service and set \
             scan.log=binlog",
        )),
        _ => Ok(()),
    }
}

/// An SCN with its time, for a message.
pub fn describe_scn(scn: Scn) -> String {
    let time = Timestamp(micros_of(scn)).to_utc().unwrap_or_default();
    format!("SCN {scn} ({} UTC)", Value::DateTime(time))
}

impl From<redo::Error> for CaptureError {
    fn from(error: redo::Error) -> Self {
        let cause = error.to_string();
        match error {
            redo::Error::Unreachable(_) => Self::Other(Error::retry(
                cause,
                "Check that this machine can reach the observers' RPC port, and see rpc-port and rpc-addresses",
            )),
            redo::Error::Missed(_) => Self::Missed(format!(
                "{cause}. Report this, with the server's version and the rows of oceanbase.__all_ls"
            )),
            redo::Error::Spill(_) => Self::Other(Error::retry(
                cause,
                "Set the worker's TMPDIR to a directory that is writable and has room",
            )),
            redo::Error::Unsupported(_) => Self::Other(Error::stop(
                cause,
                "Give the tenant a Binlog Service, grant REPLICATION SLAVE and REPLICATION CLIENT, connect through the \
                 proxy, and set scan.log=binlog",
            )),
            redo::Error::Recycled(_) | redo::Error::Corrupt(_) => Self::Log(cause),
        }
    }
}
