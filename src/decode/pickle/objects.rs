//! Writes a pickle's graph out as JSON. It knows how the standard library and Django pickle what a column can hold, and
//! shows any other object by its state.

use chrono::{FixedOffset, NaiveDate, NaiveTime};
use num_bigint::BigInt;
use serde_json::{Map, Value as Json};

use super::graph::{Call, Graph, Id, Node};
use crate::decode::tree::{self, Room, text_or_hex};
use crate::decode::{CLASS, DEEPEST, STATE, Undecoded, opaque};

/// In bytes. Finding the digits takes quadratic time, and MySQL's longest number has 65.
const LONGEST_INTEGER: usize = 256;

pub fn write_out(graph: &Graph, root: Id, room: Room, horizon: usize) -> Result<Json, Undecoded> {
    Writer { graph, room, horizon, open: Vec::new() }.value(root)
}

struct Writer<'a> {
    graph: &'a Graph<'a>,
    room: Room,
    horizon: usize,
    /// The containers around the current node.
    open: Vec<Id>,
}

impl<'a> Writer<'a> {
    fn value(&mut self, id: Id) -> Result<Json, Undecoded> {
        let value = match self.scalar(id) {
            Some(scalar) => scalar,
            None if self.open.contains(&id) => opaque(),
            None if self.open.len() >= self.horizon && self.graph.shared.contains(&id) => opaque(),
            None if self.open.len() == DEEPEST => return Err(Undecoded::TooDeep),
            None => {
                self.open.push(id);
                let container = self.container(id)?;
                self.open.pop();
                container
            }
        };
        self.room.keep(value)
    }

    fn container(&mut self, id: Id) -> Result<Json, Undecoded> {
        match self.node(id) {
            Node::List(items) => self.list(items),
            Node::Dict(entries) => Ok(self.members(entries)?.into()),
            Node::Call(call) => self.object(call),
            _ => Ok(opaque()),
        }
    }

    fn list(&mut self, items: &[Id]) -> Result<Json, Undecoded> {
        items.iter().map(|item| self.value(*item)).collect()
    }

    fn members(&mut self, entries: &[Id]) -> Result<Map<String, Json>, Undecoded> {
        entries.as_chunks().0.iter().map(|&[key, value]| self.member(key, value)).collect()
    }

    fn member(&mut self, key: Id, value: Id) -> Result<(String, Json), Undecoded> {
        let key = self.value(key)?;
        Ok((self.room.key(key)?, self.value(value)?))
    }

    fn object(&mut self, call: &'a Call) -> Result<Json, Undecoded> {
        let (module, name, arguments) = self.signature(call);
        let is_class = call.is_new || name.first().is_some_and(u8::is_ascii_uppercase);
        let is_bare = call.state.is_none() && call.entries.is_empty();
        let is_literal = |id| matches!(self.node(id), Node::Bytes(_) | Node::Int(_) | Node::Long(_) | Node::Float(_));
        match (module, name, arguments) {
            (
                b"builtins" | b"__builtin__",
                b"set" | b"frozenset" | b"list" | b"tuple" | b"dict" | b"bytearray",
                &[it],
            )
            | (b"collections", b"Counter" | b"OrderedDict", &[it])
            | (b"django.utils.functional", b"unpickle_lazyobject", &[it]) => self.value(it),
            (b"collections", b"OrderedDict" | b"defaultdict", _) => Ok(self.members(&call.entries)?.into()),
            (b"collections", b"deque", _) => self.list(&call.items),
            (b"django.db.models.utils", b"unpickle_named_row", &[names, values]) => {
                self.items(names).iter().zip(self.items(values)).map(|(name, it)| self.member(*name, *it)).collect()
            }
            (b"django.db.models.base", b"model_unpickle", &[model]) => {
                let label = self.items(model).iter().take(2).filter_map(|part| self.bytes(*part)).collect::<Vec<_>>();
                self.instance(call, &label)
            }
            _ if !call.items.is_empty() => self.list(&call.items),
            // A Decimal, an enum's member, or a subclass of str, int or float.
            (.., &[it]) if is_literal(it) && (call.is_new || is_class && is_bare) => self.value(it),
            // A subclass of tuple. A namedtuple's pickle does not name its fields.
            (.., &[it]) if call.is_new && is_bare && matches!(self.node(it), Node::List(_)) => self.value(it),
            (.., [_, ..]) if call.is_new && is_bare => self.list(arguments),
            _ if is_class && (call.is_new || !is_bare) => self.instance(call, &[module, name]),
            _ if !is_bare => self.instance(call, &[]),
            _ => Ok(opaque()),
        }
    }

    fn instance(&mut self, call: &Call, class: &[&[u8]]) -> Result<Json, Undecoded> {
        let mut members = Map::new();
        if let Some(state) = call.state {
            // With `__slots__`, the state is a pair: the `__dict__` or None, and the slots.
            let parts = match *self.items(state) {
                [dict, slots] => [self.node(dict), self.node(slots)],
                _ => [&Node::None, self.node(state)],
            };
            match parts {
                [Node::None, Node::Dict(entries)] => members = self.members(entries)?,
                [Node::Dict(entries), Node::Dict(slots)] => {
                    members = self.members(entries)?;
                    members.extend(self.members(slots)?);
                }
                _ => members.extend([(STATE.into(), self.value(state)?)]),
            }
        }
        members.extend(self.members(&call.entries)?);
        if !class.is_empty() {
            members.insert(CLASS.into(), self.room.keep(text_or_hex(&class.join(&b'.')))?);
        }
        Ok(members.into())
    }

