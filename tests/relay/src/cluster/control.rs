//! The simulated cluster as a test controls it.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidewire_testbed::{Database, wait_for};

use super::dealer::Dealer;
use super::engine_log::{EngineLog, entries};
use super::state::{ClusterPlan, LogChange, SERVERS, SYS_STREAM, Shared, State};
use super::stream::Replica;
use super::{records, rpc, views};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Something that happens to a healthy cluster, and that a reader must go on through.
#[derive(Clone, Copy, Debug)]
pub enum Disturbance {
    AddStream,
    DropStream,
    TransferTablets,
    /// A stream has no leader for a moment, and then another one. Its old leader lags from then on.
    ChangeLeader,
    /// A stream's leader moves to the server that had no replica, and its old server answers that it has no such log.
    MoveReplica,
    /// One server stops, and any other that was down starts again.
    StopServer,
    /// A stream's leader recycles nearly all of its log. The stream's last replica keeps it.
    RecycleLeadersLog,
}

impl Disturbance {
    pub const ALL: [Self; 7] = [
        Self::AddStream,
        Self::DropStream,
        Self::TransferTablets,
        Self::ChangeLeader,
        Self::MoveReplica,
        Self::StopServer,
        Self::RecycleLeadersLog,
    ];
}

/// A running cluster. It stops when it is dropped.
pub struct RedoCluster {
    /// The cluster's SQL port, with a login of the form `user@tenant`.
    pub database: Database,
    shared: Arc<Shared>,
}

impl RedoCluster {
    /// Starts a cluster whose log begins now.
    pub fn start(engine: &Database, plan: ClusterPlan) -> Result<Self> {
        Self::start_at(engine, plan, engine.connect()?.value("SELECT current_scn()")?)
    }

    /// Starts a cluster whose log has the engine's transactions that began after `scn`.
    pub fn start_at(engine: &Database, plan: ClusterPlan, scn: u64) -> Result<Self> {
        let mut state = State {
            plan,
            streams: BTreeMap::new(),
            ports: Vec::new(),
            stopped_server: None,
            contexts: Default::default(),
            refused: Default::default(),
            changes: Vec::new(),
            counts: BTreeMap::new(),
            random: fastrand::Rng::with_seed(plan.seed),
            version: plan.release.version(),
            demands_tls: false,
            hidden_tablet: None,
            caught_up_at: None,
            is_closed: false,
        };
        for _ in 0..=plan.user_streams {
            state.add_stream(scn - 2000);
        }
        // Each stream has an entry before `scn`, so that a reader can start there.
        for stream in state.streams.values_mut() {
            stream.write(plan.release, scn - 1999, &records::keep_alive());
        }
        let shared = Arc::new(Shared(Mutex::new(state)));
        for server in 0..SERVERS {
            let port = listen(&shared, move |client, shared| drop(rpc::serve(client, server, shared)))?;
            shared.state().ports.push(port);
        }
        let upstream = engine.clone();
        let port = listen(&shared, move |client, shared| {
            drop(views::serve(&client, &upstream, shared))
        })?;
        let cluster = Self {
            database: Database {
                host: "127.0.0.1".into(),
                port,
                user: format!("{}@tenant", engine.user),
                rpc_port: None,
                ..engine.clone()
            },
            shared: shared.clone(),
        };
        let log = EngineLog::open(engine, scn)?;
        thread::spawn(move || follow(log, scn, &shared));
        cluster.catch_up().map(|()| cluster)
    }

    /// Waits until all that the engine has logged so far has been dealt out.
    pub fn catch_up(&self) -> Result<()> {
        self.shared.catch_up()
    }

    /// Returns the streams that exist at `scn`, or all if there is none, each with the RPC ports of its replicas.
    pub fn streams_at(&self, scn: Option<u64>) -> Vec<(i64, Vec<u16>)> {
        let state = self.shared.state();
        let mut streams = Vec::new();
        for (&id, stream) in &state.streams {
            // A stream's creation is announced just after its SCN.
            if scn.is_none_or(|scn| stream.create_scn < scn && stream.ended_at.is_none_or(|end| end > scn)) {
                let ports = stream.replicas.iter().map(|replica| state.ports[replica.server]);
                streams.push((id, ports.collect()));
            }
        }
        streams
    }

