//! Runs a command on each of the caches that the settings list.

use serde_json::json;

use super::output::{collect_json, say_json};
use crate::cache::topology;
use crate::config::Settings;
use crate::error::{Error, Result};

/// Those that `--cache` leaves.
pub async fn chosen(settings: &Settings, wanted: Option<&str>) -> Result<Vec<Settings>> {
    let mut caches = Vec::new();
    for listed in &settings.caches {
        caches.extend(topology::caches(listed).await);
    }
    let names: Vec<_> = caches.iter().map(|cache| cache.name.clone()).collect();
    caches.retain(|cache| wanted.is_none_or(|name| cache.name.eq_ignore_ascii_case(name.trim())));
    if caches.is_empty() {
        return Err(Error::Settings(format!("--cache names no cache. Use one of: {}", names.join(" "))));
    }
    Ok(caches.into_iter().map(|cache| settings.for_cache(cache)).collect())
}

/// Whether all went well. One that fails does not keep the others from their turn.
pub async fn on_each(
    mut caches: Vec<Settings>,
    json: bool,
    run: impl AsyncFn(Settings) -> Result<bool>,
) -> Result<bool> {
    if caches.len() == 1 {
        return run(caches.remove(0)).await;
    }
    let (mut reports, mut outcome) = (Vec::new(), Ok(true));
    for settings in caches {
        let cache = settings.redis.name.clone();
        if !json {
            say!("== {cache}");
        }
        let (result, report) = collect_json(run(settings)).await;
        reports
            .push(json!({"cache": cache, "report": report, "error": result.as_ref().err().map(ToString::to_string)}));
        outcome = match result {
            Ok(is_well) => outcome.map(|were_well| were_well && is_well),
            Err(error) => {
                note!("{cache}: {error}");
                let failed = format!("the command failed on the cache {cache}");
                Err(if matches!(error, Error::Settings(_)) { Error::Settings(failed) } else { Error::System(failed) })
            }
        };
    }
    if json {
        say_json(&reports);
    }
    outcome
}
