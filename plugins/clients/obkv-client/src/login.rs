//! The first request on each connection.

use std::fmt;

use sha1::{Digest, Sha1};
use tidewire_sdk::Secret;

use crate::wire::{Put, Reader};

#[derive(Clone, Debug)]
pub struct Account {
    /// Empty for the proxy, which finds it in the user's name.
    pub tenant: String,
    pub user: String,
    pub password: Secret,
    pub database: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 4]);

impl Version {
    /// From a text such as `OceanBase_CE 4.3.5.2 + Obproxy 4.3.6.0`.
    pub fn find(text: &str) -> Option<Self> {
        let numbers = |word: &str| word.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
        text.split(' ').find_map(|word| numbers(word)?.try_into().ok()).map(Self)
    }

    /// Whether it has a feature that came in `in_4_2`, and on the branch of 4.3 in `in_4_3`.
    pub(crate) fn is_from(self, in_4_2: [u32; 4], in_4_3: [u32; 4]) -> bool {
        self.0 >= if self.0 < [4, 3, 0, 0] { in_4_2 } else { in_4_3 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|number| number.to_string()).join("."))
    }
}

pub struct Grant {
    /// It goes in each later request.
    pub credential: Vec<u8>,
    pub tenant: i64,
    /// Zeros if the server gave none.
    pub version: Version,
}

impl Account {
    /// Reads `user`, `user@tenant`, `user@tenant#cluster` and `cluster:tenant:user`.
    pub fn user_and_tenant(name: &str) -> (&str, Option<&str>) {
        match (name.rsplit_once('@'), &name.split(':').collect::<Vec<_>>()[..]) {
            (Some((user, rest)), _) => (user, rest.split('#').next()),
            (None, &[_, tenant, user]) => (user, Some(tenant)),
            _ => (name, None),
        }
    }

    pub(crate) fn write_login(&self, out: &mut Vec<u8>) {
        const TABLE_CLIENT: u8 = 2;
        let salt: [u8; 20] = std::array::from_fn(|_| fastrand::alphanumeric() as u8);
        out.envelope(1, |out| {
            // The method, the client's kind and version; then no capabilities, and no limit on a packet.
            out.extend_from_slice(&[1, TABLE_CLIENT, 1, 0, 0, 0, 0, 0]);
            out.string(&self.tenant);
            out.string(&self.user);
            out.string(scramble(self.password.expose(), &salt));
            out.string(salt);
            out.string(&self.database);
            // A credential that never expires, no word about the client, and no distributed execution.
            out.v64(0);
            out.string("");
            out.push(0);
        });
    }
}

pub fn scramble(password: &str, salt: &[u8]) -> Vec<u8> {
    let once = Sha1::digest(password);
    let mask = Sha1::new().chain_update(salt).chain_update(Sha1::digest(once)).finalize();
    once.iter().zip(mask).map(|(byte, mask)| byte ^ mask).filter(|_| !password.is_empty()).collect()
}

pub fn read_grant(mut result: Reader<'_>) -> Option<Grant> {
    let mut result = result.envelope()?;
    let _capabilities_and_reserved = (result.v32()?, result.v32()?, result.v64()?);
    let version = result.string()?;
    let version = Version::find(&String::from_utf8_lossy(&version[..version.len().min(200)])).unwrap_or_default();
    Some(Grant { version, credential: result.string()?.to_vec(), tenant: result.v64()? })
}
