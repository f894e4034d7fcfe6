//! The schema registry. An outage is an [`Error::Retry`], and a refusal is the fault of one schema.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use reqwest::{Certificate, Identity, Url};
use schema_registry_converter::async_impl::schema_registry::{SrSettings, perform_sr_call};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, SrCall};
use serde_json::json;
use tidewire_sdk::{Config, Definition, Error, Fault, Json, Kind, Opt, OptionValue, Result, Secret, Spec};

use crate::options::conflict;

pub const URL: Opt<Vec<String>> =
    Opt::new("schema.registry.url", "The registry's Confluent API. Several, with commas between, are tried in turn.")
        .required();
const LOGIN: Opt<Secret> = Opt::new("basic.auth.user.info", "`user:password`, for HTTP basic authentication.");
const LOGIN_SOURCE: Opt<&str> =
    Opt::choice("basic.auth.credentials.source", &["USER_INFO"], "As in Confluent's converter.");
const AUTHORITIES: Opt<String> = Opt::new(
    "schema.registry.ssl.truststore.location",
    "A PEM file of the authorities to trust. By default, the system's.",
);
const KEYSTORE: Opt<String> =
    Opt::new("schema.registry.ssl.keystore.location", "A PKCS #12 file with the client's certificate and key.");
const KEYSTORE_PASSWORD: Opt<Secret> = Opt::new("schema.registry.ssl.keystore.password", "That file's password.");
const AUTO_REGISTER: Opt<bool> =
    Opt::new("auto.register.schemas", "If false, a writer's schemas must be in the registry already.").default("true");
const KEY_SUBJECTS: Opt<Strategy> = Opt::new(
    "key.subject.name.strategy",
    "`TopicNameStrategy`, `RecordNameStrategy` or `TopicRecordNameStrategy`, with or without its Java package.",
)
.default("TopicNameStrategy");
const VALUE_SUBJECTS: Opt<Strategy> =
    Opt::new("value.subject.name.strategy", "The same, for values.").default("TopicNameStrategy");

const PATIENCE: Duration = Duration::from_secs(15);
const FILE_BYTES: u64 = 4 << 20;
const SCHEMA_BYTES_KEPT: usize = 8 << 20;

pub fn declare(spec: Spec) -> Spec {
    spec.option(&URL)
        .option(&LOGIN)
        .option(&LOGIN_SOURCE)
        .option(&AUTHORITIES)
        .option(&KEYSTORE)
        .option(&KEYSTORE_PASSWORD)
        .option(&AUTO_REGISTER)
        .option(&KEY_SUBJECTS)
        .option(&VALUE_SUBJECTS)
}

#[derive(Clone, Copy, Default)]
enum Strategy {
    #[default]
    Topic,
    Record,
    TopicRecord,
}

