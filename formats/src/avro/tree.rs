//! A writer's schema as a tree of nodes, by which its data are read.

use std::collections::HashMap;

use tidewire_sdk::Json;

use super::schema::fields;

/// Each is copied wherever it is used.
const MAX_NAME_BYTES: usize = 1024;

pub type Why = &'static str;

/// Other nodes are named by their places in the [`Tree`].
pub enum Node {
    Null,
    Bool,
    Long,
    Float,
    Double,
    Bytes,
    Fixed(usize),
    Text,
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<(String, usize)>),
}

pub struct Tree {
    pub nodes: Vec<Node>,
    pub root: usize,
}

/// A tree being made, with what the schema says of each node.
#[derive(Default)]
pub struct Builder<'s> {
    pub nodes: Vec<Node>,
    pub definitions: Vec<&'s Json>,
    named: HashMap<String, usize>,
}

impl<'s> Builder<'s> {
    /// The JSON parser has bounded the depth.
    pub fn add(&mut self, schema: &'s Json, namespace: &str) -> Result<usize, Why> {
        let kind = match schema {
            Json::Array(_) => "union",
            Json::String(name) => name,
            _ => match &schema["type"] {
                Json::String(name) => name,
                Json::Null => return Err("a type is missing"),
                inner => return self.add(inner, namespace),
            },
        };
        let qualified = |name: &str, namespace: &str| match name.contains('.') || namespace.is_empty() {
            true => name.to_owned(),
            false => format!("{namespace}.{name}"),
        };
        if let Some(&known) = self.named.get(&qualified(kind, namespace)).or(self.named.get(kind)) {
            return Ok(known);
        }
        let place = self.nodes.len();
        self.nodes.push(Node::Null);
        self.definitions.push(schema);
        let name =
            qualified(schema["name"].as_str().unwrap_or_default(), schema["namespace"].as_str().unwrap_or(namespace));
        let symbols = schema["symbols"].as_array().into_iter().flatten().chain([&schema["connect.name"]]);
        if symbols.filter_map(Json::as_str).chain([&*name]).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err("a name or a symbol has more than 1024 bytes");
        }
        if matches!(kind, "record" | "error" | "enum" | "fixed") {
            self.named.insert(name.clone(), place);
        }
        let items = |list: &'s Json| list.as_array().into_iter().flatten();
        self.nodes[place] = match kind {
            "null" => Node::Null,
            "boolean" => Node::Bool,
            "int" | "long" => Node::Long,
            "float" => Node::Float,
            "double" => Node::Double,
            "bytes" => Node::Bytes,
            "string" => Node::Text,
            "fixed" => Node::Fixed(schema["size"].as_u64().ok_or("a fixed has no size")? as usize),
            "enum" => Node::Enum(items(&schema["symbols"]).filter_map(Json::as_str).map(str::to_owned).collect()),
            "array" => Node::Array(self.add(&schema["items"], namespace)?),
            "map" => Node::Map(self.add(&schema["values"], namespace)?),
            "union" if items(schema).any(Json::is_array) => return Err("a union holds a union"),
            "union" => Node::Union(items(schema).map(|branch| self.add(branch, namespace)).collect::<Result<_, _>>()?),
            "record" | "error" => {
                let inner = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let field = |field: &'s Json| {
                    Ok((
                        field["name"].as_str().ok_or("a field has no name")?.to_owned(),
                        self.add(&field["type"], inner)?,
                    ))
                };
                Node::Record(fields(schema).map(field).collect::<Result<_, Why>>()?)
            }
            _ => return Err("it names a type that it does not define"),
        };
        Ok(place)
    }
}