    /// Returns how often each kind of transaction and of event has been written.
    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.shared.state().counts.clone()
    }

    pub fn disturb(&self, disturbance: Disturbance) {
        let state = &mut *self.shared.state();
        let living = state.streams.values_mut().filter(|stream| stream.ended_at.is_none());
        let stream = state
            .random
            .choice(Vec::from_iter(living))
            .expect("the catalogue's stream never ends");
        let replicas = &mut stream.replicas;
        match disturbance {
            Disturbance::AddStream => state.changes.push(LogChange::AddStream),
            Disturbance::DropStream => state.changes.push(LogChange::DropStream),
            Disturbance::TransferTablets => state.changes.push(LogChange::TransferTablets),
            Disturbance::ChangeLeader => {
                replicas.swap(0, 1);
                replicas[0].lag = Duration::ZERO;
                replicas[1].lag = Duration::from_millis(state.random.u64(..3000));
                let now = Instant::now();
                stream.election = Some((now, now + Duration::from_millis(state.random.u64(..500))));
            }
            Disturbance::MoveReplica => {
                let is_vacant = |server: &usize| replicas.iter().all(|replica| replica.server != *server);
                replicas[0] = Replica {
                    server: (0..SERVERS)
                        .find(is_vacant)
                        .expect("there are more servers than replicas"),
                    lag: Duration::ZERO,
                    first_group: 0,
                };
            }
            Disturbance::StopServer => state.stopped_server = Some(state.random.usize(..SERVERS)),
            Disturbance::RecycleLeadersLog => replicas[0].first_group = stream.groups.len().saturating_sub(1),
        }
    }

    pub fn start_stopped_server(&self) {
        self.shared.state().stopped_server = None;
    }

    /// Takes all replicas of a stream out of the views and off their servers, or brings them back.
    pub fn set_down(&self, stream: i64, is_down: bool) {
        let mut state = self.shared.state();
        state.streams.get_mut(&stream).expect("the stream exists").is_down = is_down;
    }

    /// Gives every replica all of its log back, as if it had been rebuilt from another.
    pub fn rebuild_replicas(&self) {
        let mut state = self.shared.state();
        for replica in state.streams.values_mut().flat_map(|stream| &mut stream.replicas) {
            replica.first_group = 0;
        }
    }

    /// Makes every replica of a stream recycle all but its last group.
    pub fn recycle(&self, stream: i64) -> Result<()> {
        self.catch_up()?;
        let mut state = self.shared.state();
        let stream = state.streams.get_mut(&stream).expect("the stream exists");
        for replica in &mut stream.replicas {
            replica.first_group = stream.groups.len() - 1;
        }
        Ok(())
    }

    /// Moves a tablet to a new stream that neither the views nor the log name, and returns that stream's id.
    pub fn hide(&self, tablet: u64) -> i64 {
        let state = &mut *self.shared.state();
        let stream = state.add_stream(state.streams[&SYS_STREAM].last_scn);
        state.streams.get_mut(&stream).expect("it was added").is_hidden = true;
        state.hidden_tablet = Some((tablet, stream));
        stream
    }

    /// Has the stream's next entry be marked as compressed, and waits for that.
    pub fn write_compressed_entry(&self, stream: i64) -> Result<()> {
        self.shared.state().changes.push(LogChange::CompressEntry(stream));
        wait_for("the entry", || {
            ensure!(self.shared.state().changes.is_empty(), "it is not written yet");
            Ok(())
        })
    }

    pub fn set_version(&self, version: &'static str) {
        self.shared.state().version = version;
    }

    /// Makes the RPC ports close each connection that does not use TLS, or accept those again.
    pub fn demand_tls(&self, demands_tls: bool) {
        self.shared.state().demands_tls = demands_tls;
    }
}

impl Drop for RedoCluster {
    fn drop(&mut self) {
        let Ok(mut state) = self.shared.0.lock() else { return };
        state.is_closed = true;
        let ports = [&state.ports[..], &[self.database.port]].concat();
        drop(state);
        // A connection wakes each listener, so that it sees that the cluster is closed.
        for port in ports {
            let _ = TcpStream::connect(("127.0.0.1", port));
        }
    }
}

/// Serves each connection to a new port on a thread of its own, and returns the port.
fn listen(shared: &Arc<Shared>, serve: impl Fn(TcpStream, &Shared) + Clone + Send + 'static) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    let shared = shared.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten().take_while(|_| !shared.state().is_closed) {
            let shared = shared.clone();
            let serve = serve.clone();
            thread::spawn(move || serve(client, &shared));
        }
    });
    Ok(port)
}

fn follow(mut log: EngineLog, after: u64, shared: &Shared) {
    let mut dealer = Dealer::default();
    while !shared.state().is_closed {
        let began = Instant::now();
        // A fetch fails while a test restarts the engine.
        let (groups, is_at_end) = log.fetch().unwrap_or_default();
        for entry in entries(&groups).iter().filter(|entry| entry.scn > after) {
            dealer.deal(entry, &mut shared.state());
        }
        if is_at_end {
            let mut state = shared.state();
            dealer.keep_alive(0, &mut state);
            state.caught_up_at = Some(began);
        }
        if is_at_end || groups.is_empty() {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
