//! The worker's properties that concern its REST API.

use std::sync::LazyLock;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use regex::Regex;
use tidewire_sdk::{Finding, Opt, Spec};

use crate::{listeners, origins, users};

pub const MASKS: Opt<bool> = Opt::new(
    "rest.mask.passwords",
    "Whether configs are returned with their secrets masked, as they always are to a reader. Strimzi and Terraform \
     need them whole.",
)
.default("false");
pub const CLIENT_TIMEOUT: Opt<Duration> = Opt::new(
    "rest.client.timeout.ms",
    "How long a client may be idle, or take to send a request or to read an answer.",
)
.default("30s")
.range(100, 3_600_000);
pub const HEADERS: Opt<String> = Opt::new(
    "response.http.headers.config",
    "Headers for every answer, as in `add X-Frame-Options: DENY, \"set A: b, c\"`.",
);

pub fn spec() -> Spec {
    let mut spec = Spec::new("REST API", "More keys of `worker.properties`.");
    spec.options.extend(listeners::OPTIONS.iter().chain(users::OPTIONS).chain(origins::OPTIONS));
    // To pass over these, as over other unknown keys, would leave the API open.
    spec.refused.extend(
        ["rest.user*", "rest.auth*", "authentication.*"].map(|keys| (keys, "Set rest.user.<name>.password and .role")),
    );
    spec.option(&MASKS).option(&CLIENT_TIMEOUT).option(&HEADERS)
}

pub fn read_headers(rules: &str) -> Result<HeaderMap, Finding> {
    static ITEM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]*"|[^,\s][^,]*"#).expect("it is a regular expression"));
    let header = |rule: &str| {
        let (action, header) = rule.trim_matches('"').trim().split_once(' ')?;
        let (name, value) = header.split_once(':').filter(|_| ["add", "set"].contains(&&*action.to_lowercase()))?;
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok())
    };
    let unread =
        |rule| Finding::new(HEADERS.name(), format!("expected 'add NAME: VALUE' or 'set NAME: VALUE', not '{rule}'"));
    ITEM.find_iter(rules).map(|rule| header(rule.as_str()).ok_or_else(|| unread(rule.as_str()))).collect()
}
