//! Running a source with no Kafka and nothing stored.

use std::io::Write;
use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, Class, Error, Messages, Result, Stored};

use crate::connector::Connector;
use crate::lines::{Lines, deliver};
use crate::outbound::Outbound;

/// Writes each message's value as a line, until the source finishes or nobody reads any more.
pub async fn tail(connector: &Connector, out: &mut impl Write) -> Result<()> {
    let Class::Source(plugin) = &connector.class else {
        return Err(Error::stop(
            format!("{} is a sink, which has no changes to print", connector.name),
            "Give a source",
        ));
    };
    let task = connector.task(0);
    let mut source = plugin.build(&connector.config, &task)?;
    let mut outbound = Outbound::new(connector, &task)?;
    let lines = Lines { is_binary: connector.formats.value.format.is_binary(), separator: None };
    source.open(Stored::default()).await?;
    tracing::info!("connected");

    let (mut batch, mut messages, mut text) = (Batch::default(), Messages::default(), Vec::new());
    loop {
        batch.clear();
        messages.clear();
        let polled = source.poll(&mut batch, Instant::now() + Duration::from_millis(100)).await?;
        outbound.encode(&mut batch, &mut messages).await?;
        let mut previous = None;
        for message in messages.iter() {
            let change = batch.change(message.input);
            if previous.replace(message.input) != previous && message.value.is_none() {
                tracing::info!("a tombstone deletes {}", change.describe());
            }
            lines.write(&message, &mut text).map_err(|fault| fault.at(change.describe()))?;
        }
        if !deliver(&mut text, out)? || polled.finished {
            return Ok(());
        }
    }
}
