//! Where a setting's text comes from: its variable, or the file that its `_FILE` form names.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use super::variables::{self, Variable};
use crate::error::{Error, Result, did_you_mean};

const LARGEST: usize = 4 << 20;
/// An unknown name that is this near to a setting's is a typing mistake.
const MOST_EDITS: usize = 2;

/// The `UNSTALE_*` variables that are set and not empty.
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self::new(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(
            variables
                .into_iter()
                .filter(|(name, value)| name.to_uppercase().starts_with("UNSTALE_") && !value.trim().is_empty())
                .collect(),
        )
    }

    /// For a flag on the command line, which overrules the variable.
    pub fn set(&mut self, variable: &Variable, value: &str) {
        self.0.remove(&format!("{}_FILE", variable.name));
        self.0.insert(variable.name.into(), value.into());
    }

    pub fn has(&self, variable: &Variable) -> bool {
        self.0.contains_key(variable.name) || self.0.contains_key(&format!("{}_FILE", variable.name))
    }

    pub fn setting(&self, variable: &Variable) -> Result<Setting> {
        let Variable { name, default, .. } = *variable;
        let (value, file) = (self.0.get(name).cloned(), self.0.get(&format!("{name}_FILE")));
        if value.is_some() && file.is_some() {
            return Err(Error::Settings(format!("{name} and {name}_FILE are both set. Unset one")));
        }
        Ok(Setting { name, default, value, file: file.map(|path| path.trim().into()) })
    }

    pub fn parse<T>(&self, variable: &Variable, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        self.setting(variable)?.parse(parse)
    }

    /// A problem for each name that is nearly a setting's. To go on without it could delete what it was to protect.
    pub fn misspellings(&self) -> Vec<String> {
        let problem =
            |name: &String| Some(format!("{name} is not a known setting. Rename it to {}, or unset it", meant(name)?));
        self.unknown_names().filter_map(problem).collect()
    }

    /// A warning for each other name that is no setting. Kubernetes injects such names, so they are not refused.
    pub fn unknown_name_warnings(&self) -> Vec<String> {
        let unrelated = self.unknown_names().filter(|name| meant(name).is_none());
        unrelated
            .map(|name| format!("{name} is not a known setting and is ignored{}", did_you_mean(name, known_names())))
            .collect()
    }

    fn unknown_names(&self) -> impl Iterator<Item = &String> {
        self.0.keys().filter(|name| known_names().all(|known| known != **name))
    }
}

fn known_names() -> impl Iterator<Item = String> {
    variables::ALL.iter().flat_map(|variable| [variable.name.to_owned(), format!("{}_FILE", variable.name)])
}

/// The setting that `name` is a misspelling of.
fn meant(name: &str) -> Option<String> {
    let edits = |known: &String| strsim::damerau_levenshtein(&name.to_uppercase(), known);
    known_names().min_by_key(edits).filter(|nearest| edits(nearest) <= MOST_EDITS)
}

/// Reads its file anew at each use, so that credentials can rotate.
#[derive(Clone)]
pub struct Setting {
    name: &'static str,
    default: Option<&'static str>,
    value: Option<String>,
    file: Option<PathBuf>,
}

impl Setting {
    /// `parse` gets the text without the space around it, and `""` if there is neither a value nor a default.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        let parsed = self.read().and_then(|text| match text.trim() {
            "" => parse(self.default.unwrap_or_default()),
            text => parse(text),
        });
        let suffix = if self.file.is_some() { "_FILE" } else { "" };
        parsed.map_err(|why| Error::Settings(format!("{}{suffix}: {why}", self.name)))
    }

    fn read(&self) -> Result<String, String> {
        let mut bytes = self.value.clone().unwrap_or_default().into_bytes();
        if let Some(path) = &self.file {
            // A URL with its password is sometimes put here by mistake.
            let shown =
                Some(path.to_string_lossy()).filter(|path| !path.contains(['@', '?'])).unwrap_or("the file".into());
            std::fs::File::open(path)
                .and_then(|file| file.take(LARGEST as u64 + 1).read_to_end(&mut bytes))
                .map_err(|error| format!("cannot read {shown}: {error}. Check its path and permissions"))?;
        }
        if bytes.len() > LARGEST {
            return Err("it is larger than 4 MB. Use wildcards such as \"orders_*\" for tables that are alike".into());
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err("it is not UTF-8. Save it as UTF-8".into()),
        }
    }
}
