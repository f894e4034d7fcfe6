//! Injects a few faults at a time into a running pipeline. A fault counts only if it took effect, which needs an open
//! connection, a commit, or a worker with a task. An edit, and the faults of a binlog or of a cluster, always take effect.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use tidewire_relay::Disturbance;
use tidewire_testbed::{Cut, Links, Signal};

use crate::environment::{Environment, Log};
use crate::pipeline::Pipeline;

/// How many faults are drawn at a time. A fault that is drawn twice is injected once.
const FAULTS_PER_DRAW: RangeInclusive<usize> = 1..=10;
/// A worker's session timeout is eight seconds, and its successor needs a moment to write.
const PAST_SESSION_TIMEOUT: Duration = Duration::from_secs(12);

/// The faults, in the order in which they are injected. They are undone in the opposite order, except that workers
/// restart last, because they need Kafka to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    EditConnector,
    /// The binlog continues in a new file.
    RotateLog,
    /// The binlog gets other files, as when another instance of the Binlog Service takes over.
    FailOverLog,
    /// The binlog lags the database by up to three seconds.
    DelayLog,
    AddLogStream,
    DropLogStream,
    TransferTablets,
    /// A log stream has no leader for a moment, and its old leader lags from then on.
    ChangeLeader,
    MoveReplica,
    /// A log stream's leader recycles its log, which its followers still have.
    RecycleLeadersLog,
    /// One of the cluster's four servers is down.
    StopObserver,
    /// A commit reaches the broker late, after its connection was cut.
    DelayKafkaCommit,
    /// A commit is lost, unanswered, late, or left open.
    DelayTargetCommit,
    CutKafka,
    /// The source's SQL connections are closed.
    CutSource,
    /// The RPC connections that fetch the redo log are closed.
    CutRedo,
    CutTarget,
    StallKafka,
    StallSource,
    /// The redo log lags the database, while SQL keeps working.
    StallRedo,
    StallTarget,
    StopWorker,
    KillWorker,
    /// A worker is frozen, usually for less than its session timeout.
    FreezeWorker,
    /// A worker is frozen until the others have removed it from the cluster.
    FreezeWorkerPastSession,
    RestartBroker,
    RestartSource,
    RestartTarget,
}

impl Fault {
    /// Returns whether this fault applies to a source that reads `log`.
    pub fn applies_to(self, log: Log) -> bool {
        match self {
            Self::RotateLog | Self::FailOverLog | Self::DelayLog => log == Log::Binlog,
            Self::CutRedo | Self::StallRedo => log == Log::Redo,
            _ => log == Log::Cluster || self.disturbance().is_none(),
        }
    }

    /// Returns what this fault does to a simulated cluster, if it is one of a cluster's faults.
    fn disturbance(self) -> Option<Disturbance> {
        Some(match self {
            Self::AddLogStream => Disturbance::AddStream,
            Self::DropLogStream => Disturbance::DropStream,
            Self::TransferTablets => Disturbance::TransferTablets,
            Self::ChangeLeader => Disturbance::ChangeLeader,
            Self::MoveReplica => Disturbance::MoveReplica,
            Self::RecycleLeadersLog => Disturbance::RecycleLeadersLog,
            Self::StopObserver => Disturbance::StopServer,
            _ => return None,
        })
    }

    /// Returns how likely this fault is to be drawn. Faults with a long recovery are rarer.
    fn weight(self) -> usize {
        match self {
            Self::RestartBroker | Self::RestartTarget => 1,
            Self::EditConnector | Self::KillWorker => 6,
            Self::RestartSource | Self::StopWorker | Self::FreezeWorkerPastSession => 2,
            _ => 4,
        }
    }

    /// Returns the restart that would make this fault useless, because a server that is down has nothing to delay.
    fn is_hidden_by(self) -> Option<Self> {
        match self {
            Self::StallKafka => Some(Self::RestartBroker),
            Self::StallSource | Self::StallRedo | Self::DelayLog => Some(Self::RestartSource),
            Self::StallTarget => Some(Self::RestartTarget),
            _ => None,
        }
    }

