//! The relay as a test controls it.

use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use tidewire_testbed::{Database, wait_for};

use crate::binlog::faults::Faults;
use crate::binlog::log::{self, Binlog};
use crate::binlog::state::{Shared, State};
use crate::binlog::{convert, proxy};

/// A running proxy and Binlog Service. It stops when it is dropped.
pub struct Relay {
    /// The relay's address, with a login of the form `user@tenant#cluster`.
    pub database: Database,
    shared: Arc<Shared>,
}

impl Relay {
    /// Starts a relay that forwards SQL to `database`, which is either `mysql` itself or is mirrored to it. The relay's
    /// log begins now. It has what `mysql` logs for the databases whose names begin with `tenant`.
    pub fn start(database: &Database, mysql: &Database, tenant: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        let user = format!("{}@{tenant}#relay", database.user);

        let shared = Arc::new(Shared {
            database: database.clone(),
            mysql: mysql.clone(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        convert::start(&shared, tenant)?;
        let relay = Self {
            database: Database {
                host: "127.0.0.1".into(),
                port,
                user,
                ..database.clone()
            },
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.state().is_closed) {
                let shared = shared.clone();
                thread::spawn(move || proxy::serve(client, &shared));
            }
        });
        Ok(relay)
    }

    /// Changes the faults. All that has been committed so far is first converted under the old faults.
    pub fn set(&self, change: impl FnOnce(&mut Faults)) -> Result<()> {
        self.after_catching_up(|state| {
            change(&mut state.faults);
            state.log.set_limit(state.faults.converted_through);
        })
    }

    /// Waits until all that has been committed is in the relay's log.
    pub fn catch_up(&self) -> Result<()> {
        self.shared.catch_up()
    }

    fn after_catching_up(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        self.shared.catch_up().map(|()| self.shared.change(change))
    }

    pub fn wait_until(&self, what: &str, holds: impl Fn(&Faults) -> bool) -> Result<()> {
        wait_for(what, || {
            ensure!(holds(&self.shared.state().faults));
            Ok(())
        })
    }

    pub fn wait_for_held_query(&self) -> Result<()> {
        wait_for("a query to be held", || {
            ensure!(self.shared.state().queries_held > 0);
            Ok(())
        })
    }

    /// Returns how many queries [`Faults::refuses_queries`] has refused.
    pub fn refused_queries(&self) -> u64 {
        self.shared.state().refused_queries
    }

    pub fn status_queries(&self) -> u64 {
        self.shared.state().status_queries
    }

    /// Makes the open dumps send nothing more, without closing them. New dumps work.
    pub fn stall(&self) {
        self.shared.change(|state| state.stalls += 1);
    }

    /// Adds a DDL statement to the log. It may be one that MySQL would not accept.
    pub fn log_ddl(&self, database: &str, statement: &str) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64;
        self.after_catching_up(|state| {
            state.log.append(
                now,
                vec![log::query(database.as_bytes(), statement.as_bytes())],
                &state.faults,
            )
        })
    }

    /// Begins a new file, and deletes the others whether or not they have been read.
    pub fn purge(&self) -> Result<()> {
        self.after_catching_up(|state| state.log.purge())
    }

    pub fn rotate(&self) -> Result<()> {
        self.after_catching_up(|state| state.log.rotate())
    }

    /// Simulates another instance of the service taking over. The GTIDs stay the same, but the files change.
    pub fn fail_over(&self) -> Result<()> {
        self.after_catching_up(|state| {
            state.log.renumber_files();
            state.cuts += 1;
        })
    }

    /// Simulates the service's instance being created again. Its GTIDs begin again at 1.
    pub fn recreate(&self) -> Result<()> {
        self.after_catching_up(|state| {
            state.log = Binlog::default();
            state.cuts += 1;
        })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.change(|state| state.is_closed = true);
        // A connection wakes the listener, so that it sees that the relay is closed.
        let _ = std::net::TcpStream::connect((&*self.database.host, self.database.port));
    }
}
