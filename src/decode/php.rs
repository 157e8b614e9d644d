//! PHP's `serialize`. `phpserz` reads the tokens; this nests them, and follows a reference by reading the value that it
//! points to again.

use phpserz::{PhpParser, PhpReferenceKind, PhpToken};
use serde_json::{Map, Value as Json, json};

use super::Undecoded::{self, TooDeep, Unknown};
use super::tree::{self, Room, text_or_hex};
use super::{CLASS, DEEPEST, STATE, opaque};

pub fn read(bytes: &[u8]) -> Result<Json, Undecoded> {
    if !matches!(bytes, [b'N', b';'] | [_, b':', .., b';' | b'}']) {
        return Err(Unknown);
    }
    tree::with_references(|room, horizon| {
        Reader { room, horizon, numbered: Vec::new(), is_numbering: true, open: Vec::new() }.whole(bytes)
    })
}

struct Reader<'a> {
    room: Room,
    horizon: usize,
    /// The input from each value on. References count these from 1.
    numbered: Vec<&'a [u8]>,
    is_numbering: bool,
    /// Where the arrays and objects around the current value start.
    open: Vec<*const u8>,
}

impl<'a> Reader<'a> {
    fn whole(&mut self, mut bytes: &'a [u8]) -> Result<Json, Undecoded> {
        let value = self.value(&mut bytes)?;
        if bytes.is_empty() { Ok(value) } else { Err(Unknown) }
    }

    fn token(&mut self, rest: &mut &'a [u8]) -> Result<PhpToken<'a>, Undecoded> {
        let mut parser = PhpParser::new(rest);
        let token = parser.read_token().or(Err(Unknown))?;
        self.room.take(parser.position())?;
        *rest = &rest[parser.position()..];
        Ok(token)
    }

    fn value(&mut self, rest: &mut &'a [u8]) -> Result<Json, Undecoded> {
        let start = *rest;
        if self.is_numbering && !matches!(start, [b'r' | b'R', ..]) {
            self.numbered.push(start);
        }
        if start.starts_with(b"E:") {
            return self.enum_case(rest);
        }
        let value = match self.token(rest)? {
            PhpToken::Null => Json::Null,
            PhpToken::Boolean(value) => value.into(),
            PhpToken::Integer(value) => value.into(),
            PhpToken::Float(value) => tree::float(value),
            PhpToken::String(value) => text_or_hex(value.as_bytes()),
            PhpToken::Array { elements } => {
                let members = self.nested(start, |reader| reader.members(rest, elements, false))?;
                if members.iter().enumerate().all(|(index, (key, _))| key == itoa::Buffer::new().format(index)) {
                    members.into_iter().map(|(_, value)| value).collect()
                } else {
                    Map::from_iter(members).into()
                }
            }
            PhpToken::Object { class, properties } => {
                let members = self.nested(start, |reader| reader.members(rest, properties, true))?;
                members.into_iter().chain([(CLASS.into(), text_or_hex(class.as_bytes()))]).collect()
            }
            PhpToken::CustomObject { class, payload } => {
                // The class writes its own payload, which uses up an unknown count of numbers.
                self.is_numbering = false;
                let state = match self.nested(start, |reader| reader.whole(payload.as_bytes())) {
                    Err(Unknown) => self.room.keep(opaque())?,
                    state => state?,
                };
                json!({ CLASS: text_or_hex(class.as_bytes()), STATE: state })
            }
            PhpToken::Reference { id, kind } => return self.follow(id, kind),
            PhpToken::End => return Err(Unknown),
        };
        self.room.keep(value)
    }

    fn nested<T>(
        &mut self,
        start: &[u8],
        read: impl FnOnce(&mut Self) -> Result<T, Undecoded>,
    ) -> Result<T, Undecoded> {
        if self.open.len() == DEEPEST {
            return Err(TooDeep);
        }
        self.open.push(start.as_ptr());
        let inside = read(self);
        self.open.pop();
        inside
    }

    fn members(&mut self, rest: &mut &'a [u8], count: u32, is_object: bool) -> Result<Vec<(String, Json)>, Undecoded> {
        let mut members = Vec::new();
        for _ in 0..count {
            let key = match self.token(rest)? {
                PhpToken::Integer(index) => index.to_string().into(),
                PhpToken::String(name) if is_object => text_or_hex(name.to_property().as_bytes()),
                PhpToken::String(name) => text_or_hex(name.as_bytes()),
                _ => return Err(Unknown),
            };
            let key = self.room.keep(key)?;
            members.push((self.room.key(key)?, self.value(rest)?));
        }
        if self.token(rest)? == PhpToken::End { Ok(members) } else { Err(Unknown) }
    }

    fn follow(&mut self, id: i64, kind: PhpReferenceKind) -> Result<Json, Undecoded> {
        let target = usize::try_from(id).ok().and_then(|id| self.numbered.get(id.checked_sub(1)?));
        let Some(mut target) = target.copied() else {
            return if self.is_numbering { Err(Unknown) } else { self.room.keep(opaque()) };
        };
        // `r:` takes a number of its own, and `R:` does not.
        if self.is_numbering && kind == PhpReferenceKind::Repeated {
            self.numbered.push(target);
        }
        if self.open.contains(&target.as_ptr()) || self.open.len() >= self.horizon {
            return self.room.keep(opaque());
        }
        let was_numbering = std::mem::replace(&mut self.is_numbering, false);
        let value = self.value(&mut target);
        self.is_numbering = was_numbering;
        value
    }

    /// `E:11:"Suit:Hearts";`, for which `phpserz` has no token. It is an object, not a string, because the column holds
    /// the case's value and this has only its name.
    fn enum_case(&mut self, rest: &mut &'a [u8]) -> Result<Json, Undecoded> {
        let token = rest.split_inclusive(|byte| *byte == b';').next().ok_or(Unknown)?;
        self.room.take(token.len())?;
        *rest = &rest[token.len()..];
        let as_string = [b"s", &token[1..]].concat();
        let Ok(PhpToken::String(name)) = PhpParser::new(&as_string).read_token() else { return Err(Unknown) };
        let (class, case) = name.to_str().ok().and_then(|name| name.split_once(':')).ok_or(Unknown)?;
        self.room.keep(json!({ CLASS: class, "name": case }))
    }
}
