//! The contracts of [`Encoder`] and [`Decoder`].

use std::collections::HashMap;

use super::sample::{outcome, schema};
use super::{
    Breach, alone, configure, ensure, ensure_same, ensure_traced, no_findings, no_rejects, print, run, sample, task,
};
use crate::{Batch, Config, Format, Message, Messages};

/// What comes back when a format reads its own messages.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Keeps<'a> {
    Rows,
    /// The key, which is `id`, and these.
    Columns(&'a [&'a str]),
    /// It has no decoder.
    Nothing,
}

/// Every change gets a message, in order, and a key's messages get the same key, however batches are cut. What is
/// read back leaves a sink with the same rows. A damaged message is at worst a reject, and harms no other.
pub fn format(format: &dyn Format, settings: &[(&str, &str)], keeps: Keeps<'_>) -> Result<(), Breach> {
    let config = configure(&format.spec(), settings)?;
    run(async {
        no_findings(&format.check(&config))?;
        no_findings(&format.probe(&config).await)?;
        let (batch, schema) = (sample(true), schema());
        let messages = encode(format, &config, &batch).await?;
        let all: Vec<_> = schema.columns().iter().map(|column| &*column.name).collect();
        match keeps {
            Keeps::Rows => decode(format, &config, &batch, &messages, &all).await,
            Keeps::Columns(columns) => decode(format, &config, &batch, &messages, columns).await,
            Keeps::Nothing => Ok(()),
        }
    })
}

async fn encode(format: &dyn Format, config: &Config, batch: &Batch) -> Result<Messages, Breach> {
    let (mut encoder, mut messages) = (format.encoder(config, &task())?, Messages::default());
    no_rejects(&encoder.encode(&Batch::default(), &mut messages).await?)?;
    ensure(messages.is_empty(), || "it makes messages of an empty batch".into())?;
    no_rejects(&encoder.encode(batch, &mut messages).await?)?;
    ensure_traced(messages.iter().map(|message| message.input), batch.len(), &[])?;

    let mut keys = HashMap::new();
    for change in batch.changes().filter(|change| change.event.is_none()) {
        let (id, mut singly) = (change.keyed_row().map(|row| row.get(0).to_string()), Messages::default());
        no_rejects(&encoder.encode(&alone(&change), &mut singly).await?)?;
        let own: Vec<_> = messages.iter().filter(|message| message.input == change.input).collect();
        ensure(!own.is_empty(), || format!("it makes no message of {}", print(change)))?;
        ensure(own.len() == singly.len(), || "its messages depend on how batches are cut".into())?;
        for key in own.into_iter().chain(singly.iter()).map(|message| message.key.map(<[u8]>::to_vec)) {
            ensure(*keys.entry(id.clone()).or_insert(key.clone()) == key, || {
                format!("the key of {} varies", change.describe())
            })?;
            let is_shared = key.is_some() && keys.iter().any(|(other, known)| *other != id && *known == key);
            ensure(!is_shared, || {
                format!("{} has another row's key, so compaction would lose one", change.describe())
            })?;
        }
    }
    Ok(messages)
}

fn consume(message: Message<'_>, out: &mut Messages) {
    out.write_copy(message);
    out.finish_consumed(&task().topic_of(&schema()), 0, out.len() as i64);
}

async fn read(
    format: &dyn Format,
    config: &Config,
    messages: &Messages,
) -> Result<(Batch, Vec<crate::Reject>), Breach> {
    let mut batch = Batch::default();
    let rejects = format.decoder(config, &task())?.decode(messages, &mut batch).await?;
    ensure_traced(batch.changes().map(|change| change.input), messages.len(), &rejects)?;
    Ok((batch, rejects))
}

async fn decode(
    format: &dyn Format,
    config: &Config,
    batch: &Batch,
    encoded: &Messages,
    columns: &[&str],
) -> Result<(), Breach> {
    let mut sound = Messages::default();
    encoded.iter().for_each(|message| consume(message, &mut sound));
    let (decoded, rejects) = read(format, config, &sound).await?;
    no_rejects(&rejects)?;
    ensure_same(
        "the rows differ once its messages are applied",
        &outcome(batch, columns)?,
        &outcome(&decoded, columns)?,
    )?;

    let (mut mixed, mut places) = (Messages::default(), Vec::new());
    for message in sound.iter().filter(|message| message.value.is_some()) {
        for damaged in damage(message.value.unwrap_or_default()) {
            let mut copy = message;
            copy.value = Some(&damaged);
            consume(copy, &mut mixed);
        }
        places.push((mixed.len(), message.offset as usize));
        consume(message, &mut mixed);
    }
    let (among_damaged, _) = read(format, config, &mixed).await?;
    let of_message =
        |batch: &Batch, input| batch.changes().filter(|change| change.input == input).map(print).collect::<Vec<_>>();
    places.into_iter().try_for_each(|(place, own)| {
        ensure_same(
            "a message reads differently after damaged ones",
            &of_message(&decoded, own),
            &of_message(&among_damaged, place),
        )
    })
}

/// Cut short, and with single bytes changed. The first five are spared, as they may name a schema to fetch.
fn damage(value: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (5..value.len()).step_by(value.len() / 40 + 1).flat_map(|at| {
        let with = |byte: u8| [&value[..at], &[byte], &value[at + 1..]].concat();
        [value[..at].to_vec(), with(0xff), with(b'"'), with(b'7')]
    })
}
