//! A cluster's config server, which lists its root servers.

use std::fmt;
use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;
use tidewire_sdk::{Error, Result};

use crate::Address;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 1 << 20;

/// Its query may hold an access key, so only its host is ever shown.
#[derive(Clone)]
pub struct ConfigUrl(Url);

impl fmt::Debug for ConfigUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the config server at {}:{}",
            self.0.host_str().unwrap_or_default(),
            self.0.port_or_known_default().unwrap_or(0)
        )
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    code: u16,
    success: bool,
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    rs_list: Vec<Server>,
}

#[derive(Deserialize)]
struct Server {
    /// With the RPC port.
    address: String,
    sql_port: u16,
}

impl ConfigUrl {
    pub fn parse(text: &str) -> Option<Self> {
        Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).map(Self)
    }

    /// Their SQL addresses. There is at least one.
    pub(super) async fn servers(&self) -> Result<Vec<Address>> {
        let fetch = async {
            let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
            let (mut response, mut body) =
                (client.build()?.get(self.0.clone()).send().await?.error_for_status()?, Vec::new());
            while let Some(chunk) = response.chunk().await?.filter(|_| body.len() <= LONGEST_ANSWER) {
                body.extend(chunk);
            }
            reqwest::Result::Ok(body)
        };
        let remedy = "Set url to the cluster's obconfig_url";
        let body = fetch
            .await
            .map_err(|error| Error::retry(format!("cannot ask {self:?}: {}", error.without_url()), remedy))?;
        let answer = serde_json::from_slice::<Answer>(&body).ok().filter(|answer| answer.code == 200 && answer.success);
        let address = |server: Server| {
            let (host, _) = server.address.rsplit_once(':')?;
            Some(Address { host: host.trim_matches(['[', ']']).to_owned(), port: server.sql_port })
        };
        let servers =
            answer.and_then(|answer| answer.data?.rs_list.into_iter().map(address).collect::<Option<Vec<_>>>());
        servers
            .filter(|servers| !servers.is_empty())
            .ok_or_else(|| Error::retry(format!("{self:?} listed no root server"), remedy))
    }
}
