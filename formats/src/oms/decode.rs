//! OMS's messages to changes.

use serde::Deserialize;
use serde_json::value::RawValue;
use tidewire_sdk::{Batch, Conventions, Decoder, Fault, Messages, Op, Reject, Result, async_trait};

use crate::json::read::{Images, Objects, RowReader, Text, unreadable};

const FORMAT: &str = "oms-json";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    #[serde(borrow)]
    prev_struct: Option<&'a RawValue>,
    post_struct: Option<&'a RawValue>,
    all_meta_data: Option<Metadata<'a>>,
    record_type: Text<'a>,
}

#[derive(Default, Deserialize)]
struct Metadata<'a> {
    #[serde(borrow)]
    db: Option<Text<'a>>,
    table_name: Option<Text<'a>>,
}

pub struct Reader(RowReader);

#[async_trait]
impl Decoder for Reader {
    async fn decode(&mut self, input: &Messages, out: &mut Batch) -> Result<Vec<Reject>> {
        let mut objects = Objects::default();
        Ok(crate::each(input.iter(), |index, message| {
            let value = message.value.ok_or_else(|| unreadable(FORMAT, "it is a tombstone"))?;
            self.read(value, index, &mut objects, out)
        }))
    }
}

impl Reader {
    pub fn new() -> Self {
        Self(RowReader::new(Conventions::default()))
    }

    fn read<'a>(
        &mut self,
        value: &'a [u8],
        index: usize,
        objects: &mut Objects<'a>,
        out: &mut Batch,
    ) -> Result<(), Fault> {
        let record: Record<'a> = serde_json::from_slice(value).map_err(|error| unreadable(FORMAT, error))?;
        let op = match &*record.record_type.0 {
            "ROW" => Op::Read,
            "INSERT" => Op::Insert,
            "UPDATE" => Op::Update,
            "DELETE" => Op::Delete,
            "HEARTBEAT" => return Ok(()),
            "DDL" => return Err(Fault::new("it is DDL", "Apply it to the target, and move the offset past it")),
            other => return Err(unreadable(FORMAT, format_args!("its recordType is {other}"))),
        };
        let Metadata { db, table_name } = record.all_meta_data.unwrap_or_default();
        let (db, table) = (db.unwrap_or_default().0, &table_name.unwrap_or_default().0);
        let database = db.split_once('.').map_or(&*db, |(_tenant, database)| database);
        let images =
            Images { op, database, table, before: record.prev_struct, after: record.post_struct, declared: None };
        self.0.push(&images, index, objects, out).map(drop)
    }
}
