//! Walks the row images of a rows event. It finds where each value lies and decodes none.

use std::borrow::Cow;

use mysql_common::io::ParseBuf;

use super::event_type::*;
use super::table_map::Stored;
use super::{Field, event, little_endian};

const NO_FOREIGN_KEY_CHECKS: u16 = 0x02;
const CASCADES_ARE_LOGGED: u16 = 0x10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
}

impl Op {
    pub const NAMES: [&str; 3] = ["insert", "update", "delete"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

pub struct Rows<'a> {
    pub table_id: u64,
    pub op: Op,
    kind: u8,
    flags: u16,
    rest: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    /// The image leaves the column out.
    Absent,
    Null,
    Bytes(&'a [u8]),
    /// What a partial update has done to a JSON column.
    Diffs(&'a [u8]),
}

#[derive(Debug, Clone, Copy)]
enum Span {
    Absent,
    /// Absent, and not to be taken from the old image.
    Unseen,
    Null,
    At(u32, u32),
    Diffs(u32, u32),
}

/// Room for the two images of a row, kept between events.
#[derive(Default)]
pub struct Cells([Vec<Span>; 2]);

#[derive(Clone, Copy)]
pub struct Image<'a> {
    data: &'a [u8],
    spans: &'a [Span],
    /// For an update's new image, the old one: a column that it leaves out is unchanged.
    fallback: &'a [Span],
}

impl<'a> Image<'a> {
    pub fn leaves_out(&self, index: usize) -> bool {
        matches!(self.spans[index], Span::Absent)
    }

    /// The image before an update.
    pub(super) fn earlier(&self) -> Self {
        Self { spans: self.fallback, ..*self }
    }

    #[inline]
    pub fn cell(&self, index: usize) -> Cell<'a> {
        let own = self.spans[index];
        match if matches!(own, Span::Absent) { self.fallback[index] } else { own } {
            Span::Absent | Span::Unseen => Cell::Absent,
            Span::Null => Cell::Null,
            Span::At(start, end) => Cell::Bytes(&self.data[start as usize..end as usize]),
            Span::Diffs(start, end) => Cell::Diffs(&self.data[start as usize..end as usize]),
        }
    }
}

/// One changed row. An insert has no old image, and a delete no new one.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub old: Option<Image<'a>>,
    pub new: Option<Image<'a>>,
    /// MariaDB may log a REPLACE as an update whose new image has the primary key, and leaves out the columns that go
    /// back to their defaults.
    pub may_be_replace: bool,
    /// The old image has nothing but the primary key, so those may be any columns.
    is_minimal_replace: bool,
}

impl Change<'_> {
    /// Whether the column may have changed. Every column of an inserted or deleted row has.
    #[inline]
    pub fn alters(&self, index: usize) -> bool {
        self.old.zip(self.new).is_none_or(|(old, new)| {
            old.cell(index) != new.cell(index)
                || matches!(new.spans[index], Span::Unseen)
                || self.is_minimal_replace && new.leaves_out(index)
        })
    }
}

impl<'a> Rows<'a> {
    #[inline]
    pub(super) fn parse(op: Op, kind: u8, body: &'a [u8]) -> Option<Self> {
        let (fixed, mut rest) = body.split_first_chunk::<8>()?;
        // The second version of the event has a block of extra data.
        if matches!(kind, WRITE_ROWS..=DELETE_ROWS | PARTIAL_UPDATE_ROWS | WRITE_ROWS_COMPRESSED..) {
            rest = rest.get(little_endian(rest.get(..2)?) as usize..)?;
        }
        Some(Self { table_id: little_endian(&fixed[..6]), op, kind, flags: little_endian(&fixed[6..]) as u16, rest })
    }

    /// Whether InnoDB may have changed child rows without logging them.
    pub fn may_hide_cascades(&self, mariadb: bool) -> bool {
        self.op != Op::Insert
            && self.flags & NO_FOREIGN_KEY_CHECKS == 0
            && (mariadb || self.flags & CASCADES_ARE_LOGGED == 0)
    }

