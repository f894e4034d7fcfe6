//! Telling the status topic which topics a task uses, at next to no cost for each message.

use std::collections::BTreeSet;

use super::Task;

pub struct UsedTopics<'a> {
    task: &'a Task,
    noted: BTreeSet<String>,
    latest: String,
    resets: u64,
}

impl<'a> UsedTopics<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self { task, noted: BTreeSet::new(), latest: String::new(), resets: 0 }
    }

    #[inline]
    pub fn note(&mut self, topic: &str) {
        let Task { host, connector, info, stop, .. } = self.task;
        let resets = host.statuses.resets();
        if std::mem::replace(&mut self.resets, resets) != resets {
            self.noted.clear();
        } else if self.latest == topic {
            return;
        }
        topic.clone_into(&mut self.latest);
        if host.config.tracks_topics && !self.noted.contains(topic) && !stop.is_raised() {
            self.noted.insert(topic.to_owned());
            host.statuses.note_topic(&connector.name, info.index, topic);
        }
    }
}
