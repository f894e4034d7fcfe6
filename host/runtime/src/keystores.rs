//! Certificates and keys under Java's `ssl.*` names, as PEM.

use std::path::Path;

use openssl::error::ErrorStack;
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use regex::{Captures, Regex};
use tidewire_sdk::{Finding, Settings};

use crate::text::read_small_file;

const TRUSTSTORE: &str = "ssl.truststore.location";
const TRUSTED: &str = "ssl.truststore.certificates";
const KEYSTORE: &str = "ssl.keystore.location";
const CHAIN: &str = "ssl.keystore.certificate.chain";
const KEY: &str = "ssl.keystore.key";

/// Those that are read here. A store's type shows in its bytes, as it does for Java.
pub const KEYS: &[&str] = &[
    TRUSTSTORE,
    TRUSTED,
    KEYSTORE,
    CHAIN,
    KEY,
    "ssl.truststore.password",
    "ssl.truststore.type",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.key.password",
];

pub struct KeyPair {
    pub chain: String,
    /// In PKCS #8, not encrypted.
    pub key: String,
}

enum Store {
    Pem(String),
    Pkcs12(ParsedPkcs12_2),
}

fn given<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(String::as_str).filter(|value| !value.trim().is_empty())
}

fn open(settings: &Settings, key: &str) -> Result<Option<Store>, Finding> {
    let Some(path) = given(settings, key) else { return Ok(None) };
    let password_key = key.replace("location", "password");
    let unreadable = |why| Finding::new(key, format!("cannot read that file: {why}"));
    let bytes = read_small_file(Path::new(path.trim())).map_err(unreadable)?;
    if bytes.starts_with(&[0xfe, 0xed, 0xfe, 0xed]) || bytes.starts_with(&[0xce; 4]) {
        let remedy = "keytool -importkeystore -srckeystore OLD -destkeystore NEW.p12 -deststoretype PKCS12";
        return Err(Finding::new(key, format!("JKS is not supported. Give PEM, or convert it: {remedy}")));
    }
    let Ok(store) = Pkcs12::from_der(&bytes) else {
        return Ok(Some(Store::Pem(String::from_utf8_lossy(&bytes).into())));
    };
    let locked =
        format!("it does not open {key}. If it is right, export that store again with a current keytool or openssl");
    let parsed = store.parse2(given(settings, &password_key).unwrap_or_default());
    parsed.map(|store| Some(Store::Pkcs12(store))).map_err(|_| Finding::new(password_key, locked))
}

/// A properties file joins the lines of a value, and OpenSSL needs them apart.
fn rewrap(pem: &str) -> String {
    let block = Regex::new(r"(-----BEGIN [A-Z0-9 ]+-----)([A-Za-z0-9+/=\s]*)(-----END [A-Z0-9 ]+-----)");
    let rewrap = |parts: &Captures<'_>| {
        let body: Vec<_> = parts[2].chars().filter(|character| !character.is_whitespace()).collect();
        let lines: String = body.chunks(64).flat_map(|line| line.iter().chain(&['\n'])).collect();
        format!("\n{}\n{lines}{}\n", &parts[1], &parts[3])
    };
    block.expect("it is a regular expression").replace_all(pem, rewrap).into_owned()
}

fn certificates(store: &Store, key: &str) -> Result<String, Finding> {
    let all = match store {
        Store::Pem(text) => X509::stack_from_pem(rewrap(text).as_bytes()).unwrap_or_default(),
        Store::Pkcs12(store) => {
            store.cert.iter().cloned().chain(store.ca.iter().flatten().map(ToOwned::to_owned)).collect()
        }
    };
    let pem =
        all.iter().map(|certificate| certificate.to_pem()).collect::<Result<Vec<_>, ErrorStack>>().unwrap_or_default();
    let pem = String::from_utf8(pem.concat()).ok().filter(|pem| !pem.is_empty());
    pem.ok_or_else(|| Finding::new(key, "it has no certificate. Give PEM or PKCS #12"))
}

/// The authorities to trust, if any are given.
pub fn trusted(settings: &Settings) -> Result<Option<String>, Finding> {
    match given(settings, TRUSTED) {
        Some(text) => certificates(&Store::Pem(text.to_owned()), TRUSTED).map(Some),
        None => open(settings, TRUSTSTORE)?.map(|store| certificates(&store, TRUSTSTORE)).transpose(),
    }
}

impl KeyPair {
    pub fn read(settings: &Settings) -> Result<Option<Self>, Finding> {
        let (store, name) = match (given(settings, CHAIN), given(settings, KEY)) {
            (None, None) => (open(settings, KEYSTORE)?, KEYSTORE),
            (chain, key) => (Some(Store::Pem([chain, key].into_iter().flatten().collect())), KEY),
        };
        let Some(store) = store else { return Ok(None) };
        let password = given(settings, "ssl.key.password").unwrap_or_default().replace('\0', "");
        let key: Option<PKey<Private>> = match &store {
            Store::Pem(text) => {
                PKey::private_key_from_pem_passphrase(rewrap(text).as_bytes(), password.as_bytes()).ok()
            }
            Store::Pkcs12(store) => store.pkey.clone(),
        };
        let key = key.and_then(|key| String::from_utf8(key.private_key_to_pem_pkcs8().ok()?).ok());
        let key =
            key.ok_or_else(|| Finding::new(name, "it has no private key, or ssl.key.password does not open that"))?;
        Ok(Some(Self { chain: certificates(&store, if name == KEY { CHAIN } else { name })?, key }))
    }
}