    /// Hands over each row and counts them. `None` if the rows do not fit `fields`; some may have been handed over.
    #[inline]
    pub fn each(&self, fields: &[Field], cells: &mut Cells, mut take: impl FnMut(Change)) -> Option<u64> {
        let mut rest = ParseBuf(self.rest);
        rest.checked_eat_lenenc_int().filter(|count| *count == fields.len() as u64)?;
        let mut present = || Some(Present::new(rest.checked_eat(fields.len().div_ceil(8))?, fields.len()));
        let first = present()?;
        let second = if self.op == Op::Update { Some(present()?) } else { None };
        let data = if self.kind >= WRITE_ROWS_COMPRESSED_V1 {
            Cow::Owned(event::inflate(rest.0)?)
        } else {
            Cow::Borrowed(rest.0)
        };
        let marks = || fields.iter().enumerate().filter(|(_, field)| field.marks_replace).map(|(index, _)| index);
        let may_be_replace = second.as_ref().is_some_and(|second| {
            second.count < fields.len() && marks().next().is_some() && marks().all(|index| bit(second.bitmap, index))
        });
        let is_minimal_replace = may_be_replace && first.count == marks().count();
        let [one, other] = &mut cells.0;
        one.resize(fields.len(), Span::Absent);
        other.resize(fields.len(), Span::Absent);

        let (mut at, mut count) = (0, 0);
        // An insert of nothing but defaults has an empty image, so there is always one row.
        loop {
            let start = at;
            at = first.walk(fields, &data, at, one)?;
            let image = Some(Image { data: &data, spans: one, fallback: one });
            let (old, new) = match &second {
                Some(second) => {
                    at = match self.kind {
                        PARTIAL_UPDATE_ROWS => second.walk_partial(fields, &data, at, other)?,
                        _ => second.walk(fields, &data, at, other)?,
                    };
                    (image, Some(Image { data: &data, spans: other, fallback: one }))
                }
                None if self.op == Op::Insert => (None, image),
                None => (image, None),
            };
            take(Change { old, new, may_be_replace, is_minimal_replace });
            count += 1;
            if at == data.len() || at == start {
                return (at == data.len()).then_some(count);
            }
        }
    }
}

/// The columns that an image holds.
struct Present<'a> {
    bitmap: &'a [u8],
    count: usize,
}

#[inline]
fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 != 0
}

/// How many of the first `length` bits are set.
#[inline]
fn count_bits(bitmap: &[u8], length: usize) -> usize {
    let Some((last, front)) = bitmap.split_last() else { return 0 };
    front.iter().chain([&(last << (8 * bitmap.len() - length))]).map(|byte| byte.count_ones() as usize).sum()
}

impl<'a> Present<'a> {
    #[inline]
    fn new(bitmap: &'a [u8], columns: usize) -> Self {
        Self { bitmap, count: count_bits(bitmap, columns) }
    }

    /// Notes where each value of the image at `at` lies, and returns where the image ends.
    #[inline]
    fn walk(&self, fields: &[Field], data: &[u8], mut at: usize, spans: &mut [Span]) -> Option<usize> {
        let nulls = data.get(at..at + self.count.div_ceil(8))?;
        at += nulls.len();
        let is_whole = self.count == fields.len();
        let has_nulls = count_bits(nulls, self.count) > 0;
        let mut nth = 0;
        for (index, (field, span)) in fields.iter().zip(spans).enumerate() {
            if !is_whole && !bit(self.bitmap, index) {
                *span = if field.changes_unseen { Span::Unseen } else { Span::Absent };
                continue;
            }
            nth += 1;
            if has_nulls && bit(nulls, nth - 1) {
                *span = Span::Null;
                continue;
            }
            let mut length = usize::from(field.width);
            if field.prefixed {
                let prefix = data.get(at..at + length)?;
                at += length;
                length = little_endian(prefix) as usize;
            }
            *span = Span::At(at as u32, (at + length) as u32);
            at += length;
        }
        (at <= data.len()).then_some(at)
    }

    /// A new image with partial JSON values opens with its options, and a bit for each JSON column of the table.
    fn walk_partial(&self, fields: &[Field], data: &[u8], at: usize, spans: &mut [Span]) -> Option<usize> {
        let json = || (0..fields.len()).filter(|index| fields[*index].stored == Stored::Json);
        let mut rest = ParseBuf(&data[at..]);
        let has_diffs = rest.checked_eat_lenenc_int()? & 1 != 0;
        let partial = rest.checked_eat(if has_diffs { json().count().div_ceil(8) } else { 0 })?;
        let end = self.walk(fields, data, data.len() - rest.len(), spans)?;
        for (_, index) in json().enumerate().filter(|(nth, _)| has_diffs && bit(partial, *nth)) {
            if let Span::At(start, end) = spans[index] {
                spans[index] = Span::Diffs(start, end);
            }
        }
        Some(end)
    }
}
