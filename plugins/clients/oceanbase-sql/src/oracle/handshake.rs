//! Logging in with the capability bit that an Oracle-mode tenant demands.
//!
//! The driver can neither set the bit nor be handed a stream, but it can be pointed at a Unix socket. So it talks to a
//! task in this process, which sets the bit in the login, and then only copies bytes. The socket is in a directory that
//! only this user can enter, serves one connection, and is gone once that is made.
//!
//! The driver takes a Unix socket for secure, and would send it a password in the clear if asked. So only
//! `mysql_native_password` is let through, and TLS is begun here.

use std::io;

use mysql_async::{Conn, OptsBuilder};
use tidewire_sdk::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use crate::{Login, TlsMode, classify};

const SUPPORTS_ORACLE_MODE: u32 = 1 << 27;
const SSL: u32 = 1 << 11;
/// Capabilities, the largest packet, the collation, and padding. Alone, they ask for TLS.
const LOGIN_HEAD: usize = 32;
const SWITCH_TO_NATIVE: &[u8] = b"\xfemysql_native_password\0";

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub async fn log_in(login: &Login, options: OptsBuilder, address: &str) -> Result<Conn> {
    let failed = |error: io::Error| {
        Error::retry(
            format!("cannot log in to the Oracle-mode tenant at {address}: {error}"),
            "Check the server, the database.ssl options, and that the worker can write to its temporary directory",
        )
    };
    let directory = tempfile::tempdir().map_err(failed)?;
    let path = directory.path().join("login");
    let listener = UnixListener::bind(&path).map_err(failed)?;
    let relayed = async {
        let (mut driver, _) = listener.accept().await?;
        let mut server = shake_hands(&mut driver, login).await?;
        tokio::spawn(async move { copy_bidirectional(&mut driver, &mut server).await });
        Ok(())
    };
    let connected = async { Conn::new(options.socket(path.to_str())).await.map_err(|error| classify(address, &error)) };
    Ok(tokio::try_join!(async { relayed.await.map_err(failed) }, connected)?.1)
}

async fn shake_hands(driver: &mut UnixStream, login: &Login) -> io::Result<Box<dyn Stream>> {
    let mut plain = TcpStream::connect((&*login.host, login.port)).await?;
    plain.set_nodelay(true)?;
    let (_, greeting) = read(&mut plain).await?;
    write(driver, 0, &greeting).await?;
    let (_, mut answer) = read(driver).await?;

    // After the version come the connection's id, eight bytes of salt, a filler, and the capabilities.
    let offered = greeting.splitn(2, |&byte| byte == 0).nth(1).and_then(|rest| rest.get(14));
    let uses_tls = match (login.tls.mode, offered.is_some_and(|&byte| u32::from(byte) << 8 & SSL != 0)) {
        (TlsMode::Disabled, _) | (TlsMode::Preferred, false) => false,
        (_, true) => true,
        (_, false) => return Err(io::Error::other("it does not offer TLS")),
    };
    let head = answer.first_chunk_mut::<LOGIN_HEAD>().ok_or(io::ErrorKind::InvalidData)?;
    let added = SUPPORTS_ORACLE_MODE | if uses_tls { SSL } else { 0 };
    head.iter_mut().zip(added.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
    let mut server: Box<dyn Stream> = if uses_tls {
        write(&mut plain, 1, head).await?;
        let connector = tokio_native_tls::TlsConnector::from(login.tls.connector().map_err(io::Error::other)?);
        Box::new(connector.connect(&login.host, plain).await.map_err(io::Error::other)?)
    } else {
        Box::new(plain)
    };

    // The driver has not counted the request for TLS.
    let (skew, mut sequence) = (u8::from(uses_tls), 1_u8);
    loop {
        write(&mut server, sequence.wrapping_add(skew), &answer).await?;
        let (number, verdict) = read(&mut server).await?;
        let is_final = matches!(verdict.first(), Some(0 | 0xff));
        if !is_final && !verdict.starts_with(SWITCH_TO_NATIVE) {
            return Err(io::Error::other("it asks for another method than mysql_native_password"));
        }
        write(driver, number.wrapping_sub(skew), &verdict).await?;
        if is_final {
            return Ok(server);
        }
        (sequence, answer) = read(driver).await?;
    }
}

async fn read(from: &mut impl Stream) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut payload = vec![0; (header & 0xff_ffff) as usize];
    from.read_exact(&mut payload).await?;
    Ok(((header >> 24) as u8, payload))
}

async fn write(to: &mut impl Stream, sequence: u8, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&payload.len().to_le_bytes()[..3], &[sequence], payload].concat()).await?;
    to.flush().await
}
