//! Which worker runs which task. A task moves only if its worker has gone, or to give a newcomer its share.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::config_records::{self as records, Entry, Member, Slot, View};

/// The slots of all connectors, as an edit is leaving them.
pub struct Plan<'a> {
    members: &'a [Member],
    epoch: i64,
    slots: BTreeMap<&'a str, Vec<Slot>>,
    changed: BTreeSet<&'a str>,
}

impl<'a> Plan<'a> {
    pub fn new(view: &'a View, members: &'a [Member]) -> Self {
        let slots = view.connectors.keys().map(|name| (name.as_str(), view.slots(name).to_vec())).collect();
        Self { members, epoch: view.end, slots, changed: BTreeSet::new() }
    }

    /// Has the connector run `count` tasks, all of them anew, and each where it was if it can.
    pub fn renew(&mut self, name: &'a str, count: usize) {
        let fresh = Slot { run: String::new(), epoch: self.epoch, is_restart: false };
        let slots = self.slots.entry(name).or_default();
        slots.resize(count, fresh.clone());
        slots.iter_mut().for_each(|slot| (slot.epoch, slot.is_restart) = (fresh.epoch, false));
        self.changed.insert(name);
    }

    pub fn restart(&mut self, name: &'a str, task: usize) {
        if let Some(slot) = self.slots.get_mut(name).and_then(|slots| slots.get_mut(task)) {
            (slot.epoch, slot.is_restart) = (self.epoch, true);
            self.changed.insert(name);
        }
    }

    /// Finds a worker for each task that has none, and returns the records of all that changed.
    pub fn finish(mut self) -> Vec<Entry> {
        let mut loads: BTreeMap<&str, usize> = self.members.iter().map(|member| (member.run.as_str(), 0)).collect();
        let mut homeless = Vec::new();
        for (&name, slots) in &self.slots {
            for (task, slot) in slots.iter().enumerate() {
                match loads.get_mut(slot.run.as_str()) {
                    Some(load) => *load += 1,
                    None => homeless.push((name, task)),
                }
            }
        }
        for (name, task) in homeless {
            let Some((&run, load)) = loads.iter_mut().min_by_key(|(run, load)| (**load, self.share(name, run))) else {
                break;
            };
            *load += 1;
            self.assign(name, task, run);
        }
        self.fill_newcomers(loads);
        self.changed.iter().map(|name| records::placement(name, Some(&self.slots[name]))).collect()
    }

    fn fill_newcomers(&mut self, mut loads: BTreeMap<&'a str, usize>) {
        let newcomers: Vec<_> = self.members.iter().filter(|member| member.since == self.epoch).collect();
        while let Some(to) = newcomers.iter().map(|member| member.run.as_str()).min_by_key(|run| loads[run])
            && let Some((&from, _)) =
                loads.iter().max_by_key(|(_, load)| **load).filter(|(_, load)| **load > loads[to] + 1)
        {
            let held = self
                .slots
                .iter()
                .filter_map(|(&name, slots)| Some((name, slots.iter().position(|slot| slot.run == from)?)));
            // So that one connector's tasks spread.
            let Some((name, task)) = held.max_by_key(|(name, _)| self.share(name, from) - self.share(name, to)) else {
                break;
            };
            self.assign(name, task, to);
            loads.extend([(from, loads[from] - 1), (to, loads[to] + 1)]);
        }
    }

    fn share(&self, name: &str, run: &str) -> isize {
        self.slots[name].iter().filter(|slot| slot.run == run).count() as isize
    }

    fn assign(&mut self, name: &'a str, task: usize, run: &str) {
        if let Some(slots) = self.slots.get_mut(name) {
            slots[task] = Slot { run: run.to_owned(), epoch: self.epoch, is_restart: false };
            self.changed.insert(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(view: &mut View, entries: Vec<Entry>) {
        for (key, value) in entries.into_iter().chain([records::edit("")]) {
            view.apply(view.end, &key, value.map(|value| value.to_string()).as_deref().map(str::as_bytes)).unwrap();
        }
    }

    fn all_slots(view: &View) -> Vec<Slot> {
        view.placements.values().flat_map(|placement| placement.slots.clone()).collect()
    }

    #[test]
    fn loads_stay_even_and_only_the_tasks_that_must_move_do() {
        for seed in 0..50 {
            let (mut random, mut view) = (fastrand::Rng::with_seed(seed), View::default());
            let member = |view: &View| Member { run: view.end.to_string(), worker_id: String::new(), since: view.end };
            let mut members = vec![member(&view)];
            for step in 0..40 {
                let (before, name) = (all_slots(&view), format!("{step:02}"));
                let (mut entries, mut changed) = (Vec::new(), None);
                match random.u8(..3) {
                    0 if step > 0 => changed = Some(members.push_mut(member(&view)).run.clone()),
                    1 if members.len() > 1 => changed = Some(members.remove(random.usize(..members.len())).run),
                    _ => entries.push(records::connector(&name, Some(&BTreeMap::new()))),
                }
                let mut plan = Plan::new(&view, &members);
                if changed.is_none() {
                    plan.renew(&name, random.usize(1..6));
                }
                entries.extend(plan.finish());
                append(&mut view, entries);

                let after = all_slots(&view);
                for (old, new) in before.iter().zip(&after).filter(|(old, new)| old != new) {
                    assert!(
                        [&old.run, &new.run].map(Some).contains(&changed.as_ref()),
                        "seed {seed}: {old:?} to {new:?}"
                    );
                }
                let loads: Vec<_> =
                    members.iter().map(|member| after.iter().filter(|slot| slot.run == member.run).count()).collect();
                assert_eq!(loads.iter().sum::<usize>(), after.len(), "seed {seed}");
                assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}: {loads:?}");
            }
        }
    }
}
