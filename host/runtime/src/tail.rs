//! Running a source with no Kafka and nothing stored.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, Error, Messages, Result, Stored};

use crate::connector::Connector;
use crate::plugins::Class;
use crate::task::encode;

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
    let mut encoder = connector.format.encoder(&connector.format_config, &task)?;
    source.open(Stored::default()).await?;
    tracing::info!("connected");

    let (mut batch, mut messages) = (Batch::default(), Messages::default());
    loop {
        batch.clear();
        messages.clear();
        let polled = source.poll(&mut batch, Instant::now() + Duration::from_millis(100)).await?;
        encode(&mut *encoder, &batch, &mut messages).await?;
        let mut values = messages.iter().filter_map(|message| message.value);
        match values
            .try_for_each(|value| out.write_all(value).and_then(|()| out.write_all(b"\n")))
            .and_then(|()| out.flush())
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Err(error) => return Err(Error::stop(format!("cannot write the output: {error}"), "Check where it goes")),
            Ok(()) if polled.finished => return Ok(()),
            Ok(()) => {}
        }
    }
}
