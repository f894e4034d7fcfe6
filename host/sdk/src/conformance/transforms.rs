//! The contract of [`Transform`].

use super::{
    Breach, alone, configure, ensure, ensure_same, ensure_traced, no_findings, no_rejects, print, run, sample, task,
};
use crate::{Batch, Op, Plugin, Transform};

/// Given the [`sample`], it traces each change to its input, keeps origins and events, gives each operation its images,
/// and does the same however batches are cut.
pub fn transform(plugin: &dyn Plugin<dyn Transform>, settings: &[(&str, &str)]) -> Result<(), Breach> {
    let (config, mut task) = (configure(&plugin.spec(), settings)?, task());
    plugin.spec().name.clone_into(&mut task.chosen_as);
    run(async {
        no_findings(&plugin.check(&config).await)?;
        let (batch, mut made, mut transform) = (sample(true), Batch::default(), plugin.build(&config, &task)?);
        no_rejects(&transform.apply(&Batch::default(), &mut made).await?)?;
        ensure(made.is_empty(), || "it makes changes of an empty batch".into())?;
        no_rejects(&transform.apply(&batch, &mut made).await?)?;
        ensure(made.changes().any(|change| change.event.is_none()), || "it lets no row through".into())?;
        ensure_traced(made.changes().map(|change| change.input), batch.len(), &[])?;
        for change in made.changes() {
            let has_images = match change.op {
                Op::Event => change.keyed_row().is_none(),
                Op::Update => change.after.is_some(),
                Op::Read | Op::Insert => change.after.is_some() && change.before.is_none(),
                Op::Delete | Op::Tombstone => change.after.is_none() && change.before.is_some(),
            };
            ensure(has_images, || format!("it makes the {}", print(change)))?;
            let fits = change.counterpart.is_none_or(|row| row.values().len() == change.schema.columns().len());
            ensure(fits, || format!("the counterpart of {} has other columns than its images", change.describe()))?;
            ensure(change.source() == batch.change(change.input).source(), || {
                format!("{} loses its origin", change.describe())
            })?;
        }
        let events = |batch: &Batch| {
            batch.changes().filter_map(|change| change.event.map(|event| format!("{event:?}"))).collect::<Vec<_>>()
        };
        ensure_same("it does not pass on events", &events(&batch), &events(&made))?;

        let (mut singly, mut transform) = (Batch::default(), plugin.build(&config, &task)?);
        for change in batch.changes() {
            no_rejects(&transform.apply(&alone(&change), &mut singly).await?)?;
        }
        let [whole, singly] = [made, singly].map(|batch| batch.changes().map(print).collect::<Vec<_>>());
        ensure_same("its changes depend on how batches are cut", &whole, &singly)
    })
}
