//! A row as one JSON object, which stands for an upsert.

use tidewire_sdk::{
    ChangeView, Column, Config, Conventions, Decoder, Encoder, Fault, Format, Opt, Origin, Result, Schema, SchemaCache,
    Spec, TaskInfo, Timestamp, Value,
};

use crate::debezium::{Reader, write_flat};
use crate::flat::{ADD_FIELDS, DELETES, Flat, Meaning};
use crate::framing::Writer;
use crate::json::write::{Members, Spell};
use crate::options::{COLUMNS, TIME_ZONE, columns};
use crate::rows::RowReader;
use crate::spelling::plain_row;

const STANDARD: Opt<&str> = Opt::choice(
    "timestamp-format.standard",
    &["ISO-8601", "SQL"],
    "Whether a `T` or a space goes between a date and its time. A reader takes both.",
);

pub struct PlainJson;

impl Format for PlainJson {
    fn spec(&self) -> Spec {
        Spec::new("json", "Each row as a JSON object of its columns.")
            .option(&DELETES)
            .option(&ADD_FIELDS)
            .option(&STANDARD)
            .option(&COLUMNS)
            .option(&TIME_ZONE)
    }

    fn encoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        let (flat, separator) = (Flat::read(config, task)?, if config.get(&STANDARD)? == "SQL" { b' ' } else { b'T' });
        Ok(flat.framing(task).around(Objects { flat, separator, plans: SchemaCache::default(), now: Timestamp(0) }))
    }

    fn decoder(&self, config: &Config, _: &TaskInfo) -> Result<Box<dyn Decoder>> {
        let mut conventions = Conventions::default();
        conventions.zone = config.optional(&TIME_ZONE)?;
        Ok(Box::new(Reader::of_plain_rows(RowReader::new(columns(config)?), conventions)))
    }
}

struct Objects {
    flat: Flat,
    separator: u8,
    plans: SchemaCache<Plan>,
    now: Timestamp,
}

struct Plan {
    columns: Members,
    key: Members,
    extras: Vec<(&'static str, Meaning)>,
}

impl Objects {
    fn plan(&mut self, schema: &Schema) -> Result<(&Plan, impl Spell + use<>), Fault> {
        let make =
            || Ok(Plan { columns: Members::all(schema), key: Members::key(schema), extras: self.flat.extras(schema)? });
        let separator = self.separator;
        let spell =
            move |value: Value<'_>, column: &Column, out: &mut Vec<u8>| plain_row(separator, value, column, out);
        self.plans.get_or_make(schema, make).map(|plan| (&*plan, spell))
    }
}

impl Writer for Objects {
    fn begin(&mut self) {
        self.now = Timestamp::now();
    }

    fn key(&mut self, change: &ChangeView<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (plan, spell) = self.plan(change.schema)?;
        plan.key.write_whole(change, out, spell)
    }

    fn value(&mut self, change: &ChangeView<'_>, origin: &Origin<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let now = self.now;
        let (plan, spell) = self.plan(change.schema)?;
        write_flat(&plan.columns, &plan.extras, change, origin, now, out, spell)
    }
}
