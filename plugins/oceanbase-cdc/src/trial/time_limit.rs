//! The limit on each wait of a trial.

use std::time::Duration;

use tidewire_sdk::{Error, Result};

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Fails with a transient error if `work` takes too long. `what` names the thing that is waited for.
pub async fn limited<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(TIME_LIMIT, Box::pin(work)).await;
    outcome.unwrap_or_else(|_| {
        let cause = format!("{what} did not come within {TIME_LIMIT:?}");
        Err(Error::retry(cause, "Look at the server's load, and at its log's lag"))
    })
}
