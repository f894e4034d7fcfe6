//! Fetches the real engine's log, and splits it into entries.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use tidewire_testbed::{Database, wait_for};

use super::bytes::{
    big_endian, crc, envelope, i64_bytes, list, take_counted, take_envelope, take_i64, take_varint, varint,
};
use super::records::TRANSACTION_ENTRY;
use crate::wire::take;

pub const FETCH_MISSING: u32 = 0x851;
pub const FETCH: u32 = 0x853;
pub const LOCATE: u32 = 0x855;
const PREFIX_BYTES: usize = 16;
const HEADER_BYTES: usize = 184;
const LZ4: u32 = 2;

/// A request or a reply of OceanBase's RPC.
pub struct Frame {
    pub channel: u32,
    pub call: u32,
    pub tenant_id: u64,
    pub body: Vec<u8>,
}

impl Frame {
    /// Reads a frame whose body is not compressed.
    pub fn read(socket: &mut TcpStream) -> io::Result<Self> {
        let mut prefix = [0; PREFIX_BYTES];
        socket.read_exact(&mut prefix)?;
        let mut header = vec![0; big_endian(&prefix[4..8]) as usize];
        socket.read_exact(&mut header)?;
        let body = header.split_off(header[4].into());
        Ok(Self {
            channel: big_endian(&prefix[8..12]) as u32,
            call: big_endian(&header[..4]) as u32,
            tenant_id: big_endian(&header[16..24]),
            body,
        })
    }

    pub fn write(mut self, is_compressed: bool, socket: &mut TcpStream) -> io::Result<()> {
        let mut header = [0; HEADER_BYTES];
        let mut set = |offset: usize, bytes: &[u8]| header[offset..offset + bytes.len()].copy_from_slice(bytes);
        if is_compressed {
            set(120, &[LZ4, self.body.len() as u32].map(u32::to_be_bytes).concat());
            self.body = lz4_flex::block::compress(&self.body);
        }
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let timeout_micros = 60_000_000;
        let ids = [crc(0, &self.body).into(), self.tenant_id, self.tenant_id, 0, 1, 1];
        set(0, &self.call.to_be_bytes());
        set(4, &[HEADER_BYTES as u8, 5, 0, 7]);
        set(8, &ids.map(u64::to_be_bytes).concat());
        set(
            56,
            &[timeout_micros, now.as_micros() as u64].map(u64::to_be_bytes).concat(),
        );
        set(72, &40_u32.to_be_bytes());
        set(112, &[0xff; 8]);
        set(128, &[0xff; 8]);
        let prefix = [0x01DB_DBCE, (HEADER_BYTES + self.body.len()) as u32, self.channel, 0].map(u32::to_be_bytes);
        socket.write_all(&[&prefix.concat(), &header[..], &self.body].concat())
    }
}

pub struct EngineEntry<'a> {
    pub scn: u64,
    /// The entry's block, if it is a transaction's.
    pub block: Option<&'a [u8]>,
}

pub struct EngineLog {
    address: (String, u16),
    socket: Option<TcpStream>,
    client_id: u64,
    lsn: u64,
    scn: u64,
}

impl EngineLog {
    /// Prepares to read from a little before `scn`.
    pub fn open(engine: &Database, scn: u64) -> Result<Self> {
        let mut log = Self {
            address: (engine.host.clone(), engine.rpc_port()?),
            socket: None,
            client_id: fastrand::u64(1..1 << 62),
            lsn: 0,
            scn,
        };
        log.lsn = wait_for("the engine to locate an SCN", || {
            let wanted = list([envelope(&[i64_bytes(1), varint(scn)])].into_iter());
            let reply = log.call(LOCATE, &[wanted, log.client(), vec![0]])?;
            let mut located = take_envelope(&mut &reply[1..]);
            ensure!(take_varint(&mut located) == 0, "its log does not have that SCN");
            Ok(take_i64(&mut located))
        })?;
        Ok(log)
    }

    fn client(&self) -> Vec<u8> {
        envelope(&[
            varint(self.client_id),
            envelope(&[4, 0x7f00_0001, 0, 0, 0, 1].map(varint)),
        ])
    }

    /// Returns the reply's fields after its error code.
    fn call(&mut self, call: u32, fields: &[Vec<u8>]) -> Result<Vec<u8>> {
        let mut socket = match self.socket.take() {
            Some(socket) => socket,
            None => TcpStream::connect(&self.address)?,
        };
        let request = Frame {
            channel: 1,
            call,
            tenant_id: 1,
            body: envelope(&[varint(1), fields.concat()]),
        };
        request.write(false, &mut socket)?;
        let reply = Frame::read(&mut socket)?.body;
        self.socket = Some(socket);
        let mut rest = &reply[..];
        ensure!(
            take_varint(&mut take_envelope(&mut rest)) == 0,
            "the engine refused a call"
        );
        let mut result = take_envelope(&mut rest);
        let [_version, code] = [(); 2].map(|()| take_varint(&mut result) as i32);
        ensure!(code == 0, "the engine answered with error {code}");
        Ok(result.to_vec())
    }

    /// Returns the next groups, and whether they reach the end of the log.
    pub fn fetch(&mut self) -> Result<(Vec<u8>, bool)> {
        let [stream, lsn] = [1, self.lsn].map(i64_bytes);
        let [limit, process, progress] = [(1 << 62) - 2, self.client_id, self.scn].map(varint);
        let flags_compressor_tenant_and_type = vec![0, 0, 1, 1];
        let fields = [
            stream,
            lsn,
            limit,
            process,
            self.client(),
            progress,
            flags_compressor_tenant_and_type,
        ];
        let reply = self.call(FETCH, &fields)?;
        let mut rest = &reply[..];
        let _detail = take_varint(&mut rest);
        let _stream = take_i64(&mut rest);
        let _feedback = take_varint(&mut rest);
        let is_at_end = take_envelope(&mut rest)[0] != 0;
        let _next_lsn = take_i64(&mut rest);
        let _count = take_varint(&mut rest);
        let groups = take_counted(&mut rest);
        self.lsn += groups.len() as u64;
        Ok((groups.to_vec(), is_at_end))
    }
}

pub fn entries(mut groups: &[u8]) -> Vec<EngineEntry<'_>> {
    let mut entries = Vec::new();
    while !groups.is_empty() {
        let header = take(&mut groups, 56);
        let mut body = take(&mut groups, big_endian(&header[4..8]) as usize);
        let is_padding = big_endian(&header[48..]) >> 62 & 1 == 1;
        while !is_padding && !body.is_empty() {
            let header = take(&mut body, 32);
            let (base, block) = take(&mut body, big_endian(&header[4..8]) as usize).split_at(16);
            entries.push(EngineEntry {
                scn: big_endian(&header[8..16]),
                block: Some(block).filter(|_| big_endian(&base[2..4]) == u64::from(TRANSACTION_ENTRY)),
            });
        }
    }
    entries
}
