//! The members of one of Canal's flat messages, found in one pass with its first rows.

use serde::Deserialize;
use tidewire_sdk::Fault;

use crate::json::read::{Member, Object, Seen, member, scan, unless_null};
use crate::json::scan::{Scanner, Stop};
use crate::rows::Images;

#[derive(Default)]
pub struct Flat<'a> {
    pub r#type: Member<'a>,
    pub database: Member<'a>,
    pub table: Member<'a>,
    pub pk_names: Member<'a>,
    pub mysql_type: Member<'a>,
    pub is_ddl: Member<'a>,
    pub sql: Member<'a>,
    pub es: Member<'a>,
    pub gtid: Member<'a>,
    pub id: Member<'a>,
    /// TiCDC has cut the row to its key.
    pub is_cut: bool,
}

/// What is reused over one batch of messages.
#[derive(Default)]
pub struct Room<'a> {
    pub data: Vec<Member<'a>>,
    pub old: Vec<Member<'a>>,
    /// The members of the first row of `old` and of `data`, if that is an object.
    pub images: Images<'a>,
    last_pk_names: Member<'a>,
    last_mysql_type: Member<'a>,
    last_sql_type: Member<'a>,
}

impl<'a> Flat<'a> {
    pub fn read(bytes: &'a [u8], room: &mut Room<'a>) -> Result<Self, Fault> {
        let (mut own, mut seen) = (Self::default(), Seen::default());
        room.data.clear();
        room.old.clear();
        scan("canal-json", bytes, |scanner, name| {
            let (place, slot, last) = match &*name {
                "type" => (0, &mut own.r#type, None),
                "database" => (1, &mut own.database, None),
                "table" => (2, &mut own.table, None),
                "pkNames" => (3, &mut own.pk_names, Some(&mut room.last_pk_names)),
                "mysqlType" => (4, &mut own.mysql_type, Some(&mut room.last_mysql_type)),
                "isDdl" => (5, &mut own.is_ddl, None),
                "sql" => (6, &mut own.sql, None),
                "es" => (7, &mut own.es, None),
                "gtid" => (8, &mut own.gtid, None),
                "id" => (9, &mut own.id, None),
                "data" => {
                    return seen.note(10, &name).and_then(|()| rows(scanner, &mut room.data, &mut room.images.after));
                }
                "old" => {
                    return seen.note(11, &name).and_then(|()| rows(scanner, &mut room.old, &mut room.images.before));
                }
                "_tidb" => {
                    return seen.note(12, &name).and_then(|()| is_cut(scanner)).map(|is_cut| own.is_cut = is_cut);
                }
                "sqlType" => return scanner.value_like(&mut room.last_sql_type).map(drop),
                _ => return scanner.value().map(drop),
            };
            seen.note(place, &name)?;
            *slot = unless_null(if let Some(last) = last { scanner.value_like(last)? } else { scanner.value()? });
            Ok(())
        })?;
        Ok(own)
    }
}

/// An array of rows, one row alone, or null.
fn rows<'a>(scanner: &mut Scanner<'a>, rows: &mut Vec<Member<'a>>, first: &mut Object<'a>) -> Result<(), Stop> {
    let mut first = Some(first);
    let is_array = scanner.elements(|scanner| member(scanner, first.take()).map(|row| rows.push(row)))?;
    rows.retain(|row| is_array || row.is_some());
    Ok(())
}

fn is_cut(scanner: &mut Scanner<'_>) -> Result<bool, Stop> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", expecting = "an object")]
    struct Tidb {
        only_handle_key: Option<bool>,
        claim_check_location: Option<String>,
    }
    let tidb: Option<Tidb> =
        scanner.value()?.parse().map_err(|error| Stop::Unfit(format!("field _tidb: {error}").into()))?;
    Ok(tidb.is_some_and(|tidb| {
        tidb.only_handle_key == Some(true) || tidb.claim_check_location.is_some_and(|at| !at.is_empty())
    }))
}
