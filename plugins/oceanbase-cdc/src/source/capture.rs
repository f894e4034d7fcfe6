//! The source as the host sees it.

use std::sync::Arc;
use std::time::Instant;

use tidewire_sdk::{Batch, Error, Polled, Result, Source, Stored, TaskInfo, async_trait};

use super::run::{CaptureRun, LAST_FAILURE};
use crate::config::Options;
use crate::error::{CaptureError, LastFailure};
use crate::state;

pub struct CaptureSource {
    task: TaskInfo,
    options: Arc<Options>,
    /// The open source, or the error that the next poll returns.
    run: Result<CaptureRun>,
}

impl CaptureSource {
    pub fn new(task: &TaskInfo, options: Options) -> Self {
        let run = Err(Error::stop("the source was polled before it was opened", "Report this"));
        Self {
            task: task.clone(),
            options: Arc::new(options),
            run,
        }
    }
}

#[async_trait]
impl Source for CaptureSource {
    async fn open(&mut self, stored: Stored) -> Result<()> {
        let run = CaptureRun::open(&self.options, &self.task, &stored).await;
        self.run = Ok(run.map_err(|error| error.into_error(&self.task.connector))?);
        Ok(())
    }

    async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled> {
        let run = self.run.as_mut().map_err(|error| error.clone())?;
        let error = match run.poll(out, until).await {
            Ok(polled) => return Ok(polled),
            Err(error) => error,
        };
        if run.keeps_failure {
            return Err(error.into_error(&self.task.connector));
        }
        // The kind of failure is committed first, and the next poll returns the error. A later request for a snapshot
        // needs it, to know what to fix.
        let failure = match &error {
            CaptureError::Table(name, _) => LastFailure::Table(name.clone()),
            CaptureError::Log(_) => LastFailure::Log,
            CaptureError::Missed(_) => LastFailure::Missed,
            CaptureError::Other(error) => return Err(error.clone()),
        };
        self.run = Err(error.into_error(&self.task.connector));
        out.clear();
        let mut polled = Polled::default();
        polled.state.push(state::change(LAST_FAILURE, Some(failure)));
        polled.commit = true;
        Ok(polled)
    }
}
