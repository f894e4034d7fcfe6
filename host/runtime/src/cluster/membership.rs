//! Being in the workers' consumer group, and keeping the config log's roll equal to that group.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde::{Deserialize, Serialize};
use tidewire_sdk::{Error, Result, Timestamp};

use super::placement::Plan;
use crate::connector::Connector;
use crate::kafka::{PATIENCE, Watch};
use crate::store::config_records::{self as records, Entry, FORMAT, Member, View};
use crate::task::Host;
use crate::threads::{Signal, spawn};

/// Besides after each rebalance.
const CHECK_EVERY: Duration = Duration::from_secs(3);
/// The others give the group's leader this long to make a change, as editors shut each other out.
const LEADERS_TURN: Duration = Duration::from_millis(1500);

/// What a worker tells the group of itself, as its client id.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    #[serde(rename = "tidewire")]
    format: u64,
    pub worker_id: String,
    machine: String,
    started: Timestamp,
    pub run: String,
}

impl Identity {
    pub fn new(worker_id: &str, machine: &str) -> Self {
        let (worker_id, machine, run) = (worker_id.to_owned(), machine.to_owned(), format!("{:x}", fastrand::u64(..)));
        Self { format: FORMAT, worker_id, machine, started: Timestamp::now(), run }
    }

    /// Two cannot listen at one address, so the earlier is dead, though its session has not timed out.
    fn succeeds(&self, other: &Self) -> bool {
        (&self.worker_id, &self.machine) == (&other.worker_id, &other.machine) && self.started > other.started
    }
}

pub struct Membership {
    leave: Signal,
    left: Signal,
}

impl Membership {
    /// Returns once this worker is on the roll.
    pub fn join(host: &Arc<Host>) -> Result<Self> {
        ensure_no_rival(host)?;
        let (membership, consumer) = (Self { leave: Signal::default(), left: Signal::default() }, subscribe(host)?);
        wait_until_in_group(host, &consumer)?;
        let (rebalanced, rebalances) = channel();
        let (leave, left) = (membership.leave.clone(), membership.left.clone());
        spawn("group", move || {
            stay(&consumer, &leave, &rebalanced);
            drop(consumer);
            left.raise();
        })?;
        update_roll(host)?;
        let host = host.clone();
        spawn("roll", move || keep_roll(&host, &rebalances)).map(|_| membership)
    }

    /// Returns the signal that the group knows.
    pub fn leave(&self) -> Signal {
        self.leave.raise();
        self.left.clone()
    }
}

/// Two groups on one config topic would each take the other's workers for dead.
fn ensure_no_rival(host: &Host) -> Result<()> {
    host.log.catch_up()?;
    let other = host.log.view().roll.group.clone();
    if other.is_empty() || other == host.config.group || host.cluster.members(&other)?.is_empty() {
        return Ok(());
    }
    Err(Error::stop(
        format!("workers with the group.id {other} are running on {}", host.config.configs.name),
        "Use that group.id to join them, or choose other *.storage.topic",
    ))
}

/// The config topic has one partition, and whoever is given it leads.
fn subscribe(host: &Host) -> Result<BaseConsumer<Watch>> {
    let (brokers, own) = (&host.cluster.brokers, &host.config);
    let mut config = brokers.consumer_config("worker", &own.group, 4 << 20);
    config
        .set("client.id", serde_json::json!(host.me).to_string())
        .set("partition.assignment.strategy", "range")
        .set("session.timeout.ms", own.session_timeout.as_millis().to_string())
        .set("heartbeat.interval.ms", own.heartbeat_interval.as_millis().to_string())
        .set("max.poll.interval.ms", (2 * own.session_timeout).as_millis().to_string())
        .set("fetch.wait.max.ms", "500")
        .set("auto.offset.reset", "latest");
    let consumer: BaseConsumer<Watch> = brokers.client(&config)?;
    consumer
        .subscribe(&[&own.configs.name])
        .map_err(|error| consumer.context().explain("joining the group", &error))?;
    Ok(consumer)
}

