//! The templates on one table that might give a family's keys, the likeliest first. Pure.

use std::cmp::Reverse;

use super::catalogue::{Catalogue, Entry};
use super::specimens::Specimens;
use super::words::{is_filler, with_compounds, words};
use crate::commands::compare::record::plain_name;
use crate::commands::compare::spelling::{self, Likeness};
use crate::commands::families::{Family, Piece};
use crate::commands::proof::Draft;
use crate::model::{Shape, Value};
use crate::mysql::schema::{Column, ColumnType};

/// Up to so many rows, a table may be searched by a column without an index.
const SMALL_TABLE: u64 = 50_000;
const MOST_COLUMNS: usize = 3;
const MOST_GUESSES: usize = 12;

/// A family's keys as text with gaps.
pub struct Outline<'a> {
    /// The text before each gap, and that after the last.
    texts: Vec<String>,
    /// For each gap, its part in each of `keys`.
    gaps: Vec<Vec<&'a [u8]>>,
    keys: Vec<&'a [u8]>,
}

#[derive(Clone, Default)]
pub struct Guess {
    pub draft: Draft,
    pub has_star: bool,
    /// How much speaks for its columns.
    pub score: usize,
    /// The words of the columns, and of the tables that they point to.
    pub words: Vec<String>,
}

impl<'a> Outline<'a> {
    /// The ways to cut the family, with the widest gaps first: `box-7` may be a slug.
    pub fn all(family: &'a Family, specimens: &Specimens) -> Vec<Self> {
        let cut = |is_fine| {
            family.keys.iter().filter_map(|key| Some((&key[..], family.cut(key, is_fine)?))).collect::<Vec<_>>()
        };
        let (mut coarse, fine) = (cut(false), cut(true));
        // In a family of one key, only its value can show that a word is a value.
        if let ([(_, pieces)], [specimen]) = (&mut coarse[..], &specimens.values[..]) {
            let members = || specimen.records.iter().take(2).flat_map(|record| record.members.values());
            for piece in pieces.iter_mut().skip(2).filter(|piece| piece.text.len() > 1) {
                piece.is_value |=
                    members().filter_map(spelling::scalar).any(|it| it.as_bytes().eq_ignore_ascii_case(piece.text));
            }
        }
        let with_numbers = numbers_apart(&fine);
        let mut all: Vec<_> = [coarse, fine, with_numbers].iter().filter_map(|cuts| Self::of(cuts)).collect();
        all.dedup_by(|one, other| one.texts == other.texts);
        all
    }

    fn of(cuts: &[(&'a [u8], Vec<Piece<'a>>)]) -> Option<Self> {
        let first = &cuts.first()?.1;
        let alike: Vec<_> = cuts.iter().filter(|(_, pieces)| pieces.len() == first.len()).collect();
        let mut outline =
            Self { texts: vec![String::new()], gaps: Vec::new(), keys: alike.iter().map(|(key, _)| *key).collect() };
        for (place, piece) in first.iter().enumerate() {
            if piece.is_value {
                outline.gaps.push(alike.iter().map(|(_, pieces)| pieces[place].text).collect());
                outline.texts.push(String::new());
            } else {
                outline.texts.last_mut()?.push_str(str::from_utf8(piece.text).ok()?);
            }
        }
        Some(outline)
    }

    pub fn words(&self) -> Vec<String> {
        words(&self.texts.join(" "))
    }

    pub fn guesses(&self, catalogue: &Catalogue, entry: &Entry, specimens: &Specimens) -> Vec<Guess> {
        let mut guesses = vec![Guess { draft: Draft::literal(&self.texts[0]), ..Guess::default() }];
        let mut has_column = self.gaps.is_empty();
        for (gap, text) in self.texts[1..].iter().enumerate() {
            let mut fillings = self.fillings(gap, catalogue, entry, specimens);
            has_column |= !fillings.is_empty();
            // What no column gives, such as a page's number, is any text.
            if self.gaps.len() > 1 {
                fillings.push(Guess { draft: Draft::literal("*"), has_star: true, ..Guess::default() });
            }
            let longer = |(front, filling): (&Guess, &Guess)| {
                let mut guess = Guess { has_star: front.has_star || filling.has_star, ..front.clone() };
                guess.score += filling.score;
                guess.words.extend_from_slice(&filling.words);
                guess.draft.append(&filling.draft);
                guess.draft.append(&Draft::literal(text));
                guess
            };
            guesses = guesses
                .iter()
                .flat_map(|front| fillings.iter().map(move |it| (front, it)))
                .map(longer)
                .take(MOST_GUESSES)
                .collect();
        }
        guesses.retain(|guess| has_column && (self.gaps.is_empty() || !guess.words.is_empty()));
        guesses
    }

