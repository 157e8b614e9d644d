//! The literals were written by Python 3.11, Django 5.2, PHP 8.2 and Python's `msgpack`.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use super::Undecoded::*;
use super::*;

/// `Cat.objects.select_related('one').get()`, where `one` points back to it.
const MODEL: &[u8] = b"\x80\x05\x95\x0c\x01\x00\x00\x00\x00\x00\x00\x8c\x15django.db.models.base\x94\x8c\x0e\
    model_unpickle\x94\x93\x94\x8c\x04shop\x94\x8c\x03Cat\x94\x86\x94\x85\x94R\x94}\x94(\x8c\x06_state\x94h\x00\x8c\n\
    ModelState\x94\x93\x94)\x81\x94}\x94(\x8c\x06adding\x94\x89\x8c\x02db\x94\x8c\x07default\x94\x8c\x0cfields_cache\
    \x94}\x94\x8c\x03one\x94h\x02h\x03\x8c\x03One\x94\x86\x94\x85\x94R\x94}\x94(h\th\x0b)\x81\x94}\x94(h\x11}\x94\x8c\
    \x03cat\x94h\x07sh\x0e\x89h\x0fh\x10ub\x8c\x02id\x94K\x01\x8c\x06cat_id\x94K\x01\x8c\x0f_django_version\x94\x8c\
    \x065.2.20\x94ubsubh\x1dK\x01\x8c\x04name\x94\x8c\x01c\x94h\x1fh ub.";
/// An object with slots, a TextChoices member, a SafeString, a namedtuple, an OrderedDict and a set.
const CLASSES: &[u8] = b"\x80\x05\x95\xb7\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x08__main__\x94\x8c\x02Sl\x94\x93\x94)\
    \x81\x94N}\x94\x8c\x01x\x94K\x01s\x86\x94b\x8c\x0bshop.models\x94\x8c\x01S\x94\x93\x94\x8c\x04paid\x94\x85\x94R\
    \x94\x8c\x17django.utils.safestring\x94\x8c\nSafeString\x94\x93\x94\x8c\x03<b>\x94\x85\x94\x81\x94h\x01\x8c\x01N\
    \x94\x93\x94K\x01K\x02\x86\x94\x81\x94\x8c\x0bcollections\x94\x8c\x0bOrderedDict\x94\x93\x94)R\x94\x8c\x01a\x94K\
    \x01s\x8f\x94(K\x01\x90e.";
const COLUMNS: &[u8] =
    b"\x80\x02]q\x00(cdecimal\nDecimal\nq\x01X\x05\x00\x00\x0019.90q\x02\x85q\x03Rq\x04cuuid\nUUID\n\
    q\x05)\x81q\x06}q\x07X\x03\x00\x00\x00intq\x08K\x07sb\x8a\t\x00\x00\x00\x00\x00\x00\x00\x00@c_codecs\nencode\nq\tX\
    \x02\x00\x00\x00\xc3\xbfq\nX\x06\x00\x00\x00latin1q\x0b\x86q\x0cRq\rG\x7f\xf8\x00\x00\x00\x00\x00\x00cdatetime\n\
    datetime\nq\x0eh\tX\r\x00\x00\x00\x07\xc3\xa8\x03\x01\n\x00\x00\x03\xc3\x90\xc2\x90q\x0fh\x0b\x86q\x10Rq\x11\
    cdatetime\ntimezone\nq\x12cdatetime\ntimedelta\nq\x13J\xff\xff\xff\xffJ(\x04\x01\x00K\x00\x87q\x14Rq\x15\x85q\x16R\
    q\x17\x86q\x18Rq\x19e.";
const REFERENCES: &[u8] = b"a:9:{i:0;O:1:\"P\":4:{s:1:\"a\";i:1;s:4:\"\0*\0b\";d:1.5;s:4:\"\0P\0c\";s:1:\"\xff\";\
    s:2:\"me\";r:2;}i:1;r:2;i:2;E:11:\"Suit:Hearts\";i:3;r:8;i:4;a:1:{i:0;i:7;}i:5;R:10;\
    i:6;O:8:\"stdClass\":1:{s:1:\"x\";i:1;}i:7;r:12;i:8;a:1:{i:3;d:INF;}}";
const EXTENSIONS: &[u8] = b"\x83\x01\x93\xd6\xffe\xe1\xa7 \xd7\xff;\x9a\xca\x00e\xe1\xa7 \xc7\x0c\xff\x00\x00\x00\x00\
    \xff\xff\xff\xff\xff\xff\xff\xff\xa1x\xd4\x05a\xa1b\xc4\x01\xff";

