//! The slow judges: Debezium and `cargo install`.

use std::path::Path;
use std::process::Command;

use tidewire_testbed::{debezium_source, start_connect_with_debezium};

use crate::support::*;
use crate::types::{CHANGES, column_of, insert, query, table};

/// Where two JSON values differ, as `path: ours, theirs`.
pub fn differences(path: &str, ours: &Value, theirs: &Value, found: &mut Vec<String>) {
    match (ours, theirs) {
        (Value::Object(left), Value::Object(right)) => {
            for key in left.keys().chain(right.keys().filter(|key| !left.contains_key(*key))) {
                differences(&format!("{path}.{key}"), &ours[key], &theirs[key], found);
            }
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for (index, (ours, theirs)) in left.iter().zip(right).enumerate() {
                let name = ours["field"].as_str().map_or(index.to_string(), str::to_owned);
                differences(&format!("{path}.{name}"), ours, theirs, found);
            }
        }
        _ if ours != theirs => found.push(format!("{path}: {:.100}, {:.100}", ours.to_string(), theirs.to_string())),
        _ => {}
    }
}

#[test]
#[ignore = "starts Debezium"]
fn debezium_writes_the_same_messages_and_our_sink_reads_them() -> Result<()> {
    let mut scene = Scene::new(&table())?;
    scene.source.run(&insert(1))?;
    let (worker, connect) =
        (scene.worker()?, start_connect_with_debezium(&scene.servers.kafka, &format!("{}-c", scene.name))?);
    let theirs = json!({
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.replace.null.with.default": false,
        "bigint.unsigned.handling.mode": "precise",
    });
    connect.rest.create("source", &with(debezium_source(&scene.servers, &scene.name, &scene.name), theirs))?;
    let our_topic = format!("ours-{}", scene.name);
    let ours = json!({
        "topic": our_topic,
        "value.converter.schemas.enable": true,
        "value.converter.bigint.unsigned.handling.mode": "precise",
    });
    worker.rest.create("source", &scene.source_config(ours))?;
    scene.kafka.wait_for_records(&our_topic, 6)?;
    scene.kafka.wait_for_records(&scene.topic("t"), 6)?;
    scene.source.run(&format!("{}; {CHANGES}", insert(11)))?;

    let (ours, theirs) =
        (scene.kafka.wait_for_records(&our_topic, 19)?, scene.kafka.wait_for_records(&scene.topic("t"), 19)?);
    assert_eq!(ours.len(), theirs.len());
    let mut found = Vec::new();
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours.key, theirs.key);
        differences(ours.value["payload"]["op"].as_str().unwrap_or_default(), &ours.value, &theirs.value, &mut found);
    }
    found.sort();
    found.dedup();
    // Clocks and versions, and the list in docs/formats.md.
    let clocks = [".ts_ms:", ".ts_us:", ".ts_ns:", ".source.version:"];
    let metadata =
        [".source.snapshot:", ".source.thread:", "r.payload.source.file:", "r.payload.source.pos:", ".default:"];
    let (float, json, year, timestamp) =
        (column_of("FLOAT"), column_of("JSON"), column_of("YEAR"), column_of("TIMESTAMP(6) NULL"));
    let values = [
        format!("r.payload.after.{float}:"),
        format!(".{float}: -1.1754944e-38, -1.17549435e-38"),
        format!(r#".{json}: "{{\"b\": [1, -2.5"#),
        format!(".{year}: 0, "),
        format!(r#"r.payload.after.{timestamp}: "2026-01-02T03:04:05.400000Z", "2026-01-02T03:04:05.4Z""#),
    ];
    let known: Vec<_> = clocks.into_iter().chain(metadata).chain(values.iter().map(String::as_str)).collect();
    found.retain(|difference| !known.iter().any(|known| difference.contains(known)));
    assert_eq!(found, [""; 0]);

    scene.target.run(&format!("ALTER TABLE t DROP {float}, DROP {year}"))?;
    worker.rest.create(&scene.sink_name(), &scene.sink_config(json!({"unknown-columns": "ignore"})))?;
    // Less the columns in which Debezium differs from the database.
    assert_eq!(scene.converge(&worker, &query(&[&float, &year]))?, 11);
    Ok(())
}

#[test]
#[ignore = "builds a release twice"]
fn it_installs_by_path_and_by_git_and_runs_outside_the_checkout() -> Result<()> {
    let checkout = in_checkout("").canonicalize()?;
    let (path, url) = (checkout.join("host/cli").display().to_string(), format!("file://{}", checkout.display()));
    for source in [&["--path", &path][..], &["--git", &url, "tidewire"]] {
        let root = tempfile::tempdir()?;
        let mut install = Command::new(env!("CARGO"));
        install.args(["install", "--locked", "--quiet"]).args(source).arg("--root").arg(root.path());
        // Shared, so that the dependencies are built once.
        install.arg("--target-dir").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("install"));
        assert!(install.current_dir(&root).status()?.success());

        let mut scene = Scene::new("CREATE TABLE t (id INT PRIMARY KEY)")?;
        scene.source.run("INSERT INTO t VALUES (1)")?;
        let worker = Worker::start_tidewire(&root.path().join("bin/tidewire"), &scene.servers.kafka, &scene.name, "")?;
        worker.rest.create("source", &scene.source_config(json!({})))?;
        worker.rest.create(&scene.sink_name(), &scene.sink_config(json!({})))?;
        assert_eq!(scene.converge(&worker, "SELECT * FROM t")?, 1);
    }
    Ok(())
}
