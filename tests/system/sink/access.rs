//! TLS, and the login to a tenant in Oracle mode. No such tenant can run here, so the relay stands in for its handshake.

use tidewire_relay::Relay;
use tidewire_testbed::{Database, Proxy};

use super::*;

#[test]
fn tls_is_asked_for_in_the_url_or_by_options() -> Result<()> {
    let mut fixture = Fixture::new(TABLE)?;
    let topic = fixture.topic("t");
    let worker = fixture.worker()?;
    let server = fixture.servers.mysql.clone();
    fixture.source.run(&format!(
        "CREATE USER {0} REQUIRE SSL; GRANT ALL ON {0}.* TO {0}",
        fixture.name
    ))?;
    let authority =
        json!({"database.ssl.ca": format!("{}/ca.pem", fixture.source.value::<String>("SELECT @@datadir")?)});
    let config = |server: &Database, parameters: &str, more: Value| {
        let url = format!("{}?{parameters}", server.jdbc_url(&fixture.name));
        fixture.sink_config_for(server, with(json!({"url": url, "username": fixture.name}), more))
    };
    assert_mentions(
        &validation_error(&worker, &config(&server, "useSSL=false", json!({})), "password")?,
        &["Access denied"],
    );
    assert_mentions(
        &validation_error(&worker, &config(&server, "sslMode=VERIFY_CA", json!({})), "url")?,
        &["TLS"],
    );

    // The login to an Oracle-mode tenant has its own code to start TLS, and sends a password only by
    // `mysql_native_password`. MySQL takes the Oracle-mode capability flag for another flag, so it accepts the login and then
    // understands no query.
    let proxy = Proxy::start(&server)?;
    let other = format!("{}_sha", fixture.name);
    server.connect()?.run(&format!(
        "CREATE USER {other} IDENTIFIED WITH caching_sha2_password BY 'pw'"
    ))?;
    for (more, key, cause) in [
        (json!({}), "url", "certificate"),
        (
            with(authority.clone(), json!({"username": other, "password": "pw"})),
            "url",
            "another method",
        ),
        (authority.clone(), "password", "Malformed communication packet"),
    ] {
        proxy.refuse_once(1235, "Oracle tenant for current client driver is not supported");
        assert_mentions(
            &validation_error(&worker, &config(&proxy.database, "sslMode=VERIFY_CA", more), key)?,
            &[cause],
        );
    }

    fixture.kafka.create_topic(&topic, 1)?;
    fixture.kafka.produce(&topic, [insert(json!({"id": 1}))])?;
    worker
        .rest
        .create(&fixture.sink_name(), &config(&server, "sslMode=VERIFY_CA", authority))?;
    wait_for_rows(&mut fixture.source, "SELECT id FROM t", &["1"])?;
    fixture.source.run(&format!("DROP USER {}, {other}", fixture.name))
}

#[test]
fn the_sink_the_query_source_and_lookup_log_in_to_a_tenant_in_oracle_mode() -> Result<()> {
    let fixture = Fixture::new(TABLE)?;
    let relay = Relay::start(&fixture.servers.oceanbase, &fixture.servers.mysql, &fixture.name)?;
    let worker = fixture.worker()?;
    relay.set(|faults| faults.is_oracle_mode = true)?;
    assert_mentions(&format!("{:#}", relay.database.connect().err().unwrap()), &["1235"]);

    // The offsets table cannot be opened here, because that needs Oracle's data dictionary.
    let sink = fixture.sink_config_for(&relay.database, json!({"delivery.guarantee": "at-least-once"}));
    assert_mentions(
        &validation_error(&worker, &with(sink.clone(), json!({"password": "wrong"})), "password")?,
        &["Access denied"],
    );
    worker.rest.create(&fixture.sink_name(), &sink)?;
    worker.rest.wait_for_state(&fixture.sink_name(), "RUNNING")?;

    // The engine behind the relay has no Oracle data dictionary. Its error shows that each plugin logged in and queried one.
    let login =
        json!({"url": sink["url"], "username": sink["username"], "password": sink["password"], "table-name": "t"});
    let lookup = with(login.clone(), json!({"type": "Lookup", "on": "id"}));
    let lookup = lookup
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (format!("transforms.l.{key}"), value.clone()));
    for (config, key) in [
        (with(sink.clone(), json!({"table-name": "t"})), "url"),
        (with(login, json!({"connector.class": "oceanbase-query"})), "table-name"),
        (
            with(
                with(sink.clone(), json!({"transforms": "l"})),
                Value::Object(lookup.collect()),
            ),
            "transforms.l.table-name",
        ),
    ] {
        assert_mentions(&validation_error(&worker, &config, key)?, &["No database selected"]);
    }
    Ok(())
}

#[test]
fn oracle_modes_timeouts_are_retried_and_its_own_types_are_refused_in_a_query() -> Result<()> {
    let fixture = Fixture::new(TABLE)?;
    let relay = Relay::start(&fixture.servers.oceanbase, &fixture.servers.mysql, &fixture.name)?;
    let worker = fixture.worker()?;
    relay.set(|faults| faults.is_oracle_mode = true)?;
    let sink = fixture.sink_config_for(&relay.database, json!({}));
    let source = json!({
        "connector.class": "oceanbase-query", "url": sink["url"], "username": sink["username"],
        "password": sink["password"], "query": "SELECT at FROM t", "mode": "bulk", "table-name": "t"});
    let refusal = || format!("{:?}", worker.rest.create("source", &source));
    let of_type = refusal();
    relay.set(|faults| faults.refuses_queries = Some(("WHERE 1 = 0", 4012)))?;
    // Only a transient error has this remedy.
    assert_mentions(&refusal(), &["-4012", "If the error continues"]);
    assert_mentions(&of_type, &["type 202", "TO_CHAR"]);
    Ok(())
}

#[test]
fn a_server_may_refuse_the_short_timeout_for_idle_transactions() -> Result<()> {
    let mut fixture = Fixture::new(TABLE)?;
    let relay = Relay::start(&fixture.servers.oceanbase, &fixture.servers.mysql, &fixture.name)?;
    relay.set(|faults| faults.refuses_queries = Some(("ob_trx_idle_timeout = 10000000", 1231)))?;
    fixture.source.run("INSERT INTO t (id) VALUES (1)")?;
    let worker = fixture.capture(json!({}))?;
    let sink = fixture.sink_config_for(&relay.database, json!({}));
    worker.rest.create(&fixture.sink_name(), &sink)?;
    assert_eq!(fixture.converge(&worker, "SELECT id FROM t")?, 1);
    assert!(relay.refused_queries() > 0);
    Ok(())
}
