//! A connection that receives the binlog, and notices when it has gone silent.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use tidewire_oceanbase_sql::{Flavor, RawConnection};
use tidewire_sdk::{Error, Result};
use tokio::io::AsyncReadExt;
use tokio::time::{timeout, timeout_at};

use super::compressed::{InnerEvents, PayloadReceiver};
use super::files::oldest_file_of_service;
use super::framing::{PacketSplitter, Piece};
use crate::config::random_server_id;
use crate::db::{Database, purged_gtids};
use crate::log::binlog::decode::events::GTID;
use crate::log::binlog::decode::gtid_encoding::encode_set;
use crate::log::binlog::decode::raw_event::{CHECKSUM_BYTES, FORMAT_DESCRIPTION, RawEvent, TRANSACTION_PAYLOAD};
use crate::position::GtidSet;

/// The heartbeat interval of a short-lived binlog connection. It is short because the server learns that the connection
/// was closed only when it next sends something.
const SECONDARY_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the Binlog Service may take to find the first transaction in a file. It sends no heartbeats meanwhile.
const SKIPPING_TIMEOUT: Duration = Duration::from_secs(300);
/// The largest packet that MySQL sends.
const MAX_EVENT_BYTES: usize = 1 << 30;
/// The position of a file's first event, which comes after the magic number.
const FIRST_POSITION: u32 = 4;

const COM_BINLOG_DUMP: u8 = 0x12;
const COM_REGISTER_REPLICA: u8 = 0x15;
const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
const THROUGH_GTID: u16 = 4;

/// An event of which only a part has been received.
enum Incomplete {
    Plain(Vec<u8>),
    Compressed(Box<PayloadReceiver>),
}

/// A replication connection, on which the server sends binlog events.
pub struct Dump {
    connection: RawConnection,
    packets: PacketSplitter,
    incomplete: Option<Incomplete>,
    /// The rest of the compressed transaction that is being read.
    inner_events: Option<InnerEvents>,
    /// The events of the present file end in a checksum.
    has_checksums: bool,
    /// A connection that is silent for longer than this is taken to be dead.
    longest_silence: Duration,
    quiet_since: Option<Instant>,
    /// The Binlog Service may still be searching for the first transaction to send.
    is_skipping: bool,
}

impl Dump {
    /// Opens the connector's main binlog connection. It receives all transactions that are not in `after`, and may
    /// receive some that are.
    pub async fn main(db: &mut Database, after: &GtidSet) -> Result<Self> {
        let (server_id, heartbeat) = (db.options.server_id, db.options.heartbeat_interval);
        Self::by_gtids(db, server_id, after, heartbeat).await
    }

    /// Opens a second binlog connection, to look ahead. It receives the same as [`Self::main`] would.
    pub async fn secondary(db: &mut Database, after: &GtidSet) -> Result<Self> {
        let heartbeat = SECONDARY_HEARTBEAT_INTERVAL.min(db.options.heartbeat_interval);
        Self::by_gtids(db, random_server_id(), after, heartbeat).await
    }

    async fn by_gtids(db: &mut Database, server_id: u32, after: &GtidSet, heartbeat: Duration) -> Result<Self> {
        let Some(oldest) = oldest_file_of_service(db).await? else {
            return Self::open(db, server_id, &request_by_gtids(server_id, after, ""), heartbeat).await;
        };
        // The Binlog Service chooses the first file wrongly in two cases. If the reader lacks only a file's last
        // transaction, it begins with the next file, so one more transaction is asked for. And once it has a second
        // file it never chooses its first, but it falls back to the file that the request names.
        let last = after.latest().map(GtidSet::from).unwrap_or_default();
        let after = after.without(&last.without(&purged_gtids(db.session().await?).await?));
        let mut dump = Self::open(db, server_id, &request_by_gtids(server_id, &after, &oldest), heartbeat).await?;
        dump.is_skipping = !after.is_empty();
        Ok(dump)
    }

