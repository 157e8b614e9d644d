//! What Redis holds under a few keys of one family.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::words::is_no_cache;
use crate::cache::{Cache, Content, Lifetime, inspect, sets};
use crate::commands::compare;
use crate::commands::compare::record::{self, Record};
use crate::error::Result;

/// Values that are read of one family. Empty ones show little, so they count for less.
const MOST_VALUES: usize = 5;
const LARGEST_VALUE: usize = 256 << 10;
const MOST_MEMBERS: usize = 50;

#[derive(Default)]
pub struct Specimens {
    /// The commonest.
    pub kind: Option<String>,
    pub encoding: Option<String>,
    pub ttl_share: Option<f64>,
    /// They are sets of other keys' names.
    pub lists_keys: bool,
    /// Some of those are sessions or the like.
    pub lists_data: bool,
    pub values: Vec<Specimen>,
}

pub struct Specimen {
    pub key: Vec<u8>,
    /// It is an empty list, or a note that there is no row.
    pub is_empty: bool,
    /// Out of its envelope. Bytes in no known format are a string.
    pub data: Json,
    pub records: Vec<Record>,
}

impl Specimens {
    pub async fn read(cache: &Cache, keys: &[Vec<u8>]) -> Result<Self> {
        let types = inspect::types(cache, keys.iter().map(Vec::as_slice)).await?;
        let lifetimes = inspect::lifetimes(cache, keys.iter().map(Vec::as_slice)).await?;
        let [limited, endless] =
            [Lifetime::Limited, Lifetime::Endless].map(|it| lifetimes.iter().filter(|own| **own == it).count());
        let ttl_share = (limited + endless > 0).then(|| limited as f64 / (limited + endless) as f64);
        let mut specimens = Self { kind: commonest(types.iter().flatten().cloned()), ttl_share, ..Self::default() };
        let mut encodings = Vec::new();
        for (key, kind) in keys.iter().zip(&types) {
            let (is_empty, data) = if matches!(kind.as_deref(), Some("set" | "zset")) {
                let (members, _) = sets::first_members(cache, key, MOST_MEMBERS).await?;
                let cached = sets::cached_keys(cache, members.iter().take(MOST_MEMBERS).map(Vec::as_slice)).await?;
                specimens.lists_keys |= ttl_share.is_some() && !cached.is_empty();
                specimens.lists_data |= cached.iter().any(|key| is_no_cache(&String::from_utf8_lossy(key)));
                (false, members.iter().map(|member| String::from_utf8_lossy(member)).collect())
            } else {
                let Some(content) = inspect::small_content(cache, key, LARGEST_VALUE).await? else { continue };
                let data = match (compare::read(&content), &content) {
                    (Ok(decoded), _) => {
                        encodings.push(decoded.encoding);
                        decoded.data
                    }
                    (Err(_), Content::Bytes(bytes)) => {
                        encodings.push("binary".into());
                        String::from_utf8_lossy(bytes).into()
                    }
                    (Err(_), _) => continue,
                };
                (compare::is_empty(&content), data)
            };
            let (records, data) = (record::all(&data), record::unwrapped(&data).clone());
            specimens.values.push(Specimen { key: key.clone(), is_empty, data, records });
            if specimens.filled().count() == MOST_VALUES {
                break;
            }
        }
        Ok(Self { encoding: commonest(encodings), ..specimens })
    }

    pub fn filled(&self) -> impl Iterator<Item = &Specimen> {
        self.values.iter().filter(|specimen| !specimen.is_empty)
    }

    pub fn are_markup(&self) -> bool {
        self.filled().next().is_some_and(|it| it.data.as_str().is_some_and(|text| text.contains("</")))
    }

    pub fn mostly_expire(&self) -> bool {
        self.ttl_share.is_some_and(|share| share > 0.5)
    }
}

fn commonest(names: impl IntoIterator<Item = String>) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name)
}
