//! Compares every pair of tables, and prints one result for each.

use std::io::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tidewire_runtime::{Connector, Submission};

use super::arguments::Arguments;
use super::compare::{Comparer, Comparison};
use super::pairing::TablePair;
use super::pipeline::{PairedTables, Pipeline};

/// Runs the command on the two configs that `arguments` name. It fails unless every table was compared and is the same
/// on both sides.
pub async fn verify(arguments: Arguments, source: (Submission, Connector), sink: Connector) -> Result<()> {
    let pipeline = Pipeline::new(source, sink)?;
    let outcome = compare_tables(&pipeline, &arguments).await;
    outcome.map_err(|error| anyhow!(pipeline.hide_secrets(&format!("{error:#}"))))
}

async fn compare_tables(pipeline: &Pipeline, arguments: &Arguments) -> Result<()> {
    let PairedTables { pairs, skipped } = pipeline.pair_tables(arguments).await?;
    ensure!(
        !pairs.is_empty() || !skipped.is_empty(),
        "the sink reads none of the source's tables. Check the sink's topics, and the source's topic.prefix"
    );

    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
    let bar = ProgressBar::new(0).with_style(style);
    let comparer = Comparer::new(pipeline, arguments, bar.clone());
    let mut counted = Vec::new();
    for pair in &pairs {
        let counts = comparer
            .count(pair)
            .await
            .with_context(|| format!("cannot count {pair}"))?;
        counted.push((pair, counts));
    }

    // A write error is ignored, so that a closed pipe, as after `| head`, does not change the exit code.
    let print = |line: &str| bar.suspend(|| drop(writeln!(std::io::stdout(), "{line}")));
    for reason in &skipped {
        print(&format!("NOT COMPARED {}", pipeline.hide_secrets(reason)));
    }
    let comparisons = counted
        .iter()
        .map(async |(pair, counts)| (*pair, comparer.compare(pair, counts).await));
    let mut comparisons = stream::iter(comparisons).buffered(arguments.parallelism.into());
    let mut different_tables = 0;
    while let Some((pair, comparison)) = comparisons.next().await {
        let comparison = comparison.with_context(|| format!("cannot compare {pair}"))?;
        if !comparison.differences.is_empty() {
            different_tables += 1;
        }
        print(&format_result(pair, &comparison));
    }
    bar.finish_and_clear();

    if different_tables == 0 && skipped.is_empty() {
        return Ok(());
    }
    let hint = if pipeline.has_transforms && different_tables > 0 {
        ". A value that a transform changes counts as different: see --ignore-columns"
    } else {
        ""
    };
    bail!(
        "{different_tables} of {} tables differ, and {} could not be compared{hint}",
        pairs.len(),
        skipped.len()
    )
}

fn format_result(pair: &TablePair, comparison: &Comparison) -> String {
    let mut skipped_columns = String::new();
    if !pair.skipped_columns.is_empty() {
        skipped_columns = format!(", without the columns {}", pair.skipped_columns.join(", "));
    }
    if comparison.differences.is_empty() {
        return format!("same {pair}: {} rows{skipped_columns}", comparison.source_rows);
    }
    let more = if comparison.reached_limit {
        "\n  and perhaps more: see --limit"
    } else {
        ""
    };
    format!(
        "DIFFERENT {pair}{skipped_columns}\n  {}{more}",
        comparison.differences.join("\n  ")
    )
}
