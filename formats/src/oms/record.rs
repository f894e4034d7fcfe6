//! The members of one of OMS's messages, found in one pass with its rows.

use tidewire_sdk::Fault;

use super::TYPES_MEMBER;
use crate::json::read::{Member, Seen, member_by, nested, scan};
use crate::rows::Images;

#[derive(Default)]
pub struct Record<'a> {
    pub prev_struct: Member<'a>,
    pub post_struct: Member<'a>,
    pub metadata: Option<Metadata<'a>>,
    pub record_type: Member<'a>,
}

#[derive(Default)]
pub struct Metadata<'a> {
    pub db: Member<'a>,
    pub table_name: Member<'a>,
    pub record_primary_key: Member<'a>,
    pub timestamp: Member<'a>,
    pub system: Member<'a>,
    pub transaction: Member<'a>,
    pub cluster: Member<'a>,
}

/// What is reused over one batch of messages.
#[derive(Default)]
pub struct Room<'a> {
    /// The members of each image that is an object.
    pub images: Images<'a>,
    last_types: Member<'a>,
}

impl<'a> Record<'a> {
    pub fn read(bytes: &'a [u8], Room { images, last_types }: &mut Room<'a>) -> Result<Self, Fault> {
        let (mut own, mut seen) = (Self::default(), Seen::default());
        scan("oms-json", bytes, |scanner, name| {
            let (place, slot, row) = match &*name {
                "prevStruct" => (0, &mut own.prev_struct, Some(&mut images.before)),
                "postStruct" => (1, &mut own.post_struct, Some(&mut images.after)),
                "recordType" => (2, &mut own.record_type, None),
                "allMetaData" => {
                    seen.note(3, &name)?;
                    return nested(scanner, &name, Metadata::slot).map(|metadata| own.metadata = metadata);
                }
                _ => return scanner.value().map(drop),
            };
            seen.note(place, &name)?;
            *slot = member_by(scanner, row, |scanner, name| {
                if name == TYPES_MEMBER { scanner.value_like(last_types) } else { scanner.value() }
            })?;
            Ok(())
        })?;
        Ok(own)
    }
}

impl<'a> Metadata<'a> {
    #[inline(always)]
    fn slot(&mut self, name: &str) -> Option<(u8, &mut Member<'a>)> {
        Some(match name {
            "db" => (0, &mut self.db),
            "table_name" => (1, &mut self.table_name),
            "record_primary_key" => (2, &mut self.record_primary_key),
            "timestamp" => (3, &mut self.timestamp),
            "dbType" => (4, &mut self.system),
            "transId" => (5, &mut self.transaction),
            "clusterId" => (6, &mut self.cluster),
            _ => return None,
        })
    }
}
