//! The connectors of `config-examples/`, pointed at the testbed, and the table that they copy.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::Endpoints;

const ORDERS: &str = include_str!("../../bench/orders.sql");

/// Creates `database`, with an empty `orders` table, on a server.
pub fn create_orders(sql: &mut crate::Sql, database: &str) -> Result<()> {
    sql.run(&format!("CREATE DATABASE {database}; USE {database}"))?;
    sql.run_script(ORDERS)
}

/// The statement that creates `<table>$<family>`, with `more` after its columns.
pub fn create_family(name: &str, more: &str) -> String {
    format!(
        "CREATE TABLE `{name}` (K VARBINARY(1024), Q VARBINARY(256), T BIGINT, V VARBINARY(65536), PRIMARY KEY (K, Q, T)) {more}"
    )
}

/// The body to POST that `config-examples/<name>.json` has. A source reads `servers.mysql`, and all else is on OceanBase.
pub fn example_connector(name: &str, servers: &Endpoints) -> Result<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../config-examples/{name}.json"));
    let mut body: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let is_source = body["config"]["hostname"].is_string();
    for (key, value) in body["config"].as_object_mut().into_iter().flatten() {
        let server = if is_source && !key.contains('.') { &servers.mysql } else { &servers.oceanbase };
        *value = match key.rsplit('.').next().unwrap_or_default() {
            "hostname" | "host" => json!(server.host),
            "tenant-name" => server.rpc_options("")?["tenant-name"].take(),
            "port" if !is_source => json!(server.rpc_port()?),
            "port" => json!(server.port),
            "username" => json!(server.user),
            "password" => json!(server.password),
            "url" => json!(server.jdbc_url(value.as_str().and_then(|url| url.rsplit('/').next()).unwrap_or_default())),
            _ => continue,
        };
    }
    Ok(body)
}

/// The source and the sink that copy `shop.orders`.
pub fn example_connectors(servers: &Endpoints) -> Result<[Value; 2]> {
    Ok([example_connector("orders-source", servers)?, example_connector("orders-sink", servers)?])
}
