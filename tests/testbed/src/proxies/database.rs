//! A TCP proxy in front of a database, for outages that affect only one test.

use std::collections::{HashSet, VecDeque};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::clients::sql::Database;
use crate::proxies::links::{Link, Links};

const LATE_COMMIT_DELAY: Duration = Duration::from_secs(3);
const DDL_DURATION: Duration = Duration::from_millis(200);

/// How the proxy makes a COMMIT fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The connection is closed before the server receives the COMMIT.
    Lost,
    /// The server receives the COMMIT, but the client gets no reply.
    Unanswered,
    /// The client's connection is closed. The server receives the COMMIT later, when the client has had time to
    /// reconnect.
    Late,
    /// The client's connection is closed. The server never receives the COMMIT, and its connection stays open.
    Stuck,
}

#[derive(Default)]
struct PendingFaults {
    /// The fault for each of the next commits, in order. `None` lets a commit pass.
    cuts: VecDeque<Option<Cut>>,
    /// The error packet that the next client gets in place of the server's handshake.
    refusal: Option<Vec<u8>>,
    /// The DDL statements whose answers have been lost, if that is asked for.
    unanswered_ddl: Option<HashSet<String>>,
}

/// A proxy in front of one database server. It listens until the process ends.
pub struct Proxy {
    /// The upstream server's login, with the proxy's address.
    pub database: Database,
    pub links: Arc<Links>,
    faults: Arc<Mutex<PendingFaults>>,
}

impl Proxy {
    pub fn start(upstream: &Database) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let database = Database {
            host: "127.0.0.1".into(),
            port: listener.local_addr()?.port(),
            ..upstream.clone()
        };
        let proxy = Self {
            database,
            links: Arc::default(),
            faults: Arc::default(),
        };
        let links = proxy.links.clone();
        let faults = proxy.faults.clone();
        let address = (upstream.host.clone(), upstream.port);
        let accept = move |mut client: TcpStream| -> std::io::Result<()> {
            if let Some(refusal) = faults.lock().expect("a thread panicked with this lock").refusal.take() {
                return client.write_all(&refusal);
            }
            let link = links.register(&client)?;
            let server = TcpStream::connect(&address)?;
            for (from, to) in [(&client, &server), (&server, &client)] {
                let from = from.try_clone()?;
                let to = to.try_clone()?;
                let link = link.clone();
                let faults = faults.clone();
                thread::spawn(move || forward(from, to, &link, &faults));
            }
            Ok(())
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(accept(client))));
        Ok(proxy)
    }

    /// Starts a proxy in front of OceanBase's RPC port. The proxy's `database.port` is then an RPC port.
    pub fn start_for_rpc(upstream: &Database) -> Result<Self> {
        Self::start(&Database {
            port: upstream.rpc_port()?,
            ..upstream.clone()
        })
    }

    /// Applies one of `cuts` to each of the next commits, in order. `None` lets a commit pass.
    pub fn cut_commits(&self, cuts: impl IntoIterator<Item = Option<Cut>>) {
        self.faults
            .lock()
            .expect("a thread panicked with this lock")
            .cuts
            .extend(cuts);
    }

    /// Returns how many entries from [`Self::cut_commits`] have not met a commit yet.
    pub fn cuts_left(&self) -> usize {
        self.faults.lock().expect("a thread panicked with this lock").cuts.len()
    }

    /// Cancels the entries from [`Self::cut_commits`] that have not met a commit yet, and returns their number.
    pub fn cancel_cuts(&self) -> usize {
        self.faults
            .lock()
            .expect("a thread panicked with this lock")
            .cuts
            .drain(..)
            .count()
    }

    /// From now on, closes the client's connection in place of the first answer to each DDL statement. Statements about
    /// the sink's own tables are answered.
    pub fn lose_answers_to_ddl(&self) {
        self.faults
            .lock()
            .expect("a thread panicked with this lock")
            .unanswered_ddl = Some(HashSet::new());
    }

    pub fn lost_answer_count(&self) -> usize {
        let faults = self.faults.lock().expect("a thread panicked with this lock");
        faults.unanswered_ddl.as_ref().map_or(0, HashSet::len)
    }

    /// Answers the next client with this error.
    pub fn refuse_once(&self, code: u16, message: &str) {
        let error = [&[0xff][..], &code.to_le_bytes(), message.as_bytes()].concat();
        self.faults.lock().expect("a thread panicked with this lock").refusal =
            Some([&[error.len() as u8, 0, 0, 0], &error[..]].concat());
    }
}

fn next_cut(faults: &Mutex<PendingFaults>) -> Option<Cut> {
    faults
        .lock()
        .expect("a thread panicked with this lock")
        .cuts
        .pop_front()
        .flatten()
}

fn must_lose_answer(packet: &[u8], faults: &Mutex<PendingFaults>) -> bool {
    let Some([3, query @ ..]) = packet.get(4..) else {
        return false;
    };
    // The sink sends its DDL in one query with the statement that fences it.
    let query = String::from_utf8_lossy(query);
    let statement = query.rsplit("; ").next().unwrap_or_default();
    let verbs = ["ALTER ", "CREATE ", "DROP ", "RENAME ", "TRUNCATE "];
    if !verbs.iter().any(|verb| statement.starts_with(verb)) || statement.contains("_tidewire_offsets") {
        return false;
    }
    let mut faults = faults.lock().expect("a thread panicked with this lock");
    faults
        .unanswered_ddl
        .as_mut()
        .is_some_and(|lost| lost.insert(statement.to_owned()))
}

fn forward(mut from: TcpStream, mut to: TcpStream, link: &Link, faults: &Mutex<PendingFaults>) {
    const COMMIT: &[u8] = b"\x07\0\0\0\x03COMMIT";
    let _ = to.set_nodelay(true);
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if &buffer[..length] == COMMIT
            && let Some(cut) = next_cut(faults)
        {
            link.silence();
            let _ = from.shutdown(Shutdown::Both);
            match cut {
                Cut::Lost => {}
                Cut::Unanswered => drop(to.write_all(COMMIT)),
                Cut::Late => {
                    thread::sleep(LATE_COMMIT_DELAY);
                    let _ = to.write_all(COMMIT);
                }
                Cut::Stuck => return,
            }
            // Only the writing half is closed, so that the server's connection is not reset before it has read
            // everything.
            return drop(to.shutdown(Shutdown::Write));
        }
        if must_lose_answer(&buffer[..length], faults) {
            link.silence();
            let _ = to.write_all(&buffer[..length]);
            // The client waits until the server has had time to run the statement.
            thread::sleep(DDL_DURATION);
            return drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Write)));
        }
        if link.should_forward() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
