//! One logged-in connection, with any number of requests in flight. Any fault ends it, and fails them all.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::frame::{Call, HEAD_BYTES, Header, PREFIX_BYTES, Reply, read_prefix};
use crate::login::{Grant, read_grant};
use crate::wire::Reader;
use crate::{Account, Address, Failure, Version};

/// A server answers that it has timed out, and this leaves time for that to arrive.
const GRACE: Duration = Duration::from_secs(1);
const SYSTEM_TENANT: i64 = 1;

/// By channel.
type Waiting = Mutex<HashMap<u32, oneshot::Sender<Vec<u8>>>>;
type Outgoing = (u32, oneshot::Sender<Vec<u8>>, Vec<u8>);

pub struct Connection {
    address: Address,
    pub grant: Grant,
    trace: u64,
    next_channel: AtomicU32,
    /// A task writes the frames, so a caller that gives up never leaves half of one.
    outbox: mpsc::UnboundedSender<Outgoing>,
    pump: JoinHandle<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

impl Connection {
    pub async fn open(address: &Address, account: &Account, patience: Duration) -> Result<Self, Failure> {
        let connect = async {
            let stream = timeout(patience, TcpStream::connect((&*address.host, address.port))).await??;
            stream.set_nodelay(true)?;
            io::Result::Ok((trace_of(stream.local_addr()?), stream))
        };
        let unreachable = |error| Failure::Unreachable(format!("cannot reach OceanBase at {address}: {error}"));
        let (trace, stream) = connect.await.map_err(unreachable)?;
        let (outbox, frames) = mpsc::unbounded_channel();
        let span = tracing::Span::current();
        let mut connection = Self {
            address: address.clone(),
            grant: Grant { credential: Vec::new(), tenant: SYSTEM_TENANT, version: Version::default() },
            trace,
            next_channel: AtomicU32::new(1),
            outbox,
            pump: tokio::spawn(async move {
                let outcome = pump(stream, frames).await;
                span.in_scope(|| tracing::debug!("an RPC connection has ended: {outcome:?}"));
            }),
        };
        let login = connection.call(Call::Login, patience, |out| account.write_login(out), read_grant).await;
        connection.grant = login.map(|(grant, _)| grant).map_err(|failure| match failure {
            Failure::Lost(cause) => Failure::Unreachable(cause),
            other => other,
        })?;
        Ok(connection)
    }

    pub fn close(&self) {
        self.pump.abort();
    }

    pub fn is_closed(&self) -> bool {
        self.outbox.is_closed()
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Also returns whether the server calls the route stale.
    pub async fn call<T>(
        &self,
        call: Call,
        patience: Duration,
        write: impl FnOnce(&mut Vec<u8>),
        read: impl FnOnce(Reader<'_>) -> Option<T>,
    ) -> Result<(T, bool), Failure> {
        let (channel, mut frame) = (self.next_channel.fetch_add(1, Ordering::Relaxed), vec![0; HEAD_BYTES]);
        write(&mut frame);
        Header { call, channel, tenant: self.grant.tenant, trace: self.trace, timeout: patience }.seal(&mut frame);
        let lost = |how: &str| {
            self.close();
            Failure::Lost(format!("OceanBase at {} {how}", self.address))
        };
        let (sender, receiver) = oneshot::channel();
        // If it is closed, that drops the sender.
        let _ = self.outbox.send((channel, sender, frame));
        let frame = match timeout(patience + GRACE, receiver).await {
            Ok(Ok(frame)) => frame,
            Ok(Err(_)) => return Err(lost("closed the connection, or does not speak RPC there")),
            Err(_) => return Err(lost(&format!("did not answer within {patience:?}"))),
        };
        let damaged = || lost("sent a damaged reply");
        let reply = Reply::read(&frame, call).ok_or_else(damaged)?;
        Failure::of(reply.status, &self.address)
            .inspect_err(|failure| tracing::debug!("request Y{:X}-{channel:016X}: {failure:?}", self.trace))?;
        Ok((read(reply.result).ok_or_else(damaged)?, reply.is_route_stale))
    }
}

fn trace_of(local: SocketAddr) -> u64 {
    let host = if let IpAddr::V4(host) = local.ip() { host.to_bits() } else { 0 };
    1 << 48 | u64::from(local.port()) << 32 | u64::from(host)
}

async fn pump(mut stream: TcpStream, mut frames: mpsc::UnboundedReceiver<Outgoing>) -> io::Result<()> {
    let ((input, mut output), waiting) = (stream.split(), Waiting::default());
    let waiting = || waiting.lock().unwrap_or_else(PoisonError::into_inner);
    let send = async {
        while let Some((channel, sender, frame)) = frames.recv().await {
            waiting().insert(channel, sender);
            output.write_all(&frame).await?;
        }
        Ok(())
    };
    let receive = async {
        let (mut input, mut prefix) = (BufReader::new(input), [0; PREFIX_BYTES]);
        loop {
            input.read_exact(&mut prefix).await?;
            let (channel, length) = read_prefix(&prefix).ok_or(io::ErrorKind::InvalidData)?;
            // It grows by what arrives, and not by what the prefix claims.
            let mut frame = Vec::new();
            if (&mut input).take(length as u64).read_to_end(&mut frame).await? < length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // Its caller may have given up.
            let _ = waiting().remove(&channel).ok_or(io::ErrorKind::InvalidData)?.send(frame);
        }
    };
    tokio::select! {
        outcome = send => outcome,
        outcome = receive => outcome,
    }
}
