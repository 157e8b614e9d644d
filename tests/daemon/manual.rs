//! Holds the manual to the code.

use std::fs;
use std::path::{Path, PathBuf};

use unstale::config::variables;
use unstale::rules::Rules;

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = ["docs", "docs/recipes"].into_iter().flat_map(files);
    let paths = docs.chain(["README.md".into()]).filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_rule_in_the_docs_parses() {
    let mut documents = vec![(PathBuf::from("compose"), fs::read_to_string("compose/rules.json").unwrap())];
    documents.extend(files("recipes").map(|path| (path.clone(), fs::read_to_string(path).unwrap())));
    for (path, text) in pages() {
        let text = text.replace("```jsonc", "```json");
        let blocks = text.split("```json\n").skip(1).map(|block| block.split("```").next().unwrap());
        documents.extend(blocks.map(|block| (path.clone(), block.to_owned())));
    }
    assert!(documents.len() > 10);
    for (path, json) in documents {
        Rules::parse(&json, Some("app")).unwrap_or_else(|error| panic!("{}: {error}\n{json}", path.display()));
    }
}

#[test]
fn the_settings_page_has_the_words_of_help_and_the_acl_that_is_tested() {
    let page = fs::read_to_string("docs/settings.md").unwrap();
    for variable in variables::ALL {
        let default = variable.default.map(|default| format!("`{default}`")).unwrap_or_default();
        let row = format!("| `{}` | {default} | {} |", variable.name, variable.meaning);
        assert!(page.contains(&row), "docs/settings.md lacks\n{row}");
    }
    assert_eq!(page.matches("\n| `UNSTALE_").count(), variables::ALL.len());
    assert!(page.contains(&format!("{}\n", crate::redis_faults::LEAST_ACL)));
    assert!(page.contains(crate::redis_faults::WATCH_ACL));
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    for (path, text) in pages() {
        let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.parent().unwrap_or(Path::new("")).join(file) };
            assert!(file.exists() && (anchor.is_empty() || has_heading(&file, anchor)), "{}: {target}", path.display());
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let anchor_of = |heading: &str| {
        heading
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let text = fs::read_to_string(page).unwrap();
    text.lines().any(|line| line.starts_with('#') && anchor_of(line.trim_start_matches('#')) == anchor)
}
