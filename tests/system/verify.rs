//! `tidewire verify`, from MySQL to OceanBase's engine. Each test creates its differences with SQL.

use crate::support::*;

/// Runs the command, and returns its exit code and its output.
pub fn verify(source: &Value, sink: &Value, flags: &[&str]) -> Result<(i32, String)> {
    let [source, sink] = [source, sink].map(Value::to_string);
    let arguments = [&["verify", "source.json", "sink.json", "--chunk-rows", "3000"], flags].concat();
    run_to_end(
        &arguments,
        &[("source.json", source.as_bytes()), ("sink.json", sink.as_bytes())],
    )
}

/// The sorted lines in which the command lists differences.
fn differences(fixture: &Fixture, source: Value, sink: Value) -> Result<Vec<String>> {
    let (code, output) = verify(
        &fixture.source_config(source),
        &fixture.sink_config(sink),
        &["--lag", "0"],
    )?;
    let mut found: Vec<_> = output
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .map(str::to_owned)
        .collect();
    assert_eq!(code, i32::from(!found.is_empty()), "{output}");
    found.sort();
    Ok(found)
}

#[test]
fn each_key_that_differs_is_listed_with_its_difference() -> Result<()> {
    let mut fixture = Fixture::new(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b VARCHAR(9), f FLOAT, at DATETIME(6), j JSON, data BLOB);
         INSERT INTO t SELECT n, 'x', 'y', n + 0.5, '2026-01-02', '{{\"b\": 1, \"a\": [1.5]}}', x'00' FROM {}",
        numbers(9000)
    ))?;
    assert_eq!(differences(&fixture, json!({}), json!({}))?, [""; 0]);
    fixture.target.run(
        "DELETE FROM t WHERE id = 1; INSERT INTO t (id) VALUES (9999); UPDATE t SET a = 'X' WHERE id = 3000; UPDATE t SET a = 'x ' WHERE id = 3001;
         UPDATE t SET a = 'xy', b = '' WHERE id = 4000; UPDATE t SET f = 8000.501 WHERE id = 8000; UPDATE t SET data = NULL WHERE id = 8001;
         UPDATE t SET at = at + INTERVAL 1 MICROSECOND, j = '{}' WHERE id = 9000",
    )?;
    let expected = [
        "id=1: missing from the target",
        "id=3000: differs in a",
        "id=3001: differs in a",
        "id=4000: differs in a, b",
        "id=8000: differs in f",
        "id=8001: differs in data",
        "id=9000: differs in at, j",
        "id=9999: only in the target",
    ];
    assert_eq!(differences(&fixture, json!({}), json!({}))?, expected);
    fixture.target.run("TRUNCATE t")?;
    assert_eq!(differences(&fixture, json!({}), json!({}))?.len(), 101);
    Ok(())
}

#[test]
fn some_tables_are_compared_with_secrets_from_the_workers_providers() -> Result<()> {
    let mut fixture = Fixture::new(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)",
    )?;
    fixture.target.run("DELETE FROM b")?;
    let directory = tempfile::tempdir()?;
    let root = directory.path().display();
    let logins = format!(
        "source={}\nsink={}\nunknown=nobody77",
        fixture.servers.mysql.user, fixture.servers.oceanbase.user
    );
    std::fs::write(directory.path().join("logins"), logins)?;
    let properties = format!(
        "config.providers=file\nconfig.providers.file.param.allowed.paths={root}
         config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider"
    );
    std::fs::write(directory.path().join("worker.properties"), properties)?;
    let login = |key| json!({"username": format!("${{file:{root}/logins:{key}}}")});
    let (source, sink) = (
        fixture.source_config(login("source")),
        fixture.sink_config(login("sink")),
    );
    let worker = format!("{root}/worker.properties");
    for (tables, expected, words) in [
        ("a", 0, "same"),
        (&format!("a, {}.b", fixture.name), 1, "1 of 2 tables differ"),
        ("a,c", 1, "--tables has c"),
    ] {
        let (code, output) = verify(&source, &sink, &[&worker, "--lag", "0", "--tables", tables])?;
        assert_eq!(code, expected, "{output}");
        assert_mentions(&output, &[words]);
    }
    let (_, output) = verify(&source, &fixture.sink_config(login("unknown")), &[&worker])?;
    assert!(
        output.contains("logins:unknown}") && !output.contains("nobody77"),
        "{output}"
    );
    Ok(())
}

