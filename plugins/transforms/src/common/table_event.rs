//! Passing one table of a table event through a transform.
//!
//! The table gets the columns that its rows would get. What the event says about its columns is changed to match, and a
//! new column's value is converted as it would be in a row. So a column that is masked or removed shows nothing there.

use std::sync::Arc;

use tidewire_sdk::{
    AddedValue, Batch, ChangeView, ColumnChange, Conventions, Ddl, Event, RowsChange, Schema, Scratch, is_same_name,
};

use super::layout::{ColumnSource, RowPlan};

/// Returns the change's DDL if the change stands for a table of a table event, and that table still exists.
pub fn table_ddl<'a>(change: &ChangeView<'a>) -> Option<&'a Ddl> {
    match change.event {
        Some(Event::Ddl(ddl)) if ddl.table_change.is_some() && !change.schema.columns().is_empty() => Some(ddl),
        _ => None,
    }
}

/// Appends the change with this DDL, and with a copy of `schema`. The copy has a new id, so that a later transform does
/// not use for rows what it has planned for the event, which has no key's values.
pub fn push_table(change: &ChangeView<'_>, ddl: Ddl, schema: &Schema, out: &mut Batch) {
    let schema = Arc::new(schema.with_message_layout(|_| ()));
    let metadata = out.copy_metadata(change, &schema);
    let mut output = out.add_event(&schema, Event::Ddl(ddl));
    output.input = metadata.input;
    output.origin = metadata.origin;
    output.consumed = metadata.consumed;
    output.headers = metadata.headers;
    out.push(output);
}

/// Appends the change as `plan` makes it.
pub fn push_planned_table(change: &ChangeView<'_>, ddl: &Ddl, plan: &mut RowPlan, out: &mut Batch) {
    let ddl = planned_ddl(change.schema, ddl, plan);
    push_table(change, ddl, &plan.schema, out);
}

/// Returns what the DDL of a table with the schema `input` does to the columns that `plan` makes.
pub fn planned_ddl(input: &Schema, ddl: &Ddl, plan: &mut RowPlan) -> Ddl {
    let mut ddl = ddl.clone();
    let is_copied = |index| {
        plan.sources
            .iter()
            .any(|source| matches!(source, ColumnSource::Copy(own) if *own == index))
    };
    if !(0..input.columns().len()).all(is_copied) {
        ddl.hide_columns(input);
    }
    if let Some(table_change) = &mut ddl.table_change {
        for column in std::mem::take(&mut table_change.columns) {
            add_planned(column, input, plan, &mut table_change.columns);
        }
    }
    ddl
}

/// Appends the change for a table whose rows the transform would refuse. It shows no value of any column.
pub fn push_refused_table(change: &ChangeView<'_>, ddl: &Ddl, out: &mut Batch) {
    let mut ddl = ddl.clone();
    ddl.hide_columns(change.schema);
    for column in ddl.table_change.iter_mut().flat_map(|own| &mut own.columns) {
        if let ColumnChange::Added { value, .. } = column {
            *value = AddedValue::Unknown;
        }
    }
    push_table(change, ddl, change.schema, out);
}

/// Whether the DDL gives the table's existing rows other values in any of the columns `names`.
pub fn changes_values_of(ddl: &Ddl, names: &[&str]) -> bool {
    let is_named = |name: &str| names.iter().any(|own| is_same_name(own, name));
    let mut columns = ddl.table_change.iter().flat_map(|own| &own.columns);
    columns.any(|column| match column {
        // A column that did not exist was read as NULL, or its rows were refused.
        ColumnChange::Added { name, value } => *value != AddedValue::Null && is_named(name),
        ColumnChange::Dropped { name } => is_named(name),
        ColumnChange::Renamed { from, to } => is_named(from) || is_named(to),
        ColumnChange::Redefined { name, keeps_values } => !keeps_values && is_named(name),
    })
}