    fn affects_worker(self) -> bool {
        matches!(
            self,
            Self::StopWorker | Self::KillWorker | Self::FreezeWorker | Self::FreezeWorkerPastSession
        )
    }
}

/// How many faults of each kind took effect during a snapshot, and how many after it.
#[derive(Default)]
pub struct FaultCounts {
    effective: BTreeMap<Fault, [u32; 2]>,
    missed: u32,
}

impl FaultCounts {
    pub fn total(&self) -> u32 {
        self.effective.values().flatten().sum()
    }

    pub fn print(&self) {
        if self.total() + self.missed > 0 {
            println!("\n| Fault | In a snapshot | After it |\n|---|--:|--:|");
            self.effective
                .iter()
                .for_each(|(fault, [during, after])| println!("| {fault:?} | {during} | {after} |"));
            println!(
                "\n{} faults took effect, and {} more found nothing to affect.",
                self.total(),
                self.missed
            );
        }
    }
}

/// Undoes a fault, and returns whether the fault took effect.
type Recovery = Box<dyn FnOnce(&mut Environment) -> Result<bool>>;

/// Injects a few of `kinds` in quick succession, leaves them for a time, and then undoes them.
pub fn inject_some(
    kinds: &[Fault],
    environment: &mut Environment,
    pipeline: &mut Pipeline,
    random: &mut Rng,
    fault_counts: &mut FaultCounts,
) -> Result<()> {
    let weighted = Vec::from_iter(
        kinds
            .iter()
            .flat_map(|&fault| std::iter::repeat_n(fault, fault.weight())),
    );
    let mut chosen =
        Vec::from_iter((0..random.usize(FAULTS_PER_DRAW)).map(|_| weighted[random.usize(..weighted.len())]));
    chosen.sort();
    chosen.dedup();
    let drawn = chosen.clone();
    chosen.retain(|fault| fault.is_hidden_by().is_none_or(|other| !drawn.contains(&other)));
    let is_long = random.u8(..16) == 0 || chosen.contains(&Fault::FreezeWorkerPastSession);
    let duration = if is_long {
        PAST_SESSION_TIMEOUT
    } else {
        Duration::from_millis(random.u64(200..2500))
    };
    eprintln!("{chosen:?} for {duration:.1?}");

    let mut owners = pipeline.owners.clone();
    let mut recoveries = Vec::new();
    for fault in chosen {
        // Each fault has its own generator, so that later draws do not depend on where the tasks run.
        let mut random = random.fork();
        std::thread::sleep(Duration::from_millis(random.u64(..200)));
        let owner = random.choice(&owners).copied();
        let victim = if fault.affects_worker() { owner } else { None };
        owners.retain(|owner| Some(*owner) != victim);
        recoveries.push((
            fault,
            inject(fault, victim, environment, pipeline, &mut random).with_context(|| format!("{fault:?}"))?,
        ));
    }
    std::thread::sleep(duration);
    recoveries.reverse();
    recoveries.sort_by_key(|(fault, _)| matches!(fault, Fault::StopWorker | Fault::KillWorker));
    for (fault, recover) in recoveries {
        if recover(environment).with_context(|| format!("recovering from {fault:?}"))? {
            fault_counts.effective.entry(fault).or_default()[usize::from(!pipeline.is_in_snapshot)] += 1;
        } else {
            fault_counts.missed += 1;
        }
    }
    environment.ensure_workers_are_healthy()
}