    /// Opens a second binlog connection, which receives events from the start of this file.
    pub async fn of_file(db: &Database, file: &str) -> Result<Self> {
        let server_id = random_server_id();
        Self::open(
            db,
            server_id,
            &request_by_file(server_id, file),
            SECONDARY_HEARTBEAT_INTERVAL.min(db.options.heartbeat_interval),
        )
        .await
    }

    async fn open(db: &Database, server_id: u32, request: &[u8], heartbeat: Duration) -> Result<Self> {
        let connection = db
            .options
            .with_connect_retries(|| send_request(db, server_id, request, heartbeat))
            .await;
        Ok(Self {
            connection: connection.map_err(|error| error.at("asking for the binlog"))?,
            packets: PacketSplitter::default(),
            incomplete: None,
            inner_events: None,
            has_checksums: false,
            longest_silence: 3 * db.options.heartbeat_interval,
            quiet_since: None,
            is_skipping: false,
        })
    }

    /// Returns the next event, or `None` if none has come by the deadline. A compressed transaction comes as its outer
    /// event with no body, and then the events inside.
    #[inline]
    pub async fn next(&mut self, deadline: Instant) -> Result<Option<RawEvent>> {
        if let Some(events) = &mut self.inner_events {
            match events.next()? {
                Some(event) => return Ok(Some(event)),
                None => self.inner_events = None,
            }
        }
        loop {
            while let Some(piece) = self.packets.next() {
                if let Some(event) = self.assemble(piece)? {
                    self.is_skipping &= event.kind != GTID;
                    return Ok(Some(event));
                }
            }
            if !self.receive(deadline).await? {
                return Ok(None);
            }
        }
    }

    /// Waits for the next event, for as long as the connection is alive.
    pub async fn wait(&mut self) -> Result<RawEvent> {
        loop {
            if let Some(event) = self.next(Instant::now() + SECONDARY_HEARTBEAT_INTERVAL).await? {
                return Ok(event);
            }
        }
    }

    /// Returns whether any bytes have come by the deadline.
    async fn receive(&mut self, deadline: Instant) -> Result<bool> {
        let socket = &mut self.connection.socket;
        let buffer = self.packets.buffer();
        // No timer is set if bytes have already arrived.
        let outcome = match socket.read_buf(buffer).now_or_never() {
            Some(outcome) => outcome,
            None => {
                let quiet_since = *self.quiet_since.get_or_insert_with(Instant::now);
                match timeout_at(deadline.into(), socket.read_buf(buffer)).await {
                    Ok(outcome) => outcome,
                    Err(_) if quiet_since.elapsed() <= self.longest_silence => return Ok(false),
                    Err(_) if self.is_skipping && quiet_since.elapsed() <= SKIPPING_TIMEOUT => return Ok(false),
                    Err(_) => {
                        return Err(Error::retry(
                            format!(
                                "the binlog from {} has missed three heartbeats",
                                self.connection.address
                            ),
                            "Check the server, and the network between it and the worker",
                        ));
                    }
                }
            }
        };
        self.quiet_since = None;
        let error = match outcome {
            Ok(1..) => return Ok(true),
            Ok(0) => io::Error::other("connection closed"),
            Err(error) => error,
        };
        Err(self.connection.io_error(error).at("reading the binlog"))
    }

    /// Returns the event that this piece completes, if any.
    #[inline]
    fn assemble(&mut self, Piece { mut bytes, ends_packet }: Piece) -> Result<Option<RawEvent>> {
        let mut incomplete = match self.incomplete.take() {
            Some(incomplete) => incomplete,
            None => {
                self.ensure_is_event(&bytes)?;
                bytes.advance(1);
                match RawEvent::from_header(&bytes) {
                    Some(header) if header.kind == TRANSACTION_PAYLOAD => {
                        Incomplete::Compressed(Box::new(PayloadReceiver::new(header)))
                    }
                    Some(header) if !ends_packet => {
                        Incomplete::Plain(Vec::with_capacity(MAX_EVENT_BYTES.min(header.size as usize)))
                    }
                    _ => return Ok(Some(self.parse(bytes))),
                }
            }
        };
        match &mut incomplete {
            Incomplete::Plain(event) => event.extend_from_slice(&bytes),
            Incomplete::Compressed(receiver) => receiver.push(&bytes)?,
        }
        if !ends_packet {
            self.incomplete = Some(incomplete);
            return Ok(None);
        }
        match incomplete {
            Incomplete::Plain(event) => Ok(Some(self.parse(event.into()))),
            Incomplete::Compressed(receiver) => {
                let (outer, inner_events) = receiver.finish(self.has_checksums)?;
                self.inner_events = inner_events;
                Ok(Some(outer))
            }
        }
    }

