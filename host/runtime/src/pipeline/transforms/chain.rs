//! One task's transforms, applied in turn to a batch. They keep the order of changes, and hold nothing back.

use tidewire_sdk::{
    Batch, ChangeView, Error, Event, Message, Messages, Progress, Reject, Result, SchemaCache, TaskInfo, Transform,
    ValueForm,
};

use super::predicate::Predicate;
use super::step::{Condition, TransformStep};

pub struct TransformChain<'a> {
    links: Vec<Link<'a>>,
    task: &'a TaskInfo,
    /// The changes that the current transform applies to.
    selected: Batch,
    /// The output of the current transform.
    transformed: Batch,
    /// The batch that is being put together, which then replaces the input.
    next: Batch,
}

struct Link<'a> {
    step: &'a TransformStep,
    transform: Option<Box<dyn Transform>>,
    by_topic: SchemaCache<bool>,
}

impl<'a> TransformChain<'a> {
    pub fn new(steps: &'a [TransformStep], task: &'a TaskInfo) -> Result<Self> {
        let link = |step: &'a TransformStep| {
            Ok(Link {
                step,
                transform: step.build(task)?,
                by_topic: SchemaCache::default(),
            })
        };
        let links = steps.iter().map(link).collect::<Result<_>>()?;
        Ok(Self {
            links,
            task,
            selected: Batch::default(),
            transformed: Batch::default(),
            next: Batch::default(),
        })
    }

    /// If the chain has a `Filter` of tombstones, removes the tombstones that the format made from `batch`.
    ///
    /// A tombstone that a transform made is left alone. It has already passed the filter, if the filter comes after
    /// that transform.
    pub fn filter_tombstones(&self, batch: &Batch, messages: &mut Messages) {
        let filters_tombstones = |step: &TransformStep| {
            step.plugin.is_none()
                && matches!(
                    step.condition,
                    Some(Condition {
                        predicate: Predicate::RecordIsTombstone,
                        is_negated: false
                    })
                )
        };
        if self.links.iter().any(|link| filters_tombstones(link.step)) {
            let is_kept = |message: Message<'_>| {
                message.value.is_some()
                    || batch.change(message.input).schema.message_layout().form != ValueForm::Envelope
            };
            let kept: Vec<_> = messages.iter().map(is_kept).collect();
            messages.retain(|index| kept[index]);
        }
    }

    /// Adds each transform's counters to `progress`, under the transform's alias.
    pub fn add_counters(&self, progress: &mut Progress) {
        let counters = self
            .links
            .iter()
            .filter_map(|link| Some((link.step.alias.as_str(), link.transform.as_ref()?.counters())));
        progress.set_transform_counters(counters);
    }

    /// Transforms `batch` in place, and returns the changes that a transform rejected. Each resulting change, and each
    /// reject, has the `input` of the change that it came from.
    pub async fn apply(&mut self, batch: &mut Batch) -> Result<Vec<Reject>> {
        let mut rejects = Vec::new();
        for index in 0..self.links.len() {
            let place = format!("transform {}", self.links[index].step.alias);
            let own = self.apply_link(index, batch).await.map_err(|error| error.at(&place))?;
            rejects.extend(own.into_iter().map(|Reject { input, fault }| Reject {
                input,
                fault: fault.at(&place),
            }));
        }
        Ok(rejects)
    }

    async fn apply_link(&mut self, index: usize, batch: &mut Batch) -> Result<Vec<Reject>> {
        let Self {
            links,
            task,
            selected,
            transformed,
            next,
        } = self;
        let Link {
            step,
            transform,
            by_topic,
        } = &mut links[index];
        let applies_to = |change: ChangeView<'_>| {
            step.condition
                .as_ref()
                .is_none_or(|condition| condition.predicate.matches(&change, task, by_topic) != condition.is_negated)
        };
        let mut is_selected: Vec<_> = batch.changes().map(applies_to).collect();
        let Some(transform) = transform else {
            // A table event has no headers and no value, so only its topic can say that it is not wanted.
            let is_by_record = step
                .condition
                .as_ref()
                .is_some_and(|own| !matches!(own.predicate, Predicate::TopicNameMatches(_)));
            if is_by_record {
                for (is_selected, change) in is_selected.iter_mut().zip(batch.changes()) {
                    *is_selected &= !matches!(change.event, Some(Event::Ddl(ddl)) if ddl.table_change.is_some());
                }
            }
            batch.retain(|index| !is_selected[index]);
            return Ok(Vec::new());
        };
        let positions: Vec<_> = (0..batch.len()).filter(|&index| is_selected[index]).collect();
        let inputs: Vec<_> = positions.iter().map(|&index| batch.change(index).input).collect();
        // All selected changes go in one call, so that a transform can do its own work in batches.
        let is_whole = positions.len() == batch.len();
        selected.clear();
        if is_whole {
            std::mem::swap(selected, batch);
        } else {
            for &index in &positions {
                copy(&batch.change(index), selected);
            }
        }
        for index in 0..selected.len() {
            selected.change_mut(index).input = index;
        }
        transformed.clear();
        let rejects = transform.apply(selected, transformed).await?;

        let sources: Vec<_> = transformed.changes().map(|change| change.input).collect();
        if !sources.is_sorted()
            || sources
                .iter()
                .chain(rejects.iter().map(|reject| &reject.input))
                .any(|&source| source >= inputs.len())
        {
            return Err(Error::stop(
                "its changes do not name their inputs in order",
                "Fix the plugin",
            ));
        }
        for (index, &source) in sources.iter().enumerate() {
            let change = transformed.change_mut(index);
            change.input = inputs[source];
            // An exactly-once sink must know each change's message, and an executable may not have returned that.
            change.consumed = selected.change(source).consumed;
        }
        if is_whole {
            std::mem::swap(transformed, batch);
        } else if !positions.is_empty() {
            next.clear();
            let mut transformed = transformed.changes().zip(sources).peekable();
            for (index, change) in batch.changes().enumerate() {
                if !is_selected[index] {
                    copy(&change, next);
                }
                while let Some((change, _)) = transformed.next_if(|&(_, source)| positions[source] == index) {
                    copy(&change, next);
                }
            }
            std::mem::swap(next, batch);
        }
        let locate = |Reject { input, fault }| Reject {
            input: inputs[input],
            fault: fault.at(selected.change(input).describe()),
        };
        Ok(rejects.into_iter().map(locate).collect())
    }

    /// Replaces each update that changes its key with a delete and an insert. A transform can make an update change its
    /// key.
    pub fn split_key_changes(&mut self, batch: &mut Batch) {
        if batch.changes().any(|change| change.changes_key()) {
            self.next.clear();
            for change in batch.changes() {
                let copy = self.next.copy_change(&change, change.schema);
                self.next.push_split(copy);
            }
            std::mem::swap(&mut self.next, batch);
        }
    }
}

fn copy(change: &ChangeView<'_>, out: &mut Batch) {
    let copy = out.copy_change(change, change.schema);
    out.push(copy);
}
