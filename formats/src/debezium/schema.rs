//! Kafka Connect's schemas for Debezium's messages, to and from column types.
//!
//! No field carries its column's default: `JsonConverter` would put it in place of a NULL.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use tidewire_sdk::{Fault, Schema, Type};

use super::Modes;
use crate::json::read::unreadable;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

pub fn key(schema: &Schema, prefix: &str, modes: Modes) -> Json {
    row(schema, schema.key().iter().copied(), modes, false, &format!("{prefix}.{schema}.Key"))
}

pub fn envelope(schema: &Schema, prefix: &str, modes: Modes) -> Json {
    let image = row(schema, 0..schema.columns().len(), modes, true, &format!("{prefix}.{schema}.Value"));
    let transaction = [("id", "string"), ("total_order", "int64"), ("data_collection_order", "int64")]
        .map(|(name, base)| field(name, primitive(base, false)));
    let fields = [
        field("before", image.clone()),
        field("after", image),
        field("source", source()),
        field("transaction", versioned(structure(&transaction, true, "event.block"), 1)),
        field("op", primitive("string", false)),
        field("ts_ms", primitive("int64", true)),
        field("ts_us", primitive("int64", true)),
        field("ts_ns", primitive("int64", true)),
    ];
    versioned(structure(&fields, false, &format!("{prefix}.{schema}.Envelope")), 2)
}

fn source() -> Json {
    let required = |name, base| field(name, primitive(base, false));
    let optional = |name, base| field(name, primitive(base, true));
    let stages = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let mut snapshot = logical("string", true, "io.debezium.data.Enum", json!({"allowed": stages}));
    snapshot["default"] = "false".into();
    let fields = [
        required("version", "string"),
        required("connector", "string"),
        required("name", "string"),
        required("ts_ms", "int64"),
        field("snapshot", snapshot),
        required("db", "string"),
        optional("sequence", "string"),
        optional("ts_us", "int64"),
        optional("ts_ns", "int64"),
        optional("table", "string"),
        required("server_id", "int64"),
        optional("gtid", "string"),
        required("file", "string"),
        required("pos", "int64"),
        required("row", "int32"),
        optional("thread", "int64"),
        optional("query", "string"),
    ];
    versioned(structure(&fields, false, "io.debezium.connector.mysql.Source"), 1)
}

fn row(schema: &Schema, columns: impl Iterator<Item = usize>, modes: Modes, optional: bool, name: &str) -> Json {
    let columns = columns.map(|index| &schema.columns()[index]);
    let fields: Vec<_> =
        columns.map(|column| field(&column.name, describe(&column.ty, column.nullable, modes))).collect();
    structure(&fields, optional, name)
}

fn describe(ty: &Type, optional: bool, modes: Modes) -> Json {
    let bare = |base| primitive(base, optional);
    let named = |base, name: &str, parameters| logical(base, optional, &format!("io.debezium.{name}"), parameters);
    match ty {
        Type::Bool | Type::Bit { width: 1 } => bare("boolean"),
        Type::Int { bytes: 8, unsigned: true } if modes.precise_unsigned => {
            logical("bytes", optional, DECIMAL, json!({"scale": "0", "connect.decimal.precision": "20"}))
        }
        Type::Int { bytes, unsigned } => bare(match bytes + u8::from(*unsigned) {
            1 => "int8",
            2 => "int16",
            3 | 4 => "int32",
            _ => "int64",
        }),
        Type::Float => bare("float"),
        Type::Double => bare("double"),
        Type::Decimal { precision, scale } if modes.precise_decimals => {
            let parameters = json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
            logical("bytes", optional, DECIMAL, parameters)
        }
        Type::Bit { width } => named("bytes", "data.Bits", json!({"length": width.to_string()})),
        Type::Bytes if modes.binary_is_bytes => bare("bytes"),
        Type::Json => named("string", "data.Json", Json::Null),
        Type::Geometry { point } => geometry(*point, optional),
        Type::Enum { labels } => named("string", "data.Enum", json!({"allowed": labels.join(",")})),
        Type::Set { labels } => named("string", "data.EnumSet", json!({"allowed": labels.join(",")})),
        Type::Year => named("int32", "time.Year", Json::Null),
        Type::Date => named("int32", "time.Date", Json::Null),
        Type::Time { .. } => named("int64", "time.MicroTime", Json::Null),
        Type::DateTime { precision: ..=3 } => named("int64", "time.Timestamp", Json::Null),
        Type::DateTime { .. } => named("int64", "time.MicroTimestamp", Json::Null),
        Type::Timestamp { .. } => named("string", "time.ZonedTimestamp", Json::Null),
        _ => bare("string"),
    }
}

