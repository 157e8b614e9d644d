//! Decoders on bytes that no server would send. Real values are compared with SELECT in `tests/`.

use proptest::prelude::*;

use super::*;
use crate::model::{Point, Position, Value};
use crate::mysql::schema::ColumnType;

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..most)
}

fn cursor() -> Cursor {
    let point = Point { server: "a".into(), file: "log.1".into(), offset: 4 };
    Cursor::at(Position { point, created: None, gtids: None })
}

#[test]
fn a_flipped_bit_fails_the_checksum() {
    let mut event = vec![7; HEADER];
    event.extend(crc32fast::hash(&event).to_le_bytes());
    assert_eq!(verified(&event), Some(&[7; HEADER][..]));
    event[3] ^= 1;
    assert_eq!(verified(&event), None);
}

#[test]
fn nothing_inflates_past_the_length_that_it_states_or_that_an_event_can_have() {
    let mut data = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::ZlibEncoder::new(&[7; 5000][..], Default::default()), &mut data)
        .unwrap();
    let stating = |length: u32| event::inflate(&[&[0x84][..], &length.to_be_bytes(), &data].concat());
    assert_eq!([5000, 10, 5001, u32::MAX].map(stating), [Some(vec![7; 5000]), None, None, None]);

    let endless = zstd::encode_all(&vec![0xff; 4 << 20][..], 1).unwrap();
    let mut payload = Payload::default();
    payload.open(&[2, 1, 0, 0]);
    assert_eq!(payload.advance(&endless), None);
}

#[test]
fn a_gtid_that_no_checkpoint_could_hold_is_an_unknown_event() {
    for (number, is_valid) in [(1, true), (i64::MAX as u64, true), (1 << 63, false), (u64::MAX, false)] {
        let mut event = [&[0; HEADER + 17][..], &number.to_le_bytes()].concat();
        event[4] = event_type::GTID;
        let mut cursor = cursor();
        assert_eq!(matches!(event::read(&event, &mut cursor), Event::Quiet), is_valid, "{number}");
        let gtids = cursor.commits().gtids;
        assert_eq!(gtids.to_string().parse(), Ok(gtids));
    }
}

#[tokio::test]
async fn a_rotation_to_an_offset_that_no_file_has_is_an_unknown_event() {
    let mut event = [&[0; HEADER][..], &u64::MAX.to_le_bytes(), b"log.2"].concat();
    event[4] = event_type::ROTATE;
    let packet = [&[event.len() as u8 + 1, 0, 0, 0, 0][..], &event].concat();
    let mut binlog = Binlog::new(Box::new(std::io::Cursor::new(packet)));
    let mut cursor = cursor();
    binlog.fill().await.unwrap();
    let is_unknown = matches!(binlog.next(&mut cursor), Ok(Some(Event::Unknown(event_type::ROTATE))));
    // The next event's length is added to the offset.
    cursor.pass(99, 100);
    assert!(is_unknown);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_event_is_understood_or_reported_as_its_type(kind in prop_oneof![0..45u8, 160..175u8], body in bytes(60)) {
        let mut event = [&[0; HEADER][..], &body].concat();
        event[4] = kind;
        match event::read(&event, &mut cursor()) {
            Event::Unknown(reported) => prop_assert_eq!(reported, kind),
            Event::TableMap { body, .. } => drop(TableMap::parse(body)),
            _ => prop_assert!(![0, 1, 26, 43, 172].contains(&kind)),
        }
    }

    #[test]
    fn a_row_yields_only_its_own_bytes_whatever_they_are(
        columns in prop::collection::vec((prop::sample::select(&[
            (1, "tinyint"), (8, "bigint"), (246, "decimal"), (16, "bit"), (13, "year"), (10, "date"), (18, "datetime"),
            (17, "timestamp"), (19, "time"), (254, "enum('a')"), (254, "set('a')"), (254, "binary(4)"), (254, "inet6"),
            (254, "uuid"), (15, "varbinary(9)"), (252, "blob"), (141, "varbinary(9)"), (7, "timestamp"), (11, "time"), (12, "datetime"),
        ][..]), any::<[u8; 2]>(), 0..7u8), 1..5),
        data in bytes(200),
    ) {
        let field = |((code, _), meta, small): &((u8, &str), [u8; 2], u8)| {
            let meta = if *code == 254 || *code == 246 { *meta } else { [*small, 0] };
            Field::read(*code, &mut mysql_common::io::ParseBuf(&meta))
        };
        let Some(fields) = columns.iter().map(field).collect::<Option<Vec<_>>>() else { return Ok(()) };
        let body = [&[0, 0, 0, 0, 0, 0, 0, 0, fields.len() as u8, 0xff][..], &data].concat();
        let rows = Rows::parse(Op::Insert, 23, &body).unwrap();
        let mut taken = 0;
        rows.each(&fields, &mut Cells::default(), |change| {
            for (index, ((_, declared), ..)) in columns.iter().enumerate() {
                let image = change.new.unwrap();
                if let Cell::Bytes(bytes) = image.cell(index) {
                    taken += bytes.len();
                }
                let kind = ColumnType::parse(declared, None);
                if fields[index].fits(&kind) {
                    Speller { index, field: fields[index], kind, path: None }.read(image, &mut Value::default());
                }
            }
        });
        prop_assert!(taken <= data.len());
    }

    #[test]
    fn a_compressed_transaction_gives_back_its_events(lengths in prop::collection::vec(HEADER..200_000, 0..5), cut in any::<bool>()) {
        let events: Vec<Vec<u8>> = lengths.iter().map(|length| {
            let mut event = vec![*length as u8; *length];
            event[9..13].copy_from_slice(&(*length as u32).to_le_bytes());
            event
        }).collect();
        let whole = [events.concat(), vec![1; cut as usize]].concat();
        let compressed = zstd::encode_all(&whole[..], 1).unwrap();
        let mut payload = Payload::default();
        prop_assert_eq!(payload.open(&[2, 1, 0, 0]), Some(4));
        for event in events {
            prop_assert_eq!(payload.advance(&compressed), Some(true));
            prop_assert!(payload.take() == event);
        }
        prop_assert_eq!(payload.advance(&compressed), (!cut).then_some(false));
    }
}
