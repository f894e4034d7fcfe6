//! Applying a layout to a row, to a message's value alone, or to its key alone.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tidewire_sdk::{
    Batch, Change, ChangeView, Fault, Result, Row, Schema, SchemaCache, SchemaPool, TaskInfo, Transform,
};

use crate::bundled::{Each, pass};
use crate::layout::{Image, Layout, Plan, key_schema, push_key};

const COLUMNS_KEPT: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Both images, and the key with them.
    Row,
    /// Both images. The key stays as it was.
    Value,
    Key,
}

impl Scope {
    pub fn of(task: &TaskInfo) -> Self {
        match task.chosen_as.rsplit_once('$') {
            Some((_, part)) if part.eq_ignore_ascii_case("key") => Self::Key,
            Some(_) => Self::Value,
            None => Self::Row,
        }
    }

    /// For a layout that depends on nothing but the schema, and on whether that is a key's which stands for its row.
    pub fn apply(
        self,
        layout: impl Fn(&Schema, bool) -> Result<Layout, Fault> + Send + 'static,
    ) -> Result<Box<dyn Transform>> {
        Scoped::new(self, Fixed(layout)).boxed()
    }
}

/// The members of nested objects that become columns, each with the column that it is in.
pub type Leaves = Vec<(usize, String)>;

pub trait Reshape: Send + 'static {
    fn leaves(&self, _: &Schema, _rows: &[Option<Row<'_>>]) -> Result<Leaves, Fault> {
        Ok(Leaves::new())
    }

    fn layout(&self, schema: &Schema, leaves: &Leaves, is_key_alone: bool) -> Result<Layout, Fault>;
}

pub struct Fixed<F>(pub F);

impl<F: Fn(&Schema, bool) -> Result<Layout, Fault> + Send + 'static> Reshape for Fixed<F> {
    fn layout(&self, schema: &Schema, _: &Leaves, is_key_alone: bool) -> Result<Layout, Fault> {
        self.0(schema, is_key_alone)
    }
}

/// Gives the key of any change as a row of its own.
#[derive(Default)]
pub struct Keys {
    schemas: SchemaCache<Arc<Schema>>,
    room: Batch,
}

impl Keys {
    pub fn of<'a>(&'a mut self, change: &ChangeView<'a>) -> Option<(&'a Arc<Schema>, Row<'a>)> {
        let (schema, key) = (change.schema, change.schema.key());
        schema.presentation().key.as_ref().zip(change.key).or_else(|| {
            let own = self
                .schemas
                .get_or_make(schema, || (!key.is_empty()).then(|| key_schema(schema, key)).ok_or(()))
                .ok()?;
            self.room.clear();
            let row = push_key(change, key, &mut self.room);
            Some((own, self.room.row(row)))
        })
    }
}

pub struct Scoped<R> {
    scope: Scope,
    plans: Plans<R>,
    keys: Keys,
    rekeyed: SchemaPool,
}

struct Plans<R> {
    reshape: R,
    known: HashMap<(u64, Leaves, bool), Plan>,
    columns: usize,
}

impl<R: Reshape> Plans<R> {
    fn get(
        &mut self,
        schema: &Schema,
        rows: &[Option<Row<'_>>],
        is_key_alone: bool,
        scope: Scope,
    ) -> Result<&mut Plan, Fault> {
        if self.columns > COLUMNS_KEPT {
            (self.known, self.columns) = Default::default();
        }
        Ok(match self.known.entry((schema.id(), self.reshape.leaves(schema, rows)?, is_key_alone)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let plan =
                    self.reshape.layout(schema, &new.key().1, is_key_alone)?.plan(schema, scope == Scope::Value)?;
                self.columns += plan.schema.columns().len() + 4;
                new.insert(plan)
            }
        })
    }
}

impl<R: Reshape> Scoped<R> {
    pub fn new(scope: Scope, reshape: R) -> Self {
        let (known, keys, rekeyed) = Default::default();
        Self { scope, plans: Plans { reshape, known, columns: 0 }, keys, rekeyed }
    }

    /// `None` if there is nothing to do. What is returned is still to be pushed.
    pub fn reshape(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<Option<Change>, Fault> {
        // A sink deletes by the row, so a key that stands for one must be shaped as rows are.
        if self.scope != Scope::Key || change.is_key_alone() {
            let rows = [change.after, change.before, change.counterpart];
            return self
                .plans
                .get(change.schema, &rows, change.is_key_alone(), self.scope)?
                .change(change, out)
                .map(Some);
        }
        let Some((schema, row)) = self.keys.of(change) else { return Ok(None) };
        let plan = self.plans.get(schema, &[Some(row)], false, Scope::Row)?;
        let rekeyed = self.rekeyed.get_or_make([change.schema.id(), plan.schema.id()].map(u64::to_le_bytes), || {
            Ok::<_, Fault>(change.schema.presented(|shown| shown.key = Some(all_key(&plan.schema))))
        })?;
        let mut made = out.copy_change(change, &rekeyed);
        made.key = Some(plan.row(&Image::new(change, row), out)?);
        Ok(Some(made))
    }
}

/// With every column in its key.
pub fn all_key(schema: &Schema) -> Arc<Schema> {
    let all = schema.reshaped(schema.columns().to_vec(), (0..schema.columns().len()).collect());
    Arc::new(all.presented(|shown| shown.key = None))
}

impl<R: Reshape> Each for Scoped<R> {
    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        match self.reshape(change, out)? {
            Some(made) => out.push(made),
            None => pass(change, out)?,
        }
        Ok(())
    }
}
