//! One task's transforms, applied in turn to a batch. They keep its order, and nothing stays behind in them.

use std::collections::BTreeMap;

use serde_json::json;
use tidewire_sdk::{
    Batch, ChangeView, Error, Form, Json, Message, Messages, Reject, Result, SchemaCache, TaskInfo, Transform,
};

use super::Step;
use super::predicate::Predicate;

pub struct Chain<'a> {
    links: Vec<Link<'a>>,
    task: &'a TaskInfo,
    /// The changes that a predicate picked, what was made of them, and the batch that is being put together.
    picked: Batch,
    made: Batch,
    next: Batch,
}

struct Link<'a> {
    step: &'a Step,
    transform: Option<Box<dyn Transform>>,
    by_topic: SchemaCache<bool>,
}

impl<'a> Chain<'a> {
    pub fn new(steps: &'a [Step], task: &'a TaskInfo) -> Result<Self> {
        let link = |step: &'a Step| Ok(Link { step, transform: step.build(task)?, by_topic: SchemaCache::default() });
        let (picked, made, next) = Default::default();
        Ok(Self { links: steps.iter().map(link).collect::<Result<_>>()?, task, picked, made, next })
    }

    /// Lets a `Filter` of tombstones reach those that the format made of `batch`. One that a transform made has
    /// met it already, if it came first.
    pub fn filter_tombstones(&self, batch: &Batch, messages: &mut Messages) {
        let is_such =
            |step: &Step| step.plugin.is_none() && matches!(step.guard, Some((Predicate::RecordIsTombstone, true)));
        if self.links.iter().any(|link| is_such(link.step)) {
            let is_kept = |message: Message<'_>| {
                message.value.is_some() || batch.change(message.input).schema.presentation().form != Form::Usual
            };
            let kept: Vec<_> = messages.iter().map(is_kept).collect();
            messages.retain(|index| kept[index]);
        }
    }

    /// Adds what each transform has counted, by its alias.
    pub fn add_counters(&self, progress: &mut Json) {
        let counted =
            self.links.iter().filter_map(|link| Some((&link.step.alias, link.transform.as_ref()?.counters())));
        let counted: BTreeMap<_, _> = counted.filter(|(_, counters)| !counters.is_empty()).collect();
        if !counted.is_empty() && (progress.is_object() || progress.is_null()) {
            progress["transforms"] = json!(counted);
        }
    }

    /// Each change, and each reject, has the `input` of the change that it goes back to.
    pub async fn apply(&mut self, batch: &mut Batch) -> Result<Vec<Reject>> {
        let mut rejects = Vec::new();
        for index in 0..self.links.len() {
            let place = format!("transform {}", self.links[index].step.alias);
            let own = self.apply_link(index, batch).await.map_err(|error| error.at(&place))?;
            rejects.extend(own.into_iter().map(|Reject { input, fault }| Reject { input, fault: fault.at(&place) }));
        }
        Ok(rejects)
    }

    async fn apply_link(&mut self, index: usize, batch: &mut Batch) -> Result<Vec<Reject>> {
        let Self { links, task, picked, made, next } = self;
        let Link { step, transform, by_topic } = &mut links[index];
        let is_picked = |change: ChangeView<'_>| {
            step.guard.as_ref().is_none_or(|(guard, wanted)| guard.holds(&change, task, by_topic) == *wanted)
        };
        let picks: Vec<_> = batch.changes().map(is_picked).collect();
        let Some(transform) = transform else {
            batch.retain(|index| !picks[index]);
            return Ok(Vec::new());
        };
        let places: Vec<_> = (0..batch.len()).filter(|&index| picks[index]).collect();
        let inputs: Vec<_> = places.iter().map(|&index| batch.change(index).input).collect();
        // All that are picked go in one call, so that a transform can batch its own work.
        let is_whole = places.len() == batch.len();
        picked.clear();
        if is_whole {
            std::mem::swap(picked, batch);
        } else {
            places.iter().for_each(|&index| copy(&batch.change(index), picked));
        }
        (0..picked.len()).for_each(|index| picked.change_mut(index).input = index);
        made.clear();
        let rejects = transform.apply(picked, made).await?;

        let sources: Vec<_> = made.changes().map(|change| change.input).collect();
        if !sources.is_sorted()
            || sources.iter().chain(rejects.iter().map(|reject| &reject.input)).any(|&source| source >= inputs.len())
        {
            return Err(Error::stop("its changes do not name their inputs in order", "Mend the plugin"));
        }
        sources.iter().enumerate().for_each(|(index, &source)| made.change_mut(index).input = inputs[source]);
        if is_whole {
            std::mem::swap(made, batch);
        } else if !places.is_empty() {
            next.clear();
            let mut made = made.changes().zip(sources).peekable();
            for (index, change) in batch.changes().enumerate() {
                if !picks[index] {
                    copy(&change, next);
                }
                while let Some((change, _)) = made.next_if(|&(_, source)| places[source] == index) {
                    copy(&change, next);
                }
            }
            std::mem::swap(next, batch);
        }
        let locate =
            |Reject { input, fault }| Reject { input: inputs[input], fault: fault.at(picked.change(input).describe()) };
        Ok(rejects.into_iter().map(locate).collect())
    }

    /// An update that changes its key, as a transform can make one do, must go out as a delete and an insert.
    pub fn split_key_changes(&mut self, batch: &mut Batch) {
        if batch.changes().any(|change| change.moves_key()) {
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