fn geometry(is_point: bool, optional: bool) -> Json {
    let coordinates = ["x", "y"].into_iter().filter(|_| is_point).map(|name| field(name, primitive("double", false)));
    let rest = [field("wkb", primitive("bytes", is_point)), field("srid", primitive("int32", true))];
    let text = primitive("string", false);
    let extensions = field("extensions", json!({"type": "map", "keys": text, "values": text, "optional": true}));
    let (name, doc, version) = if is_point { ("Point", "Geometry (POINT)", 1) } else { ("Geometry", "Geometry", 2) };
    let fields: Vec<_> = coordinates.chain(rest).chain((!is_point).then_some(extensions)).collect();
    let mut node = versioned(structure(&fields, optional, &format!("io.debezium.data.geometry.{name}")), version);
    node["doc"] = doc.into();
    node
}

fn primitive(base: &str, optional: bool) -> Json {
    json!({"type": base, "optional": optional})
}

fn logical(base: &str, optional: bool, name: &str, parameters: Json) -> Json {
    let mut node = json!({"type": base, "optional": optional, "name": name, "version": 1});
    if !parameters.is_null() {
        node["parameters"] = parameters;
    }
    node
}

fn structure(fields: &[Json], optional: bool, name: &str) -> Json {
    json!({"type": "struct", "fields": fields, "optional": optional, "name": name})
}

fn versioned(mut node: Json, version: u32) -> Json {
    node["version"] = version.into();
    node
}

fn field(name: &str, mut node: Json) -> Json {
    node["field"] = name.into();
    node
}

/// The columns' types in the schema of an envelope, or of a key.
pub fn column_types(schema: &Json, is_key: bool) -> Result<HashMap<String, Type>, Fault> {
    let fields = |node: &'_ Json| node["fields"].as_array().cloned().unwrap_or_default();
    let images = || fields(schema).into_iter().filter(|node| node["field"] == "before" || node["field"] == "after");
    let columns = if is_key { fields(schema) } else { images().flat_map(|image| fields(&image)).collect() };
    let typed = |node: &Json| {
        let name = node["field"].as_str().ok_or_else(|| unreadable("a schema", "a field has no name"))?;
        let ty = column_type(node).ok_or_else(|| {
            Fault::new(
                format!(
                    "column {name} has the type {}, which is not supported",
                    node.get("name").unwrap_or(&node["type"])
                ),
                "Have the producer leave the column out, or use Debezium's default time.precision.mode",
            )
        })?;
        Ok((name.to_owned(), ty))
    };
    columns.iter().map(typed).collect()
}

fn column_type(node: &Json) -> Option<Type> {
    let parameter = |name: &str| node["parameters"][name].as_str()?.parse::<u8>().ok();
    let int = |bytes| Type::Int { bytes, unsigned: false };
    Some(match (node["name"].as_str().unwrap_or_default(), node["type"].as_str()?) {
        (DECIMAL, _) => Type::Decimal { precision: u8::MAX, scale: parameter("scale")? },
        ("io.debezium.data.Bits", _) => Type::Bit { width: parameter("length").filter(|&width| width <= 64)? },
        ("io.debezium.data.Json", _) => Type::Json,
        ("io.debezium.data.geometry.Point", _) => Type::Geometry { point: true },
        ("io.debezium.data.geometry.Geometry", _) => Type::Geometry { point: false },
        ("io.debezium.time.Year", _) => int(4),
        ("io.debezium.time.Date" | "org.apache.kafka.connect.data.Date", _) => Type::Date,
        ("io.debezium.time.MicroTime", _) => Type::Time { precision: 6 },
        ("io.debezium.time.Timestamp" | "org.apache.kafka.connect.data.Timestamp", _) => {
            Type::DateTime { precision: 3 }
        }
        ("io.debezium.time.MicroTimestamp", _) => Type::DateTime { precision: 6 },
        ("io.debezium.time.ZonedTimestamp", _) => Type::Timestamp { precision: 6 },
        // A count of some other unit must not pass for a plain number.
        (name, _) if name.starts_with("io.debezium.time.") || name.ends_with(".data.Time") => return None,
        (_, "boolean") => Type::Bool,
        (_, "int8" | "int16" | "int32" | "int64") => int(8),
        (_, "float") => Type::Float,
        (_, "double") => Type::Double,
        (_, "string") => Type::Text,
        (_, "bytes") => Type::Bytes,
        _ => return None,
    })
}
