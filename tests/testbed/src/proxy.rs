//! A TCP proxy in front of a database, for outages that touch one test alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;

use crate::Database;

#[derive(Default)]
struct Links {
    is_down: bool,
    /// Each client's socket, and whether what is sent either way is thrown away.
    open: Vec<(TcpStream, Arc<AtomicBool>)>,
}

/// It listens until the process ends.
pub struct Proxy {
    /// The same login, through the proxy.
    pub database: Database,
    links: Arc<Mutex<Links>>,
}

impl Proxy {
    pub fn start(upstream: &Database) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let database = Database { host: "127.0.0.1".into(), port: listener.local_addr()?.port(), ..upstream.clone() };
        let proxy = Self { database, links: Arc::default() };
        let (links, address) = (proxy.links.clone(), (upstream.host.clone(), upstream.port));
        let accept = move |client: TcpStream| -> std::io::Result<()> {
            let mut links = links.lock().expect("no holder panics");
            if !links.is_down {
                let (server, is_silent) = (TcpStream::connect(&address)?, Arc::<AtomicBool>::default());
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, is_silent) = (from.try_clone()?, to.try_clone()?, is_silent.clone());
                    thread::spawn(move || forward(from, to, &is_silent));
                }
                links.open.push((client, is_silent));
            }
            Ok(())
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(accept(client))));
        Ok(proxy)
    }

    /// While it is down, it closes every connection, old and new.
    pub fn set_down(&self, is_down: bool) {
        let mut links = self.links.lock().expect("no holder panics");
        links.is_down = is_down;
        links.open.drain(..).for_each(|(client, _)| drop(client.shutdown(Shutdown::Both)));
    }

    /// Leaves the present connections open but dead. New ones work.
    pub fn go_silent(&self) {
        let links = self.links.lock().expect("no holder panics");
        links.open.iter().for_each(|(_, is_silent)| is_silent.store(true, Ordering::SeqCst));
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_silent: &AtomicBool) {
    let _ = to.set_nodelay(true);
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !is_silent.load(Ordering::SeqCst) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
