//! The cluster's SQL port. It forwards each query to the engine, with the cluster's views written into it as tables.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::thread;

use tidewire_testbed::Database;

use super::release::TYPE_NUMBERS;
use super::state::{Shared, State, TENANT_ID};
use crate::wire::{read_packet, write_packet};

const COM_QUERY: u8 = 0x03;
const LOG_STAT: &str = "oceanbase.GV$OB_LOG_STAT";
const ALL_STREAMS: &str = "oceanbase.__all_ls";
const PARAMETERS: &str = "oceanbase.GV$OB_PARAMETERS";
const SYS_TENANT_ID: u64 = 1;

pub fn serve(mut client: &TcpStream, engine: &Database, shared: &Shared) -> io::Result<()> {
    let server = TcpStream::connect((&*engine.host, engine.port))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (sequence, greeting) = read_packet(&mut &server)?;
    write_packet(&mut client, sequence, &greeting)?;
    // The engine has one tenant, so the tenant is removed from the user's name.
    let (sequence, mut login) = read_packet(&mut client)?;
    let end_at = |marks: &[u8]| 32 + login[32..].iter().position(|byte| marks.contains(byte)).unwrap_or(0);
    let tenant = Vec::from_iter(login.drain(end_at(b"@\0")..end_at(b"\0")));
    write_packet(&mut &server, sequence, &login)?;
    let tenant_id = if tenant == b"@sys" { SYS_TENANT_ID } else { TENANT_ID };
    thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut &server, &mut { client }), client.shutdown(Shutdown::Both)));
        let outcome = forward_commands(client, &server, tenant_id, shared);
        let _ = server.shutdown(Shutdown::Both);
        outcome
    })
}

fn forward_commands(
    mut client: &TcpStream,
    mut server: &TcpStream,
    mut tenant_id: u64,
    shared: &Shared,
) -> io::Result<()> {
    loop {
        let (sequence, mut packet) = read_packet(&mut client)?;
        if sequence == 0
            && let Some((&COM_QUERY, text)) = packet.split_first()
            && let Ok(query) = std::str::from_utf8(text)
        {
            let query = match query.strip_prefix("ALTER SYSTEM CHANGE TENANT TENANT_ID = ") {
                Some(id) if tenant_id == SYS_TENANT_ID => {
                    tenant_id = id.parse().map_err(io::Error::other)?;
                    "DO 0".to_owned()
                }
                _ => rewrite(query, tenant_id, shared).map_err(io::Error::other)?,
            };
            packet = [&[COM_QUERY], query.as_bytes()].concat();
        }
        write_packet(&mut server, sequence, &packet)?;
    }
}

fn rewrite(query: &str, tenant_id: u64, shared: &Shared) -> anyhow::Result<String> {
    let mut query = query.replace("effective_tenant_id()", &tenant_id.to_string());
    if query.contains("'server_uuid'") {
        // Two simulated clusters share the engine, and are told apart by a port.
        query = query.replace("variable_value", &shared.state().ports[0].to_string());
    }
    if tenant_id != TENANT_ID {
        // The sys tenant's own catalogue has none of the user tenant's tables.
        return Ok(query.replace("oceanbase.__all_", "oceanbase.not_of_this_tenant_"));
    }
    if query.contains(LOG_STAT) || query.contains(ALL_STREAMS) {
        shared.catch_up()?;
        let mut state = shared.state();
        state.count("lookups of replicas");
        query = query.replace(LOG_STAT, &log_stat(&state));
        query = query
            .replace("ora_rowscn", "row_version")
            .replace(ALL_STREAMS, &all_streams(&state));
    }
    if query.contains(PARAMETERS) {
        query = query.replace(PARAMETERS, &parameters(&shared.state()));
    }
    // The engine's catalogue has no column for the tenant.
    query = query.replace("SELECT tenant_id FROM", "SELECT 0 FROM");
    for column in ["h.tenant_id", "x.tenant_id"] {
        query = query.replace(column, "0");
    }
    if query.contains("__all_column_history") {
        let cases = TYPE_NUMBERS.map(|(seekdb, full)| format!("WHEN {seekdb} THEN {full}"));
        query = query.replace(
            "data_type",
            &format!("CASE data_type {} ELSE data_type END", cases.join(" ")),
        );
    }
    if query.contains("version()") {
        query = query.replace("version()", &format!("'{}'", shared.state().version));
    }
    Ok(query)
}

fn table(name: &str, rows: Vec<String>) -> String {
    format!("(SELECT {}) {name}", rows.join(" UNION ALL SELECT "))
}

fn log_stat(state: &State) -> String {
    let mut rows = Vec::new();
    for (id, stream) in state.streams.iter().filter(|(_, stream)| !stream.is_hidden) {
        for (index, replica) in stream.replicas.iter().enumerate() {
            let groups = stream.groups_on(replica);
            let (Some(first), Some(last)) = (groups.first(), groups.last()) else {
                continue;
            };
            if stream.is_down || state.stopped_server == Some(replica.server) {
                continue;
            }
            let role = if index == 0 { "LEADER" } else { "FOLLOWER" };
            rows.push(format!(
                "{TENANT_ID} tenant_id, {id} ls_id, '127.0.0.1' svr_ip, {} svr_port, '{role}' role, {} begin_lsn, \
                 {} begin_scn, {} end_lsn, {} end_scn",
                state.ports[replica.server],
                first.lsn,
                first.scn.next_multiple_of(1000),
                last.lsn + last.bytes.len() as u64,
                last.scn
            ));
        }
    }
    // A view has no order.
    rows.reverse();
    table("log_stat", rows)
}

fn all_streams(state: &State) -> String {
    let mut rows = Vec::new();
    for (id, stream) in state.streams.iter().filter(|(_, stream)| !stream.is_hidden) {
        let status = match stream.ended_at {
            Some(_) => "DROPPED",
            None if stream.is_dropping => "DROPPING",
            None => "NORMAL",
        };
        let created = stream.create_scn;
        let changed = stream.ended_at.unwrap_or(created);
        rows.push(format!(
            "{id} ls_id, '{status}' status, {created} create_scn, {changed} row_version"
        ));
    }
    rows.push("999 ls_id, 'CREATE_ABORT' status, 1 create_scn, 1 row_version".into());
    table("all_ls", rows)
}

fn parameters(state: &State) -> String {
    let (methods, bypass) = if state.demands_tls {
        ("SSL_IO", "False")
    } else {
        ("ALL", "True")
    };
    let values = [
        ("rpc_server_authentication_method", methods),
        ("enable_rpc_authentication_bypass", bypass),
    ];
    table(
        "parameters",
        values
            .map(|(name, value)| format!("'{name}' name, '{value}' value"))
            .into(),
    )
}
