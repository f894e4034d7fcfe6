//! Kafka Connect's schemas as Avro's, with the attributes by which Confluent's converter turns them back.

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::{Map, json};
use tidewire_sdk::{Fault, Json};

use crate::debezium::schema::DECIMAL;

/// On a field whose name had to change, the column's own.
pub const COLUMN_NAME: &str = "tidewire.name";
/// The name of every record in a [`layout`].
pub const RECORD: &str = "R";

/// What becomes of characters that Avro forbids in a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    /// Each becomes `_u` and its code, so no two names become one.
    Codes,
    Underscores,
    /// So does each `_`.
    Unicode,
}

impl Names {
    fn adjust(self, name: &str) -> String {
        let mut legal = String::new();
        for character in name.chars() {
            let leads_with_digit = legal.is_empty() && character.is_ascii_digit();
            match self {
                _ if character.is_ascii_alphanumeric() && !leads_with_digit => legal.push(character),
                Self::Underscores if leads_with_digit => legal.extend(['_', character]),
                Self::Underscores => legal.push('_'),
                Self::Codes if character == '_' => legal.push('_'),
                _ => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|unit| write!(legal, "_u{unit:04x}").expect("a String takes any text")),
            }
        }
        if legal.is_empty() { "_".into() } else { legal }
    }

    /// Only [`Self::Unicode`] can be undone.
    pub fn restore(self, name: &str) -> String {
        let mut pieces = name.split("_u");
        let mut units: Vec<_> = pieces.next().unwrap_or_default().encode_utf16().collect();
        for piece in pieces {
            match piece
                .split_at_checked(4)
                .and_then(|(digits, rest)| Some((u16::from_str_radix(digits, 16).ok()?, rest)))
            {
                Some((unit, rest)) if self == Self::Unicode => {
                    units.extend([unit].into_iter().chain(rest.encode_utf16()))
                }
                _ => units.extend("_u".encode_utf16().chain(piece.encode_utf16())),
            }
        }
        String::from_utf16_lossy(&units)
    }
}

/// Of a record's name. One in ASCII is as Debezium adjusts it.
fn adjust_part(part: &str) -> String {
    if part.is_ascii() { Names::Underscores } else { Names::Codes }.adjust(part)
}

/// The schema that goes to the registry.
pub fn published(connect: &Json, names: Names) -> Result<Json, Fault> {
    let mut publisher = Publisher { names, defined: HashSet::new(), clash: None };
    let schema = publisher.node(connect);
    publisher.clash.map_or(Ok(schema), |name| {
        let remedy = "Rename one, or set value.converter.field.name.adjustment.mode=avro_unicode";
        Err(Fault::new(format!("two of its columns would be named {name} in Avro"), remedy))
    })
}

struct Publisher {
    names: Names,
    defined: HashSet<String>,
    clash: Option<String>,
}

impl Publisher {
    fn node(&mut self, node: &Json) -> Json {
        union_of(node, self.required(node))
    }

    fn required(&mut self, node: &Json) -> Json {
        let mut name = node["name"].as_str().map(str::to_owned);
        let mut ty = match node["type"].as_str().unwrap_or_default() {
            "struct" => {
                let parts: Vec<_> = name.take().unwrap_or_default().split('.').map(adjust_part).collect();
                let full = name.insert(parts.join(".")).clone();
                if !self.defined.insert(full.clone()) {
                    return full.into();
                }
                let (namespace, last) = full.rsplit_once('.').unwrap_or(("", &full));
                json!({"type": "record", "name": last, "namespace": namespace, "fields": self.fields(node)})
            }
            "array" => json!({"type": "array", "items": self.node(&node["items"])}),
            "map" => json!({"type": "map", "values": self.node(&node["values"])}),
            narrow @ ("int8" | "int16") => json!({"type": "int", "connect.type": narrow}),
            base => json!({"type": primitive(base)}),
        };
        let parameter = |name: &str| node["parameters"][name].as_str().and_then(|digits| digits.parse::<u8>().ok());
        match name.as_deref().unwrap_or_default() {
            DECIMAL => {
                (ty["logicalType"], ty["scale"]) = (json!("decimal"), json!(parameter("scale")));
                ty["precision"] = json!(parameter("connect.decimal.precision"));
            }
            "org.apache.kafka.connect.data.Date" => ty["logicalType"] = json!("date"),
            "org.apache.kafka.connect.data.Time" => ty["logicalType"] = json!("time-millis"),
            "org.apache.kafka.connect.data.Timestamp" => ty["logicalType"] = json!("timestamp-millis"),
            _ => {}
        }
        for attribute in ["doc", "version", "parameters", "default"] {
            if let Some(value) = node.get(attribute) {
                ty[format!("connect.{attribute}")] = value.clone();
            }
        }
        match name {
            Some(name) => ty["connect.name"] = name.into(),
            None if ty.as_object().map(Map::len) == Some(1) => return ty["type"].take(),
            None => {}
        }
        ty
    }

    fn fields(&mut self, record: &Json) -> Vec<Json> {
        let is_row = record["name"].as_str().is_some_and(|name| name.ends_with(".Value") || name.ends_with(".Key"));
        let (names, mut taken) = (if is_row { self.names } else { Names::Codes }, HashSet::new());
        let describe = |field: &Json| {
            let own = field["field"].as_str().unwrap_or_default();
            let legal = names.adjust(own);
            let mut described = json!({"name": legal, "type": self.node(field)});
            if legal != own {
                described[COLUMN_NAME] = own.into();
            }
            self.clash = taken.replace(legal).or(self.clash.take());
            if field["optional"] == true {
                described["default"] = field["default"].clone();
            }
            described
        };
        fields(record).map(describe).collect()
    }
}

pub fn fields(record: &Json) -> impl Iterator<Item = &Json> {
    record["fields"].as_array().into_iter().flatten()
}

fn primitive(base: &str) -> &str {
    match base {
        "int8" | "int16" | "int32" => "int",
        "int64" => "long",
        same => same,
    }
}

/// A schema whose data are the same bytes as the published one's. It has no references to look up for each row.
pub fn layout(connect: &Json) -> Result<apache_avro::Schema, Fault> {
    fn bare(node: &Json, records: &mut usize) -> Json {
        let ty = match node["type"].as_str().unwrap_or_default() {
            "struct" => {
                let fields: Vec<_> = fields(node)
                    .zip(0..)
                    .map(|(field, index)| json!({"name": format!("f{index}"), "type": bare(field, records)}))
                    .collect();
                *records += 1;
                json!({"type": "record", "name": RECORD, "namespace": format!("n{records}"), "fields": fields})
            }
            "array" => json!({"type": "array", "items": bare(&node["items"], records)}),
            "map" => json!({"type": "map", "values": bare(&node["values"], records)}),
            base => primitive(base).into(),
        };
        union_of(node, ty)
    }
    let parsed = apache_avro::Schema::parse_str(&bare(connect, &mut 0).to_string());
    parsed.map_err(|error| Fault::new(format!("it has no Avro schema: {error}"), "Use another format"))
}

fn union_of(node: &Json, ty: Json) -> Json {
    match (node["optional"] == true, node.get("default")) {
        (true, Some(_)) => json!([ty, "null"]),
        (true, None) => json!(["null", ty]),
        (false, _) => ty,
    }
}
