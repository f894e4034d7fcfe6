//! The one place that decides which database errors are transient.

use mysql_async::DriverError::{
    CleartextPluginDisabled, MysqlOldPasswordDisabled, NoClientSslFlagFromServer, PacketTooLarge, UnknownAuthPlugin,
};
use mysql_async::{Error as ClientError, ServerError};
use tidewire_sdk::Error;

/// How the remedy of an error about a missing privilege begins.
pub const GRANT_REMEDY: &str = "Grant the user that privilege";

/// The remedy for a query that returns a type which only Oracle mode has.
pub(crate) const ORACLE_TYPE_REMEDY: &str = "In Oracle mode, convert each TIMESTAMP, INTERVAL, FLOAT and NVARCHAR2 in \
                                             the query with TO_CHAR, and each RAW with RAWTOHEX";

/// In Oracle mode, every error that has no Oracle number is sent with this one. Its own number is in the message.
const ORACLE_INTERNAL_ERROR: u16 = 600;

/// Returns the server's error number, or `None` if the error did not come from the server.
pub fn server_code(error: &ClientError) -> Option<u16> {
    match error {
        ClientError::Server(answer) => Some(own_code(answer)),
        _ => None,
    }
}

/// Returns the error's number, which for `ORA-00600: internal error code, arguments: -4012, Timeout` is 4012.
fn own_code(answer: &ServerError) -> u16 {
    if answer.code == ORACLE_INTERNAL_ERROR
        && let Some((_, arguments)) = answer.message.split_once("arguments: -")
        && let Some(Ok(code)) = arguments.split(|c: char| !c.is_ascii_digit()).next().map(str::parse)
    {
        return code;
    }
    answer.code
}

/// Returns the number in an Oracle-mode message that begins with `ORA-00942`, `OBE-00942` or the like.
fn oracle_code(error: &ClientError) -> Option<u16> {
    let ClientError::Server(answer) = error else {
        return None;
    };
    answer
        .message
        .strip_prefix("ORA-")
        .or(answer.message.strip_prefix("OBE-"))?
        .get(..5)?
        .parse()
        .ok()
}

/// Whether the server refused a row because of the row's own values, so that other rows may still be written.
pub fn is_row_error(error: &ClientError) -> bool {
    let ClientError::Server(answer) = error else {
        return false;
    };
    match oracle_code(error) {
        Some(code) => {
            matches!(code, 1 | 1400 | 1401 | 1407 | 1426 | 1438 | 1461 | 1489 | 1704 | 1722 | 1830..=1899 | 2290..=2292)
                || matches!(code, 12899 | 14400 | 14402 | 20000..=20999 | 40441)
        }
        // These SQLSTATE classes are for data, constraints and triggers. The numbers are for errors that have no class
        // of their own: character sets, partitions, geometry, JSON and CHECK constraints.
        None => {
            ["22", "23", "45"].iter().any(|class| answer.state.starts_with(class))
                || matches!(
                    answer.code,
                    1118 | 1265 | 1300 | 1364 | 1366 | 1416 | 1526 | 1591 | 1735 | 3037 | 3105
                )
                || matches!(answer.code, 3140..=3158 | 3548 | 3616 | 3617 | 3643 | 3819 | 3988)
        }
    }
}

/// Whether this is one of OceanBase's general errors that a row's values can cause, such as an internal error, a buffer
/// that is too small or a failed check of a stored row. The server's state can cause them too, so they count as transient
/// until they have repeated for one row.
///
/// The other errors from 4000 to 4999 are about time, memory, disks and replicas. They can last for one partition of a
/// table while the others work, so that a good row would be taken for a bad one.
pub fn may_be_row_error(error: &ClientError) -> bool {
    matches!(
        server_code(error),
        Some(4000..=4003 | 4008 | 4014..=4022 | 4024 | 4031 | 4033 | 4034 | 4055..=4063 | 4070 | 4077)
            | Some(4105 | 4119 | 4120 | 4127 | 4150..=4152 | 4377)
    )
}

