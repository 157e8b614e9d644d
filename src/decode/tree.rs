//! Builds the JSON value that every format decodes to, within limits of memory and depth. The input's size bounds
//! neither: three bytes can make a map of 640, and a reference can repeat all that came before it.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value as Json};

use super::{DEEPEST, Undecoded, message_pack, opaque};

/// The most memory that a decoded value may take.
pub const ROOM: usize = 64 << 20;
/// A value or a key takes 32 bytes, in a vector or map that may be half empty, and a string's allocation some more.
const VALUE: usize = 80;
/// A map's first node has room for eleven members.
const MAP: usize = 640;
const LONGEST_KEY: usize = 1024;

/// What is left of `ROOM`. All work is charged to it, so it bounds time too.
pub struct Room(usize);

impl Room {
    pub fn take(&mut self, bytes: usize) -> Result<(), Undecoded> {
        self.0 = self.0.checked_sub(bytes).ok_or(Undecoded::TooLarge)?;
        Ok(())
    }

    /// Charges for the value itself; its members have been charged for already.
    pub fn keep(&mut self, value: Json) -> Result<Json, Undecoded> {
        self.take(VALUE + if value.is_object() { MAP } else { value.as_str().map_or(0, str::len) })?;
        Ok(value)
    }

    /// A key that is no string becomes its JSON text.
    pub fn key(&mut self, key: Json) -> Result<String, Undecoded> {
        if let Json::String(text) = key {
            return Ok(text);
        }
        // The escapes of keys within keys double at each level.
        let mut text = std::io::Cursor::new([0; LONGEST_KEY]);
        let Ok(()) = serde_json::to_writer(&mut text, &key) else { return Ok("…".into()) };
        let text = &text.get_ref()[..text.position() as usize];
        self.take(text.len())?;
        Ok(String::from_utf8_lossy(text).into())
    }
}

/// For formats with references. Rows that each lead back to all the others multiply when written out, so while there
/// is no room, `write_out` is tried with a nearer horizon: the depth from which what is shared is opaque.
pub fn with_references(write_out: impl Fn(Room, usize) -> Result<Json, Undecoded>) -> Result<Json, Undecoded> {
    let mut attempts = [usize::MAX, 8, 5, 2].into_iter().map(|horizon| write_out(Room(ROOM), horizon));
    attempts.find(|attempt| !matches!(attempt, Err(Undecoded::TooLarge))).unwrap_or(Err(Undecoded::TooLarge))
}

pub fn text_or_hex(bytes: &[u8]) -> Json {
    str::from_utf8(bytes).map_or_else(|_| hex::encode(bytes).into(), Json::from)
}

/// `Json::from` would turn NaN and the infinities into null.
pub fn float(number: f64) -> Json {
    if number.is_finite() { number.into() } else { opaque() }
}

pub fn from_serde<'de>(deserializer: impl Deserializer<'de>) -> Result<Json, Undecoded> {
    let mut builder = Builder { room: Room(ROOM), depth: 0, failure: Undecoded::Unknown };
    builder.deserialize(deserializer).map_err(|_| builder.failure)
}

struct Builder {
    room: Room,
    depth: usize,
    /// Kept here because serde's errors carry only text.
    failure: Undecoded,
}

impl Builder {
    fn fail<E: de::Error>(&mut self, failure: Undecoded) -> E {
        self.failure = failure;
        E::custom(failure)
    }

    fn nested<E: de::Error>(&mut self, build: impl FnOnce(&mut Self) -> Result<Json, E>) -> Result<Json, E> {
        if self.depth == DEEPEST {
            return Err(self.fail(Undecoded::TooDeep));
        }
        self.depth += 1;
        let value = build(self);
        self.depth -= 1;
        value
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        let value = deserializer.deserialize_any(&mut *self)?;
        self.room.keep(value).map_err(|failure| self.fail(failure))
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        Ok(float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Ok(value.into())
    }

    fn visit_bytes<E>(self, value: &[u8]) -> Result<Json, E> {
        Ok(text_or_hex(value))
    }

    /// How `rmp_serde` hands over an extension.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        let (kind, data) = <(i8, serde_bytes::ByteBuf)>::deserialize(deserializer)?;
        Ok(message_pack::timestamp(kind, &data).unwrap_or_else(opaque))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        self.nested(|builder| std::iter::from_fn(|| access.next_element_seed(&mut *builder).transpose()).collect())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        self.nested(|builder| {
            let mut members = Map::new();
            while let Some(key) = access.next_key_seed(&mut *builder)? {
                let key = builder.room.key(key).map_err(|failure| builder.fail(failure))?;
                members.insert(key, access.next_value_seed(&mut *builder)?);
            }
            Ok(members.into())
        })
    }
}