/// A broker that has just started takes a moment to load its groups.
fn wait_until_in_group(host: &Host, consumer: &BaseConsumer<Watch>) -> Result<()> {
    let (started, group) = (Instant::now(), &host.config.group);
    loop {
        let refusal = consumer.poll(Duration::from_millis(20)).and_then(Result::err);
        let error = match refusal.map_or_else(
            || live(host),
            |error| Err(consumer.context().explain(format_args!("joining the group {group}"), &error)),
        ) {
            Ok(live) if live.iter().any(|identity| identity.run == host.me.run) => return Ok(()),
            Ok(_) => Error::retry(format!("cannot join the group {group}"), "Look at Kafka's health"),
            Err(error) => error,
        };
        if matches!(error, Error::Stop(_)) || started.elapsed() > 3 * PATIENCE {
            return Err(error);
        }
    }
}

/// After each rebalance, it sends whether this worker leads.
fn stay(consumer: &BaseConsumer<Watch>, leave: &Signal, rebalanced: &Sender<bool>) {
    while !leave.is_raised() {
        if let Some(Err(error)) = consumer.poll(Duration::from_millis(100)) {
            tracing::debug!("in the group: {error}");
        }
        if let Some(partitions) = consumer.context().take_assignment() {
            let _ = rebalanced.send(partitions > 0);
        }
    }
}

fn keep_roll(host: &Host, rebalances: &Receiver<bool>) {
    let mut leads = false;
    loop {
        match rebalances.recv_timeout(CHECK_EVERY) {
            Ok(now) => leads = rebalances.try_iter().last().unwrap_or(now),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let is_due = || live(host).map(|live| !changes(host, &host.log.view(), &live).is_empty());
        let check = || {
            if !leads && is_due()? {
                std::thread::sleep(LEADERS_TURN);
            }
            if is_due()? { update_roll(host) } else { Ok(()) }
        };
        check().unwrap_or_else(|error| tracing::warn!("cannot tell which workers are alive: {error}"));
    }
}

fn live(host: &Host) -> Result<Vec<Identity>> {
    let clients = host.cluster.members(&host.config.group)?;
    let all: Vec<Identity> = clients.iter().filter_map(|client| serde_json::from_str(client).ok()).collect();
    let is_alive = |own: &&Identity| own.run == host.me.run || !all.iter().any(|other| other.succeeds(own));
    Ok(all.iter().filter(is_alive).cloned().collect())
}

fn update_roll(host: &Host) -> Result<()> {
    let (live, before) = (live(host)?, host.log.view().roll.members.clone());
    let Ok(()) = host.log.edit(|view| Ok::<_, Infallible>(changes(host, view, &live)))?;
    for gone in before.iter().filter(|member| host.log.view().member(&member.run).is_none()) {
        tracing::info!("the worker {} has left the cluster", gone.worker_id);
        host.statuses.record_compliance(&gone.run, None);
    }
    Ok(())
}

/// What makes the log agree with the workers that are `live`.
fn changes(host: &Host, view: &View, live: &[Identity]) -> Vec<Entry> {
    // One that the group lacks is in no position to say, and one with a successor would never agree with it.
    if !live.iter().any(|own| own.run == host.me.run) || live.iter().any(|other| other.succeeds(&host.me)) {
        return Vec::new();
    }
    let mut members = view.roll.members.clone();
    members.retain(|member| live.iter().any(|identity| identity.run == member.run));
    for Identity { run, worker_id, .. } in live {
        if members.iter().all(|member| member.run != *run) {
            members.push(Member { run: run.clone(), worker_id: worker_id.clone(), since: view.end });
        }
    }
    let mut plan = Plan::new(view, &members);
    // Those that Kafka Connect or an earlier release wrote.
    for (name, settings) in &view.connectors {
        if view.placements.get(name).is_none_or(|placement| !placement.is_current) {
            plan.renew(name, Connector::count_tasks(&host.config.site, settings));
        }
    }
    let roll = (members != view.roll.members).then(|| records::roll(&members, &host.config.group, &host.me.worker_id));
    roll.into_iter().chain(plan.finish()).collect()
}
