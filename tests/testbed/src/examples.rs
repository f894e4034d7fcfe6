//! The connectors of `config-examples/`, pointed at the testbed, and the table that they copy.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Endpoints;

const ORDERS: &str = include_str!("../../bench/orders.sql");

/// Creates `database`, with an empty `orders` table, on a server.
pub fn create_orders(sql: &mut crate::Sql, database: &str) -> Result<()> {
    sql.run(&format!("CREATE DATABASE {database}; USE {database}"))?;
    sql.run_script(ORDERS)
}

/// The bodies to POST for the source and the sink. They copy `shop.orders`.
pub fn example_connectors(servers: &Endpoints) -> Result<[Value; 2]> {
    let mut source: Value = serde_json::from_str(include_str!("../../../config-examples/orders-source.json"))?;
    let mut sink: Value = serde_json::from_str(include_str!("../../../config-examples/orders-sink.json"))?;
    source["config"]["hostname"] = json!(servers.mysql.host);
    source["config"]["port"] = json!(servers.mysql.port);
    sink["config"]["url"] = json!(servers.oceanbase.jdbc_url("shop"));
    for (body, server) in [(&mut source, &servers.mysql), (&mut sink, &servers.oceanbase)] {
        body["config"]["username"] = json!(server.user);
        body["config"]["password"] = json!(server.password);
    }
    Ok([source, sink])
}
