//! Rows that cannot be written, and the dead-letter topic.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

#[test]
fn each_bad_row_goes_to_the_dead_letter_topic_with_connects_headers_and_the_rest_is_written() -> Result<()> {
    let mut scene = Scene::new(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(3), c CHAR(3), old VARCHAR(3) CHARACTER SET latin1, f FLOAT(5,1), span TIME,
                         n INT CHECK (n > 0), u INT UNIQUE, day DATE, needed INT NOT NULL DEFAULT 0)",
    )?;
    let bad = [
        (json!({"v": "abc "}), "column v"),
        (json!({"c": "a "}), "column c"),
        (json!({"old": "中"}), "old"),
        (json!({"f": 1.25}), "column f"),
        (json!({"span": "839:00:00"}), "column span"),
        (json!({"n": 0}), "constraint"),
        (json!({"u": 1}), "clashes"),
        (json!({"day": "2026-02-30"}), "day"),
        (json!({"needed": null}), "column needed"),
        (json!({"id": null}), "key"),
        (json!({"nowhere": 1}), "no column nowhere"),
    ];
    let mut messages: Vec<_> = (0..1200).map(|id| insert(json!({"id": id, "u": id}))).collect();
    let place = |index: usize| 50 + index * 100;
    for (index, (row, _)) in bad.iter().enumerate() {
        messages[place(index)] = insert(with(json!({"id": place(index)}), row.clone()));
    }
    messages[1199] = ("key".into(), "not JSON".into());
    let (topic, worker) = (scene.topic("t"), scene.worker()?);
    scene.kafka.create_topic(&topic, 1)?;
    scene.kafka.produce(&topic, messages.clone())?;

    for (index, server) in [scene.servers.oceanbase.clone(), scene.servers.mysql.clone()].iter().enumerate() {
        let (name, dead) = (format!("{}-{index}", scene.name), format!("{}-dead-{index}", scene.name));
        let options = json!({
            "errors.tolerance": "all",
            "errors.deadletterqueue.topic.name": dead,
            "errors.deadletterqueue.context.headers.enable": true,
        });
        worker.rest.create(&name, &scene.sink_config_for(server, exactly_once(options)))?;
        let sql = if index == 0 { &mut scene.target } else { &mut scene.source };
        wait_for_rows(sql, "SELECT next_offset FROM _tidewire_offsets", &["1200"])?;
        assert_eq!(lines(sql, "SELECT COUNT(*), SUM(u = id) FROM t")?, ["1188 1188"]);
        // History S2: they were acknowledged before the offset passed them.
        let mut letters = scene.kafka.read(&dead, Isolation::Committed)?;
        let offset = |letter: &Record| letter.headers["__connect.errors.offset"].parse::<usize>().unwrap();
        letters.sort_by_key(offset);
        assert_eq!(
            letters.iter().map(offset).collect::<Vec<_>>(),
            (0..bad.len()).map(place).chain([1199]).collect::<Vec<_>>()
        );
        for (letter, words) in letters.iter().zip(bad.iter().map(|(_, words)| *words).chain(["not debezium-json"])) {
            let header = |name: &str| &*letter.headers[&format!("__connect.errors.{name}")];
            assert_eq!(letter.value_bytes, messages[offset(letter)].1.as_bytes());
            assert_eq!([header("topic"), header("partition"), header("connector.name")], [&topic, "0", &name]);
            assert_eq!(header("stage"), if letter.key.is_some() { "VALUE_CONVERTER" } else { "TASK_PUT" });
            assert_mentions(header("exception.message"), &[words]);
        }
    }
    Ok(())
}

#[test]
fn a_missing_privilege_stops_the_task_and_sets_no_row_aside() -> Result<()> {
    let mut scene = Scene::new(TABLE)?;
    let (topic, name, worker) = (scene.topic("t"), scene.sink_name(), scene.worker()?);
    scene.target.run(&format!("CREATE USER {0}; GRANT SELECT ON {0}.* TO {0}", scene.name))?;
    scene.kafka.create_topic(&topic, 1)?;
    scene.kafka.produce(&topic, [1, 2].map(|id| insert(json!({"id": id}))))?;
    worker.rest.create(&name, &scene.sink_config(json!({"username": scene.name, "errors.tolerance": "all"})))?;
    assert_mentions(&failure_of(&worker, &name)?, &["Grant"]);
    scene.target.run(&format!("GRANT INSERT, UPDATE ON {0}.* TO {0}", scene.name))?;
    restart(&worker, &name)?;
    wait_for_rows(&mut scene.target, "SELECT id FROM t ORDER BY id", &["1", "2"])?;
    scene.target.run(&format!("DROP USER {}", scene.name))
}

#[test]
fn statements_keep_within_the_largest_packet() -> Result<()> {
    let mut scene = Scene::new("CREATE TABLE t (id INT PRIMARY KEY, data LONGBLOB)")?;
    let (topic, name, worker) = (scene.topic("t"), scene.sink_name(), scene.worker()?);
    let limit: usize = scene.target.value("SELECT @@max_allowed_packet")?;
    let bytes = |length: usize| (0..=255).cycle().take(length).collect::<Vec<u8>>();
    // The first two fit, but not together, and not in hex.
    let lengths = [limit * 6 / 10, limit * 6 / 10, limit];
    scene.kafka.create_topic(&topic, 1)?;
    let row = |(id, length)| insert(json!({"id": id, "data": BASE64_STANDARD.encode(bytes(length))}));
    scene.kafka.produce(&topic, lengths.into_iter().enumerate().map(row))?;
    worker.rest.create(&name, &scene.sink_config(json!({"memory.budget": "1GB"})))?;
    assert_mentions(&failure_of(&worker, &name)?, &["offset 2", "column data", "max_allowed_packet"]);
    let expected = hex::encode(bytes(lengths[0]));
    assert!(lines(&mut scene.target, "SELECT data FROM t")? == [&*expected; 2]);
    Ok(())
}
