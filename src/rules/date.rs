//! The `date` filter: a time as a `strftime` format spells it, and the layouts that this can have.

use std::collections::BTreeSet;

use chrono::format::{Item, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

use crate::model::{DIGIT, Shape};

const DAY: &str = "%Y-%m-%d";
const MOST_LAYOUTS: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DateFormat {
    items: Vec<Item<'static>>,
    pub shape: Shape,
}

impl DateFormat {
    pub fn parse(format: Option<&str>) -> Result<Self, String> {
        let format = format.unwrap_or(DAY);
        let fault = || format!("\"{format}\" is not a valid date format. Write it as for strftime, like date:%Y%m%d");
        let items =
            StrftimeItems::new(format).parse_to_owned().ok().filter(|_| format.contains('%')).ok_or_else(fault)?;
        let mut layouts = BTreeSet::from([String::new()]);
        for item in &items {
            let own: BTreeSet<_> =
                samples().map(|time| spell([item], time)).collect::<Option<_>>().ok_or_else(fault)?;
            let own: BTreeSet<_> =
                own.iter().map(|text| text.replace(|it: char| it.is_ascii_digit(), &DIGIT.to_string())).collect();
            layouts = layouts.iter().flat_map(|front| own.iter().map(move |back| format!("{front}{back}"))).collect();
            if layouts.len() > MOST_LAYOUTS {
                return Err(format!(
                    "the format \"{format}\" has too many possible forms. Use fewer names and %- fields"
                ));
            }
        }
        Ok(Self { items, shape: Shape::Layouts(layouts) })
    }

    /// Takes a DATE, a DATETIME, ISO text, or Unix seconds.
    pub fn apply(&self, value: &str) -> Option<String> {
        if let Ok(seconds) = value.parse() {
            return spell(&self.items, DateTime::from_timestamp(seconds, 0)?);
        }
        let (day, rest) = NaiveDate::parse_and_remainder(value, DAY).ok()?;
        let time = rest.get(1..).and_then(|rest| NaiveTime::parse_and_remainder(rest, "%T%.f").ok());
        spell(&self.items, NaiveDateTime::new(day, time.map_or(NaiveTime::MIN, |(time, _)| time)).and_utc())
    }
}

/// `None` for an item that can be parsed but not printed.
fn spell<'a>(items: impl IntoIterator<Item = &'a Item<'a>, IntoIter: Clone>, time: DateTime<Utc>) -> Option<String> {
    let mut text = String::new();
    time.format_with_items(items.into_iter()).write_to(&mut text).ok().map(|()| text)
}

/// Times that have, between them, every month and weekday, and every length of each number.
fn samples() -> impl Iterator<Item = DateTime<Utc>> {
    let through_a_year = (0..40).map(|step| 978_307_200 + step * 786_061);
    let powers_of_ten = (0..12).map(|power| 10i64.pow(power));
    let fractions = [0, 1_000_000, 1000].into_iter().cycle();
    through_a_year
        .chain(powers_of_ten)
        .zip(fractions)
        .filter_map(|(seconds, nanos)| DateTime::from_timestamp(seconds, nanos))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_time_has_one_of_its_formats_layouts(
            format in "(%-?[YymdeHIMSjuVs]|%[aAbBpFTzZ]|%\\.f|[-/: 9x]){1,3}%d", seconds in 0..200_000_000_000i64, micros in 0..1_000_000
        ) {
            let Ok(format) = DateFormat::parse(Some(&format)) else { return Ok(()) };
            let time = format!("{}.{micros:06}", DateTime::from_timestamp(seconds, 0).unwrap().format("%F %T"));
            prop_assert!(format.shape.accepts(format.apply(&time).unwrap().as_bytes()));
        }
    }
}
