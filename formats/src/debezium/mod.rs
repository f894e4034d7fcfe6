//! The JSON that Debezium's MySQL connector writes through Kafka Connect's `JsonConverter`.

mod decode;
mod encode;
mod schema;
mod values;

use tidewire_sdk::{BinaryText, Config, Decoder, Encoder, Format, Opt, Result, Spec, TaskInfo};

const SCHEMAS_ENABLE: Opt<bool> =
    Opt::new("schemas.enable", "Wraps each key and value with its schema. A reader takes both forms.").default("false");
const DECIMAL_MODE: Opt<&str> = Opt::choice(
    "decimal.handling.mode",
    &["auto", "string", "precise"],
    "A DECIMAL as its digits in a string, or as base64. `auto` is `precise` with schemas and `string` without, \
     because base64 alone loses the scale.",
);
const UNSIGNED_MODE: Opt<&str> = Opt::choice(
    "bigint.unsigned.handling.mode",
    &["long", "precise"],
    "A BIGINT UNSIGNED as a number, or as base64. With schemas, `long` refuses values of 2^63 and above.",
);
const BINARY_MODE: Opt<&str> = Opt::choice(
    "binary.handling.mode",
    &["bytes", "base64", "base64-url-safe", "hex"],
    "How binary values are spelled.",
);
const PRECISIONS_MATCH: Opt<bool> = Opt::new(
    "precisions.match",
    "For a reader of messages with no schema: each DATETIME(4) to DATETIME(6) of the target is one in the source too. \
     Otherwise a value there that would fall in 1969 to 1978 is refused, as it could be in milliseconds.",
)
.default("false");
const TOMBSTONES: Opt<bool> =
    Opt::new("tombstones.on.delete", "Follows each delete with a null value, so that compaction drops the key.")
        .default("true");

/// A tombstone has no value to name its table, and a topic may hold several.
const DATABASE_HEADER: &str = "__tidewire.database";
const TABLE_HEADER: &str = "__tidewire.table";

pub struct DebeziumJson;

impl Format for DebeziumJson {
    fn spec(&self) -> Spec {
        Spec::new("debezium-json", "Debezium's change envelope in JSON, with or without its schema.")
            .option(&SCHEMAS_ENABLE)
            .option(&DECIMAL_MODE)
            .option(&UNSIGNED_MODE)
            .option(&BINARY_MODE)
            .option(&PRECISIONS_MATCH)
            .option(&TOMBSTONES)
    }

    fn encoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        let modes = Modes::read(config, config.get(&SCHEMAS_ENABLE)?)?;
        Ok(Box::new(encode::Writer::new(modes, config.get(&TOMBSTONES)?, &task.topic_prefix)))
    }

    fn decoder(&self, config: &Config, _: &TaskInfo) -> Result<Box<dyn Decoder>> {
        // The modes matter only to messages with no schema.
        Ok(Box::new(decode::Reader::new(Modes::read(config, false)?, config.get(&PRECISIONS_MATCH)?)))
    }
}

#[derive(Clone, Copy)]
struct Modes {
    schemas: bool,
    precise_decimals: bool,
    precise_unsigned: bool,
    binary: BinaryText,
    /// A schema calls binary values bytes, not a string.
    binary_is_bytes: bool,
}

impl Modes {
    fn read(config: &Config, schemas: bool) -> Result<Self> {
        let (decimals, binary) = (config.get(&DECIMAL_MODE)?, config.get(&BINARY_MODE)?);
        Ok(Self {
            schemas,
            precise_decimals: decimals == "precise" || decimals == "auto" && schemas,
            precise_unsigned: config.get(&UNSIGNED_MODE)? == "precise",
            binary: match binary {
                "hex" => BinaryText::Hex,
                "base64-url-safe" => BinaryText::Base64Url,
                _ => BinaryText::Base64,
            },
            binary_is_bytes: binary == "bytes",
        })
    }
}
