//! The SDK's traits, by way of a process. Each instance has its own, which starts at its first call.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_sdk::protocol::{Answer, Request, Role, VERSION, WireBatch, WireMessages, is_flat, settings};
use tidewire_sdk::{
    Assignment, Batch, Command, Config, Decoder, Encoder, Error, Fault, Finding, Flush, Format, Intake, Kind, Messages,
    Offsets, Plugin, PluginKind, Polled, Reject, Result, SchemaPool, Sink, Source, Spec, Stored, TaskInfo, Transform,
    async_trait,
};

use super::conversation::Conversation;

/// A batch goes to an encoder in parts of about this many, so that it works on one while the next is packed.
const PART_CHANGES: usize = 256;

/// One of an executable's plugins.
#[derive(Clone)]
pub struct Remote {
    pub path: PathBuf,
    pub patience: Duration,
    pub kind: PluginKind,
    pub is_binary: bool,
    pub spec: Arc<Spec>,
}

impl Remote {
    fn start(&self, config: &Config) -> Result<Conversation> {
        let secret = self.spec.options.iter().filter(|option| option.kind == Kind::Secret);
        let secrets = secret.flat_map(|option| config.keys_for(option)).map(|key| settings(config)[key].clone());
        Conversation::start(&self.path, self.patience, secrets.collect())
    }

    /// Its own trouble is laid to the empty key.
    async fn findings(&self, config: &Config) -> Vec<Finding> {
        let (plugin, kind) = (self.spec.name.to_owned(), self.kind);
        let request = Request::Check { protocol: VERSION, plugin, kind, config: settings(config).clone() };
        let asked = async { self.start(config)?.ask(&request, |answer| Ok(answer.findings)).await };
        asked.await.unwrap_or_else(|error| vec![Finding::new("", error)])
    }

    fn instance(&self, role: Role, config: &Config, task: &TaskInfo) -> Box<Instance> {
        let (remote, config, task) = (self.clone(), config.clone(), task.clone());
        let (conversation, schemas, counters, offered, intake, takes_assignments, pipelines, notes) =
            Default::default();
        Box::new(Instance {
            remote,
            role,
            config,
            task,
            conversation,
            schemas,
            counters,
            offered,
            intake,
            takes_assignments,
            pipelines,
            notes,
        })
    }
}

#[async_trait]
impl Format for Remote {
    fn spec(&self) -> Spec {
        (*self.spec).clone()
    }

    async fn probe(&self, config: &Config) -> Vec<Finding> {
        self.findings(config).await
    }

    fn is_binary(&self) -> bool {
        self.is_binary
    }

    fn encoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        Ok(self.instance(Role::Encoder, config, task))
    }

    fn decoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Decoder>> {
        Ok(self.instance(Role::Decoder, config, task))
    }
}

/// What a [`Plugin`] makes.
pub trait Made {
    const ROLE: Role;

    fn from(instance: Box<Instance>) -> Box<Self>;
}

impl Made for dyn Source {
    const ROLE: Role = Role::Source;

    fn from(instance: Box<Instance>) -> Box<Self> {
        instance
    }
}

impl Made for dyn Sink {
    const ROLE: Role = Role::Sink;

    fn from(instance: Box<Instance>) -> Box<Self> {
        instance
    }
}

impl Made for dyn Transform {
    const ROLE: Role = Role::Transform;

    fn from(instance: Box<Instance>) -> Box<Self> {
        instance
    }
}

#[async_trait]
impl<T: Made + ?Sized> Plugin<T> for Remote {
    fn spec(&self) -> Spec {
        (*self.spec).clone()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        self.findings(config).await
    }

    async fn check_command(&self, config: &Config, command: &Command) -> Result<(), Fault> {
        let (plugin, command) = (self.spec.name.to_owned(), command.clone());
        let request = Request::CheckCommand { protocol: VERSION, plugin, config: settings(config).clone(), command };
        let asked = async { self.start(config)?.ask(&request, |_| Ok(())).await };
        asked.await.map_err(|(Error::Retry(fault) | Error::Stop(fault))| fault)
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<T>> {
        Ok(T::from(self.instance(T::ROLE, config, task)))
    }
}

pub struct Instance {
    remote: Remote,
    role: Role,
    config: Config,
    task: TaskInfo,
    conversation: Option<Conversation>,
    schemas: SchemaPool,
    counters: BTreeMap<String, u64>,
    /// How far a sink has been given, and has rejected nothing.
    offered: Offsets,
    intake: Intake,
    takes_assignments: bool,
    pipelines: bool,
    notes: Vec<String>,
}

impl Instance {
    async fn connect(&mut self, stored: Option<Stored>) -> Result<Conversation> {
        let (plugin, config, task) =
            (self.remote.spec.name.to_owned(), settings(&self.config).clone(), self.task.clone());
        let request = Request::Open { protocol: VERSION, plugin, role: self.role, config, task, stored };
        let mut conversation = self.remote.start(&self.config)?;
        (self.intake, self.takes_assignments, self.pipelines) = conversation
            .ask(&request, |answer| Ok((answer.intake, answer.takes_assignments, answer.pipelines)))
            .await?;
        Ok(conversation)
    }

