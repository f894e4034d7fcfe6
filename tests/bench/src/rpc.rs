//! The sinks that speak OceanBase's own RPC, beside the SQL sink and beside the engine's use of CPU.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidewire_testbed::{Endpoints, Worker, create_family, engine_cpu_seconds, wait_for};

use crate::Options;
use crate::contender::Contender;
use crate::report::median;
use crate::track::Track;

/// Direct load's rate in times the SQL sink's, and the most of the engine's CPU that a sink may use.
const TARGETS: [f64; 2] = [1.3, 0.5];
const SAMPLE_EVERY: Duration = Duration::from_millis(50);
const NAMES: [&str; 6] = [
    "SQL sink",
    "Direct load by RPC",
    "Direct load by RPC, `inc_replace`",
    "Direct load by `LOAD DATA`",
    "`obkv-hbase2`",
    "`obkv-hbase`",
];
/// A row is nine cells there, so those sinks get this share of the rows.
const HBASE_SHARE: i64 = 10;

/// Rows a second; then CPU seconds per million rows of the worker, and of the engine; and the worker's peak RSS in MB.
type Figures = [f64; 4];

pub fn race(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let tidewire = Contender::tidewire(servers, name)?;
    let (mut track, worker) = (Track::new(servers, name, &tidewire, options.thousands)?, &tidewire.worker);
    let mut runs: [Vec<Figures>; 6] = Default::default();
    for round in 0..=options.runs {
        for (index, runs) in runs.iter_mut().enumerate() {
            let connector = format!("{name}-{round}-{index}");
            let figures = if index < 4 {
                load(&mut track, worker, &connector, index)?
            } else {
                put(&mut track, worker, &connector, index == 5)?
            };
            eprintln!("{}, {}: {figures:.2?}", NAMES[index], if round == 0 { "warming up" } else { "counted" });
            runs.extend((round > 0).then_some(figures));
        }
    }

    let medians = runs.each_ref().map(|runs| [0, 1, 2, 3].map(|figure| median(runs.iter().map(|run| run[figure]))));
    println!(
        "\n| Sink | Rows/s | CPU s per million rows | The engine's | Share | Peak RSS, MB |\n|---|--:|--:|--:|--:|--:|"
    );
    for (name, [rate, own, engine, rss]) in NAMES.iter().zip(medians) {
        println!("| {name} | {rate:.0} | {own:.2} | {engine:.2} | {:.0}% | {rss:.0} |", own / engine * 100.0);
    }
    let times = medians[1][0] / medians[0][0];
    println!("\nDirect load by RPC has {times:.2} times the SQL sink's rate.");
    Ok(times >= TARGETS[0] && medians[1..].iter().all(|[_, own, engine, _]| own / engine < TARGETS[1]))
}

fn load(track: &mut Track<'_>, worker: &Worker, connector: &str, index: usize) -> Result<Figures> {
    let mut config = track.sql_sink(false);
    if index > 0 {
        config = track.servers.oceanbase.rpc_options(track.name)?;
        config["connector.class"] = json!("oceanbase-directload");
        config["topics"] = json!(track.topic.name);
        config["parallel"] = json!(2);
        config["value.converter.decimal.handling.mode"] = json!("string");
        match index {
            2 => config["load-method"] = json!("inc_replace"),
            3 => config["host"] = json!(""),
            _ => {}
        }
    }
    track.clear()?;
    let rows = track.expected.rows();
    let figures = measure(track, worker, (connector, &config), rows, Track::has_last_rows)?;
    track.check().map(|()| figures)
}

