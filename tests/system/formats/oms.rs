//! OMS's metadata.

use std::collections::HashSet;

use crate::support::*;

/// One connector is killed inside a transaction. Another reads the log later, from further on.
#[test]
fn ids_and_sequences_are_the_same_on_a_replay() -> Result<()> {
    const ROWS: usize = 30_000;
    for route in [Route::Direct, Route::Relayed] {
        let mut scene = Scene::of_source(route, "CREATE TABLE t (a INT, b CHAR(2), v INT, PRIMARY KEY (a, b))")?;
        let options =
            json!({"value.converter": "oms-json", "tenant-name": "bank", "transaction.boundary.interval.ms": 1});
        let mut worker = scene.capture(options.clone())?;
        wait_until_streaming(&worker, "source")?;
        scene.source.run("INSERT INTO t VALUES (0, '中', 0)")?;
        let first = scene.changes("t", 1)?.remove(0);
        let start = wait_for("the position", || {
            let gtids = worker.rest.task("source")?["progress"]["gtids"].clone();
            let number = |text: &Value| text.as_str().unwrap().rsplit([':', '-']).next().unwrap().parse::<u64>();
            ensure!(number(&gtids)? >= number(&first["allMetaData"]["transId"])?, "it is {gtids}");
            Ok(gtids)
        })?;
        scene.source.run(&format!(
            "INSERT INTO t SELECT n, 'x', 0 FROM {}; UPDATE t SET b = 'y' WHERE a IN (1, 2)",
            numbers(ROWS)
        ))?;
        scene.kafka.wait_for_end(&scene.topic("t"), Isolation::Committed, 100)?;
        worker.process.kill();
        let worker = scene.worker()?;
        let again = format!("{}.again", scene.name);
        let replay = json!({"topic": again, "scan.startup.mode": "specific-offset", "scan.startup.specific-offset.gtid-set": start});
        worker.rest.create("again", &scene.source_config(with(options, replay)))?;

        let (original, replayed) = (scene.changes("t", ROWS + 5)?, scene.kafka.wait_for_records(&again, ROWS + 4)?);
        assert!(original[1..].iter().eq(replayed.iter().map(|record| &record.value)));
        let each = |name: &'static str| original.iter().map(move |record| &record["allMetaData"][name]);
        assert_eq!(each("uniqueId").filter_map(Value::as_str).collect::<HashSet<_>>().len(), ROWS + 5);
        assert!(each("storeDataSequence").map(|number| number.as_u64().unwrap()).is_sorted_by(|a, b| a < b));

        let metadata = &first["allMetaData"];
        let seconds = metadata["timestamp"].as_str().unwrap().parse::<u64>()?;
        assert!(seconds.abs_diff(scene.source.value("SELECT UNIX_TIMESTAMP()")?) < 600);
        assert_eq!(metadata["storeDataSequence"].as_u64().unwrap() / 100_000_000, seconds);
        assert_eq!([&metadata["record_primary_key"], &metadata["record_primary_value"]], ["a\u{1}b", "0\u{1}中"]);
        assert_eq!(metadata["db"], format!("bank.{}", scene.name));
        let empty = metadata.as_object().unwrap().iter().filter(|(_, value)| value.is_null()).map(|(name, _)| name);
        assert_eq!((empty.collect::<Vec<_>>(), metadata.as_object().unwrap().len()), (vec![&"ddlType".to_owned()], 13));
    }
    Ok(())
}
