//! Serves one client's connection. It answers what the Binlog Service would answer, and forwards the rest.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use crate::binlog::dump::{self, BY_GTIDS, BY_POSITION};
use crate::binlog::state::{Shared, State};
use crate::wire::{Answer, number, read_packet, write_packet};

const COM_QUERY: u8 = 0x03;
const COM_REGISTER_SLAVE: u8 = 0x15;
const COM_STMT_PREPARE: u8 = 0x16;
const CLIENT_SSL: u64 = 1 << 11;
const CLIENT_DEPRECATE_EOF: u64 = 1 << 24;
const CLIENT_SUPPORT_ORACLE_MODE: u64 = 1 << 27;
const STATUS_ORACLE_MODE: u8 = 4;
/// The type code of a TIMESTAMP in Oracle mode, which MySQL does not have.
const ORACLE_TIMESTAMP: u8 = 202;

struct ClientConnection<'a> {
    client: &'a TcpStream,
    server: &'a TcpStream,
    shared: &'a Shared,
    has_eof_packets: bool,
    heartbeat: Duration,
}

pub fn serve(client: TcpStream, shared: &Shared) -> io::Result<()> {
    let server = TcpStream::connect((&*shared.database.host, shared.database.port))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let mut link = ClientConnection {
        client: &client,
        server: &server,
        shared,
        has_eof_packets: true,
        heartbeat: Duration::from_millis(100),
    };
    link.handshake()?;
    thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut &server, &mut &client), client.shutdown(Shutdown::Both)));
        let outcome = link.relay_commands();
        let _ = server.shutdown(Shutdown::Both);
        outcome
    })
}

