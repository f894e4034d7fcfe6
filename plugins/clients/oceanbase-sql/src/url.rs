//! A server's address, as Flink's options give it.

use std::time::Duration;

use tidewire_sdk::{Config, Definition, Kind, Opt, OptionValue, Result};

use crate::{Login, PASSWORD, USERNAME};

pub const URL: Opt<JdbcUrl> =
    Opt::new("url", "The server, as `jdbc:mysql://host:port/database` or `jdbc:oceanbase://...`.").required();

pub struct JdbcUrl(mysql_async::Opts);

impl OptionValue for JdbcUrl {
    const KIND: Kind = Kind::Text;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected jdbc:mysql://host:port/database";
        let (scheme, rest) = text.trim().split_once("://").ok_or(EXPECTED)?;
        let (address, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        if !matches!(scheme.to_lowercase().trim_start_matches("jdbc:"), "mysql" | "oceanbase") {
            return Err(EXPECTED.into());
        }
        // The others tune Java's driver, and mean nothing here.
        for (key, value) in parameters.to_lowercase().split('&').filter_map(|pair| pair.split_once('=')) {
            match (key, value) {
                ("usessl" | "requiressl", "true") | ("sslmode", "required" | "verify_ca" | "verify_identity") => {
                    return Err("it asks for TLS, which is not supported".into());
                }
                ("user" | "password", _) => {
                    return Err("give the login as username and password, not in the URL".into());
                }
                _ => {}
            }
        }
        let options = mysql_async::Opts::from_url(&format!("mysql://{address}")).ok();
        options.filter(|options| options.user().is_none()).map(Self).ok_or(EXPECTED.into())
    }
}

impl Login {
    /// From the options [`URL`], [`USERNAME`] and [`PASSWORD`]. Also returns the URL's database.
    pub fn from_url(config: &Config) -> Result<(Self, Option<String>)> {
        let JdbcUrl(url) = config.get(&URL)?;
        let login = Self {
            host: url.ip_or_hostname().to_owned(),
            port: url.tcp_port(),
            user: config.get(&USERNAME)?,
            password: config.optional(&PASSWORD)?.unwrap_or_default(),
            timeout: Duration::from_secs(30),
            tls: Default::default(),
        };
        Ok((login, url.db_name().map(str::to_owned)))
    }
}