/// Whether [`classify`] made this error from the server's answer that the login lacks a privilege.
pub fn is_access_denied(error: &Error) -> bool {
    matches!(error, Error::Stop(fault) if fault.remedy.starts_with(GRANT_REMEDY))
}

/// Whether a table or a column that a statement names is not there.
pub fn is_missing(error: &ClientError) -> bool {
    match oracle_code(error) {
        Some(code) => matches!(code, 904 | 942),
        None => matches!(server_code(error), Some(1049 | 1054 | 1146)),
    }
}

/// Whether an Oracle-mode tenant has refused the login because the client did not announce support for that mode.
pub(crate) fn is_oracle_refusal(error: &ClientError) -> bool {
    matches!(error, ClientError::Server(answer) if answer.code == 1235 && answer.message.contains("Oracle tenant"))
}

pub(crate) fn oracle_mode_error(address: &str) -> Error {
    Error::stop(
        format!("the tenant at {address} is in Oracle mode, which has no binlog"),
        "Use a tenant in MySQL mode. An Oracle-mode tenant can be read only by query, with oceanbase-query",
    )
}

pub(crate) fn tls_error(address: &str, reason: impl std::fmt::Display) -> Error {
    Error::retry(
        format!("TLS with the database at {address} failed: {reason}"),
        "Check the server's certificate and its host name, and the database.ssl options. To go without TLS, set \
         database.ssl.mode=disabled",
    )
}

/// Classifies an error that came during a login, when some error numbers mean other things than they do later.
pub fn classify_login(address: &str, error: &ClientError) -> Error {
    const TENANT: &str = "On OceanBase the username is user@tenant, or user@tenant#cluster through the proxy";
    let classified = classify(address, error);
    let (Error::Stop(fault) | Error::Retry(fault)) = &classified;
    if oracle_code(error).is_some() {
        return classified;
    }
    match server_code(error) {
        Some(1045) => Error::stop(&fault.cause, format!("Check the username and password. {TENANT}")),
        // The proxy does not know the cluster (4669), or the server does not know the tenant (5157 and 5160).
        Some(4669) => Error::retry(&fault.cause, format!("Check the cluster's name. {TENANT}")),
        Some(5157 | 5160) => Error::stop(&fault.cause, format!("Check the tenant's name. {TENANT}")),
        Some(1130 | 1227) => Error::stop(
            &fault.cause,
            "This machine may not connect. Add its address to the tenant's ob_tcp_invited_nodes, or to the user's host",
        ),
        _ => classified,
    }
}