    fn scalar(&self, id: Id) -> Option<Json> {
        Some(match *self.node(id) {
            Node::None => Json::Null,
            Node::Bool(value) => value.into(),
            Node::Int(value) => value.into(),
            Node::Long(_) => {
                let value = self.integer(id)?;
                let small = i64::try_from(&value).map(Json::from).or_else(|_| u64::try_from(&value).map(Json::from));
                small.unwrap_or_else(|_| value.to_string().into())
            }
            Node::Float(value) => tree::float(value),
            Node::Bytes(bytes) => text_or_hex(bytes),
            Node::Call(ref call) => match self.signature(call) {
                (b"datetime", kind, [packed, zone @ ..]) => self.moment(kind, *packed, zone.first())?.into(),
                (b"uuid", b"UUID", _) => self.uuid(call.state?)?.into(),
                (b"builtins" | b"__builtin__", b"bytes" | b"bytearray", []) => "".into(),
                _ => text_or_hex(&self.latin1(id, usize::MAX)?),
            },
            _ => return None,
        })
    }

    fn uuid(&self, state: Id) -> Option<String> {
        let Node::Dict(entries) = self.node(state) else { return None };
        let digits = format!("{:032x}", u128::try_from(self.integer(*entries.get(1)?)?).ok()?);
        Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
    }

    fn moment(&self, kind: &[u8], packed: Id, zone: Option<&Id>) -> Option<String> {
        let decoded = self.latin1(packed, 20);
        let packed = self.bytes(packed).or(decoded.as_deref())?;
        // The top bit of the month, or of a time's hour, says which of a repeated hour is meant.
        let date = |packed: &[u8]| {
            let &[high, low, month, day] = packed else { return None };
            NaiveDate::from_ymd_opt(u16::from_be_bytes([high, low]).into(), (month & 0x7f).into(), day.into())
        };
        let time = |packed: &[u8]| {
            let &[hour, minute, second, high, middle, low] = packed else { return None };
            let micros = u32::from_be_bytes([0, high, middle, low]);
            NaiveTime::from_hms_micro_opt((hour & 0x7f).into(), minute.into(), second.into(), micros)
        };
        let offset = zone.and_then(|zone| self.offset(*zone)).map(|it| it.to_string()).unwrap_or_default();
        match kind {
            b"date" => Some(date(packed)?.to_string()),
            b"time" => Some(format!("{}{offset}", time(packed)?)),
            b"datetime" => Some(format!("{}T{}{offset}", date(packed.get(..4)?)?, time(packed.get(4..)?)?)),
            _ => None,
        }
    }

    fn offset(&self, zone: Id) -> Option<FixedOffset> {
        let number = |id| i32::try_from(self.integer(id)?).ok();
        FixedOffset::east_opt(match self.called(zone)? {
            (b"datetime", b"timezone", &[delta, ..]) => {
                let (_, b"timedelta", &[days, seconds, _]) = self.called(delta)? else { return None };
                number(days)?.checked_mul(86_400)?.checked_add(number(seconds)?)?
            }
            (b"pytz", b"_UTC", _) => 0,
            (b"pytz", b"_p", &[_, seconds, ..]) => number(seconds)?,
            (b"pytz", b"FixedOffset", &[minutes]) => number(minutes)?.checked_mul(60)?,
            // A ZoneInfo holds only its name.
            (.., &[name, ..]) if matches!(self.bytes(name)?, b"UTC" | b"Etc/UTC") => 0,
            _ => return None,
        })
    }

    /// Protocol 2 has no opcode for bytes: it writes text, with a call that encodes it as Latin-1.
    fn latin1(&self, id: Id, longest: usize) -> Option<Vec<u8>> {
        let (b"_codecs", b"encode", &[text, _]) = self.called(id)? else { return None };
        let text = self.bytes(text).filter(|text| text.len() <= longest)?;
        Some(String::from_utf8_lossy(text).chars().map(|letter| letter as u8).collect())
    }

    fn integer(&self, id: Id) -> Option<BigInt> {
        match *self.node(id) {
            Node::Int(value) => Some(value.into()),
            Node::Long(bytes) if bytes.len() <= LONGEST_INTEGER => Some(BigInt::from_signed_bytes_le(bytes)),
            _ => None,
        }
    }

    /// The callable's module and name, empty if it has none, and the arguments.
    fn signature(&self, call: &Call) -> (&'a [u8], &'a [u8], &'a [Id]) {
        match *self.node(call.callable) {
            Node::Global(module, name) => (module, name, self.items(call.arguments)),
            _ => (b"", b"", self.items(call.arguments)),
        }
    }

    fn called(&self, id: Id) -> Option<(&'a [u8], &'a [u8], &'a [Id])> {
        if let Node::Call(call) = self.node(id) { Some(self.signature(call)) } else { None }
    }

    fn items(&self, id: Id) -> &'a [Id] {
        if let Node::List(items) = self.node(id) { items } else { &[] }
    }

    fn bytes(&self, id: Id) -> Option<&'a [u8]> {
        if let Node::Bytes(bytes) = self.node(id) { Some(bytes) } else { None }
    }

    fn node(&self, id: Id) -> &'a Node<'a> {
        &self.graph.nodes[id]
    }
}
