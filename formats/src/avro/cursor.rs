//! Reading Avro's binary data by a writer's schema, with strings and bytes borrowed from the message.

use std::collections::HashMap;

use tidewire_sdk::{Json, Value};

use super::schema::fields;
use crate::json::read::MAX_DEPTH;
use crate::json::write::{base64, close, plain, string};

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

pub struct Cursor<'a> {
    nodes: &'a [Node],
    rest: &'a [u8],
    /// Nested values may take this many more bytes as JSON. Nulls and names take none in Avro.
    allowance: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(tree: &'a Tree, datum: &'a [u8]) -> Self {
        Self { nodes: &tree.nodes, rest: datum, allowance: 64 * datum.len() + (1 << 16) }
    }

    pub fn finish(&self) -> Result<(), Why> {
        if self.rest.is_empty() { Ok(()) } else { Err("bytes follow its end") }
    }

    #[inline]
    fn take(&mut self, count: usize) -> Result<&'a [u8], Why> {
        self.rest.split_off(..count).ok_or("it ends too soon")
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Why> {
        self.take(N)?.try_into().map_err(|_| "it ends too soon")
    }

    #[inline]
    fn long(&mut self) -> Result<i64, Why> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("a number is too long")
    }

    #[inline]
    fn count(&mut self) -> Result<usize, Why> {
        self.long()?.try_into().map_err(|_| "a length or an index is negative")
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'a [u8], Why> {
        let length = self.count()?;
        self.take(length)
    }

    /// The node that is next: a union's branch, or else the node itself.
    #[inline]
    pub fn branch(&mut self, node: usize) -> Result<&'a Node, Why> {
        match &self.nodes[node] {
            Node::Union(branches) => Ok(&self.nodes[*branches.get(self.count()?).ok_or("a union has no such branch")?]),
            plain => Ok(plain),
        }
    }

    /// `None`, with nothing read, if it has parts.
    #[inline]
    pub fn scalar(&mut self, node: &'a Node) -> Result<Option<Value<'a>>, Why> {
        Ok(Some(match node {
            Node::Null => Value::Null,
            Node::Bool => {
                Value::Bool(*[false, true].get(usize::from(self.array::<1>()?[0])).ok_or("a boolean is not 0 or 1")?)
            }
            Node::Long => Value::Int(self.long()?),
            Node::Float => Value::F32(f32::from_le_bytes(self.array()?)),
            Node::Double => Value::F64(f64::from_le_bytes(self.array()?)),
            Node::Bytes => Value::Bytes(self.bytes()?),
            Node::Fixed(size) => Value::Bytes(self.take(*size)?),
            Node::Text => Value::Text(std::str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8")?),
            Node::Enum(symbols) => Value::Text(symbols.get(self.count()?).ok_or("an enum has no such symbol")?),
            Node::Array(_) | Node::Map(_) | Node::Union(_) | Node::Record(_) => return Ok(None),
        }))
    }

    /// A scalar, or else JSON in `room`.
    #[inline]
    pub fn value<'r>(&mut self, node: usize, room: &'r mut Vec<u8>) -> Result<Value<'r>, Why>
    where
        'a: 'r,
    {
        let node = self.branch(node)?;
        if let Some(value) = self.scalar(node)? {
            return Ok(value);
        }
        self.nested(node, room)?;
        std::str::from_utf8(room).map(Value::Json).map_err(|_| "a string is not UTF-8")
    }

    /// A scalar, or null in place of anything else.
    #[inline]
    pub fn remark(&mut self, node: usize, room: &mut Vec<u8>) -> Result<Value<'a>, Why> {
        let branch = self.branch(node)?;
        self.scalar(branch)?.map_or_else(|| self.nested(branch, room).map(|()| Value::Null), Ok)
    }

    fn nested(&mut self, node: &'a Node, room: &mut Vec<u8>) -> Result<(), Why> {
        room.clear();
        self.json(node, 0, room)?;
        self.allowance = self.allowance.saturating_sub(room.len());
        Ok(())
    }

    fn json(&mut self, node: &'a Node, depth: usize, out: &mut Vec<u8>) -> Result<(), Why> {
        if depth > MAX_DEPTH || out.len() > self.allowance {
            return Err("it is nested too deep, or has too many empty parts");
        }
        let member = |cursor: &mut Self, name: Option<&str>, node: usize, out: &mut Vec<u8>| {
            if let Some(name) = name {
                string(name, out);
                out.push(b':');
            }
            let branch = cursor.branch(node)?;
            cursor.json(branch, depth + 1, out).map(|()| out.push(b','))
        };
        match (node, self.scalar(node)?) {
            (_, Some(Value::Bytes(bytes))) => base64(bytes, out),
            (_, Some(value)) => plain(value, out).map_err(|_| "a nested number is not finite")?,
            (Node::Record(fields), _) => {
                out.push(b'{');
                fields.iter().try_for_each(|(name, node)| member(self, Some(name), *node, out))?;
                close(out);
            }
            (&(Node::Array(item) | Node::Map(item)), _) => {
                let is_map = matches!(node, Node::Map(_));
                out.push(if is_map { b'{' } else { b'[' });
                while let Some(count) = Some(self.long()?).filter(|&count| count != 0) {
                    // A negative count comes with the block's size.
                    if count < 0 {
                        self.long()?;
                    }
                    for _ in 0..count.unsigned_abs() {
                        let name = is_map.then(|| std::str::from_utf8(self.bytes()?).map_err(|_| "a key is not UTF-8"));
                        let name = name.transpose()?;
                        member(self, name, item, out)?;
                    }
                }
                out.pop_if(|last| *last == b',');
                out.push(if is_map { b'}' } else { b']' });
            }
            _ => return Err("a union holds a union"),
        }
        Ok(())
    }
}
