//! The default mode: upserts and deletes by key, partial rows, and records that stop the sink.

use super::*;

#[test]
fn deletes_inserts_and_key_changes_in_one_batch_end_as_they_would_one_by_one() -> Result<()> {
    let row = |id, b| json!({"id": id, "a": "v", "b": b});
    let messages = [
        insert(row(1, 1)),
        delete(row(1, 1)),
        insert(row(1, 2)),
        insert(row(2, 1)),
        delete(json!({"id": 2})),
        insert(row(3, 1)),
        change("u", row(3, 1), row(4, 1)),
        change("u", row(4, 1), row(3, 5)),
        change("u", Value::Null, row(5, 1)),
        insert(row(6, 1)),
        (r#"{"id":6}"#.into(), String::new()),
    ];
    apply(TABLE, json!({}), &messages, &["1 v 2", "3 v 5", "5 v 1"], None)
}

#[test]
fn an_absent_column_keeps_its_value_and_a_null_does_not_become_the_default() -> Result<()> {
    let messages = [
        insert(json!({"id": 1, "a": "kept", "b": 1})),
        change("u", Value::Null, json!({"ID": 1, "B": 2})),
        insert(json!({"id": 2, "a": null, "b": 1})),
        insert(json!({"id": 3, "a": "gone", "b": 1})),
        delete(json!({"id": 3})),
        insert(json!({"b": 2, "id": 3})),
    ];
    apply_directly(TABLE, json!({}), &messages, &["1 kept 2", "2 NULL 1", "3 x 2"], None)
}

#[test]
fn a_key_that_changes_only_its_letter_case_keeps_its_row() -> Result<()> {
    let table = "CREATE TABLE t (k VARCHAR(5) COLLATE utf8mb4_general_ci PRIMARY KEY); INSERT INTO t VALUES ('a')";
    apply_directly(
        table,
        json!({}),
        &[delete(json!({"k": "a"})), insert(json!({"k": "A"}))],
        &["A"],
        None,
    )
}

#[test]
fn a_unique_value_can_pass_from_one_row_to_another() -> Result<()> {
    let set = |id, nick| change("u", Value::Null, json!({"id": id, "nick": nick, "v": 2}));
    apply_directly(
        UNIQUE,
        json!({}),
        &[set(1, "tmp"), set(2, "m"), set(1, "n")],
        &["1 n 2", "2 m 2"],
        None,
    )
}

#[test]
fn a_clash_on_a_second_unique_key_never_overwrites_the_other_row() -> Result<()> {
    let messages = [
        insert(json!({"id": 3, "nick": "o", "v": 3})),
        insert(json!({"id": 44, "nick": "n", "v": 9})),
    ];
    apply(
        UNIQUE,
        json!({}),
        &messages,
        &["1 m 1", "2 n 1", "3 o 3"],
        Some((1, &["clashes", "unique key"])),
    )
}

#[test]
fn a_bad_record_is_rejected_with_its_reason_and_the_rows_before_it_are_written() -> Result<()> {
    let raw = |text: &str| (String::new(), text.to_owned());
    for (bad, words) in [
        (raw(r#"{"op":"c","after":{"id":"#), &["not debezium-json", "EOF"][..]),
        (
            raw(&format!(r#"{{"op":"c","after":{}}}"#, "[".repeat(100_000))),
            &["not debezium-json"],
        ),
        (insert(json!({"id": 2, "b": 1.5})), &["column b", "1.5"]),
        (insert(json!({"id": 2, "a": 20455})), &["column a", "20455"]),
        (insert(json!({"id": 2, "a": "too long"})), &["too long", "column a"]),
        (
            insert(json!({"id": 2, "bb": 1})),
            &["no column bb", "unknown-columns=ignore"],
        ),
        (delete(json!({"b": 1})), &["no value for the key"]),
        (
            raw(r#"{"op":"c","after":{"id":2},"source":{"table":"nowhere"}}"#),
            &["nowhere does not exist"],
        ),
    ] {
        apply_directly(
            TABLE,
            json!({}),
            &[insert(json!({"id": 1})), bad, insert(json!({"id": 3}))],
            &["1 x NULL"],
            Some((1, words)),
        )?;
    }
    Ok(())
}

#[test]
fn a_timestamp_that_could_be_in_milliseconds_or_microseconds_is_rejected() -> Result<()> {
    let messages = [1_767_225_600_000_000_i64, 1_767_225_600_000].map(|count| insert(json!({"id": 1, "at": count})));
    let stop = Some((
        1,
        &["column at", "milliseconds or microseconds", "precisions.match"][..],
    ));
    apply_directly(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6))",
        json!({}),
        &messages,
        &["1 2026-01-01 00:00:00.000000"],
        stop,
    )
}

#[test]
fn an_operator_can_skip_a_rejected_record() -> Result<()> {
    let mut fixture = Fixture::new(TABLE)?;
    let topic = fixture.topic("t");
    let sink = fixture.sink_name();
    fixture.kafka.create_topic(&topic, 1)?;
    fixture.kafka.produce(
        &topic,
        [
            insert(json!({"id": 1})),
            (String::new(), "?".into()),
            insert(json!({"id": 3})),
        ],
    )?;
    let worker = fixture.worker()?;
    worker.rest.create(&sink, &fixture.sink_config(json!({})))?;
    assert_mentions(
        &failure_of(&worker, &sink)?,
        &[&format!("offset 1 of {topic} partition 0"), "not debezium-json"],
    );
    assert_eq!(lines(&mut fixture.target, "SELECT id FROM t")?, ["1"]);
    fixture.kafka.set_group_offset(&fixture.sink_group(), &topic, 2)?;
    worker.rest.call(
        "POST",
        &format!("/connectors/{sink}/restart?includeTasks=true&onlyFailed=True"),
        &Value::Null,
    )?;
    fixture.source.run("INSERT INTO t (id) VALUES (1), (3)")?;
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 2);
    Ok(())
}

#[test]
fn oms_messages_in_their_older_and_looser_forms_are_read() -> Result<()> {
    let messages = [
        r#"{"recordType":"HEARTBEAT","allMetaData":{"timestamp":"1"}}"#,
        r#"{"allMetaData":{"db":"tenant.d","table_name":"t"},"postStruct":{"id":"1","b":1.2E+1,"__pk_increment":9},"recordType":"ROW"}"#,
        r#"{"prevStruct":{"id":1},"postStruct":{"id":2,"a":"\u4e2d","b":12},"allMetaData":{"table_name":"t"},"recordType":"UPDATE"}"#,
    ];
    let options = json!({"value.converter": "oms-json", "unknown-columns": "ignore"});
    apply_directly(
        TABLE,
        options,
        &messages.map(|text| ("not JSON".to_owned(), text.to_owned())),
        &["2 中 12"],
        None,
    )
}

#[test]
fn names_with_special_characters_are_quoted() -> Result<()> {
    let table = "`订单 ``x``; DROP'`";
    let mut fixture = Fixture::new(&format!(
        "CREATE TABLE {table} (`键\"1` INT PRIMARY KEY, `a``b'c\\` VARCHAR(9), twice INT AS (`键\"1` * 2) STORED)"
    ))?;
    let insert = |id| format!("INSERT INTO {table} VALUES ({id}, '?', DEFAULT)");
    fixture.source.run(&format!("{}; {}", insert(1), insert(2)))?;
    let worker = fixture.worker()?;
    worker.rest.create(
        "source",
        &fixture.source_config(json!({"scan.incremental.snapshot.chunk.size": 1})),
    )?;
    worker
        .rest
        .create(&fixture.sink_name(), &fixture.sink_config(json!({})))?;
    fixture.converge(&worker, &format!("SELECT * FROM {table}"))?;
    fixture
        .source
        .run(&format!("{}; DELETE FROM {table} WHERE twice = 2", insert(3)))?;
    assert_eq!(fixture.converge(&worker, &format!("SELECT * FROM {table}"))?, 2);
    Ok(())
}

#[test]
fn a_partial_row_takes_its_other_columns_to_its_new_key() -> Result<()> {
    let messages = [
        insert(json!({"id": 1, "a": "kept", "b": 1})),
        update(json!({"id": 1, "b": 1}), json!({"id": 2, "b": 2})),
    ];
    apply_directly(TABLE, json!({}), &messages, &["2 kept 2"], None)?;
    let stop = Some((1, &["changes the row's key", "no column a"][..]));
    let at_least_once = json!({"delivery.guarantee": "at-least-once"});
    apply_directly(TABLE, at_least_once, &messages, &["1 kept 1"], stop)?;
    apply_directly(TABLE, json!({}), &messages[1..], &[], Some((0, &["lacks"])))?;
    apply(TABLE, json!({"columns": "id, b"}), &messages, &["2 x 2"], None)?;

    // With a key, the decoder makes a delete and an insert of the update.
    let keyed = messages.map(|(_, value)| (json!({"id": 1}).to_string(), value));
    apply_directly(TABLE, json!({}), &keyed, &["2 kept 2"], None)?;
    // The filter drops the insert, so the delete must not have moved the row.
    let filter = json!({"transforms": "s", "transforms.s.type": "Sql", "transforms.s.where": "id < 2"});
    apply(TABLE, filter, &keyed, &[], None)
}

#[test]
fn a_key_change_in_two_partial_records_moves_its_row_or_stops_if_they_have_no_order() -> Result<()> {
    let mut fixture = Fixture::new(&format!("{TABLE}; CREATE TABLE unordered LIKE t"))?;
    let worker = fixture.worker()?;
    for (table, partitions) in [("t", 1), ("unordered", 3)] {
        let topic = fixture.topic(table);
        let name = format!("{}-{table}", fixture.name);
        fixture.kafka.create_topic(&topic, partitions)?;
        fixture
            .target
            .run(&format!("INSERT INTO {table} VALUES (1, 'kept', 1)"))?;
        let config = fixture.sink_config(json!({"topics.regex": topic, "table-name": table}));
        worker.rest.create(&name, &config)?;
        let [old_key, new_key] = [r#"{"id":1}"#, r#"{"id":2}"#];
        let produce = |key: &str, (_, value): Message, header| {
            fixture
                .kafka
                .produce_with_header(&topic, (key.as_bytes(), value.as_bytes()), header)
        };
        let query = format!("SELECT * FROM {table}");

        produce(
            old_key,
            delete(json!({"id": 1, "b": 1})),
            ("__debezium.newkey", new_key),
        )?;
        if partitions == 1 {
            // The two records are in different batches.
            wait_for_rows(&mut fixture.target, &query, &["2 kept 1"])?;
            fixture.kafka.produce(&topic, [(old_key.into(), String::new())])?;
        }
        produce(
            new_key,
            insert(json!({"id": 2, "b": 2})),
            ("__debezium.oldkey", old_key),
        )?;
        if partitions == 1 {
            wait_for_rows(&mut fixture.target, &query, &["2 kept 2"])?;
        } else {
            assert_mentions(&failure_of(&worker, &name)?, &["changes the row's key", "no column a"]);
        }
    }
    Ok(())
}

#[test]
fn an_absent_column_is_not_set_by_on_update_current_timestamp() -> Result<()> {
    let table =
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, at DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP);
                 INSERT INTO t VALUES (1, 1, '2020-01-01')";
    apply_directly(
        table,
        json!({}),
        &[update(Value::Null, json!({"id": 1, "v": 2}))],
        &["1 2 2020-01-01 00:00:00"],
        None,
    )
}

#[test]
fn a_number_that_json_would_round_is_rejected() -> Result<()> {
    let documents = [
        r#"["\"12345678901234567890.123", 18446744073709551615, 0.10000000000000001]"#,
        "[12345678901234567890.123]",
    ];
    let messages = documents.map(|document| insert(json!({"id": 1, "j": document})));
    let kept = r#"1 ["\"12345678901234567890.123", 18446744073709551615, 0.1]"#;
    let stop = Some((1, &["column j", "would be rounded"][..]));
    apply_directly(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON)",
        json!({}),
        &messages,
        &[kept],
        stop,
    )
}
