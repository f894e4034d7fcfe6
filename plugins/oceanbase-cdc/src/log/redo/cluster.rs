//! Where a tenant's redo log is served, and how much of it is left.

use std::collections::BTreeMap;

use tidewire_oceanbase_redo::{self as redo, Address, Scn, Settings, Stream, TypeNumbers};
use tidewire_oceanbase_sql::Flavor;
use tidewire_sdk::{Error, Result, Timestamp, Value};

use crate::db::Database;
use crate::error::CaptureError;
use crate::log::history::Release;
use crate::position::micros_of;

const UNKNOWN_COLUMN: u16 = 1054;
/// An SCN in the year 2001. A log that has never been recycled begins at a much smaller number, which is not a time.
const MIN_REAL_SCN: Scn = 1_000_000_000_000_000_000;
const GRANT_CATALOGUE: &str = "Run GRANT SELECT ON oceanbase.* for it, or set sys.username and sys.password";

/// The tenant's log streams, and the observers that serve them.
pub struct Cluster {
    tenant_id: u64,
    streams: Vec<Stream>,
    pub type_numbers: TypeNumbers,
    pub retention: Retention,
    /// The SCN of an entry that SQL shows one of the tenant's logs to have. It is used to check that the RPC port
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
        let tenant_id = session.rows("SELECT effective_tenant_id()").await?.concat().concat();

        let extent = "begin_scn, end_scn, end_lsn - begin_lsn FROM oceanbase.GV$OB_LOG_STAT";
        let query = format!(
            "SELECT ls_id, svr_ip, svr_port, {extent} WHERE tenant_id = effective_tenant_id() ORDER BY role <> 'LEADER'"
        );
        let replicas = match session.rows_unless(&[UNKNOWN_COLUMN], &query).await? {
            Some(replicas) => replicas,
            // seekdb has one log stream on one server, and its `GV$OB_LOG_STAT` has no columns for the stream or the
            // server.
            None => session.rows(&format!("SELECT 1, '', '', {extent}")).await?,
        };
        let mut by_stream: BTreeMap<i64, (Vec<Address>, Retention)> = BTreeMap::new();
        let mut known_entry = None;
        for replica in &replicas {
            let [stream, host, port, first_scn, last_scn, bytes] = &replica[..] else {
                continue;
            };
            known_entry = known_entry.or(last_scn.parse().ok());
            let advertised = match port.parse() {
                Ok(port) if !host.is_empty() => Address {
                    host: host.clone(),
                    port,
                },
                _ => Address {
                    host: options.login.host.clone(),
                    port: options.rpc_port,
                },
            };
            let kept = Retention {
                first_scn: first_scn.parse().unwrap_or(0),
                bytes: bytes.parse().unwrap_or(0),
            };
            let (addresses, longest) = by_stream
                .entry(stream.parse().unwrap_or(0))
                .or_insert((Vec::new(), kept));
            addresses.push(options.rpc_addresses.reachable(advertised));
            if kept.first_scn < longest.first_scn {
                *longest = kept;
            }
        }
        let retention = Retention {
            first_scn: by_stream.values().map(|(_, kept)| kept.first_scn).max().unwrap_or(0),
            bytes: by_stream.values().map(|(_, kept)| kept.bytes).sum(),
        };
        Ok(Self {
            tenant_id: tenant_id.parse().unwrap_or(0),
            streams: by_stream
                .into_iter()
                .map(|(id, (replicas, _))| Stream { id, replicas })
                .collect(),
            type_numbers: release.type_numbers(),
            retention,
            known_entry: known_entry.unwrap_or(0),
        })
    }

    pub fn settings(&self, memory_limit: usize, db: &Database) -> Settings {
        Settings {
            tenant_id: self.tenant_id,
            streams: self.streams.clone(),
            type_numbers: self.type_numbers,
            timeout: db.options.login.timeout,
            memory_limit,
        }
    }

    /// Fails unless the observers serve this tenant's log from just after the SCN `after`.
    pub async fn ensure_serves(&self, after: Scn, db: &Database) -> Result<(), CaptureError> {
        let settings = self.settings(0, db);
        redo::ensure_has_entry(&settings, self.known_entry).await?;
        match redo::probe(&settings, after).await {
            Err(redo::Error::Recycled(_)) if after < self.retention.first_scn => Err(CaptureError::Log(format!(
                "the redo log has been recycled: the changes from {} to {} are gone",
                describe_scn(after),
                describe_scn(self.retention.first_scn)
            ))),
            // The catalogue shows that this part of the log still exists, so the error is made transient. It is no
            // reason to start over.
            Err(redo::Error::Recycled(what)) => Err(redo::Error::Unreachable(what).into()),
            outcome => Ok(outcome?),
        }
    }
}

/// Every reason why this login, on this machine, cannot read the redo log.
pub async fn precondition_errors(db: &mut Database) -> Result<Vec<Error>> {
    let cluster = Cluster::find(db).await?;
    let now = db.current_scn().await?;
    match cluster.ensure_serves(now, db).await {
        Ok(()) => Ok(Vec::new()),
        Err(error) => Ok(vec![error.with_remedy("Check the server's log disk")]),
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
