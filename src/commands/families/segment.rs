//! Cuts a key at its separators, and tells the numbers, UUIDs and digests in each segment from the words.

use crate::model::Shape;

const SEPARATORS: &[u8] = b":/|=&#,?{}[]()\"";
/// The last one takes the rest of the key.
const MOST_SEGMENTS: usize = 16;
const LONGEST_WORDS: usize = 256;

/// In a pattern, each kind of value stands as one control character, which no literal segment has.
pub const TEXT: char = '\x01';
const INTEGER: char = '\x02';
const UUID: char = '\x03';
const HEX: char = '\x04';
const DATE: char = '\x05';
const EMAIL: char = '\x06';
const BOOL: char = '\x07';
const NAMES: [&str; 7] = ["{text}", "{int}", "{uuid}", "{hex}", "{date}", "{email}", "{bool}"];

pub fn is_value(character: char) -> bool {
    (TEXT..=BOOL).contains(&character)
}

/// With `{int}` and the like for the values.
pub fn show(pattern: &str) -> String {
    pattern.chars().map(|it| if is_value(it) { NAMES[it as usize - 1].into() } else { it.to_string() }).collect()
}

/// Each begins with its separator, if it has one. Raw bytes may look like separators, so they end the cutting.
pub fn segments(mut key: &[u8]) -> impl Iterator<Item = &[u8]> {
    (1..=MOST_SEGMENTS).map_while(move |number| {
        let next = key.iter().skip(1).position(|byte| SEPARATORS.contains(byte)).map(|at| at + 1);
        let end = next.filter(|end| number < MOST_SEGMENTS && as_words(&key[..*end]).is_some()).unwrap_or(key.len());
        key.split_off(..end).filter(|segment| !segment.is_empty())
    })
}

fn as_words(segment: &[u8]) -> Option<&str> {
    str::from_utf8(segment).ok().filter(|_| !segment.iter().any(u8::is_ascii_control))
}

/// The length of its separator.
pub fn separator(segment: &[u8]) -> usize {
    segment.first().is_some_and(|byte| SEPARATORS.contains(byte)).into()
}

/// Hands over each piece of a segment, with its kind if it is a value.
pub fn pieces<'a>(segment: &'a [u8], mut take: impl FnMut(&'a [u8], Option<char>)) {
    let (front, mut rest) = segment.split_at(separator(segment));
    take(front, None);
    if as_words(rest).is_none() || rest.len() > LONGEST_WORDS || rest.iter().any(|byte| SEPARATORS.contains(byte)) {
        return take(rest, Some(TEXT));
    } else if rest.contains(&b'@') && rest.contains(&b'.') {
        return take(rest, Some(EMAIL));
    }
    while !rest.is_empty() {
        let (length, kind) = first_piece(rest);
        take(&rest[..length], kind);
        rest = &rest[length..];
    }
}

fn first_piece(text: &[u8]) -> (usize, Option<char>) {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    let word = &text[..text.iter().take_while(|byte| is_letter(byte)).count()];
    let begins = |length, shape: Shape| {
        text.get(..length).is_some_and(|it| shape.accepts(it)) && !text.get(length).is_some_and(is_letter)
    };
    match word {
        [] => (1, None),
        _ if word.len() == 8 && begins(36, Shape::Uuid) => (36, Some(UUID)),
        _ if word.len() == 4 && begins(10, Shape::Date) => (10, Some(DATE)),
        _ if word.len() < 32 && word.iter().all(u8::is_ascii_digit) => (word.len(), Some(INTEGER)),
        _ if word.len() >= 16 && word.iter().all(u8::is_ascii_hexdigit) => (word.len(), Some(HEX)),
        // A token, such as a session's.
        _ if word.len() >= 20 && word.iter().any(u8::is_ascii_digit) => (word.len(), Some(TEXT)),
        b"true" | b"false" | b"True" | b"False" => (word.len(), Some(BOOL)),
        _ => (word.len(), None),
    }
}

pub fn write_pattern(segment: &[u8], out: &mut String) {
    pieces(segment, |piece, kind| match kind {
        Some(kind) => out.push(kind),
        None => out.push_str(str::from_utf8(piece).unwrap_or_default()),
    });
}
