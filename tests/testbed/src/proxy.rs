//! A TCP proxy in front of a database, for outages that touch one test alone.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::Database;

/// What becomes of a COMMIT.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The connection ends before the server has it.
    Lost,
    /// The server has it, and the client no answer.
    Unanswered,
    /// The client's end is closed, and the server has it once the client has had time to come back.
    Late,
    /// Likewise, but the server never has it, and its end stays open.
    Stuck,
}

#[derive(Default)]
struct Links {
    is_down: bool,
    /// For the next commits, in turn. `None` lets one pass.
    cuts: VecDeque<Option<Cut>>,
    /// What the next client gets in place of a greeting.
    refusal: Option<Vec<u8>>,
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
        let accept = move |mut client: TcpStream| -> std::io::Result<()> {
            let (shared, mut links) = (&links, links.lock().expect("no holder panics"));
            if let Some(refusal) = links.refusal.take() {
                client.write_all(&refusal)?;
            } else if !links.is_down {
                let (server, is_silent) = (TcpStream::connect(&address)?, Arc::<AtomicBool>::default());
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, is_silent, links) =
                        (from.try_clone()?, to.try_clone()?, is_silent.clone(), shared.clone());
                    thread::spawn(move || forward(from, to, &is_silent, &links));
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

    pub fn cut_commits(&self, cuts: impl IntoIterator<Item = Option<Cut>>) {
        self.links.lock().expect("no holder panics").cuts.extend(cuts);
    }

    /// How many of those are still to come.
    pub fn cuts_left(&self) -> usize {
        self.links.lock().expect("no holder panics").cuts.len()
    }

    /// Answers the next client with this error.
    pub fn refuse_once(&self, code: u16, message: &str) {
        let error = [&[0xff][..], &code.to_le_bytes(), message.as_bytes()].concat();
        self.links.lock().expect("no holder panics").refusal =
            Some([&[error.len() as u8, 0, 0, 0], &error[..]].concat());
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_silent: &AtomicBool, links: &Mutex<Links>) {
    const COMMIT: &[u8] = b"\x07\0\0\0\x03COMMIT";
    let _ = to.set_nodelay(true);
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let next_cut = || links.lock().expect("no holder panics").cuts.pop_front().flatten();
        if let Some(cut) = (&buffer[..length] == COMMIT).then(next_cut).flatten() {
            is_silent.store(true, Ordering::SeqCst);
            let _ = from.shutdown(Shutdown::Both);
            match cut {
                Cut::Lost => {}
                Cut::Unanswered => drop(to.write_all(COMMIT)),
                Cut::Late => {
                    thread::sleep(Duration::from_secs(3));
                    let _ = to.write_all(COMMIT);
                }
                Cut::Stuck => return,
            }
            // Only this way, so that the server is not reset before it has read all.
            return drop(to.shutdown(Shutdown::Write));
        }
        if !is_silent.load(Ordering::SeqCst) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
