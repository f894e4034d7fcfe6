//! The connections through a proxy, and what a bad network does to them.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};

#[derive(Default)]
struct State {
    is_down: bool,
    is_stalled: bool,
    open: Vec<Weak<Link>>,
}

/// Each fault returns how many connections it struck.
#[derive(Default)]
pub struct Links {
    state: Mutex<State>,
    changed: Condvar,
}

pub(crate) struct Link {
    links: Arc<Links>,
    client: TcpStream,
    is_silent: AtomicBool,
}

impl Links {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub(crate) fn admit(self: &Arc<Self>, client: &TcpStream) -> io::Result<Arc<Link>> {
        let mut state = self.state();
        if state.is_down {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let link = Arc::new(Link { links: self.clone(), client: client.try_clone()?, is_silent: false.into() });
        state.open.retain(|link| link.strong_count() > 0);
        state.open.push(Arc::downgrade(&link));
        Ok(link)
    }

    fn strike(&self, blow: impl Fn(&Link)) -> usize {
        self.state().open.iter().filter_map(Weak::upgrade).inspect(|link| blow(link)).count()
    }

    /// Closes the present connections. New ones work.
    pub fn cut(&self) -> usize {
        self.strike(|link| drop(link.client.shutdown(Shutdown::Both)))
    }

    /// While it is down, it closes every connection, old and new.
    pub fn set_down(&self, is_down: bool) -> usize {
        self.state().is_down = is_down;
        self.cut()
    }

    /// Leaves the present connections open but dead. New ones work.
    pub fn go_silent(&self) -> usize {
        self.strike(Link::silence)
    }

    /// While it is stalled, all that is sent waits, and arrives afterwards.
    pub fn set_stalled(&self, is_stalled: bool) -> usize {
        self.state().is_stalled = is_stalled;
        self.changed.notify_all();
        self.strike(|_| {})
    }
}

impl Link {
    pub(crate) fn silence(&self) {
        self.is_silent.store(true, Ordering::SeqCst);
    }

    /// Waits out a stall, and says whether what has been read is to be passed on.
    pub(crate) fn carries(&self) -> bool {
        drop(self.links.changed.wait_while(self.links.state(), |state| state.is_stalled));
        !self.is_silent.load(Ordering::SeqCst)
    }
}
