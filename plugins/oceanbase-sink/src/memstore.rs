//! Holding back while the tenant's write memory is nearly full.

use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{Dialect, Flavor, Session};
use tidewire_sdk::{Error, Result};

use crate::lanes::Failure;

/// After which the task starts over, so that its status says why it is not writing.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Memstore {
    threshold: f64,
    interval: Duration,
    /// `None` if it cannot be looked at.
    next_look: Option<Instant>,
}

impl Memstore {
    pub fn new((threshold, interval): (f64, Duration)) -> Self {
        Self { threshold, interval, next_look: Some(Instant::now()) }
    }

    pub async fn wait_for_room(&mut self, session: &mut Session) -> Result<(), Failure> {
        let began = Instant::now();
        if session.flavor != Flavor::OceanBase || self.next_look.is_none_or(|next| began < next) {
            return Ok(());
        }
        let owner = if session.dialect == Dialect::Oracle { "SYS" } else { "oceanbase" };
        let query =
            format!("SELECT 1 FROM {owner}.GV$OB_MEMSTORE WHERE MEMSTORE_USED > MEMSTORE_LIMIT * {}", self.threshold);
        loop {
            self.next_look = match session.rows(&query).await {
                Ok(full) if full.is_empty() => Instant::now().checked_add(self.interval),
                Ok(_) if began.elapsed() < PATIENCE => {
                    tokio::time::sleep(PATIENCE / 10).await;
                    continue;
                }
                Ok(_) => {
                    return Err(Failure::Waiting(Error::retry(
                        format!("the memstore at {} is over {} of its limit", session.address, self.threshold),
                        "Writing goes on once the server has flushed it. If it does not, raise memstore-check.threshold",
                    )));
                }
                Err(Error::Stop(fault)) => {
                    tracing::warn!("the memstore will not be checked: {}", fault.cause);
                    None
                }
                Err(retry) => return Err(retry.into()),
            };
            return Ok(());
        }
    }
}
