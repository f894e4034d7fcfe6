//! Writing each batch before the next. Its offsets are durable once the server has acknowledged all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tidewire_obkv_client::{Client, Failure};
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Assignment, Batch, Fault, Flush, Intake, Offsets, Reject, Result, SchemaCache, Sink, async_trait};

use crate::bytes::Speller;
use crate::edits::{Edits, Known, Name};
use crate::options::{Layout, Options};

pub struct Writer {
    client: Client,
    target: TableName,
    layout: Layout,
    intake: Intake,
    speller: Speller,
    tables: SchemaCache<Name>,
    /// By table. It outlives the task as notes, for a delete that has only a key.
    known: BTreeMap<Name, Known>,
    notes: Vec<String>,
    durable: Offsets,
}

#[async_trait]
impl Sink for Writer {
    async fn open(&mut self) -> Result<()> {
        Ok(self.client.check("", &[]).await?)
    }

    fn intake(&self) -> Intake {
        self.intake
    }

    async fn assign(&mut self, assignment: &Assignment) -> Result<Option<Offsets>> {
        let prefix = self.note_prefix();
        for (table, name) in assignment.notes.iter().filter_map(|note| note.strip_prefix(&prefix)?.split_once('$')) {
            self.known.entry(table.into()).or_default().insert(name.into());
        }
        Ok(None)
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let (mut tables, mut rejects) = (BTreeMap::<Name, (Known, Edits)>::new(), Vec::new());
        for (input, change) in batch.changes().enumerate() {
            let added =
                self.tables.get_or_make(change.schema, || table_of(&self.target, change.schema)).and_then(|table| {
                    let (known, edits) = tables
                        .entry(table.clone())
                        .or_insert_with(|| (self.known.get(table).cloned().unwrap_or_default(), Edits::default()));
                    match &mut self.layout {
                        Layout::Flat(flat) => flat.add(input, &change, known, &mut self.speller, edits),
                        Layout::Nested(nested) => nested.add(input, &change, known, &mut self.speller, edits),
                    }
                });
            rejects.extend(added.err().map(|fault| Reject { input, fault }));
        }
        if rejects.is_empty() {
            for (table, (_, edits)) in &tables {
                rejects.extend(self.send(table, edits).await?);
            }
        }
        if !rejects.is_empty() {
            rejects.sort_by_key(|reject| reject.input);
            return Ok(rejects);
        }
        for (table, (known, _)) in tables {
            let prefix = format!("{}{table}$", self.note_prefix());
            let before = self.known.entry(table).or_default();
            self.notes.extend(known.difference(before).map(|name| format!("{prefix}{name}")));
            *before = known;
        }
        self.durable.extend(upto.clone());
        Ok(rejects)
    }

    async fn flush(&mut self, _: Flush) -> Result<Offsets> {
        Ok(self.durable.clone())
    }

    fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}

fn table_of(template: &TableName, schema: &tidewire_sdk::Schema) -> Result<Name, Fault> {
    let table = template.filled(schema)?.table;
    if table.contains('$') {
        Err(Fault::new(format!("its table {table} has a $, which would begin a family"), "Set table-name"))
    } else {
        Ok(table.into())
    }
}

impl Writer {
    pub fn new(Options { access, target, layout, cuts_times, policy, intake }: Options) -> Self {
        let (tables, known, notes, durable) = Default::default();
        let (client, speller) =
            (Client::new(access.cluster, access.account, policy), Speller { cuts_times, ..Speller::default() });
        Self { client, target, layout, intake, speller, tables, known, notes, durable }
    }

    /// A note is this, a table, `$` and a name. So those of another config are not taken for this one's.
    fn note_prefix(&self) -> String {
        match &self.layout {
            Layout::Nested(_) => "family of ".into(),
            Layout::Flat(flat) => format!("column in {} of ", flat.family()),
        }
    }

    /// What the server refuses is halved until its change is found. Other changes may have been written by then, which does
    /// no harm, as they come again in order.
    async fn send(&mut self, table: &str, edits: &Edits) -> Result<Vec<Reject>> {
        let (mut parts, mut rejects): (Vec<Range<usize>>, _) = (Vec::from_iter(Some(0..edits.all.len())), Vec::new());
        while let Some(part) = parts.pop() {
            let ([deletes, puts], own) = (edits.collapse(part.clone()), &edits.all[part.clone()]);
            let deleted = self.client.delete(table, &deletes).await;
            match if deleted.is_ok() { self.client.put(table, &puts).await } else { deleted } {
                Ok(()) => {}
                Err(Failure::NoTable { family, fault }) => {
                    let mut of_family = own.iter().filter(|edit| *edit.family == *family);
                    let first = of_family.next().ok_or_else(|| fault.clone())?;
                    // A later delete may name the family only because of a put that is refused.
                    let inputs: BTreeSet<_> =
                        of_family.filter(|edit| edit.value.is_some()).chain([first]).map(|edit| edit.input).collect();
                    rejects.extend(inputs.into_iter().map(|input| Reject { input, fault: fault.clone() }));
                    break;
                }
                Err(Failure::BadCells(fault)) => {
                    let starts: Vec<_> =
                        (1..own.len()).filter(|&index| own[index].input != own[index - 1].input).collect();
                    match starts.get(starts.len() / 2).map(|start| part.start + start) {
                        Some(middle) => parts.extend([middle..part.end, part.start..middle]),
                        None => rejects.extend(own.first().map(|edit| Reject { input: edit.input, fault })),
                    }
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(rejects)
    }
}
