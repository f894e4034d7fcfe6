//! The one place that decides which database errors may pass.

use mysql_async::DriverError::{
    CleartextPluginDisabled, MysqlOldPasswordDisabled, NoClientSslFlagFromServer, PacketTooLarge, UnknownAuthPlugin,
};
use mysql_async::Error as Driver;
use tidewire_sdk::Error;

pub fn server_code(error: &Driver) -> Option<u16> {
    match error {
        Driver::Server(error) => Some(error.code),
        _ => None,
    }
}

pub(crate) fn oracle_mode(address: &str) -> Error {
    Error::stop(
        format!("the tenant at {address} is in Oracle mode, which has no binlog"),
        "Use a tenant in MySQL mode. An Oracle-mode tenant can be read only by query, with oceanbase-query",
    )
}

/// Sorts an error from the server at `address`, and adds the remedy.
pub fn classify(address: &str, error: &Driver) -> Error {
    if let Driver::Driver(
        reason @ (UnknownAuthPlugin { .. } | CleartextPluginDisabled | MysqlOldPasswordDisabled | PacketTooLarge),
    ) = error
    {
        return Error::stop(
            format!("cannot talk to the database at {address}: {reason}"),
            "Use a login with mysql_native_password or caching_sha2_password, and rows under 1 GB",
        );
    }
    if let Driver::Driver(NoClientSslFlagFromServer) = error {
        return Error::stop(format!("the database at {address} does not offer TLS"), "Turn it on there");
    }
    let Driver::Server(answer) = error else {
        let mut cause: &dyn std::error::Error = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        if let Driver::Io(mysql_async::IoError::Tls(reason)) = error {
            return Error::retry(
                format!("TLS with the database at {address} failed: {reason}"),
                "Check the server's certificate and its host name, and the database.ssl options",
            );
        }
        return Error::retry(
            format!("cannot reach the database at {address}: {cause}"),
            "Check the host and port, and that the server is running",
        );
    };
    if ["ORA-", "OBE-", "Oracle tenant"].iter().any(|mark| answer.message.starts_with(mark)) {
        return oracle_mode(address);
    }
    let cause = format!("the database at {address} answered: {} (error {})", answer.message, answer.code);
    match answer.code {
        1045 | 1698 | 1862 | 3118 => Error::stop(cause, "Check the username and password"),
        1044 | 1142 | 1143 | 1227 => Error::stop(cause, "Grant the user that privilege"),
        1049 | 1146 => Error::stop(cause, "Create it, or correct its name in the config"),
        3159 => Error::stop(cause, "Set database.ssl.mode=required"),
        1153 => Error::stop(cause, "Raise the server's max_allowed_packet"),
        // Overload, shutdown, network, locks, a lost dump, a switch of primary, a killed query, a timeout.
        1021 | 1037..=1041 | 1053 | 1114 | 1135 | 1152 | 1158..=1161 | 1184 | 1203 | 1205 | 1213 | 1226 | 1236 | 1290 | 1317 | 1412
        | 1637 | 1836 | 1927 | 2006 | 2013 | 3024 | 3032 | 3101
        // OceanBase's own: its engine, its transactions, and a server that is starting or stopping.
        | 4000..=4999 | 6000..=6999 | 8000..=8999 => Error::retry(cause, "If it lasts, look at the server's health"),
        _ => Error::stop(cause, "Mend that on the server, then restart the task"),
    }
}
