//! Following a source's DDL. It is parsed, and its text is never run.
//!
//! What only adds can be applied at any time, any number of times. What removes is right only at its own place among the
//! table's rows, and only if no other table's rows are in the target. So it needs the table's topic to have one partition,
//! and a target with one recorded origin. It is a batch of its own, whose offset is committed before any later row. So if
//! it comes again, no row has come between, and running it again changes nothing.

use tidewire_oceanbase_sql::statement::{Action, Body, Context, Ddl, Statement, apply, parse};
use tidewire_oceanbase_sql::{Dialect, Flavor, Table, TableColumn, TableName, is_same_name};
use tidewire_sdk::{ChangeView, DdlKind, Event, Fault, Partition, Schema};

use super::{Evolution, Outcome, or_reject};
use crate::target::Target;
use crate::targets::Found;

/// No table's definition is longer, and parsing takes many times the text's memory.
const LONGEST_STATEMENT: usize = 1 << 20;
pub const BY_HAND: &str = "Do the same to the target, and restart the task";
pub const STEP_OVER: &str = "Do the same to the target, and move the offset past it";
pub const COPY_AGAIN: &str = "Move the offset past it, let the sink catch up, and copy the table again";

/// One table's part in a statement.
pub struct Subject<'a> {
    /// It has the table's name and its topic.
    pub schema: Schema,
    pub target: TableName,
    change: &'a ChangeView<'a>,
}