    fn fillings(&self, gap: usize, catalogue: &Catalogue, entry: &Entry, specimens: &Specimens) -> Vec<Guess> {
        let mut before = words(&self.texts[gap]);
        let last = before.last().cloned().unwrap_or_default();
        before.retain(|word| !is_filler(word));
        let near = with_compounds(&before[before.len().saturating_sub(2)..]);
        let is_near = |names: &[String]| names.iter().any(|name| near.contains(name));
        let (is_only_gap, is_table_near) = (self.gaps.len() == 1, is_near(&Vec::from_iter(entry.names())));
        let mut scored = Vec::new();
        for column in entry.table.columns.iter().flatten() {
            let name = column.name.to_lowercase();
            if entry.indexes.rows > SMALL_TABLE && !entry.indexes.leading.contains(&name)
                || name.contains(['{', '}', '|', '`'])
            {
                continue;
            }
            let parent = entry
                .indexes
                .references
                .iter()
                .find(|(own, ..)| *own == name)
                .and_then(|(_, it, _)| catalogue.entry(it));
            let mut names = words(&column.name);
            names.retain(|word| !["id", "at", "is"].contains(&word.as_str()));
            names.extend(parent.into_iter().flat_map(Entry::names));
            // In `product_id:7`, the `id` is not the primary key's.
            let is_named = is_near(&names) || plain_name(&name) == last && (is_table_near || last != "id");
            let is_unique = entry.indexes.unique.contains(&name);
            let score = [
                (8, self.is_member(gap, column, specimens)),
                (4, is_named),
                (4, words(&self.texts[gap]).ends_with(&words(&column.name)) && name != "id"),
                (2, is_unique && (is_table_near || is_only_gap)),
                (1, column.definition.is_primary && (is_table_near || is_only_gap)),
                (1, is_only_gap && !is_unique && entry.indexes.leading.contains(&name)),
                (1, self.is_telling_kind(gap, column)),
            ];
            let score: usize = score.into_iter().filter(|(_, holds)| *holds).map(|(points, _)| points).sum();
            let spellings =
                column.kind.shape().map_or(Vec::new(), |shape| Draft::spellings(&column.name, &shape, &self.gaps[gap]));
            names.push(name);
            if score > 0 && !spellings.is_empty() {
                scored.push((score, spellings, names));
            }
        }
        scored.sort_by_key(|(score, ..)| Reverse(*score));
        let guesses = |(score, spellings, words): (_, Vec<Draft>, Vec<String>)| {
            spellings.into_iter().map(move |draft| Guess { draft, has_star: false, score, words: words.clone() })
        };
        let mut all: Vec<_> = scored.into_iter().take(MOST_COLUMNS).flat_map(guesses).collect();
        all.extend(self.json_member(gap, entry, &last));
        all
    }

    /// Whether each cached object has the key's part under the column's name.
    fn is_member(&self, gap: usize, column: &Column, specimens: &Specimens) -> bool {
        let name = plain_name(&column.name);
        let has_part = |specimen: &super::specimens::Specimen| {
            let Some(place) = self.keys.iter().position(|key| *key == specimen.key) else { return false };
            let part = Value::text(self.gaps[gap][place]);
            let members = specimen.records.iter().flat_map(|record| &record.members);
            members.filter(|(member, _)| plain_name(member) == name).any(|(_, member)| {
                let is_same_text =
                    spelling::scalar(member).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(&part.bytes));
                is_same_text || spelling::member_and_column(member, &part, &column.kind) == Likeness::Same
            })
        };
        specimens.filled().next().is_some() && specimens.filled().all(has_part)
    }

    /// Few columns can give a day, or `True`.
    fn is_telling_kind(&self, gap: usize, column: &Column) -> bool {
        match column.kind {
            ColumnType::Date | ColumnType::DateTime { .. } | ColumnType::Timestamp { .. } => {
                Shape::Date.accepts(self.gaps[gap][0])
            }
            ColumnType::Integer { bytes: 1, .. } => self.gaps[gap][0].first().is_some_and(u8::is_ascii_alphabetic),
            _ => false,
        }
    }

    /// `brand:acme` may come from `{attrs.brand}`.
    fn json_member(&self, gap: usize, entry: &Entry, word: &str) -> Option<Guess> {
        let column = entry.table.columns.iter().flatten().find(|column| column.kind.is_json())?;
        let text = self.texts[gap].rsplit(|it: char| !it.is_alphanumeric() && it != '_').find(|it| !it.is_empty())?;
        let draft = Draft { text: format!("{{{}.{text}}}", column.name), lets: Vec::new() };
        (entry.indexes.rows <= SMALL_TABLE).then(|| Guess {
            draft,
            has_star: false,
            score: 1,
            words: vec![word.into()],
        })
    }
}

/// `user42` as a word and a number, where all the keys have the same word.
fn numbers_apart<'a>(cuts: &[(&'a [u8], Vec<Piece<'a>>)]) -> Vec<(&'a [u8], Vec<Piece<'a>>)> {
    let split = |piece: &Piece<'a>| {
        piece.text.split_at(piece.text.iter().rposition(|it| !it.is_ascii_digit()).map_or(0, |at| at + 1))
    };
    let Some((_, first)) = cuts.first() else { return Vec::new() };
    let has_word = |place: usize| {
        let is_alike = |pieces: &Vec<Piece<'a>>| {
            pieces
                .get(place)
                .map(split)
                .is_some_and(|(word, number)| word == split(&first[place]).0 && !number.is_empty())
        };
        first.get(place).is_some_and(|it| it.is_value) && cuts.iter().all(|(_, pieces)| is_alike(pieces))
    };
    let apart = |(place, piece): (usize, &Piece<'a>)| match split(piece) {
        (word, number) if has_word(place) => {
            vec![Piece { text: word, is_value: false }, Piece { text: number, is_value: true }]
        }
        _ => vec![*piece],
    };
    cuts.iter().map(|(key, pieces)| (*key, pieces.iter().enumerate().flat_map(apart).collect())).collect()
}
