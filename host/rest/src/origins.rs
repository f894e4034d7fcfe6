//! Keeps web pages from using a browser to reach the API.
//!
//! A browser names the page's origin in every request that can change anything. A page can also point its own host name
//! at this worker, and then counts as the same origin. It would have no password, so only an open API need care: there a
//! browser must use an address, or a name that is known to be the worker's.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tidewire_runtime::{ADVERTISED_HOST, Properties, machine_name};
use tidewire_sdk::{Definition, Finding, Opt};

const ORIGINS: Opt<Vec<String>> = Opt::new(
    "access.control.allow.origin",
    "Other origins whose pages may use it, such as `https://ui.example.com`, or `*`.",
);
const METHODS: Opt<Vec<String>> =
    Opt::new("access.control.allow.methods", "The methods that those may use.").default("GET,POST,HEAD");
pub const OPTIONS: &[Definition] = &[ORIGINS.definition, METHODS.definition];

pub struct Origins {
    allowed: Vec<String>,
    methods: Vec<String>,
    own_names: Vec<String>,
}

fn authority(origin: &str) -> &str {
    origin.split_once("://").map_or(origin, |(_, authority)| authority)
}

impl Origins {
    pub fn read(properties: &Properties) -> Result<Self, Finding> {
        let config = properties.config();
        let own_names = ["localhost".to_owned(), machine_name()].into_iter().chain(config.checked(&ADVERTISED_HOST)?);
        let allowed = config.checked(&ORIGINS)?.into_iter().flatten();
        Ok(Self {
            allowed: allowed.map(|origin| origin.trim_end_matches('/').to_lowercase()).collect(),
            methods: config.needed(&METHODS)?.iter().map(|method| method.to_uppercase()).collect(),
            own_names: own_names.map(|name| name.to_lowercase()).collect(),
        })
    }

    /// The headers that let a page of another origin see the answer, or why it gets none.
    pub fn admit(&self, method: &Method, headers: &HeaderMap, is_open: bool) -> Result<HeaderMap, String> {
        let text = |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or("?").to_lowercase());
        let (host, origin) = (text(header::HOST).unwrap_or_default(), text(header::ORIGIN));
        let is_browser = origin.is_some()
            || headers.contains_key(header::ACCEPT_LANGUAGE)
                && text(header::USER_AGENT).is_some_and(|agent| agent.starts_with("mozilla/"));
        if is_open && is_browser && !self.is_own(&host) {
            return Err(format!(
                "A browser may not reach this worker as {host:.100} while it has no users. Set rest.user.*, or add that to {}",
                ORIGINS.name()
            ));
        }
        let Some(origin) = origin.filter(|origin| authority(origin) != host) else { return Ok(HeaderMap::new()) };
        if !self.allowed.iter().any(|allowed| allowed == "*" || *allowed == origin) {
            return Err(format!("Pages of {origin:.100} may not use this API. To allow them, set {}", ORIGINS.name()));
        }
        if method != Method::OPTIONS && !self.methods.iter().any(|allowed| allowed == method.as_str()) {
            return Err(format!("Pages of other origins may not use {method}. To allow it, set {}", METHODS.name()));
        }
        let grants = [
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
            (header::ACCESS_CONTROL_ALLOW_METHODS, self.methods.join(",")),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "Accept,Authorization,Content-Type,X-Requested-With".into()),
            (header::VARY, "Origin".into()),
        ];
        Ok(grants.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?))).collect())
    }

    fn is_own(&self, host: &str) -> bool {
        let name = host.parse::<Authority>().map(|parsed| parsed.host().trim_matches(['[', ']']).to_owned());
        name.is_ok_and(|name| name.parse::<IpAddr>().is_ok() || self.own_names.contains(&name))
            || self.allowed.iter().any(|allowed| allowed == "*" || authority(allowed) == host)
    }
}
