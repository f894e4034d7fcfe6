//! `/metrics`, in Prometheus's text format. A worker tells only of the tasks that it runs.

use std::fmt::Write;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::json;
use tidewire_runtime::{BATCH_BOUNDS, Figures, Reading, State as TaskState};

use crate::connectors::type_of;
use crate::{Shared, VERSION};

/// A name, a type, its help, and how to read it.
type Family = (&'static str, &'static str, &'static str, fn(&Figures) -> Option<f64>);

const OF_FIGURES: &[Family] = &[
    ("records_total", "counter", "Records that a source has sent to Kafka, or a sink has taken from it.", |f| {
        Some(f.records as f64)
    }),
    ("bytes_total", "counter", "Their bytes, uncompressed.", |f| Some(f.bytes as f64)),
    ("errors_total", "counter", "Faults that ended an attempt.", |f| Some(f.errors as f64)),
    ("retries_total", "counter", "Those of them after which the task tried again.", |f| Some(f.retries as f64)),
    ("dead_letters_total", "counter", "Messages that a sink has passed over.", |f| Some(f.dead_letters as f64)),
    ("source_lag_seconds", "gauge", "How long after its commit a source reads a transaction.", |f| f.lag_seconds),
    ("consumer_lag_records", "gauge", "Offsets in a sink's partitions after those that its target has.", |f| {
        f.lag_records.map(|lag| lag as f64)
    }),
    ("progress_ratio", "gauge", "How much of a snapshot or a load is done, while one is under way.", |f| f.share_done),
    ("progress_remaining_seconds", "gauge", "About how long that will take.", |f| {
        f.seconds_left.map(|left| left as f64)
    }),
];
const STATES: [TaskState; 5] =
    [TaskState::Unassigned, TaskState::Running, TaskState::Paused, TaskState::Failed, TaskState::Restarting];

#[derive(Default)]
struct Page(String);

impl Page {
    /// Each sample has the rest of its name with its labels, and its value.
    fn family(&mut self, name: &str, kind: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (rest, value) in samples {
            let _ = writeln!(self.0, "{name}{rest} {value}");
        }
    }
}

fn labels(reading: &Reading, more: Option<(&str, &str)>) -> String {
    let kind = type_of(reading.direction);
    let task = reading.task.to_string();
    let pairs = [("connector", &*reading.connector), ("task", &task), ("type", kind)].into_iter().chain(more);
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!(
        "{{{}}}",
        pairs.map(|(name, value)| format!(r#"{name}="{}""#, escaped(value))).collect::<Vec<_>>().join(",")
    )
}

pub async fn scrape(State(worker): State<Shared>) -> impl IntoResponse {
    let (readings, mut page) = (worker.readings(), Page::default());
    let each = |read: &dyn Fn(&Reading) -> Option<f64>| {
        Vec::from_iter(readings.iter().filter_map(|task| Some((labels(task, None), read(task)?))))
    };
    for (name, kind, help, read) in OF_FIGURES {
        page.family(&format!("tidewire_{name}"), kind, help, each(&|task| read(task.status.metrics.as_ref()?)));
    }
    page.family("tidewire_task_state", "gauge", "1 for the state that a task is in.", readings.iter().flat_map(states));
    let help = "Time since a task last got anywhere, or found nothing to do.";
    page.family("tidewire_time_since_progress_seconds", "gauge", help, each(&|task| Some(task.silence?.as_secs_f64())));
    page.family(
        "tidewire_lookup_misses_total",
        "counter",
        "Rows for which a Lookup found nothing.",
        readings.iter().flat_map(misses),
    );
    let missing = |task: &Reading| Some(task.status.progress.as_ref()?["missing_topics"].as_array()?.len() as f64);
    page.family(
        "tidewire_missing_topics",
        "gauge",
        "Topics that a sink is waiting for, if there are any.",
        each(&missing),
    );
    let help = "How long Kafka or the target took over a batch.";
    page.family("tidewire_batch_duration_seconds", "histogram", help, readings.iter().flat_map(latencies));
    page.family(
        "tidewire_memory_budget_bytes",
        "gauge",
        "A task's memory.budget.",
        each(&|task| Some(task.memory_budget as f64)),
    );

    let alone = |value: Option<f64>| value.map(|value| (String::new(), value));
    page.family("process_resident_memory_bytes", "gauge", "The worker's memory in use.", alone(resident_bytes()));
    page.family("process_cpu_seconds_total", "counter", "Its time on a CPU.", alone(cpu_seconds()));
    page.family(
        "tidewire_workers",
        "gauge",
        "Workers in the cluster, as this one sees it.",
        alone(Some(worker.members().len() as f64)),
    );
    page.family("tidewire_build_info", "gauge", "The release.", [(format!(r#"{{version="{VERSION}"}}"#), 1.0)]);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}

fn states(task: &Reading) -> [(String, f64); STATES.len()] {
    STATES.map(|state| {
        (
            labels(task, Some(("state", json!(state).as_str().unwrap_or_default()))),
            f64::from(u8::from(task.status.state == state)),
        )
    })
}

fn misses(task: &Reading) -> impl Iterator<Item = (String, f64)> {
    let transforms = task.status.progress.as_ref().and_then(|progress| progress["transforms"].as_object());
    transforms
        .into_iter()
        .flatten()
        .filter_map(|(alias, counters)| Some((labels(task, Some(("transform", alias))), counters["misses"].as_f64()?)))
}

fn latencies(task: &Reading) -> impl Iterator<Item = (String, f64)> {
    let latencies = task.latencies;
    let buckets = BATCH_BOUNDS
        .map(|bound| bound.to_string())
        .into_iter()
        .zip(latencies.within)
        .chain([("+Inf".into(), latencies.count)]);
    let buckets =
        buckets.map(|(bound, count)| (format!("_bucket{}", labels(task, Some(("le", &bound)))), count as f64));
    buckets.chain(
        [("_sum", latencies.seconds), ("_count", latencies.count as f64)]
            .map(|(suffix, value)| (suffix.to_owned() + &labels(task, None), value)),
    )
}

/// On Linux.
fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: f64 =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim_end_matches("kB").trim().parse().ok()?;
    Some(kilobytes * 1024.0)
}

fn cpu_seconds() -> Option<f64> {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
    Some((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
