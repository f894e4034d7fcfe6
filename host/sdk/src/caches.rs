//! Doing once what depends only on a schema, and making each schema once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use crate::Schema;

/// Work done once per schema. It forgets everything when full, so that ever-changing schemas cannot grow it.
pub struct SchemaCache<T> {
    plans: Vec<T>,
    by_schema: HashMap<u64, usize>,
    latest: Option<(u64, usize)>,
}

impl<T> Default for SchemaCache<T> {
    fn default() -> Self {
        Self { plans: Vec::new(), by_schema: HashMap::new(), latest: None }
    }
}

impl<T> SchemaCache<T> {
    const CAPACITY: usize = 16_384;

    #[inline]
    pub fn get_or_make<E>(&mut self, schema: &Schema, make: impl FnOnce() -> Result<T, E>) -> Result<&mut T, E> {
        let index = match self.latest {
            Some((id, index)) if id == schema.id() => index,
            _ => {
                if self.plans.len() == Self::CAPACITY {
                    *self = Self::default();
                }
                match self.by_schema.entry(schema.id()) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        self.plans.push(make()?);
                        *new.insert(self.plans.len() - 1)
                    }
                }
            }
        };
        self.latest = Some((schema.id(), index));
        Ok(&mut self.plans[index])
    }
}

/// Gives all rows of one shape the same [`Schema`], which is what lets others plan once for it. A decoder of
/// messages with no schema needs one. It forgets everything when full.
///
/// ```
/// # use std::sync::Arc;
/// # use tidewire_sdk::*;
/// let make = || Ok::<_, Fault>(Schema::new("shop", "notes", vec![Column::new("note", Type::Unknown, true)], vec![]));
/// let mut pool = SchemaPool::default();
/// let first = pool.get_or_make(["shop", "notes", "note"], make)?;
/// assert!(Arc::ptr_eq(&first, &pool.get_or_make(["shop", "notes", "note"], make)?));
/// # Ok::<_, Fault>(())
/// ```
#[derive(Default)]
pub struct SchemaPool {
    known: HashMap<Vec<u8>, Arc<Schema>>,
    kept_bytes: usize,
    signature: Vec<u8>,
}

impl SchemaPool {
    const CAPACITY_BYTES: usize = 16 << 20;

    /// `parts` must differ wherever the schemas that `make` gives would.
    pub fn get_or_make<E>(
        &mut self,
        parts: impl IntoIterator<Item = impl AsRef<[u8]>>,
        make: impl FnOnce() -> Result<Schema, E>,
    ) -> Result<Arc<Schema>, E> {
        self.signature.clear();
        for part in parts {
            self.signature.extend((part.as_ref().len() as u32).to_le_bytes());
            self.signature.extend_from_slice(part.as_ref());
        }
        if let Some(known) = self.known.get(&self.signature) {
            return Ok(known.clone());
        }
        if self.kept_bytes > Self::CAPACITY_BYTES {
            (self.known, self.kept_bytes) = Default::default();
        }
        let schema = Arc::new(make()?);
        self.kept_bytes += self.signature.len() + size_of::<Schema>() + size_of_val(schema.columns());
        self.known.insert(self.signature.clone(), schema.clone());
        Ok(schema)
    }

    /// The same schema, for another topic.
    pub fn routed(&mut self, schema: &Schema, topic: &str) -> Arc<Schema> {
        let make = || Ok::<_, std::convert::Infallible>(schema.presented(|shown| shown.topic = Some(topic.to_owned())));
        let Ok(routed) = self.get_or_make([&schema.id().to_le_bytes()[..], topic.as_bytes()], make);
        routed
    }
}