fn inject(
    fault: Fault,
    worker: Option<usize>,
    environment: &mut Environment,
    pipeline: &mut Pipeline,
    random: &mut Rng,
) -> Result<Recovery> {
    let instant = |took_effect: bool| -> Recovery { Box::new(move |_| Ok(took_effect)) };
    let stall = |environment: &Environment, links: fn(&Environment) -> &Links| -> Recovery {
        let open = links(environment).set_stalled(true);
        Box::new(move |environment| Ok(links(environment).set_stalled(false) + open > 0))
    };
    Ok(match (fault, worker) {
        (Fault::EditConnector, _) => pipeline.edit(environment, random).map(|()| instant(true))?,
        (Fault::RotateLog, _) => environment.relay()?.rotate().map(|()| instant(true))?,
        (Fault::FailOverLog, _) => environment.relay()?.fail_over().map(|()| instant(true))?,
        (Fault::DelayLog, _) => {
            environment
                .relay()?
                .set(|faults| faults.lag = Duration::from_millis(random.u64(500..3000)))?;
            Box::new(|environment| {
                environment
                    .relay()?
                    .set(|faults| faults.lag = Duration::ZERO)
                    .map(|()| true)
            })
        }
        (
            Fault::AddLogStream
            | Fault::DropLogStream
            | Fault::TransferTablets
            | Fault::ChangeLeader
            | Fault::MoveReplica
            | Fault::RecycleLeadersLog
            | Fault::StopObserver,
            _,
        ) => {
            environment
                .cluster()?
                .disturb(fault.disturbance().context("it is no fault of a cluster")?);
            Box::new(|environment| {
                let cluster = environment.cluster()?;
                cluster.start_stopped_server();
                cluster.rebuild_replicas();
                Ok(true)
            })
        }
        (Fault::DelayKafkaCommit, _) => {
            environment.to_kafka.hold_next_commit();
            Box::new(|environment| Ok(environment.to_kafka.release()?.is_some()))
        }
        (Fault::DelayTargetCommit, _) => {
            environment
                .to_target
                .cut_commits([random.choice([Cut::Lost, Cut::Unanswered, Cut::Late, Cut::Stuck])]);
            Box::new(|environment| Ok(environment.to_target.cancel_cuts() == 0))
        }
        (Fault::CutKafka, _) => instant(environment.to_kafka.links.cut() > 0),
        (Fault::CutSource, _) => instant(environment.to_source.links.cut() > 0),
        (Fault::CutRedo, _) => instant(environment.to_source_rpc.links.cut() > 0),
        (Fault::CutTarget, _) => instant(environment.to_target.links.cut() > 0),
        (Fault::StallKafka, _) => stall(environment, |environment| &environment.to_kafka.links),
        (Fault::StallSource, _) => stall(environment, |environment| &environment.to_source.links),
        (Fault::StallRedo, _) => stall(environment, |environment| &environment.to_source_rpc.links),
        (Fault::StallTarget, _) => stall(environment, |environment| &environment.to_target.links),
        (Fault::StopWorker | Fault::KillWorker | Fault::FreezeWorker | Fault::FreezeWorkerPastSession, None) => {
            instant(false)
        }
        (Fault::StopWorker, Some(index)) => {
            environment.workers[index].process.signal(Signal::SIGTERM)?;
            Box::new(move |environment| {
                let status = environment.workers[index].process.wait_for_exit()?;
                ensure!(status.code().is_some(), "it ended with {status}");
                environment.replace_worker(index, true).map(|()| true)
            })
        }
        (Fault::KillWorker, Some(index)) => {
            environment.workers[index].process.kill();
            let keeps_address = random.u8(..4) > 0;
            Box::new(move |environment| environment.replace_worker(index, keeps_address).map(|()| true))
        }
        (Fault::FreezeWorker | Fault::FreezeWorkerPastSession, Some(index)) => {
            environment.workers[index].process.signal(Signal::SIGSTOP)?;
            Box::new(move |environment| {
                environment.workers[index]
                    .process
                    .signal(Signal::SIGCONT)
                    .map(|()| true)
            })
        }
        (Fault::RestartBroker, _) => {
            environment.kafka.kill();
            Box::new(|environment| environment.kafka.start_again().map(|()| true))
        }
        (Fault::RestartSource, _) => {
            environment.source.kill();
            environment.to_source.links.cut();
            Box::new(|environment| environment.source.start_again().map(|()| true))
        }
        (Fault::RestartTarget, _) => {
            environment.target.kill();
            Box::new(|environment| environment.target.start_again().map(|()| true))
        }
    })
}
