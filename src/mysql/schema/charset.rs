//! Text in a column's character set, as UTF-8.
//!
//! MySQL's legacy sets differ from the web's in many characters, and nine have no counterpart there, so their tables
//! are read from the server: a key then holds just what a SELECT gave the application.

use foldhash::HashMap;

use crate::error::Result;
use crate::mysql::Connection;
use crate::sql::quote_name;

#[derive(Debug)]
pub enum Charset {
    Utf8,
    Utf16 {
        little_endian: bool,
    },
    Utf32,
    /// From a character's bytes, read as a big-endian number.
    Table {
        characters: HashMap<u32, char>,
        ascii: bool,
    },
}

impl Charset {
    pub(super) fn unicode(name: &str) -> Option<Self> {
        match name {
            "utf8" | "utf8mb3" | "utf8mb4" | "binary" => Some(Self::Utf8),
            "ucs2" | "utf16" | "utf16le" => Some(Self::Utf16 { little_endian: name == "utf16le" }),
            "utf32" => Some(Self::Utf32),
            _ => None,
        }
    }

    pub(super) async fn load(connection: &mut Connection, name: &str) -> Result<Self> {
        let is_multibyte =
            ["big5", "cp932", "eucjpms", "euckr", "gb18030", "gb2312", "gbk", "sjis", "ujis"].contains(&name);
        let bytes = |range: std::ops::RangeInclusive<u8>| {
            range.map(|byte| format!("SELECT x'{byte:02x}' AS b")).collect::<Vec<_>>().join(" UNION ALL ")
        };
        let mut leads = String::from("SELECT x'' AS b");
        if is_multibyte {
            leads += &format!(" UNION ALL {}", bytes(0x81..=0xfe));
        }
        if matches!(name, "ujis" | "eucjpms") {
            leads += &format!(" UNION ALL SELECT CONCAT(x'8f', b) FROM ({}) AS second", bytes(0xa1..=0xfe));
        }
        let text = format!("CONVERT(code USING {})", quote_name(name));
        let sql = format!(
            "SELECT code, CONVERT({text} USING utf8mb4)
             FROM (SELECT CONCAT(front.b, back.b) AS code FROM ({leads}) AS front, ({}) AS back) AS codes
             WHERE CHAR_LENGTH({text}) = 1 AND HEX({text}) = HEX(code)",
            bytes(0..=0xff)
        );
        let mut characters = HashMap::default();
        let learn = |(code, text): (Vec<u8>, Vec<u8>)| {
            let character = String::from_utf8_lossy(&text).chars().next();
            let is_lead = is_multibyte && matches!(code[..], [0x80..=0xff]) && character == Some('?');
            characters.extend(character.filter(|_| !is_lead).map(|character| (number(&code), character)));
        };
        connection.each_row(&sql, learn).await?;
        let ascii = (0..0x80u8).all(|byte| characters.get(&byte.into()) == Some(&byte.into()));
        Ok(Self::Table { characters, ascii })
    }

    /// Appends the text, or returns `None` if it is not valid in this character set.
    #[inline]
    pub fn decode(&self, mut text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut push = |character: char| out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        match self {
            Self::Utf8 => out.extend_from_slice(text),
            Self::Table { ascii: true, .. } if text.is_ascii() => out.extend_from_slice(text),
            Self::Utf16 { little_endian } => {
                let encoding = if *little_endian { encoding_rs::UTF_16LE } else { encoding_rs::UTF_16BE };
                out.extend_from_slice(encoding.decode_without_bom_handling_and_without_replacement(text)?.as_bytes());
            }
            Self::Utf32 => text.chunks(4).try_for_each(|code| char::from_u32(number(code)).map(&mut push))?,
            Self::Table { characters, .. } => {
                while !text.is_empty() {
                    let listed =
                        (1..=3).find_map(|length| Some((length, *characters.get(&number(text.get(..length)?))?)));
                    let (length, character) = listed.or_else(|| Some((4, gb18030(text.get(..4)?)?)))?;
                    push(character);
                    text = &text[length..];
                }
            }
        }
        Some(())
    }
}

/// GB18030 has over a million four-byte codes, too many to list. No other set has a digit for a second byte.
fn gb18030(code: &[u8]) -> Option<char> {
    let text = encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(code)?;
    text.chars().next().filter(|_| code[1].is_ascii_digit())
}

fn number(code: &[u8]) -> u32 {
    crate::model::big_endian(code) as u32
}
