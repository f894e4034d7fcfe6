//! Reading Avro's binary data by a writer's schema, with strings and bytes borrowed from the message.

use tidewire_sdk::Value;
use tidewire_sdk::json::MAX_DEPTH;

use super::tree::{Node, Tree, Why};
use crate::json::write::{base64, close, plain, string};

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
    fn scalar(&mut self, node: &'a Node) -> Result<Option<Value<'a>>, Why> {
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

#[cfg(test)]
mod tests {
    use apache_avro::types::Value as Avro;
    use apache_avro::writer::datum::GenericDatumWriter;
    use serde_json::json;
    use tidewire_sdk::Json;

    use super::*;
    use crate::avro::tree::Builder;

    fn read(schema: &Json, datum: &[u8]) -> Result<Json, Why> {
        let mut builder = Builder::default();
        let tree = Tree { root: builder.add(schema, "")?, nodes: builder.nodes };
        let (mut cursor, mut json) = (Cursor::new(&tree, datum), Vec::new());
        cursor.value(tree.root, &mut json)?;
        cursor.finish().map(|()| serde_json::from_slice(&json).unwrap())
    }

    fn link(random: &mut fastrand::Rng, depth: usize) -> Avro {
        let text = |random: &mut fastrand::Rng| (0..random.usize(..70)).map(|_| random.char(..)).collect::<String>();
        let next =
            if depth == 0 { Avro::Union(1, Avro::Null.into()) } else { Avro::Union(0, link(random, depth - 1).into()) };
        let numbers = (0..random.usize(..4)).map(|_| Avro::Long(random.i64(..) >> random.u32(..64))).collect();
        let fields = [
            ("flag", Avro::Boolean(random.bool())),
            ("ratio", Avro::Double(f64::from(random.i16(..)) / 4.0)),
            ("lists", Avro::Map([(text(random), Avro::Array(numbers))].into())),
            ("kind", Avro::Enum(1, "b".into())),
            ("text", Avro::String(text(random))),
            ("next", next),
        ];
        Avro::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())
    }

    #[test]
    fn it_reads_what_the_library_writes_and_survives_damage_to_it() {
        let schema = json!({"type": "record", "name": "Link", "namespace": "a.b", "fields": [
            {"name": "flag", "type": "boolean"},
            {"name": "ratio", "type": {"type": "double"}},
            {"name": "lists", "type": {"type": "map", "values": {"type": "array", "items": "long"}}},
            {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["a", "b"]}},
            {"name": "text", "type": "string"},
            {"name": "next", "type": ["Link", "null"]},
        ]});
        let parsed = apache_avro::Schema::parse_str(&schema.to_string()).unwrap();
        let (writer, mut random) = (GenericDatumWriter::builder(&parsed).build().unwrap(), fastrand::Rng::with_seed(3));
        for round in 0..500 {
            let value = link(&mut random, round % 4);
            let mut datum = writer.write_value_to_vec(value.clone()).unwrap();
            assert_eq!(read(&schema, &datum), Ok(value.try_into().unwrap()));
            assert!(read(&schema, &datum[..random.usize(..datum.len())]).is_err());
            let at = random.usize(..datum.len());
            datum[at] = random.u8(..);
            let _ = read(&schema, &datum);
        }
    }

    #[test]
    fn a_few_bytes_cannot_stand_for_endless_work() {
        let nulls = json!({"type": "array", "items": "null"});
        assert_eq!(read(&nulls, &[3, 0, 0]), Ok(json!([null, null])), "a block with its size");
        assert!(read(&nulls, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0]).is_err());
        assert!(read(&json!({"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}), &[]).is_err());
    }
}
