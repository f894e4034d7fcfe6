//! The bodies of the three requests and of their replies.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;

use super::frame::{Call, LZ4};
use crate::settings::{Lsn, Scn};
use crate::wire::{Input, Output};

const RPC_VERSION: u64 = 1;
pub const NO_SCN_LIMIT: Scn = (1 << 62) - 2;
const CLIENT_TYPE_CDC: u64 = 1;
const IP_VERSION: u64 = 4;

pub const SUCCESS: i32 = 0;
/// The error that a fetch of missing entries gives in place of most others. The true one follows it.
const SYSTEM_ERROR: i32 = -4015;
/// The value of a reply's `feedback` when the server has no advice.
pub const NO_FEEDBACK: i32 = -1;

pub enum Request<'a> {
    /// Asks for the LSN of a group that is no later than the first entry at or after the SCN.
    Locate(Scn),
    /// Asks for whole groups from the LSN on, up to the first one after the SCN `limit`. A server that reads archived log
    /// finds its place by `progress`.
    Fetch { lsn: Lsn, progress: Scn, limit: Scn },
    /// Asks for single entries.
    FetchMissing { lsns: &'a [Lsn], progress: Scn },
}

/// Who is asking. The server keeps its state for each client and stream, so no two readers may share a `client_id`.
#[derive(Clone, Copy)]
pub struct Sender {
    pub tenant_id: u64,
    pub stream: i64,
    /// The reader's own id. It is sent where the server expects a process id, since one process has many readers.
    pub client_id: u64,
}

impl Request<'_> {
    pub fn call(&self) -> Call {
        match self {
            Self::Locate(_) => Call::Locate,
            Self::Fetch { .. } => Call::Fetch,
            Self::FetchMissing { .. } => Call::FetchMissing,
        }
    }

    pub fn write(&self, sender: Sender, local: SocketAddr) -> Vec<u8> {
        let client = write_client(sender.client_id, local);
        let stream = sender.stream as u64;
        let flags = 0;
        let body = Output(Vec::with_capacity(128)).varint(RPC_VERSION);
        let body = match *self {
            Self::Locate(scn) => body
                .varint(1)
                .envelope(Output::default().be64(stream).varint(scn))
                .envelope(client)
                .u8(flags),
            Self::Fetch { lsn, progress, limit } => body
                .be64(stream)
                .be64(lsn)
                .varint(limit.min(NO_SCN_LIMIT))
                .varint(sender.client_id)
                .envelope(client)
                .varint(progress)
                .u8(flags)
                .varint(LZ4.into())
                .varint(sender.tenant_id)
                .varint(CLIENT_TYPE_CDC),
            Self::FetchMissing { lsns, progress } => {
                let mut body = body.be64(stream).varint(lsns.len() as u64);
                for &lsn in lsns {
                    body = body.envelope(Output::default().be64(lsn));
                }
                body.varint(sender.client_id)
                    .envelope(client)
                    .u8(flags)
                    .varint(LZ4.into())
                    .varint(sender.tenant_id)
                    .varint(progress)
            }
        };
        Output::default().envelope(body).0
    }
}

fn write_client(client_id: u64, local: SocketAddr) -> Output {
    // The server uses the address only to tell clients apart, and never connects to it.
    let ip = match local.ip() {
        IpAddr::V4(ip) => ip,
        IpAddr::V6(_) => Ipv4Addr::LOCALHOST,
    };
    let address = Output::default()
        .varint(IP_VERSION)
        .varint(ip.to_bits().into())
        .bytes(&[0; 3])
        .varint(local.port().into());
    Output::default().varint(client_id).envelope(address)
}

/// Why a call to one replica gave no result.
#[derive(Debug, PartialEq)]
pub enum CallFailure {
    /// The server answered with this error code.
    Code(i32),
    Other(String),
}

fn damaged() -> CallFailure {
    CallFailure::Other("its reply cannot be parsed".into())
}

fn read_code(input: &mut Input) -> Result<(), CallFailure> {
    match input.varint32() {
        Some(SUCCESS) => Ok(()),
        Some(code) => Err(CallFailure::Code(code)),
        None => Err(damaged()),
    }
}

/// Checks the error code of the call, and gives the fields from the reply's own error code on.
fn read_result(body: &[u8]) -> Result<Input<'_>, CallFailure> {
    let mut input = Input(body);
    read_code(&mut input.envelope().ok_or_else(damaged)?)?;
    let mut result = input.envelope().ok_or_else(damaged)?;
    let _rpc_version = result.varint();
    Ok(result)
}

pub fn read_located(body: &[u8]) -> Result<Lsn, CallFailure> {
    let mut result = read_result(body)?;
    read_code(&mut result)?;
    if result.varint() != Some(1) {
        return Err(damaged());
    }
    let mut located = result.envelope().ok_or_else(damaged)?;
    read_code(&mut located)?;
    read_lsn(&mut located).ok_or_else(damaged)
}

/// Reads an LSN, or gives `None` if it is negative. An LSN is signed on the wire, and refusing negative ones also keeps
/// sums of LSNs and sizes from overflowing.
fn read_lsn(input: &mut Input) -> Option<Lsn> {
    input.be64().filter(|lsn| lsn.cast_signed() >= 0)
}

/// The reply to a fetch, or to a fetch of missing entries.
#[derive(Debug)]
pub struct LogReply {
    pub stream: i64,
    /// Anything but [`NO_FEEDBACK`] advises the client to try another replica.
    pub feedback: i32,
    pub is_at_end: bool,
    pub next_lsn: Lsn,
    /// The log bytes are this range of the reply's body.
    pub data: Range<usize>,
}

pub fn read_log(body: &[u8]) -> Result<LogReply, CallFailure> {
    let mut result = read_result(body)?;
    match read_code(&mut result) {
        Err(CallFailure::Code(SYSTEM_ERROR)) => read_code(&mut result).and(Err(CallFailure::Code(SYSTEM_ERROR))),
        outcome => outcome,
    }?;
    read_log_fields(body, result).ok_or_else(damaged)
}

fn read_log_fields(body: &[u8], mut result: Input) -> Option<LogReply> {
    let _detail = result.varint()?;
    let stream = result.be64()?.cast_signed();
    let feedback = result.varint32()?;
    let is_at_end = result.envelope()?.u8()? != 0;
    let next_lsn = result.be64()?;
    let _count = result.varint()?;
    let data = result.counted()?;
    let start = data.as_ptr().addr() - body.as_ptr().addr();
    Some(LogReply {
        stream,
        feedback,
        is_at_end,
        next_lsn,
        data: start..start + data.len(),
    })
}