fn data(bytes: &[u8]) -> Json {
    decode(bytes).unwrap().data
}

fn decoded(encoding: &str, data: Json) -> Result<Decoded, Undecoded> {
    Ok(Decoded { encoding: encoding.into(), data })
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn php(value: &Json) -> String {
    let array = |members: Vec<String>| format!("a:{}:{{{}}}", members.len(), members.concat());
    match value {
        Json::Null => "N;".into(),
        Json::Bool(value) => format!("b:{};", u8::from(*value)),
        Json::Number(value) => format!("i:{value};"),
        Json::String(text) => format!("s:{}:\"{text}\";", text.len()),
        Json::Array(items) => array(items.iter().enumerate().map(|(at, it)| format!("i:{at};{}", php(it))).collect()),
        Json::Object(members) => array(members.iter().map(|(key, it)| php(&json!(key)) + &php(it)).collect()),
    }
}

fn opcodes(value: &Json) -> Vec<u8> {
    match value {
        Json::Null => vec![b'N'],
        Json::Bool(value) => vec![0x89 - u8::from(*value)],
        Json::Number(value) => [b"\x8a\x08", &value.as_i64().unwrap().to_le_bytes()[..]].concat(),
        Json::String(text) => [&[0x8c, text.len() as u8], text.as_bytes()].concat(),
        Json::Array(items) => [b"](", &items.iter().flat_map(opcodes).collect::<Vec<_>>()[..], b"e"].concat(),
        Json::Object(members) => {
            let entries = members.iter().flat_map(|(key, it)| [opcodes(&json!(key)), opcodes(it)].concat());
            [b"}(", &entries.collect::<Vec<_>>()[..], b"u"].concat()
        }
    }
}

fn pickle(opcodes: &[u8]) -> Vec<u8> {
    [b"\x80\x04", opcodes, b"."].concat()
}

fn in_each_format(value: &Json) -> [(&'static str, Vec<u8>); 4] {
    [
        ("JSON", value.to_string().into()),
        ("PHP", php(value).into()),
        ("pickle", pickle(&opcodes(value))),
        ("MessagePack", rmp_serde::to_vec(value).unwrap()),
    ]
}

#[test]
fn a_django_model_is_its_fields_and_a_cycle_ends_in_opaque() {
    let cat = data(MODEL);
    assert_eq!([&cat[CLASS], &cat["id"], &cat["name"]], [&json!("shop.Cat"), &json!(1), &json!("c")]);
    let one = &cat["_state"]["fields_cache"]["one"];
    assert_eq!(one["cat_id"], 1);
    assert!(is_opaque(&one["_state"]["fields_cache"]["cat"]));
    assert!(!is_opaque(one) && !is_opaque(&Json::Null));
}

#[test]
fn python_values_are_spelled_as_columns_are() {
    assert_eq!(data(CLASSES), json!([{CLASS: "__main__.Sl", "x": 1}, "paid", "<b>", [1, 2], {"a": 1}, [1]]));
    let (uuid, moment) = ("00000000-0000-0000-0000-000000000007", "2024-03-01T10:00:00.250-05:30");
    assert_eq!(data(COLUMNS), json!(["19.90", uuid, "1180591620717411303424", "ff", opaque(), moment]));
    assert_eq!(data(&pickle(b"cshop\nload\nK\x01\x85R")), opaque());
}

#[test]
fn php_references_are_counted_as_php_counts_them() {
    let object = json!({CLASS: "P", "a": 1, "b": 1.5, "c": "ff", "me": opaque()});
    let (case, plain) = (json!({CLASS: "Suit", "name": "Hearts"}), json!({CLASS: "stdClass", "x": 1}));
    assert_eq!(data(REFERENCES), json!([object, object, case, case, [7], [7], plain, plain, {"3": opaque()}]));
}

#[test]
fn php_references_past_a_custom_payload_are_not_guessed() {
    let list = data(br#"a:5:{i:0;i:7;i:1;C:1:"C":4:{i:1;}i:2;C:1:"C":1:{?}i:3;R:2;i:4;R:4;}"#);
    assert_eq!(list, json!([7, {CLASS: "C", STATE: 1}, {CLASS: "C", STATE: opaque()}, 7, opaque()]));
}

#[test]
fn of_message_pack_extensions_only_timestamps_are_shown() {
    let moments = ["2024-03-01T10:00:00+00:00", "2024-03-01T10:00:00.250+00:00", "1969-12-31T23:59:59+00:00"];
    assert_eq!(data(EXTENSIONS), json!({"1": moments, "x": opaque(), "b": "ff"}));
}

#[test]
fn text_that_only_starts_like_a_format_is_text() {
    for text in ["", "N.", "x^2", "i:1;i:2;", "a:2:{i:0;N;}", "R:1;", "007", "\u{710}", &"[".repeat(200)] {
        assert_eq!(decode(text.as_bytes()), decoded("text", text.into()));
    }
    assert_eq!(decode(b"7"), decoded("JSON", 7.into()));
}

#[test]
fn other_formats_are_named_where_their_first_bytes_tell() {
    assert_eq!(decode(b"\xac\xed\0\x05t\0\x01a"), Err(Unsupported("Java serialization")));
    assert_eq!(decode(b"\x04\x08i\x06"), Err(Unsupported("Ruby Marshal")));
    assert_eq!(decode(b"\0\0\0\x02\x06\x01"), Err(Unsupported("igbinary")));
    for bytes in [&b"\x91\x01\x01"[..], b"\xff", &gzip(&gzip(b"1")), &gzip(b"1")[..15]] {
        assert_eq!(decode(bytes), Err(Unknown));
    }
}

#[test]
fn a_declared_length_is_not_trusted() {
    let bytes = pickle(b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff");
    for bytes in [&bytes[..], b"\xdd\xff\xff\xff\xff", b"\x91\xc6\xff\xff\xff\xff", b"a:4294967295:{\xff}"] {
        assert_eq!(decode(bytes), Err(Unknown));
    }
}

#[test]
fn size_is_limited_as_stored_as_inflated_and_as_decoded() {
    assert!(decode(&vec![b'a'; LARGEST]).is_ok());
    let large = vec![b'a'; LARGEST + 1];
    let maps = format!("[{}0]", r#"{"a":0},"#.repeat(100_000));
    for bytes in [&large, &gzip(&large), maps.as_bytes(), &pickle(&vec![b'('; 1_000_000])] {
        assert_eq!(decode(bytes), Err(TooLarge));
    }
}

#[test]
fn depth_is_limited_alike_in_each_format() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    for (encoding, bytes) in in_each_format(&nested(DEEPEST)) {
        assert_eq!(decode(&bytes), decoded(encoding, nested(DEEPEST)));
    }
    for (_, bytes) in in_each_format(&nested(DEEPEST + 1)) {
        assert_eq!(decode(&bytes), Err(TooDeep));
    }
    assert_eq!(decode(&pickle(&[&b"N"[..], &[0x85; 100_000]].concat())), Err(TooDeep));
}

#[test]
fn references_that_multiply_are_cut_short() {
    // Each list holds the one before it twice.
    let pickled = pickle(&[&b"]"[..], &b"q\0h\0\x86".repeat(40)].concat());
    let lists: String = (1..40).map(|at| format!("i:{at};a:2:{{i:0;R:{0};i:1;R:{0};}}", at + 1)).collect();
    for bytes in [pickled, format!("a:40:{{i:0;a:0:{{}}{lists}}}").into()] {
        assert!(data(&bytes).to_string().contains(OPAQUE));
    }
    let keys_in_keys = [&[0x81; 60][..], &[0; 61]].concat();
    assert!(data(&keys_in_keys).to_string().len() < 4096);
}

fn values() -> impl Strategy<Value = Json> {
    let scalar = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        ".{0,9}".prop_map(Json::from)
    ];
    scalar.prop_recursive(4, 30, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Json::from),
            // PHP cannot tell an empty map from an empty list.
            prop::collection::vec(("k.{0,3}", inner), 1..4).prop_map(Json::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_is_written_is_read_back(value in values()) {
        let value = json!([value]);
        for (encoding, bytes) in in_each_format(&value) {
            prop_assert_eq!(decode(&bytes), decoded(encoding, value.clone()));
            prop_assert_eq!(decode(&gzip(&bytes)), decoded(&format!("gzip + {encoding}"), value.clone()));
            prop_assert_eq!(decode(&zlib(&bytes)), decoded(&format!("zlib + {encoding}"), value.clone()));
        }
    }

    #[test]
    fn arbitrary_bytes_never_panic(bytes: Vec<u8>) {
        let _ = (decode(&bytes), decode(&pickle(&bytes)), decode(&[&[0x91], &bytes[..]].concat()));
    }

    #[test]
    fn damaged_values_never_panic(
        sample in select(&[MODEL, CLASSES, COLUMNS, REFERENCES, EXTENSIONS][..]),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = sample.to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
            let _ = (decode(&bytes), decode(&bytes[..at.index(bytes.len())]));
        }
    }
}
