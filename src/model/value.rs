//! A column's value as a key spells it, and a way to pack several into one run of bytes.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Form {
    /// Text or bytes that may hold anything.
    Text,
    /// A date, a decimal, a label: spelled as text, in a form that its type fixes.
    Typed,
    /// An integer, which SQL must get as a number: compared as text it would be rounded to a double.
    Integer,
    Null,
    /// The log does not tell.
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Value {
    pub form: Form,
    pub bytes: Vec<u8>,
}

impl Value {
    pub const NULL: Self = Self { form: Form::Null, bytes: Vec::new() };

    pub fn text(bytes: impl Into<Vec<u8>>) -> Self {
        Self { form: Form::Text, bytes: bytes.into() }
    }

    pub fn integer(digits: impl Into<Vec<u8>>) -> Self {
        Self { form: Form::Integer, bytes: digits.into() }
    }

    pub fn is_spelled(&self) -> bool {
        !matches!(self.form, Form::Null | Form::Unknown)
    }
}

/// A list of values in one run of bytes, for those that wait by the million.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PackedValues<'a>(pub &'a [u8]);

impl<'a> PackedValues<'a> {
    pub fn new(values: &[Value], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        for value in values {
            pack(buffer, |out| {
                out.push(value.form as u8);
                out.extend_from_slice(&value.bytes);
            });
        }
        Self(buffer)
    }

    pub fn unpack(self) -> Vec<Value> {
        const FORMS: [Form; 5] = [Form::Text, Form::Typed, Form::Integer, Form::Null, Form::Unknown];
        let value = |part: &[u8]| Value { form: FORMS[usize::from(part[0])], bytes: part[1..].to_vec() };
        unpack(self.0).map(value).collect()
    }
}

/// Appends what `write` writes as one part.
pub fn pack(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

pub fn pack_all(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in parts {
        pack(&mut packed, |out| out.extend_from_slice(part.as_ref()));
    }
    packed
}

pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = packed.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        packed = rest;
        Some(part)
    })
}

/// Sixteen bytes as 8-4-4-4-12.
pub fn uuid(bytes: &[u8]) -> String {
    let mut text = hex::encode(bytes);
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    text
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// A key on one line: control characters, backslashes and bytes that are not UTF-8 are escaped.
pub fn printable(key: &[u8]) -> String {
    let mut text = String::new();
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || character == '\\' {
                text.extend(character.escape_default())
            } else {
                text.push(character)
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
