//! Imports run one way, and the pure layers stay pure. `docs/architecture.md` has the same order.

use std::path::{Path, PathBuf};

/// Each may import only those before it.
const LAYERS: [&str; 18] = [
    "model", "error", "sql", "urls", "retry", "rate", "decode", "rules", "mysql", "plan", "engine", "cache", "config",
    "counters", "jobs", "pipeline", "observe", "commands",
];
const PURE: [&str; 5] = ["model", "decode", "rules", "plan", "engine"];
const IMPURE_WORDS: [&str; 8] =
    ["tokio::", "async ", "Instant::now", ".elapsed()", "SystemTime", "Mutex", "RefCell", "prometheus"];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| rust_files(&entry.unwrap().path())).collect();
    }
    Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.to_owned()))
}

/// Each source file's layer, path and text, without its tests.
fn sources() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    for path in rust_files(&root) {
        let first = path.strip_prefix(&root).unwrap().iter().next().unwrap();
        let layer = first.to_str().unwrap().trim_end_matches(".rs").to_owned();
        if !["lib", "main"].contains(&&*layer) && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            sources.push((layer, path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    sources
}

#[test]
fn imports_run_one_way() {
    for (layer, path, text) in sources() {
        let rank = LAYERS.iter().position(|known| *known == layer).expect("a new layer needs a place in LAYERS");
        for after in text.split("crate::").skip(1) {
            let end = if after.starts_with('{') { after.find('}') } else { after.find(|it: char| !it.is_alphabetic()) };
            for imported in after[..end.unwrap()].split(|it: char| !it.is_alphabetic()) {
                assert!(!LAYERS[rank + 1..].contains(&imported), "{} imports {imported}", path.display());
            }
        }
    }
}

#[test]
fn the_pure_layers_have_no_socket_clock_lock_or_metric() {
    for (_, path, text) in sources().into_iter().filter(|(layer, ..)| PURE.contains(&layer.as_str())) {
        for word in IMPURE_WORDS {
            assert!(!text.contains(word), "{} has {word}", path.display());
        }
    }
}