impl ClientConnection<'_> {
    fn handshake(&mut self) -> io::Result<()> {
        let (sequence, greeting) = read_packet(&mut self.server)?;
        let mut rest = greeting
            .splitn(2, |&byte| byte == 0)
            .last()
            .unwrap_or_default()
            .to_vec();
        rest[14] &= !(CLIENT_SSL >> 8) as u8;
        let offered = number(&rest[13..15]) | number(&rest[18..20]) << 16;
        write_packet(&mut self.client, sequence, &[b"\x0a5.6.25\0", &rest[..]].concat())?;

        let (sequence, mut login) = read_packet(&mut self.client)?;
        self.has_eof_packets = offered & number(&login[..4]) & CLIENT_DEPRECATE_EOF == 0;
        let end_at = |marks: &[u8]| 32 + login[32..].iter().position(|byte| marks.contains(byte)).unwrap_or(0);
        login.drain(end_at(b"@\0")..end_at(b"\0"));
        if !self.shared.state().faults.is_oracle_mode {
            return write_packet(&mut self.server, sequence, &login);
        }
        if number(&login[..4]) & CLIENT_SUPPORT_ORACLE_MODE == 0 {
            let refusal = b"\xff\xd3\x04#0A000Oracle tenant for current client driver is not supported";
            return write_packet(&mut self.client, sequence + 1, refusal)
                .and(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        // The bit is cleared, because MySQL would take it to mean query attributes.
        login[3] &= !(CLIENT_SUPPORT_ORACLE_MODE >> 24) as u8;
        write_packet(&mut self.server, sequence, &login)?;
        let (sequence, mut login_result) = read_packet(&mut self.server)?;
        if login_result[0] == 0 {
            login_result[3] |= STATUS_ORACLE_MODE;
        }
        write_packet(&mut self.client, sequence, &login_result)
    }

    fn relay_commands(&mut self) -> io::Result<()> {
        loop {
            let (sequence, packet) = read_packet(&mut self.client)?;
            let is_answered = match packet.split_first() {
                // Only the first packet of a command begins with the command's code.
                _ if sequence != 0 => false,
                Some((&(BY_POSITION | BY_GTIDS), _)) => {
                    return dump::serve(self.client, &packet, self.heartbeat, self.shared);
                }
                Some((&COM_REGISTER_SLAVE, _)) => Answer::new(self.client).ok().map(|()| true)?,
                Some((&(COM_QUERY | COM_STMT_PREPARE), text)) => self.intercept(&String::from_utf8_lossy(text))?,
                _ => false,
            };
            if !is_answered {
                write_packet(&mut self.server, sequence, &packet)?;
            }
        }
    }

    /// Answers `query` if the service or a fault would, and returns whether it has done so.
    fn intercept(&mut self, query: &str) -> io::Result<bool> {
        let numbers_after = |mark: &'static str| {
            query
                .split(mark)
                .skip(1)
                .filter_map(|rest| rest.split([' ', ',']).next()?.parse::<u64>().ok())
        };
        self.heartbeat = numbers_after("@master_heartbeat_period = ")
            .next()
            .map_or(self.heartbeat, Duration::from_nanos);
        self.hold(query);

        let mut answer = Answer::new(self.client);
        let lower = query.to_lowercase().replace("@@global.", "@@");
        let mut state = self.shared.state();
        if let Some((_, code)) = state.faults.refuses_queries.filter(|(text, _)| query.contains(text)) {
            state.refused_queries += 1;
            let outcome = if state.faults.is_oracle_mode {
                answer.error(
                    600,
                    &format!("OBE-00600: internal error code, arguments: -{code}, Refused"),
                )
            } else {
                answer.error(code, "Refused")
            };
            return outcome.map(|()| true);
        } else if state.faults.is_oracle_mode && lower.starts_with("alter session set current_schema") {
            return answer.ok().map(|()| true);
        } else if state.faults.is_oracle_mode && lower.ends_with(") q where 1 = 0") {
            return answer
                .typed_table(&["AT"], ORACLE_TIMESTAMP, &[], self.has_eof_packets)
                .map(|()| true);
        } else if numbers_after("AS OF SNAPSHOT ").any(|scn| scn <= state.faults.undo_begins) {
            return answer
                .error(4138, "Request to read too old versioned data")
                .map(|()| true);
        } else if lower == "show binary log status" {
            return answer
                .error(1064, "You have an error in your SQL syntax")
                .map(|()| true);
        } else if lower.contains("'ob_compatibility_mode'") && state.faults.is_oracle_mode {
            let row = vec!["ob_compatibility_mode".into(), "ORACLE".into()];
            return answer
                .table(&["Variable_name", "Value"], &[row], self.has_eof_packets)
                .map(|()| true);
        } else if status(&lower, &state).is_none() {
            return Ok(false);
        }
        let is_prompt = state.faults.lag.is_zero();
        drop(state);
        if is_prompt {
            self.shared.catch_up().map_err(io::Error::other)?;
        }

        let mut state = self.shared.state();
        state.status_queries += 1;
        if state
            .faults
            .closes_on_status_query
            .is_some_and(|nth| state.status_queries.is_multiple_of(nth))
        {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        match status(&lower, &state) {
            Some((columns, rows)) if !state.faults.answers_status_with_ok => {
                answer.table(&columns, &rows, self.has_eof_packets)?
            }
            _ => answer.ok()?,
        }
        Ok(true)
    }

    fn hold(&self, query: &str) {
        let is_held = |state: &mut State| {
            !state.is_closed
                && state
                    .faults
                    .holds_queries
                    .as_ref()
                    .is_some_and(|text| query.contains(text))
        };
        let mut state = self.shared.state();
        state.queries_held += 1;
        self.shared
            .changed
            .wait_while(state, is_held)
            .expect("a thread panicked with this lock")
            .queries_held -= 1;
    }
}

/// Returns the columns and rows of a query that the service answers. For a SELECT it answers only the first item, and
/// ignores any alias.
fn status<'a>(query: &'a str, State { log, faults, .. }: &State) -> Option<(Vec<&'a str>, Vec<Vec<String>>)> {
    if query == "show master status" {
        let file = log.current();
        let none = String::new;
        let columns = vec![
            "File",
            "Position",
            "Binlog_Do_DB",
            "Binlog_Ignore_DB",
            "Executed_Gtid_Set",
        ];
        return Some((
            columns,
            vec![vec![
                file.name(),
                file.size().to_string(),
                none(),
                none(),
                log.executed(),
            ]],
        ));
    } else if query == "show binary logs" {
        let files = log.files.iter().filter(|file| file.number <= log.current().number);
        return Some((
            vec!["Log_name", "File_size"],
            files.map(|file| vec![file.name(), file.size().to_string()]).collect(),
        ));
    }
    let variable = query.strip_prefix("select ")?.split([' ', ',']).next()?;
    let value = match variable {
        "@@gtid_executed" => log.executed(),
        "@@gtid_purged" => log.purged(),
        "@@version" => faults.version?.into(),
        "@@gtid_mode" => "ON".into(),
        "@@server_id" => "1147473732".into(),
        "@@server_uuid" => "0c0c0c0c-0c0c-0c0c-0c0c-0c0c0c0c0c0c".into(),
        _ => return None,
    };
    Some((vec![variable], vec![vec![value]]))
}