#[test]
fn routing_excluded_columns_wider_types_and_soft_deletes_are_honoured() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Direct,
        "CREATE TABLE part_0 (id INT PRIMARY KEY, v DECIMAL(5,1), secret INT, other INT, old_name INT); CREATE TABLE part_1 LIKE part_0;
         INSERT INTO part_0 VALUES (1, 1.5, 1, 1, 1); INSERT INTO part_1 VALUES (2, 2.5, 2, 2, 2); CREATE TABLE unread (id INT PRIMARY KEY)",
    )?;
    fixture.target.run(
        "CREATE TABLE ods_whole (ID BIGINT PRIMARY KEY, V DECIMAL(9,3), new_name INT, is_deleted INT);
         INSERT INTO ods_whole VALUES (1, 1.5, 1, 0), (2, 2.5, 2, 0), (3, 0, 0, 1)",
    )?;
    let source = json!({"column.exclude.list": r".*\.secret"});
    let sink = json!({
        "topics.regex": ".*part.*", "table-name": "ods_{topic}", "columns": "id, v, secret, new_name", "write.mode": "soft-delete",
        "transforms": "route, rename",
        "transforms.route.type": "RegexRouter", "transforms.route.regex": ".*", "transforms.route.replacement": "whole",
        "transforms.rename.type": "ReplaceField", "transforms.rename.renames": "old_name:new_name",
    });
    assert_eq!(differences(&fixture, source.clone(), sink.clone())?, [""; 0]);
    fixture
        .target
        .run("UPDATE ods_whole SET is_deleted = 1 WHERE id = 1; UPDATE ods_whole SET new_name = 0 WHERE id = 2")?;
    assert_eq!(
        differences(&fixture, source, sink.clone())?,
        ["ID=1: missing from the target", "ID=2: differs in new_name"]
    );
    let (code, output) = verify(&fixture.source_config(json!({})), &fixture.sink_config(sink), &[])?;
    assert_eq!(code, 1);
    assert_mentions(&output, &["NOT COMPARED", "no column secret"]);
    Ok(())
}

#[test]
fn keys_that_sort_differently_and_tables_with_no_key_are_compared() -> Result<()> {
    let rows = format!(
        "INSERT INTO t SELECT CONCAT(IF(n % 2, 'a', 'B'), n), n % 3 FROM {}; CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1), (1), (2), (2)",
        numbers(7000)
    );
    let mut fixture = Fixture::new("DO 0")?;
    for (sql, collation) in [(&mut fixture.source, "general_ci"), (&mut fixture.target, "bin")] {
        sql.run(&format!(
            "CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_{collation}, n INT, PRIMARY KEY (k, n)); {rows}"
        ))?;
    }
    assert_eq!(differences(&fixture, json!({}), json!({}))?, [""; 0]);
    fixture
        .target
        .run("DELETE FROM t WHERE k = 'B4000'; UPDATE bag SET v = 3 WHERE v = 2")?;
    let found = differences(&fixture, json!({}), json!({}))?;
    assert_eq!(
        (&*found[0], found.len()),
        ("k='B4000', n=1: missing from the target", 2)
    );
    assert_mentions(&found[1], &["4 rows", "not the same"]);
    Ok(())
}

#[test]
fn a_difference_that_is_only_lag_is_not_reported() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)")?;
    fixture.target.run("UPDATE t SET v = 2")?;
    let source = crate::query::config(&fixture, json!({}));
    let sink = fixture.sink_config_for(&fixture.servers.mysql, json!({}));
    let read_count_query = format!(
        "SELECT IFNULL(SUM(count_star), 0) FROM performance_schema.table_io_waits_summary_by_table WHERE object_schema = '{}'",
        fixture.name
    );
    let before: u64 = fixture.source.value(&read_count_query)?;
    std::thread::scope(|scope| {
        let verifying = scope.spawn(|| verify(&source, &sink, &["--lag", "100"]));
        wait_for("verify to read the table again", || {
            ensure!(
                fixture.source.value::<u64>(&read_count_query)? > before + 8,
                "the table has had too few reads"
            );
            Ok(())
        })?;
        fixture.source.run("UPDATE t SET v = 2")?;
        let (code, output) = verifying.join().unwrap()?;
        assert_eq!(
            (code, output.trim()),
            (0, &*format!("same {0}.t -> {0}.t: 1 rows", fixture.name))
        );
        Ok(())
    })
}

#[test]
fn values_of_other_types_are_the_same_only_if_nothing_has_changed_them() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Direct,
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), code VARCHAR(9), bits VARCHAR(9), j JSON, f FLOAT, day DATE);
         INSERT INTO t SELECT n, 'user1234', '42', '5', JSON_ARRAY(1.5), 0.1, '2026-01-02'
         FROM (SELECT 1 n UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6) numbers;
         UPDATE t SET code = '042' WHERE id = 3; UPDATE t SET bits = 'BQ==' WHERE id = 4;
         UPDATE t SET j = JSON_ARRAY(1.50000000000000000001) WHERE id = 5;
         CREATE TABLE keyed (k VARCHAR(9) PRIMARY KEY); INSERT INTO keyed VALUES ('user1234'), ('same')",
    )?;
    fixture.target.run(
        "CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, name VARBINARY(9), code INT, bits BIT(8), j JSON, f DOUBLE, day DATETIME);
         INSERT INTO t SELECT n, 'user1234', 42, 5, '[1.5]', 0.10000000149011612, '2026-01-02'
         FROM (SELECT 1 n UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6) numbers;
         UPDATE t SET name = FROM_BASE64('user1234') WHERE id = '2'; UPDATE t SET f = 0.1 WHERE id = '6';
         CREATE TABLE keyed (k VARBINARY(9) PRIMARY KEY); INSERT INTO keyed VALUES (FROM_BASE64('user1234')), ('same')",
    )?;
    let expected = [
        "id=2: differs in name",
        "id=3: differs in code",
        "id=4: differs in bits",
        "id=5: differs in j",
        "id=6: differs in f",
        "k='user1234': missing from the target",
        "k=x'bac7abd76df8': only in the target",
    ];
    assert_eq!(differences(&fixture, json!({}), json!({}))?, expected);
    Ok(())
}