    /// Fails unless the packet is an event. Its first byte says whether it is an event, the end of the stream or an
    /// error.
    #[inline]
    fn ensure_is_event(&self, packet: &[u8]) -> Result<()> {
        match packet.first() {
            Some(0) => Ok(()),
            Some(0xfe) => Err(Error::retry(
                format!("the server at {} ended the binlog stream", self.connection.address),
                "No action is needed: the task reconnects",
            )),
            _ => Err(self.connection.refusal(packet).at("reading the binlog")),
        }
    }

    #[inline]
    fn parse(&mut self, bytes: Bytes) -> RawEvent {
        const KIND_OFFSET: usize = 4;
        const CRC32: u8 = 1;
        if bytes.get(KIND_OFFSET) != Some(&FORMAT_DESCRIPTION) {
            return RawEvent::parse(bytes, self.has_checksums);
        }
        // A file's first event names the checksum algorithm, just before the room for its own checksum. That checksum
        // is not compared, because the server changes the event as it sends it.
        self.has_checksums = bytes.iter().nth_back(CHECKSUM_BYTES) == Some(&CRC32);
        RawEvent::parse(bytes, false)
    }
}

/// Logs in and asks for the binlog, with one attempt.
async fn send_request(db: &Database, server_id: u32, request: &[u8], heartbeat: Duration) -> Result<RawConnection> {
    let login = &db.options.login;
    let ask = async {
        let mut connection = RawConnection::open(login).await?;
        // The timeout is raised, because a reader that is paused or busy leaves the server waiting to write.
        connection.run("SET net_write_timeout = 3600").await?;
        if db.flavor == Flavor::OceanBase {
            connection.run("SET ob_query_timeout = 300000000").await?;
        }
        let period = heartbeat.as_nanos();
        connection
            .run(&format!(
                "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}"
            ))
            .await?;
        connection.run("SET @master_binlog_checksum='ALL'").await?;
        // The host, user, password, port, rank and source that follow the id are all empty.
        connection
            .call(&[&[COM_REGISTER_REPLICA][..], &server_id.to_le_bytes(), &[0; 13]].concat())
            .await?;
        connection.send(request).await?;
        Ok(connection)
    };
    timeout(login.timeout, ask).await.unwrap_or_else(|_| {
        Err(Error::retry(
            format!(
                "the database at {}:{} did not answer within {:?}",
                login.host, login.port, login.timeout
            ),
            "Check the server's load, and the network between it and the worker",
        ))
    })
}

fn request_by_gtids(server_id: u32, after: &GtidSet, file: &str) -> Vec<u8> {
    let gtids = encode_set(after);
    let mut request = vec![COM_BINLOG_DUMP_GTID];
    request.put_u16_le(if after.is_empty() { 0 } else { THROUGH_GTID });
    request.put_u32_le(server_id);
    request.put_u32_le(file.len() as u32);
    request.extend(file.as_bytes());
    request.put_u64_le(FIRST_POSITION.into());
    request.put_u32_le(gtids.len() as u32);
    request.extend(gtids);
    request
}

fn request_by_file(server_id: u32, file: &str) -> Vec<u8> {
    let mut request = vec![COM_BINLOG_DUMP];
    request.put_u32_le(FIRST_POSITION);
    // There are no flags.
    request.put_u16_le(0);
    request.put_u32_le(server_id);
    request.extend(file.as_bytes());
    request
}
