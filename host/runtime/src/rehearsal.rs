//! Where a source's rows end up, found by passing some through two connectors' transforms with no Kafka between.

use std::sync::Arc;

use tidewire_sdk::{Batch, Result};

use crate::connector::Connector;
use crate::connector::subscription::Subscription;
use crate::transforms::Chain;

/// Leaves in `batch` what the sink's plugin would be given. Returns `false` if that is nothing, because the sink reads
/// none of the topics.
pub async fn rehearse(source: &Connector, sink: &Connector, batch: &mut Batch) -> Result<bool> {
    let (of_source, of_sink) = (source.task(0), sink.task(0));
    Chain::new(&source.steps, &of_source)?.apply(batch).await?;
    let subscription = Subscription::read(&sink.config)?;
    let sent = std::mem::take(batch);
    for change in sent.changes() {
        let topic = of_source.topic_of(change.schema);
        if subscription.has(&topic) {
            let copy =
                batch.copy_change(&change, &Arc::new(change.schema.presented(|shown| shown.topic = Some(topic))));
            batch.push(copy);
        }
    }
    let is_read = sent.is_empty() || !batch.is_empty();
    Chain::new(&sink.steps, &of_sink)?.apply(batch).await?;
    Ok(is_read)
}
