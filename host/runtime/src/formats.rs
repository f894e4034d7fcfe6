//! The formats of a connector's values and keys, as one encoder or one decoder.

use std::sync::Arc;

use tidewire_sdk::{
    Batch, Config, Decoder, Encoder, Finding, Format, Message, Messages, Part, Reject, Result, Settings, TaskInfo,
    Tombstones, async_trait,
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
        let (keys, values) = (key.decoder(task, Part::Key)?, self.value.decoder(task, Part::Value)?);
        Ok(Box::new(Sorting { keys, values, run: Messages::default(), tombstones: Tombstones::default() }))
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

/// Has tombstones read by the keys' decoder.
struct Sorting {
    keys: Box<dyn Decoder>,
    values: Box<dyn Decoder>,
    run: Messages,
    tombstones: Tombstones,
}

#[async_trait]
impl Decoder for Sorting {
    async fn decode(&mut self, input: &Messages, out: &mut Batch) -> Result<Vec<Reject>> {
        let (mut rejects, mut next) = (Vec::new(), 0);
        while next < input.len() {
            // A run is one tombstone, or all the values up to the next.
            let (start, first) = (next, input.get(next));
            next += (start..input.len()).take_while(|&index| input.get(index).value.is_some()).count().max(1);
            let is_tombstone = first.value.is_none();
            if is_tombstone && self.tombstones.is_echo(&first) {
                continue;
            }
            self.run.clear();
            if is_tombstone {
                let (database, table) = self.tombstones.table_of(&first);
                self.run.add_header(Message::DATABASE_HEADER, database.as_bytes());
                self.run.add_header(Message::TABLE_HEADER, table.as_bytes());
            }
            for message in (start..next).map(|index| input.get(index)) {
                self.run.write_copy(message);
                self.run.finish_consumed(message.topic, message.partition, message.offset);
            }

            let len = out.len();
            let decoder = if is_tombstone { &mut self.keys } else { &mut self.values };
            let of_run = decoder.decode(&self.run, out).await?.into_iter();
            rejects.extend(of_run.map(|reject| Reject { input: start + reject.input, ..reject }));
            out.shift_inputs(len, start);
            for change in (len..out.len()).map(|index| out.change(index)).filter(|change| change.event.is_none()) {
                self.tombstones.note(&input.get(change.input), &change);
            }
        }
        Ok(rejects)
    }
}
