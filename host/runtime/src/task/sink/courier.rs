//! The thread that writes one load while the task reads the next.
//!
//! It lasts as long as the attempt. With a thread for each load, the allocator could never reuse what the last one held.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, Scope};

use tidewire_sdk::Result;

use super::delivery::Delivery;
use super::load::Load;
use crate::threads::cannot_start;

/// Lent to the thread, and always given back.
pub type Errand<'scope, 'a> = (&'scope mut Delivery<'a>, &'scope mut Load);

pub struct Courier<'scope, 'a> {
    errands: Sender<Errand<'scope, 'a>>,
    returns: Receiver<(Errand<'scope, 'a>, std::thread::Result<Result<()>>)>,
}

impl<'scope, 'a> Courier<'scope, 'a> {
    pub fn start(scope: &'scope Scope<'scope, '_>) -> Result<Self> {
        let ((errands, given), (give_back, returns)) = (channel::<Errand<'scope, 'a>>(), channel());
        let span = tracing::Span::current();
        let work = move || {
            for (delivery, load) in given {
                let outcome = catch_unwind(AssertUnwindSafe(|| span.in_scope(|| delivery.write(load))));
                // It fails only if the task has panicked meanwhile.
                let _ = give_back.send(((delivery, load), outcome));
            }
        };
        Builder::new().name("courier".into()).spawn_scoped(scope, work).map_err(cannot_start)?;
        Ok(Self { errands, returns })
    }

    /// Returns once both are done. The write's error comes first, since its messages do.
    pub fn write_during(
        &self,
        errand: Errand<'scope, 'a>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Errand<'scope, 'a>> {
        self.errands.send(errand).expect("the thread outlasts its courier");
        let worked = work();
        let (errand, written) = self.returns.recv().expect("the thread outlasts its courier");
        written.unwrap_or_else(|panic| resume_unwind(panic)).and(worked).map(|()| errand)
    }
}