    /// The request has a number of `inputs`, which rejects may name.
    async fn ask<T>(
        &mut self,
        request: Request<'_>,
        inputs: usize,
        read: impl FnOnce(Answer<'_>, &mut SchemaPool) -> Result<T, String>,
    ) -> Result<T> {
        let conversation = match &mut self.conversation {
            Some(conversation) => conversation,
            None => {
                let conversation = self.connect(None).await?;
                self.conversation.insert(conversation)
            }
        };
        conversation
            .ask(&request, |answer| ensure_rejects_fit(&answer, inputs).and_then(|()| read(answer, &mut self.schemas)))
            .await
    }
}

fn ensure_rejects_fit(answer: &Answer<'_>, inputs: usize) -> Result<(), String> {
    let stray = answer.rejects.iter().find(|reject| reject.input >= inputs);
    stray.map_or(Ok(()), |reject| Err(format!("it rejects input {}, of {inputs}", reject.input)))
}

/// What is left out must not pass for nothing, or a slip in a name would lose rows.
fn needed<T>(member: Option<T>, name: &str) -> Result<T, String> {
    member.ok_or_else(|| format!("its answer has no member '{name}'"))
}

#[async_trait]
impl Encoder for Instance {
    async fn encode(&mut self, input: &Batch, out: &mut Messages) -> Result<Vec<Reject>> {
        let conversation = match &mut self.conversation {
            Some(conversation) => conversation,
            None => {
                let conversation = self.connect(None).await?;
                self.conversation.insert(conversation)
            }
        };
        let count = if self.pipelines { (input.len() / PART_CHANGES).max(1) } else { 1 };
        let parts = || (0..count).map(|index| input.len() * index / count..input.len() * (index + 1) / count);
        let (mut answered, mut rejects) = (parts(), Vec::new());
        let read = |answer: Answer<'_>| {
            let part = answered.next().unwrap_or_default();
            ensure_rejects_fit(&answer, part.len())?;
            rejects
                .extend(answer.rejects.into_iter().map(|reject| Reject { input: part.start + reject.input, ..reject }));
            needed(answer.messages, "messages")?.read_encoded(part, out)
        };
        conversation
            .ask_all(parts().map(|part| Request::Encode { batch: WireBatch::of_part(input, part) }), read)
            .await?;
        Ok(rejects)
    }
}

#[async_trait]
impl Decoder for Instance {
    async fn decode(&mut self, input: &Messages, out: &mut Batch) -> Result<Vec<Reject>> {
        let read = |answer: Answer<'_>, schemas: &mut SchemaPool| {
            needed(answer.batch, "batch")?.read_into(Some(input.len()), schemas, out).map(|()| answer.rejects)
        };
        self.ask(Request::Decode { messages: WireMessages::of_consumed(input) }, input.len(), read).await
    }
}

#[async_trait]
impl Transform for Instance {
    async fn apply(&mut self, input: &Batch, out: &mut Batch) -> Result<Vec<Reject>> {
        let read = |answer: Answer<'_>, schemas: &mut SchemaPool| {
            needed(answer.batch, "batch")?
                .read_into(Some(input.len()), schemas, out)
                .map(|()| (answer.rejects, answer.counters))
        };
        let (rejects, counters) = self.ask(Request::Apply { batch: WireBatch::of(input) }, input.len(), read).await?;
        self.counters = counters;
        Ok(rejects)
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        self.counters.clone()
    }
}

#[async_trait]
impl Source for Instance {
    async fn open(&mut self, stored: Stored) -> Result<()> {
        self.conversation = Some(self.connect(Some(stored)).await?);
        Ok(())
    }

    async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled> {
        let read = |answer: Answer<'_>, schemas: &mut SchemaPool| {
            needed(answer.batch, "batch")?.read_into(None, schemas, out)?;
            let offsets =
                if out.is_empty() { answer.offsets.unwrap_or_default() } else { needed(answer.offsets, "offsets")? };
            if !offsets.iter().all(|(partition, offset)| is_flat(partition) && is_flat(offset)) {
                return Err("each partition and each offset must be a map with no map or list in it".into());
            }
            let mut polled = Polled::default();
            (polled.offsets, polled.state, polled.progress, polled.finished) =
                (offsets, answer.state, answer.progress, answer.finished);
            (polled.is_in_snapshot, polled.is_held_up, polled.has_more) =
                (answer.is_in_snapshot, answer.is_held_up, answer.has_more);
            Ok(polled)
        };
        let wait_ms = until.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000) as u64;
        self.ask(Request::Poll { wait_ms }, 0, read).await
    }
}

#[async_trait]
impl Sink for Instance {
    async fn open(&mut self) -> Result<()> {
        self.conversation = Some(self.connect(None).await?);
        Ok(())
    }

    fn intake(&self) -> Intake {
        self.intake
    }

    async fn assign(&mut self, assignment: &Assignment) -> Result<Option<Offsets>> {
        if !self.takes_assignments {
            return Ok(None);
        }
        let own =
            self.ask(Request::Assign(assignment.clone()), 0, |answer, _| Ok(answer.durable.map(Offsets::from))).await?;
        self.offered.extend(own.clone().unwrap_or_default());
        Ok(own)
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let request = Request::Write { batch: WireBatch::of(batch), upto: upto.into() };
        let rejects = self.ask(request, batch.len(), |answer, _| Ok(answer.rejects)).await?;
        if rejects.is_empty() {
            self.offered.extend(upto.clone());
        }
        Ok(rejects)
    }

    async fn flush(&mut self, why: Flush) -> Result<Offsets> {
        let offered = self.offered.clone();
        let read = |answer: Answer<'_>, _: &mut SchemaPool| {
            let durable = Offsets::from(needed(answer.durable, "durable")?);
            let is_taken =
                |(partition, offset)| offered.get(partition).is_some_and(|most| (0..=*most).contains(offset));
            if durable.iter().all(is_taken) {
                Ok((durable, answer.counters, answer.notes))
            } else {
                Err("it calls durable what it has not taken".into())
            }
        };
        let (durable, counters, notes) = self.ask(Request::Flush { why }, 0, read).await?;
        self.counters = counters;
        self.notes.extend(notes);
        Ok(durable)
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        self.counters.clone()
    }

    fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