/// Makes the DDL say that no sink can know what the existing rows now have in the computed column `name`.
pub fn outdate_column(ddl: &mut Ddl, name: &str) {
    if let Some(table_change) = &mut ddl.table_change {
        let outdated = ColumnChange::Added {
            name: name.to_owned(),
            value: AddedValue::Unknown,
        };
        if !table_change.columns.contains(&outdated) {
            table_change.columns.push(outdated);
        }
    }
}

/// Makes the DDL say that other rows than before may now pass the transform.
pub fn outdate_rows(ddl: &mut Ddl) {
    if let Some(table_change) = ddl.table_change.as_mut().filter(|own| own.rows == RowsChange::Kept) {
        table_change.rows = RowsChange::Unlogged;
    }
}

/// Adds to `changes` what the change of one input column does to the output columns.
fn add_planned(column: ColumnChange, input: &Schema, plan: &mut RowPlan, changes: &mut Vec<ColumnChange>) {
    let name_of = |plan: &RowPlan, output: usize| plan.schema.columns()[output].name.clone();
    match column {
        ColumnChange::Added { name, value } => {
            for output in outputs_of(&name, input, plan) {
                changes.push(ColumnChange::Added {
                    name: name_of(plan, output),
                    value: converted(&value, input, plan, output).unwrap_or(AddedValue::Unknown),
                });
            }
        }
        ColumnChange::Redefined { name, keeps_values } => {
            for output in outputs_of(&name, input, plan) {
                let name = name_of(plan, output);
                changes.push(ColumnChange::Redefined { name, keeps_values });
            }
        }
        ColumnChange::Dropped { name } if is_unaffected(&name, input, plan) => {
            changes.push(ColumnChange::Dropped { name });
        }
        ColumnChange::Dropped { .. } => {}
        ColumnChange::Renamed { from, to } if is_unaffected(&from, input, plan) && is_unaffected(&to, input, plan) => {
            changes.push(ColumnChange::Renamed { from, to });
        }
        // The plan does not show which output column had the values before, if any had.
        ColumnChange::Renamed { to, .. } => {
            for output in outputs_of(&to, input, plan) {
                changes.push(ColumnChange::Added {
                    name: name_of(plan, output),
                    value: AddedValue::Unknown,
                });
            }
        }
    }
}

/// Returns the positions of the output columns that are made from the input column `name`, or computed under its name.
fn outputs_of(name: &str, input: &Schema, plan: &RowPlan) -> Vec<usize> {
    let index = input.position(name);
    let is_output = |&output: &usize| match plan.sources[output].input_column() {
        Some(own) => Some(own) == index,
        None => is_same_name(&plan.schema.columns()[output].name, name),
    };
    (0..plan.sources.len()).filter(is_output).collect()
}

/// Whether `name` stands for the same column in the input and in the output, or for none in either.
fn is_unaffected(name: &str, input: &Schema, plan: &RowPlan) -> bool {
    match plan.schema.position(name) {
        Some(output) => outputs_of(name, input, plan) == [output] && plan.sources[output].input_column().is_some(),
        None => input.position(name).is_none(),
    }
}

/// Returns what the output column at `output` makes of `value`, or `None` if that depends on the row.
fn converted(value: &AddedValue, input: &Schema, plan: &mut RowPlan, output: usize) -> Option<AddedValue> {
    match &mut plan.sources[output] {
        ColumnSource::Copy(_) => Some(value.clone()),
        ColumnSource::Convert(..) if *value == AddedValue::Null => Some(AddedValue::Null),
        ColumnSource::Convert(index, convert) => {
            let mut scratch = Scratch::default();
            let typed = Conventions::default().read(value.untyped()?, &input.columns()[*index].ty, &mut scratch);
            let mut result = Batch::default();
            convert(typed.ok()?, &mut result).ok()?;
            let row = result.finish_row();
            Some(AddedValue::of(
                result.row(row).get(0),
                &plan.schema.columns()[output].ty,
            ))
        }
        ColumnSource::Make(..) | ColumnSource::Follows => None,
    }
}