impl Evolution<'_> {
    pub async fn follow(&mut self, change: &ChangeView<'_>) -> Outcome {
        let Some(Event::Ddl(ddl)) = change.event else { return Ok(Ok(())) };
        if ddl.statement.len() > LONGEST_STATEMENT {
            return Ok(Err(Fault::new(format!("its DDL is over {LONGEST_STATEMENT} bytes"), STEP_OVER)));
        }
        let (schema, flavor) = (change.schema, Flavor::MySql);
        let context = Context { database: schema.database().to_owned(), sql_mode: 0, flavor, lowers_names: false };
        let mut steps = match parse(&ddl.statement, &context) {
            Statement::Ddl { steps, .. } => steps,
            _ => Vec::new(),
        };
        // Debezium's truncate has no text.
        if steps.is_empty() && ddl.kind == DdlKind::Truncate && !schema.table().is_empty() {
            steps.push(Ddl::Empty(TableName::new(schema.database(), schema.table())));
        }
        if steps.is_empty() && (ddl.removes_rows() || self.options.evolves) {
            return Ok(Err(Fault::new(format!("{:.200} was not understood", ddl.statement), STEP_OVER)));
        }
        // A statement about several tables comes once for each, and a transform may have renamed the table.
        let is_about_it = |step: &Ddl| step.tables().iter().any(|name| is_same_name(&name.table, schema.table()));
        let is_named = steps.iter().any(is_about_it);
        for step in steps.iter().filter(|step| !is_named || is_about_it(step)) {
            or_reject!(
                self.follow_step(step, change, is_named, ddl.kind)
                    .await?
                    .map_err(|fault| fault.at(format_args!("{:.200}", ddl.statement)))
            );
        }
        Ok(Ok(()))
    }

    async fn follow_step(&mut self, step: &Ddl, change: &ChangeView<'_>, is_named: bool, kind: DdlKind) -> Outcome {
        let own = TableName::new(change.schema.database(), change.schema.table());
        let name = step.tables().first().copied().filter(|_| own.table.is_empty()).unwrap_or(&own);
        let is_from_schema_topic = self
            .assignment
            .schema_topics
            .iter()
            .any(|topic| Some(topic) == change.schema.presentation().topic.as_ref());
        let is_unrouted =
            name.table.is_empty() || is_from_schema_topic && self.options.target.to_string().contains("{topic}");
        let subject = match step {
            Ddl::Database { .. } => return Ok(Ok(())),
            Ddl::Empty(_) | Ddl::Drop(_) | Ddl::DropDatabase(_) | Ddl::Refill(_) if is_unrouted => {
                return Ok(Err(removal("its target is not known")));
            }
            _ if is_unrouted => return Ok(Ok(())),
            _ => or_reject!(self.subject(name, change)),
        };
        if let Ddl::Rename(pairs) = step {
            return self.rename(pairs, change).await;
        }
        let target = match (self.targets.reread(self.session, &subject.target, self.options).await?, step) {
            (Found::Missing(_), Ddl::Create { body: Body::Defined(actions), .. }) => {
                return self.create_from(&subject, actions).await;
            }
            // Its first row will create it, or be refused.
            (Found::Missing(_), _) | (Found::Unfit(_), Ddl::Create { .. }) => return Ok(Ok(())),
            (Found::Unfit(fault), _) => return Ok(Err(fault)),
            (Found::Table(target), _) => target,
        };
        if let Some(origins) = self.origins.as_mut().filter(|_| !is_from_schema_topic) {
            origins.record(self.session, &target, &subject.schema).await?;
        }
        match step {
            Ddl::Alter { actions: Some(actions), .. } if self.options.evolves => {
                self.follow_clauses(&subject, target, actions).await
            }
            Ddl::Alter { actions: None, .. } if self.options.evolves => {
                Ok(Err(Fault::new("it was not understood", STEP_OVER)))
            }
            Ddl::Empty(_) | Ddl::Drop(_) | Ddl::DropDatabase(_)
                if !is_named && self.options.destroys && !matches!(step, Ddl::DropDatabase(_)) =>
            {
                Ok(Err(removal("its message names another table")))
            }
            Ddl::Empty(_) if kind == DdlKind::Truncate => {
                self.destroy(&subject, &target, &format!("TRUNCATE TABLE {}", target.quoted), removal).await
            }
            Ddl::Empty(_) | Ddl::Refill(_) => Ok(Err(removal("it concerns a partition of the source"))),
            Ddl::Drop(_) | Ddl::DropDatabase(_) => {
                or_reject!(self.destroy(&subject, &target, &format!("DROP TABLE {}", target.quoted), removal).await?);
                if let Some(origins) = &mut self.origins {
                    origins.forget(self.session, &target.table.name).await?;
                }
                Ok(Ok(()))
            }
            _ => Ok(Ok(())),
        }
    }

    fn subject<'c>(&self, name: &TableName, change: &'c ChangeView<'c>) -> Result<Subject<'c>, Fault> {
        let topic = change.schema.presentation().topic.clone();
        let schema =
            Schema::new(&name.database, &name.table, Vec::new(), Vec::new()).presented(|shown| shown.topic = topic);
        Ok(Subject { target: self.options.target_of(&schema)?, schema, change })
    }

    /// Whether the rows have the column. The DDL is as the source logged it, and they may have been shaped since.
    pub(super) fn is_carried(&self, subject: &Subject<'_>, column: &str) -> bool {
        let (listed, after) = (&self.options.columns, subject.change.schema);
        (listed.is_empty() || listed.iter().any(|name| is_same_name(name, column)))
            && (after.columns().is_empty() || after.position(column).is_some())
    }

    async fn create_from(&mut self, subject: &Subject<'_>, actions: &[Action]) -> Outcome {
        let options = self.options;
        // Otherwise its rows' own schema knows better what the target needs.
        let is_plain = options.keeps_tables_apart()
            && !options.has_transforms
            && options.key.is_empty()
            && options.columns.is_empty();
        let empty = Table { charset: Some("utf8mb4".into()), ..Table::default() };
        let Some(table) = apply(&empty, actions).filter(|_| options.creates && is_plain) else { return Ok(Ok(())) };
        let is_kept = |(index, column): &(usize, &TableColumn)| {
            table.key.contains(index) || self.is_carried(subject, &column.name)
        };
        let (places, columns): (Vec<_>, Vec<_>) =
            table.columns.iter().enumerate().filter(is_kept).map(|(index, column)| (index, column.to_column())).unzip();
        let key: Vec<_> = table.key.iter().filter_map(|index| places.binary_search(index).ok()).collect();
        let target = or_reject!(self.create(&subject.target, &columns, &key).await?);
        if let Some(origins) = &mut self.origins {
            origins.record(self.session, &target, &subject.schema).await?;
        }
        Ok(Ok(()))
    }

    async fn rename(&mut self, pairs: &[(TableName, TableName)], change: &ChangeView<'_>) -> Outcome {
        for (from, to) in pairs {
            let (old, new) = (or_reject!(self.subject(from, change)), or_reject!(self.subject(to, change)));
            let Found::Table(target) = self.targets.reread(self.session, &old.target, self.options).await? else {
                continue;
            };
            if old.target == new.target || !self.options.evolves {
                continue;
            }
            let remedy = if self.disorder(&old).is_some() { COPY_AGAIN } else { BY_HAND };
            let refusal = |why: &str| Fault::new(format!("it renames a table, and {why}"), remedy);
            // Its later rows may be in another topic, and could come first.
            if pairs.len() > 1 || self.assignment.topics.len() > 1 {
                return Ok(Err(Fault::new("it renames a table, among others or in one of several topics", COPY_AGAIN)));
            }
            let name = match target.dialect {
                Dialect::MySql => self.quoted_table(&new.target),
                Dialect::Oracle => self.quoted(&new.target.table),
            };
            or_reject!(
                self.destroy(&old, &target, &format!("ALTER TABLE {} RENAME TO {name}", target.quoted), refusal)
                    .await?
            );
            let renamed = or_reject!(self.reread(&new.target).await?);
            if let Some(origins) = &mut self.origins {
                origins.rename(self.session, &target.table.name, &renamed.table.name, &new.schema).await?;
            }
        }
        Ok(Ok(()))
    }

    /// Why the statement's place among its table's rows is not known.
    pub(super) fn disorder(&self, subject: &Subject<'_>) -> Option<String> {
        let topic = subject.schema.presentation().topic.clone().unwrap_or_default();
        let why = if self.assignment.schema_topics.contains(&topic) {
            "it is not in the topic of the table's rows".into()
        } else {
            (self.assignment.topics.get(&topic) != Some(&1))
                .then(|| format!("{topic} does not have just one partition"))?
        };
        Some(why + ", so its place among the rows is not known")
    }

    /// Runs a statement that loses something, or says by `refusal` why it may not.
    pub(super) async fn destroy(
        &mut self,
        subject: &Subject<'_>,
        target: &Target,
        statement: &str,
        refusal: impl Fn(&str) -> Fault,
    ) -> Outcome {
        let disorder = self.disorder(subject);
        let (Some(ledger), Some(origins)) = (self.ledger, self.origins.as_mut()) else {
            return Ok(Err(refusal("auto.evolve.destructive is not set")));
        };
        let topic = subject.schema.presentation().topic.clone().unwrap_or_default();
        let why = if let Some(why) = disorder {
            why
        } else if !self.options.keeps_tables_apart() {
            format!("any table's rows may be in {}", target.table.name)
        } else if let Some(other) = origins.other(self.session, target, &subject.schema).await? {
            format!("by {}, {} also has rows from: {other}", origins.name, target.table.name)
        } else {
            ledger.run_as_owner(self.session, &Partition { topic, number: 0 }, statement).await?;
            tracing::info!("ran {statement}");
            self.targets.reread(self.session, &subject.target, self.options).await?;
            return Ok(Ok(()));
        };
        Ok(Err(refusal(&why)))
    }
}

pub fn removal(why: &str) -> Fault {
    Fault::new(
        format!("it removes rows, and {why}"),
        format!(
            "{STEP_OVER}. Unless it is in the rows' own topic, of one partition, let the sink catch up and copy the table again. To pass over all such, set skipped.operations=t"
        ),
    )
}
