//! Imports go one way. docs/architecture.md describes the layers.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. A module may import only those that come before it.
const LAYERS: [(&str, &str); 7] = [
    ("base", "json model clock backoff turns blocking telemetry resources state_dir net process"),
    ("codecs", "store layout"),
    ("input", "config"),
    ("engine", "zk health reconcile local catalog discovery"),
    ("facade", "node"),
    ("edges", "front"),
    ("top", "agent cli"),
];

/// Layers that a module must not import although they lie below it.
const SKIPPED: [(&str, &str); 3] = [("config", "codecs"), ("front", "codecs"), ("front", "engine")];

fn modules_of(layer: &str) -> Vec<&'static str> {
    LAYERS.iter().filter(|(name, _)| *name == layer).flat_map(|(_, modules)| modules.split(' ')).collect()
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            files.push(path);
        }
    }
    files
}

/// The words that follow `crate::`, outside of comments and of the tests at a file's end.
fn imports(source: &str) -> BTreeSet<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
    let mut found = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let paths =
            rest.strip_prefix('{').map_or(vec![rest], |group| group.split(';').next().unwrap().split(',').collect());
        for path in paths {
            found.insert(path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect());
        }
    }
    found
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source =
        "use crate::{a, b::C};\n// crate::d\nfn f() { crate::e::g() }\n#[cfg(test)]\nmod tests {\nuse crate::h;\n}";
    assert_eq!(Vec::from_iter(imports(source)), ["a", "b", "e"]);
}

#[test]
fn each_module_imports_only_from_below() {
    let order: Vec<_> = LAYERS.iter().flat_map(|(layer, _)| modules_of(layer)).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for file in source_files(&root) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let is_exempt = |part: &std::ffi::OsStr| ["lib", "main", "tests", "fuzz"].iter().any(|exempt| part == *exempt);
        if name.iter().any(is_exempt) {
            continue;
        }
        let module = name.iter().next().unwrap().to_str().unwrap();
        let position =
            order.iter().position(|known| *known == module).unwrap_or_else(|| panic!("{module} has no layer"));
        let mut forbidden = order[position + 1..].to_vec();
        forbidden.extend(SKIPPED.iter().filter(|(by, _)| *by == module).flat_map(|(_, layer)| modules_of(layer)));
        for import in imports(&fs::read_to_string(&file).unwrap()) {
            if forbidden.contains(&import.as_str()) {
                violations.push(format!("src/{}.rs imports {import}", name.display()));
            }
        }
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}
