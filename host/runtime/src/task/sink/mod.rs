//! From Kafka to a sink. One batch is read and decoded while the one before is written, and only offsets that the sink
//! calls durable are stored.

mod bounds;
mod courier;
mod dead_letters;
mod delivery;
mod group;
pub mod load;
pub mod memory;
pub mod narrowing;
pub mod partitions;

use std::thread::Scope;
use std::time::Duration;

use serde_json::json;
use tidewire_sdk::{Ending, Flush, Plugin, Result, Sink};

use self::bounds::Bounds;
use self::courier::Courier;
use self::delivery::Delivery;
use self::load::{Load, Loader};
use self::partitions::Partitions;
use super::Task;
use super::used_topics::UsedTopics;

pub fn run(task: &Task, plugin: &dyn Plugin<dyn Sink>) -> Result<()> {
    task.ensure_owner()?;
    let mut sink = plugin.build(&task.connector.config, &task.info)?;
    task.drive(Duration::ZERO, sink.open())?;
    let mut pipeline = Pipeline {
        task,
        ending: sink.intake().ending,
        partitions: Partitions::new(task, sink.intake())?,
        loader: Loader::new(task, &plugin.spec(), sink.intake())?,
        delivery: Delivery::new(task, sink)?,
    };
    let mut loads = Default::default();
    let outcome = std::thread::scope(|scope| pipeline.run(scope, &mut loads));
    // However it ended, what is durable need not be written again. A successor's offsets are left alone.
    if task.revoked.is_raised() {
        return outcome;
    }
    outcome.and(pipeline.partitions.store_if_due(&pipeline.delivery.durable, Duration::ZERO))
}

struct Pipeline<'a> {
    task: &'a Task,
    ending: Option<Ending>,
    partitions: Partitions<'a>,
    loader: Loader<'a>,
    delivery: Delivery<'a>,
}

impl Pipeline<'_> {
    fn run<'scope>(&'scope mut self, scope: &'scope Scope<'scope, '_>, loads: &'scope mut [Load; 2]) -> Result<()> {
        let (Self { task, ending, partitions, loader, delivery }, [ready, next]) = (self, loads);
        let (courier, mut delivery, mut ready, mut next) = (Courier::start(scope)?, delivery, ready, next);
        partitions.search(delivery)?;
        let mut bounds = ending.map(|ending| Bounds::new(task, ending, partitions, delivery)).transpose()?;
        let mut used = UsedTopics::new(task);
        task.report_running();
        while !task.stop.is_raised() {
            let is_idle = ready.messages.is_empty();
            if is_idle {
                delivery.write(ready)?;
            }
            if let Some(bounds) = &mut bounds {
                bounds.note(ready).and_then(|()| bounds.advance(is_idle, partitions, delivery))?;
            }
            let mut read = || partitions.read(next).and_then(|()| loader.decode(next));
            if is_idle {
                read()?;
            } else {
                (delivery, ready) = courier.write_during((delivery, ready), read)?;
            }
            std::mem::swap(&mut ready, &mut next);
            ready.messages.iter().for_each(|message| used.note(message.topic));
            if !is_idle || !partitions.is_held_up()? {
                task.pulse.beat();
            }
            // At once after a load, which a crash would otherwise repeat.
            let is_loading = bounds.as_ref().is_some_and(Bounds::is_loading);
            partitions.store_if_due(
                &delivery.durable,
                if is_loading { Duration::ZERO } else { task.host.config.offset_flush_interval },
            )?;
            if ready.has_new_shape {
                // Its DDL may be the first message of a topic that was not there at the last search.
                partitions.hasten_search();
            }
            partitions.search(delivery)?;
            task.report_progress(|shown| {
                *shown = json!({"topics": Vec::from_iter(partitions.topics().keys())});
                if let awaited @ [_, ..] = &partitions.awaited_topics()[..] {
                    shown["missing_topics"] = json!(awaited);
                }
                bounds.iter().for_each(|bounds| bounds.add_progress(partitions, shown));
                delivery.add_counters(shown);
                loader.add_counters(shown);
            });
        }
        delivery.flush(Flush::Stop)
    }
}
