//! Collects a job's results, prints them as a Markdown table, and checks whether Tidewire met its targets.

use crate::harness::measure::Measurement;
use crate::harness::worker::DEBEZIUM;
use crate::options::Job;
use crate::report::medians::median;
use crate::report::targets::check_at_least;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ours,
    /// Tidewire with another setting.
    Variant,
    Peer,
    Ceiling,
}

pub struct Participant {
    pub name: &'static str,
    pub role: Role,
    runs: Vec<Measurement>,
}

pub struct Comparison {
    pub job: Job,
    /// The participants, of which Tidewire is the first.
    pub participants: Vec<Participant>,
}

impl Participant {
    pub fn median(&self, figure: fn(&Measurement) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }

    pub fn rate(&self) -> f64 {
        self.median(|run| run.rows_per_second)
    }
}

impl Comparison {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            participants: Vec::new(),
        }
    }

    /// Records one run. Round 0 is the warm-up, and is only printed.
    pub fn record(&mut self, name: &'static str, role: Role, round: u32, run: Measurement) {
        let Measurement {
            rows_per_second,
            cpu,
            servers_cpu,
            peak_rss_megabytes,
            ..
        } = run;
        eprintln!(
            "{:?}, {name}, round {round}: {rows_per_second:.0} rows/s, {cpu:.2} + {servers_cpu:.2} CPU s, {peak_rss_megabytes:.0} MB",
            self.job
        );
        match self
            .participants
            .iter_mut()
            .find(|participant| participant.name == name)
        {
            Some(participant) => participant.runs.push(run),
            None => {
                let runs = if round > 0 { vec![run] } else { Vec::new() };
                self.participants.push(Participant { name, role, runs });
            }
        }
    }

    /// Prints the results, and returns whether the job's targets are met.
    pub fn print(&self) -> bool {
        println!(
            "\n| {:?} | Rows/s | Slowest to fastest | CPU | Servers' CPU | Cores busy | Peak RSS, MB |",
            self.job
        );
        println!("|---|--:|--:|--:|--:|--:|--:|");
        for participant in &self.participants {
            let rates = || participant.runs.iter().map(|run| run.rows_per_second);
            println!(
                "| {} | {:.0} | {:.0} to {:.0} | {:.2} | {:.2} | {:.0}% | {} |",
                participant.name,
                participant.rate(),
                rates().fold(f64::MAX, f64::min),
                rates().fold(0.0, f64::max),
                participant.median(|run| run.cpu),
                participant.median(|run| run.servers_cpu),
                participant.median(|run| run.busy) * 100.0,
                format!("{:.0}", participant.median(|run| run.peak_rss_megabytes)).replace("NaN", ""),
            );
        }
        println!();
        self.check_targets()
    }

    /// Prints each ratio beside its target, and returns whether all targets are met.
    fn check_targets(&self) -> bool {
        let [rate, cpu, memory, of_ceiling, of_variant] = match self.job {
            Job::Redo => [Some(4.0), Some(6.0), None, None, None],
            Job::RedoStreams => [None, None, None, None, Some(0.8)],
            Job::Stream => [Some(5.0), Some(7.0), Some(15.0), Some(0.75), None],
            Job::Snapshot => [Some(4.0), Some(6.0), Some(15.0), Some(0.6), None],
            Job::Sink => [Some(2.2), Some(4.0), Some(15.0), Some(0.8), Some(0.9)],
            Job::Checkpoints => [None, None, None, None, Some(0.9)],
            _ => [None, None, None, None, Some(0.5)],
        };
        let ours = &self.participants[0];
        let with = |role| {
            self.participants
                .iter()
                .filter(move |participant| participant.role == role)
        };
        let times_less =
            |peer: &Participant, figure: fn(&Measurement) -> f64| peer.median(figure) / ours.median(figure);
        let mut is_met = true;
        if let Some(peer) = with(Role::Peer).max_by(|one, other| one.rate().total_cmp(&other.rate())) {
            is_met &= check_at_least(
                &format!("Times the rate of {}", peer.name),
                ours.rate() / peer.rate(),
                rate,
            );
            is_met &= check_at_least("Times less CPU", times_less(peer, |run| run.cpu), cpu);
        }
        if let Some(debezium) = with(Role::Peer).find(|peer| peer.name.starts_with(DEBEZIUM)) {
            is_met &= check_at_least(
                "Times less memory than Debezium",
                times_less(debezium, |run| run.peak_rss_megabytes),
                memory,
            );
        }
        for ceiling in with(Role::Ceiling) {
            is_met &= check_at_least(
                &format!("Share of the ceiling, {}", ceiling.name.to_lowercase()),
                ours.rate() / ceiling.rate(),
                of_ceiling,
            );
        }
        for variant in with(Role::Variant) {
            // If the variant gives up a guarantee for speed, it is the default that must keep up.
            let (part, whole) = if matches!(self.job, Job::Sink | Job::Checkpoints) {
                (ours, variant)
            } else {
                (variant, ours)
            };
            is_met &= check_at_least(
                &format!("{}, as a share of the rate of {}", part.name, whole.name),
                part.rate() / whole.rate(),
                of_variant,
            );
        }
        is_met
    }
}