impl OptionValue for Strategy {
    const KIND: Kind = Kind::Text;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().rsplit('.').next() {
            Some("topicnamestrategy") => Ok(Self::Topic),
            Some("recordnamestrategy") => Ok(Self::Record),
            Some("topicrecordnamestrategy") => Ok(Self::TopicRecord),
            _ => Err("expected TopicNameStrategy, RecordNameStrategy or TopicRecordNameStrategy".into()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

#[derive(Clone, Copy)]
pub enum Side {
    Key,
    Value,
}

/// The default has no server.
#[derive(Default)]
pub struct Registry {
    /// One for each address.
    servers: Vec<(String, SrSettings)>,
    registers: bool,
    /// By [`Side`].
    strategies: [Strategy; 2],
    /// By subject and text.
    ids: HashMap<(String, String), u32>,
    kept_bytes: usize,
}

impl Registry {
    /// It reads files, and does not touch the network.
    pub fn new(config: &Config) -> Result<Self> {
        let mut servers = Vec::new();
        for typed in config.get(&URL)? {
            let url = Url::parse(&typed).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.ok_or_else(|| conflict(URL.name(), "expected a URL such as http://registry:8081"))?;
            if !url.username().is_empty() || url.password().is_some() {
                return Err(conflict(
                    URL.name(),
                    "it has a login, which could be logged. Move that to basic.auth.user.info",
                ));
            }
            let address = url.as_str().trim_end_matches('/').to_owned();
            servers.push((address.clone(), settings(address, config)?));
        }
        if servers.is_empty() {
            return Err(conflict(URL.name(), "expected a URL such as http://registry:8081"));
        }
        let strategies = [config.get(&KEY_SUBJECTS)?, config.get(&VALUE_SUBJECTS)?];
        Ok(Self { servers, registers: config.get(&AUTO_REGISTER)?, strategies, ids: HashMap::new(), kept_bytes: 0 })
    }

    /// Asks once for each schema and subject.
    pub async fn id_of(&mut self, topic: &str, side: Side, schema: &Json) -> Result<Result<u32, Fault>> {
        let name = |member: &str| schema[member].as_str().unwrap_or_default();
        let (record, side_name) = (format!("{}.{}", name("namespace"), name("name")), ["key", "value"][side as usize]);
        let subject = match self.strategies[side as usize] {
            Strategy::Topic => format!("{topic}-{side_name}"),
            Strategy::Record => record,
            Strategy::TopicRecord => format!("{topic}-{record}"),
        };
        let entry = (subject, schema.to_string());
        if let Some(&id) = self.ids.get(&entry) {
            return Ok(Ok(id));
        }
        let (subject, body) = (&entry.0, &json!({"schema": entry.1}).to_string());
        let call = if self.registers { SrCall::PostNew(subject, body) } else { SrCall::PostForVersion(subject, body) };
        let id = match self.call(call).await? {
            Ok(RawRegisteredSchema { id: Some(id), .. }) => id,
            Ok(_) => return Err(Error::stop("the schema registry gave no id", "Correct schema.registry.url")),
            Err((status, why)) => {
                let remedy = match status {
                    409 => &format!(
                        "Lower the subject's compatibility, if its readers can take the change. If tables share the \
                         topic, set {side_name}.subject.name.strategy=TopicRecordNameStrategy"
                    ),
                    404 if !self.registers => "Register it, or set auto.register.schemas=true",
                    _ => "Check schema.registry.url, which for Apicurio ends in /apis/ccompat/v6",
                };
                return Ok(Err(Fault::new(
                    format!("the schema registry refused a schema for {subject}: {why}"),
                    remedy,
                )));
            }
        };
        if self.kept_bytes > SCHEMA_BYTES_KEPT {
            (self.ids, self.kept_bytes) = Default::default();
        }
        self.kept_bytes += entry.1.len();
        self.ids.insert(entry, id);
        Ok(Ok(id))
    }

    pub async fn schema_of(&self, id: SchemaId) -> Result<Result<String, Fault>> {
        let (name, answer) = match id {
            SchemaId::Number(number) => (number.to_string(), self.call(SrCall::GetById(number)).await?),
            SchemaId::Guid(bytes) => {
                let guid = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-");
                let answer = self.call(SrCall::GetByGuid(&guid)).await?;
                (guid, answer)
            }
        };
        Ok(match answer {
            Ok(RawRegisteredSchema { schema: Some(text), schema_type, .. })
                if schema_type.as_ref().is_none_or(|ty| ty == "AVRO") =>
            {
                Ok(text)
            }
            Ok(_) => Err(Fault::new(
                format!("its schema, {name}, is not in Avro"),
                "Set value.converter to the topic's format",
            )),
            Err((_, why)) => Err(Fault::new(
                format!("the schema registry does not give its schema, {name}: {why}"),
                "Set schema.registry.url to its producer's registry",
            )),
        })
    }

    /// Asks for a subject that is not there, which only a registry answers in so many words.
    pub async fn try_out(&self) -> Result<()> {
        const NO_SUCH_SUBJECT: &str = "40401";
        match self.call(SrCall::GetLatest("tidewire-check")).await? {
            Err((_, why)) if !why.contains(NO_SUCH_SUBJECT) => Err(Error::stop(
                format!("what answers there is no schema registry: {why}"),
                "Correct the URL, which for Apicurio ends in /apis/ccompat/v6",
            )),
            _ => Ok(()),
        }
    }

    /// The answer of the first server that has one. A refusal comes with its status.
    async fn call(&self, call: SrCall<'_>) -> Result<Result<RawRegisteredSchema, (u16, String)>> {
        let mut outages = Vec::new();
        for (address, settings) in &self.servers {
            let error = match perform_sr_call(settings, call).await {
                Ok(answer) => return Ok(Ok(answer)),
                Err(error) => error,
            };
            match status_of(&error) {
                Some(status @ (401 | 403)) => {
                    let cause = format!("the schema registry at {address} refused the login with status {status}");
                    return Err(Error::stop(cause, "Correct basic.auth.user.info, or grant that user the subject"));
                }
                Some(status @ 400..500) if !matches!(status, 408 | 429) => return Ok(Err((status, describe(&error)))),
                _ => outages.push(format!("the schema registry at {address} failed: {}", describe(&error))),
            }
        }
        Err(Error::retry(outages.join("; "), "Check that it is running, and schema.registry.url and its certificates"))
    }
}

/// The library has it only in its message.
fn status_of(error: &SRCError) -> Option<u16> {
    error.error.split_once("with status ")?.1.get(..3)?.parse().ok()
}

fn describe(error: &SRCError) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let root =
        root.map(|cause| format!(" ({:.600})", cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")));
    format!("{}{}", error.error, root.unwrap_or_default())
}

fn settings(address: String, config: &Config) -> Result<SrSettings> {
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    if let Some(pem) = file(config, &AUTHORITIES)? {
        let authorities = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
        client = client
            .tls_certs_only(authorities.ok_or_else(|| conflict(AUTHORITIES.name(), "expected certificates in PEM"))?);
    }
    if let Some(archive) = file(config, &KEYSTORE)? {
        let password = config.optional(&KEYSTORE_PASSWORD)?.unwrap_or_default();
        let identity = Identity::from_pkcs12_der(&archive, password.expose());
        client = client
            .identity(identity.map_err(|_| conflict(KEYSTORE.name(), "it is not PKCS #12, or the password is wrong"))?);
    }
    let mut settings = SrSettings::new_builder(address);
    if let Some(login) = config.optional(&LOGIN)? {
        let (user, password) =
            login.expose().split_once(':').ok_or_else(|| conflict(LOGIN.name(), "expected user:password"))?;
        settings.set_basic_authorization(user, Some(password));
    }
    settings
        .no_proxy()
        .set_timeout(PATIENCE)
        .build_with(client)
        .map_err(|error| conflict(URL.name(), &describe(&error)))
}

fn file(config: &Config, option: &Opt<String>) -> Result<Option<Vec<u8>>> {
    let read = |path: String| match std::fs::metadata(&path)? {
        found if found.is_file() && found.len() <= FILE_BYTES => std::fs::read(path),
        _ => Err(std::io::Error::other(format!("it is no file of up to {FILE_BYTES} bytes"))),
    };
    let contents = config.optional(option)?.map(read).transpose();
    contents.map_err(|error| conflict(option.name(), &format!("cannot read that file: {error}. Correct the path")))
}
