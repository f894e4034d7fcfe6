//! The formats of a connector's values and keys, as one encoder or one decoder.

use std::collections::HashMap;
use std::sync::Arc;

use tidewire_sdk::{
    Batch, Config, Decoder, Encoder, Finding, Format, Message, Messages, Op, Part, Reject, Result, Schema, Settings,
    TaskInfo, async_trait,
};

use crate::connector::{prefixed, unknown};
use crate::plugins::Plugins;

/// A format with its options.
pub struct Chosen {
    pub format: Arc<dyn Format>,
    config: Config,
}

impl Chosen {
    /// `key` is the setting that names it, and `prefix` what the user put before each option.
    pub fn read(
        plugins: &Plugins,
        key: &str,
        name: &str,
        prefix: &str,
        settings: Settings,
    ) -> Result<Self, Vec<Finding>> {
        let format = plugins.format(name).ok_or_else(|| vec![unknown(key, name, plugins.formats())])?;
        let (mut findings, config) = (format.spec().check(&settings), Config::new(settings));
        if findings.is_empty() {
            findings = format.check(&config);
        }
        if findings.is_empty() { Ok(Self { format, config }) } else { Err(prefixed(prefix, findings).collect()) }
    }

    pub fn encoder(&self, task: &TaskInfo, part: Part) -> Result<Box<dyn Encoder>> {
        self.format.encoder(&self.config, &with_part(task, part))
    }

    pub fn decoder(&self, task: &TaskInfo, part: Part) -> Result<Box<dyn Decoder>> {
        self.format.decoder(&self.config, &with_part(task, part))
    }
}

fn with_part(task: &TaskInfo, part: Part) -> TaskInfo {
    let mut task = task.clone();
    task.part = part;
    task
}

pub struct Formats {
    pub value: Chosen,
    pub key: Option<Chosen>,
}

impl Formats {
    pub fn encoder(&self, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        let Some(key) = &self.key else { return self.value.encoder(task, Part::Both) };
        let encoders = [key.encoder(task, Part::Key)?, self.value.encoder(task, Part::Value)?];
        Ok(Box::new(Rekeying { encoders, messages: Default::default() }))
    }

    pub fn decoder(&self, task: &TaskInfo) -> Result<Box<dyn Decoder>> {
        let Some(key) = &self.key else { return self.value.decoder(task, Part::Both) };
        Ok(Box::new(Sorting::new(Some(key.decoder(task, Part::Key)?), self.value.decoder(task, Part::Value)?)))
    }
}

/// Gives the second encoder's messages the keys of the first's.
struct Rekeying {
    encoders: [Box<dyn Encoder>; 2],
    messages: [Messages; 2],
}

#[async_trait]
impl Encoder for Rekeying {
    async fn encode(&mut self, input: &Batch, out: &mut Messages) -> Result<Vec<Reject>> {
        let mut rejects = Vec::new();
        for (encoder, messages) in self.encoders.iter_mut().zip(&mut self.messages) {
            messages.clear();
            rejects.extend(encoder.encode(input, messages).await?);
        }
        rejects.sort_by_key(|reject| reject.input);
        let mut keys = self.messages[0].iter().peekable();
        for mut message in self.messages[1].iter() {
            if input.change(message.input).event.is_none() {
                while keys.next_if(|keyed| keyed.input < message.input).is_some() {}
                message.key = keys.peek().filter(|keyed| keyed.input == message.input).and_then(|keyed| keyed.key);
            }
            out.write_copy(message);
            out.finish_encoded(message.input);
        }
        Ok(rejects)
    }
}

/// Passes over the tombstone of a delete that has been read, and has other tombstones read by the keys' decoder.
pub struct Sorting {
    keys: Option<Box<dyn Decoder>>,
    values: Box<dyn Decoder>,
    run: Messages,
    /// By topic and partition, the table of the last change, and its message's key if it was a delete.
    latest: HashMap<(String, i32), Latest>,
}

struct Latest {
    schema: Arc<Schema>,
    deleted: Option<Vec<u8>>,
}

impl Sorting {
    pub fn new(keys: Option<Box<dyn Decoder>>, values: Box<dyn Decoder>) -> Self {
        Self { keys, values, run: Messages::default(), latest: HashMap::new() }
    }
}

#[async_trait]
impl Decoder for Sorting {
    async fn decode(&mut self, input: &Messages, out: &mut Batch) -> Result<Vec<Reject>> {
        let (mut rejects, mut next) = (Vec::new(), 0);
        while next < input.len() {
            // A run is one tombstone, or values of one partition.
            let (start, first) = (next, input.get(next));
            let goes_on = |message: Message<'_>| {
                message.value.is_some() && (message.topic, message.partition) == (first.topic, first.partition)
            };
            next += (start..input.len()).take_while(|&index| goes_on(input.get(index))).count().max(1);
            let place = (first.topic.to_owned(), first.partition);
            let latest = self.latest.get(&place).filter(|_| first.value.is_none());
            if latest.is_some_and(|latest| latest.deleted.as_deref() == first.key) {
                continue;
            }
            self.run.clear();
            for message in (start..next).map(|index| input.get(index)) {
                self.run.write_copy(message);
                if let Some(Latest { schema, .. }) = latest.filter(|_| message.header(Message::TABLE_HEADER).is_none())
                {
                    self.run.add_header(Message::DATABASE_HEADER, schema.database().as_bytes());
                    self.run.add_header(Message::TABLE_HEADER, schema.table().as_bytes());
                }
                self.run.finish_consumed(message.topic, message.partition, message.offset);
            }

            let (len, decoder) =
                (out.len(), self.keys.as_mut().filter(|_| first.value.is_none()).unwrap_or(&mut self.values));
            let of_run = decoder.decode(&self.run, out).await?.into_iter();
            rejects.extend(of_run.map(|reject| Reject { input: start + reject.input, ..reject }));
            out.shift_inputs(len, start);
            if let Some(last) =
                (len..out.len()).rev().map(|index| out.change(index)).find(|change| change.event.is_none())
            {
                let deleted = input.get(last.input).key.filter(|_| last.op == Op::Delete).map(<[u8]>::to_vec);
                self.latest.insert(place, Latest { schema: last.schema.clone(), deleted });
            }
        }
        Ok(rejects)
    }
}