/// Decides whether an error from the server at `address` is transient, and adds the remedy.
pub fn classify(address: &str, error: &ClientError) -> Error {
    if let ClientError::Driver(UnknownAuthPlugin { .. } | CleartextPluginDisabled | MysqlOldPasswordDisabled) = error {
        return Error::stop(
            format!("the database at {address} asks for a kind of login that is not supported"),
            "Check the username, because MySQL can give this answer for an unknown user. The user needs \
             mysql_native_password or caching_sha2_password",
        );
    }
    if let ClientError::Driver(PacketTooLarge) = error {
        return Error::stop(
            format!("a packet is too large for the database at {address}"),
            "Keep rows under 1 GB",
        );
    }
    if let ClientError::Driver(NoClientSslFlagFromServer) = error {
        return Error::stop(
            format!("the database at {address} does not offer TLS"),
            "Turn on TLS on the server, or set database.ssl.mode=disabled",
        );
    }
    let ClientError::Server(answer) = error else {
        let mut cause: &dyn std::error::Error = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        if let ClientError::Io(mysql_async::IoError::Tls(reason)) = error {
            return tls_error(address, reason);
        }
        // The driver reports a type that only Oracle mode has as a failure of the connection.
        if let Some(code) = cause.to_string().strip_prefix("Unknown column type ") {
            return Error::stop(
                format!("the database at {address} returned a column of type {code}, which cannot be read"),
                ORACLE_TYPE_REMEDY,
            );
        }
        return Error::retry(
            format!("cannot reach the database at {address}: {cause}"),
            "Check the host and port, and that the server is running",
        );
    };
    let cause = format!(
        "the database at {address} answered: {} (error {})",
        answer.message, answer.code
    );
    match oracle_code(error) {
        Some(1017 | 28000 | 28001) => return Error::stop(cause, "Check the username and password"),
        Some(1031) => return Error::stop(cause, GRANT_REMEDY),
        // These are lock waits, a deadlock, a killed query, an expired snapshot, a changed table, and a transaction
        // that was rolled back.
        Some(54 | 60 | 1013 | 1466 | 1555 | 2049 | 8177 | 24761 | 25402 | 25405 | 30006) => {
            return Error::retry(cause, "If the error continues, check the server's health");
        }
        // OceanBase reports all its internal errors as ORA-00600. Those are classified below, by their own numbers.
        Some(code) if code != ORACLE_INTERNAL_ERROR => {
            return Error::stop(cause, "Fix that on the server, then restart the task");
        }
        _ => {}
    }
    match own_code(answer) {
        10102 => Error::retry(
            cause,
            "The proxy finds no running binlog instance for the tenant. If that lasts, check SHOW BINLOG INSTANCES on \
             the Binlog Service. If the tenant has none, create one, or set scan.log=redo",
        ),
        // These are the proxy's own errors, when it has lost a server or its request to one has failed.
        10001 | 10010..=10020 | 10022..=10024 | 10026 | 10101 | 10103 => {
            Error::retry(cause, "If the error continues, check the proxy and the servers behind it")
        }
        1045 | 1698 | 1862 | 3118 => Error::stop(cause, "Check the username and password"),
        1044 | 1142 | 1143 | 1227 => Error::stop(cause, GRANT_REMEDY),
        1049 | 1146 => Error::stop(cause, "Create it, or correct its name in the config"),
        3159 => Error::stop(cause, "Set database.ssl.mode=required"),
        1153 => Error::stop(cause, "Raise the server's max_allowed_packet"),
        // These are overload, shutdown, the network, locks, a lost binlog dump, a switch of primary, a killed query and
        // a timeout.
        1021 | 1037..=1041 | 1053 | 1114 | 1135 | 1152 | 1158..=1161 | 1184 | 1203 | 1205 | 1213 | 1226 | 1236 | 1290 | 1317 | 1412
        | 1637 | 1836 | 1927 | 2006 | 2013 | 3024 | 3032 | 3101
        // These ranges are OceanBase's storage engine, its transactions, and a server that is starting or stopping.
        | 4000..=4999 | 6000..=6999 | 8000..=8999
        // These errors of OceanBase's SQL layer are a killed query or session, a moved tenant or replica, running DDL,
        // and no free worker or lock.
        | 5065 | 5066 | 5150 | 5296 | 5345 | 5434 | 5627 | 5684 | 5827 | 5848 | 11048 | 13937 => {
            Error::retry(cause, "If the error continues, check the server's health")
        }
        _ => Error::stop(cause, "Fix that on the server, then restart the task"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_retried(code: u16, message: &str) -> bool {
        let answer = ServerError {
            code,
            message: message.into(),
            state: "HY000".into(),
        };
        matches!(classify("db", &ClientError::Server(answer)), Error::Retry(_))
    }

    fn in_oracle_mode(code: u16) -> String {
        format!("ORA-00600: internal error code, arguments: -{code}, Some text")
    }

    /// The numbers are from OceanBase's `ob_errno.def`, and its `ob_query_retry_ctrl.cpp` retries these.
    #[test]
    fn errors_that_oceanbase_retries_are_transient_in_both_modes() {
        for code in [
            4012, 4038, 4242, 4722, 5065, 5150, 5296, 5345, 5434, 5627, 5827, 6235, 8002, 13937,
        ] {
            assert!(is_retried(code, "try again"), "{code}");
            assert!(is_retried(600, &in_oracle_mode(code)), "{code}");
        }
    }

    #[test]
    fn permanent_errors_are_not_retried() {
        for code in [1064, 1146, 1235, 5157, 5269] {
            assert!(!is_retried(code, "no"), "{code}");
            assert!(!is_retried(600, &in_oracle_mode(code)), "{code}");
        }
    }
}