/// From the rows that the load before it has left in the engine, by way of a topic of plain JSON.
fn put(track: &mut Track<'_>, worker: &Worker, connector: &str, is_nested: bool) -> Result<Figures> {
    const FIRST: &str = "order_no STRING, user_id BIGINT, sku INT, qty SMALLINT";
    const SECOND: &str =
        "amount DECIMAL(12,2), status STRING, note STRING, created_at DATETIME(3), updated_at DATETIME(3)";
    let (engine, rows) = (&track.servers.oceanbase, track.expected.rows() / HBASE_SHARE);
    let object = |columns: &str| {
        let names = columns.split(", ").filter_map(|column| column.split(' ').next());
        // The engine's JSON_OBJECT fails on an ENUM.
        let member = |name: &str| format!("'{name}', {}", name.replace("status", "CAST(status AS CHAR)"));
        format!("JSON_OBJECT({})", names.map(member).collect::<Vec<_>>().join(", "))
    };
    let selection = if is_nested { format!("id, {} AS f, {} AS g", object(FIRST), object(SECOND)) } else { "*".into() };
    let source = json!({
        "connector.class": "oceanbase-query",
        "url": engine.jdbc_url(track.name),
        "username": engine.user,
        "password": engine.password,
        "query": format!("SELECT {selection} FROM orders WHERE id <= {rows}"),
        "table-name": "cells",
        "key.columns": "id",
        "topic": connector,
        "value.converter": "json",
    });
    let feeder = format!("{connector}-source");
    worker.rest.create(&feeder, &source)?;
    wait_for("the topic", || {
        let progress = worker.rest.task(&feeder)?["progress"].take();
        ensure!(progress["phase"] == "waiting", "it is {progress}");
        Ok(())
    })?;
    worker.rest.delete(&feeder)?;

    let mut config = engine.rpc_options(track.name)?;
    config["topics"] = json!(connector);
    config["table-name"] = json!("cells");
    config["value.converter"] = json!("json");
    if is_nested {
        config["connector.class"] = json!("obkv-hbase");
        config["value.converter.columns"] = json!("id BIGINT PRIMARY KEY, f JSON, g JSON");
        config["families"] = json!(format!("f ROW<{FIRST}>, g ROW<{SECOND}>"));
    } else {
        config["connector.class"] = json!("obkv-hbase2");
        config["value.converter.columns"] = json!(format!(
            "id BIGINT PRIMARY KEY, {FIRST}, {}",
            SECOND.replace("updated_at DATETIME", "updated_at TIMESTAMP")
        ));
    }
    track.engine.run(&format!(
        "DROP TABLE IF EXISTS `cells$f`, `cells$g`; {}; {}",
        create_family("cells$f", ""),
        create_family("cells$g", "")
    ))?;
    let last = format!("SELECT COUNT(*) FROM `cells$f` WHERE K = x'{rows:016x}'");
    let figures =
        measure(track, worker, (connector, &config), rows, |track| Ok(track.engine.value::<u32>(&last)? > 0))?;
    let stored = "SELECT CONCAT(COUNT(*), ' ', SUM(IF(Q = 'user_id', CAST(CONV(HEX(V), 16, 10) AS SIGNED), 0))) \
                  FROM (SELECT Q, V FROM `cells$f` UNION ALL SELECT Q, V FROM `cells$g`) cells";
    let expected: String = track.engine.value(&format!(
        "SELECT CONCAT(8 * COUNT(*) + COUNT(note), ' ', SUM(user_id)) FROM orders WHERE id <= {rows}"
    ))?;
    wait_for("every cell", || {
        ensure!(track.engine.value::<String>(stored)? == expected, "they differ");
        Ok(figures)
    })
}

/// The clock runs from the request until the last row can be read, as a load shows none before it commits.
fn measure<'t>(
    track: &mut Track<'t>,
    worker: &Worker,
    (connector, config): (&str, &Value),
    rows: i64,
    mut is_done: impl FnMut(&mut Track<'t>) -> Result<bool>,
) -> Result<Figures> {
    let servers = track.servers;
    let cpu = || anyhow::Ok([worker.process.cpu_seconds()?, engine_cpu_seconds(&servers.oceanbase)?]);
    worker.process.reset_peak_rss()?;
    let (before, began) = (cpu()?, Instant::now());
    worker.rest.create(connector, config)?;
    while !is_done(track)? {
        ensure!(began.elapsed() < Duration::from_secs(300), "the rows did not come: {}", worker.rest.task(connector)?);
        sleep(SAMPLE_EVERY);
    }
    let (seconds, after, rss) = (began.elapsed().as_secs_f64(), cpu()?, worker.process.peak_rss_bytes()? as f64 / 1e6);
    worker.rest.delete(connector)?;
    let [own, engine] = [0, 1].map(|index| (after[index] - before[index]) / rows as f64 * 1e6);
    Ok([rows as f64 / seconds, own, engine, rss])
}
