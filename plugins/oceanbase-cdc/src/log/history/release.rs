//! Which release of OceanBase the server is. The formats of its catalogue and its redo log are internal, and can change
//! with any release.

use std::fmt;
use std::ops::RangeInclusive;

use tidewire_oceanbase_redo::TypeNumbers;
use tidewire_sdk::{Error, Result};

use crate::db::Database;

/// The major and minor numbers of the releases whose source code has been compared with this reader.
const KNOWN_RELEASES: RangeInclusive<(u32, u32)> = (4, 2)..=(4, 4);
const KNOWN_SEEKDB_RELEASES: RangeInclusive<(u32, u32)> = (1, 0)..=(1, 3);

/// The server's `version()`, such as `5.7.25-OceanBase_CE-v4.3.5.6`.
pub struct Release(String);

impl Release {
    pub async fn of(db: &mut Database) -> Result<Self> {
        let rows = db.session().await?.rows("SELECT version()").await?;
        Ok(Self(rows.concat().concat()))
    }

    pub fn is_seekdb(&self) -> bool {
        self.0.contains("seekdb")
    }

    pub fn type_numbers(&self) -> TypeNumbers {
        if self.is_seekdb() {
            TypeNumbers::Seekdb
        } else {
            TypeNumbers::Full
        }
    }

    pub fn is_known(&self) -> bool {
        let known = if self.is_seekdb() {
            KNOWN_SEEKDB_RELEASES
        } else {
            KNOWN_RELEASES
        };
        self.major_and_minor().is_some_and(|own| known.contains(&own))
    }

    pub fn ensure_known(&self) -> Result<()> {
        if self.is_known() {
            return Ok(());
        }
        Err(Error::stop(
            format!(
                "the server is {self}, whose redo log is not known. Those of OceanBase 4.2 to 4.4 and of seekdb 1.0 to 1.3 are"
            ),
            "Upgrade Tidewire, or give the tenant a Binlog Service and set scan.log=binlog and scan.ddl-from=binlog",
        ))
    }

    fn major_and_minor(&self) -> Option<(u32, u32)> {
        let (_, number) = self.0.rsplit_once("-v")?;
        let mut parts = number.split('.');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.80}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_whose_formats_have_been_read_are_known() {
        for (version, is_known) in [
            ("5.7.25-OceanBase-v4.2.1.10", true),
            ("5.7.25-OceanBase_CE-v4.4.2.1", true),
            ("5.7.25-OceanBase seekdb-v1.3.0.0", true),
            ("5.7.25-OceanBase_CE-v4.1.0.0", false),
            ("5.7.25-OceanBase_CE-v4.10.0.0", false),
            ("5.7.25-OceanBase-v3.2.4.0", false),
            ("5.7.25-OceanBase seekdb-v4.3.0.0", false),
            ("5.6.25", false),
        ] {
            assert_eq!(Release(version.into()).is_known(), is_known, "{version}");
        }
    }
}
