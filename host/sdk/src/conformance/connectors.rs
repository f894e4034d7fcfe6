//! The contracts of [`Source`] and [`Sink`].

use std::time::{Duration, Instant};

use super::sample::outcome;
use super::{Breach, alone, configure, ensure, ensure_same, no_findings, no_rejects, print, run, sample, task};
use crate::protocol::is_flat;
use crate::{Assignment, Batch, Config, Flush, Offsets, Partition, Plugin, Polled, Sink, Source, Stored};

const PATIENCE: Duration = Duration::from_secs(120);
const RESUMPTIONS: usize = 5;

/// `settings` must give a source that has just `count` changes to read, which nothing adds to meanwhile. Started
/// again from what the host would have stored after a batch, it repeats and skips none. Give it several batches' worth.
pub fn source(plugin: &dyn Plugin<dyn Source>, settings: &[(&str, &str)], count: usize) -> Result<(), Breach> {
    let config = configure(&plugin.spec(), settings)?;
    run(async {
        no_findings(&plugin.check(&config).await)?;
        let (mut all, stops) = read(plugin, &config, Stored::default(), count).await?;
        let in_order = all.clone();
        all.sort();
        for (done, stored) in stops.iter().rev().step_by(stops.len() / RESUMPTIONS + 1) {
            let (mut joined, _) = read(plugin, &config, stored.clone(), count - done).await?;
            joined.extend_from_slice(&in_order[..*done]);
            joined.sort();
            ensure_same(&format!("its changes differ if it is started again after {done}"), &all, &joined)?;
        }
        Ok(())
    })
}

/// Also returns the number of changes, and what is stored, after each batch.
async fn read(
    plugin: &dyn Plugin<dyn Source>,
    config: &Config,
    mut stored: Stored,
    count: usize,
) -> Result<(Vec<String>, Vec<(usize, Stored)>), Breach> {
    let (mut source, deadline) = (plugin.build(config, &task())?, Instant::now() + PATIENCE);
    source.open(stored.clone()).await?;
    let (mut changes, mut stops, mut batch) = (Vec::new(), Vec::new(), Batch::default());
    loop {
        batch.clear();
        let poll = source.poll(&mut batch, Instant::now() + Duration::from_millis(100));
        let late = |_| Breach(format!("it gave {} of {count} changes in {PATIENCE:?}", changes.len()));
        let polled = tokio::time::timeout_at(deadline.into(), poll).await.map_err(late)??;
        let is_over = polled.finished || batch.is_empty() && changes.len() >= count || Instant::now() > deadline;
        store(polled, &mut stored)?;
        changes.extend(batch.changes().filter(|change| change.event.is_none()).map(print));
        stops.extend((!batch.is_empty()).then(|| (changes.len(), stored.clone())));
        if is_over || changes.len() > count {
            ensure(changes.len() == count, || format!("it gave {} changes where {count} were left", changes.len()))?;
            return Ok((changes, stops));
        }
    }
}

fn store(polled: Polled, stored: &mut Stored) -> Result<(), Breach> {
    for (partition, offset) in polled.offsets {
        ensure(is_flat(&partition) && is_flat(&offset), || format!("{partition} and {offset} must be flat objects"))?;
        stored.offsets.retain(|(known, _)| *known != partition);
        stored.offsets.push((partition, offset));
    }
    for (key, value) in polled.state {
        ensure(!key.starts_with("tidewire:"), || format!("the state {key} is the host's"))?;
        stored.state.remove(&key);
        stored.state.extend(value.map(|value| (key, value)));
    }
    Ok(())
}

/// `settings` must give a sink for an empty [`TABLE`](super::TABLE), and `ids` must read that table's ids from
/// wherever it writes. What the sink calls durable is there once it is dropped, it calls nothing durable that it was
/// not given, and changes that come again after a restart do no harm. `ids` is called outside any async runtime.
pub fn sink(
    plugin: &dyn Plugin<dyn Sink>,
    settings: &[(&str, &str)],
    mut ids: impl FnMut() -> Vec<i64>,
) -> Result<(), Breach> {
    let (config, batch) = (configure(&plugin.spec(), settings)?, sample(false));
    let partition = Partition { topic: task().topic_of(batch.change(0).schema), number: 0 };
    let upto = |offset: usize| Offsets::from([(partition.clone(), offset as i64)]);
    // The first run ends as in a crash.
    for (changes, last) in [(0..5, Flush::Tick), (0..batch.len() - 1, Flush::Stop), (3..batch.len(), Flush::Stop)] {
        let durable = run(async {
            no_findings(&plugin.check(&config).await)?;
            let (mut sink, mut durable) = (plugin.build(&config, &task())?, Offsets::new());
            sink.open().await?;
            let (partitions, topics) = (vec![partition.clone()], [(partition.topic.clone(), 1)].into());
            sink.assign(&Assignment { partitions, topics, ..Assignment::default() }).await?;
            no_rejects(&sink.write(&Batch::default(), &upto(changes.start)).await?)?;
            for index in changes.clone() {
                no_rejects(&sink.write(&alone(&batch.change(index)), &upto(index + 1)).await?)?;
                durable.extend(sink.flush(if index + 1 == changes.end { last } else { Flush::Tick }).await?);
                let is_given = durable.iter().all(|(own, &offset)| *own == partition && offset <= index as i64 + 1);
                ensure(is_given, || format!("it calls {durable:?} durable after {} changes", index + 1))?;
            }
            ensure(last == Flush::Tick || durable == upto(changes.end), || {
                format!("it stops with {durable:?} durable, of {} changes", changes.end)
            })?;
            Ok(durable.get(&partition).map_or(0, |&offset| offset as usize))
        })?;
        let mut written = sample(false);
        written.truncate(durable);
        let mut found: Vec<_> = ids().into_iter().map(|id| format!("id {id}: {{}}")).collect();
        let mut expected = outcome(&written, &[])?;
        // That run only inserts, and more may be there than is durable.
        found.retain(|row| last == Flush::Stop || expected.contains(row));
        [&mut found, &mut expected].into_iter().for_each(|rows| rows.sort());
        ensure_same("its rows differ from those that it called durable", &expected, &found)?;
    }
    Ok(())
}
