//! Accepting connections, and bounding what each can hold.

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openssl::ssl::{Ssl, SslAcceptor};
use tidewire_runtime::{ADVERTISED_HOST, Properties, Worker};
use tidewire_sdk::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_openssl::SslStream;

use crate::guard::{Guard, screen};
use crate::listeners::{self, Listener, Part};
use crate::request::MAX_BODY_BYTES;
use crate::routes;

/// For each listener. More wait to be accepted.
const MOST_CONNECTIONS: usize = 1024;
const MOST_HEAD_BYTES: usize = 64 * 1024;

/// It listens until it is dropped, and says that the worker is starting until it is given one.
pub struct Server {
    doors: Vec<Arc<Door>>,
    _loops: JoinSet<()>,
}

struct Door {
    address: SocketAddr,
    tls: Option<SslAcceptor>,
    part: Part,
    guard: Arc<Guard>,
    starting: Router,
    ready: OnceLock<Router>,
}

impl Server {
    pub async fn bind(properties: &Properties) -> Result<Self> {
        let invalid = |finding| Properties::invalid([finding]);
        let guard = Arc::new(Guard::read(properties).map_err(invalid)?);
        let (mut doors, mut loops) = (Vec::new(), JoinSet::new());
        for Listener { address, tls, part } in listeners::read(properties).map_err(invalid)? {
            let failed =
                |error| Error::stop(format!("cannot listen on {address}: {error}"), "Choose another with --listen");
            let listener = TcpListener::bind(&address).await.map_err(failed)?;
            let address = listener.local_addr().map_err(failed)?;
            if let Some(risk) = risk(address.ip(), guard.users.is_open(), tls.is_some()) {
                tracing::warn!("the REST API listens on {address} {risk}");
            }
            let (starting, ready) = (guarded(routes::while_starting(), &guard), OnceLock::new());
            let door = Arc::new(Door { address, tls, part, guard: guard.clone(), starting, ready });
            loops.spawn(door.clone().accept(listener));
            doors.push(door);
        }
        let advertised = properties
            .config()
            .optional(&ADVERTISED_HOST)?
            .filter(|host| !["localhost", "127.0.0.1"].contains(&&**host));
        if let Some(host) = advertised.filter(|_| doors.iter().all(|door| door.address.ip().is_loopback())) {
            tracing::warn!(
                "this worker calls itself {host}, but listens only on {}. To be reached there, set listeners",
                doors[0].address
            );
        }
        Ok(Self { doors, _loops: loops })
    }

    /// That of the first listener.
    pub fn address(&self) -> SocketAddr {
        self.doors[0].address
    }

    pub fn scheme(&self) -> &'static str {
        if self.doors[0].tls.is_some() { "https" } else { "http" }
    }

    pub fn serve(&self, worker: &Arc<Worker>) {
        for door in &self.doors {
            door.ready.get_or_init(|| guarded(routes::router(door.part, worker), &door.guard));
        }
    }
}

fn risk(host: IpAddr, is_open: bool, has_tls: bool) -> Option<&'static str> {
    match (host.to_canonical().is_loopback(), is_open, has_tls) {
        (false, true, _) => Some(
            "with no authentication: whoever reaches it can read the connectors' passwords and change them. Set \
             rest.user.<name>.password and .role",
        ),
        (false, false, false) => Some("with no encryption, so passwords can be overheard. Use https in listeners"),
        _ => None,
    }
}

fn guarded(router: Router, guard: &Arc<Guard>) -> Router {
    router.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).layer(from_fn_with_state(guard.clone(), screen))
}

impl Door {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let door = self.clone();
                    tokio::spawn(async move {
                        door.greet(stream)
                            .await
                            .unwrap_or_else(|error| tracing::debug!("a connection from {peer} ended: {error}"));
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn greet(&self, stream: TcpStream) -> Result<(), axum::BoxError> {
        stream.set_nodelay(true)?;
        // It ends the connection of a client that stops reading.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(self.guard.patience))?;
        let Some(tls) = &self.tls else { return Ok(self.converse(stream).await?) };
        let mut stream = SslStream::new(Ssl::new(tls.context())?, stream)?;
        timeout(self.guard.patience, Pin::new(&mut stream).accept()).await??;
        Ok(self.converse(stream).await?)
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> hyper::Result<()> {
        let route =
            |request| TowerToHyperService::new(self.ready.get().unwrap_or(&self.starting).clone()).call(request);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.guard.patience).max_buf_size(MOST_HEAD_BYTES);
        // So that a request is carried out whole even if its client leaves.
        http.half_close(true).serve_connection(TokioIo::new(stream), service_fn(route)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Here, because no test's server listens beyond loopback.
    #[test]
    fn an_open_api_beyond_loopback_is_a_risk() {
        let risk_at = |host: &str, is_open| risk(host.parse().unwrap(), is_open, true);
        for host in ["0.0.0.0", "::", "192.0.2.1"] {
            assert!(risk_at(host, true).unwrap().contains("no authentication"));
            assert_eq!(risk_at(host, false), None);
        }
        assert_eq!([risk_at("127.0.0.1", true), risk_at("::1", true)], [None; 2]);
    }
}
